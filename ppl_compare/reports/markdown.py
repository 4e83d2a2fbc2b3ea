"""Tables as Markdown. All text is taken literally."""

import re
from collections.abc import Iterable

from ppl_compare.reports.document import Cell, Table
from ppl_compare.reports.formatting import escape_unprintable

MARK_DELIMITERS = {"best": "**", "tie": "**", "leads": "*", "unresolved": "*"}


def _escape_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~#]", r"\\\g<0>", escape_unprintable(text))


def _format_cell(cell: Cell) -> str:
    delimiter = MARK_DELIMITERS.get(cell.mark, "")
    return (
        delimiter
        + _escape_text(cell.text)
        + delimiter
        + f" ({_escape_text(cell.detail)})" * bool(cell.detail)
    )


def format_tables(tables: Iterable[Table], note: str) -> str:
    paragraphs = [_escape_text(note)]
    for table in tables:
        rows = [
            map(_escape_text, table.columns),
            [":--", *["--:"] * (len(table.columns) - 1)],
            *([_format_cell(cell) for cell in row] for row in table.cells),
        ]
        paragraphs += [
            f"**{_escape_text(table.caption)}**",
            "\n".join(f"| {' | '.join(row)} |" for row in rows),
        ]
    return "\n\n".join(paragraphs) + "\n"
