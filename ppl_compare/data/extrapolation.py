"""Flag new rows that lie far outside the training rows."""

import numpy as np

from ppl_compare.data.encoder import Encoder
from ppl_compare.data.scaling import is_constant

RANGE_MARGIN = 0.1  # as a fraction of an input's training range
DISTANCE_RATIO = 2.0  # relative to the largest Mahalanobis distance of a training row
_RIDGE = 1e-4  # keeps the correlation matrix of collinear inputs invertible


def _is_off_correlation(train: np.ndarray, x: np.ndarray) -> np.ndarray:
    varies = np.array([not is_constant(column) for column in train.T], dtype=bool)
    mean, sd = train[:, varies].mean(0), train[:, varies].std(0)
    train, x = ((rows[:, varies] - mean) / sd for rows in (train, x))
    variances, axes = np.linalg.eigh(train.T @ train / len(train))
    whitening = axes / np.sqrt(variances + _RIDGE)
    train_distances, distances = (np.linalg.norm(rows @ whitening, axis=1) for rows in (train, x))
    return distances > DISTANCE_RATIO * train_distances.max()


def find_extrapolation(
    encoder: Encoder, train: np.ndarray, x: np.ndarray, is_blank: np.ndarray
) -> np.ndarray:
    """Whether each row of `x` is outside the rows of `train`. `is_blank` marks inputs that were filled in."""
    is_outside = np.zeros(len(x), dtype=bool)
    numeric = []
    for column, inputs in zip(encoder.columns, encoder.input_slices, strict=True):
        if column.kind == "category":
            is_outside |= column.find_unseen_categories(x[:, inputs]) & ~is_blank[:, inputs.start]
        else:
            numeric.append(inputs.start)
    train, x = train[:, numeric], x[:, numeric]
    low, high = train.min(0), train.max(0)
    margin = RANGE_MARGIN * (high - low) + 1e-12 * np.abs(high)
    is_outside |= ((x < low - margin) | (x > high + margin)).any(1)
    return is_outside | (_is_off_correlation(train, x) & ~is_blank[:, numeric].any(1))
