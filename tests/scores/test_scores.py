"""Scores against worked cases and independent libraries."""

import numpy as np
import pandas as pd
import pytest
import scoringrules
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from ppl_compare.models.families import FAMILIES, Observation
from ppl_compare.scores import held_out
from ppl_compare.scores.fidelity import FidelityBaseline, compare_summaries
from ppl_compare.scores.importance import compute_loo, prior_dependence
from ppl_compare.scores.intervals import compute_held_out_scores
from ppl_compare.scores.mixture import Mixture
from ppl_compare.scores.parts import Parts
from ppl_compare.scores.summaries import Summary
from ppl_compare.tfp import tfp


def mixture(loc, scale=None, df=None, family="normal"):
    return Mixture.in_units(FAMILIES[family], Observation(loc, scale, df))


def test_uncertainty_3_and_risk_4_give_a_total_of_5():
    both = mixture([[-3.0], [3.0]] * np.ones(1), np.full((2, 1), 4.0))
    assert (both.parts.uncertainty, both.parts.risk) == (3, 4)
    y = np.linspace(-40, 40, 4001)
    wide = mixture(both.seen.loc + 0 * y, both.seen.scale)
    density = np.exp(held_out.compute_row_scores(wide, y)["log_likelihood"])
    assert np.trapezoid(y**2 * density, y) ** 0.5 == pytest.approx(5)


def test_one_member_has_no_uncertainty():
    parts = mixture(np.array([[0.1]]), np.array([[2.0]])).parts
    assert (parts.uncertainty, parts.risk) == (0, 2)


def test_draws_are_scored_as_a_mixture_not_as_one_gaussian():
    both = mixture(np.array([[-3.0], [3.0]]), np.full((2, 1), 0.1))
    assert held_out.compute_row_scores(both, np.zeros(1))["log_likelihood"] == pytest.approx(
        stats.norm(3, 0.1).logpdf(0)
    )
    assert both.quantiles(0.05, 0.95)[:, 0] == pytest.approx(np.array([-1, 1]) * stats.norm(3, 0.1).ppf(0.9))


@pytest.mark.parametrize("family", ["normal", "laplace", "student-t", "poisson"])
def test_each_family_agrees_with_scipy(family):
    rng = np.random.default_rng(0)
    loc, scale, df = rng.uniform(2, 9, (30, 6)), rng.uniform(0.3, 2, (30, 6)), np.full((30, 1), 5.0)
    seen, each = {
        "normal": ((loc, scale), stats.norm(loc, scale)),
        "laplace": ((loc, scale), stats.laplace(loc, scale)),
        "student-t": ((loc, scale, df), stats.t(df, loc, scale)),
        "poisson": ((loc,), stats.poisson(loc)),
    }[family]
    ours, y, counts = mixture(*seen, family=family), np.arange(2.0, 8), family == "poisson"
    scores, upper = held_out.compute_row_scores(ours, y), ours.quantiles(0.95)[0]
    np.testing.assert_allclose(
        scores["log_likelihood"], np.log((each.pmf if counts else each.pdf)(y).mean(0))
    )
    np.testing.assert_allclose(ours.parts.risk, np.sqrt(each.var().mean(0)))
    assert (each.cdf(upper).mean(0) > 0.95 - 1e-5).all()
    assert (each.cdf(upper - 1e-3).mean(0) < 0.95).all()
    grid = np.arange(-40, 50, 0.01) + 0.005
    crps = sum((each.cdf(at).mean(0) - (at >= y)) ** 2 for at in grid[::5] + 0.02) * 0.05
    np.testing.assert_allclose(scores["crps"], crps, rtol=4 / 8192**0.5 if counts else 0.005)


def test_normal_mixtures_agree_with_scoringrules_and_tfp():
    rng = np.random.default_rng(1)
    loc, scale, y = rng.normal(size=(40, 9)), rng.uniform(0.2, 1, (40, 9)), rng.normal(size=9)
    scores, tfd = held_out.compute_row_scores(mixture(loc, scale), y), tfp().distributions
    np.testing.assert_allclose(scores["crps"], scoringrules.crps_mixnorm(y, loc.T, scale.T), rtol=0.003)
    theirs = tfd.MixtureSameFamily(
        tfd.Categorical(np.zeros(40, "f")), tfd.Normal(*np.float32([loc.T, scale.T]))
    )
    np.testing.assert_allclose(scores["log_likelihood"], theirs.log_prob(np.float32(y)), rtol=1e-4)
    np.testing.assert_allclose(scores["pit"], theirs.cdf(np.float32(y)), rtol=1e-4)


