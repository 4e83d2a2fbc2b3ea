"""Noise levels, stopping rules and hyperparameter choices, against known values."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample

from ppl_compare import Data, Network, NotApplicable, adapt, compare, method
from ppl_compare.inference.methods.dropout import choose_rate
from ppl_compare.inference.optimization.pilot import assign_folds
from ppl_compare.models import wide
from ppl_compare.models.network import ACTIVATIONS

rng = np.random.default_rng(0)
X = rng.normal(size=(100, 2))
Y = rng.normal(np.sin(2 * X[:, 0]), 0.1)
LIKELIHOODS = {
    "laplace": lambda mean, scale: dist.Laplace(mean, scale),
    "fixed df": lambda mean, scale: dist.StudentT(3.0, mean, scale),
    "learned df": lambda mean, scale: dist.StudentT(2 + sample("df", dist.Gamma(2, 0.5)), mean, scale),
}


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_given_noise_is_the_sd_of_any_likelihood(likelihood):
    def model(x, y=None):
        mean = sample("slope", dist.Normal()) * x[:, 0]
        sample("y", LIKELIHOODS[likelihood](mean, sample("scale", dist.HalfNormal())), obs=y)

    run = compare(X, Y, model=model, methods="map:noise=0.3")
    np.testing.assert_allclose(run.predictions["risk_sd"], 0.3, rtol=1e-5)


def test_short_last_window_does_not_count_as_convergence():
    arguments = adapt(Network((30,), noise=0.01), 2), Data.of(X, Y), jax.random.key(0)
    fit = method("map:steps=301").fit(*arguments)
    longer_fit = method("map:steps=600").fit(*arguments)
    assert fit.traces["loss"][0, -1] - longer_fit.traces["loss"][0, -1] > 1
    assert (fit.details["converged"], fit.details["steps"]) == (False, 301)


def test_largest_tied_drop_rate_is_chosen():
    noise = np.tile([-1.0, 1.0], 200)  # mean 0, standard error 0.05
    scores = {0.001: 0 * noise, 0.02: 0 * noise - 0.005, 0.1: noise - 0.08, 0.2: 0.1 * noise - 0.08}
    assert choose_rate(scores | {0.5: 100 * noise - 2}) == 0.1
    assert choose_rate({rate: scores[rate] for rate in (0.001, 0.02, 0.2)}) == 0.02


def test_equal_rows_share_a_fold():
    order = np.random.default_rng(1).permutation(np.repeat(np.arange(100), 4))
    folds = assign_folds(Data.of(X[order], Y[order]))
    assert (folds.sum(0) == 1).all() and (folds.sum(1) == 80).all()
    assert all(len(set(folds.argmax(0)[order == row])) == 1 for row in range(100))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("variance", [1.0, 80.0])
def test_activation_moments_match_quadrature(activation, variance):
    grid = np.linspace(-7, 7, 1401)
    weights = np.exp(-(grid**2) / 2) / np.exp(-(grid**2) / 2).sum()
    u, v = variance**0.5 * grid[:, None], (2 * variance) ** 0.5 * (0.96 * grid[:, None] + 0.28 * grid)
    expected = weights @ np.asarray(ACTIVATIONS[activation](u) * ACTIVATIONS[activation](v), float) @ weights
    actual = wide.MOMENTS[activation](*np.array([[0.96 * 2**0.5], [1], [2]]) * variance)
    assert actual == pytest.approx(expected, rel=2e-4 if activation == "gelu" else 3e-5)


def test_gp_draws_have_the_posterior_sd_under_a_wide_prior():
    network, new = Network((50,), "tanh", 0.1, prior_scale=5.0), rng.normal(size=(10, 2))
    cross = wide.covariance(network, X, new)
    explained = cross.T @ np.linalg.solve(wide.covariance(network, X, X) + 0.01 * np.eye(100), cross)
    expected = np.sqrt(np.diag(wide.covariance(network, new, new) - explained))
    draws = method("gp:draws=4000").fit(adapt(network, 2), Data.of(X, Y), jax.random.key(0)).predict(new).loc
    squares = (draws - draws.mean(0)) ** 2
    np.testing.assert_array_less(np.abs(squares.mean(0) - expected**2), 4 * squares.std(0) / 4000**0.5)


def test_gp_is_skipped_for_a_narrow_deep_network():
    with pytest.raises(NotApplicable, match="16 units"):
        method("gp").fit(adapt(Network((4, 4)), 2), Data.of(X, Y), jax.random.key(0))
