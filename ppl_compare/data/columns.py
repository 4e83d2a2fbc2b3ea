"""Find a column by name, and view it as numbers, days or labels. A frame's index counts its data rows."""

import datetime
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import TypeGuard
from unicodedata import normalize

import numpy as np
import pandas as pd

from ppl_compare.data.options import check_table_size
from ppl_compare.errors import UserError, create_unknown_name_error

_BOOLEANS = {"true": "True", "false": "False"}


def fold_name(name: str) -> str:
    """A column name without its differences in case, spacing and Unicode composition."""
    return " ".join(normalize("NFC", name).split()).casefold()


def format_names(names: Iterable[str], most: int = 10) -> str:
    """Quoted names for a message."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def format_count(count: int, noun: str) -> str:
    """'1 row', '2 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def normalize_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with distinct text names, periods as dates, and rows numbered from 0."""
    check_table_size(*frame.shape)
    names = [" ".join(str(name).split()) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"More than one column is called {format_names(repeated)}. Give each its own name.")
    frame = frame.set_axis(names, axis=1).reset_index(drop=True)
    for name in frame.columns[[isinstance(dtype, pd.PeriodDtype) for dtype in frame.dtypes]]:
        frame[name] = frame[name].dt.start_time
    return frame


def match_column_names(name: str, names: pd.Index) -> list[str]:
    """The column called exactly `name`, or else those that differ only in case and spaces."""
    return [name] if name in names else [other for other in names if fold_name(other) == fold_name(name)]


def resolve_column_name(name: str, names: pd.Index) -> str:
    """The column that the user means by a name, or by a position from 1."""
    found = match_column_names(name, names)
    if len(found) > 1:
        raise UserError(f"{name!r} could be {format_names(found)}. Type the name in its exact case.")
    if found:
        return found[0]
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return names[int(name) - 1]
    error = create_unknown_name_error("column", name, names)
    if "column1" in names and "column2" in names:
        raise UserError(f"{error} If the file's first row holds the names, give --header.")
    raise error


def is_numeric_value(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float | Decimal | np.number) and not isinstance(value, bool)


def _is_date(value: object) -> bool:
    return isinstance(value, datetime.date)


def get_column_kind(column: pd.Series) -> str:
    """'number', 'date' or 'category', by most of the cells, so that one invalid cell changes nothing."""
    if isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
        return "category"
    if column.dtype.kind != "O":
        return {"b": "category", "M": "date"}.get(column.dtype.kind, "number")
    cells = column.dropna()
    for kind, test in (("number", is_numeric_value), ("date", _is_date)):
        fits = cells[np.array([test(cell) for cell in cells], dtype=bool)]
        if 2 * len(fits) > len(cells) or fits.nunique() > max(10, cells.nunique() / 2):
            return kind
    return "category"


def refuse_cells(column: pd.Series, bad: np.ndarray, problem: str, remedy: str) -> None:
    """If any cell is bad, stop with the first one's value and row."""
    if bad.any():
        first = int(bad.argmax())
        value = "no value" if pd.isna(column.iloc[first]) else repr(str(column.iloc[first]))
        others = f" (and {format_count(int(bad.sum()) - 1, 'more row')})" if bad.sum() > 1 else ""
        raise UserError(
            f"Column {column.name!r} has {value} in data row {column.index[first] + 1}{others}, "
            f"{problem}. {remedy}"
        )


def to_numbers(column: pd.Series, kind: str = "number", remedy: str = "") -> np.ndarray:
    """Finite numbers, or days since 1970 for dates, with NaN where a cell is missing."""
    if column.dtype.kind not in ("M" if kind == "date" else "fiub"):
        test = _is_date if kind == "date" else is_numeric_value
        is_invalid = column.notna().to_numpy() & ~np.array([test(cell) for cell in column], dtype=bool)
        advice = f"Correct it, or give --missing with that text if it stands for a missing value. {remedy}"
        refuse_cells(column, is_invalid, f"which is not a {kind}", advice.strip())
        column = column.astype(object)
    if kind == "date":
        column = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(
            days=1
        ).as_unit("s")
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    refuse_cells(column, np.isinf(values), "which is not finite", "Correct it or remove the row.")
    return values


def format_label(value: object) -> str:
    """The label of a cell that is not missing."""
    text = normalize("NFC", str(value).strip())
    if is_numeric_value(value) or text.replace(".", "", 1).removeprefix("-").isdecimal():
        number = float(text)  # 1, 1.0 and "01" are one label, whichever way a file spells it
        if abs(number) < 2**53:
            return str(int(number)) if number.is_integer() else repr(number)
    return _BOOLEANS.get(text.lower(), text)


def to_labels(column: pd.Series) -> np.ndarray:
    """A text label for each cell, and "" where it is missing."""
    codes, values = pd.factorize(column)
    return np.array([*map(format_label, values.tolist()), ""], dtype=object)[codes]


def get_levels(labels: np.ndarray) -> tuple[str, ...]:
    """The distinct labels, in numeric order if they are all numbers."""
    levels = sorted(set(labels))
    try:
        return tuple(sorted(levels, key=float))
    except ValueError:
        return tuple(levels)


def get_declared_levels(column: pd.Series) -> tuple[str, ...]:
    """The labels of a pandas Categorical in their declared order, or () for any other column."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return ()
    labels = to_labels(column.cat.categories.to_series())
    is_default_order = not column.cat.ordered and list(labels) == sorted(labels)
    return get_levels(labels) if is_default_order else tuple(dict.fromkeys(labels))
