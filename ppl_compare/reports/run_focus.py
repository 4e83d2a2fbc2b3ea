"""`report --focus` and `--scores` for a single run, where the replicate is a test row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from scipy.special import ndtri

from ppl_compare.inference.registry import is_reference
from ppl_compare.reports import focus as focusing
from ppl_compare.reports import latex
from ppl_compare.reports.document import Cell, Document, Table
from ppl_compare.reports.formatting import format_interval, format_number, is_missing
from ppl_compare.reports.options import ReportOptions
from ppl_compare.reports.score_columns import ScoreColumn, select_score_columns
from ppl_compare.scores import monte_carlo
from ppl_compare.scores.ranking import Gap, LossEstimate, Variance, estimate_gap
from ppl_compare.store.layout import Record
from ppl_compare.studies import scoring
from ppl_compare.studies.store import Run
from ppl_compare.studies.trees import get_parts

NOTE = (
    "The replicate is a test row, and the Monte Carlo error of the draws is included. The results are about "
    "these fits: training again can move a score, so use a sweep for a claim about a method."
)


def _estimate_squared_error(run: Run, label: str) -> LossEstimate:
    residuals, parts = run.rows(label)["mean"].to_numpy() - run.dataset.test.y, get_parts(run.fits[label])
    # The jackknife changes in the mean squared error, at the rows where draws are stored.
    shifts = (parts.mean - parts.f) / max(len(parts.f) - 1, 1)  # (draws, rows)
    changes = (shifts * (2 * residuals[: shifts.shape[1]] + shifts)).mean(1)
    chain_count = run.fits[label]["posterior"].sizes["chain"]
    ess = monte_carlo.estimate_effective_draws(changes.reshape(chain_count, -1))
    error = monte_carlo.estimate_monte_carlo_error(changes, ess)
    return LossEstimate(residuals**2, Variance(error.standard_error**2, error.degrees_of_freedom))


def _estimate_unpaired_gap(first: Record, second: Record, name: str) -> Gap:
    """From two 95% intervals. It is conservative where the methods' errors are positively correlated."""
    widths = [row.get(f"{name}_high", math.nan) - row.get(f"{name}_low", math.nan) for row in (first, second)]
    standard_error = math.hypot(*widths) / (2 * ndtri(0.975))
    is_testable = 0 < standard_error < math.inf and math.isfinite(first[name] - second[name])
    return Gap(first[name] - second[name], standard_error if is_testable else math.nan, math.inf)


def compare_methods(run: Run, focus: str, columns: Sequence[ScoreColumn]) -> Iterator[Record]:
    rows = {row["method"]: row for row in run.scores.to_dict("records")}
    baseline = scoring.create_baseline(run.fits)
    block_count = baseline.stored_draws.blocks if baseline else 2
    losses = {
        label: scoring.estimate_losses(tree, run.dataset.test.y, None if is_reference(label) else baseline)[0]
        for label, tree in run.fits.items()
    }
    for column in columns:
        name = column.name
        labels = [label for label in rows if not is_missing(_get_value(rows[label], column))]
        for label in (label for label in labels if label != focus and focus in labels):
            replicate = "test row"
            if name == "rmse":  # a - b = (a² - b²) / (a + b)
                gap = estimate_gap(
                    _estimate_squared_error(run, focus), _estimate_squared_error(run, label), 2
                )
                total = rows[focus][name] + rows[label][name] or 1
                gap = gap._replace(value=gap.value / total, standard_error=gap.standard_error / total)
            elif name in losses[focus] and name in losses[label]:
                gap = estimate_gap(losses[focus][name], losses[label][name], block_count)
                gap = gap._replace(value=-gap.value if column.direction == "higher" else gap.value)
            else:
                gap, replicate = _estimate_unpaired_gap(rows[focus], rows[label], name), "unpaired"
            row = focusing.describe_gap(label, column, gap, replicate, len(run.dataset.test.y))
            yield row | {"table": run.dataset.name}


def _get_value(row: Record, column: ScoreColumn) -> float:
    return math.nan if column.is_fidelity and is_reference(row["method"]) else row[column.name]


def _format_latex(run: Run, columns: Sequence[ScoreColumn]) -> str:
    def build_cell(row: Record, column: ScoreColumn) -> Cell:
        value = _get_value(row, column)
        interval = "" if is_missing(value) else format_interval(row, column.name, column.decimals)
        return Cell(format_number(value, column.decimals) + f" ({interval})" * bool(interval))

    rows: list[list[Cell | str]] = [
        [row["method"], *(build_cell(row, column) for column in columns)]
        for row in run.scores.to_dict("records")
    ]
    directions = "; ".join(column.title_with_direction for column in columns)
    caption = (
        f"Scores on {run.dataset.name}, from one fit of each method, with 95% intervals over "
        f"{len(run.dataset.test.y):,} test rows. {directions}."
    )
    if any(column.is_fidelity for column in columns):
        caption += f" Reference: {run.record['reference']['status']}."
    table = Table(["Method", *(column.title for column in columns)], rows)
    return latex.format_table([table], caption, run.dataset.name)


def extend_document(document: Document, run: Run, options: ReportOptions) -> Document:
    if not scoring.has_current_columns(run.scores):
        run = replace(run, scores=run.compute_scores())
    directions = {name: score.direction for name, score in run.user_scores.definitions.items()}
    columns = select_score_columns(run.scores, directions, options.score_names)
    document = replace(document, exports=document.exports | {"leaderboard.tex": _format_latex(run, columns)})
    if options.focus is None:
        return document
    focusing.check_focus(options.focus, [*run.record["methods"], *run.fits], run.fits)
    pairwise = focusing.build_pairwise(list(compare_methods(run, options.focus, columns)), options.focus)
    unpaired = pairwise.loc[pairwise["replicate"] == "unpaired", "score"].unique()
    note = NOTE + f" Compared unpaired, by their intervals: {', '.join(unpaired)}." * bool(len(unpaired))
    return focusing.add_focus_section(document, pairwise, options.focus, columns, note)
