"""Parse numbers written as text: decimal marks, thousands separators, currency signs and percentages."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ppl_compare.data.columns import is_numeric_value
from ppl_compare.data.formats import CellError, ColumnFormat
from ppl_compare.data.options import ReadOptions


def _compile_number(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I)


_NUMBER = {".": _compile_number(".", ","), ",": _compile_number(",", ".")}
_DIGITS = {mark: str.maketrans(dict.fromkeys(" '’.,") | {mark: "."}) for mark in _NUMBER}
_SYMBOL = re.compile(r" ?([$€£¥%]) ?")
_TYPOGRAPHY = str.maketrans({"−": "-", "\xa0": " ", "\u202f": " ", "\u2009": " "}) | {
    code + 0xFEE0: chr(code)
    for code in range(0x21, 0x7F)  # full-width forms
}
_PLAIN = re.compile(r"[0-9eE+.\-\n]*")
_PROVES_POINT = re.compile(r"^(?![+-]?[1-9]\d{0,2}\.\d{3}$).*\.", re.M)
_MAX_LIST_COUNT = 10  # distinct cells in a column of labels such as "1,2"


def _strip_symbol(cell: str) -> str:
    return _SYMBOL.sub("", cell.translate(_TYPOGRAPHY), count=1)


def parse_number(cell: str, mark: str) -> float | None:
    """The number in `cell` with this decimal mark, ignoring a currency or percent sign."""
    bare = _strip_symbol(cell)
    return float(bare.translate(_DIGITS[mark])) if _NUMBER[mark].fullmatch(bare) else None


def is_number(cell: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    bare = _strip_symbol(cell)
    return any(pattern.fullmatch(bare) for pattern in _NUMBER.values())


def are_plain_numbers(cells: list[str]) -> bool:
    """Whether `float` parses every cell."""
    with suppress(ValueError):
        return bool(_PLAIN.fullmatch("\n".join(cells))) and np.array(cells, dtype=float) is not None
    return False


def find_decimal_marks(cells: list[str]) -> set[str]:
    """The decimal marks that the cells prove: 1.5 proves a point, and 1.500 proves nothing."""
    if are_plain_numbers(cells):
        return {"."} if _PROVES_POINT.search("\n".join(cells)) else set()
    fits = ([mark for mark in _NUMBER if _NUMBER[mark].fullmatch(bare)] for bare in map(_strip_symbol, cells))
    return {marks[0] for marks in fits if len(marks) == 1}


@dataclass(frozen=True)
class DecimalEvidence:
    """What a whole table shows about decimal marks."""

    marks: set[str]  # those that its numeric columns prove
    has_semicolons: bool
    has_certain_comma: bool  # whether a cell with a decimal comma cannot be a list
    has_typed_fractions: bool  # whether it stores fractional numbers as numbers, as a workbook does


def has_certain_comma(cells: list[str]) -> bool:
    """Whether a cell such as 1.250,5 or 3,07 has a decimal comma and cannot be a list of integers."""
    return bool(re.search(r"(\d\.\d{3},\d+|^\D*(0|[1-9]\d*),0\d+)\D*$", "\n".join(cells), re.M))


def choose_decimal_mark(
    cells: list[str],
    column_marks: set[str],
    table: DecimalEvidence,
    requested: str | None,
    stored: str | None,
) -> str:
    """The decimal mark of a column, given the marks that it proves and the training column's mark.

    Another column may be text that only resembles numbers, such as "1,2". So its evidence counts only where
    the separator agrees with it, or where it has a cell that is certainly a number.
    """
    if column_marks == {"."}:
        return "."
    if requested:
        return requested
    marked = (cell for cell in cells if ("," in cell or "." in cell) and is_number(cell))
    if (example := next(marked, None)) is None:
        return "."
    with_comma = next((cell for cell in cells if "," in cell and is_number(cell)), None)
    if column_marks == {","}:
        is_list_like = table.has_typed_fractions and len(cells) <= _MAX_LIST_COUNT
        if stored == "," or not ("." in table.marks or is_list_like):
            return ","
        raise CellError(
            with_comma or example,
            "while other columns have decimal points",
            "If it is a label, give --categorical with this column. If it is a number, give --decimal ,",
        )
    if not column_marks:
        usual = "," if table.has_semicolons else "."
        if stored and table.marks <= {stored} and (stored == usual or stored in (with_comma or example)):
            return stored
        if table.marks == {","} and table.has_certain_comma:
            return ","
        if with_comma and table.marks == {usual}:
            return usual
        if not with_comma and ("." in table.marks or (not table.marks and usual == "." and stored != ",")):
            return "."
    raise CellError(
        with_comma or example,
        "and does not show whether its decimal mark is a point or a comma",
        "Give --decimal . or --decimal ,",
    )


def _convert_percentages(
    cells: Sequence[object], values: list[object], is_fraction_column: bool, percent: str | None
) -> list[object]:
    """`values` in one unit: fractions if `is_fraction_column`, or else the unit of its bare numbers."""
    converted = []
    for cell, value in zip(cells, values, strict=True):
        has_sign = isinstance(cell, str) and "%" in cell
        if is_numeric_value(value):
            if has_sign != is_fraction_column and percent is None and value != 0:
                raise CellError(
                    cell,
                    f"while other or training rows have {'no' if has_sign else 'a'} percent sign",
                    "Give --percent points if 30 means 30%, or --percent fraction if 0.3 does.",
                )
            is_points = has_sign or percent == "points"
            if is_points and (is_fraction_column or percent == "fraction"):
                value = float(value) / 100
        converted.append(value)
    return converted


def parse_numbers(
    cells: Sequence[object], mark: str, options: ReadOptions, stored: ColumnFormat | None
) -> tuple[list[object], str | None]:
    """The cells as numbers, and their unit. Text that is not a number stays as it is.

    `stored` is the format of the training column, whose unit the result then has.
    """
    texts = [cell for cell in cells if isinstance(cell, str)]
    unit = stored.unit if stored else None
    if mark == "." and unit != "%" and are_plain_numbers(texts):
        return [float(cell) if isinstance(cell, str) else cell for cell in cells], unit
    values: list[object] = []
    symbol = unit
    for cell in cells:
        number = parse_number(cell, mark) if isinstance(cell, str) else None
        values.append(cell if number is None else number)
        if number is not None and (match := _SYMBOL.search(str(cell))):
            if symbol not in (None, match[1]):
                raise CellError(cell, f"while other or training rows are in {symbol}", "Use one unit.")
            symbol = match[1]
    unit = unit if stored else symbol
    if symbol == "%":
        values = _convert_percentages(cells, values, unit == "%", options.percent)
    return values, unit
