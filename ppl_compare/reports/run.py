"""The report of a run: its recommendation, findings, score tables, figures and settings."""

import math
from collections.abc import Iterator, Sequence
from copy import copy

from ppl_compare.data.columns import format_count
from ppl_compare.inference.registry import is_reference
from ppl_compare.reports import findings, ranking
from ppl_compare.reports.diagnostics import build_chain_figures, build_training_figures
from ppl_compare.reports.document import (
    OUTDATED_SCORES,
    Cell,
    Document,
    FigureSpec,
    Finding,
    Section,
    Table,
    assign_styles,
    build_reproduction_section,
    describe_row_limit,
    format_settings,
)
from ppl_compare.reports.figures import build_calibration_figure, build_cost_figures, build_part_figures
from ppl_compare.reports.formatting import (
    EMPTY,
    format_interval,
    format_number,
    format_percent,
    format_plus_minus,
    is_missing,
)
from ppl_compare.reports.model_findings import build_model_tables
from ppl_compare.reports.ranking_findings import EXTRAPOLATION_ERROR
from ppl_compare.reports.recommendation import build_recommendation_section
from ppl_compare.scores.registry import SCORES, get_score_names
from ppl_compare.store.layout import Record
from ppl_compare.studies import scoring
from ppl_compare.studies.recommendation import build_advice_record, recommend_method
from ppl_compare.studies.store import Run

# Any other score is shown with three significant figures.
DECIMALS = {"seconds": 1, "warm_seconds": 2, "prediction_seconds": 3, "draws": 0, "gradient_count": 0} | {
    score.name: 3 if score.group == "held_out" else 2 for score in SCORES.values() if score.unit != "target"
}
DEFAULT_PARETO_K_LIMIT = 0.7  # for fits that were stored without their own limit


def _build_score_table(rows: Sequence[Record], names: Sequence[str], caption: str) -> Iterator[Table]:
    """The table of those scores in `names` that any method has."""
    is_ranked = sum(not is_reference(row["method"]) for row in rows) > 1

    def build_cell(row: Record, name: str) -> Cell:
        decimals, floor = DECIMALS.get(name), row.get(f"{name}_floor")
        if is_missing(row[name]):
            return Cell(EMPTY)
        lines = (
            format_interval(row, name, decimals),
            "" if is_missing(floor) else f"floor {format_number(floor, decimals)}",
            "another model" if row.get("is_other_model") and name == names[0] else "",
        )
        mark = ranking.get_mark(row.get(f"{name}_verdict")) if is_ranked else ""
        return Cell(format_number(row[name], decimals), "\n".join(filter(None, lines)), mark)

    if names := [name for name in names if not all(is_missing(row.get(name)) for row in rows)]:
        cells = [[row["method"], *(build_cell(row, name) for name in names)] for row in rows]
        headings = [name.replace("_", "_\u200b") for name in names]  # a zero-width space allows a line break
        yield Table(["method", *headings], cells, caption)


def _describe_scores(names: Sequence[str], rows: Sequence[Record]) -> str:
    scores = [SCORES[name] for name in names if any(name in row for row in rows)]
    return " ".join(
        f"{score.name}: {score.description}, ideally {score.optimal_value:g}." for score in scores
    )


def _build_score_tables(run: Run) -> Iterator[Table]:
    rows = run.scores.to_dict("records")
    others = [row for row in rows if row["method"] != run.record["reference"]["label"]]
    roots = " For classes, ratios are between square roots of nats." * bool(run.dataset.encoder.classes)
    yield from _build_score_table(
        others,
        get_score_names("parts", "extrapolation"),
        "The two parts against the reference's, with 95% intervals: at the test rows, and at extrapolation "
        "rows between and beyond the training rows. A ratio should be 1 and an error 0. "
        f"The floor is what an exact sampler would score with as many draws.{roots} A tie is shown to be "
        "within the margin of the best. For an unresolved method there is too little evidence either way. "
        "Verdicts are about these fits: training a network again can move its scores.",
    )
    names = get_score_names("fidelity")
    yield from _build_score_table(
        others, names, f"More against the reference. {_describe_scores(names, others)}"
    )
    yield from _build_score_table(
        rows,
        get_score_names("held_out"),
        "On the test rows, with 95% intervals. Methods are ranked on differences paired by row, which can be "
        "much sharper than these intervals. A reference is not ranked.",
    )
    descriptions = [
        f"{name}: {score.description.rstrip('.')}{f' ({score.direction} is better)' * bool(score.direction)}."
        for name, score in run.user_scores.definitions.items()
    ]
    caption = " ".join(["Your scores, with 95% intervals.", *descriptions])
    yield from _build_score_table(rows, list(run.user_scores.definitions), caption)


def _build_cost_tables(run: Run) -> Iterator[Table]:
    return _build_score_table(
        run.scores.to_dict("records"),
        (*scoring.COST_COLUMNS, "draws"),
        "seconds includes tuning, compilation and prediction. warm_seconds is the fit alone, without "
        "compilation. prediction_seconds is for all draws at all test rows.",
    )


