"""Synthetic inputs between and beyond the training rows. Fidelity scores need no targets there."""

import numpy as np
from scipy.spatial.distance import cdist

from ppl_compare.data.encoder import Encoder
from ppl_compare.data.scaling import is_constant

BEYOND_COUNT, BETWEEN_COUNT = 40, 24
SHIFT_RANGE = (0.1, 0.6)  # the distance past an input's extreme, as a fraction of its training range
ANCHOR_FRACTION = 0.2  # a shifted row starts from this fraction of the rows that is nearest the extreme
CANDIDATES_PER_ROW = 8
MAX_SAMPLE_VALUES = 2**18  # rows times inputs from which correlations and distances are computed


def _list_numeric_inputs(train: np.ndarray, encoder: Encoder, preserve_integers: bool) -> np.ndarray:
    """The indices of the inputs that may take values that training never saw."""
    indices = []
    for column, inputs in zip(encoder.columns, encoder.input_slices, strict=True):
        values = train[:, inputs.start]
        is_binary = np.isin(values, [values.min(), values.max()]).all()
        is_code = preserve_integers and not (values % 1).any()
        if not (column.kind == "category" or is_binary or is_code or is_constant(values)):
            indices.append(inputs.start)
    return np.array(indices, int)


def _get_bounds(extremes: np.ndarray, is_integer: np.ndarray) -> np.ndarray:
    """(2, inputs): one range past each extreme, except that signs and proportions stay valid."""
    low, high = extremes
    lower, upper = 2 * low - high, 2 * high - low
    lower = np.where(low >= 0, np.maximum(lower, low / 2), lower)
    upper = np.where(high <= 0, np.minimum(upper, high / 2), upper)
    upper = np.where((low >= 0) & (high <= 1), np.minimum(upper, (1 + high) / 2), upper)
    return np.where(is_integer, [np.ceil(lower), np.floor(upper)], [lower, upper])


def _create_beyond_rows(
    sample: np.ndarray,
    numeric: np.ndarray,
    extremes: np.ndarray,
    is_integer: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Rows with one input past its range. The other inputs follow their regression on that input."""
    values, bounds, ranges = sample[:, numeric], _get_bounds(extremes, is_integer), np.ptp(extremes, axis=0)
    centered = values - values.mean(0)
    has_room = (np.abs(bounds - extremes) > SHIFT_RANGE[0] * ranges) & (np.ptp(values, axis=0) > 0)
    directions = rng.permutation(np.argwhere(has_room))  # (side, input), where side 1 is upward
    rows = []
    for side, index in np.resize(directions, (BEYOND_COUNT if len(directions) else 0, 2)):
        sign, column = 2 * side - 1, centered[:, index]
        anchor = rng.choice(np.flatnonzero(sign * column >= np.quantile(sign * column, 1 - ANCHOR_FRACTION)))
        room = abs(bounds[side, index] - extremes[side, index]) / ranges[index]
        distance = rng.uniform(SHIFT_RANGE[0], min(SHIFT_RANGE[1], room)) * ranges[index]
        distance = np.ceil(distance) if is_integer[index] else distance
        shift = extremes[side, index] + sign * distance - values[anchor, index]
        row = sample[anchor].copy()
        row[numeric] = np.clip(values[anchor] + shift * (column @ centered) / (column @ column), *bounds)
        rows.append(row)
    return np.reshape(rows, (len(rows), sample.shape[1]))


def _create_between_candidates(
    sample: np.ndarray, numeric: np.ndarray, categories: list[slice], rng: np.random.Generator
) -> np.ndarray:
    """Interpolations of pairs of rows. Each of `categories` comes whole from one row of the pair."""
    rows, partners = sample[rng.integers(len(sample), size=(2, BETWEEN_COUNT * CANDIDATES_PER_ROW))]
    rows[:, numeric] += rng.uniform(0.25, 0.75, (len(rows), 1)) * (partners - rows)[:, numeric]
    for inputs in categories:
        rows[:, inputs] = np.where(rng.random((len(rows), 1)) < 0.5, partners[:, inputs], rows[:, inputs])
    return rows


def create_shifted_rows(train: np.ndarray, encoder: Encoder, preserve_columns: bool = False) -> np.ndarray:
    """Up to 64 distinct encoded rows, (rows, inputs), in random order. They depend on `train` alone.

    With `preserve_columns`, for a user's model, integer inputs may be indices, so they keep a training row's
    values, as categories do. The result is empty if no valid row differs from every training row.
    """
    rng, numeric = np.random.default_rng(0), _list_numeric_inputs(train, encoder, preserve_columns)
    sample = train[:: -(-len(train) // max(MAX_SAMPLE_VALUES // train.shape[1], 1000))]
    extremes = np.array([train.min(0), train.max(0)])[:, numeric]
    categories = [] if preserve_columns else [s for s in encoder.input_slices if s.start not in numeric]
    is_integer = ~(train[:, numeric] % 1).any(0)
    center, sd = train.mean(0), np.array([1.0 if is_constant(c) else c.std() for c in train.T])

    def select_farthest(rows: np.ndarray, count: int) -> np.ndarray:
        rows[:, numeric[is_integer]] = rows[:, numeric[is_integer]].round()
        for inputs in encoder.input_slices:
            if inputs.start in numeric:  # the row has a value, so its missing-value indicator is 0
                rows[:, inputs.start + 1 : inputs.stop] = 0
        rows = np.unique(rows, axis=0)
        distances = cdist((rows - center) / sd, (sample - center) / sd).min(1)
        order = np.argsort(-distances.round(9), kind="stable")[:count]
        return rows[order[distances[order] > 1e-9]]

    beyond = select_farthest(_create_beyond_rows(sample, numeric, extremes, is_integer, rng), BEYOND_COUNT)
    between = select_farthest(_create_between_candidates(sample, numeric, categories, rng), BETWEEN_COUNT)
    return rng.permutation(np.vstack([beyond, between]))
