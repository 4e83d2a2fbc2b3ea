"""Plot elements that several figures share. Importing this does not import matplotlib."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ppl_compare.reports.document import MethodStyle, Style
from ppl_compare.reports.formatting import escape_unprintable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ppl_compare.reports.figure_layout import FigureGrid

GUIDE: Style = {"color": "#666666", "linewidth": 0.8, "linestyle": "--"}
BAND: Style = {"color": "#e2e2e2", "linewidth": 0}
DOTS: Style = {"linestyle": "none", "marker": "o", "markersize": 2, "markeredgewidth": 0}
MAX_PANEL_ESTIMATES = 8


class Estimate(NamedTuple):
    """One labelled row of a dot plot."""

    label: str
    value: float
    low: float
    high: float
    style: MethodStyle


def create_swatch(colour: str) -> Style:
    """A band's entry in a legend."""
    return {"color": colour, "linewidth": 7, "solid_capstyle": "butt"}


def build_legend_entries(styles: Mapping[str, MethodStyle], labels: Iterable[str]) -> dict[str, Style]:
    return {label: styles[label].plot_options for label in labels}


def get_spaced_indices(count: int, max_count: int) -> np.ndarray:
    """At most `max_count` evenly spaced indices below `count`, including the first and the last."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def mask_nonpositive(values: ArrayLike) -> np.ndarray:
    """`values` with NaN for those that a log axis cannot show."""
    array = np.asarray(values, float)
    return np.where(np.isfinite(array) & (array > 0), array, np.nan)


def shorten_label(label: str, max_length: int) -> str:
    """`label` on one line, without its middle if it is longer than `max_length`."""
    label, half = escape_unprintable(label), (max_length - 1) // 2
    return label if len(label) <= max_length else f"{label[:half]}…{label[-half:]}"


def plot_curve(axes: Axes, x: ArrayLike, y: ArrayLike, style: MethodStyle) -> None:
    """A method's line, with a few markers that identify it without its colour."""
    stride = np.size(x) // 4 if np.size(x) > 12 else 1
    axes.plot(x, y, **style.plot_options, markevery=(len(axes.lines) * 5 % stride, stride))


def plot_point(axes: Axes, x: float, y: float, interval: Iterable[float], style: MethodStyle) -> None:
    """A method's marker with a vertical interval, unless `x` or `y` is not finite."""
    if np.isfinite([x, y]).all():
        axes.plot([x, x], list(interval), color=style.colour, linewidth=1)
        axes.plot([x], [y], **style.plot_options, markersize=7, clip_on=False)


def plot_estimates(layout: FigureGrid, title: str, x_label: str, estimates: Sequence[Estimate]) -> list[Axes]:
    """A dot plot with each label above its row, in as many panels as the rows need."""
    panels = []
    for start in range(0, len(estimates), MAX_PANEL_ESTIMATES):
        axes, rows = layout.panel(title, x_label), estimates[start : start + MAX_PANEL_ESTIMATES]
        for index, (label, value, low, high, style) in enumerate(rows):
            axes.axhline(-index, color="#e2e2e2", linewidth=0.6, zorder=1)
            axes.plot([low, high], [-index] * 2, color=style.colour, linewidth=1.3)
            axes.plot([value], [-index], **style.plot_options, markersize=5, clip_on=False)
            axes.text(
                0, 0.2 - index, shorten_label(label, 50), transform=axes.get_yaxis_transform(), size=7.5
            )
        axes.set(yticks=[], ylim=(0.5 - len(rows), 0.75))
        axes.spines["left"].set_visible(False)
        panels.append(axes)
    share_limits(panels, "x")
    return panels


def share_limits(panels: Sequence[Axes], axis_names: Literal["x", "y", "xy"]) -> None:
    """Give `panels` the same range on each named axis."""
    for name in axis_names:
        filled = [panel for panel in panels if np.isfinite(getattr(panel.dataLim, f"interval{name}")).all()]
        limits = [getattr(panel, f"get_{name}lim")() for panel in filled]
        for panel in panels if limits else ():
            panel.set(**{f"{name}lim": (np.min(limits), np.max(limits))})
