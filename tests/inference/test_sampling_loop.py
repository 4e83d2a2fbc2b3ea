"""The contracts of the sampling loop: any BlackJAX kernel, draws fixed by the seed, state on the device."""

import time

import blackjax
import jax
import numpy as np
import pytest

from ppl_compare import Data, Network, adapt, method
from ppl_compare.backend import batch
from ppl_compare.backend.device import force_accelerator_path
from ppl_compare.inference.methods import reference
from ppl_compare.inference.sampling import loop
from ppl_compare.inference.sampling.convergence import check_convergence, compute_statistic
from ppl_compare.inference.sampling.kernels import persistent_hmc
from ppl_compare.studies.conformance import count_compilations
from ppl_compare.toolkit import Chains, tune

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 1))
Y = rng.normal(X[:, 0], 0.5)
MODEL, DATA, KEY = adapt(Network((), noise=0.5), 1), Data.of(X, Y), jax.random.key(0)
DESIGN = np.c_[X, np.ones(30)]
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN / 0.25 + np.eye(2))


def assert_is_posterior(weights):
    sd, ess = (
        np.sqrt(np.diag(COVARIANCE)),
        np.minimum(compute_statistic(weights, "bulk"), compute_statistic(weights, "sd")),
    )
    assert (ess > 200).all()
    np.testing.assert_array_less(
        np.abs(weights.mean((0, 1)) - COVARIANCE @ DESIGN.T @ Y / 0.25), 4 * sd / ess**0.5
    )
    np.testing.assert_array_less(np.abs(weights.std((0, 1)) / sd - 1), 4 / (2 * ess) ** 0.5)


def barker(logdensity_fn, parameters):
    return blackjax.barker(logdensity_fn, parameters.step_size)


def random_walk(logdensity_fn, parameters):
    return blackjax.normal_random_walk(logdensity_fn, parameters.step_size * np.ones(2))


@pytest.mark.parametrize("kernel", [barker, random_walk])
def test_blackjax_kernel_plugs_in_unchanged(kernel):
    chains = tune(Chains.start(kernel, MODEL, DATA, KEY, 4, target_acceptance=0.4), 1500)
    chains, draws = chains.run(500, thin=5)
    assert_is_posterior(chains.build_fit(draws).draws["weights"])


def test_chunking_and_interruption_change_no_draw(monkeypatch):
    chains = tune(Chains.start(persistent_hmc, MODEL, DATA, KEY, 2), 30)
    _, expected = chains.run(100, thin=3)
    monkeypatch.setattr(loop, "CHUNK_SECONDS", 0.0)
    chains, first = chains.run(37, thin=3)
    actual = loop.concatenate_draws(first, chains.run(63, thin=3)[1])
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def test_slow_machine_gets_the_same_reference(monkeypatch):
    x = np.random.default_rng(1).uniform(-2, 2, (30, 1))
    model, data = adapt(Network((3,)), 1), Data.of(x, np.sin(2 * x[:, 0]) + 0.1 * Y)
    plan_next_round, actions = reference.planning.plan_next_round, []

    def force_one_adaptation(summary, *arguments, **options):
        plan = plan_next_round(
            summary if actions else summary._replace(divergence_rate=0.1), *arguments, **options
        )
        actions.append(plan.action)
        return plan

    monkeypatch.setattr(reference.planning, "plan_next_round", force_one_adaptation)
    expected = method("reference:seconds=1000").fit(model, data, KEY)
    assert actions[0] == "adapt"
    actions.clear()
    # 700 of the 1,000 seconds pass as soon as the deadline is set.
    read_clock, offsets = time.perf_counter, iter([0.0])
    monkeypatch.setattr(
        loop, "time", type("Clock", (), {"perf_counter": lambda: read_clock() + next(offsets, 700)})
    )
    actual = method("reference:seconds=1000").fit(model, data, KEY)
    np.testing.assert_array_equal(actual.draws["weights"], expected.draws["weights"])


def test_batched_run_neither_uploads_its_state_nor_compiles_again(monkeypatch):
    with force_accelerator_path():
        chains = tune(Chains.start(persistent_hmc, MODEL, DATA, KEY, 6), 30)
        compilation_count, host_arrays = len(count_compilations()), []
        shard = batch._shard

        def record_uploads(items):
            host_arrays.extend(leaf for leaf in jax.tree.leaves(items) if not isinstance(leaf, jax.Array))
            return shard(items)

        monkeypatch.setattr(batch, "_shard", record_uploads)
        _, draws = chains.run(5 * loop.CHUNK_DRAWS, thin=2)
    assert not host_arrays and len(count_compilations()) == compilation_count
    assert_is_posterior(draws.weights)


def test_batched_nuts_gives_the_posterior():
    with force_accelerator_path():
        assert_is_posterior(method("nuts:warmup=60").fit(MODEL, DATA, KEY).draws["weights"])


def test_reference_certifies_with_more_than_300_chains():
    with force_accelerator_path():
        fit = method("reference:chains=400:seconds=60").fit(MODEL, Data.of(X, Y, X[:4]), KEY)
    assert fit.details["status"] == "certified"
    assert_is_posterior(fit.draws["weights"])


@pytest.mark.parametrize("chain_count", [16, 17, 64])
def test_two_groups_of_chains_are_found_in_any_order(chain_count):
    rng = np.random.default_rng(chain_count)
    draws = rng.normal(size=(chain_count, 200, 5))
    draws[rng.permutation(chain_count)[: chain_count // 2]] += 0.7
    report = check_convergence(draws, draws[..., :0], 0.0)
    assert report.rhat_95 < 1.2 and report.status in ("pooled", "failed")
    assert check_convergence(rng.normal(size=draws.shape), draws[..., :0], 0.02).status == "rough"
