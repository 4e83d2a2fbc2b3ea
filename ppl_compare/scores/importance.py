"""Diagnostics that reweight a posterior's draws: leave-one-out, and dependence on the prior."""

import warnings

import numpy as np
from scipy.special import log_softmax, logsumexp

from ppl_compare.scores.parts import Parts


def compute_psis_weights(log_densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normalized leave-one-out log weights, (draws, rows) like `log_densities`, and each row's Pareto k."""
    from arviz_stats.base import array_stats

    with warnings.catch_warnings(action="ignore"):  # a row whose weights have no tail to fit gets k = NaN
        log_weights, pareto_k = array_stats.psislw(np.ascontiguousarray(log_densities.T, float))
    is_constant = np.ptp(log_densities, axis=0) < 1e-12  # its weights are equal, and the estimate is exact
    return log_softmax(np.where(is_constant, 0, log_weights.T), axis=0), np.where(is_constant, 0, pareto_k)


def compute_loo(
    log_densities: np.ndarray, psis: tuple[np.ndarray, np.ndarray] | None = None
) -> dict[str, float]:
    """PSIS-LOO from (draws, training rows), for nearly independent draws. `psis` saves computing it again."""
    log_weights, pareto_k = psis or compute_psis_weights(log_densities)
    by_row = logsumexp(log_densities + log_weights, axis=0)
    limit = min(1 - 1 / np.log10(len(log_densities)), 0.7)  # Vehtari et al. (2024)
    return {
        "loo_log_likelihood": float(by_row.mean()),
        "loo_se": float(by_row.std() / np.sqrt(len(by_row))),
        "pareto_k_max": float(np.fmax.reduce(pareto_k)),
        "pareto_k_limit": float(limit),
        "pareto_k_high": float(np.mean(~(pareto_k <= limit))),
    }


def _compute_influences(parts: Parts) -> dict[str, np.ndarray]:
    """For each part, each draw's first-order effect on the mean over rows of the part's log, as an sd."""
    if parts.variance is None:
        log_mean = np.log(np.maximum(parts.mean, 1e-300))
        risk = parts.noise
        uncertainty = -np.einsum("src,rc->sr", parts.f, log_mean) - risk
    else:
        risk, uncertainty = parts.variance, (parts.f - parts.mean) ** 2
    influences = {}
    for name, values in (("uncertainty", uncertainty), ("risk", risk)):
        means = values.mean(0, dtype=float)
        if (is_usable := (means > 0) & np.isfinite(means)).any():
            influences[name] = (values[:, is_usable] / means[is_usable] - 1).mean(1) / 2
    return influences


def prior_dependence(parts: Parts, width_score: np.ndarray) -> dict[str, float]:
    """d log(part) / d log(prior width) for each part, with its Monte Carlo standard error.

    `width_score` has shape (chain, draw), and is the derivative of the log prior in the log of its width. The
    derivative of a posterior expectation is its covariance with that.
    """
    from arviz_stats.base import array_stats

    slopes: dict[str, float] = {}
    for name, influence in _compute_influences(parts).items():
        products = influence.reshape(width_score.shape) * (width_score - width_score.mean())
        error = array_stats.mcse(products, method="mean") if np.ptp(products) > 0 else 0.0
        slopes |= {name: float(products.mean()), f"{name}_se": float(error)}
    return slopes
