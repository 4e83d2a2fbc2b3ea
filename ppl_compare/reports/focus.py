"""`report --focus`: one method against each other one, as pairwise.csv, tables and findings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_compare import files
from ppl_compare.errors import UserError, create_unknown_name_error
from ppl_compare.reports.document import Cell, Document, Finding, Section, Table
from ppl_compare.reports.formatting import EMPTY, format_number, format_series, is_missing, join_sentences
from ppl_compare.reports.score_columns import ScoreColumn
from ppl_compare.scores.paired_tests import adjust_p_values, compute_p_value
from ppl_compare.scores.ranking import ALPHA, Gap
from ppl_compare.store.layout import Record

PAIRWISE_COLUMNS = ["method", "score", "difference", "lower", "upper", "p_value"]
MAX_LISTED_LABELS = 4


def check_focus(focus: str, labels: Iterable[str], scored_labels: Iterable[str]) -> None:
    if focus not in (labels := list(dict.fromkeys(labels))):
        raise create_unknown_name_error("--focus label", focus, labels)
    if focus not in (scored_labels := set(scored_labels)):
        raise UserError(f"--focus {focus} has no scores: its fits failed or were skipped.")
    if len(scored_labels) < 2:
        raise UserError(f"--focus needs a second method with scores, and {focus} is the only one.")


def describe_gap(method: str, column: ScoreColumn, gap: Gap, replicate: str, count: int) -> Record:
    """A row for `build_pairwise`. `gap` is the score of the method in focus minus that of `method`."""
    half_width = gap.compute_half_width(ALPHA / 2)
    return {
        "method": method,
        "score": column.name,
        "difference": gap.value,
        "lower": gap.value - half_width,
        "upper": gap.value + half_width,
        "unadjusted_p_value": compute_p_value(gap),
        "replicate": replicate,
        "replicate_count": count,
    }


def build_pairwise(rows: Sequence[Record], focus: str) -> pd.DataFrame:
    """pairwise.csv, from rows that also name their `table`. Each table and score is one family of tests."""
    if not rows:
        raise UserError(f"--focus {focus} shares none of the chosen scores with another method.")
    pairwise = pd.DataFrame(rows)
    families = pairwise.groupby(["table", "score"])["unadjusted_p_value"]
    pairwise["p_value"] = families.transform(adjust_p_values)
    return pairwise[list(dict.fromkeys([*PAIRWISE_COLUMNS, "table", *pairwise]))]


def get_outcome(row: Record, column: ScoreColumn) -> str:
    """How the method in focus compares in one row of pairwise.csv."""
    if not (row["p_value"] < ALPHA or np.isinf(row["difference"])):
        return "not tested" if is_missing(row["p_value"]) else "unresolved"
    side = "higher" if row["difference"] > 0 else "lower"
    return side if not column.is_monotone else "better" if side == column.direction else "worse"


def format_p_value(p_value: float) -> str:
    return EMPTY if is_missing(p_value) else "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_labels(labels: Sequence[str]) -> str:
    return format_series(labels) if len(labels) <= MAX_LISTED_LABELS else f"{len(labels)} others"


def _build_table(name: str, pairwise: pd.DataFrame, focus: str, columns: dict[str, ScoreColumn]) -> Table:
    rows: list[list[Cell | str]] = []
    for row in pairwise.to_dict("records"):
        column = columns[row["score"]]
        outcome = get_outcome(row, column)
        difference, lower, upper = (
            format_number(row[key], column.decimals) for key in ("difference", "lower", "upper")
        )
        rows.append(
            [
                row["method"],
                column.name,
                difference,
                EMPTY if is_missing(row["lower"]) else f"{lower} to {upper}",
                format_p_value(row["p_value"]),
                Cell(outcome, mark={"better": "good", "worse": "warning"}.get(outcome, "")),
            ]
        )
    header = ["against", "score", "difference", "95% interval", "p (Holm)", "outcome"]
    return Table(header, rows, f"{name}: {focus} minus each other method.")


def _describe_outcomes(
    name: str, pairwise: pd.DataFrame, focus: str, columns: dict[str, ScoreColumn]
) -> Finding:
    phrases = {"unresolved": "is not shown to differ from", "not tested": "cannot be tested against"}
    sentences = []
    for score, rows in pairwise.groupby("score", sort=False):
        outcomes = [get_outcome(row, columns[score]) for row in rows.to_dict("records")]
        clauses = [
            f"{phrases.get(outcome, f'is {outcome} than')} {format_labels(list(labels))}"
            for outcome, labels in rows["method"].groupby(np.array(outcomes))
        ]
        sentences.append(f"In {score} it {'; it '.join(clauses)}.")
    return Finding("note", f"{focus} on {name}.", join_sentences(*sentences))


def add_focus_section(
    document: Document,
    pairwise: pd.DataFrame,
    focus: str,
    columns: Sequence[ScoreColumn],
    note: str,
    summary_tables: Sequence[Table] = (),
) -> Document:
    """`document`, opening with the comparisons. `note` describes the replicates."""
    by_name, groups = {column.name: column for column in columns}, pairwise.groupby("table", sort=False)
    tables = [*summary_tables, *(_build_table(name, rows, focus, by_name) for name, rows in groups)]
    lead = (
        f"Two-sided paired t-tests. {note} P-values have Holm's correction over the methods within each "
        f"table and score, and an outcome needs p < {ALPHA:g} or an infinite difference. Intervals have no "
        "such correction. Unresolved does not mean equal."
    )
    return replace(
        document,
        recommendation=None,  # it answers another question, and would precede the comparisons
        findings=[
            *(_describe_outcomes(name, rows, focus, by_name) for name, rows in groups),
            *document.findings,
        ],
        terminal_tables=[*document.terminal_tables, *tables],
        sections=[Section(f"{focus} against each other method", tables, lead), *document.sections],
        exports=document.exports | {"pairwise.csv": files.format_csv(pairwise)},
    )
