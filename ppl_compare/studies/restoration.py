"""Rebuild the problem of a stored run, checking the code that the user names for it."""

from collections.abc import Callable
from dataclasses import fields

import numpy as np

from ppl_compare import plugins
from ppl_compare.data.scaling import Scaling
from ppl_compare.errors import UserError
from ppl_compare.inference.base import Fit, Method
from ppl_compare.models.options import ModelOptions
from ppl_compare.studies import evaluation, trees
from ppl_compare.studies.problem import Problem, load_user_model
from ppl_compare.studies.store import Run

CHECKED_ROWS = 64
TOLERANCE = 0.01  # in predictive sds, which allows for rounding on another device


def restore_problem(run: Run, model: str | Callable | None = None) -> Problem:
    """The problem of a stored run. A user's own model must be named again, and must not have changed."""
    stored = run.record["model"]
    if "hash" not in stored and model is not None:
        raise UserError("This run used the built-in network, so --model does not apply.")
    if "hash" in stored:
        if model is None:
            raise UserError(f"This run used your own model. Name it again: --model {stored['model']}")
        if plugins.hash_code(load_user_model(model)) != stored["hash"]:
            raise UserError(f"{model} is not the code that this run was fitted with: its hash differs.")
    options = {item.name: stored[item.name] for item in fields(ModelOptions) if item.name in stored}
    options["model"] = model
    problem = Problem.of(run.dataset, ModelOptions(**options), Scaling(**run.record["scaling"]))
    if problem.model.size != stored["weights"]:
        raise UserError(
            f"The model has {problem.model.size:,} weights, and this run's had {stored['weights']:,}. "
            "Fit it again with `run`."
        )
    return problem


def restore_fit(run: Run, label: str, problem: Problem, method: Method | None) -> Fit:
    """A stored fit, which must reproduce its stored predictions at the first test rows.

    A hash of the source misses a changed global, closure or imported file. This check does not.
    """
    if run.info(label)["kind"] == "external" and method is not None:  # it stores no state
        fit = evaluation.fit_and_validate(problem, method, label, run.record["seed"])
    else:
        fit = trees.restore_fit_from_tree(run.fits[label], problem.model, method)
    for view in problem.target_problems:
        _check_predictions(run.select_target(view.dataset.encoder.target), label, view, fit)
    return fit


def _check_predictions(run: Run, label: str, problem: Problem, fit: Fit) -> None:
    mixture = problem.mixture(fit, run.dataset.test.x[:CHECKED_ROWS])
    parts, classes = mixture.parts, run.dataset.encoder.classes
    expected = run.rows(label).head(CHECKED_ROWS)
    names = [f"p_{name}" for name in classes] if classes else ["mean"]
    names += ["uncertainty", "risk"] if classes else ["uncertainty_sd", "risk_sd"]
    actual = np.column_stack([parts.mean, parts.uncertainty, parts.risk])
    # An infinite risk is no unit, and class probabilities have neither column.
    sds = np.nan_to_num(expected.filter(["uncertainty_sd", "risk_sd"]).to_numpy(), posinf=0)
    unit = sds.sum(1, keepdims=True) if sds.size else 0.1
    if not np.isclose(actual, expected[names], rtol=1e-5, atol=TOLERANCE * unit).all():
        raise UserError(
            f"{label} no longer reproduces its stored predictions, so its code, or a value that the model "
            "reads, has changed since the run. Restore that value, or give --refit."
        )
