"""Every method on a linear-Gaussian model, where its answer is known. Tolerances are 4 Monte Carlo errors."""

import itertools

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import optimize, special, stats

from ppl_compare import Data, Network, adapt, drop, method
from ppl_compare.inference.optimization.pilot import hold_noise
from ppl_compare.inference.sampling.convergence import compute_statistic

ROWS, SD, PRIOR = 12, 0.7, 0.6
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 2)) @ np.array([[1, 0.8], [0, 0.6]])
Y = rng.normal(X @ [1.0, -0.5] + 0.5, SD)
NEW = np.array([[0.0, 0], [1, 1], [2, -2], [-1, 0.5]])
MODEL, DATA = adapt(Network((), noise=SD, prior_scale=PRIOR), 2), Data.of(X, Y, NEW)

DESIGN, AT = (PRIOR * np.column_stack([x / 2**0.5, np.ones(len(x))]) for x in (X, NEW))
INFORMATION = DESIGN.T @ DESIGN / SD**2
COVARIANCE = np.linalg.inv(INFORMATION + np.eye(3))
MEAN = COVARIANCE @ DESIGN.T @ Y / SD**2


def draws(label, model=MODEL, data=DATA, x=NEW):
    fit = method(label).fit(model, data, jax.random.key(0))
    return fit, fit.predict(x).loc.astype(float)


def assert_normal(f, mean, covariance, ess=None, bias=0.0):
    sd, ess = np.sqrt(np.diag(AT @ covariance @ AT.T)), ess or (len(f), len(f))
    assert (np.abs(f.mean(0) - AT @ mean) / sd < 4 / np.sqrt(ess[0]) + bias).all()
    assert (np.abs(np.log(f.std(0) / sd)) < 4 / np.sqrt(2 * ess[1]) + bias).all()


@pytest.mark.parametrize(
    ("label", "bias"),
    [("reference:ess=3000", 0), ("nuts", 0), ("hmc", 0), ("mclmc", 0.02), ("sghmc:batch=6:draws=2000", 0.03)],
)
def test_samplers_give_the_posterior(label, bias):
    fit, f = draws(label)
    ess = [compute_statistic(f.reshape(*fit.shape, -1), kind) for kind in ("bulk", "sd")]
    assert np.min(ess) > 400
    assert_normal(f, MEAN, COVARIANCE, ess, bias)


@pytest.mark.parametrize("label", ["randomized-prior:members=1500", "laplace:draws=8000", "gp:draws=4000"])
def test_methods_that_are_exact_for_a_linear_model(label):
    assert_normal(draws(label)[1], MEAN, COVARIANCE)


def test_mean_field_vi_reaches_its_own_optimum_and_low_rank_vi_the_posterior():
    # A stochastic optimiser ends within a few percent of its optimum; the two optima differ by 50%.
    mean_field = np.diag(1 / np.diag(INFORMATION + np.eye(3)))
    assert_normal(draws("vi:draws=8000")[1], MEAN, mean_field, bias=0.04)
    assert_normal(draws("vi-lowrank:draws=8000")[1], MEAN, COVARIANCE, bias=0.04)
    with pytest.raises(AssertionError):
        assert_normal(draws("vi:draws=8000")[1], MEAN, COVARIANCE, bias=0.04)


def test_label_noise_alone_is_too_narrow():
    assert_normal(draws("smoothed:members=1500")[1], MEAN, COVARIANCE @ INFORMATION @ COVARIANCE)


@pytest.mark.parametrize("label", ["ensemble", "map"])
def test_unperturbed_members_are_all_the_mode(label):
    np.testing.assert_allclose(draws(label)[1] - AT @ MEAN, 0, atol=2e-3)


def level(x, y=None):
    numpyro.sample("y", dist.Normal(numpyro.sample("level", dist.Normal(0, 1000)), SD), obs=y)


@pytest.mark.parametrize(
    ("label", "variance"),
    [
        ("smoothed", SD**2 / ROWS),
        ("smoothed:smoothing=0.25", 0.25 / ROWS),
        ("bootstrap", Y.var() / ROWS),
        ("bayesian-bootstrap", Y.var() / (ROWS + 1)),
        ("smoothed-bootstrap", (Y.var() + SD**2) / ROWS),
    ],
)
def test_each_ensemble_has_its_variance_for_a_mean(label, variance):
    f = draws(f"{label}:members=3000", adapt(level, 2))[1][:, 0]
    assert f.mean() == pytest.approx(Y.mean(), abs=4 * np.sqrt(variance / 3000))
    assert f.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / 3000))


def units(x, y=None):
    w = numpyro.sample("w", dist.Normal(0, 1000).expand((6,)).to_event())
    numpyro.sample("y", dist.Normal(drop(w * np.ones((len(x), 1))).sum(1), SD), obs=y)


