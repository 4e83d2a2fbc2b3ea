"""The model checks, on the exact posterior of a linear model."""

import re

import numpy as np
import pytest
from scipy import stats

from ppl_compare.data.dataset import Dataset, Rows
from ppl_compare.data.encoder import Encoder
from ppl_compare.models.families import FAMILIES, Observation
from ppl_compare.models.options import ModelOptions
from ppl_compare.scores.importance import compute_psis_weights
from ppl_compare.scores.mixture import Mixture
from ppl_compare.studies.chain_diagnostics import LeaveOneOut
from ppl_compare.studies.model_checks import run_model_checks
from ppl_compare.studies.problem import Problem

ROW_COUNT, DRAW_COUNT = 200, 400


def find_failures(draw_targets, seed=0):
    """The messages of the failed checks, by name. The prior is flat in the weights and the log sd."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROW_COUNT, 3))
    y, design = draw_targets(x, rng), np.column_stack([np.ones(ROW_COUNT), x])
    weights, (squared_error,) = np.linalg.lstsq(design, y)[:2]
    sd = np.sqrt(squared_error / rng.chisquare(ROW_COUNT - 4, (DRAW_COUNT, 1)))
    loc = (
        weights + sd * rng.multivariate_normal(np.zeros(4), np.linalg.inv(design.T @ design), DRAW_COUNT)
    ) @ design.T
    log_densities, rows = stats.norm.logpdf(y, loc, sd), Rows(x, y, np.arange(ROW_COUNT))
    mixture = Mixture(FAMILIES["normal"], Observation(loc, sd))
    loo = LeaveOneOut(rows.index, mixture, log_densities, *compute_psis_weights(log_densities))
    problem = Problem.of(Dataset("table", rows, rows, Encoder.numeric("abc", "y")), ModelOptions(hidden=()))
    return {
        name: check["message"]
        for name, check in run_model_checks(problem, loo).items()
        if not check["passed"]
    }


@pytest.mark.parametrize(
    ("name", "draw_targets", "expected"),
    [
        (
            "varying_noise",
            lambda x, rng: rng.normal(x[:, 0], np.where(x[:, 1] < 0, 0.4, 1)),
            "'b'.*--noise input",
        ),
        ("tails_and_skew", lambda x, rng: 2 * x[:, 0] + rng.standard_t(2, len(x)), "--likelihood student-t"),
        ("tails_and_skew", lambda x, rng: x[:, 0] + rng.gamma(3, 0.5, len(x)), "skewed"),
        ("residual_structure", lambda x, rng: rng.normal(x[:, 0] + np.cos(2 * x[:, 2])), "'c'.*--hidden 50"),
        ("residual_structure", lambda x, rng: rng.normal(x[:, 0] + x[:, 1] * x[:, 2] / 2), "'b' and 'c'"),
        ("gain_over_mean", lambda x, rng: rng.normal(size=len(x)), "--target"),
        ("whole_number_density", lambda x, rng: rng.normal(x[:, 0]).round(), "--likelihood ordinal"),
    ],
)
def test_check_finds_its_misfit_and_names_a_remedy(name, draw_targets, expected):
    assert re.search(expected, find_failures(draw_targets)[name])


@pytest.mark.parametrize("run_count", [10, pytest.param(300, marks=pytest.mark.slow)])
def test_at_most_5_percent_of_runs_on_the_true_model_fail(run_count):
    runs = [
        find_failures(lambda x, rng: rng.normal(x @ rng.normal(size=3)), seed) for seed in range(run_count)
    ]
    failure_count = sum(map(bool, runs))
    assert failure_count <= (0.05 * run_count if run_count > 100 else stats.binom.ppf(0.95, run_count, 0.05))