def _build_terminal_table(run: Run) -> Table:
    held_out = ("accuracy", "brier") if run.dataset.encoder.classes else ("rmse", "coverage_90")
    names = ("seconds", "log_likelihood", *held_out, "uncertainty_ratio", "uncertainty_error")
    headings = {name: name.replace("_", "\n") for name in names} | {
        "uncertainty_error_floor": "its\nfloor",
        EXTRAPOLATION_ERROR: "error away\nfrom data",
        "risk_ratio": "risk\nratio",
    }

    def format_cell(row: Record, name: str) -> str:
        value = row.get(name, math.nan)
        half_width = row.get(f"{name}_high", math.nan) - value if name == "uncertainty_error" else None
        return format_plus_minus(value, half_width, DECIMALS.get(name.removesuffix("_floor")))

    rows = [
        [row["method"], *(format_cell(row, name) for name in headings)]
        for row in run.scores.to_dict("records")
    ]
    return Table(["method", *headings.values()], rows)


def _build_chain_tables(run: Run) -> Iterator[Table]:
    rows: list[list[Cell | str]] = []
    for label in run.fits:
        if "rhat_95" not in (details := run.info(label)["details"]):
            continue
        bfmi, high_fraction = details.get("bfmi"), details.get("pareto_k_high")
        limit = details.get("pareto_k_limit", DEFAULT_PARETO_K_LIMIT)
        is_low_by_design = is_reference(label) and not is_missing(bfmi) and bfmi < findings.LOW_BFMI
        rows.append(
            [
                label,
                Cell(details["status"], mark="good" if details["status"] == "certified" else "warning"),
                Cell(
                    format_number(details["rhat_95"], 3), f"largest {format_number(details['rhat_max'], 3)}"
                ),
                format_number(details["ess_5"], 0),
                format_percent(details["divergences"], 1),
                Cell(format_number(bfmi, 2), "low by design" * is_low_by_design),
                format_plus_minus(details.get("loo_log_likelihood"), details.get("loo_se"), 3),
                Cell(
                    format_number(details.get("pareto_k_max"), 2),
                    f"{format_percent(high_fraction, 1)} of rows above {limit:.2g}" if high_fraction else "",
                    "warning" if high_fraction else "",
                ),
            ]
        )
    if rows:
        yield Table(
            ["method", "status", "R-hat", "ESS", "divergences", "BFMI", "PSIS-LOO", "largest Pareto k"],
            rows,
            "R-hat and ESS are of predictions, not weights, and hold at 95% of the monitored values. The "
            "reference keeps part of its momentum, so a low BFMI is no warning there. PSIS-LOO is the "
            "leave-one-out log-likelihood a training row, with its standard error; it is unreliable where "
            "Pareto k is above its limit, which is at most 0.7 and lower for few draws.",
        )


def _build_settings_section(run: Run) -> Section:
    record = run.record
    facts = {
        "seed": str(record["seed"]),
        "data hash": record["data"]["hash"],
        "table": format_settings(record["settings"].get("table", {}) | record["settings"].get("read", {})),
        "model": format_settings({k: v for k, v in record["model"].items() if k not in ("choice", "notes")}),
    }
    for label, entry in record["methods"].items():
        is_imported = entry.get("kind") == "draws"
        facts[f"method {label}"] = (
            "draws made elsewhere" if is_imported else format_settings(entry.get("settings", {}))
        )
    return build_reproduction_section(record, facts, record["settings"].get("command") or "")


def _update_run(run: Run) -> Run:
    """A copy of `run` with the scores and advice that an earlier release did not store. No file changes."""
    run = copy(run)
    if not scoring.has_current_columns(run.scores):
        run.record = run.record | {"reference": scoring.select_reference(run.fits)}
        run.scores = run.compute_scores()
    is_current = run.record.get("scored") and "baselines" in run.record and not run.damaged_fits
    run.record = run.record | (
        {"recommendation": recommend_method(run)} if is_current else build_advice_record(run)
    )
    return run


def describe_dataset(run: Run) -> str:
    dataset, classes = run.dataset, run.dataset.encoder.classes
    task = f"Classification into {len(classes)} classes:" if classes else "Regression:"
    text = (
        f"{task} {dataset.encoder.target} from {format_count(dataset.train.x.shape[1], 'input')}, with "
        f"{format_count(len(dataset.train.y), 'training row')} "
        f"and {format_count(len(dataset.test.y), 'test row')}."
    )
    row_limit = run.record["settings"].get("table", {}).get("rows")
    return f"{text} {describe_row_limit(row_limit)}" if row_limit else text


def document(run: Run) -> Document:
    is_outdated, run = not scoring.has_current_columns(run.scores), _update_run(run)
    styles = assign_styles([*run.record["methods"], *run.fits], run.record["reference"]["label"])
    cost: list[Table | FigureSpec] = [*build_cost_figures(run, styles), *_build_cost_tables(run)]
    convergence: list[Table | FigureSpec] = [
        *_build_chain_tables(run),
        *build_chain_figures(run),
        *build_training_figures(run, styles),
    ]
    sections = [
        Section("The two parts", list(build_part_figures(run, styles))),
        Section("Scores", list(_build_score_tables(run))),
        Section("Calibration and cost", [build_calibration_figure(run, styles), *cost]),
        Section("The model", list(build_model_tables(run))),
        Section("Convergence", convergence),
        Section("The data", [Finding("note", "", note) for note in run.record["data"]["notes"]]),
        _build_settings_section(run),
    ]
    return Document(
        f"Uncertainty and risk on {run.dataset.name}",
        describe_dataset(run),
        [*findings.list_findings(run), *[OUTDATED_SCORES] * is_outdated],
        [_build_terminal_table(run)],
        sections,
        styles,
        recommendation=build_recommendation_section(run, styles),
    )
