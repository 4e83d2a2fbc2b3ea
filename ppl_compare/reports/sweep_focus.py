"""`report --focus` for a sweep: tests within each table, and ranks across tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtr

from ppl_compare.inference.registry import is_reference
from ppl_compare.reports import focus as focusing
from ppl_compare.reports.document import Table
from ppl_compare.reports.formatting import EMPTY, format_number
from ppl_compare.reports.leaderboard import get_column, get_score_values, has_shared_seeds
from ppl_compare.reports.score_columns import ScoreColumn
from ppl_compare.scores.paired_tests import adjust_p_values, compute_p_value, estimate_mean_difference
from ppl_compare.scores.ranking import Variance
from ppl_compare.store.layout import Record

NOTE = (
    "The replicate is a split, with seeds averaged within it. Splits of one table share rows, so their "
    "variance has Nadeau and Bengio's correction. With one split, the replicate is a seed, and the result "
    "holds for that split's test rows only."
)


def _estimate_seed_variance(fits: pd.DataFrame, differences: pd.Series, column: ScoreColumn) -> Variance:
    """The error that splits cannot average out, if the two methods' `fits` reused a seed on several."""
    if not has_shared_seeds(fits):
        return Variance()
    by_seed = differences.groupby("seed").mean()
    if len(by_seed) > 1:
        return Variance(by_seed.var() / len(by_seed), len(by_seed) - 1)
    errors = get_column(fits, f"{column.name}_mc_se").groupby(fits["method"]).mean()
    return Variance((errors**2).sum(), max(get_column(fits, "effective_draws").fillna(np.inf).min() - 1, 1))


def _get_reference_error(fits: pd.DataFrame, column: ScoreColumn) -> float:
    """A bound on the bias from references that are not certified. Replicates do not average it out."""
    errors = get_column(fits, f"{column.name}_reference_error")
    if errors.isna().all():
        return 0.0
    return errors.mask(fits["reference_status"] == "certified", 0).mean()


def _compare_methods(
    fits: pd.DataFrame, focus: str, column: ScoreColumn, test_train_ratio: float
) -> Iterator[Record]:
    """The rows of pairwise.csv for one table and score. Only cells where both methods have it are paired."""
    values = fits.assign(value=get_score_values(fits, column))
    values = values.pivot(index=["split", "seed"], columns="method", values="value")
    for method in fits["method"].unique():
        differences = (values[focus] - values[method]).dropna()
        if method == focus or differences.empty:
            continue
        replicate = "split" if differences.index.unique("split").size > 1 else "seed"
        replicates = differences.groupby(replicate).mean().to_numpy()
        gap = uncorrected_gap = estimate_mean_difference(replicates)
        if replicate == "split" and np.isfinite(differences).all():
            seed_variance = _estimate_seed_variance(
                fits[fits["method"].isin([focus, method])], differences, column
            )
            gap = estimate_mean_difference(replicates, test_train_ratio, seed_variance)
        gap = gap._replace(reference_error=_get_reference_error(fits[fits["method"] == focus], column))
        row = focusing.describe_gap(method, column, gap, replicate, len(replicates))
        yield row | {"plain_t_test_p_value": compute_p_value(uncorrected_gap)}


def compute_pairwise(
    scores: pd.DataFrame, focus: str, columns: Sequence[ScoreColumn], test_train_ratios: Mapping[str, float]
) -> pd.DataFrame:
    """`test_train_ratios` has, by table, the test rows per training row, or 0 if splits are independent."""
    focusing.check_focus(focus, scores["method"], scores.loc[scores["status"] == "done", "method"])
    rows = [
        row | {"table": table}
        for table, fits in scores.groupby("table", sort=False)
        for column in columns
        for row in _compare_methods(fits, focus, column, test_train_ratios[table])
    ]
    return focusing.build_pairwise(rows, focus)


def _rank_across_tables(fits: pd.DataFrame, focus: str, column: ScoreColumn) -> pd.DataFrame:
    """Ranks on the splits where any method has a score. A method that lacks one there is omitted."""
    values = fits.assign(value=get_score_values(fits, column))
    values = values.pivot(index=["data", "split", "seed"], columns="method", values="value")
    values = values[[label for label in values if label == focus or not is_reference(label)]]
    losses = column.compute_loss(values.dropna(how="all").dropna(axis=1).groupby("data").mean())
    if len(losses) < 2 or len(losses.columns) < 2:
        return pd.DataFrame()
    ranks = pd.DataFrame({"score": column.name, "mean_rank": losses.rank(axis=1).mean()})
    ranks = ranks.assign(table_count=len(losses), focus_wins=np.nan, focus_losses=np.nan, p_value=np.nan)
    if focus in losses:
        others = losses.drop(columns=focus)
        wins, defeats = others.gt(losses[focus], axis=0).sum(), others.lt(losses[focus], axis=0).sum()
        sign_test = np.minimum(2 * bdtr(np.minimum(wins, defeats), wins + defeats, 0.5), 1)
        p_values = adjust_p_values(pd.Series(sign_test, others.columns))
        ranks = ranks.assign(focus_wins=wins, focus_losses=defeats, p_value=p_values)
    return ranks.sort_values("mean_rank", kind="stable").reset_index()


def compute_ranks(scores: pd.DataFrame, focus: str, columns: Sequence[ScoreColumn]) -> pd.DataFrame:
    """ranks.csv. Each model and kind of split is ranked apart, so that no table counts twice."""
    # Random splits of a user's table and the standard splits of a UCI table are the same design.
    design = scores["split_kind"].replace("standard", "random")
    ranks = [
        table.assign(model=model, split_kind=kind)
        for (model, kind), fits in scores.groupby([scores["model"], design], sort=False)
        for column in columns
        if column.direction and not (table := _rank_across_tables(fits, focus, column)).empty
    ]
    return pd.concat(ranks, ignore_index=True) if ranks else pd.DataFrame()


def build_rank_tables(ranks: pd.DataFrame, focus: str, labels: Sequence[str]) -> Iterator[Table]:
    if ranks.empty:
        return
    for (model, kind, score), table in ranks.groupby(["model", "split_kind", "score"], sort=False):
        rows = [
            [
                row["method"],
                format_number(row["mean_rank"], 2),
                EMPTY
                if pd.isna(row["focus_wins"])
                else "{focus_wins:.0f} to {focus_losses:.0f}".format(**row),
                focusing.format_p_value(row["p_value"]),
            ]
            for row in table.to_dict("records")
        ]
        omitted = [label for label in labels if not is_reference(label) and label not in set(table["method"])]
        caption = (
            f"Ranks in {score} across {table['table_count'].iloc[0]} tables"
            f"{'' if model == 'model' else f', {model}'}, {kind} splits; 1 is best. Wins to losses count the "
            f"tables where {focus} has the better or worse mean. Their sign test needs at least six tables."
        )
        if omitted:
            caption += f" Omitted for missing scores: {', '.join(omitted)}."
        yield Table(["method", "mean rank", "wins to losses", "p (Holm)"], rows, caption)
