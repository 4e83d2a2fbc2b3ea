"""Scores away from the training rows, and the reference's error, against a linear model's closed form."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample

from ppl_compare import Fit, compare
from ppl_compare.data.options import TableOptions
from ppl_compare.studies import scoring
from ppl_compare.studies.evaluation import evaluate
from ppl_compare.studies.problem import create_problem
from ppl_compare.studies.provenance import annotate_fit

DRAW_COUNT, SCORE = 1000, "extrapolation_uncertainty_error"
X = np.random.default_rng(0).uniform(-1, 1, (40, 1))
PRECISION = np.c_[X, np.ones(40)].T @ np.c_[X, np.ones(40)] + np.eye(2)


@dataclass(frozen=True)
class Gaussian:
    """The posterior covariance, with a factor on the slope's sd."""

    slope_factor: float = 1.0
    seed: int = 0

    @property
    def root(self):
        return np.diag([self.slope_factor, 1]) @ np.linalg.cholesky(np.linalg.inv(PRECISION))

    def fit(self, model, data, key):
        weights = np.random.default_rng(self.seed).normal(size=(4, DRAW_COUNT // 4, 2)) @ self.root.T
        return Fit(model, {"weights": weights}, details={"status": "certified", "gradients": 7})


@pytest.fixture(scope="module")
def problem():
    options = {"hidden": 0, "noise": 1.0, "standardize": False}
    return create_problem(X, TableOptions(), options, y=X[:, 0], test=(X / 20, X[:, 0]))


@pytest.fixture
def fits(problem):
    methods = {"reference": Gaussian(), "exact": Gaussian(seed=1), "flat": Gaussian(0.3, 2)}
    return {label: evaluate(problem, method, label, 0, lean=True) for label, method in methods.items()}


def compute_scores(problem, fits):
    return scoring.score(problem.dataset, fits).set_index("method")


def test_extrapolation_error_matches_the_closed_form_and_finds_what_test_rows_miss(problem, fits):
    scores, design = compute_scores(problem, fits), np.insert(fits["flat"]["extrapolation/x"].values, 1, 1, 1)
    sds = [np.linalg.norm(design @ Gaussian(factor).root, axis=1) for factor in (0.3, 1)]
    log_ratio_se = DRAW_COUNT**-0.5  # of two sds, each with a relative variance of 1 / (2 * DRAW_COUNT)
    flat, exact = scores.loc["flat"], scores.loc["exact"]
    assert flat[SCORE] == pytest.approx(np.abs(np.log(sds[0] / sds[1])).mean(), abs=3 * log_ratio_se)
    assert flat["uncertainty_error"] < 3 * log_ratio_se < flat[f"{SCORE}_low"] < flat[SCORE]
    assert flat[f"{SCORE}_verdict"] == "behind" and exact["is_best_extrapolation"]
    assert 0 < flat[f"{SCORE}_mc_se"] < log_ratio_se
    # The mean of a half-normal, estimated from 20 replicates.
    assert exact[f"{SCORE}_floor"] == pytest.approx(0.8 * log_ratio_se, rel=3 * 0.76 / 20**0.5)
    assert exact["gradient_count"] == 7


def test_a_fit_without_the_same_rows_has_no_extrapolation_score(problem, fits):
    del fits["exact"]["extrapolation"]
    fits["flat"]["extrapolation/x"] = fits["flat"]["extrapolation/x"] + 0.01
    scores = compute_scores(problem, fits).drop("reference")
    assert scores[SCORE].isna().all() and scores["uncertainty_error"].notna().all()
    assert not scores["is_best_extrapolation"].any()


@pytest.mark.parametrize(
    ("error", "verdict"), [(0.02, "behind"), (1.0, "unresolved"), (np.inf, "unresolved")]
)
def test_a_pooled_reference_ranks_only_gaps_wider_than_its_error(problem, fits, error, verdict):
    annotate_fit(fits["reference"], details={"status": "pooled", "monte_carlo_error": {"uncertainty": error}})
    flat = compute_scores(problem, fits).loc["flat"]
    assert flat[f"{SCORE}_verdict"] == verdict and flat[f"{SCORE}_gap_half_width"] >= error


def test_rows_outside_a_user_models_domain_are_left_out():
    def model(x, y=None):
        sample("y", dist.Normal(sample("slope", dist.Normal()) * jnp.sqrt(x[:, 0] + 1), 1), obs=y)

    class Prior:
        def fit(self, model, data, key):
            return Fit.of(model, np.random.default_rng(0).normal(size=(50, 1)))

    run = compare(pd.DataFrame({"x": X[:, 0], "y": X[:, 0]}), target="y", model=model, methods=[Prior()])
    x = run.fits["Prior"]["extrapolation/x"]
    assert x.min() >= -1 and x.max() > 1.2
