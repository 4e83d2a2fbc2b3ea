"""Which rows train and which are held out. Every function returns indices into the frame that it is given."""

import numpy as np
import pandas as pd

from ppl_compare.data.columns import format_count, get_column_kind, refuse_cells, to_labels, to_numbers
from ppl_compare.errors import UserError


def select_middle_third(values: np.ndarray) -> np.ndarray:
    """The rows in the middle third of the sorted values."""
    # Sorting objects uses NumPy's portable quicksort, which breaks ties as the published gap splits do.
    # Sorting floats would break them differently from one processor to the next.
    order = np.argsort(values.astype(object), kind="quicksort")
    third = round(len(values) / 3)
    return order[third : len(values) - third]


def _select_whole_groups(column: pd.Series, size: int, rng: np.random.Generator) -> np.ndarray:
    codes, groups = pd.factorize(to_labels(column))
    if len(groups) < 2:
        raise UserError(f"A split by group needs at least two groups, and {column.name!r} has one.")
    order = rng.permutation(len(groups))
    totals = np.cumsum(np.bincount(codes)[order])[:-1]
    return np.flatnonzero(np.isin(codes, order[: np.abs(totals - size).argmin() + 1]))


def _select_latest_rows(values: np.ndarray, size: int) -> np.ndarray:
    """About `size` rows from the end. Rows with the same time stay on the same side."""
    times, counts = np.unique(values, return_counts=True)
    if len(times) < 2:
        raise UserError("A split by time needs at least two different times.")
    later = len(values) - np.cumsum(counts)[:-1]
    return np.flatnonzero(values > times[np.abs(later - size).argmin()])


def _draw_copies(copies: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `size` random rows, each with all of its copies."""
    sizes = np.bincount(copies)
    chosen = []
    for group in rng.permutation(len(sizes)):
        if sizes[group] <= size:
            chosen.append(group)
            size -= int(sizes[group])
    return np.flatnonzero(np.isin(copies, chosen or [sizes.argmin()]))


def _cover_classes(
    is_test: np.ndarray, classes: np.ndarray, units: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`is_test` with whole `units` moved so that each class is on both sides, or else in training."""
    for side in (False, True):
        for absent in np.setdiff1d(classes, classes[is_test == side]):
            if absent in classes[is_test == side]:
                continue
            for unit in rng.permutation(np.unique(units[classes == absent])):
                moved = np.where(units == unit, side, is_test)
                keeps_training = np.isin(classes[~is_test], classes[~moved]).all()
                if keeps_training and moved.any():
                    is_test = moved
                    break
    return is_test


def split_rows(
    frame: pd.DataFrame,
    kind: str,
    column_name: str | None,
    fraction: float,
    rng: np.random.Generator,
    copies: np.ndarray | None = None,
    classes: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, str]:
    """Training rows and test rows, both in order, and a note.

    Rows with the same index in `copies` stay together. `classes` has each row's class index.
    """
    size = max(1, round(fraction * len(frame)))
    units = None  # the sets of rows that may change sides
    if kind == "standard":
        raise UserError("--split standard:K is only for the uci:NAME tables.")
    if kind == "random":
        units = np.arange(len(frame)) if copies is None else copies
        test = rng.permutation(len(frame))[:size] if copies is None else _draw_copies(copies, size, rng)
        note = "Held out rows at random" + ("." if copies is None else ", keeping equal rows together.")
    else:
        column = frame[column_name]
        refuse_cells(column, column.isna().to_numpy(), "which --split needs", "Fill it or remove the row.")
        if kind == "group":
            test, units = _select_whole_groups(column, size, rng), pd.factorize(to_labels(column))[0]
        elif get_column_kind(column) == "category":
            raise UserError(f"--split {kind} needs numbers or dates, and {column.name!r} holds neither.")
        elif kind == "time":
            test = _select_latest_rows(to_numbers(column, get_column_kind(column)), size)
            note = f"Held out the latest rows by {column.name!r}."
        else:
            test = select_middle_third(to_numbers(column, get_column_kind(column)))
            test = test if copies is None else np.flatnonzero(np.isin(copies, copies[test]))
            note = f"Held out the middle third of the rows by {column.name!r}."
    is_test = np.isin(np.arange(len(frame)), test)
    if classes is not None and units is not None:
        is_test = _cover_classes(is_test, classes, units, rng)
    if kind == "group":
        note = f"Held out {format_count(column[is_test].nunique(), 'whole group')} of {column.name!r}."
    return np.flatnonzero(~is_test), np.flatnonzero(is_test), note


def sample_rows(
    rows: np.ndarray, size: int, rng: np.random.Generator, classes: np.ndarray | None = None
) -> np.ndarray:
    """`size` of the rows, in the order that they had, with a row of each class where `size` allows."""
    order = rng.permutation(len(rows))
    if classes is not None:
        is_first_of_class = ~pd.Series(classes[rows[order]]).duplicated().to_numpy()
        order = order[np.argsort(~is_first_of_class, kind="stable")]
    return rows[np.sort(order[:size])]
