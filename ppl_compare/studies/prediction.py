"""Predictions at new rows from a finished run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_compare import progress
from ppl_compare.data.columns import format_count
from ppl_compare.data.extrapolation import find_extrapolation
from ppl_compare.data.imputation import IMPUTATION_COUNT, find_blank_inputs
from ppl_compare.data.new_rows import parse_new_rows
from ppl_compare.data.options import ReadOptions
from ppl_compare.data.sources import is_array, read_source
from ppl_compare.data.stored_reading import restore_reading
from ppl_compare.errors import UserError, create_unknown_name_error
from ppl_compare.inference import registry
from ppl_compare.inference.base import Fit, Method
from ppl_compare.models.validation import check_indices
from ppl_compare.scores.held_out import probabilities
from ppl_compare.studies import source_columns
from ppl_compare.studies.compare import get_method_settings
from ppl_compare.studies.predictive import Predictive, summarize_predictive
from ppl_compare.studies.problem import Problem
from ppl_compare.studies.refit import get_refit
from ppl_compare.studies.restoration import restore_fit, restore_problem
from ppl_compare.studies.store import Run, add_label_columns, stack_target_tables

DEFAULT_LEVEL, MAX_LEVEL = 0.9, 0.9999


@dataclass(frozen=True)
class PredictOptions:
    """What to compute besides the mean and the two parts. All three need a numeric target."""

    level: float | None = None  # the probability of the central interval; None for DEFAULT_LEVEL
    above: float | None = None  # the threshold of `p_above`
    below: float | None = None  # the threshold of `p_below`

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
                raise UserError(f"--{name} must be a finite number, not {value!r}.")
        if self.level is not None and not 0 < self.level <= MAX_LEVEL:
            raise UserError(
                f"--level must be above 0 and at most {MAX_LEVEL}, such as 0.95, not {self.level}."
            )


def _resolve_method(run: Run, method: str | Method | None) -> tuple[str, Method | None]:
    """The stored label that `method` names, and the method itself unless that would execute unnamed code."""
    settings = {label: run.record["methods"][label].get("settings", {}) for label in run.fits}
    if method is None or method == "reference":
        method = run.record["reference"]["label"] or method or next(iter(settings))
    elif not isinstance(method, str) or (".py:" in method and (method not in settings or _has_file(method))):
        user_method = registry.method(method) if isinstance(method, str) else method
        # A dependency may have changed: `restore_fit` checks predictions, and a refit uses its new value.
        expected = {k: v for k, v in get_method_settings(user_method).items() if k != "dependency_hash"}
        for label, stored in settings.items():
            if "code_hash" in expected and expected.items() <= stored.items():
                return label, user_method
        raise UserError(f"{method} is not any method of this run: its hash differs, or its options do.")
    if method not in settings:
        raise create_unknown_name_error("method in this run:", method, settings)
    specification = run.info(method).get("specification") or method
    name = registry.split(specification)[0]
    is_registered = name in registry.METHODS or name in registry.find_installed_methods()
    return method, registry.method(specification) if is_registered else None


def _has_file(label: str) -> bool:
    return Path(registry.split(label)[0].rpartition(":")[0]).is_file()


def _load_fit(
    run: Run, label: str, method: Method | None, problem: Problem, refit: bool
) -> tuple[Problem, Fit, list[str]]:
    if not refit:
        fit, notes = restore_fit(run, label, problem, method), list(run.info(label)["notes"])
    elif method is None:
        raise UserError(f"To refit {label}, name its code: --method FILE.py:NAME.")
    else:
        problem, fit = get_refit(run, problem, label, method)
        notes = list(fit.notes)
    if (status := fit.details.get("status", "certified")) != "certified":
        notes.append(f"The status of {label} is {status}, so these predictions are not certified.")
    return problem, fit, notes


def _compute_columns(
    predictive: Predictive, classes: tuple[str, ...] | None, options: PredictOptions, y: np.ndarray | None
) -> dict[str, np.ndarray]:
    columns = predictive.compute_columns(classes, options.level)
    if options.above is not None:
        columns["p_above"] = predictive.compute_tail_probabilities(options.above)[1]
    if options.below is not None:
        columns["p_below"] = predictive.compute_tail_probabilities(options.below)[0]
    if y is not None:
        with np.errstate(all="ignore"):  # 0 replaces a blank, and may be outside the support
            log_density = predictive.compute_log_density(np.nan_to_num(y))
        columns["log_likelihood"] = np.where(np.isnan(y), np.nan, log_density)
    return columns


def _score_targets(table: pd.DataFrame, y: np.ndarray, level: float) -> tuple[dict[str, float], str]:
    """The scores at the rows where `y` is not NaN, and a description of them."""
    table, y = table[~np.isnan(y)], y[~np.isnan(y)]
    scores = {"row_count": len(y), "log_likelihood": float(table["log_likelihood"].mean())}
    if "mean" in table:
        scores["rmse"] = float(np.sqrt(np.mean((table["mean"].to_numpy() - y) ** 2)))
        scores["coverage"] = float(((table["lower"] <= y) & (y <= table["upper"])).mean())
        text = f"RMSE {scores['rmse']:.4g}; the {100 * level:g}% intervals cover {scores['coverage']:.1%}"
    else:
        scores["accuracy"] = float((probabilities(table).argmax(1) == y).mean())
        text = f"accuracy {scores['accuracy']:.1%}"
    return scores, f"{text}; log-likelihood {scores['log_likelihood']:.3f} a row"


def _count_training_copies(problem: Problem, x: np.ndarray, y: np.ndarray) -> int:
    train = problem.dataset.train
    training_rows = set(map(np.ndarray.tobytes, np.column_stack([train.x, train.y])))
    return sum(row.tobytes() in training_rows for row in np.column_stack([x, y]))


def _predict_target(
    problem: Problem,
    fit: Fit,
    x: np.ndarray,
    is_blank: np.ndarray,
    y: np.ndarray | None,
    options: PredictOptions,
) -> tuple[pd.DataFrame, dict[str, float] | None]:
    """One target's columns, and its scores if `y` is known."""
    encoder = problem.dataset.encoder

    def summarize(predictive: Predictive, rows: np.ndarray) -> dict[str, np.ndarray]:
        return _compute_columns(predictive, encoder.classes, options, None if y is None else y[rows])

    table = summarize_predictive(problem, fit, x, is_blank, summarize)
    if y is None:
        return table, None
    scores, text = _score_targets(table, y, options.level or DEFAULT_LEVEL)
    progress.log_message(
        f"Against {encoder.target!r} in {format_count(int(scores['row_count']), 'row')}: {text}."
    )
    if copy_count := _count_training_copies(problem, x, y):
        progress.log_message(
            f"The fit was trained on {copy_count:,} of them, so these scores are optimistic."
        )
    return table, scores


