"""95% intervals from resampled rows, batches and draws."""

from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from ppl_compare.scores.registry import Score, find_applicable_scores

ROW_REPLICATES, DRAW_REPLICATES = 200, 40
BLOCKS_PER_CHAIN = 5  # contiguous draws that are resampled together, to respect autocorrelation


def resample_blocks(rng: np.random.Generator, draw_count: int, block_count: int) -> np.ndarray:
    """The indices of a block bootstrap."""
    size = draw_count // block_count
    return (rng.integers(block_count, size=(block_count, 1)) * size + np.arange(size)).ravel()


def estimate_half_width(replicates: np.ndarray, block_count: int) -> float:
    """From the finite replicates of a bootstrap of `block_count` blocks. NaN if there are fewer than 2."""
    finite = replicates[np.isfinite(replicates)]
    if len(finite) < 2 or block_count < 2:
        return np.nan
    return stdtrit(block_count - 1, 0.975) * np.sqrt(block_count / (block_count - 1)) * finite.std(ddof=1)


def _compute_interval(score: Score, value: float, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    arrays = {name: inputs[name] for name in score.needs}
    count = len(arrays[score.needs[0]])

    def compute_at(indices: np.ndarray) -> float:
        return score.compute({name: array[indices] for name, array in arrays.items()})

    if score.resampling_unit == "rows":  # a percentile bootstrap
        rng = np.random.default_rng(0)
        replicates = [compute_at(rng.integers(count, size=count)) for _ in range(ROW_REPLICATES)]
        return np.quantile(replicates, [0.025, 0.975], method="nearest")
    if count < 2 or not np.isfinite(value):
        return np.full(2, np.nan)
    # Batches are few, so they get a t interval.
    sd = np.std([compute_at(np.array([index])) for index in range(count)], ddof=1)
    return value + np.array([-1, 1]) * stdtrit(count - 1, 0.975) * sd / np.sqrt(count)


def compute_held_out_scores(inputs: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Each held-out score that applies to `inputs`, with its interval."""
    columns: dict[str, float] = {}
    for score in find_applicable_scores(inputs, "held_out"):
        value = score.compute(inputs)
        low, high = _compute_interval(score, value, inputs).tolist()
        columns |= {score.name: value, f"{score.name}_low": low, f"{score.name}_high": high}
    return columns
