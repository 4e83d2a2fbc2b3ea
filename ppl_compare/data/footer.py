"""Find the rows that are not data: remarks and summaries below a table, and subtotals within it."""

import re

import numpy as np

from ppl_compare.data.labels import MISSING, MISSING_WORDS
from ppl_compare.data.numbers import parse_number
from ppl_compare.data.rows import Line, Row, count_filled, get_text, is_value
from ppl_compare.errors import UserError

_SUMMARY = re.compile(r"((grand )?totals?|sum|(?P<average>mean|average)):?", re.I)
_SUBTOTAL = re.compile(r"(.+ )?(sub[- ]?)?total:?", re.I)


def _get_first_cell(row: Row) -> tuple[int, str]:
    return next((index, text) for index, text in enumerate(map(get_text, row)) if text)


def _is_aggregate(cell: str, column: list[str]) -> bool:
    """Whether `cell` is the sum or the mean of `column`, to the digits that it shows."""
    for mark in ".,":
        value = parse_number(cell, mark)
        values = [number for text in column if (number := parse_number(text, mark)) is not None]
        if value is not None and values and np.isfinite(values).all():
            tolerance = 0.51 * 10.0 ** -len(re.sub(r"\D", "", cell.partition(mark)[2]))
            if np.isclose(value, [sum(values), sum(values) / len(values)], rtol=1e-4, atol=tolerance).any():
                return True
    return False


def _match_aggregates(row: Row, body: list[Row]) -> list[bool]:
    """For each number in `row`, whether it aggregates its column of `body`."""
    return [
        _is_aggregate(get_text(cell), [get_text(other[index]) for other in body if index < len(other)])
        for index, cell in enumerate(row)
        if is_value(cell)
    ]


def find_subtotals(lines: list[Line]) -> set[int]:
    """The line numbers of rows labelled as a total that aggregate the rows since the previous such row.

    A label is data if any of its rows is no aggregate, since its other rows can match by chance.
    """
    subtotals: dict[int, str] = {}
    data_labels, start = set(), 0
    for index, (number, row) in enumerate(lines):
        if label := next(filter(_SUBTOTAL.fullmatch, map(get_text, row[:2])), None):
            matches = _match_aggregates(row, [other for _, other in lines[start:index]])
            if matches and all(matches):
                subtotals[number] = label
            elif index > start:  # a grand total directly follows a subtotal
                data_labels.add(label)
            start = index + 1
    return {number for number, label in subtotals.items() if label not in data_labels}


def _is_summary(line: Line, body: list[Row], width: int) -> bool:
    """Whether a row with a label such as Total summarizes `body`."""
    number, row = line
    matches = _match_aggregates(row, body)
    label = _get_first_cell(row)[1]
    is_complete = count_filled(row) == width
    if all(matches) and (matches or not is_complete):
        return True
    keyword = _SUMMARY.fullmatch(label)
    if is_complete and not any(matches) and keyword and (keyword["average"] or not matches):
        return False
    raise UserError(
        f"Line {number}, which starts with {label!r}, could be data or a summary of the rows above it. "
        "Give --footer 0 to keep it, or --footer with the number of rows below the table."
    )


def count_footer_rows(lines: list[Line], width: int, numeric: list[int]) -> int:
    """How many of the last rows are not data. `numeric` has the indices of the numeric columns."""

    def is_remark(row: Row) -> bool:
        text = _get_first_cell(row)[1]
        if text.startswith("# "):
            return len(row) != width or count_filled(row) < max(2, width)
        is_sentence = len(row) < width or 0 in numeric or " " in text
        return width > 1 and count_filled(row) == 1 and is_sentence

    def is_candidate(row: Row) -> bool:
        text = _get_first_cell(row)[1]
        is_data = is_value(text) or text in MISSING | MISSING_WORDS
        return not is_data and (is_remark(row) or bool(_SUMMARY.fullmatch(text)))

    end = len(lines)
    while end > 1 and is_candidate(lines[end - 1][1]):
        end -= 1
    body = [row for _, row in lines[:end]]
    for count, line in enumerate(reversed(lines[end:])):
        index, text = _get_first_cell(line[1])
        is_label = any(index < len(row) and get_text(row[index]) == text for row in body)
        if is_label or not (is_remark(line[1]) or _is_summary(line, body, width)):
            return count
    return len(lines) - end
