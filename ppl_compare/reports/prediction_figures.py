"""Figures of what the recommended method predicts, in the table's own names and units."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppl_compare.data.encoder import Column
from ppl_compare.reports.document import COLOURS, FigureSpec, MethodStyle, Style
from ppl_compare.reports.formatting import format_number, format_percent
from ppl_compare.reports.marks import (
    DOTS,
    GUIDE,
    Estimate,
    create_swatch,
    get_spaced_indices,
    plot_estimates,
    share_limits,
    shorten_label,
)
from ppl_compare.reports.units import convert_to_display_unit, format_axis_label
from ppl_compare.scores.held_out import probabilities
from ppl_compare.studies.store import Run
from ppl_compare.studies.trees import get_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ppl_compare.reports.figure_layout import FigureGrid

BASELINE_NAMES = {"mean": "a constant prediction", "linear": "a linear model", "forest": "a random forest"}
MAX_ROWS, MAX_INPUTS, MAX_CLASSES = 150, 7, 4
UNCERTAINTY_COLOUR, TOTAL_COLOUR = "#56a6d6", "#d5d5d5"
BASELINE_STYLE = MethodStyle("#777777", "o")
Z_90 = float(ndtri(0.95))


def _plot_measured_targets(run: Run, label: str, layout: FigureGrid) -> dict[str, Style]:
    encoder = run.dataset.encoder
    rows = run.rows(label).iloc[get_spaced_indices(len(run.dataset.test.y), MAX_ROWS)]
    y, mean, uncertainty, lower, upper = convert_to_display_unit(
        encoder, encoder.target, rows[["y", "mean", "uncertainty_sd", "lower", "upper"]]
    ).T
    name = format_axis_label(encoder, encoder.target)
    axes = layout.panel("Predicted against measured", f"predicted {name}", f"measured {name}")
    axes.vlines(mean, lower, upper, color=TOTAL_COLOUR, linewidth=2)
    axes.vlines(
        mean, mean - Z_90 * uncertainty, mean + Z_90 * uncertainty, color=UNCERTAINTY_COLOUR, linewidth=2
    )
    axes.plot(*[[mean.min(), mean.max()]] * 2, **GUIDE)
    dots: Style = DOTS | {"color": "black", "markersize": 2.6}
    axes.plot(mean, y, **dots)
    return {
        "a test row": dots,
        "90% interval from uncertainty alone": create_swatch(UNCERTAINTY_COLOUR),
        "90% interval with risk too": create_swatch(TOTAL_COLOUR),
        "a perfect prediction": GUIDE,
    }


def _plot_class_parts(run: Run, label: str, layout: FigureGrid) -> dict[str, Style]:
    rows = run.rows(label).iloc[get_spaced_indices(len(run.dataset.test.y), 2 * MAX_ROWS)]
    is_correct = probabilities(rows).argmax(1) == rows["y"]
    entries: dict[str, Style] = {
        "a test row, predicted correctly": DOTS | {"color": COLOURS[0], "markersize": 3.5},
        "predicted wrongly": {"linestyle": "none", "marker": "x", "color": COLOURS[1], "markeredgewidth": 1},
    }
    axes = layout.panel("Where it is wrong", "risk: classes overlap (nats)", "uncertainty (nats)")
    for selected, style in zip((rows[is_correct], rows[~is_correct]), entries.values(), strict=True):
        axes.plot(selected["risk"], selected["uncertainty"], **style)
    return entries


def _plot_summary(run: Run, label: str, styles: Mapping[str, MethodStyle], layout: FigureGrid) -> None:
    encoder, scores = run.dataset.encoder, run.scores.set_index("method")
    layout.legend((_plot_class_parts if encoder.classes else _plot_measured_targets)(run, label, layout))
    name, estimates = "accuracy" if encoder.classes else "rmse", []
    methods = filter(None, (label, run.record["recommendation"]["alternative"]))
    items = [(method, scores.at[method, name], styles[method]) for method in methods]
    items += [
        (BASELINE_NAMES[key], item[name], BASELINE_STYLE) for key, item in run.record["baselines"].items()
    ]
    for text, value, style in items:
        value = value if encoder.classes else float(convert_to_display_unit(encoder, encoder.target, value))
        formatted = format_percent(value) if encoder.classes else format_number(value)
        estimates.append(Estimate(f"{text}: {formatted}", value, 0, value, style))
    title, x_label = (
        "Typical error (lower is better)",
        f"RMSE of {format_axis_label(encoder, encoder.target)}",
    )
    if encoder.classes:
        title, x_label = "Accuracy (higher is better)", "share of test rows"
    plot_estimates(layout, title, x_label, estimates)[0].set_xlim(left=0)


def build_summary_figure(run: Run, label: str, styles: Mapping[str, MethodStyle]) -> FigureSpec:
    caption = f"Predictions of {label} at the test rows. About 9 dots in 10 should lie on their grey bars."
    if run.dataset.encoder.classes:
        caption = f"The test rows. The errors of {label} should lie where risk or uncertainty is high."
    return FigureSpec("predicted", caption, partial(_plot_summary, run, label, styles), columns=3)


def _plot_band(
    axes: Axes,
    column: Column,
    x: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    color: str,
    alpha: float | None = None,
) -> None:
    half_width = np.where(np.isfinite(sd), Z_90 * sd, np.nan)
    if column.kind == "category":
        axes.vlines(x, mean - half_width, mean + half_width, linewidth=8, color=color, alpha=alpha)
    else:
        axes.fill_between(x, mean - half_width, mean + half_width, linewidth=0, color=color, alpha=alpha)


def _plot_effects(run: Run, table: pd.DataFrame, outputs: list[str], layout: FigureGrid) -> None:
    """`outputs` names the columns of `table` to plot: "mean", or class probabilities."""
    encoder, panels = run.dataset.encoder, []
    y_label = "probability" if encoder.classes else format_axis_label(encoder, encoder.target)
    line_styles = {name: MethodStyle(colour, "o") for name, colour in zip(outputs, COLOURS, strict=False)}
    for index, rows in table.groupby("column", sort=False):
        column = encoder.columns[int(index)]
        axes = layout.panel(column.name, format_axis_label(encoder, column.name), y_label)
        x, line = convert_to_display_unit(encoder, column.name, rows["value"]), {"marker": ""}
        if column.kind == "category":
            rows = rows.head(6)  # the most frequent categories
            x, line = np.arange(len(rows)), {"linestyle": "none"}
            names = [shorten_label(column.levels[int(i)] or "(blank)", 36 // len(x)) for i in rows["value"]]
            axes.set_xticks(x, names)
            axes.set_xlim(-0.5, len(x) - 0.5)
        for name, style in line_styles.items():
            if encoder.classes:
                mean, sd = rows[[name, f"sd_{name[2:]}"]].to_numpy().T
                _plot_band(axes, column, x, mean, sd, color=style.colour, alpha=0.25)
                axes.set_ylim(-0.03, 1.03)
            else:
                parts = rows[["mean", "uncertainty_sd", "risk_sd"]]
                mean, sd, risk = convert_to_display_unit(encoder, encoder.target, parts).T
                _plot_band(axes, column, x, mean, np.hypot(sd, risk), color=TOTAL_COLOUR)
                _plot_band(axes, column, x, mean, sd, color=UNCERTAINTY_COLOUR)
                style = style._replace(colour="black")
            axes.plot(x, mean, **style.plot_options | line)  # type: ignore[arg-type]
        panels.append(axes)
    share_limits(panels, "y")
    if encoder.classes:
        layout.legend({name[2:]: style.plot_options for name, style in line_styles.items()})
    else:
        bands = {"from uncertainty alone": UNCERTAINTY_COLOUR, "with risk too": TOTAL_COLOUR}
        layout.legend({"prediction": {"color": "black"}} | {k: create_swatch(v) for k, v in bands.items()})


def build_effect_figures(run: Run, label: str) -> Iterator[FigureSpec]:
    if "effects" not in run.fits[label].children:
        return
    table, classes, outputs = get_table(run.fits[label], "effects"), run.dataset.encoder.classes, ["mean"]
    if classes:
        frequent = np.argsort(
            -np.bincount(run.dataset.train.y.astype(int), minlength=len(classes)), kind="stable"
        )
        outputs = [f"p_{classes[index]}" for index in sorted(frequent[:MAX_CLASSES])[len(classes) == 2 :]]
    groups = table.groupby("column")[outputs]
    ranges = (groups.max() - groups.min()).sum(axis=1).sort_values(ascending=False, kind="stable")
    table = table.set_index("column").loc[ranges.index[:MAX_INPUTS]].reset_index()
    caption = (
        "How the prediction changes with each main input, largest effect first, while the others stay at "
        "their median or most frequent value. Bands span 1.64 sd each way. An effect is not a cause."
    )
    yield FigureSpec("effects", caption, partial(_plot_effects, run, table, outputs))
