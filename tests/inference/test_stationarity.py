"""Chains that share a trend get no status, and many stationary chains that do not mix are pooled."""

import numpy as np
import pytest
from scipy import signal, stats

from ppl_compare.inference.sampling.convergence import check_convergence
from ppl_compare.inference.sampling.stationarity import SIGNIFICANCE, is_drifting


def simulate_chains(rng, shape, correlation=0.0):
    """Stationary AR(1) series of variance 1 along axis 1."""
    noise = rng.normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


@pytest.mark.parametrize("chain_count", [2, 4, 16])
def test_false_alarms_stay_within_the_level(chain_count):
    rng = np.random.default_rng(0)
    alarm_count = sum(is_drifting(simulate_chains(rng, (chain_count, 200), 0.7)) for _ in range(1000))
    assert alarm_count <= stats.binom.ppf(0.999, 1000, SIGNIFICANCE)


@pytest.mark.parametrize("name", ["log density", "noise level"])
def test_shared_trend_fails_chains_that_agree(name):
    rng = np.random.default_rng(0)
    mean, noise, log_density = (rng.normal(size=(4, 500, *shape)) for shape in ((3,), (1,), ()))
    assert check_convergence(mean, noise, 0.0, log_density).status == "certified"
    series = log_density if name == "log density" else noise[..., 0]
    series += np.linspace(0, 0.6, 500)
    report = check_convergence(mean, noise, 0.0, log_density)
    assert report.status == "failed" and f"the {name} is still drifting" in report.reasons


@pytest.mark.parametrize(
    ("chain_count", "within_sd", "trend", "expected"),
    [(64, 1, 0, "pooled"), (8, 1, 0, "failed"), (64, 1, 0.5, "failed"), (256, 0.01, 0, "failed")],
)
def test_pooling_needs_many_stationary_chains_that_move(chain_count, within_sd, trend, expected):
    rng = np.random.default_rng(0)
    mean = rng.normal(size=(chain_count, 1, 4)) + within_sd * rng.normal(size=(chain_count, 40, 4))
    log_density = rng.normal(size=(chain_count, 40)) + np.linspace(0, trend, 40)
    report = check_convergence(mean, mean[..., :0], 0.0, log_density)
    assert report.rhat_95 > 1.2 and report.status == expected


def test_usable_draws_count_only_the_test_rows():
    rng = np.random.default_rng(0)
    mean = np.dstack([rng.normal(size=(4, 500, 3)), simulate_chains(rng, (4, 500, 3), 0.9)])
    report = check_convergence(mean, mean[..., :0], 0.0, test_share=0.5)
    assert report.usable_draws > 1400 and report.ess_5 < 200  # the exact ESS is 2,000 and 105
