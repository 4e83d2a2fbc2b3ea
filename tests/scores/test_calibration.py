"""Error rates of the ranking, on exact draws from linear-Gaussian posteriors."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats

from ppl_compare.scores.parts import Parts
from ppl_compare.scores.ranking import rank_methods
from ppl_compare.scores.registry import RANKED_SCORES
from ppl_compare.studies import scoring, trees

TEST_ROW_SCORES = [score for score in RANKED_SCORES if score.group != "extrapolation"]
NOISE_SD, TEST_ROW_COUNT, TRIALS_PER_PROBLEM = 0.5, 100, 10


@dataclass(frozen=True)
class Sampler:
    draw_count: int
    chain_count: int = 1
    autocorrelation: float = 0.0
    sd_factor: float = 1.0
    noise_factor: float = 1.0


class LinearProblem:
    """Weights from a standard normal prior. Test inputs have twice the range of the training inputs."""

    def __init__(self, input_count, rng):
        weights, self.rng = rng.normal(size=input_count + 1), rng

        def draw_rows(row_count, limit):
            x = np.insert(rng.uniform(-limit, limit, (row_count, input_count)), 0, 1, axis=1)
            return x, rng.normal(x @ weights, NOISE_SD)

        (x, y), (self.test_x, self.test_y) = draw_rows(10 * input_count, 1), draw_rows(TEST_ROW_COUNT, 2)
        covariance = np.linalg.inv(x.T @ x / NOISE_SD**2 + np.eye(len(weights)))
        self.mean, self.cholesky = covariance @ x.T @ y / NOISE_SD**2, np.linalg.cholesky(covariance)

    def fit(self, sampler, details=None):
        """A tree with the groups that ranking reads, from stationary AR(1) chains."""
        shape, rho = (sampler.chain_count, sampler.draw_count // sampler.chain_count), sampler.autocorrelation
        innovations = self.rng.normal(size=(*shape, len(self.mean)))
        innovations[:, 1:] *= np.sqrt(1 - rho**2)
        z = signal.lfilter([1], [1, -rho], innovations, axis=1).reshape(sampler.draw_count, -1)
        f = (self.mean + sampler.sd_factor * z @ self.cholesky.T) @ self.test_x.T
        noise_sd = sampler.noise_factor * NOISE_SD
        parts = Parts(f, np.full((len(f), 1), noise_sd**2))
        log_likelihood = special.logsumexp(stats.norm.logpdf(self.test_y, f, noise_sd), 0) - np.log(len(f))
        columns = {"mean": parts.mean, "uncertainty_sd": parts.sd, "risk_sd": parts.risk, "f_sd": parts.sd}
        groups = {
            "posterior": trees.build_posterior_group(parts, shape, np.arange(TEST_ROW_COUNT)),
            "test_rows": trees.build_table_group(pd.DataFrame(columns | {"log_likelihood": log_likelihood})),
        }
        return trees.build_tree(groups, {"details": details or {}})


def simulate_verdicts(input_count, samplers, problem_count):
    """For each ranked score, a count of the tuples of verdicts, in the order of `samplers`."""
    counts = {score.name: Counter() for score in TEST_ROW_SCORES}
    for seed in range(problem_count):
        problem = LinearProblem(input_count, np.random.default_rng([input_count, seed]))
        reference = problem.fit(Sampler(2000, 4, 0.5), {"status": "certified"})
        baseline = scoring.create_baseline({"reference": reference})
        for _ in range(TRIALS_PER_PROBLEM):
            y = problem.test_y
            losses = [scoring.estimate_losses(problem.fit(sampler), y, baseline)[0] for sampler in samplers]
            for score in TEST_ROW_SCORES:
                estimates = {str(index): by_score[score.name] for index, by_score in enumerate(losses)}
                ranking = rank_methods(estimates, score.margin, baseline.stored_draws.blocks)
                counts[score.name][tuple(ranking.loc[list(estimates), "verdict"])] += 1
    return counts


def count_trials(counts, verdict):
    return sum(count for verdicts, count in counts.items() if verdict in verdicts)


@pytest.fixture(params=[1, pytest.param(20, marks=pytest.mark.slow)])
def problem_count(request):
    return request.param


EXACT_SAMPLERS = {
    "1,000 draws": (1, [Sampler(1000)] * 2),
    "40 draws": (1, [Sampler(40)] * 2),
    "5 draws": (1, [Sampler(5)] * 2),
    "seven copies": (1, [Sampler(40)] * 7),
    "40 and 1,000 draws at 20 inputs": (20, [Sampler(40), Sampler(1000)]),
    "5 and 1,000 draws at 20 inputs": (20, [Sampler(5), Sampler(1000)]),
    "autocorrelated chains": (1, [Sampler(400, 4, 0.97), Sampler(400)]),
    "autocorrelated chains at 20 inputs": (20, [Sampler(400, 4, 0.97), Sampler(400)]),
    "copies of a method with too wide a posterior": (1, [Sampler(40, sd_factor=2)] * 2),
}


@pytest.mark.parametrize("case", EXACT_SAMPLERS)
def test_copies_of_a_method_are_separated_in_at_most_5_percent_of_trials(case, problem_count):
    for counts in simulate_verdicts(*EXACT_SAMPLERS[case], problem_count).values():
        assert count_trials(counts, "behind") <= stats.binom.ppf(0.99, counts.total(), 0.05)


def test_copies_with_many_draws_are_shown_to_be_equivalent(problem_count):
    counts = simulate_verdicts(1, [Sampler(1000)] * 2, problem_count)["uncertainty_error"]
    assert count_trials(counts, "tie") >= stats.binom.ppf(0.01, counts.total(), 0.95)


def test_the_floor_lets_40_exact_draws_tie_with_1000_at_20_inputs(problem_count):
    counts = simulate_verdicts(20, [Sampler(40), Sampler(1000)], problem_count)["uncertainty_error"]
    assert counts["tie", "best"] >= stats.binom.ppf(0.01, counts.total(), 0.95)


@pytest.mark.parametrize(
    ("input_count", "samplers", "score"),
    [
        (1, [Sampler(1000), Sampler(1000, sd_factor=1.3)], "uncertainty_error"),
        (20, [Sampler(40), Sampler(1000, sd_factor=0.7)], "uncertainty_error"),
        (1, [Sampler(40), Sampler(40, sd_factor=0.4)], "uncertainty_error"),
        (20, [Sampler(1000), Sampler(40, noise_factor=3)], "log_likelihood"),
    ],
)
def test_real_gaps_are_found(input_count, samplers, score, problem_count):
    counts = simulate_verdicts(input_count, samplers, problem_count)[score]
    assert counts["best", "behind"] >= stats.binom.ppf(0.01, counts.total(), 0.9)
    assert count_trials(counts, "tie") == 0
