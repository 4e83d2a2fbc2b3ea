"""Uncertainty and risk, from function draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr

SLICE_VALUES = 2**20  # values of `f` in one slice of rows, which bounds temporary arrays


@dataclass(frozen=True)
class Parts:
    """Draws of the mean function, and of the noise's variance, at some rows."""

    f: np.ndarray  # (draws, rows); for classes, (draws, rows, classes) of probabilities
    variance: np.ndarray | None = None  # (draws, rows) or (draws, 1); None for classes

    @cached_property
    def mean(self) -> np.ndarray:
        return self.f.mean(0)

    @cached_property
    def sd(self) -> np.ndarray:
        shifted = self.f - self.f[0]  # exactly 0 where all draws agree
        square = np.einsum("s...,s...->...", shifted, shifted) / len(shifted)
        return np.sqrt(np.maximum(square - shifted.mean(0) ** 2, 0))

    @cached_property
    def noise(self) -> np.ndarray:
        """Each draw's contribution to the risk: its variance, or for classes its entropy."""
        return entr(self.f).sum(-1) if self.variance is None else self.variance

    @cached_property
    def risk(self) -> np.ndarray:
        """The root of the mean noise variance; for classes, the mean entropy in nats."""
        if self.variance is None:
            return self.noise.mean(0)
        return np.broadcast_to(np.sqrt(self.variance.mean(0)), self.mean.shape)

    @cached_property
    def uncertainty(self) -> np.ndarray:
        """The sd of the mean function; for classes, the mean prediction's entropy less the risk."""
        if self.variance is None:
            return np.maximum(entr(self.mean).sum(-1) - self.risk, 0) * self.sd.any(-1)
        return self.sd

    def take(self, draws: np.ndarray) -> Parts:
        return self.select(draws)

    def select(
        self, draws: np.ndarray | slice = slice(None), rows: np.ndarray | slice = slice(None)
    ) -> Parts:
        variance = self.variance
        if variance is not None:
            variance = (variance if variance.shape[1] == 1 else variance[:, rows])[draws]
        selected = Parts(self.f[:, rows][draws], variance)
        if variance is None and "noise" in vars(self):  # reuse the cached entropies
            vars(selected)["noise"] = self.noise[:, rows][draws]
        return selected

    def iterate_row_slices(self, draw_count: int | None = None) -> Iterator[slice]:
        """Slices of rows that hold at most SLICE_VALUES values for `draw_count` draws (default: all)."""
        size = max(SLICE_VALUES // ((draw_count or len(self.f)) * self.f[0, 0].size), 1)
        return (slice(start, start + size) for start in range(0, self.f.shape[1], size))
