"""The report of a bandit: regret by method, and its relation to `uncertainty_error`."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ppl_compare.data.columns import format_count
from ppl_compare.reports import ranking
from ppl_compare.reports.document import (
    Cell,
    Document,
    FigureSpec,
    Finding,
    MethodStyle,
    Section,
    Table,
    assign_styles,
    build_reproduction_section,
    describe_failure,
    format_settings,
)
from ppl_compare.reports.formatting import (
    EMPTY,
    format_clause,
    format_interval,
    format_number,
    format_percent,
    format_plus_minus,
    format_series,
    join_sentences,
)
from ppl_compare.reports.marks import (
    build_legend_entries,
    get_spaced_indices,
    mask_nonpositive,
    plot_curve,
    plot_point,
)
from ppl_compare.scores.ranking import LossEstimate, rank_methods
from ppl_compare.studies.tables import Study

if TYPE_CHECKING:
    from ppl_compare.reports.figure_layout import FigureGrid

Curves = Mapping[str, pd.DataFrame]  # by method: cumulative regret, steps by seeds
MIN_LINEAR_GROWTH, MAX_FLAT_GROWTH = 0.8, 0.3  # exponents of the step count
REGRET_MARGIN = 0.05  # the equivalence margin, as a share of the lowest mean regret


def _build_findings(
    study: Study, summary: pd.DataFrame, final_regrets: pd.DataFrame, ranks: pd.DataFrame
) -> Iterator[Finding]:
    def format_values(name: str, labels: pd.Index, format_value: Callable[[float], str]) -> str:
        return format_series(f"{label} ({format_value(summary.at[label, name])})" for label in labels)

    if study.record["task"] == "arms":
        yield Finding(
            "note",
            "This task was chosen to show the effect of fixed-rate dropout.",
            "Its arms have close means far from zero, and dropout's spread follows the reward's size. "
            "Other tasks may rank the methods differently.",
        )
    best, steps = ranks.index[0], study.record["options"]["steps"]
    regret = format_number(summary.at[best, "regret"])
    value = f"The mean regret of {best} after {format_count(steps, 'step')} is {regret}"
    if len(final_regrets) < 2:
        yield Finding("note", "One seed gives no interval, so the methods are not ranked.", f"{value}.")
    else:
        head = ranking.describe_leaders(ranks) if len(ranks) > 1 else f"{best} is the only method that played"
        bounds = format_interval(summary.loc[best], "regret")
        body = f"{value}{f' ({bounds})' if bounds else ''}, over {len(final_regrets)} seeds."
        yield Finding(
            "note" if ranking.get_labels(ranks, "leads") else "good",
            f"On regret, {head}.",
            join_sentences(body, ranking.describe_gaps(ranks, format_percent(REGRET_MARGIN))),
        )
    if "uniform" in final_regrets and len(final_regrets) > 1:
        gains = final_regrets.drop(columns="uniform").rsub(final_regrets["uniform"], axis=0)
        if len(no_gain := gains.columns[gains.mean() <= ranking.compute_half_width(gains.to_numpy())]):
            yield Finding(
                "warning", f"{format_clause(no_gain, 'is', 'are')} not shown to beat playing at random."
            )
    growth, format_growth = (
        summary["growth"].drop("uniform", errors="ignore"),
        partial(format_number, places=2),
    )
    steep, flat = growth.index[growth >= MIN_LINEAR_GROWTH], growth.index[growth <= MAX_FLAT_GROWTH]
    if len(steep) or len(flat):
        yield Finding(
            "note",
            "Late regret.",
            join_sentences(
                "Growth in the second half is 1 for a steady loss, and 0 for no further loss.",
                len(steep) and f"Nearly linear: {format_values('growth', steep, format_growth)}.",
                len(flat) and f"Nearly flat: {format_values('growth', flat, format_growth)}.",
            ),
        )
    if len(locked := summary.index[summary["locked"] > 0]):
        shares = f"Share of seeds: {format_values('locked', locked, format_percent)}."
        yield Finding(
            "warning", f"{format_clause(locked, 'locks', 'lock')} onto a wrong arm in some seeds.", shares
        )
    for label, failure in study.record["failures"].items():
        yield describe_failure(label, failure)


def _plot_regret(
    curves: Curves, summary: pd.DataFrame, styles: Mapping[str, MethodStyle], grid: FigureGrid
) -> None:
    linear = grid.panel("Regret", "step", "regret")
    log = grid.panel("The same, on a log scale", "step", log="y")
    for label, table in curves.items():
        table = table.iloc[get_spaced_indices(len(table), 100)]
        mean, half_width = table.mean(axis=1).to_numpy(), ranking.compute_half_width(table.to_numpy().T)
        for axes, clip in ((linear, partial(np.maximum, 0)), (log, mask_nonpositive)):
            low, high = clip(mean - half_width), clip(mean + half_width)
            axes.fill_between(table.index, low, high, color=styles[label].colour, alpha=0.15, linewidth=0)
            plot_curve(axes, table.index, clip(mean), styles[label])
    if (top := summary["regret"].max()) > 0:
        log.set_ylim(summary["regret"][summary["regret"] > 0].min() / 4, 1.5 * top)
    grid.legend(build_legend_entries(styles, curves))


def _plot_regret_against_error(
    summary: pd.DataFrame, styles: Mapping[str, MethodStyle], grid: FigureGrid
) -> None:
    axes = grid.panel("Regret against the error in uncertainty", "uncertainty_error", "regret")
    for label, row in summary.iterrows():
        plot_point(
            axes, row["uncertainty_error"], row["regret"], row[["regret_low", "regret_high"]], styles[label]
        )
    axes.set(xlim=(0, None), ylim=(0, None))
    grid.legend(build_legend_entries(styles, summary.index))


def _build_table(summary: pd.DataFrame, ranks: pd.DataFrame, is_brief: bool) -> Table:
    rows: list[list[Cell | str]] = []
    for label, rank in ranks.iterrows():
        row = summary.loc[label]
        half_width = row["regret_high"] - row["regret"]
        regret = format_plus_minus(row["regret"], half_width) if is_brief else format_number(row["regret"])
        mark = ranking.get_mark(rank["verdict"]) if len(ranks) > 1 else ""
        rows.append(
            [
                label,
                Cell(regret, format_interval(row, "regret"), mark),
                EMPTY if label == ranks.index[0] else format_plus_minus(rank["gap"], rank["gap_half_width"]),
                Cell(format_number(row["late_rate"]), format_interval(row, "late_rate")),
                format_number(row["growth"], 2),
                format_percent(row["locked"]),
                format_number(row["uncertainty_error"], 2),
                format_number(row["seconds"], 1),
            ]
        )
    caption = (
        "Means over seeds, with 95% intervals. The gap is paired by seed, and its 97.5% interval holds for "
        "all pairs of methods together. The late rate is regret a step in "
        "the second half, and growth is the power of the step count that mean regret follows there. A seed "
        "is locked if, in the last fifth, it almost never plays an arm that is often the best. "
        "uncertainty_error is measured once, on the first seed's final rows; it is empty for baselines and "
        "where the reference failed."
    )
    names = ["regret", "gap to\nthe best", "late rate", "growth", "locked", "uncertainty\nerror", "seconds"]
    return Table(["method", *names], rows, "" if is_brief else caption)


def document(study: Study) -> Document:
    record, summary = study.record, study.tables["summary"].set_index("method")
    by_method = study.tables["regret"].groupby("method", sort=False)
    curves = {label: rows.pivot(index="step", columns="seed", values="regret") for label, rows in by_method}
    final_regrets = pd.DataFrame({label: table.iloc[-1] for label, table in curves.items()})
    estimates = {label: LossEstimate(final_regrets[label].to_numpy(float)) for label in final_regrets}
    ranks, styles = (
        rank_methods(estimates, REGRET_MARGIN * final_regrets.mean().min()),
        assign_styles(summary.index),
    )
    caption = "Cumulative regret from expected rewards: the mean over seeds, with its 95% interval."
    blocks: list[Table | FigureSpec] = [
        FigureSpec("regret", caption, partial(_plot_regret, curves, summary, styles), columns=3),
        _build_table(summary, ranks, is_brief=False),
    ]
    if len(measured := summary[np.isfinite(summary["uncertainty_error"])]):
        caption = "An error can mean too much uncertainty or too little, and the two need not cost the same."
        blocks.append(
            FigureSpec(
                "regret-and-error", caption, partial(_plot_regret_against_error, measured, styles), columns=3
            )
        )
    shares = summary.filter(regex=r"^arm_\d+$").loc[ranks.index]
    arms = Table(
        ["method", *(name.replace("_", " ") for name in shares)],
        [[label, *(format_percent(share, 1) for share in row)] for label, row in shares.iterrows()],
    )
    facts = {
        "task": record["task"],
        "methods": ",".join([*summary.index, *record["failures"]]),
        "seed": str(record["seed"]),
        **{name: format_settings(record[name]) for name in ("options", "model")},
    }
    return Document(
        f"Thompson sampling on {record['task']}",
        f"The task: {record['summary']}.",
        list(_build_findings(study, summary, final_regrets, ranks)),
        [_build_table(summary, ranks, is_brief=True)],
        [
            Section("Regret", blocks),
            Section("How often each arm is played", [arms]),
            build_reproduction_section(record, facts, record.get("command") or ""),
        ],
        styles,
    )
