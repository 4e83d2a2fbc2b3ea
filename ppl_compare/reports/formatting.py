"""Numbers and lists as text."""

import math
from collections.abc import Iterable, Mapping

EMPTY = "–"


def is_missing(value: float | None) -> bool:
    return value is None or math.isnan(value)


def format_number(value: float | None, places: int | None = None) -> str:
    """With `places` decimals, or else three significant figures."""
    if value is None or math.isnan(value):
        return EMPTY
    if math.isinf(value) or abs(value) >= 1e7:
        return f"{value:.3g}"
    if places is None and abs(value) < 99.95:
        return f"{value:#.3g}" if value else "0"
    return f"{value:z,.{places or 0}f}"


def format_percent(value: float | None, places: int = 0) -> str:
    return EMPTY if is_missing(value) else f"{value:.{places}%}"


def format_plus_minus(value: float | None, half_width: float | None, places: int | None = None) -> str:
    if value is None or is_missing(value) or is_missing(half_width) or math.isinf(value):
        return format_number(value, places)
    if places is None and 1e-3 <= abs(value) < 1e7:
        places = max(0, 2 - math.floor(math.log10(abs(value))))
    return f"{format_number(value, places)} ± {format_number(half_width, places)}"


def format_interval(row: Mapping[str, float], name: str, places: int | None = None) -> str:
    """The bounds that a row of scores gives for `name`, if any."""
    bounds = row.get(f"{name}_low"), row.get(f"{name}_high")
    if any(map(is_missing, bounds)) or math.isinf(row[name]) or bounds[0] == bounds[1]:
        return ""
    return " to ".join(format_number(bound, places) for bound in bounds)


def format_series(items: Iterable[str]) -> str:
    """'a', 'a and b', 'a, b and c'."""
    *rest, last = items
    return f"{', '.join(rest)} and {last}" if rest else last


def format_clause(items: Iterable[str], singular: str, plural: str) -> str:
    """A series, then the verb that agrees with it."""
    items = list(items)
    return f"{format_series(items)} {singular if len(items) == 1 else plural}"


def join_sentences(*parts: object) -> str:
    """The non-empty strings among `parts`, so that a part can be `condition and text`."""
    return " ".join(part for part in parts if isinstance(part, str) and part)


def escape_unprintable(text: str) -> str:
    """One line, with a space for each control character."""
    return "".join(c if c.isprintable() or c in "\u200c\u200d" else " " for c in text)
