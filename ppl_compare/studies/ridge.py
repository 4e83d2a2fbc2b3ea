"""Ridge regression with exact leave-one-out errors, and the learning curve that it gives for a table."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.scaling import Scaling

PENALTIES = tuple(10.0 ** np.arange(-7, 6))
SQUARED_LENGTH_SCALES = (0.5, 2, 8, 32)  # per standardised input
CENTRE_COUNT = 256
SPLIT_COUNT = 4
MIN_ROWS, MAX_VALUES = 100, 2**25  # the fewest rows that give a stable trend; the most rows times features


class RidgeFit(NamedTuple):
    error: float  # the mean squared leave-one-out error
    penalty: float
    coefficients: np.ndarray  # (features, outputs)
    intercept: np.ndarray  # (outputs,)


def fit_ridge(features: np.ndarray, y: np.ndarray) -> RidgeFit:
    """The fit to `y`, (rows, outputs), with the lowest leave-one-out error. The intercept has no penalty."""
    feature_mean, y_mean = features.mean(0), y.mean(0)
    centred = features - feature_mean
    is_wide = centred.shape[1] > len(centred)
    axes = np.linalg.svd(centred, False)[2].T if is_wide else np.linalg.eigh(centred.T @ centred)[1]
    rotated = centred @ axes
    squares, projection, fits = rotated**2, rotated.T @ (y - y_mean), []
    variances = squares.sum(0)
    for penalty in PENALTIES:
        inverse = 1 / (variances + penalty)
        solution, leverage = inverse[:, None] * projection, 1 / len(y) + squares @ inverse
        residuals = (y - y_mean - rotated @ solution) / np.maximum(1 - leverage, 1e-12)[:, None]
        coefficients = axes @ solution
        error = float((residuals**2).sum(1).mean())
        fits.append(RidgeFit(error, penalty, coefficients, y_mean - feature_mean @ coefficients))
    return min(fits, key=lambda fit: fit.error)


def estimate_doubling_gain(dataset: Dataset) -> float | None:
    """The relative fall in RMSE from half of the training rows to all of them, for an RBF ridge regression.

    It stands in for refits of the network, whose own uncertainty understates the gain: with more rows its
    estimate of risk falls too. Classes are regressed as indicators. None if the row count is out of range.
    """
    train, classes, rng = dataset.train, dataset.encoder.classes, np.random.default_rng(0)
    scaling = Scaling.fit(train, inputs=True, target=not classes)
    x = scaling.inputs(train.x)
    y = np.eye(len(classes))[train.y.astype(int)] if classes else scaling.target(train.y)[:, None]
    # A copy of a left-out row would predict it. If most rows repeat, the inputs are discrete: keep them all.
    distinct = np.unique(np.hstack([x, y]), axis=0, return_index=True)[1]
    rows = rng.permutation(distinct if 2 * len(distinct) > len(x) else len(x))
    if len(rows) < MIN_ROWS or len(rows) * (CENTRE_COUNT + x.shape[1]) > MAX_VALUES:
        return None
    x, y = x[rows] / np.sqrt(x.shape[1]), y[rows]
    distances = cdist(x, x[:CENTRE_COUNT], "sqeuclidean")

    def compute_features(squared_length_scale: float) -> np.ndarray:
        return np.hstack([x, np.exp(-distances / (2 * squared_length_scale))])

    fits = {scale: fit_ridge(compute_features(scale), y) for scale in SQUARED_LENGTH_SCALES}
    scale = min(fits, key=lambda scale: fits[scale].error)
    features = compute_features(scale)
    halves = [half for _ in range(SPLIT_COUNT) for half in np.array_split(rng.permutation(len(x)), 2)]
    half_error = np.mean([fit_ridge(features[half], y[half]).error for half in halves])
    return float(1 - np.sqrt(fits[scale].error / half_error)) if half_error > 0 else None
