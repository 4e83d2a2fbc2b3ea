"""The built-in network's covariance as its layers become infinitely wide (Neal 1996; Lee et al. 2018).

Each function gives E[activation(u) activation(v)] in closed form, for centred normal u and v with variances
`left` and `right` and covariance `cross`. A truncated series would lose accuracy as the variances grow.
"""

from functools import cache
from itertools import product

import numpy as np
from scipy import optimize, special

from ppl_compare.models.network import Network

BLOCK_ROWS = 32  # rows of the covariance matrix that stay in the CPU's cache


@cache
def _fit_erf_mixture() -> list[tuple[float, float]]:
    """Pairs (weight, slope) such that the sum of weight * erf(slope * u) is tanh(u), to within 2e-5."""
    grid = np.linspace(0, 10, 500)

    def compute_residuals(params: np.ndarray) -> np.ndarray:
        return special.erf(np.outer(grid, params[4:])) @ params[:4] - np.tanh(grid)

    params = optimize.least_squares(compute_residuals, [0.25] * 4 + [0.4, 0.7, 1.1, 1.7], gtol=1e-14).x
    return list(zip(params[:4], params[4:], strict=True))


def _compute_tanh_moment(cross: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Williams' (1997) kernel for erf units, summed over the pairs of mixture components."""
    total = np.zeros_like(cross)
    for (weight_a, slope_a), (weight_b, slope_b) in product(_fit_erf_mixture(), repeat=2):
        norm_a, norm_b = (left + 0.5 / slope_a**2) ** -0.5, (right + 0.5 / slope_b**2) ** -0.5
        total += weight_a * weight_b * np.arcsin(np.clip(cross * norm_a * norm_b, -1, 1))
    return 2 / np.pi * total


def _compute_relu_moment(cross: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Cho and Saul (2009)."""
    root = np.sqrt(np.maximum(left * right - cross**2, 0))
    return cross / 4 + (root + cross * np.arctan2(cross, root)) / (2 * np.pi)


def _compute_gelu_moment(cross: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Tsuchida et al. (2021), for u * Phi(u). The network's form of GELU is within 5e-4 of that."""
    variances = (1 + left) * (1 + right)
    root = np.sqrt(variances - cross**2)
    smooth_term = (cross**2 + left * right * root**2) / (variances * root)
    return cross / 4 + (smooth_term + cross * np.arctan2(cross, root)) / (2 * np.pi)


MOMENTS = {"tanh": _compute_tanh_moment, "relu": _compute_relu_moment, "gelu": _compute_gelu_moment}


def covariance(network: Network, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The prior covariance of the mean function between the rows of `a` and of `b`."""
    compute_moment, variance = MOMENTS[network.activation], network.prior_scale**2
    cross = variance * (a @ b.T / a.shape[1] + 1)
    left, right = (variance * ((rows**2).mean(1) + 1) for rows in (a, b))
    for _ in network.hidden:
        for start in range(0, len(a), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            cross[block] = variance * (compute_moment(cross[block], left[block, None], right) + 1)
        left, right = (variance * (compute_moment(side, side, side) + 1) for side in (left, right))
    return cross
