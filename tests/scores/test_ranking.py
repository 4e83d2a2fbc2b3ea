import numpy as np
import pytest
from scipy import special, stats

from ppl_compare.scores import monte_carlo
from ppl_compare.scores.parts import Parts
from ppl_compare.scores.ranking import LossEstimate, Variance, get_best_labels, rank_methods

UNIT_LOSSES = np.array([0.0, 10, 20, 30])


def rank_losses(losses, margin=0.1):
    return rank_methods({label: LossEstimate(np.asarray(v, float)) for label, v in losses.items()}, margin)


def get_verdicts(losses):
    return dict(rank_losses(losses)["verdict"])


def test_the_interval_of_two_methods_is_the_paired_t_interval_at_97_5_percent():
    losses = {"a": UNIT_LOSSES, "b": UNIT_LOSSES + [3, -2, 2, -1]}
    expected = stats.ttest_rel(losses["b"], losses["a"]).confidence_interval(0.975)
    assert rank_losses(losses).at["b", "gap_half_width"] == pytest.approx((expected.high - expected.low) / 2)


@pytest.mark.parametrize(
    ("gaps", "expected", "best_labels"),
    [
        ([0.05, 0.06, 0.04, 0.05], ["best", "tie"], ["a", "b"]),
        ([0.2, 0.21, 0.19, 0.2], ["best", "behind"], ["a"]),
        ([3, -3, 2, -1.9], ["leads", "unresolved"], ["a"]),
        ([0, 0, 0, 193], ["leads", "unresolved"], ["a"]),
    ],
)
def test_a_tie_needs_evidence_of_equivalence(gaps, expected, best_labels):
    ranking = rank_losses({"b": UNIT_LOSSES + gaps, "a": UNIT_LOSSES})
    assert list(ranking["verdict"]) == expected and get_best_labels(ranking) == best_labels


def test_monte_carlo_error_and_bias_each_prevent_a_verdict_of_behind():
    for errors in ({"monte_carlo_variance": Variance(0.2**2)}, {"bias": 0.2}, {"floor": 0.2}):
        estimates = {"a": LossEstimate(UNIT_LOSSES), "b": LossEstimate(UNIT_LOSSES + 0.25, **errors)}
        assert rank_methods(estimates, 0.1).at["b", "verdict"] == "unresolved"


@pytest.mark.parametrize(("configuration", "expected"), [("dropout", "unresolved"), ("vi", "behind")])
def test_a_copy_of_the_leader_is_never_behind(configuration, expected):
    leader = LossEstimate(UNIT_LOSSES, configuration="dropout")
    estimates = {"a": leader, "b": LossEstimate(UNIT_LOSSES + 1, configuration=configuration)}
    assert rank_methods(estimates, 0.1).at["b", "verdict"] == expected


def test_marks_are_monotone_in_the_loss():
    rng, observed = np.random.default_rng(0), set()
    levels = {"best": 0, "leads": 0, "tie": 0, "unresolved": 1, "behind": 2, "unranked": 2}
    for _ in range(200):
        losses = rng.exponential(0.2, (6, 1)) + rng.normal(size=(6, 8)) * rng.choice([0.01, 0.5], (6, 1))
        verdicts = get_verdicts(dict(enumerate(losses)))
        ordered = [levels[verdicts[index]] for index in np.argsort(losses.mean(1))]
        assert ordered == sorted(ordered)
        observed |= set(verdicts.values())
    assert observed == set(levels)


@pytest.mark.parametrize("unit_count", [3, 20])
def test_chance_separates_any_of_seven_copies_in_at_most_5_percent_of_trials(unit_count):
    rng, trial_count = np.random.default_rng(0), 400
    trials = [
        get_verdicts(dict(enumerate(rng.normal(size=(7, unit_count)) * 10))) for _ in range(trial_count)
    ]
    assert sum("behind" in trial.values() for trial in trials) <= stats.binom.ppf(0.99, trial_count, 0.05)


def test_an_infinite_loss_is_behind_and_a_missing_one_is_left_out():
    losses = {"map": [np.inf] * 2, "failed": [np.nan] * 2, "a": [5, 5]}
    assert list(get_verdicts(losses).items()) == [("a", "best"), ("map", "behind")]
    assert get_best_labels(rank_losses({"map": losses["map"]})) == []


def test_a_method_that_skipped_the_hard_units_is_not_best():
    losses = {"complete": [1, 2, 50], "worse": [2, 3, np.nan], "better": [0, 1, np.nan]}
    assert get_verdicts(losses) == {"complete": "best", "worse": "behind", "better": "unranked"}


def test_one_unit_ranks_no_method():
    assert set(get_verdicts({"a": [1], "b": [9]}).values()) == {"unranked"}


def test_log_likelihood_changes_equal_deleting_each_draw():
    log_densities = np.random.default_rng(0).normal(size=(8, 5)) * [1, 1, 10, 100, 1000]

    def compute_score(values):
        return (special.logsumexp(values, 0) - np.log(len(values))).sum()

    expected = [
        compute_score(np.delete(log_densities, s, 0)) - compute_score(log_densities) for s in range(8)
    ]
    np.testing.assert_allclose(monte_carlo.compute_log_likelihood_changes(log_densities), expected)


@pytest.mark.parametrize("has_classes", [False, True])
def test_uncertainty_error_changes_equal_deleting_each_draw(has_classes):
    rng = np.random.default_rng(0)
    parts = (
        Parts(rng.dirichlet([1, 2, 3], (8, 5)))
        if has_classes
        else Parts(rng.normal(size=(8, 5)), np.ones((8, 1)))
    )

    def compute_log_ratios(draws):
        return np.log(draws.uncertainty) / (1 + has_classes) + np.linspace(0, 1.5, 5)

    errors = [np.abs(compute_log_ratios(parts.take(np.delete(np.arange(8), s)))).mean() for s in range(8)]
    changes = monte_carlo.compute_uncertainty_error_changes(parts, compute_log_ratios(parts))
    np.testing.assert_allclose(changes, errors - np.abs(compute_log_ratios(parts)).mean())
