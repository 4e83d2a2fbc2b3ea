"""Fit one method to a problem, and reduce the fit to what is stored and scored."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import partial

import jax
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from ppl_compare import plugins, progress
from ppl_compare.backend.device import get_cpu_count, is_double_precision
from ppl_compare.backend.timing import measure_time
from ppl_compare.data.dataset import Dataset
from ppl_compare.errors import NotApplicable
from ppl_compare.inference.base import ROWS, Fit, Method, get_chunk_size, get_output_count
from ppl_compare.inference.external import ExternalFit
from ppl_compare.inference.registry import format_specification
from ppl_compare.inference.sampling.convergence import check_fit
from ppl_compare.scores import held_out
from ppl_compare.scores.mixture import Mixture
from ppl_compare.scores.monte_carlo import compute_log_likelihood_changes
from ppl_compare.scores.parts import Parts
from ppl_compare.scores.reference_error import estimate_reference_error
from ppl_compare.scores.summaries import compute_function_sd
from ppl_compare.store.layout import Record
from ppl_compare.studies import trees
from ppl_compare.studies.arviz_groups import build_arviz_groups
from ppl_compare.studies.chain_diagnostics import compute_chain_diagnostics
from ppl_compare.studies.effects import build_effect_groups
from ppl_compare.studies.problem import STORED_ROWS, Problem, compute_digest, derive_key

STORED_VALUES = 2**24  # draws times rows times outputs in a stored `f`; beyond it, fewer rows are stored
MAX_DRAWN_WEIGHTS = 100_000_000  # draws times weights
MAX_DRAWN_OUTPUTS = 8_000_000  # draws times outputs, so that two rows fit in STORED_VALUES


def iterate_row_chunks(rows: int, draws: int, outputs: int = 1) -> Iterator[slice]:
    """Slices of rows at which all draws of all outputs take bounded memory."""
    size = get_chunk_size(draws * outputs)
    return (slice(start, start + size) for start in range(0, rows, size))


def predict(problem: Problem, fit: Fit, x: np.ndarray) -> pd.DataFrame:
    """The columns of `predictions.csv` at inputs in the table's units."""

    def at(rows: slice) -> pd.DataFrame:
        return pd.DataFrame(
            held_out.predictions(problem.mixture(fit, x[rows]), problem.dataset.encoder.classes)
        )

    tables = []
    with progress.create_bar(len(x), "rows") as bar, ThreadPoolExecutor(min(get_cpu_count(), 4)) as pool:
        for table in pool.map(
            at, iterate_row_chunks(len(x), fit.shape[0] * fit.shape[1], get_output_count(fit.model))
        ):
            tables.append(table)
            bar.update(len(table))
    return pd.concat(tables, ignore_index=True)


