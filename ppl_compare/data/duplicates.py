"""Tell copies of a row from rows that are equal by chance, as in a table of a few categories."""

import numpy as np
import pandas as pd

_MAX_DISCRETE_VALUES = 10


def group_equal_rows(rows: np.ndarray) -> np.ndarray:
    """A group index for each row of a (rows, columns) array, numbered from 0 in order of first occurrence."""
    groups = np.zeros(len(rows), dtype=np.int64)
    for column in rows.T:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        groups, distinct = pd.factorize(groups * len(values) + codes)
        if len(distinct) == len(rows):
            break
    return groups


def find_copies(inputs: pd.DataFrame, target: pd.Series) -> np.ndarray | None:
    """A group index for each row, shared by equal rows; or None if chance explains the equal rows.

    Rows that are equal by chance are independent observations. To hold them out together would remove a
    whole combination of inputs and target from training.
    """
    columns = [column for _, column in inputs.items()] + [target]
    codes = np.column_stack([pd.factorize(column)[0] + 1 for column in columns])
    groups = group_equal_rows(codes)
    sizes = np.bincount(groups)[groups]
    is_repeated = sizes > 1
    if not is_repeated.any():
        return None
    # The expected number of rows equal to each row, if the columns were independent.
    expected = np.full(len(groups), len(groups) - 1.0)
    is_discrete = codes.max(0) <= _MAX_DISCRETE_VALUES
    for column, column_codes, is_small in zip(columns, codes.T, is_discrete, strict=True):
        counts = np.bincount(column_codes)[column_codes]
        is_continuous = column.dtype.kind in "fiuM" and not is_small
        expected *= (counts - sizes if is_continuous else counts - 1) / (len(groups) - 1)
    if is_repeated.sum() <= 2 * -np.expm1(-expected).sum():
        return None
    input_groups = group_equal_rows(codes[:, :-1])
    has_other_target = np.bincount(input_groups)[input_groups] > sizes
    return None if is_discrete[-1] and has_other_target[is_repeated].mean() > 0.5 else groups
