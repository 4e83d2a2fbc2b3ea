"""A figure as equal cells. It is one PDF, and one SVG a cell, so that a narrow page can stack the panels."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from xml.etree import ElementTree

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.typing import RcKeyType

from ppl_compare.reports.document import Style
from ppl_compare.reports.formatting import escape_unprintable

PAGE_WIDTH = 11.6  # inches across all columns
LEFT, RIGHT, BOTTOM, TOP = 0.68, 0.12, 0.46, 0.36  # inches around a panel's axes
MAX_LEGEND_LINES, LINE_HEIGHT = 12, 0.18  # lines in a legend's cell, and inches for each
STYLE: dict[RcKeyType, object] = {
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,
    "axes.unicode_minus": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 5),
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # fixed, like the axis labels: automatic placement measures every tick
    "axes.titlepad": 5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "lines.markeredgewidth": 0.5,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply STYLE over matplotlib's defaults, and suppress warnings about missing glyphs."""
    defaults = {name: value for name, value in matplotlib.rcParamsDefault.items() if "backend" not in name}
    with matplotlib.rc_context(defaults | STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _compute_log_ticks(low: float, high: float) -> Sequence[float]:
    decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    if high / low < 6:
        return [t for t in ticker.MaxNLocator(5, steps=[1, 2, 5]).tick_values(low, high) if low <= t <= high]
    steps = (1, 2, 5) if high / low < 40 else (1, 3) if high / low < 300 else (1,)
    ticks = [t for t in np.outer(decades, steps).ravel() if low <= t <= high]
    return ticks[:: -(-len(ticks) // 5)]


class FigureGrid:
    def __init__(self, name: str, columns: int) -> None:
        self.name, self.columns, self.figure = name, columns, Figure()
        self.width = PAGE_WIDTH / columns
        self.height = max(0.74 * self.width, 2.35)
        self._cells: list[tuple[Axes | Legend, str, float]] = []  # the artist, its title and its height

    def _wrap_text(self, text: str, line_count: int, inches: float) -> str:
        """Wrap `text` to `line_count` lines. Longer text loses its middle, as labels differ at their ends."""
        text, width = escape_unprintable(text), int(inches * 14)
        if len(text) > width * line_count:
            end_length = (width * line_count - 1) // 2
            text = f"{text[:end_length]}…{text[-end_length:]}"
        wrapped = [line.replace(": ", ":") for line in textwrap.wrap(text.replace(":", ": "), width)]
        if len(wrapped) > line_count:
            wrapped = [text[start : start + width] for start in range(0, len(text), width)]
        return "\n".join(wrapped)

    def panel(self, title: str, x: str = "", y: str = "", log: str = "") -> Axes:
        """Add a cell with axes. `log` names those of "x" and "y" that are logarithmic."""
        axes, (axes_width, axes_height) = self.figure.add_axes((0, 0, 1, 1)), self._axes_size
        axes.set_title(self._wrap_text(title, 2, axes_width + RIGHT))
        axes.set_xlabel(self._wrap_text(x, 1, axes_width + 0.2))
        axes.set_ylabel(self._wrap_text(y, 1, axes_height + 0.5))
        axes.xaxis.set_label_coords(0.5, -0.26 / axes_height)
        axes.yaxis.set_label_coords(-0.52 / axes_width, 0.5)
        for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
            if name in log:
                axes.set(**{f"{name}scale": "log"})
                axis.set_minor_locator(ticker.NullLocator())
                axis.set_major_formatter(lambda x, _: f"{x:g}".replace("e-0", "e-").replace("e+0", "e"))
            else:
                axis.set_major_locator(ticker.MaxNLocator(5 if name == "y" else 4, steps=[1, 2, 5, 10]))
        self._cells.append((axes, title, self.height))
        return axes

    def legend(self, entries: Mapping[str, Style]) -> None:
        """Add legend cells. `entries` has the Line2D properties of each label."""
        groups: list[list[tuple[Line2D, str]]] = [[]]
        lines = [0]
        for label, style in entries.items():
            text = self._wrap_text(label, 2, self.width - 0.7)
            if lines[-1] >= MAX_LEGEND_LINES - text.count("\n"):
                groups, lines = [*groups, []], [*lines, 0]
            groups[-1].append((Line2D([], [], **style), text))
            lines[-1] += 1 + text.count("\n")
        for group, count in zip(groups, lines, strict=True):
            # The labels are set afterwards, because a legend may leave out those that start with "_".
            legend = self.figure.legend([line for line, _ in group], ["x"] * len(group), loc="upper left")
            for legend_text, (_, text) in zip(legend.get_texts(), group, strict=True):
                legend_text.set_text(text)
            self._cells.append((legend, "Key", 0.3 + LINE_HEIGHT * count))

    @property
    def _axes_size(self) -> tuple[float, float]:
        return self.width - LEFT - RIGHT, self.height - BOTTOM - TOP

    def _get_cell_origin(self, cell: int) -> tuple[float, float]:
        """In inches from the top left."""
        return cell % self.columns * self.width, cell // self.columns * self.height

    def arrange(self) -> None:
        size = np.array(
            [
                min(len(self._cells), self.columns) * self.width,
                -(-len(self._cells) // self.columns) * self.height,
            ]
        )
        self.figure.set_size_inches(*size)
        for cell, (artist, _, _) in enumerate(self._cells):
            left, top = self._get_cell_origin(cell)
            artist.set_gid(f"cell-{cell}")
            if not isinstance(artist, Axes):
                artist.set_bbox_to_anchor(((left + 0.15) / size[0], 1 - (top + 0.1) / size[1]))
                continue
            corner = np.array([left + LEFT, size[1] - top - self.height + BOTTOM])
            artist.set_position((*corner / size, *self._axes_size / size))
            for axis, name in ((artist.xaxis, "xlim"), (artist.yaxis, "ylim")):
                if isinstance(axis.get_major_locator(), ticker.LogLocator):
                    if not np.isfinite(axis.get_minpos()):
                        artist.set(**{name: (0.1, 10)} if axis.get_view_interval()[0] <= 0 else {})
                    axis.set_major_locator(
                        ticker.FixedLocator(_compute_log_ticks(*getattr(artist, f"get_{name}")()))
                    )

    def pdf(self) -> bytes:
        """The figure with its fonts embedded as TrueType."""
        file = io.BytesIO()
        self.figure.savefig(file, format="pdf", metadata={"CreationDate": None})
        return file.getvalue()

    def svgs(self) -> list[str]:
        """Each cell as an element for an HTML page. They share definitions, so all must be on that page."""
        file = io.BytesIO()
        with matplotlib.rc_context({"svg.hashsalt": self.name}):
            self.figure.savefig(file, format="svg")
        root, groups = ElementTree.fromstring(file.getvalue()), {}
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
            element.attrib = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
            element.tail = None
            if element.tag == "g":
                groups[element.attrib.pop("id", None)] = element
        elements = []
        for cell, (_, title, height) in enumerate(self._cells):
            box = " ".join(
                f"{72 * inches:.2f}" for inches in (*self._get_cell_origin(cell), self.width, height)
            )
            svg = ElementTree.Element(
                "svg", {"viewBox": box, "role": "img", "aria-label": escape_unprintable(title)}
            )
            svg.extend([*(root.findall("defs/clipPath") if cell == 0 else ()), groups[f"cell-{cell}"]])
            elements.append(ElementTree.tostring(svg, encoding="unicode"))
        return elements
