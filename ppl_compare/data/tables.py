"""From a user's table to training and test rows."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppl_compare.data import uci
from ppl_compare.data.cells import RawTable, parse_columns
from ppl_compare.data.classes import get_user_classes
from ppl_compare.data.columns import (
    format_count,
    format_names,
    get_declared_levels,
    refuse_cells,
    to_labels,
    to_numbers,
)
from ppl_compare.data.dataset import Dataset, Rows
from ppl_compare.data.duplicates import group_equal_rows
from ppl_compare.data.encoder import Encoder
from ppl_compare.data.formats import TableFormat
from ppl_compare.data.new_rows import parse_new_rows
from ppl_compare.data.options import ReadOptions, TableOptions, check_table_size
from ppl_compare.data.outliers import check_outliers
from ppl_compare.data.selection import Selection
from ppl_compare.data.sources import add_targets, find_targets, is_array, read_source
from ppl_compare.data.splits import sample_rows, split_rows
from ppl_compare.errors import UserError

MIN_TRAINING_ROWS = 5


def load_table(
    source: object,
    options: TableOptions,
    *,
    y: object = None,
    test: object = None,
    seed: int = 0,
    preserve_columns: bool = False,
    parameter_names: Collection[str] = (),
) -> Dataset:
    """Read, split and encode a path, "uci:NAME", a data frame, or an array with `y`.

    `test` is a path, a data frame or a pair (x, y). With it, all of `source` trains.
    `preserve_columns` is for a user's own model: numeric columns and class codes keep their index and values.
    Columns that match its `parameter_names` are passed by name.
    """
    uci_name = source.removeprefix("uci:") if isinstance(source, str) and source.startswith("uci:") else None
    table = read_source(source, options.read) if uci_name is None else RawTable(uci.load(uci_name))
    if y is not None:
        table, targets = add_targets(table, source, y, options.target)
    elif is_array(source):
        raise UserError("An array of inputs needs its targets: pass y.")
    else:
        default = table.frame.columns[-1] if uci_name else None
        targets = find_targets(table.frame, default if options.target is None else options.target)
    row_count, column_count = table.frame.shape
    notes = [
        f"Read {format_count(row_count, 'row')} and {format_count(column_count, 'column')}.",
        *table.notes,
    ]
    is_published = bool(uci_name and re.fullmatch(r"(standard|gap):\d+", options.split))
    selection = Selection.resolve(
        table.frame.columns,
        targets,
        options,
        is_array(source),
        is_published,
        preserve_columns,
        parameter_names,
    )
    frame, formats, parse_notes = parse_columns(table, options.read, selection.get_specs())
    notes += parse_notes
    frame = _drop_missing_targets(frame, targets, "row", notes)

    train, test_indices = _split_table(frame, selection, options, uci_name, test is not None, seed, notes)
    _check_training_row_count(len(train))
    encoder = selection.fit_encoder(frame, train, notes)
    used_names = [*targets, *(column.name for column in encoder.columns)]
    width = column_count - (y is not None) if table.is_headerless else None
    table_format = TableFormat({name: formats[name] for name in used_names if name in formats}, width)
    is_column_target = preserve_columns and np.ndim(cast(ArrayLike, y)) == 2 and len(targets) == 1
    encoder = replace(encoder, table_format=table_format, is_column_target=is_column_target)
    check_table_size(
        len(train) + len(test_indices), len(encoder.inputs), "With its categories encoded, the table"
    )
    train_frame = frame.iloc[train]
    train_rows = _encode_rows(encoder, train_frame, "Training rows", notes)
    if test is None:
        test_rows = _encode_rows(encoder, frame.iloc[test_indices], "Test rows", notes)
    if not options.keep_outliers:
        _check_outliers(encoder, frame.iloc[np.union1d(train, test_indices)], preserve_columns)
    if test is not None:
        with _prefix_errors("In the test table"):
            array_names = [name for name in table.frame if name not in targets]
            test_frame = _read_test_table(encoder, test, array_names, options.read, notes)
            if preserve_columns and encoder.classes and not get_declared_levels(frame[encoder.target]):
                classes = get_user_classes(pd.concat([frame, test_frame])[encoder.target])
                encoder = replace(encoder, classes=classes)
                train_rows = _encode_rows(encoder, train_frame, "Training rows", [])
            test_rows = _encode_rows(encoder, test_frame, "Test rows", notes)
            if not options.keep_outliers:
                _check_outliers(encoder, test_frame, preserve_columns, train_frame)
    if untested := [name for code, name in enumerate(encoder.classes or ()) if code not in test_rows.y]:
        notes.append(
            f"No test row has the class {format_names(untested)}, so the scores say nothing about it."
        )
    notes.append(_summarize_split(train_rows, test_rows))
    return Dataset(_get_source_name(source), train_rows, test_rows, encoder, tuple(notes))


def _get_source_name(source: object) -> str:
    if is_array(source) or isinstance(source, pd.DataFrame):
        return "table"
    return str(source) if str(source).startswith("uci:") else Path(str(source)).stem


def _check_training_row_count(rows: int) -> None:
    if rows < MIN_TRAINING_ROWS:
        raise UserError(f"At least {MIN_TRAINING_ROWS} training rows are needed, and there are only {rows}.")


def _drop_missing_targets(
    frame: pd.DataFrame, targets: Collection[str], noun: str, notes: list[str]
) -> pd.DataFrame:
    for index, target in enumerate(targets):
        is_missing = frame[target].isna()
        if is_missing.all():
            others = " and of the targets before it. Run once for each target" * bool(index)
            raise UserError(f"No {noun} has a value of the target {target!r}{others}.")
        if is_missing.any():
            notes.append(f"Left out {format_count(int(is_missing.sum()), noun)} with no {target!r}.")
        frame = frame[~is_missing]
    return frame


def _split_table(
    frame: pd.DataFrame,
    selection: Selection,
    options: TableOptions,
    table: str | None,
    test_given: bool,
    seed: int,
    notes: list[str],
) -> tuple[np.ndarray, np.ndarray]:
    rng, classes = np.random.default_rng(seed), selection.get_class_codes(frame)
    kind, _, argument = options.split.partition(":")
    if table and not test_given and kind == "random" and options.test_fraction == TableOptions.test_fraction:
        kind, argument = "standard", "0"
    if test_given:
        if kind != "random":
            raise UserError("--test and --split both choose the test rows. Give only one.")
        train, test = np.arange(len(frame)), np.arange(0)
    elif table and (kind == "standard" or (kind == "gap" and argument.isdecimal())):
        train, test = uci.split(table, frame, kind, argument)
        notes.append(f"Used the benchmark's {kind} split {argument}.")
    else:
        copies = selection.find_copies(frame) if kind in ("random", "gap") else None
        train, test, note = split_rows(
            frame, kind, selection.split_column, options.test_fraction, rng, copies, classes
        )
        notes.append(note)
    if options.rows is not None and options.rows < len(frame):
        test_count = max(1, round(options.rows * len(test) / len(frame))) if len(test) else 0
        train = sample_rows(train, options.rows - test_count, rng, classes)
        test = sample_rows(test, test_count, rng, classes)
        notes.append(f"Kept a random sample of {options.rows:,} of the {len(frame):,} rows.")
    return train, test


def _check_outliers(
    encoder: Encoder, frame: pd.DataFrame, is_user_model: bool, training: pd.DataFrame | None = None
) -> None:
    """A user's own model may be written for outliers, so only missing-value codes stop it."""
    kinds = {} if encoder.classes else dict.fromkeys(encoder.target_names, "number")
    kinds |= {column.name: column.kind for column in encoder.columns if column.kind != "category"}
    for name, kind in kinds.items():
        check_outliers(frame[name], kind, is_user_model, None if training is None else training[name])


