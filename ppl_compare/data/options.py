"""How to read and split a table. Each field is also a command-line flag, so this imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ppl_compare.errors import UserError, create_unknown_name_error

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 100_000_000
MAX_CATEGORIES = 1_000


def check_table_size(rows: int, columns: int, what: str = "The table") -> None:
    """Refuse a table past the limits."""
    for count, limit, unit, remedy in (
        (rows, MAX_ROWS, "rows", "Save a sample of its rows."),
        (columns, MAX_COLUMNS, "columns", "Use fewer columns."),
        (rows * columns, MAX_CELLS, "cells", "Use fewer rows or columns."),
    ):
        if count > limit:
            raise UserError(f"{what} has more than {limit:,} {unit}, which is the limit. {remedy}")


def _check_choice(flag: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise create_unknown_name_error(f"{flag} value", str(value), choices)


def _make_tuples(options: object, *names: str) -> None:
    """From Python, `drop="id"` means one column, not two letters."""
    for name in names:
        value = getattr(options, name)
        values = () if value is None else (value,) if isinstance(value, str | int | float) else value
        object.__setattr__(options, name, tuple(map(str, values)))


@dataclass(frozen=True)
class ReadOptions:
    """What to settle when a file is ambiguous. None means: work it out from the file."""

    separator: str | None = field(
        default=None, metadata={"help": "what separates cells: one character, 'tab' or 'space'"}
    )
    decimal: str | None = field(default=None, metadata={"help": "the decimal mark: '.' or ','"})
    encoding: str | None = field(
        default=None, metadata={"help": "the text encoding, such as cp1252 or utf-16 (default: UTF-8)"}
    )
    skip: int | None = field(default=None, metadata={"help": "the number of lines above the table"})
    header: bool | None = field(default=None, metadata={"help": "whether the first row names the columns"})
    sheet: str | None = field(default=None, metadata={"help": "the name of the workbook's sheet to read"})
    dates: str | None = field(
        default=None, metadata={"help": "how to read 01/02/24: day-first, month-first or year-first"}
    )
    missing: tuple[str, ...] = field(
        default=(), metadata={"help": "further spellings of a missing value, such as -999"}
    )
    not_missing: tuple[str, ...] = field(
        default=(), metadata={"help": "words such as NA that are labels in columns of text"}
    )
    footer: int | None = field(
        default=None, metadata={"help": "the number of rows below the table, not counting empty ones"}
    )
    row_names: bool | None = field(
        default=None,
        metadata={"help": "whether a header that is one name short lacks the first name or the last"},
    )
    first_year: int | None = field(
        default=None, metadata={"help": "the earliest year that a two-digit year can mean, such as 1930"}
    )
    serial_dates: bool | None = field(
        default=None, metadata={"help": "whether numbers among dates are a spreadsheet's counts of days"}
    )
    percent: str | None = field(
        default=None,
        metadata={"help": "a bare number among percentages: points (30 is 30 percent) or fraction (0.3 is)"},
    )
    ignore_case: bool | None = field(
        default=None, metadata={"help": "whether labels that differ only in letter case are the same"}
    )

    def __post_init__(self) -> None:
        _make_tuples(self, "missing", "not_missing")
        _check_choice("--decimal", self.decimal, (".", ","))
        _check_choice("--dates", self.dates, ("day-first", "month-first", "year-first"))
        _check_choice("--percent", self.percent, ("points", "fraction"))
        for flag, count in (("--skip", self.skip), ("--footer", self.footer)):
            if count is not None and count < 0:
                raise UserError(f"{flag} must be 0 or more, not {count}.")
        if self.first_year is not None and self.first_year not in range(1000, 9900):
            raise UserError(f"--first-year must be a year of four digits, not {self.first_year!r}.")


@dataclass(frozen=True)
class TableOptions:
    """Which columns to use, and which rows to hold out."""

    target: str | Sequence[str] | None = field(
        default=None,
        metadata={"help": "the column to predict: its name, or its position from 1; A,B for several"},
    )
    features: tuple[str, ...] = field(default=(), metadata={"help": "use these input columns and no others"})
    drop: tuple[str, ...] = field(default=(), metadata={"help": "columns to leave out"})
    categorical: tuple[str, ...] = field(
        default=(), metadata={"help": "columns to treat as categories, even if they hold numbers"}
    )
    task: str | None = field(
        default=None, metadata={"help": "regression or classification (default: regression for numbers)"}
    )
    split: str = field(
        default="random",
        metadata={
            "help": "random, group:COLUMN, time:COLUMN or gap:COLUMN; for uci tables also standard:K or gap:K"
        },
    )
    test_fraction: float = field(default=0.2, metadata={"help": "the share of rows to hold out"})
    rows: int | None = field(default=None, metadata={"help": "compare on a random sample of this many rows"})
    read: ReadOptions = field(default=ReadOptions(), metadata={"help": "how to read the file"})
    keep_outliers: bool = field(
        default=False, metadata={"help": "accept values that are far from the rest of their column"}
    )

    def __post_init__(self) -> None:
        _make_tuples(self, "features", "drop", "categorical")
        _check_choice("--task", self.task, ("regression", "classification"))
        _check_choice("--split", self.split.partition(":")[0], ("random", "group", "time", "gap", "standard"))
        kind, _, argument = self.split.partition(":")
        if (kind == "random") == bool(argument):
            raise UserError(
                f"--split {self.split} is not one of random, group:COLUMN, time:COLUMN, gap:COLUMN "
                "or standard:K."
            )
        if not 0 < self.test_fraction < 1:
            raise UserError(f"--test-fraction must be between 0 and 1, not {self.test_fraction}.")
        if self.rows is not None and self.rows < 6:
            raise UserError(f"--rows must be at least 6, not {self.rows}.")
