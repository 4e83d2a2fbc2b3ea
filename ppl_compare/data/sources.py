"""Bring a path, a data frame or an array to one form: a table of cells with rows numbered from 0."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppl_compare.data.cells import RawTable
from ppl_compare.data.columns import (
    format_names,
    match_column_names,
    normalize_columns,
    refuse_cells,
    resolve_column_name,
    to_labels,
)
from ppl_compare.data.options import ReadOptions, check_table_size
from ppl_compare.data.reader import read_raw_table
from ppl_compare.errors import UserError


def is_array(source: object) -> bool:
    """Whether the source is neither a path nor a data frame."""
    return not isinstance(source, str | os.PathLike | pd.DataFrame)


def _array_to_frame(source: ArrayLike, names: list[str] | None) -> pd.DataFrame:
    try:
        if np.iscomplexobj(source):
            raise TypeError("complex numbers")
        x = np.ma.filled(np.ma.asarray(source, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise UserError(f"An array of inputs must hold real numbers ({error}). Pass a data frame.") from error
    x = x[:, None] if x.ndim == 1 else x
    if x.ndim != 2 or not x.size:
        raise UserError(f"The inputs must have shape (rows,) or (rows, inputs), not {np.shape(source)}.")
    check_table_size(*x.shape)
    if names is not None and len(names) != x.shape[1]:
        raise UserError(
            f"The inputs have shape {x.shape}, and need a column for each of {format_names(names)}."
        )
    frame = pd.DataFrame(x, columns=names or [f"x{j + 1}" for j in range(x.shape[1])])
    for j in np.flatnonzero(~np.isfinite(x).all(axis=0)):
        refuse_cells(
            frame.iloc[:, j], ~np.isfinite(x[:, j]), "where a finite number is needed", "Remove the row."
        )
    return frame


def read_source(
    source: object,
    read: ReadOptions,
    array_names: list[str] | None = None,
    expected_names: Collection[str] = (),
) -> RawTable:
    """The source's cells. An array's columns take `array_names`, or else x1, x2 and so on."""
    if isinstance(source, str | os.PathLike):
        return read_raw_table(source, read, expected_names)
    if isinstance(source, pd.DataFrame):
        return RawTable(normalize_columns(source))
    return RawTable(_array_to_frame(cast(ArrayLike, source), array_names))


def _split_target_list(text: str, names: pd.Index) -> list[str]:
    """`text` split at its commas, except for those that are part of a column's name."""
    parts = text.split(",")
    for stop in range(len(parts), 0, -1):
        if match_column_names(name := ",".join(parts[:stop]), names) or name.strip().isdecimal():
            rest = _split_target_list(",".join(parts[stop:]), names) if parts[stop:] else []
            return [name if name in names else name.strip(), *rest]
    return [parts[0].strip()]  # no column has this name, so `resolve_column_name` reports it


def _check_distinct(targets: Sequence[str]) -> tuple[str, ...]:
    if repeated := [name for name in targets if targets.count(name) > 1]:
        raise UserError(f"The target {repeated[0]!r} is named twice.")
    return tuple(targets)


def find_targets(frame: pd.DataFrame, target: object) -> tuple[str, ...]:
    """The columns that `target` names: one, a sequence of them, or a comma-separated list."""
    if isinstance(target, list | tuple | pd.Index):
        requested = list(map(str, target))
    else:
        requested = [] if target is None else _split_target_list(str(target), frame.columns)
    if not requested:
        raise UserError(
            f"Name the column to predict with --target. The columns are {format_names(frame.columns, 50)}."
        )
    return _check_distinct([resolve_column_name(name, frame.columns) for name in requested])


def add_targets(
    table: RawTable, source: object, y: object, names: str | Sequence[str] | None
) -> tuple[RawTable, tuple[str, ...]]:
    """The table with a column for each column of `y`, and their names."""
    shape = np.shape(y)  # type: ignore[call-overload]
    count = max(shape[1], 1) if len(shape) == 2 else 1
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",")] if count > 1 else [names]
    if names and len(names) != count:
        raise UserError(f"y has shape {shape}, which does not match the targets {format_names(names)}.")
    if count > 1 and shape[0] != len(table.frame):
        raise UserError(f"y has shape {shape}, but the inputs have {len(table.frame):,} rows.")
    columns, targets = y.iloc if isinstance(y, pd.DataFrame) else np.asanyarray(y), []
    for index in range(count):
        column, default_name = (columns[:, index], f"y{index + 1}") if count > 1 else (y, "y")
        table, name = _add_target(table, source, column, names[index] if names else None, default_name)
        targets.append(name)
    return table, _check_distinct(targets)


def _add_target(
    table: RawTable, source: object, y: object, name: str | None, default_name: str
) -> tuple[RawTable, str]:
    frame, values = table.frame, np.asarray(y)
    if values.shape not in ((len(frame),), (len(frame), 1)):
        raise UserError(f"y has shape {values.shape}, but the inputs have {len(frame):,} rows.")
    if isinstance(y, pd.Series | pd.DataFrame):
        own = pd.DataFrame(y).columns[0]
        name = name or (" ".join(own.split()) if isinstance(own, str) else None)
        index = source.index if isinstance(source, pd.DataFrame | pd.Series) else y.index
        if not y.index.equals(index) and set(y.index) == set(index):
            raise UserError("y has the same row labels as the inputs in another order. Align them first.")
    name = name or default_name
    labels = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y
    is_categorical = isinstance(getattr(labels, "dtype", None), pd.CategoricalDtype)
    cells = pd.Categorical(labels) if is_categorical else values.reshape(-1)
    column = pd.Series(cells, name=name)
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        column = column.mask(np.ma.getmaskarray(y).reshape(-1))
    if is_array(source):
        refuse_cells(column, column.isna().to_numpy(), "where a finite value is needed", "Remove the row.")
    if name in frame and not np.array_equal(to_labels(frame[name]), to_labels(column)):
        raise UserError(f"An input column is also called {name!r}. Give y another name with target=.")
    return replace(table, frame=frame.assign(**{name: column})), name
