"""Add users' scores to a sweep, from its stored fits alone."""

from collections.abc import Sequence

import pandas as pd

from ppl_compare.scores.registry import Score
from ppl_compare.store.directory import Store
from ppl_compare.studies.sweeps.fits import KEY_COLUMNS, SweepFits
from ppl_compare.studies.tables import Study
from ppl_compare.studies.user_scores import UserScores

GROUP_COLUMNS = [name for name in KEY_COLUMNS if name != "method"]


def add_user_scores(study: Study, store: Store, scores: Sequence[Score]) -> None:
    """Set the columns of `scores`, and of those that `store` already has, and save `study`."""
    user_scores, table = UserScores.read(store), study.tables["scores"]
    user_scores.register(scores)
    fits, groups = SweepFits(store.directory, table), []
    scored = table[(table["status"] == "done") & bool(user_scores.definitions)]
    for _, rows in scored.groupby(GROUP_COLUMNS):
        keys = rows[KEY_COLUMNS].itertuples(index=False, name=None)
        trees = {label: fits[key] for label, key in zip(rows["method"], keys, strict=True)}
        groups.append(user_scores.compute_columns(trees).loc[rows["method"]].set_axis(rows.index))
        for tree in trees.values():
            del tree.children  # they refer to their parent, which would keep the draws in memory
    if groups:
        study.tables["scores"] = table.assign(**pd.concat(groups))
        study.record["user_scores"] = {
            name: score.direction for name, score in user_scores.definitions.items()
        }
        study.record["user_score_notes"] = user_scores.notes
        user_scores.write(store)
        study.save(store)
