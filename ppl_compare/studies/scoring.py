"""The table of scores for the fits of one data set."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.tasks import TASKS, Curve
from ppl_compare.inference.registry import is_reference
from ppl_compare.inference.sampling.convergence import (
    STATUS_ORDER,
    check_convergence,
    select_monitored_values,
)
from ppl_compare.scores import held_out, monte_carlo
from ppl_compare.scores.fidelity import FidelityBaseline, compute_row_fidelity
from ppl_compare.scores.intervals import compute_held_out_scores
from ppl_compare.scores.parts import Parts
from ppl_compare.scores.ranking import LossEstimate, Variance, get_best_labels, rank_methods
from ppl_compare.scores.registry import RANKED_SCORES, SCORES
from ppl_compare.scores.summaries import RowSummary, summarize_rows
from ppl_compare.store.layout import Record
from ppl_compare.studies.trees import get_info, get_parts, get_table

SCORED_STATUSES = STATUS_ORDER[:-1]  # those of a reference that gives fidelity scores
SUFFIXES: tuple[str, ...] = ("_low", "_high", "_floor", "_mc_se", "_mc_bias", "_reference_error")
SUFFIXES += ("_gap", "_gap_half_width", "_verdict")
COST_COLUMNS = ("seconds", "warm_seconds", "gradient_count", "prediction_seconds")

type Fits = Mapping[str, xr.DataTree]  # by label


class Baseline(NamedTuple):
    """The reference that fidelity is measured against."""

    label: str
    stored_draws: FidelityBaseline  # at the test rows that every fit stores
    all_rows: RowSummary  # at every test row
    monte_carlo_errors: dict[str, float]  # its own error bound by ranked score; 0 if it states none
    extrapolation_draws: FidelityBaseline | None
    extrapolation_x: np.ndarray | None  # (rows, inputs)


def select_reference(fits: Fits) -> Record:
    """The label and diagnostics of the first reference with the best status, or None for both."""
    references = [
        {"label": label} | get_info(tree)["details"] for label, tree in fits.items() if is_reference(label)
    ]
    absent = {"label": None, "status": None}
    return min(references, key=lambda reference: STATUS_ORDER.index(reference["status"]), default=absent)


def has_current_columns(scores: pd.DataFrame) -> bool:
    """False for a table from release 0.1, which has no ranking and an improper `joint_log_likelihood`."""
    return "is_best_prediction" in scores


def get_rowwise(rows: pd.DataFrame) -> RowSummary:
    if "mean" in rows:
        return RowSummary.create(*rows[["mean", "uncertainty_sd", "risk_sd", "f_sd"]].to_numpy().T)
    return RowSummary.create(
        held_out.probabilities(rows), *rows[["uncertainty", "risk", "f_sd"]].to_numpy().T
    )


def get_common_rows(fits: Fits, group: str = "posterior") -> slice:
    """The leading rows of `group` that every fit with that group stores."""
    return slice(min(tree[group].sizes["row"] for tree in fits.values() if group in tree.children))


def create_baseline(fits: Fits) -> Baseline | None:
    """None unless a reference has one of SCORED_STATUSES."""
    reference = select_reference(fits)
    if reference["status"] not in SCORED_STATUSES:
        return None
    tree = fits[reference["label"]]
    blocking = tree["posterior"].sizes["chain"], reference["status"] != "certified"
    stored_draws = FidelityBaseline(get_parts(tree).select(rows=get_common_rows(fits)), *blocking)
    extrapolation_draws = extrapolation_x = None
    if "extrapolation" in tree.children:
        rows = get_common_rows(fits, "extrapolation")
        parts = get_parts(tree, "extrapolation").select(rows=rows)
        extrapolation_draws = FidelityBaseline(parts, *blocking, groups=["extrapolation"])
        extrapolation_x = tree["extrapolation/x"].to_numpy()[rows]
    test_row_error = reference.get("monte_carlo_error") or {"uncertainty": 0.0}
    errors = {
        "uncertainty_error": test_row_error["uncertainty"],
        "extrapolation_uncertainty_error": (
            reference.get("extrapolation_monte_carlo_error") or test_row_error
        )["uncertainty"],
    }
    return Baseline(
        reference["label"],
        stored_draws,
        get_rowwise(get_table(tree, "test_rows")),
        {name: np.inf if error is None else error for name, error in errors.items()},  # JSON has no infinity
        extrapolation_draws,
        extrapolation_x,
    )


class _Comparison(NamedTuple):
    """A fit and the reference on one set of rows."""

    reference: FidelityBaseline
    parts: Parts  # the fit's draws at `reference.rows`
    method_rows: RowSummary  # these two may cover more rows than the draws
    reference_rows: RowSummary


def _list_comparisons(tree: xr.DataTree, baseline: Baseline | None) -> dict[str, _Comparison]:
    """By the name of the ranked score. Extrapolation rows count only if they equal the reference's."""
    if baseline is None:
        return {}
    reference, method_rows = baseline.stored_draws, get_rowwise(get_table(tree, "test_rows"))
    parts = get_parts(tree).select(rows=slice(len(reference.rows)))
    comparisons = {"uncertainty_error": _Comparison(reference, parts, method_rows, baseline.all_rows)}
    if (draws := baseline.extrapolation_draws) and "extrapolation" in tree.children:
        rows = slice(len(draws.rows))
        x, expected_x = tree["extrapolation/x"].to_numpy()[rows], np.asarray(baseline.extrapolation_x)
        if x.shape == expected_x.shape and (np.abs(x - expected_x) <= 1e-6 * np.ptp(x, axis=0)).all():
            parts = get_parts(tree, "extrapolation").select(rows=rows)
            summaries = summarize_rows(parts), summarize_rows(draws.parts)
            comparisons["extrapolation_uncertainty_error"] = _Comparison(draws, parts, *summaries)
    return comparisons


