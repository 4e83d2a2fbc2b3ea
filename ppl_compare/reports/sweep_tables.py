"""A sweep's leaderboard as tables: one for each data set, and the LaTeX table of methods by data sets."""

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from ppl_compare.data.columns import format_count
from ppl_compare.inference.registry import is_reference
from ppl_compare.reports import latex, ranking
from ppl_compare.reports.document import Cell, Table, describe_row_limit
from ppl_compare.reports.focus import get_outcome
from ppl_compare.reports.formatting import EMPTY, format_plus_minus, format_series, is_missing, join_sentences
from ppl_compare.reports.leaderboard import MEDIAN_COLUMNS, STATUSES
from ppl_compare.reports.score_columns import ScoreColumn, has_values
from ppl_compare.store.layout import Record
from ppl_compare.studies.scoring import COST_COLUMNS

LEGEND = "Bold: the best, and ties with it. Italic: too little evidence to tell from the best."
TERMINAL_MARKS = {"best": "*", "tie": "*", "leads": "?", "unresolved": "?"}
OUTCOME_SYMBOLS = {"better": "†", "worse": "‡", "higher": "†", "lower": "‡"}


def count_references(board: pd.DataFrame) -> dict[str, int]:
    """The number of references with each status."""
    tables = board.drop_duplicates("table")
    return {status: int(tables[f"references_{status}"].sum()) for status in STATUSES}


def describe_references(board: pd.DataFrame) -> str:
    counts = count_references(board).items()
    return f"References: {format_series(f'{count:,} {status}' for status, count in counts if count)}."


def describe_fit_counts(board: pd.DataFrame, column: str, max_items: float = math.inf) -> str:
    """'a (1 of 4) and b (2 of 4)' for a column that counts fits, or "" if all counts are 0."""
    totals = board.groupby("method", sort=False)[["fits", column]].sum()
    items = [f"{label} ({row[column]} of {row['fits']})" for label, row in totals.iterrows() if row[column]]
    if len(items) > max_items:
        return f"{totals[column].sum():,} of {totals['fits'].sum():,}"
    return format_series(items) if items else ""


def _build_score_cell(row: Record, column: ScoreColumn, has_rivals: bool) -> Cell:
    """A score from fewer replicates than its table has is followed by their number."""
    decimals = 0 if abs(row[column.name]) >= 100 else column.decimals
    text = format_plus_minus(row[column.name], row[f"{column.name}_se"], decimals)
    if 0 < (count := row[f"{column.name}_replicates"]) < row["replicate_count"]:
        text += f" ({count}/{row['replicate_count']})"
    return Cell(text, mark=ranking.get_mark(row.get(f"{column.name}_verdict")) if has_rivals else "")


def _has_rivals(board: pd.DataFrame) -> bool:
    return sum(not is_reference(label) for label in board["method"].unique()) > 1


def build_leaderboard_table(
    board: pd.DataFrame, columns: Sequence[ScoreColumn], row_limit: int | None, is_brief: bool = False
) -> Table:
    """`board` has the rows of one data set. The brief form is for a terminal."""
    has_unconverged, has_rivals, first = board["unconverged_fits"].any(), _has_rivals(board), board.iloc[0]
    columns = [column for column in columns if has_values(board, column.name)]

    def build_cell(row: Record, column: ScoreColumn) -> Cell:
        if column.name in COST_COLUMNS:
            row = row | {f"{column.name}_se": None}
        cell = _build_score_cell(row, column, has_rivals)
        if not column.is_ranked:
            return cell
        if is_brief:
            return cell._replace(text=cell.text + TERMINAL_MARKS.get(cell.mark, " "))
        gap, error = row[f"{column.name}_gap"], row[f"{column.name}_gap_se"]
        return cell._replace(
            detail=f"gap {format_plus_minus(gap, error, column.decimals)}" * (not is_missing(error))
        )

    header = ["method", "fits", *["not\nconverged" if is_brief else "not converged"] * bool(has_unconverged)]
    header += [column.name.replace("_", "\n") if is_brief else column.title for column in columns]
    rows: list[list[Cell | str]] = [
        [
            row["method"],
            f"{row['fits'] - row['missing_fits']}/{row['fits']}",
            *[str(row["unconverged_fits"] or EMPTY)] * bool(has_unconverged),
            *(build_cell(row, column) for column in columns),
        ]
        for row in board.to_dict("records")
    ]
    caption = join_sentences(
        f"{first['table']} ({format_count(first['replicate_count'], first['replicate'])}).",
        row_limit and describe_row_limit(row_limit),
        describe_references(board),
        has_unconverged and "Fits that did not converge (for chains: are not certified) are in the means.",
    )
    return Table(header, rows, caption)


