"""Predictions for each row, and scores against held-out targets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ppl_compare.scores.mixture import Mixture

BATCH_SIZE = 10  # rows in one batch of `joint_log_likelihood`


def predictions(mixture: Mixture, classes: Sequence[str] | None) -> dict[str, np.ndarray]:
    """The columns of `predictions.csv`. `lower` and `upper` bound the central 90%."""
    parts = mixture.parts
    if classes:
        columns = {f"p_{name}": p for name, p in zip(classes, parts.mean.T, strict=True)}
        return {**columns, "uncertainty": parts.uncertainty, "risk": parts.risk}
    lower, upper = mixture.quantiles(0.05, 0.95)
    return {
        "mean": parts.mean,
        "uncertainty_sd": parts.uncertainty,
        "risk_sd": parts.risk,
        "lower": lower,
        "upper": upper,
    } | compute_grade_probabilities(mixture)


def compute_grade_probabilities(mixture: Mixture) -> dict[str, np.ndarray]:
    """A column `p_<grade>` for each grade of an ordinal target."""
    return {f"p_{grade:.15g}": values for grade, values in mixture.grade_probabilities.items()}


def compute_row_scores(
    mixture: Mixture, y: np.ndarray, densities: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """`densities` is `mixture.log_densities(y)`, if the caller has computed it."""
    densities = mixture.log_densities(y) if densities is None else densities
    scores = {"y": y, "log_likelihood": logsumexp(densities, 0) - np.log(len(densities))}
    if mixture.family.is_categorical:
        return scores
    # Randomised, so that it is also uniform for atoms and censored values.
    low, high = (bound.mean(0) for bound in mixture.compute_pit_bounds(y))
    pit = high - np.random.default_rng(0).random(len(y)) * (high - low)
    return scores | {"crps": mixture.crps(y), "pit": pit}


def assign_batches(x: np.ndarray) -> np.ndarray:
    """Each row's batch index for `joint_log_likelihood`, or -1 if it is in no batch.

    Batches are disjoint sets of BATCH_SIZE neighbouring rows, whose function values are the most correlated.
    The score is proper because they depend on `x` alone and hold no observation twice: of rows with equal
    inputs, which may be copies of one observation, only the first is used.
    """
    batch_indices = np.full(len(x), -1)
    remaining = np.sort(np.unique(x, axis=0, return_index=True)[1])
    scaled = x / np.where(np.ptp(x, axis=0) > 0, x.std(0), 1)
    for batch_index in range(max(len(remaining) // BATCH_SIZE, 1)):
        distances = ((scaled[remaining] - scaled[remaining[0]]) ** 2).sum(1)
        nearest = np.argsort(distances.round(9), kind="stable")[:BATCH_SIZE]
        batch_indices[remaining[nearest]] = batch_index
        remaining = np.delete(remaining, nearest)
    return batch_indices


def probabilities(rows: pd.DataFrame) -> np.ndarray:
    return rows[[name for name in rows if name.startswith("p_")]].to_numpy()