def _encode_rows(encoder: Encoder, frame: pd.DataFrame, part: str, notes: list[str]) -> Rows:
    x, encoding_notes = encoder.encode(frame)
    notes += [f"{part}: {note[0].lower()}{note[1:]}" for note in encoding_notes]
    target = frame[encoder.target_names[0]]
    if encoder.targets:
        y = np.column_stack([to_numbers(frame[name]) for name in encoder.targets])
    elif encoder.classes is None:
        y = to_numbers(target, remedy="If the target holds classes, give --task classification.")
    else:
        y = pd.Index(encoder.classes, dtype=object).get_indexer(to_labels(target)).astype(np.int64)
        remedy = "Correct it, merge or remove rare classes, or use another split."
        refuse_cells(target, y < 0, "a class that no training row has", remedy)
    return Rows(x, y, frame.index.to_numpy(dtype=np.int64))


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{prefix}: {error}") from error


def _read_test_table(
    encoder: Encoder, test: object, array_names: list[str], read: ReadOptions, notes: list[str]
) -> pd.DataFrame:
    if not is_array(test):
        table = read_source(test, read, expected_names=[column.name for column in encoder.columns])
    elif isinstance(test, tuple | list) and len(test) == 2:
        table, _ = add_targets(
            read_source(test[0], read, array_names), test[0], test[1], encoder.target_names
        )
    else:
        raise UserError("test must be a path, a data frame or a pair (x, y).")
    frame, parse_notes = parse_new_rows(encoder, table, read, has_target=True)
    notes += [f"Test rows: {note[0].lower()}{note[1:]}" for note in parse_notes]
    return _drop_missing_targets(frame, encoder.target_names, "test row", notes)


def _summarize_split(train: Rows, test: Rows) -> str:
    groups = group_equal_rows(np.vstack([np.column_stack([rows.x, rows.y]) for rows in (train, test)]))
    duplicate_count = np.isin(groups[len(train.y) :], groups[: len(train.y)]).sum()
    return (
        f"{format_count(len(train.y), 'training row')}, {format_count(len(test.y), 'test row')} and "
        f"{format_count(train.x.shape[1], 'input')}. "
        f"Test rows with a duplicate among the training rows: {duplicate_count:,}."
    )
