"""Parse dates written as text or as numbers. Field order and century are never guessed."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from ppl_compare.data.columns import is_numeric_value
from ppl_compare.data.formats import CellError
from ppl_compare.data.options import ReadOptions

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FULL_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_TIME = r"(?:[T ,]+(?P<time>\d{1,2}:\d\d.*))?"
_MONTH_AND_YEAR = re.compile(rf"{_MONTH}[-/ ']*{_YEAR}", re.I)
_NUMERIC = re.compile(rf"{_WEEKDAY}(?P<first>\d\d?)([-/.]) ?(?P<second>\d\d?)\2 ?{_YEAR}{_TIME}", re.I)
_PATTERNS = (
    re.compile(rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}"),
    _NUMERIC,
    _MONTH_AND_YEAR,
    *(
        re.compile(pattern, re.I)
        for pattern in (
            rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH}[-/ ,]*{_YEAR}{_TIME}",
            rf"{_WEEKDAY}{_MONTH}[-/ ]{_DAY}[-/ ,]+{_YEAR}{_TIME}",
            rf"{_FULL_YEAR}[-/ ]{_MONTH}(?:[-/ ]{_DAY}{_TIME})?",
            rf"{_FULL_YEAR}[-/M](?P<month>0[1-9]|1[012])",
            rf"(?P<month>0?[1-9]|1[012])[-/]{_FULL_YEAR}",
            rf"{_FULL_YEAR}[- ]?Q(?P<quarter>[1-4])",
            rf"Q(?P<quarter>[1-4])[-/ ]?{_FULL_YEAR}",
            rf"{_FULL_YEAR}-?W(?P<week>\d\d)",
        )
    ),
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])?(?:\.0)?")
_SPREADSHEET_EPOCH = datetime.datetime(1899, 12, 30)


def _match_date(cell: object) -> re.Match[str] | None:
    if not isinstance(cell, str):
        return None
    return next(filter(None, (pattern.fullmatch(cell) for pattern in _PATTERNS)), None)


def is_date(cell: object) -> bool:
    """Whether the cell is a date, or text in the form of one."""
    return isinstance(cell, datetime.date) or _match_date(cell) is not None


def is_compact_date(cell: object) -> bool:
    """Whether the cell is a number such as 20240131 or 202401."""
    return bool(_COMPACT.fullmatch(str(cell)))


def _choose_order(matches: list[re.Match[str]], stored: str | None) -> str:
    first, second, last = ({int(match[part]) for match in matches} for part in ("first", "second", "year"))
    is_year_first_valid = all(len(match["first"]) == len(match["year"]) == 2 for match in matches)
    is_valid = {
        "day-first": min(first) > 0 and max(first) <= 31 and max(second) <= 12,
        "month-first": min(first) > 0 and max(first) <= 12,
        "year-first": is_year_first_valid and min(last) > 0 and max(last) <= 31 and max(second) <= 12,
    }
    if stored and is_valid[stored]:
        return stored
    orders = [order for order in is_valid if is_valid[order]]
    if len(orders) > 1 and len(first) >= len(last):  # a year varies less than a day
        orders = [order for order in orders if order != "year-first"]
    if len(orders) != 1:
        choices = " or ".join(f"--dates {order}" for order in orders or ["day-first", "month-first"])
        raise CellError(matches[0][0], "and does not show the order of day and month", f"Give {choices}.")
    return orders[0]


def _check_month_years(matches: list[re.Match[str]]) -> None:
    """Refuse cells such as Jan-19 if their numbers cover a month like days."""
    numbers = [int(match["year"]) for match in matches]
    if numbers and min(numbers) >= 1 and max(numbers) <= 31 and max(numbers) - min(numbers) >= 14:
        raise CellError(
            matches[0][0],
            "whose number could be a day or a year",
            "For years, give --first-year, such as 2000. For days, add the year to each date.",
        )


def _expand_year(cell: str, digits: str, first_year: int | None) -> int:
    year = int(digits)
    if len(digits) == 4:
        return year
    if first_year is None and 30 <= year <= 68:  # spreadsheets and POSIX disagree on these
        raise CellError(
            cell,
            f"which could be in 19{year} or 20{year}",
            "Give --first-year with the earliest year that two digits can mean, such as 1930.",
        )
    first_year = first_year or 1969
    return first_year + (year - first_year) % 100


def _format_iso(match: re.Match[str], order: str | None, first_year: int | None) -> str | None:
    """The matched date in ISO 8601, or None if the calendar has no such day."""
    fields = {name: value for name, value in match.groupdict().items() if value}
    if match.re is _NUMERIC:
        names = {"day-first": ("day", "month"), "month-first": ("month", "day")}.get(order or "")
        parts = match.group("first", "second", "year")
        fields |= dict(zip((*names, "year") if names else ("year", "month", "day"), parts, strict=True))
    year = _expand_year(match[0], fields["year"], first_year)
    month = fields.get("month") or str(3 * int(fields.get("quarter", 1)) - 2)
    month_number = int(month) if month.isdecimal() else _MONTHS.index(month[:3].lower()) + 1
    with suppress(ValueError):
        if "week" in fields:
            return str(datetime.date.fromisocalendar(year, int(fields["week"]), 1))
        date = datetime.date(year, month_number, int(fields.get("day", 1)))
        return f"{date} {fields.get('time', '')}".strip()
    return None


def _format_number(cell: object, serial_dates: bool | None) -> str | None:
    if compact := _COMPACT.fullmatch(str(cell)):
        return f"{compact[1]}-{compact[2]}-{compact[3] or '01'}"
    if not (is_numeric_value(cell) or re.fullmatch(r"\d+([.,]\d+)?", str(cell))):
        return None
    if not serial_dates:
        raise CellError(
            cell,
            "while other or training rows are dates",
            "If it is a spreadsheet's count of days (45292 is 2024-01-01), give --serial-dates.",
        )
    with suppress(OverflowError):
        return str(_SPREADSHEET_EPOCH + datetime.timedelta(days=float(str(cell).replace(",", "."))))
    return None


def parse_dates(
    cells: Sequence[object], options: ReadOptions, stored_order: str | None
) -> tuple[list[object], str | None]:
    """The cells as times in UTC, and the field order if any cell needs one. Other cells stay as they are."""
    matches = [_match_date(cell) for cell in cells]
    numeric = [match for match in matches if match and match.re is _NUMERIC]
    order = (options.dates or _choose_order(numeric, stored_order)) if numeric else None
    if options.first_year is None:
        _check_month_years([match for match in matches if match and match.re is _MONTH_AND_YEAR])
    texts = [
        _format_iso(match, order, options.first_year) if match else _format_number(cell, options.serial_dates)
        for cell, match in zip(cells, matches, strict=True)
    ]
    times = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True).tz_localize(None)
    return [cell if time is pd.NaT else time for cell, time in zip(cells, times, strict=True)], order
