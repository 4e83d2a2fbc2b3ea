"""Predictions along each main input, with the other inputs at typical values."""

import numpy as np
import pandas as pd
import xarray as xr

from ppl_compare.data.dataset import Dataset
from ppl_compare.inference.base import Fit, get_chunk_size, get_output_count
from ppl_compare.studies.problem import Problem
from ppl_compare.studies.trees import build_table_group

MAX_COLUMNS, MAX_POINTS = 16, 16  # at most 256 rows are predicted
BIN_COUNT = 8


def _compute_association(column: np.ndarray, y: np.ndarray, is_categorical: bool) -> float:
    """The between-bin sum of squares of `y`, over its expectation by chance. `column` is (rows, inputs)."""
    bins = np.unique(column, axis=0, return_inverse=True)[1].ravel()
    if column.shape[1] == 1 and bins.max() >= BIN_COUNT:
        bins = bins * BIN_COUNT // (bins.max() + 1)
    targets = pd.get_dummies(y, dtype=float) if is_categorical else pd.DataFrame(y)
    return float(targets.groupby(bins).transform("mean").var().sum() / max(bins.max(), 1))


def create_effect_rows(dataset: Dataset) -> tuple[np.ndarray, pd.DataFrame]:
    """Encoded rows, and for each its `column` index and that column's `value` or category index.

    Every value occurs in a training row, so an input that is a whole number or an index stays one.
    """
    x, encoder = dataset.train.x, dataset.encoder
    typical, sweeps = np.quantile(x, 0.5, axis=0, method="lower"), {}
    for index, (column, inputs) in enumerate(zip(encoder.columns, encoder.input_slices, strict=True)):
        if column.kind == "category":
            blocks, counts = np.unique(x[:, inputs], axis=0, return_counts=True)
            typical[inputs] = blocks[counts.argmax()]
            blocks = blocks[np.argsort(-counts, kind="stable")[:MAX_POINTS]]
            values = blocks[:, 0] if len(column.levels) == 2 else blocks.argmax(1)
        else:
            observed = np.unique(x[:, inputs.start])
            targets = np.linspace(observed[0], observed[-1], MAX_POINTS)
            values = np.unique(observed[np.abs(observed[:, None] - targets).argmin(0)])
            blocks = np.pad(values[:, None], ((0, 0), (0, int(column.flag))))
        if len(values) > 1:
            sweeps[index] = inputs, blocks, values
    indices = list(sweeps)
    if len(indices) > MAX_COLUMNS:
        indices.sort(
            key=lambda i: -_compute_association(x[:, sweeps[i][0]], dataset.train.y, bool(encoder.classes))
        )
    rows, keys = [], []
    for index in indices[:MAX_COLUMNS]:
        inputs, blocks, values = sweeps[index]
        for block, value in zip(blocks, values, strict=True):
            rows.append(np.concatenate([typical[: inputs.start], block, typical[inputs.stop :]]))
            keys.append((index, value))
    return np.array(rows), pd.DataFrame(keys, columns=["column", "value"])


def build_effect_groups(problem: Problem, fit: Fit) -> dict[str, xr.Dataset]:
    """The group `effects` of a fit's tree. A table with one numeric input has the group `grid` instead."""
    encoder = problem.dataset.encoder
    if len(encoder.inputs) == 1 and encoder.columns[0].kind != "category":
        return {}
    x, keys = create_effect_rows(problem.dataset)
    chunk_size, tables = get_chunk_size(fit.shape[0] * fit.shape[1] * get_output_count(fit.model)), []
    for start in range(0, len(x), chunk_size):
        try:
            parts = problem.mixture(fit, x[start : start + chunk_size]).parts
        except FloatingPointError:  # a combination of typical values can be outside a model's domain
            return {}
        if encoder.classes:
            names = [f"{prefix}_{name}" for prefix in ("p", "sd") for name in encoder.classes]
            tables.append(pd.DataFrame(np.hstack([parts.mean, parts.sd]), columns=names))
        else:
            tables.append(
                pd.DataFrame({"mean": parts.mean, "uncertainty_sd": parts.uncertainty, "risk_sd": parts.risk})
            )
    return {"effects": build_table_group(keys.join(pd.concat(tables, ignore_index=True)))} if tables else {}