def predict(
    run: Run,
    source: object,
    method: str | Method | None,
    model: str | Callable | None,
    refit: bool,
    read: ReadOptions,
    options: PredictOptions | None = None,
) -> pd.DataFrame:
    """A row for each row of `source`, a path, data frame or array. See docs/predicting.md for the columns."""
    options, classes = options or PredictOptions(), run.dataset.encoder.classes
    if classes and (given := [name for name, value in vars(options).items() if value is not None]):
        raise UserError(
            f"--{given[0]} needs a numeric target, and {run.dataset.encoder.target!r} holds classes. "
            "The p_<class> columns have their probabilities."
        )
    label, config = _resolve_method(run, method)
    problem = restore_problem(run, model)
    encoder, read = restore_reading(run.dataset, run.record["settings"].get("read", {}), read)
    names = [column.name for column in encoder.columns]
    raw_table = read_source(source, read, names, names)
    frame, notes = parse_new_rows(encoder, raw_table, read)
    x, encoding_notes = encoder.encode(frame, is_imputed=True)
    notes += encoding_notes
    targets: dict[str, np.ndarray | None] = dict.fromkeys(encoder.target_names)
    for name in targets:
        try:
            targets[name] = source_columns.read_targets(
                replace(encoder, target=name, targets=()), raw_table, read
            )
        except UserError as error:  # predictions do not need the targets
            notes.append(f"The targets are not scored. {error}")
    is_blank = find_blank_inputs(encoder, frame)
    check_indices(problem.model, problem.scaling.inputs(np.where(is_blank, problem.dataset.train.x[0], x)))
    if blank_count := int(is_blank.any(1).sum()):
        notes.append(
            f"Blank cells in {format_count(blank_count, 'row')}: the spread over {IMPUTATION_COUNT} "
            "values from training rows counts as risk."
        )
    problem, fit, fit_notes = _load_fit(run, label, config, problem, refit)
    notes += fit_notes
    is_extrapolation = find_extrapolation(encoder, problem.dataset.train.x, x, is_blank)
    if outside_count := int(is_extrapolation.sum()):
        notes.append(
            f"Far outside the training rows: {format_count(outside_count, 'row')} (is_extrapolation)."
        )
    for note in notes:
        progress.log_message(note)
    tables, scores = {}, dict[str, object]()
    for view, (name, y) in zip(problem.target_problems, targets.items(), strict=True):
        table, target_scores = _predict_target(view, fit, x, is_blank, y, options)
        table = table.assign(is_extrapolation=is_extrapolation).reset_index(drop=True)
        tables[name] = add_label_columns(table, label, np.arange(len(x)))
        scores |= {name: target_scores} if target_scores else {}
    output = stack_target_tables(tables)
    rows, label_count = output["row"].to_numpy(), output.columns.get_loc("row") + 1
    if not is_array(source):
        is_frame = isinstance(source, pd.DataFrame)
        cells = source if is_frame else raw_table.frame.apply(source_columns.convert_exact_numbers)
        cells = source_columns.rename_clashes(cells, list(output)).iloc[rows].reset_index(drop=True)
        output = pd.concat([output.iloc[:, :label_count], cells, output.iloc[:, label_count:]], axis=1)
    if scores:
        output.attrs["scores"] = scores if encoder.targets else scores[encoder.target]
    if isinstance(source, pd.DataFrame):
        return output.set_axis(source.index[rows] if encoder.targets else source.index)
    return output
