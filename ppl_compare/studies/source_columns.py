"""The columns of a table that is given to `predict`: its targets, and the cells that the output repeats."""

from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_compare.data.cells import RawTable
from ppl_compare.data.columns import fold_name, match_column_names, refuse_cells, to_labels, to_numbers
from ppl_compare.data.encoder import Encoder
from ppl_compare.data.new_rows import parse_new_rows
from ppl_compare.data.options import ReadOptions

CLASH_PREFIX = "input_"


def read_targets(encoder: Encoder, table: RawTable, read: ReadOptions) -> np.ndarray | None:
    """Each row's target or class index, with NaN for a blank. None if `table` has no target."""
    other_names = table.frame.columns.difference([column.name for column in encoder.columns])
    if not match_column_names(encoder.target, other_names):
        return None
    cells = parse_new_rows(encoder, replace(table, notes=[]), read, has_target=True)[0][encoder.target]
    if (is_blank := cells.isna().to_numpy()).all():
        return None
    if not encoder.classes:
        return to_numbers(cells)
    indices = pd.Index(encoder.classes, dtype=object).get_indexer(to_labels(cells))
    refuse_cells(cells, (indices < 0) & ~is_blank, "a class that no training row has", "Correct or clear it.")
    return np.where(is_blank, np.nan, indices)


def convert_exact_numbers(cells: pd.Series) -> pd.Series:
    """A column of text as numbers if CSV output then spells every cell the same, and else unchanged."""
    if cells.dtype == object and all(isinstance(cell, str) for cell in cells):
        for parse in (int, lambda cell: float(cell or "nan")):
            try:
                numbers = list(map(parse, cells))
            except ValueError:
                continue
            if ["" if number != number else str(number) for number in numbers] == list(cells):
                return pd.Series(numbers, cells.index)
    return cells


def rename_clashes(frame: pd.DataFrame, reserved_names: Collection[str]) -> pd.DataFrame:
    """`frame` with CLASH_PREFIX before each name in `reserved_names`, repeated until the name is unused.

    Case is ignored, as spreadsheets and databases ignore it.
    """
    reserved = set(map(fold_name, reserved_names))
    used = reserved | {fold_name(str(name)) for name in frame}

    def rename(name: Hashable) -> Hashable:
        if fold_name(str(name)) in reserved:
            while fold_name(str(name)) in used:
                name = f"{CLASH_PREFIX}{name}"
            used.add(fold_name(str(name)))
        return name

    return frame.set_axis(pd.Index(map(rename, frame.columns), tupleize_cols=False), axis=1)