def _get_table_headers(tables: pd.DataFrame) -> list[str]:
    """The data set's name, over its model and its kind of split where those tell columns apart."""
    headers = tables["data"].str.removeprefix("uci:").str.removesuffix(".csv")
    if headers.nunique() < tables["data"].nunique():
        headers = tables["data"]
    if tables["model"].nunique() > 1:
        headers = headers + "\n" + tables["model"]
    if tables["split_kind"].replace("standard", "random").nunique() > 1:
        headers = headers + "\n" + tables["split_kind"] + " splits"
    return list(headers)


def _describe_replicates(tables: pd.DataFrame, headers: Sequence[str]) -> str:
    descriptions = [
        f"{row['replicate_count']} {row['split_kind']} splits"
        if row["replicate"] == "split"
        else f"{format_count(row['replicate_count'], 'seed')} on one {row['split_kind']} split"
        for row in tables.to_dict("records")
    ]
    if len(set(descriptions)) == tables["split_kind"].nunique() and (
        len(set(descriptions)) == 1 or all(header.endswith(" splits") for header in headers)
    ):
        return " or ".join(dict.fromkeys(descriptions))
    groups = pd.Series([header.partition("\n")[0] for header in headers]).groupby(descriptions, sort=False)
    return format_series(f"{text} ({', '.join(names.unique())})" for text, names in groups)


def format_latex_table(
    board: pd.DataFrame,
    columns: Sequence[ScoreColumn],
    row_limits: Mapping[str, int],
    name: str,
    focus: str | None = None,
    pairwise: pd.DataFrame | None = None,
) -> str:
    """Methods by data sets, with a panel for each score. The caption explains only the marks that occur."""
    tables = board.drop_duplicates("table")
    headers, has_rivals = _get_table_headers(tables), _has_rivals(board)
    results = {(row["table"], row["method"]): row for row in board.to_dict("records")}
    tests = [] if pairwise is None else pairwise.to_dict("records")
    tests_by_key = {(row["table"], row["method"], row["score"]): row for row in tests}

    def build_cell(table: str, label: str, column: ScoreColumn) -> Cell:
        cell = _build_score_cell(results[table, label], column, has_rivals)
        cell = cell._replace(mark="") if cell.mark == "unresolved" else cell
        test = tests_by_key.get((table, label, column.name))
        if test is None or is_missing(test["p_value"]):
            return cell
        return cell._replace(detail=OUTCOME_SYMBOLS.get(get_outcome(test, column), ""))

    panels = [
        Table(
            ["Method", *headers],
            [
                [label, *(build_cell(table, label, column) for table in tables["table"])]
                for label in board.loc[board[column.name].notna(), "method"].unique()
            ],
            column.title_with_direction,
        )
        for column in columns
    ]
    cells = [cell for panel in panels for row in panel.cells for cell in row[1:]]
    margins = [f"{column.margin:g} in {column.title.lower()}" for column in columns if column.margin]
    has_fidelity = any(column.is_fidelity for column in columns)
    ties = f", and methods shown to be within {' or '.join(margins)} of it" * bool(margins)
    has_target = any(not column.is_monotone for column in columns)
    target_note = ", or higher (lower) in a score where neither is better," * has_target
    caption = join_sentences(
        f"Mean{' ± standard error' * any('±' in cell.text for cell in cells)} over "
        f"{_describe_replicates(tables, headers)}.",
        (board["fits"] > board["replicate_count"]).any() and "Seeds are averaged within each split.",
        *(f"{column.title} are medians." for column in columns if column.name in MEDIAN_COLUMNS),
        any(cell.mark in ("best", "tie") for cell in cells) and f"Bold: the best mean{ties}.",
        any(cell.mark == "leads" for cell in cells)
        and "Italic: the best mean, where it is not shown to beat or tie with the next.",
        any(cell.mark for cell in cells)
        and any(map(is_reference, board["method"]))
        and "The reference is not ranked.",
        any(cell.detail for cell in cells)
        and f"† (‡): {focus} is better (worse){target_note} at p < 0.05, by a paired t-test with corrections "
        "for any overlap of splits and for multiple comparisons (Holm).",
        any("/" in cell.text for cell in cells) and "(k/n): only k of the n have this score.",
        has_fidelity and describe_references(board),
        has_fidelity
        and count_references(board)["pooled"]
        and "A pooled reference approximates the posterior.",
        (counts := describe_fit_counts(board, "unconverged_fits", 3))
        and f"Unconverged fits are included: {counts}.",
        (counts := describe_fit_counts(board, "missing_fits", 3)) and f"Fits without scores: {counts}.",
        *(f"{data} is a sample of at most {limit:,} rows." for data, limit in row_limits.items()),
    )
    return latex.format_table(panels or [Table(["Method", *headers], [])], caption, name)
