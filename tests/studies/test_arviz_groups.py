"""ArviZ on a stored fit, against the closed forms of a linear model with known noise."""

from dataclasses import dataclass

import arviz_stats as az
import numpy as np
import pytest
from scipy import stats

from ppl_compare import Fit, compare, load
from ppl_compare.studies import arviz_groups, trees
from ppl_compare.studies.evaluation import evaluate
from ppl_compare.studies.restoration import restore_problem

ROW_COUNT, DRAW_COUNT, NOISE_SD = 130, 1000, 30.0
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 1))
Y = np.random.default_rng(1).normal(500 + 50 * X[:, 0], NOISE_SD)


def solve_posterior(x, y, noise_sd):
    design = np.insert(x, 1, 1, axis=1)
    covariance = np.linalg.inv(design.T @ design / noise_sd**2 + np.eye(2))
    return design, covariance @ design.T @ y / noise_sd**2, covariance


@dataclass(frozen=True)
class Exact:
    def fit(self, model, data, key):
        _, mean, covariance = solve_posterior(data.x, data.y, NOISE_SD / data.unit)
        weights = np.random.default_rng(0).multivariate_normal(mean, covariance, (2, DRAW_COUNT // 2))
        return Fit(model, {"weights": weights})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("arviz") / "run"
    compare(X, Y, test=(X[:2], Y[:2]), hidden=0, noise=NOISE_SD, methods=[Exact()], out=directory)
    return load(directory)


def assert_elpd_is_exact(tree):
    y, noise_sd = stats.zscore(Y), NOISE_SD / Y.std()
    design, mean, covariance = solve_posterior(stats.zscore(X), y, noise_sd)
    leverages = np.einsum("ri,ij,rj->r", design, covariance, design) / noise_sd**2
    residuals = (y - design @ mean) / (1 - leverages)
    expected = stats.norm.logpdf(Y.std() * residuals, 0, NOISE_SD / np.sqrt(1 - leverages)).sum()
    # The total log-likelihood of two weights has an sd of 1, and the penalty p_loo one of 2.
    standard_error = np.sqrt(5 / tree["log_likelihood/y"][..., 0].size)
    assert az.loo(tree).elpd == pytest.approx(expected, abs=4 * standard_error)


def test_loo_is_the_closed_form_in_the_targets_units(run):
    assert_elpd_is_exact(run.fits["Exact"])


def test_the_prior_and_the_predictive_draws_are_the_models(run):
    tree = run.fits["Exact"]
    expected = stats.norm.logpdf(tree["posterior/b_out"][..., 0])
    np.testing.assert_allclose(tree["log_prior/b_out"], expected, rtol=1e-5)
    np.testing.assert_array_equal(tree["observed_data/y"], Y)
    residuals = tree["posterior_predictive/y"][..., :2].to_numpy() - tree["posterior/f"].to_numpy()
    assert stats.kstest(residuals.ravel() / NOISE_SD, "norm").pvalue > 0.01
    summary = az.psense_summary(tree, var_names="w_out").iloc[0]
    assert summary["prior"] < 0.05 < summary["likelihood"]


def test_a_long_table_loses_draws_or_the_group_but_never_rows(run, monkeypatch):
    problem = restore_problem(run)
    monkeypatch.setattr(arviz_groups, "MAX_LOG_LIKELIHOOD_VALUES", 600 * ROW_COUNT)
    tree = evaluate(problem, Exact(), "Exact", 0)
    fit = trees.restore_fit_from_tree(tree, problem.model)
    assert tree["log_likelihood/y"].shape == (2, 250, ROW_COUNT)
    assert_elpd_is_exact(tree)
    with pytest.raises(TypeError, match="log.prior"):
        az.psense_summary(tree, var_names="w_out")
    monkeypatch.setattr(arviz_groups, "MAX_LOG_LIKELIHOOD_VALUES", 300 * ROW_COUNT)
    assert arviz_groups.build_arviz_groups(problem, fit) == {}
    completed = arviz_groups.complete_arviz_groups(tree, problem, fit)
    assert all(completed[name].equals(run.fits["Exact"][name]) for name in ("log_likelihood", "log_prior"))
