import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import signal, special, stats

from ppl_compare import adapt, compare
from ppl_compare.scores.importance import compute_loo, prior_dependence
from ppl_compare.scores.parts import Parts
from ppl_compare.studies import chain_diagnostics

# Each prior as NumPyro and as SciPy define it, the latter with a factor on its width.
PRIORS = {
    "normal": (lambda: dist.Normal(0.5, 0.4), lambda width: stats.norm(0.5, 0.4 * width)),
    "laplace": (lambda: dist.Laplace(0, 0.4), lambda width: stats.laplace(0, 0.4 * width)),
    "student-t": (lambda: dist.StudentT(3, 0, 0.4), lambda width: stats.t(3, 0, 0.4 * width)),
    "gamma": (lambda: dist.Gamma(3, 5), lambda width: stats.gamma(3, scale=width / 5)),
}


@pytest.mark.parametrize("prior", PRIORS)
def test_prior_dependence_matches_refits_by_quadrature(prior):
    def model(x, y=None):
        sample("y", dist.Normal(sample("level", PRIORS[prior][0]()) * x[:, 0]), obs=y)

    def compute_posterior(width):
        return special.softmax(PRIORS[prior][1](width).logpdf(grid) + stats.norm(0.3, 1).logpdf(grid))

    def compute_log_sd(width):
        return np.log(np.cov(grid, aweights=compute_posterior(width), ddof=0)) / 2

    grid, adapted = np.linspace(-8, 8, 40_000), adapt(model, 1)
    expected = (compute_log_sd(np.exp(0.01)) - compute_log_sd(np.exp(-0.01))) / 0.02
    levels = np.random.default_rng(0).choice(grid, (100_000, 1), p=compute_posterior(1))
    weights = np.log(levels) if prior == "gamma" else levels
    scores = jax.vmap(lambda draw: adapted.compute_width_score(draw, np.ones((2, 1))))(weights)
    actual = prior_dependence(Parts(levels, np.ones_like(levels)), np.asarray(scores, float).reshape(4, -1))
    assert actual["uncertainty_se"] < 0.05 * expected
    assert actual["uncertainty"] == pytest.approx(expected, abs=4 * actual["uncertainty_se"])


def test_prior_dependence_error_covers_autocorrelated_chains():
    rng, errors = np.random.default_rng(0), []
    for _ in range(100):
        # The posterior is a standard normal prior on 50 weights, so every sd follows its width exactly.
        weights = signal.lfilter([0.19**0.5], [1, -0.9], rng.normal(size=(4, 1100, 50)), axis=1)[:, 100:]
        f = weights.reshape(-1, 50)[:, :3]
        result = prior_dependence(Parts(f, np.ones((4000, 1))), (weights**2).sum(-1))
        errors.append((result["uncertainty"] - 1) / result["uncertainty_se"])
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(1, abs=4 / 200**0.5)


def test_loo_handles_a_constant_row_and_limits_k_by_draw_count():
    densities = np.c_[np.full(400, -1.5), np.random.default_rng(0).normal(-1, 0.01, 400)]
    result = compute_loo(densities)
    assert result["loo_log_likelihood"] == pytest.approx(-1.25, abs=4 * 0.005 / 400**0.5)
    assert result["pareto_k_limit"] == pytest.approx(0.6157, abs=1e-4)
    assert result["pareto_k_high"] == 0


def test_failing_diagnostic_keeps_the_fit_and_the_other_diagnostics(monkeypatch):
    def fail(log_densities, psis):
        raise ValueError("All tail values are the same")

    monkeypatch.setattr(chain_diagnostics, "compute_loo", fail)
    x = np.random.default_rng(0).normal(size=(40, 2))
    reference = compare(x[:, :1], x.sum(1), hidden=0, methods="reference").record["reference"]
    assert reference["status"] == "certified"
    assert "All tail values" in reference["loo_error"] and "prior_dependence" in reference
    # An sd from 400 usable draws has a relative standard error of 0.035.
    for name in ("monte_carlo_error", "extrapolation_monte_carlo_error"):
        assert 0 < reference[name]["uncertainty"] < 4 * 0.035


def test_loo_keeps_double_precision():
    def model(x, y=None):
        sample("y", dist.Normal(1e9 + sample("level", dist.Normal(0, 10)) * x[:, 0]), obs=y)

    y = np.random.default_rng(0).normal(size=30)
    run = compare(
        np.ones((30, 1)), 1e9 + y, test=(np.ones((2, 1)), 1e9 + y[:2]), model=model, methods="reference"
    )
    variance = 1 / (29 + 0.01)
    expected = stats.norm(variance * (y.sum() - y), np.sqrt(1 + variance)).logpdf(y).mean()
    assert run.record["reference"]["loo_log_likelihood"] == pytest.approx(
        expected, abs=4 * variance / 400**0.5
    )
