"""Parse clock times and durations into seconds."""

import datetime
import re
from collections.abc import Sequence

from ppl_compare.data.columns import is_numeric_value
from ppl_compare.data.formats import CellError

_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?(?P<hours>\d{1,3}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?(?:\s?(?P<period>[ap])\.?m\.?)?",
    re.I,
)
_RATIO = re.compile(r"[1-9]\d*:[1-9]\d*")
_MAX_RATIO_COUNT = 10


def is_duration(cell: object) -> bool:
    """Whether the cell is a clock time or a duration."""
    if isinstance(cell, str):
        return bool(_CLOCK.fullmatch(cell))
    return isinstance(cell, datetime.time | datetime.timedelta)


def are_ratios(cells: Sequence[object]) -> bool:
    """Whether the distinct `cells` are a few labels such as 1:20 and 70:30, none of which must be a time."""
    return len(cells) <= _MAX_RATIO_COUNT and all(_RATIO.fullmatch(str(cell)) for cell in cells)


def _parse_duration(cell: object, is_unit_required: bool) -> object:
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, datetime.time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    if is_numeric_value(cell):
        raise CellError(cell, "while other or training rows are times", "Write it as H:MM:SS.")
    if not (match := _CLOCK.fullmatch(str(cell))):
        return cell
    hours = int(match["hours"])
    if match["period"]:
        hours = hours % 12 + 12 * (match["period"].lower() == "p")
    elif is_unit_required and not match["seconds"] and hours > 24:
        raise CellError(cell, "which could be hours and minutes or minutes and seconds", "Write H:MM:SS.")
    seconds = float((match["seconds"] or "0").replace(",", "."))
    return 86400 * int(match["days"] or 0) + 3600 * hours + 60 * int(match["minutes"]) + seconds


def parse_durations(cells: Sequence[object], is_target: bool) -> list[object]:
    """The cells as seconds. Text that is not a time stays as it is.

    Reading minutes as hours throughout only rescales an input, but would multiply a target by 60.
    """
    has_seconds = any(isinstance(cell, str) and cell.count(":") == 2 for cell in cells)
    return [_parse_duration(cell, has_seconds or is_target) for cell in cells]