@pytest.mark.parametrize("rows", [20, 200])
def test_dropout_matches_osbands_linear_example_whatever_the_rows(rows):
    y = 2 + np.resize([-1.0, 1.0], rows)
    f = draws("dropout:rate=0.3:draws=20000", adapt(units, 2), Data.of(np.zeros((rows, 2)), y))[1]
    assert (f == f[:, :1]).all()  # one mask for all rows
    # The exact figures for K = 6, p = 0.3 and a mean of 2. The paper's would be 2 and 0.1429.
    assert f.mean() == pytest.approx(1.8667, abs=0.02 + 4 * 0.5 / 20000**0.5)
    assert f[:, 0].var() == pytest.approx(0.2489, rel=0.02 + 4 * (2 / 20000) ** 0.5)


def shrunk_units(x, y=None):
    w = numpyro.sample("w", dist.Normal(0, 0.1).expand((6,)).to_event())
    sd = numpyro.sample("sd", dist.HalfNormal(1))
    numpyro.sample("y", dist.Normal(drop(w * np.ones((len(x), 1))).sum(1), sd), obs=y)


@pytest.mark.parametrize("tau", [0.25, 0.04])
def test_tau_is_the_noise_precision_in_the_targets_units(tau):
    data, variance = Data.of(np.zeros((20, 2)), np.full(20, 2.0), unit=4), 1 / (16 * tau)
    fit, f = draws(f"dropout:rate=0.3:tau={tau}:draws=20000", adapt(shrunk_units, 2), data)
    np.testing.assert_allclose(fit.predict(NEW).scale ** 2, variance, rtol=1e-6)
    # The minimum of 20 ((2 - 6 w)^2 + 6 w^2 0.3 / 0.7) / variance + 6 w^2 / 0.1^2. Adam adds up to 1%.
    expected = 6 * 2 / (6 + 0.3 / 0.7 + variance / (20 * 0.1**2))
    assert f.mean() == pytest.approx(expected, abs=0.01 * expected + 4 * f.std() / 20000**0.5)


def test_epochs_fix_the_step_count_at_a_constant_learning_rate():
    data = Data.of(np.zeros((20, 2)), np.full(20, 1e5))
    fit, _ = draws("dropout:rate=1e-9:epochs=7:batch=8:start_scale=1e-9", adapt(units, 2), data)
    # Under a constant gradient, each Adam step is the learning rate. A cosine decay would halve the sum.
    assert fit.details["steps"] == 7 * 3
    np.testing.assert_allclose(fit.draws["weights"][0, 0], 7 * 3 * 0.02, rtol=1e-4)


def test_joint_noise_is_the_mode_of_the_weights_and_the_log_sd():
    def solve_weights(sd):
        return np.linalg.solve(DESIGN.T @ DESIGN + sd**2 * np.eye(3), DESIGN.T @ Y)

    def compute_score(sd):  # in log sd: the likelihood, the half-normal prior and its Jacobian
        return np.sum((Y - DESIGN @ solve_weights(sd)) ** 2) / sd**2 - ROWS - sd**2 + 1

    sd = optimize.brentq(compute_score, 0.1, 3)
    fit, f = draws("map:noise=joint", adapt(Network((), prior_scale=PRIOR), 2))
    np.testing.assert_allclose(fit.predict(NEW).scale, sd, rtol=2e-3)
    np.testing.assert_allclose(f[0], AT @ solve_weights(sd), atol=2e-3)


@pytest.mark.parametrize("family", ["poisson", "bernoulli", "student-t"])
def test_laplace_has_the_mode_and_fisher_information_of_a_non_gaussian_likelihood(family):
    x, y = np.linspace(-1, 2, 8), np.array([0, 0, 1, 0, 1, 1, 1, 1]) * (1 if family == "bernoulli" else 3)
    create_distribution, log_likelihood, information, link = {
        "poisson": (
            lambda f: dist.Poisson(jax.numpy.exp(f)),
            lambda f: stats.poisson.logpmf(y, np.exp(f)),
            np.exp,
            np.log,
        ),
        "bernoulli": (
            lambda f: dist.Bernoulli(logits=f),
            lambda f: stats.bernoulli.logpmf(y, special.expit(f)),
            lambda f: special.expit(f) * special.expit(-f),
            np.diff,
        ),
        "student-t": (
            lambda f: dist.StudentT(3, f, 2),
            lambda f: stats.t.logpdf(y, 3, f, 2),
            lambda f: (3 + 1) / (3 + 3) / 2**2,
            np.asarray,
        ),
    }[family]

    def slope(x, y=None):
        numpyro.sample("y", create_distribution(numpyro.sample("w", dist.Normal(0, 2)) * x[:, 0]), obs=y)

    mode = optimize.minimize_scalar(lambda w: w**2 / 8 - log_likelihood(w * x).sum()).x
    sd = (np.sum(information(mode * x) * x**2) + 1 / 4) ** -0.5
    f = link(draws("laplace:draws=8000", adapt(slope, 1), Data.of(x[:, None], y), np.ones((1, 1)))[1])
    assert f.mean() == pytest.approx(mode, abs=4 * sd / 8000**0.5)
    assert f.std() == pytest.approx(sd, rel=4 / 16000**0.5)


