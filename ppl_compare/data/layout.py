"""Find the table among a file's rows: below any title, above any footer, with or without a header."""

from collections import Counter
from collections.abc import Collection, Iterable

import pandas as pd

from ppl_compare.data.columns import fold_name, format_count, format_names
from ppl_compare.data.dates import is_date
from ppl_compare.data.durations import is_duration
from ppl_compare.data.footer import count_footer_rows, find_subtotals
from ppl_compare.data.labels import MISSING, MISSING_WORDS, is_placeholder
from ppl_compare.data.numbers import is_number
from ppl_compare.data.options import ReadOptions, check_table_size
from ppl_compare.data.rows import Line, Row, SpannedCell, count_filled, get_text, is_value
from ppl_compare.errors import UserError

SAMPLE = 200  # the rows that decide the layout
_MISSING = MISSING | MISSING_WORDS


def _find_numeric_columns(lines: list[Line], width: int, missing: frozenset[str]) -> list[int]:
    rows = [row for _, row in lines[:30] if len(row) >= width]
    columns = ([row[j] for row in rows if get_text(row[j]) not in missing] for j in range(width))
    return [j for j, cells in enumerate(columns) if 2 * sum(map(is_value, cells)) > len(cells)]


def _count_title_rows(lines: list[Line], width: int) -> int:
    sample = [row for _, row in lines[:SAMPLE]]
    most = max(count_filled(row) for row in sample if len(row) == width)
    for i, (row, below) in enumerate(zip(sample, [*sample[1:], []], strict=True)):
        if len(row) == width and is_value(next(filter(get_text, row))):
            return i
        filled = count_filled(row)
        is_comment = get_text(row[0]).startswith("# ") and (len(row) != width or _is_text_row(below))
        is_full = 2 * filled > most or (not get_text(row[0]) and filled == most - 1)
        is_above_header = (
            count_filled(below) > filled and _is_text_row(below) and not _is_text_row(sample[-1])
        )
        if is_full and len(row) >= width - 1 and not is_comment and not is_above_header:
            return i
    return 0


def _is_text_row(row: Row) -> bool:
    return bool(row) and not any(
        is_value(cell) or is_date(cell) or get_text(cell) in _MISSING - {""} for cell in row
    )


def _is_text_header(lines: list[Line]) -> bool | None:
    """Whether the first row names columns of text, or None if unclear. A name does not recur as a value."""
    first = lines[0][1]
    rows = [row for _, row in lines[1:] if row != first and len(row) == len(first)]
    columns = [(cell, Counter(row[j] for row in rows)) for j, cell in enumerate(first) if get_text(cell)]
    is_data = [is_date(cell) or is_duration(cell) or cell in counts for cell, counts in columns]
    # A cell is evidently a name if it is the only value of its column that does not recur.
    name_count = sum(cell not in counts and min(counts.values(), default=0) > 1 for cell, counts in columns)
    if not any(is_data) or name_count > sum(is_data):
        return True
    return False if all(is_data) else None


def _has_header(lines: list[Line], numeric: list[int], missing: frozenset[str]) -> bool:
    number, row = lines[0]
    cells = [row[j] for j in numeric if j < len(row)]
    cells = [cell for cell in cells if get_text(cell) not in missing and not is_placeholder(cell)]
    values = [get_text(cell) for cell in cells if is_number(get_text(cell))]
    is_range = len(values) > 1 and values == [str(i) for i in range(len(values))]  # pandas' default names
    if all(map(is_date, cells)) and not (cells and all(isinstance(cell, str) for cell in cells)):
        if (is_header := _is_text_header(lines)) is not None:
            return is_header
    elif 2 * len(values) <= len(cells) or (is_range and (len(values) < len(cells) or not get_text(row[0]))):
        return True
    elif len(values) == len(cells) and not is_range:
        return False
    raise UserError(
        f"Line {number} ({format_names(map(get_text, row), 3)}) could be column names or data. "
        "Give --header or --no-header."
    )


