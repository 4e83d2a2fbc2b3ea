"""A test for a trend that all chains share. R-hat misses it, because such chains agree with each other."""

import math

import numpy as np
from scipy import special

SIGNIFICANCE = 0.01
MIN_DRIFT = 0.15  # in sds of the series; a smaller trend is significant only in very long runs
MANY_CHAINS = 8
# Orthonormal linear, quadratic and cubic contrasts of a chain's four quarters.
CONTRASTS = np.array([[-3, -1, 1, 3], [1, -1, -1, 1], [-1, 3, -3, 1]]) / np.sqrt([[20], [4], [20]])


def is_drifting(series: np.ndarray) -> bool:
    """A t-test of the mean linear trend in `series`, (chain, draw), against the variation between chains."""
    chain_count, draw_count = series.shape
    if chain_count < 2 or draw_count < 4:
        return False
    quarters = np.column_stack([part.mean(1) for part in np.array_split(series.astype(float), 4, axis=1)])
    # With few chains, the other two contrasts add degrees of freedom. Slow mixing then raises false alarms.
    contrasts = quarters @ CONTRASTS[: 1 if chain_count >= MANY_CHAINS else 3].T
    trend, variance = float(contrasts[:, 0].mean()), float(contrasts.var(0, ddof=1).mean())
    standard_error = math.sqrt(variance / chain_count)
    critical_value = float(special.stdtrit(contrasts.size - contrasts.shape[1], 1 - SIGNIFICANCE / 2))
    change = 6 / 20**0.5 * abs(trend)  # from the first quarter to the last
    return abs(trend) > critical_value * standard_error and change > MIN_DRIFT * float(series.std(1).mean())


def list_drifting(log_density: np.ndarray | None, noise: np.ndarray) -> list[str]:
    """Which of the log density, (chain, draw), and the noise level, (chain, draw, values), still drift."""
    with np.errstate(all="ignore"):
        sds = noise.std((0, 1))
        standardized = noise / np.where(sds > 0, sds, np.inf)
        series = {"log density": log_density, "noise level": standardized.sum(2)}
        return [name for name, values in series.items() if values is not None and is_drifting(values)]