@pytest.mark.parametrize(
    ("label", "budget", "bias"),
    [("randomized-prior:members=1500", 45_000, 0), ("vi-lowrank:draws=1500", 8000, 0.04)],
)
def test_updates_on_a_growing_buffer_reach_the_posterior(label, budget, bias):
    learner, buffer = method(label), DATA.take(np.arange(ROWS + 4) % ROWS)
    first, last = (buffer._replace(weight=1.0 * (np.arange(ROWS + 4) < count)) for count in (3, ROWS))
    state = learner.update(learner.init(MODEL, first, jax.random.key(0)), first, budget)
    fit = learner.build_fit(learner.update(state, last, budget), 1500, np.random.default_rng(0))
    assert_normal(fit.predict(NEW).loc.astype(float), MEAN, COVARIANCE, bias=bias)


def test_concrete_dropout_finds_the_rate_that_minimises_its_objective():
    from ppl_compare.inference.methods.concrete_dropout import TEMPERATURE

    y = 2 + np.resize([-1.0, 1.0], 20)
    model, data = adapt(units, 2), Data.of(np.zeros((20, 2)), y)
    # The objective is so flat that one fit's rate has an sd of 0.013, about a sixth of it.
    fits = [method("concrete-dropout").fit(model, data, jax.random.key(seed)) for seed in range(64)]
    rate = np.mean([fit.details["rates"][0] for fit in fits])
    p, u = np.linspace(0.002, 0.6, 600)[:, None], (np.arange(20000) + 0.5) / 20000
    kept = special.expit(-(special.logit(p) + special.logit(u)) / TEMPERATURE)
    ratio = kept.var(1) / (6 * kept.mean(1) ** 2)  # the least squared error is 4 ratio / (1 + ratio)
    objective = 20 * 4 * ratio / (1 + ratio) / (2 * SD**2) - 6 * stats.bernoulli(p[:, 0]).entropy()
    assert rate == pytest.approx(p[objective.argmin(), 0], rel=0.15)


def test_the_pilot_is_unbiased_where_fitted_residuals_are_far_too_small():
    model, found = adapt(Network((), prior_scale=3.0), 30), []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(80, 30))
        found.append(hold_noise(model, Data.of(x, rng.normal(x @ rng.normal(size=30) / 2, 0.5))).data.scale)
    # Fitted residuals would give 0.39, and held-out ones 0.7.
    assert np.mean(found) == pytest.approx(0.5, abs=4 * np.std(found) / 12**0.5)


@pytest.mark.parametrize("activation", ["tanh", "relu", "gelu"])
def test_the_wide_limit_is_the_networks_own_prior_covariance(activation):
    from ppl_compare import Fit
    from ppl_compare.models.wide import covariance

    network = Network((100,), activation, SD, 1.5)
    model = adapt(network, 2)
    f = Fit.of(model, np.random.default_rng(0).normal(size=(20000, model.size))).predict(NEW).loc
    for i, j in itertools.combinations_with_replacement(range(len(NEW)), 2):
        product = f[:, i].astype(float) * f[:, j]
        expected = covariance(network, NEW, NEW)[i, j]
        assert product.mean() == pytest.approx(expected, abs=4 * product.std() / 20000**0.5)


def test_gp_agrees_with_scikit_learn():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    from ppl_compare.models.wide import covariance

    network = Network((50,), "tanh", SD, 1.5)
    kernel = kernels.PairwiseKernel(metric=lambda a, b, gamma: covariance(network, a[None], b[None])[0, 0])
    mean, sd = GaussianProcessRegressor(kernel, alpha=SD**2, optimizer=None).fit(X, Y).predict(NEW, True)
    f = draws("gp:draws=4000", adapt(network, 2))[1]
    assert (np.abs(f.mean(0) - mean) < 4 * sd / 4000**0.5).all()
    np.testing.assert_allclose(f.std(0), sd, rtol=4 / 8000**0.5)


@pytest.mark.parametrize("label", ["reference:ess=3000", "gp:draws=3000"])
def test_an_unknown_noise_level_matches_quadrature(label):
    fit = method(label).fit(adapt(Network((), prior_scale=PRIOR), 2), DATA, jax.random.key(0))
    sds = np.linspace(0.05, 4, 800)
    evidence = [stats.multivariate_normal(cov=DESIGN @ DESIGN.T + s**2 * np.eye(ROWS)).logpdf(Y) for s in sds]
    weight, found = special.softmax(evidence - sds**2 / 2), fit.predict(NEW).scale
    ess = compute_statistic(found.reshape(*fit.shape, 1).repeat(1 + (fit.shape[0] == 1), 0), "bulk")[0] / 2
    assert found.mean() == pytest.approx(weight @ sds, abs=4 * found.std() / ess**0.5)


def test_the_pilot_does_not_take_yachts_fine_detail_for_noise(shared_data, monkeypatch):
    from ppl_compare.data.options import TableOptions
    from ppl_compare.studies.problem import create_problem

    monkeypatch.setenv("PPL_COMPARE_DATA", str(shared_data / "upstream"))
    problem = create_problem("uci:yacht", TableOptions(), {"noise": "constant"})
    # The posterior's noise is 0.007. The estimate has a second fixed point near 0.03.
    assert 0.007 / 2 < hold_noise(problem.model, problem.data).data.scale[0] < 0.007 * 2