def _is_converged(tree: xr.DataTree) -> bool | None:
    """For chains, whether they are certified. Chains with no status are checked on their stored draws."""
    info, posterior = get_info(tree), tree["posterior"]
    details = info["details"]
    if "status" in details:
        return details["status"] == "certified"
    if not info["chains"]:
        return details.get("converged")
    parts, shape = get_parts(tree), (posterior.sizes["chain"], posterior.sizes["draw"])
    mean = select_monitored_values(parts.f, np.arange(parts.f.shape[1]), parts.f.shape[1])
    noise = mean[:, :0] if parts.variance is None else np.sqrt(parts.variance)
    mean, noise = (values.reshape(*shape, values.shape[1]) for values in (mean, noise))
    return check_convergence(mean, noise, details.get("divergences", 0.0)).status == "certified"


def _get_log_likelihood_changes(tree: xr.DataTree, y: np.ndarray) -> np.ndarray:
    """The stored jackknife changes. A fit stored without them is approximated with Gaussian noise."""
    if "jackknife" in tree.children:
        return tree["jackknife/log_likelihood"].to_numpy().ravel()
    parts = get_parts(tree)
    y = y[: parts.f.shape[1]]
    with np.errstate(all="ignore"):
        if parts.variance is None:
            log_densities = np.log(parts.f[:, np.arange(len(y)), y.astype(int)])
        else:
            log_densities = -((y - parts.f) ** 2 / parts.variance + np.log(parts.variance)) / 2
    return monte_carlo.compute_log_likelihood_changes(log_densities) / len(y)


def _score_held_out(dataset: Dataset, tree: xr.DataTree) -> dict[str, float]:
    rows = get_table(tree, "test_rows")
    inputs = {str(name): column.to_numpy() for name, column in rows.items()}
    if dataset.encoder.classes:
        inputs["probabilities"] = held_out.probabilities(rows)
    # Release 0.1 stored an improper score under another variable name, which is never read.
    batches = tree["test_batches"].data_vars.get("joint_log_likelihood", [np.nan])
    inputs["batch_log_likelihood"] = np.asarray(batches)
    if isinstance(task := TASKS.get(dataset.task or ""), Curve):
        parts = get_parts(tree)
        x = dataset.test.x[: parts.f.shape[1], 0]
        interval = np.quantile(parts.f, [0.05, 0.95], axis=0, method="weibull")  # unbiased for few draws
        inputs |= {"true_mean": task.mean(x), "true_sd": task.sd(x)}
        inputs |= {"f_interval": interval.T, "f_risk": parts.risk}
    return compute_held_out_scores(inputs)


