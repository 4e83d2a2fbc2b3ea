"""Quantiles and the CRPS of distributions that are known by their CDF alone."""

from collections.abc import Callable

import numpy as np

type IndexedCDF = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (values, distribution indices)

CRPS_SPLITS = 48


def _replace_invalid_spread(centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(spread) & (spread > 0), spread, 1 + np.abs(centre))


def solve_quantiles(
    compute_cdf: IndexedCDF,
    levels: np.ndarray | float,
    centre: np.ndarray,
    spread: np.ndarray,
    is_count: bool,
) -> np.ndarray:
    """For each distribution, the least y whose CDF reaches its level. The search begins at `centre`."""
    from scipy.optimize import elementwise

    def compute_excess(y: np.ndarray, indices: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return compute_cdf(y, indices) - levels

    spread, arguments = _replace_invalid_spread(centre, spread), (np.arange(len(centre)), levels)
    bracket = elementwise.bracket_root(
        compute_excess, centre - 2 * spread, centre + 2 * spread, args=arguments
    )
    tolerances = {"xatol": 0.9, "fatol": 0} if is_count else {"xatol": 1e-20 * spread.min(), "fatol": 1e-8}
    root = elementwise.find_root(compute_excess, bracket.bracket, args=arguments, tolerances=tolerances)
    return np.floor(np.where(root.f_x == 0, root.x, root.bracket[1])) if is_count else root.x


def integrate_crps(
    compute_cdf: Callable[[np.ndarray], np.ndarray],
    y: np.ndarray,
    centre: np.ndarray,
    spread: np.ndarray,
    is_count: bool,
    atoms: tuple[float, ...] = (),
) -> np.ndarray:
    """The integral of (F(t) - [t >= y])² for each row, with F interpolated linearly between knots.

    Each step bisects the interval with the largest bound on its error. F jumps at `atoms`.
    """
    offsets = np.array([-1e3, -30, -4, 0, 4, 30, 1e3])[:, None] * _replace_invalid_spread(centre, spread)
    jumps = [np.full(len(y), side) for atom in atoms for side in (np.nextafter(atom, -np.inf) - 1e-300, atom)]
    knots = np.vstack([centre + offsets, y, *jumps])
    knots = np.floor(knots) if is_count else knots
    cdf, rows, step = np.array([compute_cdf(knot) for knot in knots]), np.arange(len(y)), float(is_count)
    for split_count in range(CRPS_SPLITS + 1):
        order = np.argsort(knots, axis=0)
        knots, cdf = knots[order, rows], cdf[order, rows]
        width, rise, start = np.diff(knots, axis=0), np.diff(cdf, axis=0), cdf[:-1] - (knots[:-1] >= y)
        error_bounds = (width - step) * np.abs(rise * (2 * start + rise))
        if split_count == CRPS_SPLITS or error_bounds.max() < 1e-9:
            break
        worst = error_bounds.argmax(0)
        middle = knots[worst, rows] + width[worst, rows] / 2
        middle = np.floor(middle) if is_count else middle
        knots, cdf = np.vstack([knots, middle]), np.vstack([cdf, compute_cdf(middle)])
    # For counts this is a sum over the whole numbers in each interval, and otherwise its limit.
    quadratic = rise**2 * (1 - step / np.maximum(width, 1)) * (2 * width - step) / 6
    return (width * start**2 + (width - step * (width > 0)) * start * rise + quadratic).sum(0)
