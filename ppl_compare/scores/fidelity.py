"""How closely a method's draws follow the reference's, with intervals and floors."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl_compare.backend.threads import map_threads
from ppl_compare.scores.intervals import (
    BLOCKS_PER_CHAIN,
    DRAW_REPLICATES,
    estimate_half_width,
    resample_blocks,
)
from ppl_compare.scores.parts import Parts
from ppl_compare.scores.registry import SCORES, Group, find_applicable_scores
from ppl_compare.scores.summaries import RowSummary, Summary

TEST_GROUPS: tuple[Group, ...] = ("parts", "fidelity")


def compute_row_fidelity(
    method: RowSummary, reference: RowSummary, groups: Sequence[Group] = TEST_GROUPS
) -> dict[str, float]:
    """The scores that need only each row's moments. Rows where the reference is certain are left out."""
    method, reference = (summary.select_rows(reference.uncertainty > 0) for summary in (method, reference))
    inputs: dict[str, object] = {"method": method, "reference": reference}
    if method.mean.shape[1] > 1:
        inputs |= {"probabilities": method.mean, "reference_probabilities": reference.mean}
    return {
        score.name: score.compute(inputs) if len(reference.sd) else np.nan
        for score in find_applicable_scores(inputs, *groups)
    }


def compare_summaries(
    method: Summary, reference: Summary, rows: np.ndarray, groups: Sequence[Group] = TEST_GROUPS
) -> dict[str, float]:
    inputs = {"method_summary": method, "reference_summary": reference, "rows": rows}
    scores = compute_row_fidelity(
        method.rowwise.select_rows(rows), reference.rowwise.select_rows(rows), groups
    )
    return scores | {score.name: score.compute(inputs) for score in find_applicable_scores(inputs, *groups)}


class FidelityBaseline:
    """The reference's draws. `resample_chains` makes each chain one block, which widens every interval."""

    def __init__(
        self,
        parts: Parts,
        chain_count: int,
        resample_chains: bool = False,
        groups: Sequence[Group] = TEST_GROUPS,
    ) -> None:
        self.parts, self.rows, self.groups = parts, np.arange(parts.f.shape[1]), groups
        self.blocks = chain_count * (1 if resample_chains else BLOCKS_PER_CHAIN)
        self._floors: dict[int, dict[str, float]] = {}

    def _summarize(self, parts: Parts, draws: np.ndarray | None = None) -> Summary:
        _ = parts.noise  # cached once for all resamples
        needs_quantiles = any(s.group in self.groups and "method_summary" in s.needs for s in SCORES.values())
        return Summary(parts, draws, is_rowwise_only=not needs_quantiles)

    @cached_property
    def _summaries(self) -> list[Summary]:
        """The reference itself, then its bootstrap replicates."""
        rng = np.random.default_rng(0)
        resamples = [resample_blocks(rng, len(self.parts.f), self.blocks) for _ in range(DRAW_REPLICATES)]
        return [
            self._summarize(self.parts),
            *map_threads(lambda r: self._summarize(self.parts, r), resamples),
        ]

    def _score_replicates(
        self, parts: Parts, draws: Sequence[np.ndarray], rows: Sequence[np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Each score for each resample of `parts`, against one replicate of the reference each."""
        references = self._summaries[1:]

        def score_replicate(index: int) -> dict[str, float]:
            summary = self._summarize(parts, draws[index])
            return compare_summaries(summary, references[index], rows[index], self.groups)

        results = map_threads(score_replicate, range(len(draws)))
        return {name: np.array([scores[name] for scores in results]) for name in results[0]}

    def compute_error_replicates(self, method: RowSummary) -> np.ndarray:
        """The `uncertainty_error` of fixed draws against each resampled reference."""
        replicates = np.array([summary.rowwise.uncertainty for summary in self._summaries[1:]])
        with np.errstate(all="ignore"):
            errors = np.abs(np.log(method.uncertainty[self.rows] / replicates))
        is_scored = np.isfinite(errors).all(0)
        return errors[:, is_scored].sum(1) / max(is_scored.sum(), 1)

    def compute_floors(self, draw_count: int) -> dict[str, float]:
        """The expected scores of an exact sampler with `draw_count` independent draws."""
        if draw_count not in self._floors:
            shape = DRAW_REPLICATES // 2, draw_count
            draws = list(np.random.default_rng(1).integers(len(self.parts.f), size=shape))
            replicates = self._score_replicates(self.parts, draws, [self.rows] * len(draws))
            self._floors[draw_count] = {name: float(values.mean()) for name, values in replicates.items()}
        return self._floors[draw_count]

    def score(
        self,
        parts: Parts,
        chain_count: int | None,
        all_row_scores: dict[str, float] | None = None,
        ess: float = np.inf,
    ) -> dict[str, float]:
        """Each score with its 95% interval and its floor. `chain_count` is None for independent draws.

        `all_row_scores` has the scores that were computed from more rows than these draws cover. Chains with
        an `ess` under 2 per block are resampled whole.
        """
        values = compare_summaries(self._summarize(parts), self._summaries[0], self.rows, self.groups)
        values |= all_row_scores or {}
        if parts is self.parts:
            return values
        rng, draw_count = np.random.default_rng(2), len(parts.f)
        rows = list(rng.integers(len(self.rows), size=(DRAW_REPLICATES, len(self.rows))))
        block_count = draw_count
        if chain_count:
            has_enough_ess = ess >= 2 * chain_count * BLOCKS_PER_CHAIN
            block_count = min(draw_count, chain_count * (BLOCKS_PER_CHAIN if has_enough_ess else 1))
        draws = [resample_blocks(rng, draw_count, block_count) for _ in rows]
        replicates, floors = self._score_replicates(parts, draws, rows), self.compute_floors(draw_count)
        min_block_count = min(self.blocks, block_count) if block_count > 1 else self.blocks
        scores: dict[str, float] = {}
        for name, value in values.items():
            half_width = np.nan_to_num(estimate_half_width(replicates[name], min_block_count))
            low, high = np.clip([value - half_width, value + half_width], *SCORES[name].bounds)
            scores |= {name: value, f"{name}_low": low, f"{name}_high": high, f"{name}_floor": floors[name]}
        return scores
