"""The reference's plan for its next round, with no sampler."""

import numpy as np
import pytest
from scipy import signal, stats

from ppl_compare.inference.sampling.convergence import MIN_DRAWS
from ppl_compare.inference.sampling.planning import (
    RoundSummary,
    plan_accelerator_chain_count,
    plan_next_round,
    plan_thinning,
)

CONVERGED = RoundSummary(
    draw_count=100,
    rhat=1.002,
    usable_draws=599.0,
    ess=599.0,
    divergence_rate=0.0,
    acceptance_rate=0.9,
    target_acceptance=0.9,
    budget_fraction=0.01,
)


@pytest.mark.parametrize(
    ("changes", "requested_ess", "expected"),
    [
        ({}, 400, ("check", 16, 0.9)),
        ({}, 1250, ("sample", 78, 0.9)),  # (1.25 * 1250 / 600) ** 0.6 times as long
        ({"ess": 149.0}, 100, ("sample", 106, 0.9)),  # the noise level needs an ESS of 400
        ({"rhat": 1.03}, 400, ("sample", 153, 0.9)),
        ({"rhat": float("inf")}, 400, ("sample", 301, 0.9)),
        ({"ess": 10.0}, 400, ("adapt", 200, 0.9)),
        ({"ess": 10.0, "budget_fraction": 0.2}, 400, ("sample", 301, 0.9)),
        ({"ess": 60.0, "budget_fraction": 0.1, "chain_count": 16}, 400, ("adapt", 200, 0.9)),
        ({"ess": 10.0, "target_acceptance": 0.9375}, 400, ("adapt", 200, 0.875)),
        ({"is_drifting": True}, 400, ("discard", 66, 0.9)),
        ({"acceptance_rate": 0.7}, 400, ("adapt", 100, 0.9)),
        ({"divergence_rate": 0.02}, 400, ("adapt", 100, 0.95)),
        ({"divergence_rate": 0.02, "budget_fraction": 0.5}, 400, ("check", 16, 0.9)),
    ],
)
def test_plan_follows_the_diagnostics(changes, requested_ess, expected):
    assert plan_next_round(CONVERGED._replace(**changes), requested_ess) == expected


def test_thinning_bounds_the_kept_draws():
    assert plan_thinning(1000, 500, chain_count=4, requested_ess=400) == (0, 500)
    assert plan_thinning(1000, 4000, chain_count=4, requested_ess=400) == (2, 1000)
    assert plan_thinning(1000, 4000, chain_count=4, requested_ess=4000) == (0, 4000)


@pytest.mark.parametrize("chain_count", [301, 1024])
def test_thinning_leaves_many_chains_enough_draws(chain_count):
    for kept_count in range(45):
        for new_count in range(MIN_DRAWS, 400):
            halvings, remaining = plan_thinning(kept_count, new_count, chain_count, 400)
            assert (kept_count >> halvings) + remaining >= MIN_DRAWS


def test_accelerator_gets_many_chains_only_where_they_save_time():
    small_table, long_table = 927 * 502, 41157 * 552
    assert plan_accelerator_chain_count(small_table, 20000) >= 128
    assert (
        plan_accelerator_chain_count(small_table, 400) == plan_accelerator_chain_count(long_table, 400) == 16
    )


def compute_split_rhat(draws):
    halves = draws[:, : draws.shape[1] // 2 * 2].reshape(8, -1, 3)
    return np.sqrt(1 - 1 / halves.shape[1] + halves.mean(1).var(0, ddof=1) / halves.var(1, ddof=1).mean(0))


def find_stopping_length(draws):
    """The length at which the plan certifies AR(1) chains with a known ESS, or None."""
    length = 100
    while length <= draws.shape[1]:
        rhat, ess = compute_split_rhat(draws[:, :length]).max(), 4 * length / 9
        plan = plan_next_round(
            CONVERGED._replace(draw_count=length, rhat=rhat, usable_draws=ess, ess=ess), 400
        )
        if plan.action == "check" and rhat <= 1.01:
            return length
        length += plan.draw_count
    return None


def test_repeated_looks_certify_a_shifted_chain_no_more_often_than_one_look():
    rng, repeated_count, single_counts = np.random.default_rng(0), 0, np.zeros(3)
    for _ in range(300):
        draws = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(4, 4000, 3)), axis=1)
        draws[0, :, 0] += 0.37  # R-hat tends to 1.015
        repeated_count += find_stopping_length(draws) is not None
        single_counts += [
            compute_split_rhat(draws[:, :length]).max() <= 1.01 for length in (1000, 2000, 4000)
        ]
    assert repeated_count <= stats.binom.ppf(0.99, 300, single_counts.max() / 300)
