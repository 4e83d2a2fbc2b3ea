"""The predictive distribution: an equal mixture over draws, in the target's units."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from ppl_compare.backend.blocks import pad_axis
from ppl_compare.backend.compilation import jit_cached
from ppl_compare.models.families import Family, LocationScale, Observation, Ordinal
from ppl_compare.models.families.quantiles import integrate_crps, solve_quantiles
from ppl_compare.scores.parts import Parts

CRPS_POINTS = 8192  # values that represent the mixture in the CRPS
MAX_BLOCK_ROWS, MAX_BLOCK_VALUES = 128, 2**22  # rows, and draws times rows, in a compiled call
MAX_NEWTON_STEPS = 100


def _compute_cdf_and_density(
    family: LocationScale, observation: Observation, y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    cdf = family.trace_standard_cdf((y - observation.loc) / observation.scale, observation.df)
    return cdf.mean(0), jnp.exp(family.compute_log_density(observation, y)).mean(0)


def _pad_rows(array: np.ndarray, size: int) -> np.ndarray:
    return array if array.shape[-1] == 1 else pad_axis(array, size, -1)


@dataclass(frozen=True)
class Mixture:
    family: Family
    seen: Observation  # arrays of (draws, rows or 1, ...), in double precision

    @classmethod
    def in_units(cls, family: Family, seen: Observation, shift: float = 0.0, unit: float = 1.0) -> Mixture:
        """The mixture for `shift + unit * y`. Only a location-scale family can be shifted or scaled."""
        loc, scale = jax.tree.map(lambda a: np.multiply(a, unit, dtype=float), (seen.loc, seen.scale))
        loc += shift
        df, parameters = jax.tree.map(lambda a: np.asarray(a, float), (seen.df, seen.parameters))
        return cls(family, Observation(loc, scale, df, parameters))

    @cached_property
    def parts(self) -> Parts:
        return Parts(*self.family.compute_moments(self.seen))

    @cached_property
    def grade_probabilities(self) -> dict[float, np.ndarray]:
        """Each grade's probability at each row. Empty unless the family is ordinal."""
        if not isinstance(self.family, Ordinal):
            return {}
        probabilities = self.family.compute_probabilities(self.seen).mean(0)
        return dict(zip(self.family.grades, probabilities.T, strict=True))

    def at(self, rows: slice | np.ndarray) -> Mixture:
        return replace(self, seen=jax.tree.map(lambda a: a if a.shape[1] == 1 else a[:, rows], self.seen))

    def log_densities(self, y: np.ndarray) -> np.ndarray:
        """Each draw's log density of y, (draws, rows)."""
        with jax.enable_x64(True):
            return np.asarray(jit_cached(self.family.compute_log_density)(self.seen, y))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.family.compute_cdf(self.seen, y).mean(0)

    def cdf_bounds(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P(Y < y) and P(Y <= y)."""
        cdf = self.cdf(y)
        return self.family.compute_left_cdf(self.seen, y).mean(0) if self.family.has_atoms else cdf, cdf

    def compute_pit_bounds(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each draw and row, the range of CDF values that the recorded y stands for."""
        high = self.family.compute_cdf(self.seen, y)
        low = self.family.compute_left_cdf(self.seen, y) if self.family.has_atoms else high
        if not self.family.is_censored:
            return low, high
        is_left, is_right = self.family.get_censored_sides(self.seen)
        return np.where(is_left, 0, np.where(is_right, high, low)), np.where(is_right, 1, high)

    def _estimate_centre_and_spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Where searches begin. Medians over draws, since a few draws can dominate a log-normal's mean."""
        parts = self.parts.select(slice(None, None, max(len(self.parts.f) // 64, 1)))
        centre = np.median(parts.f, 0)
        deviation = 1.5 * np.median(np.abs(parts.f - centre), 0)
        return centre, np.hypot(deviation, np.sqrt(np.median(parts.noise, 0)))

    def quantiles(self, *levels: float) -> np.ndarray:
        """The mixture's own quantiles, (levels, rows)."""
        if self.grade_probabilities:
            cdf = np.cumsum(list(self.grade_probabilities.values()), 0)[:-1]
            return np.array(list(self.grade_probabilities))[[(cdf < level).sum(0) for level in levels]]
        if not self.family.is_continuous:
            return np.array([self._solve_quantile(level) for level in levels])
        mean, spread = self.parts.mean, np.sqrt(self.parts.sd**2 + (self.seen.scale**2).mean(0))
        size = int(np.clip(MAX_BLOCK_VALUES // len(self.seen.loc), 2, MAX_BLOCK_ROWS))
        blocks = (slice(start, start + size) for start in range(0, len(mean), size))
        return np.hstack(
            [self.at(rows)._solve_by_newton(levels, mean[rows], spread[rows], size) for rows in blocks]
        )

    def _bisect_counts(self, level: float) -> np.ndarray:
        """Between the bounds of Cantelli's inequality, which needs a finite variance."""
        mean, sd = self.parts.mean, np.hypot(self.parts.uncertainty, self.parts.risk)
        factor = np.sqrt(level / (1 - level))
        low, high = np.floor(mean - sd / factor) - 1, np.ceil(mean + sd * factor)
        low = np.maximum(low, -1) if self.family.target_kind == "counts" else low
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            is_above = self.cdf(middle) >= level
            low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
        return high

    def _solve_quantile(self, level: float) -> np.ndarray:
        if self.family.is_count and (self.parts.mean + self.parts.uncertainty + self.parts.risk).max() < 1e9:
            return self._bisect_counts(level)
        centre, spread = self._estimate_centre_and_spread()
        quantiles, rows = np.zeros(len(centre)), np.arange(len(centre))
        if self.family.has_atoms and not self.family.is_count:  # the only atom is at 0
            below, up_to = self.cdf_bounds(quantiles)
            rows = rows[(level <= below) | (level > up_to)]

        def compute_cdf(y: np.ndarray, indices: np.ndarray) -> np.ndarray:
            return self.at(rows[indices]).cdf(y)

        if len(rows):
            quantiles[rows] = solve_quantiles(
                compute_cdf, level, centre[rows], spread[rows], self.family.is_count
            )
        return quantiles

    def _solve_by_newton(
        self, levels: tuple[float, ...], mean: np.ndarray, spread: np.ndarray, size: int
    ) -> np.ndarray:
        """Newton steps kept inside a bracket, which are many times faster than `solve_quantiles`."""
        family = self.family
        assert isinstance(family, LocationScale)
        # Centred and scaled first, so that single precision is enough.
        unit, df = spread.max(), self.seen.df
        loc = np.multiply(self.seen.loc - mean, 1 / unit, out=np.empty(self.seen.loc.shape, "f"))
        observation = Observation(loc, self.seen.scale / unit, df)
        observation = jax.device_put(jax.tree.map(lambda a: _pad_rows(a, size), observation))
        spread, quantiles = np.broadcast_to(_pad_rows(spread / unit, size), size), []
        for level in levels:
            # By Chebyshev's inequality, a draw's mean, scale and noise each exceed their bound with
            # at most this probability.
            tail = min(level, 1 - level) / 3
            high = spread * (1 - np.min(family.compute_standard_quantile(np.array(tail), df))) / np.sqrt(tail)
            low = -high
            y = (spread * np.median(family.compute_standard_quantile(np.array(level), df))).astype("f")
            tolerance = np.clip(0.012 * tail, 2e-7, 2e-4)
            for _ in range(MAX_NEWTON_STEPS):
                cdf, density = map(np.asarray, jit_cached(_compute_cdf_and_density, family)(observation, y))
                low, high = np.where(cdf < level, y, low), np.where(cdf < level, high, y)
                with np.errstate(all="ignore"):
                    newton = y - (cdf - level) / density
                y = np.where((newton >= low) & (newton <= high), newton, (low + high) / 2).astype("f")
                if np.abs(cdf - level).max() < tolerance and np.array_equal(y, newton):
                    break  # the last step has squared the error
            quantiles.append(mean + unit * y[: len(mean)])
        return np.array(quantiles)

    def crps(self, y: np.ndarray) -> np.ndarray:
        """The CRPS. Its relative error is about 0.001, and 0.01 for a Poisson."""
        if self.grade_probabilities:
            grades = np.array(list(self.grade_probabilities))
            probabilities = np.array(list(self.grade_probabilities.values()))
            distances = np.abs(grades[:, None] - y) - np.abs(grades[:, None] - grades) @ probabilities / 2
            return (probabilities * distances).sum(0)
        points = self.family.draw_representatives(self.seen, -(-CRPS_POINTS // len(self.seen.loc)))
        if points is None:
            atoms = (0.0,) if self.family.has_atoms and not self.family.is_count else ()
            return integrate_crps(
                self.cdf, y, *self._estimate_centre_and_spread(), self.family.is_count, atoms
            )
        points = np.sort((points - y).reshape(-1, len(y)).T.copy())
        count = points.shape[1]
        return np.abs(points).mean(1) - points @ (2 * np.arange(count) + 1 - count) / count**2
