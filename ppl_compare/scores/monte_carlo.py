"""The Monte Carlo error that a method's own draws add to its scores, by the jackknife over draws.

A "jackknife change" is the change in a score when one draw is deleted. The series of changes over
(chain, draw) gives the score's variance and bias, and its ESS corrects both for autocorrelation.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import entr, logsumexp

from ppl_compare.scores.parts import Parts

MIN_SERIES_LENGTH = 100  # a single shorter sequence of draws is taken to be independent
MIN_VARIANCE_RATIO = 1e-6  # bounds the jackknife change where one draw holds all of a row's variance


class MonteCarloError(NamedTuple):
    standard_error: float
    bias: float
    degrees_of_freedom: float  # of the squared standard error


def compute_log_likelihood_changes(log_densities: np.ndarray) -> np.ndarray:
    """The jackknife changes in the log-likelihood summed over rows, from (draws, rows) log densities."""
    draw_count, row_count = log_densities.shape
    if draw_count == 1:
        return np.zeros(1)
    with np.errstate(all="ignore"):
        total = logsumexp(log_densities, 0)
        changes = np.log1p(-np.exp(log_densities - total))
        # 1 - weight cancels for a dominant draw, so the sum over the other draws is computed directly.
        dominant = log_densities.argmax(0), np.arange(row_count)
        others = np.array(log_densities)
        others[dominant] = -np.inf
        changes[dominant] = logsumexp(others, 0) - total
    return changes.sum(1) + row_count * math.log(draw_count / (draw_count - 1))


def _compute_variance_ratios(parts: Parts) -> np.ndarray:
    """Squared uncertainty (for classes, nats) without each draw, over that with all draws: (draws, rows)."""
    count = len(parts.f)
    if parts.variance is not None:
        return (count - ((parts.f - parts.mean) / parts.sd) ** 2 * count / (count - 1)) / (count - 1)
    entropy = entr(np.maximum(count * parts.mean - parts.f, 0) / (count - 1)).sum(-1)
    return (entropy - (count * parts.risk - parts.noise) / (count - 1)) / parts.uncertainty


def compute_uncertainty_error_changes(parts: Parts, log_ratios: np.ndarray) -> np.ndarray:
    """The jackknife changes in `uncertainty_error`. Rows with a non-finite log ratio are left out."""
    is_scored, changes = np.isfinite(log_ratios), np.zeros(len(parts.f))
    if len(parts.f) < 3:  # a single draw has no spread
        return changes + np.nan
    for rows in parts.iterate_row_slices():
        with np.errstate(all="ignore"):
            shifts = (
                np.log(np.fmax(_compute_variance_ratios(parts.select(rows=rows)), MIN_VARIANCE_RATIO)) / 2
            )
            by_row = np.abs(log_ratios[rows] + shifts) - np.abs(log_ratios[rows])
        changes += by_row[:, is_scored[rows]].sum(1)
    return changes / max(int(is_scored.sum()), 1)


def estimate_effective_draws(changes: np.ndarray) -> float:
    """The ESS of a (chain, draw) series, at most its size."""
    from arviz_stats.base import array_stats

    chain_count, length = changes.shape
    is_short = length < (MIN_SERIES_LENGTH if chain_count == 1 else 4)
    if is_short or not np.isfinite(changes).all() or not np.ptp(changes):
        return float(changes.size)
    ess = array_stats.ess((changes - changes.mean()) / changes.std(), method="mean")
    return float(np.clip(ess, 2, changes.size))


def estimate_monte_carlo_error(changes: np.ndarray, effective_draws: float) -> MonteCarloError:
    if not np.isfinite(changes).all():
        return MonteCarloError(math.inf, 0.0, 1.0)
    factor, variance = (changes.size - 1) * changes.size / effective_draws, changes.var()
    # A sample variance has 2n / (kurtosis - 1) degrees of freedom: about 2 where one draw dominates.
    kurtosis = np.mean(((changes - changes.mean()) / math.sqrt(variance)) ** 4) if variance else 3.0
    degrees_of_freedom = max(2 * (effective_draws - 1) / max(kurtosis - 1, 2), 1)
    return MonteCarloError(math.sqrt(factor * variance), float(factor * changes.mean()), degrees_of_freedom)
