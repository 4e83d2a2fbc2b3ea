"""Give each column of a table its type: numbers, dates or labels.

A cell that does not fit its column stays text, so that whoever uses the column can report it.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse

import numpy as np
import pandas as pd

from ppl_compare.data import dates, durations, labels, numbers
from ppl_compare.data.columns import format_names, get_column_kind, is_numeric_value, refuse_cells
from ppl_compare.data.formats import CellError, ColumnFormat
from ppl_compare.data.options import ReadOptions

_MIN_COMPACT_DATES = 6  # distinct values, so that numbers do not all spell dates by chance
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 5000


@dataclass(frozen=True)
class RawTable:
    """A source's cells before parsing, under distinct names and with rows numbered from 0."""

    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    has_semicolons: bool = False
    is_headerless: bool = False


@dataclass(frozen=True)
class ColumnSpec:
    """What is known of a column before it is parsed."""

    kind: str | None = None  # "number", "date" or "category"; None infers it
    is_target: bool = False
    allows_compact_dates: bool = False  # whether numbers such as 20240131 may be dates
    stored: ColumnFormat | None = None  # the training column's format, if these rows are new
    levels: tuple[str, ...] = ()  # the training column's categories


class _Cells:
    """The distinct cells of a column, with text stripped and without the missing ones."""

    def __init__(self, column: pd.Series, missing: frozenset[object]) -> None:
        self.column = column
        self.is_declared = isinstance(column.dtype, pd.CategoricalDtype)
        if self.is_declared:
            codes, found = column.cat.codes.to_numpy(), column.cat.categories
        else:
            try:
                codes, found = pd.factorize(column.to_numpy(dtype=object))
            except TypeError:  # cells that are lists or dictionaries
                codes, found = pd.factorize(column.map(str, na_action="ignore").to_numpy(dtype=object))
        self.codes, self.values = codes.astype(np.intp), list(found)
        stripped = [cell.strip() if isinstance(cell, str) else cell for cell in self.values]
        if stripped != self.values or not missing.isdisjoint(stripped):
            indices: dict[object, int] = {}
            recoded = [-1 if cell in missing else indices.setdefault(cell, len(indices)) for cell in stripped]
            self.codes, self.values = np.array([*recoded, -1])[codes], list(indices)
        self.row_counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))
        self.texts = [cell for cell in self.values if isinstance(cell, str)]
        self.is_plain = 0 < len(self.texts) == len(self.values) and numbers.are_plain_numbers(self.texts)
        self.measured = self.values if self.is_plain else [*filterfalse(labels.is_placeholder, self.values)]

    def has_mostly(self, predicate: Callable[[object], bool]) -> bool:
        sample = self.measured[:: 1 + len(self.measured) // _SAMPLE_CELLS]
        return 2 * sum(map(predicate, sample)) > len(sample)

    @cached_property
    def is_numeric(self) -> bool:
        if self.is_plain:
            return True
        fits = np.array([numbers.is_number(str(cell)) for cell in self.values], dtype=bool)
        if not fits.any():
            return False
        fits |= np.array([labels.is_placeholder(cell) for cell in self.values])
        return max(fits.mean(), np.average(fits, weights=np.maximum(self.row_counts, 1))) >= 0.5

    @cached_property
    def decimal_marks(self) -> set[str]:
        return numbers.find_decimal_marks(self.texts)

    def expand(self, values: list[object]) -> pd.Series:
        """The column with each distinct cell replaced by its entry of `values`."""
        rows = np.fromiter([*values, None], dtype=object)[self.codes]
        return pd.Series(rows, index=self.column.index, dtype=object, name=self.column.name).infer_objects()


class _TableParser:
    def __init__(self, table: RawTable, options: ReadOptions, specs: Mapping[str, ColumnSpec]) -> None:
        self.table, self.options = table, options
        self.notes: list[str] = []
        self.missing_codes = [float(word) for word in options.missing if numbers.are_plain_numbers([word])]
        self.missing = labels.MISSING | {*options.missing, *self.missing_codes}
        self.cells = {
            name: _Cells(column, self.missing)
            for name, column in table.frame.items()
            if column.dtype.kind in "OU"
        }
        numeric = [
            cells
            for name, cells in self.cells.items()
            if specs.get(name, ColumnSpec()).kind != "category" and not cells.is_declared and cells.is_numeric
        ]
        self.evidence = numbers.DecimalEvidence(
            {mark for cells in numeric for mark in cells.decimal_marks},
            table.has_semicolons,
            any(numbers.has_certain_comma(cells.texts) for cells in numeric if "," in cells.decimal_marks),
            any(
                isinstance(cell, float) and cell % 1 > 0
                for cell in table.frame[:_SAMPLE_ROWS].to_numpy(object).flat
            ),
        )
        self.missing_words = {
            word for cells in numeric for word in labels.MISSING_WORDS.intersection(cells.texts)
        }

    def parse_column(self, name: str, spec: ColumnSpec) -> tuple[pd.Series, ColumnFormat]:
        column, column_format = self.table.frame[name], ColumnFormat()
        is_converted = spec.stored is not None and (spec.kind == "date" or spec.stored.unit is not None)
        if name in self.cells or column.dtype.kind == "m" or (is_converted and column.dtype.kind != "M"):
            column, column_format = self._parse_cells(self.cells.get(name) or self._get_cells(column), spec)
        if self.missing_codes and column.dtype.kind != "b":
            is_single = column.dtype == np.float32
            column = column.mask(column.isin(np.array(self.missing_codes, "f" if is_single else "d")))
        if spec.allows_compact_dates and spec.kind is None and column.dtype.kind in "fiu":
            distinct = column.dropna().unique()
            if len(distinct) >= _MIN_COMPACT_DATES and all(map(dates.is_compact_date, distinct)):
                column, column_format = self._parse_cells(self._get_cells(column), ColumnSpec("date"))
        return column, column_format

    def _get_cells(self, column: pd.Series) -> _Cells:
        return _Cells(column, self.missing)

    def _parse_cells(self, cells: _Cells, spec: ColumnSpec) -> tuple[pd.Series, ColumnFormat]:
        try:
            if spec.kind == "category" or (cells.is_declared and spec.kind is None):
                return self._parse_categories(cells, spec)
            if parsed := self._parse_measurements(cells, spec):
                column = cells.expand(parsed[0])
                if spec.kind or get_column_kind(column) != "category":
                    return column, parsed[1]
            return cells.expand(self._parse_labels(cells, spec)), ColumnFormat()
        except CellError as error:
            rows = cells.codes == cells.values.index(error.cell)
            refuse_cells(cells.column, rows, error.problem, error.remedy)
            raise

    def _parse_measurements(
        self, cells: _Cells, spec: ColumnSpec
    ) -> tuple[list[object], ColumnFormat] | None:
        """The distinct cells as numbers or dates, or None if they are labels."""
        stored, options = spec.stored or ColumnFormat(), self.options
        is_inferred = spec.kind in (None, "category")
        is_text = is_inferred and not cells.is_numeric
        has_serial_dates = is_inferred and options.serial_dates and any(map(dates.is_date, cells.measured))
        has_times = is_text and cells.has_mostly(durations.is_duration)
        if stored.unit == "seconds" or (has_times and not durations.are_ratios(cells.measured)):
            values = durations.parse_durations(cells.measured, spec.is_target)
            column_format = ColumnFormat(unit="seconds")
        elif spec.kind == "date" or has_serial_dates or (is_text and cells.has_mostly(dates.is_date)):
            values, order = dates.parse_dates(cells.measured, options, stored.date_order)
            column_format = ColumnFormat(date_order=order)
        elif is_text:
            return None
        else:
            values, column_format = self._parse_numbers(cells, spec)
        if len(values) < len(cells.values):
            values = list(map(dict(zip(cells.measured, values, strict=True)).get, cells.values))
        return values, column_format

    def _parse_numbers(self, cells: _Cells, spec: ColumnSpec) -> tuple[list[object], ColumnFormat]:
        mark = numbers.choose_decimal_mark(
            cells.texts,
            cells.decimal_marks,
            self.evidence,
            self.options.decimal,
            spec.stored.decimal if spec.stored else None,
        )
        stored = spec.stored if spec.kind == "number" else None
        values, unit = numbers.parse_numbers(cells.measured, mark, self.options, stored)
        invalid_cells = (cell for cell in values if type(cell) is not float and not is_numeric_value(cell))
        if spec.stored is None and (date := next(filter(dates.is_date, invalid_cells), None)):
            remedy = "Correct it, or give --serial-dates if the numbers are a spreadsheet's dates."
            raise CellError(date, "which is a date among numbers", remedy)
        text = "".join(cells.texts)
        is_mark_needed = "," in text or ("." in text and (self.table.has_semicolons or mark == ","))
        return values, ColumnFormat(mark if is_mark_needed else None, unit)

    def _parse_categories(self, cells: _Cells, spec: ColumnSpec) -> tuple[pd.Series, ColumnFormat]:
        """A column that is known to hold labels, which may be spelled as numbers."""
        parsed = None
        with suppress(CellError):  # the text itself is then the label
            parsed = self._parse_measurements(cells, spec)
        values, column_format = parsed or (cells.values, ColumnFormat())
        if spec.stored is not None:
            values = labels.match_levels(cells.values, values, spec.levels, self.options.ignore_case)
            return cells.expand(values), column_format
        spelled = self._parse_labels(cells, spec)
        is_numeric = parsed and not column_format.unit
        if is_numeric and all(value is None or is_numeric_value(value) for value in values):
            pairs = zip(spelled, values, strict=True)
            spelled = [label if value is None else value for label, value in pairs]
        else:
            column_format = ColumnFormat()
        column = cells.expand(spelled)
        if cells.is_declared:
            categories = pd.Series(spelled, dtype=object).dropna().infer_objects().unique()
            column = column.astype(pd.CategoricalDtype(categories, cells.column.cat.ordered))
        return column, column_format

    def _parse_labels(self, cells: _Cells, spec: ColumnSpec) -> list[object]:
        if cells.is_declared:
            return cells.values
        name = cells.column.name
        words = labels.MISSING_WORDS.intersection(cells.texts).difference(self.options.not_missing)
        missing = words if len(words) == len(cells.values) else words & self.missing_words
        if spec.is_target and (ambiguous := sorted(words - missing)):
            word = ambiguous[0]
            remedy = f"Give --missing {word!r} to leave out those rows, or --not-missing {word!r}."
            raise CellError(word, "which could be a class or a missing value", remedy)
        if missing:
            self.notes.append(
                f"Read {format_names(sorted(missing))} in {name!r} as missing (--not-missing overrides this)."
            )
        values = [None if cell in missing else cell for cell in cells.values]
        merged = labels.merge_case_variants(values, cells.row_counts.tolist(), self.options.ignore_case)
        if merged:
            self.notes.append(
                f"Ignored letter case in {name!r}: {format_names(merged)} (--no-ignore-case overrides this)."
            )
        return [merged.get(cell, cell) if isinstance(cell, str) else cell for cell in values]


def describe_unit(name: str, unit: str) -> str:
    """The note on a column's unit."""
    known = {"%": "as fractions: 50% is 0.5", "seconds": "as seconds: 1:30 is 90 minutes"}
    return f"Read {name!r} {known.get(unit, f'as numbers, without the {unit}')}."


DECIMAL_COMMA_NOTE = "Read commas in numbers as decimal marks."


def parse_columns(
    table: RawTable, options: ReadOptions, specs: Mapping[str, ColumnSpec]
) -> tuple[pd.DataFrame, dict[str, ColumnFormat], list[str]]:
    """The columns in `specs` with missing values marked and text parsed, their formats, and notes."""
    parser = _TableParser(table, options, specs)
    parsed = {name: parser.parse_column(name, spec) for name, spec in specs.items()}
    formats = {name: found for name, (_, found) in parsed.items() if found != ColumnFormat()}
    notes = parser.notes + [describe_unit(name, found.unit) for name, found in formats.items() if found.unit]
    if any(found.decimal == "," for found in formats.values()):
        notes.append(DECIMAL_COMMA_NOTE)
    frame = pd.DataFrame({name: column for name, (column, _) in parsed.items()}, index=table.frame.index)
    return frame, formats, notes
