"""Read a file into a data frame: delimited text, a workbook or Parquet."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pandas as pd

from ppl_compare.data import workbook
from ppl_compare.data.cells import ColumnSpec, RawTable, parse_columns
from ppl_compare.data.columns import normalize_columns
from ppl_compare.data.layout import SAMPLE, find_table
from ppl_compare.data.numbers import is_number
from ppl_compare.data.options import MAX_BYTES, ReadOptions, check_table_size
from ppl_compare.data.rows import Line
from ppl_compare.errors import UserError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")


def read_table(path: str | os.PathLike[str], options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """The file's data rows, numbered from 0, with numbers and dates parsed; and notes on how it was read."""
    table = read_raw_table(path, options)
    specs = dict.fromkeys(table.frame, ColumnSpec(allows_compact_dates=True))
    frame, _, notes = parse_columns(table, options, specs)
    return frame, table.notes + notes


def read_raw_table(
    path: str | os.PathLike[str], options: ReadOptions, expected_names: Collection[str] = ()
) -> RawTable:
    """The file's cells, not yet parsed. `expected_names` are the columns that a stored encoder needs."""
    path = Path(path).expanduser()
    notes: list[str] = []
    separator, has_header = None, True
    try:
        if not path.is_file():
            raise UserError(f"{path} is a folder, not a file." if path.is_dir() else f"No such file: {path}")
        if path.stat().st_size > MAX_BYTES:
            raise UserError(
                f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Save a sample of its rows."
            )
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = _read_parquet(path)
        elif path.suffix.lower() in workbook.SUFFIXES:
            lines = workbook.read_workbook_lines(path, options, notes)
            frame, has_header = find_table(lines, options, notes, expected_names)
            if path.suffix.lower() == ".ods":
                workbook.check_ods_merges(path, frame)
        else:
            lines, separator, has_row_names = _read_text_lines(path, options, notes)
            if has_row_names and options.row_names is None:
                options = replace(options, row_names=True)
            frame, has_header = find_table(lines, options, notes, expected_names)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    frame = normalize_columns(frame)
    if saved := [name for name in frame if _SAVED_INDEX.fullmatch(name)]:
        notes.append("Left out a saved row index.")
    return RawTable(frame.drop(columns=saved), notes, separator == ";", not has_header)


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import ArrowException, parquet

    try:
        with path.open("rb") as file, parquet.ParquetFile(file) as source:
            check_table_size(source.metadata.num_rows, len(source.schema_arrow))
            table = source.read()
        frame = table.to_pandas()
    except (ArrowException, OSError) as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}") from error
    # Arrow restores only categories of text.
    for column in (table.schema.pandas_metadata or {}).get("columns", ()):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")
    index_names = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.assign(**{str(name): frame.index.get_level_values(name) for name in index_names})


def _split_lines(
    lines: Iterator[str], separator: str, skipped: int = 0, strict: bool = False
) -> Iterator[Line]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    number = skipped + 1
    try:
        for row in rows:
            yield number, list(row)
            number = skipped + rows.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"Cannot read line {number}: {error}. Check its quotation marks and --separator."
        ) from error


def _find_separator(sample: list[str]) -> str:
    """The separator that gives the most rows the same number of cells."""
    rows = {mark: [list(map(str, row)) for _, row in _split_lines(iter(sample), mark)] for mark in "\t;|, "}
    share = {}
    for mark, split in rows.items():
        widths = Counter(len(row) for row in split if len(row) > 1)
        share[mark] = max(widths.values(), default=0) / max(1, len(split))
    best = max("\t;|,", key=share.__getitem__)
    if share[best] < 0.5:
        return " " if share[" "] > 0.5 else best if share[best] > 0.2 else ","
    # White space is the real separator if cells are like "18.0  8  307.0", or if every comma is in a number.
    words = (cell.split() for row in rows[best] for cell in row if not is_number(cell.strip()))
    has_embedded_spaces = 2 * sum(len(parts) > 1 and all(map(is_number, parts)) for parts in words) > len(
        sample
    )
    inside = all(is_number(word) and word[-1] != "," for row in rows[" "] for word in row if best in word)
    return " " if share[" "] >= share[best] and (has_embedded_spaces or (best == "," and inside)) else best


def _read_text_lines(path: Path, options: ReadOptions, notes: list[str]) -> tuple[Iterator[Line], str, bool]:
    """The file's rows, its separator, and whether rows start with distinct quoted names, as R writes them."""
    advice = "Give its encoding with --encoding, such as cp1252 or utf-16, or save it as UTF-8."
    try:
        text = path.read_text(encoding=options.encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError as error:
        raise UserError(f"{path} is not {options.encoding or 'UTF-8'} text. {advice}") from error
    except LookupError as error:
        raise UserError(f"Unknown --encoding {options.encoding!r}. Try utf-8, cp1252 or utf-16.") from error
    if "\0" in text:
        raise UserError(f"{path} is not {options.encoding or 'UTF-8'} text. {advice}")
    check_table_size(text.count("\n") - SAMPLE, 1)
    lines = list(io.StringIO(text.rstrip("\x1a")))
    skipped, separator = options.skip or 0, options.separator
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # Excel's own first line
        skipped, separator = max(1, skipped), separator or declared[1]
    del lines[:skipped]
    sample = (line for line in lines if line.strip() and not line.startswith("# "))
    separator = _SEPARATOR_NAMES.get(separator or "", separator) or _find_separator(
        list(islice(sample, SAMPLE))
    )
    if len(separator) != 1 or separator in '"\r\n':
        raise UserError(f"--separator must be one character, 'tab' or 'space', not {separator!r}.")
    if separator != ",":
        name = {"\t": "tabs", " ": "white space", ";": "semicolons"}.get(separator, repr(separator))
        notes.append(f"Cells are separated by {name}.")
    body = [line for line in lines[1:SAMPLE] if line.strip()]
    quoted_names = {match[0] for line in body if (match := re.match(r'"[^"]+"', line))}
    has_row_names = len(quoted_names) == len(body) and any(
        re.search(rf"{re.escape(separator)}-?\d", line) for line in body
    )
    return _split_lines(iter(lines), separator, skipped, strict=True), separator, has_row_names
