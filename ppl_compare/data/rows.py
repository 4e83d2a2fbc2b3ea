"""Predicates on the cells of a file's rows, before they are parsed."""

import datetime

from ppl_compare.data.numbers import is_number

Row = list[object]
Line = tuple[int, Row]  # a row's line number from 1, and its cells


class SpannedCell(str):
    """A cell covered by a merged cell to its left. It is blank in a title, and has `value` in a data row."""

    value: object


def get_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def count_filled(row: Row) -> int:
    return sum(bool(get_text(cell)) for cell in row)


def is_value(cell: object) -> bool:
    """Whether the cell is a number, or a workbook's date."""
    return isinstance(cell, datetime.date) or is_number(get_text(cell))
