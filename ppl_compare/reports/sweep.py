"""The report of a sweep: a leaderboard for each table, model and kind of split."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ppl_compare import files
from ppl_compare.data.columns import format_count
from ppl_compare.data.options import TableOptions
from ppl_compare.data.tasks import TASKS
from ppl_compare.inference.registry import is_reference
from ppl_compare.reports import markdown, marks, ranking, sweep_focus, sweep_tables
from ppl_compare.reports.ablation import build_ablation_figures
from ppl_compare.reports.document import (
    OUTDATED_SCORES,
    Document,
    FigureSpec,
    Finding,
    MethodStyle,
    Section,
    Table,
    assign_styles,
    build_reproduction_section,
    format_settings,
)
from ppl_compare.reports.focus import add_focus_section, format_labels
from ppl_compare.reports.formatting import format_series, join_sentences
from ppl_compare.reports.leaderboard import (
    compute_leaderboard,
    get_column,
    get_reference_statuses,
    has_shared_seeds,
)
from ppl_compare.reports.options import ReportOptions
from ppl_compare.reports.score_columns import (
    ScoreColumn,
    has_values,
    list_score_columns,
    select_score_columns,
)
from ppl_compare.scores.registry import RANKED_SCORES
from ppl_compare.store.layout import Record
from ppl_compare.studies.tables import Study

if TYPE_CHECKING:
    from ppl_compare.reports.figure_layout import FigureGrid

ACCURACY_SCORES = ("log_likelihood", "rmse", "accuracy")
FIDELITY_SCORES = ("uncertainty_error", "extrapolation_uncertainty_error", "risk_error")
COST_SCORES = ("seconds", "warm_seconds", "gradient_count")
TERMINAL_OMITS = ("risk_error", "gradient_count")
NOTE = (
    "Means ± standard errors over splits, with seeds averaged within each, or over seeds where there is one "
    "split. A gap is the paired distance behind the lowest loss; its standard error includes the Monte Carlo "
    "error of the draws. A tie is shown to be within "
    f"{' or '.join(f'{score.margin:g} in {score.name}' for score in RANKED_SCORES)}. For an unresolved "
    "method there is too little evidence either way. A reference is not ranked. Splits share rows, so these "
    "errors are too small for new data; the tests of --focus correct for that. Fits ran concurrently. "
    "Warm seconds omit compilation, and are medians."
)
SHARED_SEED_WARNING = Finding(
    "warning",
    "Some p-values may be too small.",
    "An earlier release gave a method the same random numbers on every split, and there is one seed. "
    "Add seeds to the study.",
)


def _read_data_entries(study_text: str) -> dict[str, Record]:
    """The entries under `data` in the study file, by their names in the results."""
    items = [{"path": item} if isinstance(item, str) else item for item in tomllib.loads(study_text)["data"]]
    return {str(item.get("name", item["path"])): item for item in items}


def _compute_test_train_ratio(entry: Record, split_kind: str) -> float:
    """Test rows per training row. It is 0 for a built-in task, whose splits are independent samples."""
    if entry.get("path") in TASKS:
        return 0.0
    default = entry.get("test_fraction", TableOptions.test_fraction)
    fraction = {"standard": 0.1, "gap": 1 / 3}.get(split_kind) or float(default)
    return fraction / (1 - fraction)


def _name_tables(scores: pd.DataFrame) -> pd.DataFrame:
    """`scores` with a `table` column. Each target is a data set, and `source` keeps the entry's name."""
    data = scores["data"]
    if "target" in scores:
        data = data + (": " + scores["target"].astype("str")).fillna("")
    model = (", " + scores["model"]).where(scores["model"] != "model", "")
    table = data + model + ", " + scores["split_kind"] + " splits"
    return scores.assign(source=scores["data"], data=data, table=table)


def _describe_leaders(board: pd.DataFrame, columns: Sequence[ScoreColumn]) -> Finding:
    """`board` has the rows of one table."""
    board, sentences = board.set_index("method"), []
    purposes = {score.name: score.purpose for score in RANKED_SCORES}
    for score in (column for column in columns if column.is_ranked):
        purpose = purposes.get(score.name, score.name)
        ranks = ranking.extract_ranking(board, score.name)
        tied, unresolved, unranked = (ranking.get_labels(ranks, v) for v in ("tie", "unresolved", "unranked"))
        if not ranking.get_labels(ranks, "best", "leads"):
            reason = (
                "it needs two splits, or two seeds of one" if unranked else "no method has a finite score"
            )
            sentences += [f"No ranking for {purpose}: {reason}."] * bool(len(ranks))
            continue
        leader = ranks.index[0]
        if len(ranks) == 1:
            claim = f"{leader} is the only method scored"
        elif ranking.get_labels(ranks, "leads"):
            claim = f"no method is shown to be best: {leader} has the best mean"
        else:
            claim = f"{leader} ties with {format_labels(tied)}" if tied else f"{leader} is best"
        if unresolved:
            count = format_count(board.at[leader, f"{score.name}_replicates"], board.at[leader, "replicate"])
            claim += (
                f", and {count} give too little evidence of a tie or a loss for {format_labels(unresolved)}"
            )
        if unranked:
            claim += f", leaving aside {format_labels(unranked)} (too noisy, or with fewer scores)"
        sentences.append(f"For {purpose}, {claim}.")
    first = board.iloc[0]
    if first["splits"] == 1 < first["replicate_count"]:
        sentences.append("The replicates are seeds, so this holds for one split's test rows only.")
    return Finding("note", f"{first['table']}.", join_sentences(*sentences) or "No ranked score.")


