"""The certificate is given to chains that deserve it, and to no others."""

import jax
import numpy as np
import pytest

from ppl_compare import Data, Fit, Network, adapt, compare, method
from ppl_compare.backend.device import force_accelerator_path
from ppl_compare.inference.sampling.convergence import (
    check_convergence,
    compute_statistic,
    predict_monitored_values,
)

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (40, 1))
Y, GRID = rng.normal(np.sin(X[:, 0]), 0.3), np.linspace(-3, 3, 20)[:, None]
MODEL, DATA = adapt(Network((5,)), 1), Data.of(X, Y, GRID)


@pytest.fixture(scope="module")
def long_run():
    return method("reference:ess=3000").fit(MODEL, DATA, jax.random.key(0))


def status(weights):
    return check_convergence(*predict_monitored_values(Fit(MODEL, {"weights": weights}), GRID), 0.0).status


def z_scores(a, b):
    """Differences of mean and sd, in Monte Carlo errors, between arrays of (chain, draw, row)."""
    from arviz_stats.base import array_stats

    a, b = (np.moveaxis(np.asarray(f, float), 2, 0) for f in (a, b))
    return np.concatenate(
        [
            (moment(a, (1, 2)) - moment(b, (1, 2)))
            / np.hypot(*(array_stats.mcse(f, method=name) for f in (a, b)))
            for name, moment in (("mean", np.mean), ("sd", np.std))
        ]
    )


def test_chains_that_differ_by_a_permutation_of_units_are_certified(long_run):
    weights = long_run.draws["weights"].copy()
    parts = MODEL.split(weights)
    for chain in range(4):  # sorted, so that the weights themselves clearly disagree
        order = np.roll(np.argsort(parts["b_0"][chain], axis=1), chain, axis=1)
        for units in (parts["w_0"][chain, ..., 0], parts["b_0"][chain], parts["w_out"][chain, :, 0]):
            units[:] = np.take_along_axis(units, order, axis=1)
    assert compute_statistic(weights, "rhat").max() > 1.2
    assert status(weights) == "certified"


def test_a_chain_with_a_shifted_output_fails(long_run):
    weights = long_run.draws["weights"].copy()
    MODEL.split(weights)["b_out"][0] += 0.5
    assert status(weights) == "failed"


def test_a_slightly_shifted_chain_is_only_rough(long_run):
    weights = long_run.draws["weights"].copy()
    MODEL.split(weights)["b_out"][0] += 0.06
    assert status(weights) == "rough"


def test_a_stuck_chain_fails(long_run):
    weights = long_run.draws["weights"].copy()
    weights[0] = weights[0, 0]
    assert status(weights) == "failed"


def test_divergences_withhold_the_certificate(long_run):
    assert check_convergence(*predict_monitored_values(long_run, GRID), 0.011).status == "rough"


def test_a_run_starved_of_time_is_not_certified():
    assert (
        method("reference:seconds=0.001").fit(MODEL, DATA, jax.random.key(0)).details["status"] != "certified"
    )


def test_a_step_forced_far_too_large_fails_and_ranks_nothing():
    run = compare(X, Y, test=(GRID, GRID[:, 0]), methods="reference:step_size=50:seconds=3,map", hidden=5)
    assert run.record["reference"]["status"] == "failed"
    assert run.record["reference"]["reasons"]
    assert run.scores[["uncertainty_error", "risk_error", "mean_error"]].isna().all(axis=None)
    assert run.scores["log_likelihood"].notna().all()


@pytest.mark.slow
def test_each_of_ten_seeds_is_right_or_flagged(long_run):
    fits = [method("reference:seconds=20").fit(MODEL, DATA, jax.random.key(seed)) for seed in range(1, 11)]
    certified = [fit for fit in fits if fit.details["status"] == "certified"]
    assert len(certified) >= 8
    for fit in certified:
        assert (
            np.abs(
                z_scores(predict_monitored_values(fit, GRID)[0], predict_monitored_values(long_run, GRID)[0])
            ).max()
            < 4.5
        )


@pytest.mark.parametrize("peer", ["stock", pytest.param("tfp_nuts", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:There are not enough devices")
@pytest.mark.filterwarnings("ignore:shape requires ndarray:DeprecationWarning")  # raised inside TFP
def test_it_agrees_with_long_runs_of_other_libraries(long_run, peer, root, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    import sampler_peers

    f = getattr(sampler_peers, peer)(MODEL, jax.device_put(DATA), 0, draws=2500)
    assert np.abs(z_scores(f, predict_monitored_values(long_run, GRID)[0])).max() < 4


def test_the_batched_path_for_accelerators_gives_the_same_posterior(long_run):
    members = method("bootstrap:members=5").fit(MODEL, DATA, jax.random.key(0)).predict(GRID[5:15]).loc
    with force_accelerator_path():
        fit = method("reference:chains=6").fit(MODEL, DATA, jax.random.key(0))
        batched = method("bootstrap:members=5").fit(MODEL, DATA, jax.random.key(0)).predict(GRID[5:15]).loc
    assert fit.details["status"] == "certified"
    assert (
        np.abs(
            z_scores(predict_monitored_values(fit, GRID)[0], predict_monitored_values(long_run, GRID)[0])
        ).max()
        < 4
    )
    np.testing.assert_allclose(batched, members, atol=0.03)


def test_tiny_noise_turns_on_double_precision():
    x = np.random.default_rng(0).normal(size=(2000, 1))
    y = np.random.default_rng(1).normal(x[:, 0], 1e-6)
    fit = method("reference:seconds=30").fit(
        adapt(Network((), noise=1e-6), 1), Data.of(x, y), jax.random.key(0)
    )
    assert (fit.details["precision"], fit.details["status"]) == ("double", "certified")
    sd = fit.predict(np.zeros((1, 1))).loc.std()
    assert sd == pytest.approx(1e-6 / 2000**0.5, rel=4 / 800**0.5)
