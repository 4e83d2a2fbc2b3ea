"""Plausible values for the blank cells of new rows, taken from similar training rows."""

import numpy as np
import pandas as pd

from ppl_compare.data.dataset import Rows
from ppl_compare.data.encoder import Encoder
from ppl_compare.data.scaling import Scaling

IMPUTATION_COUNT = 32


def find_blank_inputs(encoder: Encoder, frame: pd.DataFrame) -> np.ndarray:
    """The (rows, inputs) mask of the inputs that the encoder filled in because a cell of `frame` is blank."""
    is_blank = np.zeros((len(frame), len(encoder.inputs)), dtype=bool)
    for column, inputs in zip(encoder.columns, encoder.input_slices, strict=True):
        if "" not in column.levels:  # otherwise a blank cell is a category that training saw
            stop = inputs.stop - column.flag  # the missing-value indicator is known
            is_blank[:, inputs.start : stop] = frame[column.name].isna().to_numpy()[:, None]
    return is_blank


def find_marked_inputs(encoder: Encoder) -> np.ndarray:
    """The indices of the inputs that were blank in training. The next input is each one's indicator."""
    pairs = zip(encoder.columns, encoder.input_slices, strict=True)
    return np.array([inputs.start for column, inputs in pairs if column.flag], dtype=int)


class Imputer:
    """Multiple imputation from the nearest training rows, which keeps the dependence between inputs."""

    def __init__(self, encoder: Encoder, train: Rows) -> None:
        self.x = train.x
        self.scaling = Scaling.fit(train, inputs=True, target=False)
        self.scaled = self.scaling.inputs(train.x)
        self.marked = find_marked_inputs(encoder)
        self.is_observed = np.ones(train.x.shape, dtype=bool)
        self.is_observed[:, self.marked] = train.x[:, self.marked + 1] == 0

    def impute(self, row: np.ndarray, is_blank: np.ndarray) -> np.ndarray:
        """IMPUTATION_COUNT copies of `row`, each with the blank inputs of one donor row."""
        donors = np.flatnonzero(self.is_observed[:, is_blank].all(1))
        if not len(donors):  # no training row has all of these inputs
            donors = np.arange(len(self.x))
        is_known = ~is_blank
        is_known[self.marked + 1] = False
        if is_blank[self.marked].any():  # the spread is then added around a prediction at the median
            is_known[:] = False
        offsets = self.scaled[np.ix_(donors, is_known)] - self.scaling.inputs(row)[is_known]
        distances = np.round((offsets**2).sum(1), 9)
        neighbor_count = min(len(donors), max(IMPUTATION_COUNT, round(4 * len(donors) ** 0.5)))
        nearest = donors[distances <= np.partition(distances, neighbor_count - 1)[neighbor_count - 1]]
        values = self.x[np.ix_(nearest, is_blank)]
        quantile_indices = ((np.arange(IMPUTATION_COUNT) + 0.5) * len(values) / IMPUTATION_COUNT).astype(int)
        copies = np.tile(row, (IMPUTATION_COUNT, 1))
        copies[:, is_blank] = values[np.lexsort(values.T)[quantile_indices]]
        return copies