def _list_findings(board: pd.DataFrame, columns: Sequence[ScoreColumn]) -> Iterator[Finding]:
    counts = sweep_tables.count_references(board)
    if counts["absent"] == sum(counts.values()):
        yield Finding("warning", "There is no reference.", "So only held-out scores are given.")
    else:
        yield Finding(
            "good" if counts["certified"] == sum(counts.values()) else "warning",
            sweep_tables.describe_references(board),
            join_sentences(
                counts["rough"] and "Scores against a rough reference are in the means, and are less sure.",
                counts["pooled"]
                and "A pooled reference's chains did not mix, so it is a stand-in for the posterior. Scores "
                "against it are in the means, and are less sure.",
                counts["failed"]
                and "Where one failed, the held-out scores count and there are no fidelity scores: a mean "
                "followed by (2/3) is over two splits of three. Allow more time with reference:seconds=N.",
            ),
        )
    yield from (_describe_leaders(rows, columns) for _, rows in board.groupby("table", sort=False))
    for column, outcome in (
        ("missing_fits", "failed or were skipped"),
        ("unconverged_fits", "did not converge"),
    ):
        if description := sweep_tables.describe_fit_counts(board, column):
            yield Finding("warning", f"Some fits {outcome}.", f"{description}.")


def _describe_other_models(scores: pd.DataFrame) -> Iterator[Finding]:
    if len(labels := scores.loc[get_column(scores, "is_other_model") == 1, "method"].unique()):
        yield Finding(
            "note",
            f"Another model is fitted by {format_series(labels)}.",
            "Its distance from the reference reflects that, and not only an error of inference.",
        )


def _describe_duplicate_splits(scores: pd.DataFrame) -> Iterator[Finding]:
    for row in scores.drop_duplicates(["table", "split"]).to_dict("records"):
        yield Finding(
            "note",
            f"{row['table']}: split {row['split']} has the same rows as split {row['same_as_split']:.0f}.",
            "It is in scores.csv but not in these tables, where it would shrink the standard errors.",
        )


def _build_failure_tables(scores: pd.DataFrame) -> Iterator[Table]:
    """Every fit without scores, and every reference that is not certified."""
    statuses = get_reference_statuses(scores)
    for table, names, caption in (
        (scores[scores["status"] != "done"], ["method", "status", "reason"], "Fits that gave no scores."),
        (
            statuses[~statuses["status"].isin(["certified", "absent"])],
            ["status"],
            "References that are not certified.",
        ),
    ):
        header = ["table", "split", "seed", *names]
        if rows := [[str(row[name]) for name in header] for row in table.to_dict("records")]:
            yield Table(header, rows, caption, prose=True)


def _build_model_tables(record: Record) -> Iterator[Table]:
    """The resolved options of the built-in network, and the splits that have them."""
    splits: dict[tuple[str, str], list[str]] = {}
    for model in (record["models"][key] for key in record.get("model_keys", ())):
        table = f"{model['data']}, {model['split_kind']} splits"
        splits.setdefault((table, format_settings(model["options"])), []).append(str(model["split"]))
    if splits:
        caption = (
            "All methods share one model on each split. An option that the study omits is chosen on that "
            "split's training rows, and kept when the sweep resumes. To fix it, state it under [model]."
        )
        rows = [[table, ", ".join(indices), options] for (table, options), indices in splits.items()]
        yield Table(["table", "splits", "model"], rows, caption, prose=True)


def _draw_cost(
    board: pd.DataFrame,
    styles: Mapping[str, MethodStyle],
    columns: Mapping[str, ScoreColumn],
    grid: FigureGrid,
) -> None:
    for table, rows in board.groupby("table", sort=False):
        score = "uncertainty_error" if np.isfinite(rows["uncertainty_error"]).any() else "log_likelihood"
        is_timed = get_column(rows, "warm_seconds")[rows["seconds"].notna()] > 0
        cost = "warm_seconds" if len(is_timed) and is_timed.all() else "seconds"
        axes = grid.panel(table, columns[cost].title, columns[score].title, log="x")
        for row in rows.to_dict("records"):
            value, error = row[score], row[f"{score}_se"]
            if score == "uncertainty_error" and is_reference(row["method"]):
                value = 0.0
            marks.plot_point(axes, row[cost], value, (value - error, value + error), styles[row["method"]])
        if score == "uncertainty_error":
            axes.set_ylim(bottom=0)
    grid.legend({label: style.plot_options for label, style in styles.items()})


