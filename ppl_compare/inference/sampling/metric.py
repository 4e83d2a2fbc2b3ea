"""Estimate the inverse mass matrix from gradients. Pure functions of arrays."""

import numpy as np

from ppl_compare.models.adapter import Model

MAX_DENSE_SIZE = 40  # weights up to which the metric is a full matrix


def get_prior_spread(model: Model, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The prior's centre and sd in `size` coordinates, of which those after the weights are a shear's."""
    centre, sd = model.prior_spread
    return np.pad(centre, (0, size - model.size)), np.pad(sd, (0, size - model.size), constant_values=1)


def get_initial_scale(model: Model, size: int) -> np.ndarray:
    diagonal = np.minimum(get_prior_spread(model, size)[1], 1.0)
    return diagonal if size > MAX_DENSE_SIZE else np.diag(diagonal)


def invert_scale(scale: np.ndarray) -> np.ndarray:
    return 1 / scale if scale.ndim == 1 else np.linalg.inv(scale)


def _pool_over_units(squares: np.ndarray) -> np.ndarray:
    """One site's mean squared gradient, (chain, *shape), reduced to the effects that the chains agree on.

    Hidden units can swap, so a difference between them is noise. A difference between inputs is not.
    """
    pooled = np.full(squares.shape[1:], squares.mean())
    for axis in range(1, squares.ndim):
        effect = squares.mean(
            tuple(other for other in range(1, squares.ndim) if other != axis), keepdims=True
        )
        noise_variance = np.log(effect).var(0, ddof=1).mean() / len(squares)
        shrinkage = max(0.0, 1 - 1.5 * noise_variance / (np.log(effect).mean(0).var() + 1e-12))
        pooled = pooled * (effect.mean(0) / squares.mean()) ** shrinkage
    return pooled.ravel()


def estimate_scale(model: Model, gradient: np.ndarray, is_stationary: bool) -> np.ndarray:
    """The inverse root of the mean squared gradient, (chain, draw, size), which estimates the curvature."""
    size = gradient.shape[2]
    # The mean gradient is 0 at stationarity. Including it would slow down a weight that lags behind.
    squares = gradient.var(1) if is_stationary else (gradient**2).mean(1)
    squares = squares + 1e-3 / get_prior_spread(model, size)[1] ** 2
    pooled = [_pool_over_units(site) for site in model.split(squares[:, : model.size]).values()]
    diagonal = np.concatenate([*pooled, squares[:, model.size :].mean(0)]) ** -0.5
    if size > MAX_DENSE_SIZE:
        return diagonal
    whitened = gradient.reshape(-1, size) * diagonal
    if not is_stationary or len(whitened) < 2 * size:
        return np.diag(diagonal)
    values, vectors = np.linalg.eigh(whitened.T @ whitened / len(whitened))
    return diagonal[:, None] * vectors / np.sqrt(np.maximum(values, 1e-8))
