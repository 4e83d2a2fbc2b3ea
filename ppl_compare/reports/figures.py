"""Figures that compare a run's methods. Each `build_` function yields those that the run has data for."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from ppl_compare.data.tasks import TASKS, Curve
from ppl_compare.reports.document import FigureSpec, MethodStyle, Style
from ppl_compare.reports.marks import (
    BAND,
    DOTS,
    GUIDE,
    Estimate,
    build_legend_entries,
    create_swatch,
    get_spaced_indices,
    mask_nonpositive,
    plot_estimates,
    plot_point,
    share_limits,
)
from ppl_compare.reports.ranking_findings import (
    EXTRAPOLATION_ERROR,
    get_ranked_methods,
    has_fidelity_baseline,
)
from ppl_compare.reports.units import convert_to_display_unit, format_axis_label
from ppl_compare.scores.held_out import probabilities
from ppl_compare.scores.registry import CALIBRATION_BINS
from ppl_compare.studies.store import Run
from ppl_compare.studies.trees import get_table

if TYPE_CHECKING:
    from ppl_compare.reports.figure_layout import FigureGrid

type Styles = Mapping[str, MethodStyle]
type Grids = Mapping[str, pd.DataFrame]  # each method's predictions on the grid of inputs

MAX_ROWS = 400  # in one panel
PARTS = ("uncertainty", "risk")
TRUTH: Style = {"color": "#000000", "linewidth": 1, "linestyle": (0, (2, 2))}
TRAINING_DOTS: Style = DOTS | {"color": "#8a8a8a"}
CLASS_COLOURS = ("#77AADD", "#EE8866", "#EEDD88", "#44BB99", "#FFAABB", "#99DDFF", "#BBCC33", "#AAAAAA")


def _get_input_label(run: Run, index: int) -> str:
    return format_axis_label(run.dataset.encoder, run.dataset.encoder.inputs[index])


def _convert_input(run: Run, index: int, values: np.ndarray | pd.Series) -> np.ndarray:
    return convert_to_display_unit(run.dataset.encoder, run.dataset.encoder.inputs[index], values)


def _convert_target(run: Run, values: np.ndarray | pd.Series | pd.DataFrame) -> np.ndarray:
    return convert_to_display_unit(run.dataset.encoder, run.dataset.encoder.target, values)


def _get_part(run: Run, rows: pd.DataFrame, part: str) -> np.ndarray:
    """Uncertainty or risk in its display unit, for a log axis."""
    return mask_nonpositive(rows[part] if part in rows else _convert_target(run, rows[f"{part}_sd"]))


def _get_part_unit(run: Run) -> str:
    encoder = run.dataset.encoder
    return "nats" if encoder.classes else f"sd of {format_axis_label(encoder, encoder.target)}"


def _plot_bands(run: Run, styles: Styles, grids: Grids, layout: FigureGrid) -> None:
    train, encoder, task, panels = (
        run.dataset.train,
        run.dataset.encoder,
        TASKS.get(run.dataset.task or ""),
        [],
    )
    indices = get_spaced_indices(len(train.y), MAX_ROWS)
    points = _convert_input(run, 0, train.x[indices, 0]), _convert_target(run, train.y[indices])
    for label, grid in grids.items():
        axes = layout.panel(label, _get_input_label(run, 0), format_axis_label(encoder, encoder.target))
        x, colour = _convert_input(run, 0, grid["x0"]), styles[label].colour
        mean, uncertainty, risk = _convert_target(run, grid[["mean", "uncertainty_sd", "risk_sd"]]).T
        axes.fill_between(x, mean - 2 * risk, mean + 2 * risk, **BAND)
        axes.plot(*points, **TRAINING_DOTS, zorder=1)
        axes.fill_between(
            x, mean - 2 * uncertainty, mean + 2 * uncertainty, color=colour, alpha=0.45, lw=0, zorder=2
        )
        axes.plot(x, mean, color=colour, linewidth=1)
        if isinstance(task, Curve):
            axes.plot(x, task.mean(x), **TRUTH)
        axes.set_xlim(x[0], x[-1])
        panels.append(axes)
    share_limits(panels, "y")
    entries = {
        "uncertainty (in colour)": create_swatch("#8cc0dc"),
        "risk": create_swatch(BAND["color"]),
        "training rows": TRAINING_DOTS,
    }
    layout.legend(entries | ({"true function": TRUTH} if isinstance(task, Curve) else {}))


def _plot_parts_along_input(run: Run, styles: Styles, grids: Grids, layout: FigureGrid) -> None:
    task, panels = TASKS.get(run.dataset.task or ""), []
    reference = run.record["reference"]["label"] if has_fidelity_baseline(run) else None
    reference_style: Style = {"color": "#c4c4c4", "linewidth": 3.5, "solid_capstyle": "butt"}
    linestyles = {"uncertainty": "-", "risk": (0, (4, 1.5))}
    for label in [label for label in grids if label != reference] or grids:
        axes = layout.panel(label, _get_input_label(run, 0), _get_part_unit(run), log="y")
        x = _convert_input(run, 0, grids[label]["x0"])
        for part, linestyle in linestyles.items():
            if reference and reference in grids:
                axes.plot(x, _get_part(run, grids[reference], part), **reference_style, zorder=1)
            axes.plot(x, _get_part(run, grids[label], part), color=styles[label].colour, linestyle=linestyle)
        if isinstance(task, Curve):
            axes.plot(x, task.sd(x), **TRUTH)
        panels.append(axes)
    share_limits(panels, "y")
    entries: dict[str, Style] = {part: {"color": "#0072B2", "linestyle": linestyles[part]} for part in PARTS}
    entries |= {"the reference's": reference_style} if reference in grids else {}
    layout.legend(entries | ({"true noise": TRUTH} if isinstance(task, Curve) else {}))


def _plot_parts_against_reference(run: Run, styles: Styles, layout: FigureGrid) -> None:
    indices, unit, panels = (
        get_spaced_indices(len(run.dataset.test.y), MAX_ROWS // 2),
        _get_part_unit(run),
        [],
    )
    reference_rows = run.rows(run.record["reference"]["label"]).iloc[indices]
    reference = np.array([_get_part(run, reference_rows, part) for part in PARTS])
    crosses: Style = {"linestyle": "none", "marker": "+", "color": "#555555", "markeredgewidth": 0.7}
    for label in get_ranked_methods(run).index:
        uncertainty, risk = (_get_part(run, run.rows(label).iloc[indices], part) for part in PARTS)
        title = f"{label} (no uncertainty)" if np.isnan(uncertainty).all() else label
        axes = layout.panel(title, "the reference's", unit, log="xy")
        (points,) = axes.plot(reference[0], uncertainty, **DOTS)
        points.set(color=styles[label].colour, markersize=3, alpha=0.7)
        axes.plot(reference[1], risk, **crosses)
        axes.plot(*[[np.nanmin(reference), np.nanmax(reference)]] * 2, **GUIDE)
        panels.append(axes)
    share_limits(panels, "xy")
    dots = DOTS | {"color": "#0072B2", "markersize": 4}
    layout.legend({"uncertainty (in colour)": dots, "risk": crosses, "equal to the reference": GUIDE})


def _plot_class_maps(run: Run, grids: Grids, layout: FigureGrid) -> None:
    train, classes = run.dataset.train, run.dataset.encoder.classes or ()
    colours = [CLASS_COLOURS[i % len(CLASS_COLOURS)] for i in range(len(classes))]
    rgb = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255
    markers: dict[str, Style] = {
        name: {"linestyle": "none", "marker": "os^Dv"[i % 5], "color": colour, "markeredgecolor": "#333333"}
        for i, (name, colour) in enumerate(zip(classes, colours, strict=True))
    }
    maxima = {part: max(1e-3, *(grid[part].max() for grid in grids.values())) for part in PARTS}
    indices = get_spaced_indices(len(train.y), MAX_ROWS // 2)
    points = np.array([_convert_input(run, i, train.x[indices, i]) for i in (0, 1)])
    for label, grid in grids.items():
        side, extent = round(len(grid) ** 0.5), []
        for values in (_convert_input(run, i, grid[f"x{i}"]) for i in (0, 1)):
            half_pixel = np.ptp(values) / (side - 1) / 2 or 0.5
            extent += [values.min() - half_pixel, values.max() + half_pixel]
        image: Style = {"origin": "lower", "extent": extent, "aspect": "auto", "interpolation": "none"}
        axes = layout.panel(f"{label}: prediction", _get_input_label(run, 0), _get_input_label(run, 1))
        axes.imshow((probabilities(grid) @ rgb).clip(0, 1).reshape(side, side, 3), **image)
        for i, style in enumerate(markers.values()):
            axes.plot(*points[:, train.y[indices] == i], **style, markersize=3)
        for part, maximum in maxima.items():
            axes = layout.panel(f"{label}: {part}", f"white is 0, darkest is {maximum:.2g} nats")
            axes.imshow(
                grid[part].to_numpy().reshape(side, side), cmap="Purples", vmin=0, vmax=maximum, **image
            )
            axes.set(xticks=[], yticks=[])
    layout.legend(markers)


def build_part_figures(run: Run, styles: Styles) -> Iterator[FigureSpec]:
    grids = {label: get_table(tree, "grid") for label, tree in run.fits.items() if "grid" in tree.children}
    input_count = run.dataset.train.x.shape[1] if grids else 0
    if input_count == 1 and not run.dataset.encoder.classes:
        caption = (
            "Each method's mean, with two standard deviations of uncertainty and, apart from it, of risk."
        )
        caption += f" Only {MAX_ROWS} training rows are drawn." * (len(run.dataset.train.y) > MAX_ROWS)
        yield FigureSpec("bands", caption, partial(_plot_bands, run, styles, grids))
    if input_count == 2:
        caption = (
            "The predicted class probabilities with the training rows, and the two parts over the same area."
        )
        yield FigureSpec("maps", caption, partial(_plot_class_maps, run, grids), columns=3)
    if input_count == 1:
        caption = "Each method's two parts along the input, on a log scale, where a part of zero has no line."
        yield FigureSpec("parts", caption, partial(_plot_parts_along_input, run, styles, grids))
    elif has_fidelity_baseline(run) and len(get_ranked_methods(run)):
        caption = (
            "Each method's two parts against the reference's, a mark a test row, on shared log scales. "
            f"Below the line a method reports too little. Up to {MAX_ROWS // 2} rows are drawn."
        )
        yield FigureSpec("parts", caption, partial(_plot_parts_against_reference, run, styles))


def _plot_coverage(run: Run, styles: Styles, layout: FigureGrid) -> None:
    row_count, label = len(run.dataset.test.y), run.record["recommendation"]["method"]
    estimates = [
        Estimate(method, 100 * coverage, np.nan, np.nan, styles[method])
        for method, coverage in zip(run.scores["method"], run.scores["coverage_90"], strict=True)
    ]
    for axes in plot_estimates(layout, "90% intervals", "test targets inside (%)", estimates):
        low, high = 100 * np.array(stats.binom.interval(0.95, row_count, 0.9)) / row_count
        axes.axvspan(low, high, **BAND, zorder=0)
        axes.axvline(90, **GUIDE)
        axes.set_xlim(min(low, *(estimate.value for estimate in estimates)) - 10, 101)
    levels = np.linspace(0.025, 0.975, 39)
    axes = layout.panel(f"All intervals of {label}", "stated coverage (%)", "test targets inside (%)")
    axes.fill_between(
        100 * levels, *100 * np.array(stats.binom.interval(0.95, row_count, levels)) / row_count, **BAND
    )
    axes.plot([0, 100], [0, 100], **GUIDE)
    smallest_levels = np.sort(np.abs(2 * run.rows(label)["pit"].to_numpy() - 1))
    coverage = np.searchsorted(smallest_levels, levels, "right") / row_count
    axes.plot(100 * levels, 100 * coverage, color=styles[label].colour)
    layout.legend({"calibrated": GUIDE, "within chance (95%)": create_swatch(BAND["color"])})


def _plot_reliability(run: Run, styles: Styles, layout: FigureGrid) -> None:
    for label in run.fits:
        p = probabilities(run.rows(label))
        bins = np.minimum((p.max(1) * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        groups = pd.DataFrame(
            {"confidence": p.max(1), "accuracy": p.argmax(1) == run.dataset.test.y}
        ).groupby(bins)
        (confidence, accuracy), count = groups.mean().to_numpy().T, groups.size().to_numpy()
        # Wilson's interval, which has a width at an accuracy of 0 or 1.
        centre = (accuracy * count + 1.92) / (count + 3.84)
        half_width = 1.96 * np.sqrt(count * accuracy * (1 - accuracy) + 0.96) / (count + 3.84)
        axes, style = layout.panel(label, "confidence", "accuracy"), styles[label]
        axes.plot([0, 1], [0, 1], **GUIDE)
        axes.vlines(
            confidence, centre - half_width, centre + half_width, color=style.colour, lw=0.8, alpha=0.6
        )
        axes.plot(confidence, accuracy, **style.plot_options)
        axes.set(xlim=(1 / p.shape[1] - 0.03, 1.03), ylim=(-0.03, 1.03))


def build_calibration_figure(run: Run, styles: Styles) -> FigureSpec:
    limit = "Calibration sees only the sum of the two parts."
    if run.dataset.encoder.classes:
        caption = (
            "Reliability on the test rows, with 95% intervals. Below the line a method is too confident."
        )
        return FigureSpec("calibration", f"{caption} {limit}", partial(_plot_reliability, run, styles))
    caption = "Short of the grey band, intervals are too narrow, and past it they are too wide."
    return FigureSpec("calibration", f"{caption} {limit}", partial(_plot_coverage, run, styles), columns=3)


def _plot_cost(run: Run, styles: Styles, layout: FigureGrid) -> None:
    timed, others = run.scores.set_index("method").dropna(subset="seconds"), get_ranked_methods(run)
    titles = {"uncertainty_error": "Uncertainty (lower is better)", EXTRAPOLATION_ERROR: "Away from the data"}
    titles = {name: title for name, title in titles.items() if np.isfinite(others.get(name, np.nan)).any()}
    panels = []
    for name, title in (titles | {"log_likelihood": "Prediction (higher is better)"}).items():
        panels.append(axes := layout.panel(title, "seconds", name.removeprefix("extrapolation_"), log="x"))
        for label, row in (others if name in titles else timed).iterrows():
            plot_point(axes, row["seconds"], row[name], row[[f"{name}_low", f"{name}_high"]], styles[label])
        if name in titles:
            axes.axvline(timed.at[run.record["reference"]["label"], "seconds"], **GUIDE)
            axes.set_ylim(bottom=0)
    share_limits(panels[:-1], "y")
    share_limits(panels, "x")
    layout.legend(
        build_legend_entries(styles, timed.index) | ({"the reference's time": GUIDE} if titles else {})
    )


def build_cost_figures(run: Run, styles: Styles) -> Iterator[FigureSpec]:
    if run.scores["seconds"].count() > 1:
        caption = (
            "Error against cost, with 95% intervals. A method with an infinite error or no time is left out."
        )
        yield FigureSpec("cost", caption, partial(_plot_cost, run, styles))
