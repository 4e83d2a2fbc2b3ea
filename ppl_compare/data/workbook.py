"""Read the rows of a spreadsheet, with merged cells filled."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from ppl_compare.data.columns import format_names, refuse_cells
from ppl_compare.data.options import ReadOptions, check_table_size
from ppl_compare.data.rows import Line, Row, SpannedCell
from ppl_compare.errors import UserError, create_unknown_name_error

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def _fill_merged_range(rows: list[Row], start: tuple[int, int], end: tuple[int, int]) -> None:
    top, left = start
    if top >= len(rows) or left >= len(rows[top]):
        return
    spanned = SpannedCell()
    spanned.value = rows[top][left]
    for row in rows[top : end[0] + 1]:
        row[left : end[1] + 1] = [spanned.value, *[spanned] * len(row[left + 1 : end[1] + 1])]


def read_workbook_lines(path: Path, options: ReadOptions, notes: list[str]) -> Iterator[Line]:
    """The rows of the sheet that `options` names, or of the only sheet that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            name = options.sheet
            if name is None:
                sheets = [book.get_sheet_by_name(each, load_merged_cells=False) for each in book.sheet_names]
                sheets = [sheet for sheet in sheets if sheet.height > 1]
                # A sheet of one column beside a wider one holds remarks.
                filled = [s.name for s in sheets if s.width > 1] or [s.name for s in sheets]
                if len(filled) > 1:
                    raise UserError(
                        f"{path} has several sheets: {format_names(filled)}. Choose one with --sheet."
                    )
                name = (filled or book.sheet_names)[0]
            if name not in book.sheet_names:
                raise create_unknown_name_error("sheet", name, book.sheet_names)
            has_merged_ranges = path.suffix.lower() != ".ods"
            sheet = book.get_sheet_by_name(name, load_merged_cells=has_merged_ranges)
            check_table_size(sheet.height, sheet.width)
            rows: list[Row] = [list(row) for row in sheet.to_python(skip_empty_area=False)]
            for start, end in sheet.merged_cell_ranges if has_merged_ranges else ():
                _fill_merged_range(rows, start, end)
    except CalamineError as error:
        raise UserError(f"Cannot read {path} as a workbook: {error}") from error
    notes.append(f"Read the sheet {name!r}.")
    return islice(enumerate(rows, 1), options.skip, None)


def check_ods_merges(path: Path, frame: pd.DataFrame) -> None:
    """Refuse blank cells in an .ods file that merges rows: calamine does not say which cells are merged."""
    with zipfile.ZipFile(path) as archive:
        if re.search(rb'number-rows-spanned="(?!1")', archive.read("content.xml")):
            for _, column in frame.items():
                problem = "which could be missing or part of a merged cell"
                refuse_cells(column, (column == "").to_numpy(), problem, "Save the workbook as .xlsx.")
