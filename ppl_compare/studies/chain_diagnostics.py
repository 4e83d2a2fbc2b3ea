"""Optional diagnostics of Markov chains: BFMI, leave-one-out, model checks and dependence on the prior."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import numpy as np

from ppl_compare import progress
from ppl_compare.backend.compilation import jit_cached
from ppl_compare.inference.base import CHUNK_VALUES, Fit, get_output_count
from ppl_compare.models.adapter import Model
from ppl_compare.scores.importance import compute_loo, compute_psis_weights, prior_dependence
from ppl_compare.scores.mixture import Mixture
from ppl_compare.scores.parts import Parts
from ppl_compare.store.layout import Record
from ppl_compare.studies.model_checks import run_model_checks
from ppl_compare.studies.problem import Problem
from ppl_compare.studies.trees import thin_draws

LOO_ROWS, LOO_DRAWS, MIN_DRAWS = 1000, 1000, 400
MAX_LOO_VALUES = 4 * CHUNK_VALUES  # draws times rows times classes


class LeaveOneOut(NamedTuple):
    """PSIS at evenly spaced training rows, from thinned chains."""

    rows: np.ndarray  # (rows,): indices into the training rows
    mixture: Mixture
    log_densities: np.ndarray  # (draws, rows)
    log_weights: np.ndarray  # (draws, rows), normalized over draws
    pareto_k: np.ndarray  # (rows,)


def compute_leave_one_out(problem: Problem, fit: Fit) -> LeaveOneOut:
    train = problem.dataset.train
    fit = thin_draws(fit, slice(None, None, max(1, fit.shape[0] * fit.shape[1] // LOO_DRAWS)))
    max_row_count = max(MAX_LOO_VALUES // (fit.shape[0] * fit.shape[1] * get_output_count(fit.model)), 2)
    rows = np.linspace(0, len(train.y) - 1, min(LOO_ROWS, len(train.y), max_row_count)).astype(int)
    mixture = problem.mixture(fit, train.x[rows])
    log_densities = mixture.log_densities(train.y[rows])
    return LeaveOneOut(rows, mixture, log_densities, *compute_psis_weights(log_densities))


def _compute_width_scores(model: Model, weights: jax.Array, x: jax.Array) -> jax.Array:
    return jax.vmap(lambda draw: model.compute_width_score(draw, x))(weights)


def _compute_bfmi(fit: Fit) -> Record:
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        return {"bfmi": np.min(array_stats.bfmi(np.asarray(fit.stats["energy"], float)))}


def _compute_prior_dependence(problem: Problem, fit: Fit, parts: Parts) -> Record:
    weights = fit.draws["weights"].reshape(-1, fit.model.size)
    with jax.enable_x64(fit.is_double_precision):
        scores = np.asarray(jit_cached(_compute_width_scores, fit.model)(weights, problem.data.x[:2]), float)
    return {"prior_dependence": prior_dependence(parts, scores.reshape(fit.shape))} if np.ptp(scores) else {}


def compute_chain_diagnostics(problem: Problem, fit: Fit, parts: Parts, status: str) -> Record:
    """The diagnostics that apply. One that raises is reported and left out, so that the fit is kept."""
    get_loo = cache(lambda: compute_leave_one_out(problem, fit))
    diagnostics: dict[str, Callable[[], Record]] = {}
    if "energy" in fit.stats and fit.shape[1] > 1:
        diagnostics["bfmi"] = lambda: _compute_bfmi(fit)
    if fit.shape[0] * fit.shape[1] >= MIN_DRAWS and status != "failed":
        diagnostics["loo"] = lambda: compute_loo(
            get_loo().log_densities, (get_loo().log_weights, get_loo().pareto_k)
        )
        diagnostics["checks"] = lambda: {"checks": run_model_checks(problem, get_loo())}
        diagnostics["prior_dependence"] = lambda: _compute_prior_dependence(problem, fit, parts)
    results: Record = {}
    for name, compute in diagnostics.items():
        try:
            results |= compute()
        except Exception as error:
            results[f"{name}_error"] = f"{type(error).__name__}: {error}"
            progress.log_message(f"The diagnostic {name} failed and is left out. {results[f'{name}_error']}")
    return results
