"""Simulation-based calibration (Talts et al. 2018): on data from the prior, the truth's rank is uniform."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest
from scipy import stats

from ppl_compare import Data, Fit, Network, adapt, method
from ppl_compare.backend.threads import create_fit_executor

MODEL, AT = adapt(Network((3,)), 1), np.array([[-0.5], [1.0], [3.0]])
X = np.linspace(-2, 2, 15)[:, None]


@dataclass(frozen=True)
class Overcounted:
    """Wrong on purpose: it counts every row four times."""

    def fit(self, model, data, key):
        return method("hmc:warmup=60:draws=50").fit(model, data._replace(weight=4 * data.weight), key)


def smallest_p_value(sampler, count, model=MODEL):
    """Over three predictions and the noise level, for their ranks and for the ranks' distance from 1/2."""

    def ranks(seed):
        rng = np.random.default_rng(seed)
        true = Fit.of(model, model.prior_draws(rng, 1, X))
        seen = true.predict(X)
        fit = sampler.fit(model, Data.of(X, rng.normal(seen.loc, seen.scale), AT), jax.random.key(seed))
        draws, truth = (np.hstack(f.predict(AT)[:2]) for f in (fit, true))
        return ((draws < truth).sum(0) + rng.random(4)) / (len(draws) + 1)

    with create_fit_executor() as pool:
        found = np.array(list(pool.map(ranks, range(count))))
    return min(stats.kstest(u, "uniform").pvalue for u in np.hstack([found, np.abs(2 * found - 1)]).T)


def test_a_small_version():
    assert smallest_p_value(method("reference:seconds=2"), 50) > 0.01 / 8
    assert smallest_p_value(Overcounted(), 50) < 0.01 / 8


@pytest.mark.slow
@pytest.mark.parametrize("label", ["reference:seconds=2", "nuts:draws=200", "hmc:draws=200"])
def test_exact_samplers_are_calibrated(label):
    assert smallest_p_value(method(label), 200) > 0.01 / 8


@pytest.mark.slow
def test_double_precision_is_calibrated(monkeypatch):
    from ppl_compare.inference.sampling import adaptation

    monkeypatch.setattr(adaptation, "needs_double_precision", lambda chains: not chains.is_double)
    assert smallest_p_value(method("reference:seconds=2"), 200) > 0.01 / 8


@pytest.mark.slow
def test_a_wrong_sampler_is_not():
    assert smallest_p_value(Overcounted(), 200) < 1e-6


@pytest.mark.slow
def test_sheared_coordinates_are_calibrated(monkeypatch):
    from ppl_compare.inference.sampling import planning

    monkeypatch.setattr(planning, "MIN_SHEAR_WORK", 0)
    model, sampler = adapt(Network((14,)), 1), method("reference:seconds=2")
    assert sampler.fit(model, Data.of(X, X[:, 0] ** 2, AT), jax.random.key(0)).details["is_sheared"]
    assert smallest_p_value(sampler, 200, model) > 0.01 / 8
