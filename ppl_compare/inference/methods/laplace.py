"""Gauss-Newton Laplace with the linearised predictive (Immer, Korzepa and Bauer 2021)."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import numpy as np
from numpy.random import Generator

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.random import generator
from ppl_compare.errors import NotApplicable
from ppl_compare.inference.base import Fit
from ppl_compare.inference.optimization.curvature import compute_information
from ppl_compare.inference.optimization.modes import Member, find_modes, require_mode
from ppl_compare.inference.optimization.pilot import hold_noise
from ppl_compare.inference.settings import HeldNoise, option
from ppl_compare.models.adapter import Data, Model
from ppl_compare.models.families import Observation

MAX_WEIGHTS = 6000


class LinearisedFit(Fit):
    """A draw is the network's tangent at `mode`, at the drawn weights. Counts are linearised in the log."""

    @staticmethod
    def observe(model: Model, draw: Mapping[str, jax.Array], x: jax.Array) -> Observation:
        mode, offset = draw["mode"], draw["weights"] - draw["mode"]
        at_mode, tangent = jax.jvp(lambda weights: model.observe(weights, x), (mode,), (offset,))
        return model.family.extrapolate(at_mode, tangent)


def _compute_prior_curvature(model: Model, weights: jax.Array, x: jax.Array) -> jax.Array:
    return -jax.hessian(model.log_prior)(weights, x)


def _draw_offsets(model: Model, data: Data, mode: np.ndarray, rng: Generator, count: int) -> np.ndarray:
    precision = np.array(jit_cached(_compute_prior_curvature, model)(mode, data.x[:2]), float)
    # Where a heavy-tailed prior has negative curvature, use the inverse of its robust variance.
    flat = np.flatnonzero(np.diag(precision) <= 0)
    precision[flat, flat] = model.prior_spread[1][flat] ** -2
    precision += compute_information(model, data, mode)
    return np.linalg.solve(np.linalg.cholesky(precision).T, rng.normal(size=(model.size, count))).T


@dataclass(frozen=True)
class Laplace(HeldNoise):
    members: int = option(1, "modes in the mixture", high=1000)
    steps: int = option(10_000, "the most L-BFGS steps a mode")
    draws: int = option(1000, "function draws", high=1e6)

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        require_mode(model)
        if not model.family.has_information:
            raise NotApplicable(
                f"The Fisher information of {model.family.name} is not implemented. Use `vi-lowrank`."
            )
        if model.size > MAX_WEIGHTS:
            raise NotApplicable(
                f"The full covariance is limited to {MAX_WEIGHTS:,} weights. Use `vi-lowrank`."
            )
        rng, noise = generator(key), hold_noise(model, data, self.noise)
        per_mode = -(-self.draws // self.members)
        starts = model.starts(rng, self.members, data.x)
        members = [Member.plain(np.ones(len(data.y)))] * self.members
        solution = find_modes(model, noise.data, starts, members, steps=self.steps)
        modes = np.repeat(solution.params, per_mode, axis=0)
        offsets = [_draw_offsets(model, noise.data, mode, rng, per_mode) for mode in solution.params]
        draws = {"weights": (modes + np.vstack(offsets)).astype(modes.dtype), "mode": modes}
        return noise.attach(LinearisedFit.of(model, draws, **solution.report()))
