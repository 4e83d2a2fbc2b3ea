"""Which method of a run to deploy, with the evidence that run.json records for that choice."""

from typing import TYPE_CHECKING, TypedDict

import numpy as np
import pandas as pd

from ppl_compare import files
from ppl_compare.inference.registry import is_reference
from ppl_compare.scores.registry import SCORES
from ppl_compare.store.layout import Record
from ppl_compare.studies.baselines import score_baselines
from ppl_compare.studies.ridge import estimate_doubling_gain
from ppl_compare.studies.scoring import SCORED_STATUSES

if TYPE_CHECKING:
    from ppl_compare.studies.store import Run

MAX_AFFORDABLE_SECONDS = 600
FIDELITY_SCORES = {
    "uncertainty_error": "at the test rows",
    "extrapolation_uncertainty_error": "away from the data",
}
REFERENCE_DESCRIPTIONS = {
    "certified": "It is the model's posterior, which the other methods approximate, and it is certified",
    "rough": "It samples the model's posterior, which the other methods approximate, though it is only rough",
    "pooled": "Its chains do not mix, but pooled they are the best stand-in for the model's posterior",
}


class Recommendation(TypedDict):
    method: str
    reason: str
    alternative: str | None  # the closest approximation, if `method` is the reference


def compute_fidelity_regrets(scores: pd.DataFrame) -> pd.Series:
    """Each method's largest gap from the best one, over both kinds of rows, in equivalence margins.

    `scores` is indexed by method. A log-likelihood that is shown to be behind counts as a gap too, so that
    a method with the right uncertainty about a wrong mean is not selected.
    """
    errors = scores.filter(list(FIDELITY_SCORES)).astype(float).dropna(axis=1, how="all")
    errors = errors[np.isfinite(errors).all(axis=1) & (errors.shape[1] > 0)]
    regrets = (errors - errors.min()) / SCORES["uncertainty_error"].margin
    log_likelihood = scores["log_likelihood"][errors.index]
    gaps = (log_likelihood.max() - log_likelihood) / SCORES["log_likelihood"].margin
    is_behind = scores["log_likelihood_verdict"][errors.index] == "behind"
    return regrets.assign(log_likelihood=gaps.where(is_behind, 0)).max(axis=1)


def _get_candidates(run: Run, scores: pd.DataFrame) -> pd.DataFrame:
    """The scores of the methods other than references whose stored fits can predict at new rows."""
    return scores[
        [
            not is_reference(label) and run.info(label)["kind"] not in ("draws", "external")
            for label in scores.index
        ]
    ]


def select_approximation(run: Run) -> str | None:
    """The method of least fidelity regret, other than a sampler that is slower than the reference."""
    scores, reference = run.scores.set_index("method"), run.record["reference"]
    if reference["status"] not in SCORED_STATUSES:
        return None
    candidates = _get_candidates(run, scores)
    is_excluded = [
        run.info(label)["chains"] and row["seconds"] > scores.at[reference["label"], "seconds"]
        for label, row in candidates.iterrows()
    ]
    regrets = compute_fidelity_regrets(candidates[~np.array(is_excluded, bool)])
    return str(regrets.idxmin()) if len(regrets) else None


def _describe_fidelity(row: pd.Series) -> str:
    errors = {rows: row[name] for name, rows in FIDELITY_SCORES.items() if pd.notna(row.get(name))}
    factors = " and ".join(f"{np.exp(error):.2f} {rows}" for rows, error in errors.items())
    return f"its uncertainty is typically off by a factor of {factors}"


def _is_close(row: pd.Series) -> bool:
    """Whether each error is within the equivalence margin of its floor."""
    excesses = [row[name] - row[f"{name}_floor"] for name in FIDELITY_SCORES if pd.notna(row.get(name))]
    return max(excesses) <= SCORES["uncertainty_error"].margin


def _recommend_by_prediction(run: Run, scores: pd.DataFrame) -> Recommendation:
    candidates = _get_candidates(run, scores)
    pools = candidates[candidates["draws"] > 1], candidates, scores
    pool = next(pool for pool in pools if len(pool))
    label = str(pool["log_likelihood"].fillna(-np.inf).idxmax())
    reason = "It is the only candidate."
    if len(pool) > 1:
        among = " among the methods that report uncertainty" * (len(pool) < len(candidates))
        reason = f"It has the best log-likelihood of {run.dataset.encoder.target} on the test rows{among}."
    reason += " With no usable reference, nothing shows that it splits uncertainty from risk correctly."
    return Recommendation(method=label, reason=reason, alternative=None)


def recommend_method(run: Run) -> Recommendation:
    """The reference if it is usable and affordable, and else the best substitute. `run` must be scored."""
    scores, reference = run.scores.set_index("method"), run.record["reference"]
    if reference["status"] not in SCORED_STATUSES:
        return _recommend_by_prediction(run, scores)
    label, seconds = select_approximation(run), scores.at[reference["label"], "seconds"]
    reason = f"{REFERENCE_DESCRIPTIONS[reference['status']]}. It took {seconds:,.1f} s."
    if label is not None:
        row = scores.loc[label]
        evidence = f"{label} ({row['seconds']:,.1f} s): {_describe_fidelity(row)}"
        if seconds > max(MAX_AFFORDABLE_SECONDS, 2 * row["seconds"]) and _is_close(row):
            reason = f"The reference took {seconds:,.0f} s, and there is a close substitute in {evidence}."
            return Recommendation(method=label, reason=reason, alternative=None)
        reason += f" The closest approximation is {evidence}."
    return Recommendation(method=reference["label"], reason=reason, alternative=label)


def build_advice_record(run: Run) -> Record:
    """The entries `recommendation`, `baselines` and `doubling_gain` of run.json. `run` must be scored."""
    test_rows = {label: run.rows(label) for label in run.fits}
    return files.to_plain_values(
        {
            "recommendation": recommend_method(run),
            "baselines": score_baselines(run.dataset, test_rows, run.record["seed"]),
            "doubling_gain": estimate_doubling_gain(run.dataset),
        }
    )
