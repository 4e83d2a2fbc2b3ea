"""The report of probes: a grid of methods by probes, with a figure and a sentence for each cell."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ppl_compare.reports.document import (
    Cell,
    Document,
    FigureSpec,
    Finding,
    MethodStyle,
    Section,
    Severity,
    Table,
    assign_styles,
    build_reproduction_section,
)
from ppl_compare.reports.formatting import (
    format_number,
    format_percent,
    format_series,
    is_missing,
    join_sentences,
)
from ppl_compare.reports.marks import GUIDE, mask_nonpositive
from ppl_compare.store.layout import Record
from ppl_compare.studies.catalog import PROBES
from ppl_compare.studies.tables import Study

if TYPE_CHECKING:
    from ppl_compare.reports.figure_layout import FigureGrid


LINE_STYLES = "Uncertainty is solid and risk is dashed."
AXES = {  # x label, y label, logarithmic axes, caption
    "concentration": ("training rows", "sd", "xy", LINE_STYLES),
    "noise": ("true noise sd", "sd", "xy", LINE_STYLES),
    "signal": ("size of the function", "uncertainty (sd)", "xy", ""),
    "knobs": ("setting, from low to high", "uncertainty (sd)", "y", "A level line means no dependence."),
    "gap": ("input", "uncertainty (sd)", "y", "The rows lie from -2.5 to -1.5, and from 1.5 to 2.5."),
    "swap": ("input", "sd", "y", f"Rows are dense and noisy below 0, sparse and quiet above. {LINE_STYLES}"),
    "calibration": ("stated coverage", "actual coverage", "", "The dashed line is exact coverage."),
}
LOG_RATIO_LABELS = {
    "log_rise_between": "Uncertainty between the data, over that at it,",
    "log_rise_beyond": "Uncertainty beyond the data, over that at it,",
    "log_uncertainty_sparse_over_dense": "Uncertainty where rows are sparse, over where they are dense,",
    "log_risk_dense_over_sparse": "Risk where rows are noisy, over where they are quiet,",
}
SEVERITIES: dict[str, Severity] = {"passes": "good", "fails": "warning"}


def _get_verdict(row: Record) -> str:
    """The verdict on one statistic. A large standard error never turns a larger gap into a pass."""
    if is_missing(row["passed"]):
        return "not judged"
    gap, tolerance = abs(row["value"] - row["expected"]), row["tolerance"]
    if gap <= tolerance and row["se"] <= tolerance:
        return "passes"
    return "unresolved" if gap <= tolerance + 2 * row["se"] else "fails"


def _describe_statistic(row: Record, is_reference: bool) -> str:
    name = row["statistic"]
    part, _, kind = name.rpartition("_")

    def format_value(value: float) -> str:
        if name in LOG_RATIO_LABELS or kind == "effect":
            return f"{np.exp(value):.3g}×"
        return format_percent(value) if name == "coverage_90" else format_number(value, 2)

    subject = {
        "slope": f"The log-log slope of {part}",
        "effect": f"Uncertainty at the high {part} setting, over that at the low,",
        "90": "Coverage of the 90% intervals",
    }.get(kind, LOG_RATIO_LABELS.get(name, name))
    if is_missing(row["passed"]):
        return f"{subject} cannot be judged: the reference gave no value on the same data."
    if is_missing(row["value"]):
        return f"{subject} is undefined, as it is when a method reports none."
    # The reference has no such setting to vary, so what is expected of these is no effect.
    has_expected = kind == "effect" and part != "width"
    baselines = (
        []
        if is_reference
        else [f"{'expected' if has_expected else 'reference'} {format_value(row['expected'])}"]
    )
    baselines += (
        []
        if has_expected or is_missing(row["closed_form"])
        else [f"closed form {format_value(row['closed_form'])}"]
    )
    endings = {
        "fails": ", which is too far off.",
        "unresolved": ", which varies too much over seeds to judge.",
    }
    end = endings.get(_get_verdict(row), ".")
    return (
        join_sentences(subject, "is", format_value(row["value"]), baselines and f"({', '.join(baselines)})")
        + end
    )


def _build_cell(study: Study, probe: str, label: str) -> tuple[str, str]:
    """A verdict, and the sentences that explain it."""
    table, is_reference = study.tables["probes"], label == study.record["reference"]
    rows = table[(table["probe"] == probe) & (table["method"] == label)].to_dict("records")
    failures = [
        item for item in study.record["failures"] if (item["probe"], item["method"]) == (probe, label)
    ]
    reasons = join_sentences(*dict.fromkeys(item["reason"] for item in failures))
    if not rows:
        return "skipped" if failures and failures[0]["status"] == "skipped" else "no fit", reasons
    verdict = min(map(_get_verdict, rows), key=("fails", "not judged", "unresolved", "passes").index)
    explanation = join_sentences(
        *(_describe_statistic(row, is_reference) for row in rows),
        failures and f"No fit on {len(failures)} of the seeds: {reasons}",
    )
    return "yardstick" if is_reference and verdict == "passes" else verdict, explanation


def _plot_probe(study: Study, probe: str, styles: Mapping[str, MethodStyle], grid: FigureGrid) -> None:
    curves, (x_label, y_label, log_axes, _) = study.tables["curves"], AXES[probe]
    curves = curves[curves["probe"] == probe]
    reference_curves = curves[curves["method"] == study.record["reference"]]
    for label in study.record["methods"]:
        axes, method_curves = grid.panel(label, x_label, y_label, log_axes), curves[curves["method"] == label]
        if probe == "calibration":
            axes.plot([0.25, 0.95], [0.25, 0.95], **GUIDE)
        settings = list(dict.fromkeys([*reference_curves["quantity"], *method_curves["quantity"]]))
        reference_style = {"color": "#c4c4c4", "linewidth": 3.5, "solid_capstyle": "butt"}
        for rows, style in ((reference_curves, reference_style), (method_curves, styles[label].plot_options)):
            for quantity, line in rows.groupby("quantity", sort=False):
                x = line["x"] + (1.6 * settings.index(quantity) if probe == "knobs" else 0)
                y = mask_nonpositive(line["y"]) if "y" in log_axes else line["y"]
                dash = {"linestyle": (0, (2.5, 1.5)) if quantity == "risk" else "-"}
                axes.plot(x, y, **style | dash, markevery=max(len(x) // 4, 1))
        if probe == "knobs":
            axes.set_xticks(
                1.6 * np.arange(len(settings)) + 0.5, [name.split()[0] for name in settings], size=7
            )
            axes.set_xlim(-0.3, 1.6 * max(len(settings), 1) - 0.3)
        if probe in ("knobs", "signal"):  # a small change should look small
            low, high = axes.get_ylim()
            margin = np.sqrt(max(4 * low / high, 1))
            axes.set_ylim(low / margin, high * margin)


def _build_findings(study: Study, verdicts: pd.DataFrame) -> Iterator[Finding]:
    failures = [item for item in study.record["failures"] if item["method"] == study.record["reference"]]
    if failures:
        probes = format_series(dict.fromkeys(item["probe"] for item in failures))
        body = "Those seeds are left out of every verdict that needs it. The first reason: "
        body += failures[0]["reason"]
        yield Finding("warning", f"The reference gave no fit on some seeds of {probes}.", body)
    for label, row in verdicts.drop(index=study.record["reference"], errors="ignore").iterrows():
        passed, failed = (list(row.index[row == verdict]) for verdict in SEVERITIES)
        others = [f"{probe} ({verdict})" for probe, verdict in row.items() if verdict not in SEVERITIES]
        judged = len(passed) + len(failed)
        yield Finding(
            "warning" if failed else "good" if passed else "note",
            f"{label} passes {len(passed)} of {judged}." if judged else f"{label} could not be judged.",
            join_sentences(
                failed and f"It fails {format_series(failed)}.",
                others and f"No verdict on {format_series(others)}.",
            ),
        )


def document(study: Study) -> Document:
    record = study.record
    probes, methods, styles = record["probes"], record["methods"], assign_styles(record["methods"])
    cells = {(label, probe): _build_cell(study, probe, label) for label in methods for probe in probes}
    verdicts = pd.DataFrame(
        {probe: [cells[label, probe][0] for label in methods] for probe in probes}, methods
    )
    verdict_table = Table(
        ["method", *probes],
        [[label, *(Cell(v, mark=SEVERITIES.get(v, "")) for v in row)] for label, row in verdicts.iterrows()],
    )
    lead = (
        "A method passes if each statistic, averaged over seeds, is within a tolerance of the reference's on "
        "the same data, and so is its standard error. It fails if it is beyond the tolerance by two standard "
        "errors, and is otherwise unresolved. Only calibration tests the size of "
        "uncertainty: the others test how it changes, so a method can pass them with far too little. The "
        "reference gets no verdict. A closed form is for a linear model with a flat prior, and a network "
        "need not match it."
    )
    sections = [Section("Verdicts", [verdict_table], lead)]
    for probe in probes:
        probe_cells = [cells[label, probe] for label in methods]
        notes = [
            Finding(SEVERITIES.get(verdict, "note"), f"{verdict.capitalize()}.", text)
            for verdict, text in probe_cells
        ]
        caption = join_sentences("The reference is in grey.", AXES[probe][-1])
        figure = FigureSpec(
            f"probe-{probe}", caption, partial(_plot_probe, study, probe, styles), notes=notes
        )
        sections.append(Section(f"{probe.capitalize()}: {PROBES[probe]}", [figure]))
    facts = {"probes": ",".join(probes), "methods": ",".join(methods), "seed": str(record["seed"])}
    return Document(
        "Probes",
        "Does each method do what a posterior does? All is in the target's own units.",
        list(_build_findings(study, verdicts)),
        [verdict_table],
        [*sections, build_reproduction_section(record, facts, record.get("command") or "")],
        styles,
    )
