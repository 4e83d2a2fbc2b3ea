"""A sweep's scores, reduced to a row for each table, model, kind of split and method."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppl_compare.inference.registry import is_reference
from ppl_compare.reports.score_columns import ScoreColumn
from ppl_compare.scores.ranking import LossEstimate, Variance, rank_methods

GROUP = ["data", "model", "split_kind"]
STATUSES = ("certified", "rough", "pooled", "failed", "absent")
# The first fit of a shape also waits for compilation in other threads, so these are reported as medians.
MEDIAN_COLUMNS = ("warm_seconds", "prediction_seconds")
# A log-likelihood stored without its Monte Carlo error is assigned this, divided by sqrt(draws).
ASSUMED_DRAW_SD = 0.5


def get_column(fits: pd.DataFrame, name: str) -> pd.Series:
    """The numeric column `name`, or NaN if it is absent."""
    return fits[name].astype(float) if name in fits else pd.Series(np.nan, fits.index)


def get_score_values(fits: pd.DataFrame, column: ScoreColumn) -> pd.Series:
    return get_column(fits, column.name).mask(fits["method"].map(is_reference) & column.is_fidelity)


def get_random_seeds(fits: pd.DataFrame) -> pd.Series:
    """The seed that each fit received. A fit stored without it received `seed` on every split."""
    return get_column(fits, "random_seed").fillna(fits["seed"])


def has_shared_seeds(fits: pd.DataFrame) -> bool:
    """Whether a method received the same random numbers on several splits of a table."""
    rows = zip(fits["status"], fits["table"], fits["method"], get_random_seeds(fits), strict=True)
    keys = [key for key in rows if key[0] == "done"]
    return len(set(keys)) < len(keys)


def get_reference_statuses(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each split and seed, with its reference's `status`. One that raised an error has failed."""
    keys = [*GROUP, "table", "split", "seed"]
    scores = scores.reindex(columns=[*keys, "method", "status", "reference_status"])
    has_raised = scores["method"].map(is_reference) & (scores["status"] == "failed")
    statuses = scores["reference_status"].astype(object).mask(has_raised, "failed")
    first = scores.assign(status=statuses).groupby(keys, sort=False)["status"].first()
    return first.fillna("absent").reset_index()


def _estimate_loss(fits: pd.DataFrame, column: ScoreColumn, replicates: pd.Series) -> LossEstimate:
    """One method's loss, from its `fits` and its score in each replicate."""
    name, losses = column.name, column.compute_loss(replicates).to_numpy()
    if np.isnan(losses).all():
        return LossEstimate(losses)
    fits = fits[fits[name].notna()]
    draws = get_column(fits, "draws")
    ess = get_column(fits, "effective_draws").fillna(draws)
    errors = get_column(fits, f"{name}_mc_se")
    if name == "log_likelihood":
        errors = errors.fillna(ASSUMED_DRAW_SD / np.sqrt(draws.where(draws > 1)))
    elif name == "uncertainty_error":  # its stored interval includes the Monte Carlo error
        errors = errors.fillna((get_column(fits, f"{name}_high") - fits[name]) / 2)
    # Replicates with seeds of their own reveal the Monte Carlo error. Those that share seeds do not.
    seed_count = get_random_seeds(fits).nunique()
    error = errors.fillna(0).mean() if has_shared_seeds(fits) else 0.0
    configurations = sorted(set(fits["configuration"].dropna())) if "configuration" in fits else []
    floors = get_column(fits, f"{name}_floor").fillna(0) * np.sqrt(draws / ess).fillna(1)
    return LossEstimate(
        losses,
        Variance(error**2 / seed_count, seed_count * max(ess.fillna(np.inf).min() - 1, 1)),
        column.compute_loss(get_column(fits, f"{name}_mc_bias")).fillna(0).mean(),
        floors.mean() if column.optimal_value == 0 and column.direction == "lower" else 0.0,
        configuration=",".join(configurations) or None,
        reference_error=get_column(fits, f"{name}_reference_error").fillna(0).mean(),
    )


def _summarize_group(fits: pd.DataFrame, statuses: pd.Series, columns: Sequence[ScoreColumn]) -> pd.DataFrame:
    methods = pd.Index(fits["method"].unique(), name="method")
    replicate = "split" if fits["split"].nunique() > 1 else "seed"
    counts = {
        "fits": 1,
        "missing_fits": fits["status"] != "done",
        "unconverged_fits": fits.reindex(columns=["converged"])["converged"].isin([False]),
    }
    board = {
        "table": fits["table"].iloc[0],
        "splits": fits["split"].nunique(),
        "replicate": replicate,
        "replicate_count": fits[replicate].nunique(),
        **pd.DataFrame(counts).groupby(fits["method"]).sum(),
    }
    fits_by_method = dict(list(fits.groupby("method", sort=False)))
    for column in columns:
        values = get_score_values(fits, column).groupby([fits[replicate], fits["method"]]).mean().unstack()
        with np.errstate(invalid="ignore"):
            summary = {"se": values.sem(), "replicates": values.count()}
        if column.is_ranked:
            estimates = {
                label: _estimate_loss(fits_by_method[label], column, values[label])
                for label in methods
                if not is_reference(label)
            }
            summary |= dict(rank_methods(estimates, column.margin))
        board[column.name] = values.mean()
        if column.name in MEDIAN_COLUMNS:
            board[column.name], summary["se"] = values.median(), values.sem() * np.nan
        board |= {f"{column.name}_{suffix}": series for suffix, series in summary.items()}
    board |= {f"references_{status}": (statuses == status).sum() for status in STATUSES}
    return pd.DataFrame(board, methods).reset_index()


def compute_leaderboard(scores: pd.DataFrame, columns: Sequence[ScoreColumn]) -> pd.DataFrame:
    """Means, standard errors and paired gaps over splits, or over seeds where there is one split."""
    statuses = get_reference_statuses(scores).groupby(GROUP, sort=False)["status"]
    boards = [
        _summarize_group(fits, statuses.get_group(group), columns).assign(
            **dict(zip(GROUP, group, strict=True))
        )
        for group, fits in scores.groupby(GROUP, sort=False)
    ]
    return pd.concat(boards).set_index(GROUP).reset_index()
