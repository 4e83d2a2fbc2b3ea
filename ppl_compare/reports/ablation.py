"""Ablation curves: a score against an option that a sweep varies, of a method or of the model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ppl_compare.inference import registry
from ppl_compare.reports.document import FigureSpec, assign_styles
from ppl_compare.reports.score_columns import ScoreColumn
from ppl_compare.store.layout import Record

if TYPE_CHECKING:
    from ppl_compare.reports.figure_layout import FigureGrid

MIN_LOG_AXIS_RATIO = 8


def _list_options(label: str) -> Iterator[tuple[str, str, str]]:
    """Each option of `label`: its name, its value, and the label without it."""
    name, options = registry.split(label)
    for index, option in enumerate(options):
        key, separator, value = option.partition("=")
        if separator and key.isascii() and key.isidentifier():
            yield key, value, ":".join([name, *options[:index], *options[index + 1 :]])


def find_ablations(board: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By option, the rows of `board` that differ in it alone, with their `value`, `curve` and `panel`."""
    points: list[Record] = []
    for row in board.to_dict("records"):
        for option, value, curve in _list_options(row["method"]):
            points.append(row | {"option": option, "value": value, "curve": curve, "panel": row["table"]})
        for option, value, rest in _list_options(f":{row['model']}"):
            panel = f"{row['data']}{rest.replace(':', ', ')}, {row['split_kind']} splits"
            point = {"option": f"model_{option}", "value": value, "curve": row["method"], "panel": panel}
            points.append(row | point)
    if not points:
        return {}
    table = pd.DataFrame(points)
    is_varied = table.groupby(["option", "curve", "panel"])["value"].transform("nunique") > 1
    return dict(list(table[is_varied].groupby("option", sort=False)))


def _compute_positions(values: Sequence[str]) -> tuple[Mapping[str, float], bool]:
    """Each value's x coordinate, and whether the axis is logarithmic. Text values are spaced evenly."""
    numbers = pd.to_numeric(pd.Series([value.strip("[]") for value in values], values), errors="coerce")
    if not np.isfinite(numbers).all():
        return {value: index for index, value in enumerate(values)}, False
    return numbers.to_dict(), bool(0 < MIN_LOG_AXIS_RATIO * numbers.min() <= numbers.max())


def _draw_ablation(
    option: str, points: pd.DataFrame, columns: Sequence[ScoreColumn], grid: FigureGrid
) -> None:
    positions, is_log = _compute_positions(list(points["value"].unique()))
    points = points.assign(x=points["value"].map(positions)).sort_values("x", kind="stable")
    styles = assign_styles(points["curve"])
    for panel, panel_points in points.groupby("panel", sort=False):
        for column in columns:
            if not np.isfinite(panel_points[column.name]).any():
                continue
            title = panel if len(styles) > 1 else f"{next(iter(styles))} on {panel}"
            axes = grid.panel(
                title,
                option.replace("_", " "),
                column.title.replace("Extrapolation", "Extrap."),
                log="x" * is_log,
            )
            for curve, rows in panel_points.groupby("curve", sort=False):
                means = rows[column.name].replace([math.inf, -math.inf], math.nan)
                axes.errorbar(rows["x"], means, rows[f"{column.name}_se"], **styles[curve].plot_options)
            ticks = list(positions)[:: math.ceil(len(positions) / 7)]
            axes.set_xticks([positions[value] for value in ticks], ticks)
    if len(styles) > 1:
        grid.legend({curve: style.plot_options for curve, style in styles.items()})


def build_ablation_figures(board: pd.DataFrame, columns: Sequence[ScoreColumn]) -> Iterator[FigureSpec]:
    for option, points in find_ablations(board).items():
        caption = (
            f"Scores against {option.replace('_', ' ')}, with the other options fixed. Means and standard "
            "errors are the leaderboard's. An infinite value is left out."
        )
        yield FigureSpec(f"ablation-{option}", caption, partial(_draw_ablation, option, points, columns))