def build_test_groups(
    dataset: Dataset, mixture_at: Callable[[slice], Mixture], shape: tuple[int, ...]
) -> dict[str, xr.Dataset]:
    """Predictions and scores at every test row, and the draws themselves at the first ones."""
    test, classes, tables = dataset.test, dataset.encoder.classes, []
    draw_count, output_count = shape[0] * shape[1], len(classes or [None])
    stored_count = min(len(test.y), STORED_ROWS, max(STORED_VALUES // (draw_count * output_count), 2))
    f, variances = np.empty((draw_count, stored_count, *[output_count] * bool(classes))), []
    batch_indices = held_out.assign_batches(test.x[:STORED_ROWS])
    batch_densities, changes = np.zeros((batch_indices.max() + 1, draw_count)), np.zeros(draw_count)
    for rows in iterate_row_chunks(len(test.y), draw_count, output_count):
        mixture = mixture_at(rows)
        parts, densities = mixture.parts, mixture.log_densities(test.y[rows])
        columns = held_out.predictions(mixture, classes) | held_out.compute_row_scores(
            mixture, test.y[rows], densities
        )
        tables.append(pd.DataFrame(columns | {"f_sd": compute_function_sd(parts)}))
        changes += compute_log_likelihood_changes(densities) / len(test.y)
        for row_densities, batch_index in zip(densities.T, batch_indices[rows], strict=False):
            if batch_index >= 0:
                batch_densities[batch_index] += row_densities
        if rows.start < stored_count:
            stored = parts.select(rows=slice(stored_count - rows.start))
            f[:, rows] = stored.f
            variances += [] if stored.variance is None else [stored.variance]
    variance = None if classes else variances[0] if variances[0].shape[1] == 1 else np.hstack(variances)
    joint = [logsumexp(values) - np.log(draw_count) for values in batch_densities]
    return {
        "posterior": trees.build_posterior_group(Parts(f, variance), shape, test.index[:stored_count]),
        "test_rows": trees.build_table_group(pd.concat(tables)),
        "test_batches": xr.Dataset({"joint_log_likelihood": ("batch", joint)}),
        "jackknife": xr.Dataset({"log_likelihood": (trees.DRAW, changes.reshape(shape))}),
    }


def build_extrapolation_group(problem: Problem, fit: Fit) -> xr.Dataset:
    """The draws at the extrapolation rows. Empty if there are no such rows, or if predictions overflow."""
    x = problem.extrapolation_rows[
        : get_chunk_size(fit.shape[0] * fit.shape[1] * get_output_count(fit.model))
    ]
    if not len(x):
        return xr.Dataset()
    try:
        parts = problem.mixture(fit, x).parts
    except FloatingPointError:
        progress.log_message("Predictions beyond the training rows are not finite, so they are not scored.")
        return xr.Dataset()
    return trees.build_posterior_group(parts, fit.shape, np.arange(len(x))).assign(x=(("row", "input"), x))


def create_figure_grid(dataset: Dataset) -> np.ndarray | None:
    """Inputs at which to draw a curve over one input, or a map of classes over two."""
    x = np.vstack([dataset.train.x, dataset.test.x])
    low, high = x.min(0), x.max(0)
    if x.shape[1] == 1 and high > low:
        margin = 0.0 if dataset.task else 0.15
        return np.linspace(low - margin * (high - low), high + margin * (high - low), ROWS)
    if x.shape[1] == 2 and dataset.encoder.classes:
        axes = np.linspace(2 * low - high, 2 * high - low, 32).T
        return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    return None


def build_grid_group(problem: Problem, fit: Fit) -> xr.Dataset:
    """Predictions for the figures. A grid that leaves the domain of a user's model is clipped to the data."""
    if (grid := create_figure_grid(problem.dataset)) is None:
        return xr.Dataset()
    train_x = problem.dataset.train.x
    for x in (grid, grid.clip(train_x.min(0), train_x.max(0))):
        with suppress(FloatingPointError):
            inputs = {f"x{index}": column for index, column in enumerate(x.T)}
            return trees.build_table_group(predict(problem, fit, x).assign(**inputs))
    return xr.Dataset()


def check_memory_limits(problem: Problem, method: Method) -> None:
    """Refuse a method whose options ask for more draws than the limits allow."""

    def get_count(name: str) -> int:
        return value if isinstance(value := getattr(method, name, None), int) else 0

    draw_count = get_count("draws") * max(get_count("chains"), 1) or get_count("members") or get_count("ess")
    for size, noun, limit in (
        (problem.model.size, "weights", MAX_DRAWN_WEIGHTS),
        (get_output_count(problem.model), "outputs", MAX_DRAWN_OUTPUTS),
    ):
        if draw_count * size > limit:
            raise NotApplicable(
                f"{draw_count:,} draws of {size:,} {noun} exceed the limit of {limit:,} values. "
                f"Use at most {limit // size:,} draws, or a smaller model."
            )


def fit_and_validate(problem: Problem, method: Method, label: str, seed: int, **fit_options: object) -> Fit:
    check_memory_limits(problem, method)
    is_double = problem.needs_double_precision or is_double_precision()
    with progress.label_progress(label), jax.enable_x64(is_double):
        fit = method.fit(problem.model, problem.data, derive_key(seed, label), **fit_options)
    if not isinstance(fit, Fit):
        raise TypeError(f"fit() must return a ppl_compare.Fit, not {type(fit).__name__}.")
    if not isinstance(fit, ExternalFit) and np.shape(fit.draws["weights"])[2:] != (problem.model.size,):
        raise ValueError(f"The weights must have shape (chain, draw, {problem.model.size}).")
    return replace(fit, details={**fit.details, "precision": "double"}) if is_double else fit


def identify_configuration(method: Method) -> str | None:
    """A name that is equal for copies of one method with the same options. None if options are opaque."""
    if not is_dataclass(method) or plugins.ADDRESS.search(repr(method)):
        return None
    code = plugins.is_builtin(method) or plugins.hash_dependencies(method)
    return f"{type(method).__name__}-{compute_digest(repr(method), code)[:8]}"


def _complete_target_groups(
    problem: Problem, fit: Fit, groups: dict[str, xr.Dataset], status: str, lean: bool
) -> tuple[dict[str, xr.Dataset], Record]:
    """One target's test `groups` with its other groups, and the details that are specific to it."""
    groups, details = groups | {"extrapolation": build_extrapolation_group(problem, fit)}, {}
    if fit.stats:
        tree = trees.build_tree(groups, {})
        for group, prefix in (("posterior", ""), ("extrapolation", "extrapolation_")):
            if group in tree.children:
                error = estimate_reference_error(trees.get_parts(tree, group), fit.shape[0])
                details[f"{prefix}monte_carlo_error"] = error
        if not lean:
            details |= compute_chain_diagnostics(problem, fit, trees.get_parts(tree), status)
    if not lean:
        if problem.target_index is None:
            state = trees.build_fit_groups(fit)
            groups |= state | {"posterior": groups["posterior"].merge(state["posterior"])}
        groups |= {"grid": build_grid_group(problem, fit)} | build_effect_groups(problem, fit)
        with suppress(FloatingPointError):  # ArviZ then reports the missing groups
            groups |= build_arviz_groups(problem, fit)
    return groups, details


def evaluate(
    problem: Problem, method: Method, label: str, seed: int, lean: bool = False, **fit_options: object
) -> xr.DataTree:
    """Fit a method and predict at the test rows. A `lean` tree has only what the scores need."""
    views, prediction_seconds = problem.target_problems, list[float]()

    def predict_test_rows(view: Problem, rows: slice) -> Mixture:
        with measure_time() as prediction_time:
            mixture = view.mixture(fit, view.dataset.test.x[rows])
        prediction_seconds.append(prediction_time.warm_seconds)
        return mixture

    with measure_time() as total_time:
        with measure_time() as fit_time:
            fit = fit_and_validate(problem, method, label, seed, **fit_options)
        test_groups = [
            build_test_groups(view.dataset, partial(predict_test_rows, view), fit.shape) for view in views
        ]
    details = dict(fit.details)
    info = {
        "label": label,
        "kind": trees.get_fit_kind(fit),
        "chains": bool(fit.stats),
        "configuration": identify_configuration(method),
        "specification": format_specification(method),
        "seconds": total_time.seconds + details.pop("reused_seconds", 0.0),
        "warm_seconds": fit_time.warm_seconds + details.pop("reused_warm_seconds", 0.0),
        "prediction_seconds": sum(prediction_seconds) / len(views),  # each pass predicts all targets
        "details": details,
        "notes": fit.notes,
    }
    if fit.stats and "status" not in details:
        details |= check_fit(fit, problem.data).details()
    targets = [
        _complete_target_groups(view, fit, groups, details.get("status", ""), lean)
        for view, groups in zip(views, test_groups, strict=True)
    ]
    if len(targets) > 1:
        return trees.build_multi_target_tree(trees.build_fit_groups(fit), targets, info)
    groups, target_details = targets[0]
    return trees.build_tree(groups, info | {"details": details | target_details})
