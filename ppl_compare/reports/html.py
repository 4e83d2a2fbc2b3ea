"""A document as one HTML page, with its figures inline."""

import jinja2

from ppl_compare.reports.document import Document, FigureSpec, Finding, Table
from ppl_compare.reports.figure_layout import FigureGrid, apply_style


def render(document: Document, with_pdf: bool) -> tuple[str, dict[str, bytes]]:
    """The page, and each figure's PDF by name."""
    svgs, pdfs = {}, {}
    sections = filter(None, [document.recommendation, *document.sections])
    blocks = [block for section in sections for block in section.blocks]
    with apply_style():
        for figure in (block for block in blocks if isinstance(block, FigureSpec)):
            layout = FigureGrid(figure.name, figure.columns)
            figure.draw(layout)
            layout.arrange()
            svgs[figure.name] = layout.svgs()
            if with_pdf:
                pdfs[figure.name] = layout.pdf()
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ppl_compare.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests |= {
        "table": lambda block: isinstance(block, Table),
        "finding": lambda block: isinstance(block, Finding),
    }
    return templates.get_template("page.html").render(document=document, svgs=svgs), pdfs