def test_class_scores_agree_with_scipy_and_tfp():
    rng = np.random.default_rng(2)
    logits, y = rng.normal(size=(20, 200, 3)) + 2 * rng.normal(size=(200, 3)), rng.integers(3, size=200)
    ours, p = mixture(logits, family="classes"), special.softmax(logits, -1)
    np.testing.assert_allclose(ours.parts.risk, stats.entropy(p, axis=-1).mean(0))
    np.testing.assert_allclose(ours.parts.uncertainty, stats.entropy(p, p.mean(0), axis=-1).mean(0))
    scores = compute_held_out_scores(
        {"probabilities": ours.parts.mean} | held_out.compute_row_scores(ours, y)
    )
    mean, labels = np.log(p.mean(0)).astype("f"), y.astype(np.int32)
    assert scores["brier"] == pytest.approx(1 + float(tfp().stats.brier_score(labels, mean).mean()), rel=1e-5)
    assert scores["ece"] == pytest.approx(
        float(tfp().stats.expected_calibration_error(10, mean, labels)), rel=1e-4
    )
    assert scores["log_likelihood"] == pytest.approx(mean[np.arange(200), y].mean(), rel=1e-5)


SD, NOISE = np.linspace(0.5, 2, 60), np.random.default_rng(0).uniform(0.5, 2, 60)


def exact(seed, draws, sd=SD):
    return Parts(np.random.default_rng(seed).normal(0, sd, (draws, 60)), np.tile(NOISE**2, (draws, 1)))


@pytest.fixture(scope="module")
def yardstick():
    return FidelityBaseline(exact(0, 4000), 4)


@pytest.mark.parametrize("draws", [10, 40, 400])
def test_an_exact_sampler_scores_at_its_floor(yardstick, draws):
    runs = pd.DataFrame([yardstick.score(exact(seed, draws), None) for seed in range(1, 11)])
    for name in ("uncertainty_error", "mean_error", "wasserstein", "joint_error"):
        # The runs share one reference, whose own error is 1/10 of theirs at most.
        allowed = 4 * runs[name].std() * (1 / 10 + 1 / 20 + draws / 4000) ** 0.5
        assert runs[name].mean() == pytest.approx(runs[f"{name}_floor"][0], abs=allowed)
    covered = runs["uncertainty_ratio_floor"].between(
        runs["uncertainty_ratio_low"], runs["uncertainty_ratio_high"]
    )
    assert covered.sum() >= 8


def test_intervals_of_few_draws_cover_the_truth():
    def draw_levels(seed, count):  # perfectly correlated rows, which do not average out the error
        return Parts(np.random.default_rng(seed).normal(size=(count, 1)) * SD[:5], np.ones((count, 1)))

    reference, trial_count = FidelityBaseline(draw_levels(0, 1000), 4), 40
    trials = [reference.score(draw_levels(seed, 3), None) for seed in range(1, trial_count + 1)]
    assert sum(trial["mean_error_low"] == 0 for trial in trials) >= stats.binom.ppf(0.01, trial_count, 0.95)


def test_fidelity_reads_as_defined(yardstick):
    true = yardstick.parts
    scores = yardstick.score(
        Parts(true.mean + 2 * (true.f - true.mean) + true.sd / 2, true.variance / 9), None
    )
    expected = {
        "uncertainty_ratio": 2,
        "uncertainty_error": np.log(2),
        "risk_ratio": 1 / 3,
        "mean_error": 0.5,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["joint_error"] == pytest.approx(0, abs=1e-5)
    assert yardstick.score(exact(1, 1), None)["uncertainty_error"] == np.inf
    confused = yardstick.score(exact(1, 4000, NOISE), None)
    assert confused["follows_risk"] > 0.98 > 0.4 > abs(confused["follows_uncertainty"])


def test_wasserstein_agrees_with_scipy():
    a, b = exact(1, 500), exact(2, 500, 2 * SD)
    theirs = np.mean([stats.wasserstein_distance(u, v) / v.std() for u, v in zip(a.f.T, b.f.T, strict=True)])
    assert compare_summaries(Summary(a), Summary(b), np.arange(60))["wasserstein"] == pytest.approx(theirs)


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(st.integers(0, 99), st.floats(1e-3, 1e4), st.floats(-1e4, 1e4))
def test_fidelity_has_no_units(seed, unit, shift):
    pair = exact(seed, 30), exact(seed + 100, 50)
    moved = [Parts(unit * p.f + shift, unit**2 * p.variance) for p in pair]
    before, after = (compare_summaries(*map(Summary, parts), np.arange(60)) for parts in (pair, moved))
    assert after == pytest.approx(before, rel=1e-3, abs=1e-6)


def test_loo_and_prior_dependence_match_a_conjugate_model():
    rng = np.random.default_rng(0)
    y, prior, noise = rng.normal(0, 3, 9), 1.0, 3.0
    level = rng.normal(y.sum() / noise**2 / 2, 2**-0.5, (40000, 1))
    variance = 1 / (1 / prior**2 + 8 / noise**2)
    left_out = stats.norm(variance * (y.sum() - y) / noise**2, np.sqrt(variance + noise**2)).logpdf(y)
    loo = compute_loo(stats.norm(level, noise).logpdf(y))
    assert loo["loo_log_likelihood"] == pytest.approx(left_out.mean(), abs=4 * 0.3 / 40000**0.5)
    assert loo["pareto_k_high"] == 0
    found = prior_dependence(Parts(level, np.full_like(level, noise**2)), level.reshape(4, -1) ** 2)
    # The prior gives half of the posterior's precision.
    assert found["uncertainty"] == pytest.approx(0.5, abs=4 * found["uncertainty_se"])
    assert found["risk"] == pytest.approx(0, abs=1e-9)
