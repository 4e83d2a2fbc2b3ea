"""Ensembles of posterior modes (Osband 2016; Osband, Aslanides and Cassirer 2018)."""

from dataclasses import dataclass

import jax
import numpy as np
from numpy.random import Generator

from ppl_compare.backend.batch import stack
from ppl_compare.backend.random import generator, keys
from ppl_compare.errors import NotApplicable
from ppl_compare.inference.base import Fit
from ppl_compare.inference.optimization.lbfgs import ONLINE_LBFGS, restart_line_search
from ppl_compare.inference.optimization.loop import Schedule, create_tasks
from ppl_compare.inference.optimization.modes import Member, find_modes, mode_loss, require_mode
from ppl_compare.inference.optimization.online import OnlineState
from ppl_compare.inference.optimization.pilot import hold_noise
from ppl_compare.inference.settings import HeldNoise, option
from ppl_compare.models.adapter import Data, Model

MIN_UPDATE_STEPS = 3


@dataclass(frozen=True)
class Ensemble(HeldNoise):
    members: int = option(40, "networks", high=1e5)
    steps: int = option(10_000, "the most BFGS steps a member")
    resample: str = option("none", "row weights", high=0, words=("none", "multinomial", "dirichlet"))
    smoothing: float | str = option(
        "none", "variance added to the targets; `noise` matches the data's", words=("none", "noise")
    )
    prior: str = option(
        "fixed", "whether each member's prior is centred on a draw", high=0, words=("fixed", "drawn")
    )

    def _resolve_perturbation(self, model: Model) -> tuple[str, bool]:
        """The row weights, and whether targets are smoothed, for this model."""
        require_mode(model)
        is_smoothed = self.smoothing != "none"
        if is_smoothed and model.family.is_categorical and self.prior == "drawn":
            return "dirichlet", False  # random row weights replace target noise for labels
        can_smooth = model.family.is_continuous or (model.family.is_smoothable and self.smoothing == "noise")
        if is_smoothed and not can_smooth:
            kind = model.family.target_kind
            raise NotApplicable(f"Gaussian noise cannot be added to {kind}. Use `bayesian-bootstrap`.")
        if self.smoothing == "noise" and self.noise == "joint" and model.learns_noise:
            raise NotApplicable(
                "With noise=joint there is no noise level to match. Give `smoothing` a number."
            )
        return self.resample, is_smoothed

    def _draw_members(
        self, model: Model, data: Data, rng: Generator, is_online: bool = False
    ) -> list[Member]:
        """Each member's perturbation. If `is_online`, row weights do not depend on the row count."""
        (resample, is_smoothed), shape = self._resolve_perturbation(model), (self.members, len(data.y))
        used = np.asarray(data.weight) > 0
        weights: np.ndarray = np.ones(shape)
        if resample == "multinomial" and is_online:
            weights = rng.poisson(size=shape)
        elif resample == "multinomial":
            weights = rng.multinomial(used.sum(), used / used.sum(), shape[0])
        elif resample == "dirichlet":
            weights = rng.exponential(size=shape)
            weights /= 1 if is_online else weights[:, used].mean(1, keepdims=True)
        # A row drawn k times gets k fresh noises, which act as their mean.
        counts = model.family.add_target_axis(np.where(weights > 0, weights, 1))
        jitter = is_smoothed * rng.normal(size=(self.members, *data.y.shape)) / np.sqrt(counts)
        sd = np.float64(0 if isinstance(self.smoothing, str) else self.smoothing**0.5 / data.unit)
        centres = model.prior_draws(rng, shape[0], data.x) if self.prior == "drawn" else [None] * shape[0]
        return [Member(w, j, sd, c) for w, j, c in zip(weights.astype(float), jitter, centres, strict=True)]

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        rng = generator(key)
        members = self._draw_members(model, data, rng)
        noise = hold_noise(model, data, self.noise)
        starts = model.starts(rng, self.members, data.x)
        solution = find_modes(model, noise.data, starts, members, steps=self.steps)
        fit = Fit.of(model, solution.params, **solution.report())
        return noise.attach(fit, resample=self._resolve_perturbation(model)[0])

    def init(self, model: Model, data: Data, key: jax.Array) -> OnlineState:
        rng = generator(key)
        members = self._draw_members(model, data, rng, is_online=True)
        starts = model.starts(rng, self.members, data.x[:16])
        tasks = create_tasks(ONLINE_LBFGS, starts, members, keys(rng, self.members))
        return OnlineState.create(model, data, stack(tasks), self.noise)

    def redraw(self, state: OnlineState, data: Data, rng: Generator) -> OnlineState:
        """Replace each member's row weights, target noise and prior centre."""
        members = self._draw_members(state.model, data, rng, is_online=True)
        return state._replace(tasks=state.tasks._replace(member=stack(members)))

    def update(self, state: OnlineState, data: Data, budget: int) -> OnlineState:
        schedule = Schedule(0, min(self.steps, max(MIN_UPDATE_STEPS, budget // self.members)))
        return state._replace(tasks=restart_line_search(state.tasks)).train(
            mode_loss, ONLINE_LBFGS, data, schedule
        )

    def build_fit(self, state: OnlineState, draw_count: int, rng: Generator) -> Fit:
        """One draw a member, whatever `draw_count` is."""
        return state.noise.attach(Fit.of(state.model, state.tasks.state.params))
