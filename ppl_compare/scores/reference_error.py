"""How far a reference's draws may be from the posterior, in the units of the fidelity scores."""

import numpy as np

from ppl_compare.scores.fidelity import compute_row_fidelity
from ppl_compare.scores.parts import Parts
from ppl_compare.scores.summaries import Summary

SCORE_NAMES = {"uncertainty": "uncertainty_error", "risk": "risk_error", "mean": "mean_error"}
SPLIT_COUNT = 8
COVERAGE_FACTOR = 1.25  # calibrated by benchmarks/cut_short.py


def estimate_reference_error(parts: Parts, chain_count: int) -> dict[str, float]:
    """A bound on each score of these draws against the exact posterior, which holds in 9 cases of 10.

    Two halves differ by twice the error of the whole. Halves of the chains show slow mixing, and earlier
    against later draws show a trend that all chains share.
    """
    indices, rng = np.arange(len(parts.f)).reshape(chain_count, -1), np.random.default_rng(0)
    if indices.shape[1] < 4:
        return dict.fromkeys(SCORE_NAMES, np.inf)

    def compute_squared_errors(groups: np.ndarray) -> np.ndarray:
        first, second = (
            Summary(parts, half.ravel(), is_rowwise_only=True).rowwise for half in np.array_split(groups, 2)
        )
        with np.errstate(all="ignore"):
            scores = compute_row_fidelity(first, second)
        return np.array([scores[name] / 2 for name in SCORE_NAMES.values()]) ** 2

    blocks = indices if chain_count > 1 else indices[0, : len(parts.f) // 4 * 4].reshape(4, -1)
    splits = [[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 1, 2]]
    if len(blocks) != 4:
        splits = [list(rng.permutation(len(blocks))) for _ in range(SPLIT_COUNT)]
    between_chains = np.mean([compute_squared_errors(blocks[order]) for order in splits], axis=0)
    bounds = COVERAGE_FACTOR * np.sqrt(between_chains + compute_squared_errors(indices.T))
    return dict(zip(SCORE_NAMES, map(float, bounds), strict=True))