def _score_fidelity(label: str, tree: xr.DataTree, baseline: Baseline | None, ess: float) -> dict[str, float]:
    scores = {
        score.name: np.nan
        for score in SCORES.values()
        if score.group != "held_out" and "probabilities" not in score.needs
    }
    chain_count = tree["posterior"].sizes["chain"] if get_info(tree)["chains"] else None
    for reference, parts, method_rows, reference_rows in _list_comparisons(tree, baseline).values():
        all_row_scores = compute_row_fidelity(method_rows, reference_rows, reference.groups)
        is_baseline = baseline and label == baseline.label
        scores |= reference.score(reference.parts if is_baseline else parts, chain_count, all_row_scores, ess)
    return scores


def estimate_losses(
    tree: xr.DataTree, y: np.ndarray, baseline: Baseline | None
) -> tuple[dict[str, LossEstimate], float]:
    """A fit's loss for each ranked score that it has, and the ESS of its draws. `y` has the test targets."""
    chain_count, draw_count = tree["posterior"].sizes["chain"], len(get_parts(tree).f)
    changes = [-_get_log_likelihood_changes(tree, y)]
    estimates = {"log_likelihood": LossEstimate(-get_table(tree, "test_rows")["log_likelihood"].to_numpy())}
    for name, (reference, parts, method_rows, reference_rows) in _list_comparisons(tree, baseline).items():
        with np.errstate(all="ignore"):
            log_ratios = np.log(method_rows.uncertainty / reference_rows.uncertainty)
        changes.append(monte_carlo.compute_uncertainty_error_changes(parts, log_ratios[reference.rows]))
        estimates[name] = LossEstimate(
            np.abs(log_ratios[reference_rows.uncertainty > 0]),
            floor=reference.compute_floors(draw_count)[name],
            reference_replicates=reference.compute_error_replicates(method_rows),
            reference_error=baseline.monte_carlo_errors[name] if baseline else 0.0,
        )
    ess = min(monte_carlo.estimate_effective_draws(series.reshape(chain_count, -1)) for series in changes)
    for (name, estimate), series in zip(estimates.items(), changes, strict=True):
        error = monte_carlo.estimate_monte_carlo_error(series, ess)
        estimates[name] = replace(
            estimate,
            monte_carlo_variance=Variance(error.standard_error**2, error.degrees_of_freedom),
            bias=error.bias,
            configuration=get_info(tree).get("configuration"),
            floor=estimate.floor * np.sqrt(draw_count / ess),
        )
    return estimates, ess


def score(dataset: Dataset, fits: Fits) -> pd.DataFrame:
    """One row per method. Fidelity stays empty unless the reference has one of SCORED_STATUSES."""
    baseline, rows = create_baseline(fits), []
    losses: dict[str, dict[str, LossEstimate]] = {ranked.name: {} for ranked in RANKED_SCORES}
    for label, tree in fits.items():
        info = get_info(tree)
        estimates, ess = estimate_losses(tree, dataset.test.y, None if is_reference(label) else baseline)
        costs = info | {"gradient_count": info["details"].get("gradients")}
        row = {"method": label} | {
            name: np.nan if costs.get(name) is None else costs[name] for name in COST_COLUMNS
        }
        row |= _score_held_out(dataset, tree) | _score_fidelity(label, tree, baseline, ess)
        row |= {"draws": len(get_parts(tree).f), "effective_draws": ess, "converged": _is_converged(tree)}
        row |= {
            "configuration": info.get("configuration") or np.nan,
            "is_other_model": info["kind"] == "external",
        }
        for name, estimate in estimates.items():
            row[f"{name}_mc_se"] = np.sqrt(estimate.monte_carlo_variance.value)
            row[f"{name}_mc_bias"] = SCORES[name].loss_sign * estimate.bias
            if estimate.reference_error:
                row[f"{name}_reference_error"] = estimate.reference_error
            if not is_reference(label):
                losses[name][label] = estimate
        rows.append(row)
    columns, block_count = {}, baseline.stored_draws.blocks if baseline else 2
    for ranked in RANKED_SCORES:
        ranking = rank_methods(losses[ranked.name], ranked.margin, block_count)
        columns[f"is_best_{ranked.purpose}"] = np.isin(list(fits), get_best_labels(ranking))
        ranking = ranking.reindex(list(fits)).fillna({"verdict": "unranked"})
        for column in ("gap", "gap_half_width", "verdict"):
            columns[f"{ranked.name}_{column}"] = ranking[column].to_numpy()
    table = pd.concat([pd.DataFrame(rows), pd.DataFrame(columns)], axis=1)
    return table[sorted(table, key=lambda name: name.endswith(SUFFIXES))]