def _name_columns(header: Row, rows: list[Row], width: int, row_names: bool | None) -> list[str]:
    """A name for each column, and "" for one that is blank throughout."""
    names = [get_text(cell) for cell in header]
    if names and names[0].startswith("# ") and len(names) == width and not names[0].startswith("# of"):
        names[0] = names[0][2:]  # NumPy's savetxt
    if names and len(names) == width - 1 and any(get_text(row[-1]) for row in rows):
        if row_names is None:
            raise UserError(
                f"The header has {format_count(len(names), 'name')} for {width} "
                f"columns, so {names[0]!r} could "
                f"be {get_text(rows[0][0])!r} or {get_text(rows[0][1])!r} in data row 1. Add the missing "
                "name, or give --row-names if the first column lacks it, or --no-row-names if the last does."
            )
        if row_names:
            names.insert(0, "Unnamed: 0")
    names += [""] * (width - len(names))
    for j, name in enumerate(names):
        if not name and any(get_text(row[j]) for row in rows):
            is_index = header and j == 0 and all(get_text(row[0]).isdecimal() for row in rows)
            names[j] = "Unnamed: 0" if is_index else f"column{j + 1}"
    return names


def _collect_lines(source: Iterable[Line]) -> list[Line]:
    lines = []
    for line in source:
        if any(map(get_text, line[1])):
            lines.append(line)
            if len(lines) % 1000 == 1:
                check_table_size(len(lines) - SAMPLE, len(line[1]))
    if not lines:
        raise UserError("The file has no rows.")
    return lines


def find_table(
    source: Iterable[Line], options: ReadOptions, notes: list[str], expected_names: Collection[str] = ()
) -> tuple[pd.DataFrame, bool]:
    """The table's cells, not yet parsed, under their column names; and whether the file has a header.

    A first row that has all of `expected_names` is the header.
    """
    lines = _collect_lines(source)
    missing = _MISSING | set(options.missing)
    widths = Counter(len(row) for _, row in lines[:SAMPLE] if not get_text(row[0]).startswith("# "))
    width = max(widths, key=lambda w: (widths[w], w), default=len(lines[0][1]))
    if options.skip is None and (top := _count_title_rows(lines, width)):
        notes.append(
            f"Skipped {format_count(lines[top][0] - 1, 'line')} above the table (--skip overrides this)."
        )
        del lines[:top]
    numeric = _find_numeric_columns(lines[1:], width, missing)
    has_header = options.header
    if has_header is None:
        first = {fold_name(get_text(cell)) for cell in lines[0][1]}
        has_names = bool(expected_names) and first.issuperset(map(fold_name, expected_names))
        is_headerless_run = bool(expected_names) and all(map(is_generated_name, expected_names))
        has_header = has_names or (not is_headerless_run and _has_header(lines, numeric, missing))
    header: Row = []
    if has_header:
        number, header = lines.pop(0)
        header = header[1:] if len(header) == width + 1 and header[0] == "#" else header
        if len(header) < width - 1 or count_filled(header[width:]):
            raise _create_width_error(number, len(header), width)
        if repeats := sum(row == header for _, row in lines):
            lines = [line for line in lines if line[1] != header]
            notes.append(f"Left out {format_count(repeats, 'repeat')} of the header.")
    else:
        notes.append(f"The file has no header, so its columns are called column1 to column{width}.")
    if options.footer is None and (subtotals := find_subtotals(lines)):
        lines = [line for line in lines if line[0] not in subtotals]
        notes.append(f"Left out {format_count(len(subtotals), 'row')} of totals (--footer 0 overrides this).")
    footer_count = count_footer_rows(lines, width, numeric) if options.footer is None else options.footer
    for _ in range(min(footer_count, len(lines))):
        number, row = lines.pop()
        notes.append(
            f"Left out line {number}, below the table: {get_text(next(filter(get_text, row)))[:40]!r}."
        )
    if not lines:
        raise UserError("The file has a header but no data rows.")
    for number, row in lines:
        if len(row) != width:
            if len(row) < width or count_filled(row[width:]):
                raise _create_width_error(number, len(row), width)
            del row[width:]
        if SpannedCell in map(type, row):
            row[:] = [cell.value if isinstance(cell, SpannedCell) else cell for cell in row]
    rows = [row for _, row in lines]
    names = _name_columns(header[:width], rows, width, options.row_names)
    if not has_header and expected_names:  # a blank column of new rows is still an input
        names = [f"column{j + 1}" for j in range(width)]
    frame = pd.DataFrame(rows, columns=names, dtype=object)
    return frame.loc[:, frame.columns != ""], has_header


def is_generated_name(name: str) -> bool:
    """Whether the name is one that a column gets when its file has no header."""
    return name.startswith("column") and name.removeprefix("column").isdecimal()


def _create_width_error(number: int, cell_count: int, width: int) -> UserError:
    return UserError(
        f"Line {number} has {format_count(cell_count, 'cell')}, where the table has {width}. "
        "Correct the line, "
        "or give --separator, or --skip if it lies above the table."
    )