def _add_focus(
    document: Document,
    scores: pd.DataFrame,
    pairwise: pd.DataFrame,
    focus: str,
    columns: Sequence[ScoreColumn],
) -> Document:
    ranks = sweep_focus.compute_ranks(scores, focus, columns)
    rank_tables = list(sweep_focus.build_rank_tables(ranks, focus, scores["method"].unique()))
    if scores["seed"].nunique() == 1 and has_shared_seeds(scores):
        document = replace(document, findings=[SHARED_SEED_WARNING, *document.findings])
    if rank_tables:
        document = replace(document, exports=document.exports | {"ranks.csv": files.format_csv(ranks)})
    return add_focus_section(document, pairwise, focus, columns, sweep_focus.NOTE, rank_tables)


def build_document(study: Study, options: ReportOptions) -> Document:
    scores, record = _name_tables(study.tables["scores"]), study.record
    user_directions = record.get("user_scores", {})
    is_duplicate = get_column(scores, "same_as_split").notna()
    duplicates, scores = scores[is_duplicate], scores[~is_duplicate]
    all_columns, selected = (
        list_score_columns(user_directions),
        select_score_columns(scores, user_directions, options.score_names),
    )
    defaults = (*ACCURACY_SCORES, *FIDELITY_SCORES)
    columns = {name: all_columns[name] for name in defaults}
    columns |= {column.name: column for column in selected}
    columns |= {name: all_columns[name] for name in COST_SCORES if name not in columns}
    board, styles = compute_leaderboard(scores, list(columns.values())), assign_styles(scores["method"])

    entries = _read_data_entries(record["study"])
    row_limits = {name: entry["rows"] for name, entry in entries.items() if "rows" in entry}
    table_keys = scores.drop_duplicates("table").set_index("table")
    shown = selected if options.score_names else list(columns.values())
    brief = (
        shown if options.score_names else [column for column in shown if column.name not in TERMINAL_OMITS]
    )
    tables, brief_tables = (
        [
            sweep_tables.build_leaderboard_table(
                rows, subset, row_limits.get(table_keys.at[name, "source"]), is_brief
            )
            for name, rows in board.groupby("table", sort=False)
        ]
        for subset, is_brief in ((shown, False), (brief, True))
    )
    pairwise = None
    if options.focus is not None:
        ratios = {
            name: _compute_test_train_ratio(entries.get(row["source"], {}), row["split_kind"])
            for name, row in table_keys.iterrows()
        }
        pairwise = sweep_focus.compute_pairwise(scores, options.focus, selected, ratios)

    cost_caption = (
        "Uncertainty error against seconds, with standard errors; the test log-likelihood where there is no "
        "reference. A method with an infinite error is left out."
    )
    cost_figure = FigureSpec("cost", cost_caption, partial(_draw_cost, board, styles, all_columns))
    is_outdated = has_values(scores, "joint_log_likelihood") and "is_best_prediction" not in scores
    fit_count = len(scores.drop_duplicates(["source", "model", "split_kind", "split", "seed", "method"]))
    document = Document(
        f"Leaderboard: {record['name']}",
        f"{format_count(fit_count, 'fit')} of {format_count(len(styles), 'method')} "
        f"on {format_count(scores['source'].nunique(), 'table')}.",
        [
            *_list_findings(board, selected),
            *_describe_other_models(scores),
            *_describe_duplicate_splits(duplicates),
            *(Finding("warning", "", note) for note in record.get("user_score_notes", ())),
            *[OUTDATED_SCORES] * is_outdated,
        ],
        brief_tables,
        [
            Section("Leaderboard", tables, NOTE),
            Section("Ablations", list(build_ablation_figures(board, selected))),
            Section("Fidelity against cost", [cost_figure]),
            Section("What is missing or in doubt", list(_build_failure_tables(scores))),
            Section("Models", list(_build_model_tables(record))),
            build_reproduction_section(record, {}, record["study"]),
        ],
        styles,
        footnote="Means ± standard errors. * best or tied; ? unresolved. Fits ran concurrently.",
        exports={
            "leaderboard.csv": files.format_csv(board.drop(columns="table")),
            "leaderboard.md": markdown.format_tables(tables, f"{NOTE} {sweep_tables.LEGEND}"),
            "leaderboard.tex": sweep_tables.format_latex_table(
                board, selected, row_limits, record["name"], options.focus, pairwise
            ),
        },
    )
    if options.focus is None or pairwise is None:
        return document
    return _add_focus(document, scores, pairwise, options.focus, selected)
