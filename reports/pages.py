"""Markdown output shared by the study scripts."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from ppl_compare.studies.store import Run
from ppl_compare.studies.tables import Study

LINE_WIDTH = 115


def format_table(rows: pd.DataFrame | Iterable[Mapping[str, object]]) -> str:
    frame = pd.DataFrame(rows)
    cells = frame.map(lambda v: "" if pd.isna(v) else f"{v:.4g}" if isinstance(v, float) else str(v))
    lines = [list(frame), ["---"] * frame.shape[1], *cells.to_numpy()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def copy_figure(result: Run | Study, name: str, script: str, stem: str) -> str:
    """Copy the figure `name` of `result` to the directory of `script`, and return a link to it."""
    assert result.folder is not None, "only a stored result has PDF figures"
    shutil.copy(result.folder / "figures" / f"{name}.pdf", Path(script).with_name(f"{stem}.pdf"))
    return f"[Figure]({stem}.pdf)"


def write_readme(script: str, title: str, *sections: str) -> None:
    directory = Path(script).parent
    origin = f"`python -m reports.{directory.name}.study` writes this page and its figures."
    paragraphs = (
        text if text.startswith("|") else textwrap.fill(text, LINE_WIDTH, break_on_hyphens=False)
        for section in sections
        for text in section.split("\n\n")
    )
    content = "\n\n".join([f"# {title}", origin, *paragraphs]) + "\n"
    (directory / "README.md").write_text(content, encoding="utf-8")
