"""A document's recommendation, terminal tables and findings, as plain text."""

import textwrap
from collections.abc import Iterable
from itertools import zip_longest

from ppl_compare.reports.document import Document, Finding, Table
from ppl_compare.reports.formatting import escape_unprintable, join_sentences

WIDTH = 110


def _wrap_text(text: str, prefix: str = "") -> str:
    return textwrap.fill(
        escape_unprintable(text),
        WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_on_hyphens=False,
    )


def _format_table(table: Table) -> str:
    """A heading may have two lines. A name too long for its column gets a line of its own."""
    header_lines = list(zip_longest(*(name.split("\n")[::-1] for name in table.columns), fillvalue=""))[::-1]
    rows = [*header_lines, *([escape_unprintable(cell.text) for cell in row] for row in table.cells)]
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    name_width, lines = min(name_width, max(WIDTH - sum(widths) - 2 * len(widths), 6)), []
    for name, *cells in rows:
        if len(name) > name_width:
            lines.append(name)
        start = "" if len(name) > name_width else name
        lines.append(
            "  ".join([start.ljust(name_width), *map(str.rjust, cells, widths, strict=True)]).rstrip()
        )
    return "\n".join([_wrap_text(table.caption), *lines] if table.caption else lines)


def _format_findings(blocks: Iterable[object]) -> str:
    return "\n".join(
        _wrap_text(join_sentences(block.title, block.body), "! " if block.severity == "warning" else "- ")
        for block in blocks
        if isinstance(block, Finding)
    )


def render(document: Document) -> str:
    parts = [
        _format_findings(document.recommendation.blocks if document.recommendation else ()),
        *map(_format_table, document.terminal_tables),
        document.footnote,
        _format_findings(document.findings),
    ]
    return "\n\n".join(filter(None, parts))
