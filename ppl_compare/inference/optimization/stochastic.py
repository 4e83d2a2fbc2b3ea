"""Methods that train one parameter vector by Adam, and draw functions from it."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from numpy.random import Generator

from ppl_compare.backend.batch import stack, unstack
from ppl_compare.backend.random import generator, keys
from ppl_compare.inference.base import Fit
from ppl_compare.inference.optimization.adam import ADAM, Annealing, create_schedule, set_step_scale
from ppl_compare.inference.optimization.loop import Loss, Solution, create_tasks
from ppl_compare.inference.optimization.online import OnlineState
from ppl_compare.inference.settings import Settings, option
from ppl_compare.models.adapter import Data, Model
from ppl_compare.plugins.dependencies import key_by_dependencies


class OnlineAdam:
    """`init`, `update` and `build_fit` for a method that has these attributes."""

    loss: Loss
    start: Callable[..., tuple[np.ndarray, object]]  # (model, data, rng) -> (params, member)
    draw: Callable[..., dict[str, np.ndarray]]  # (model, params, member, rng, count) -> draws
    fit_type: type[Fit]
    learning_rate: float
    batch: int

    def get_noise_setting(self) -> float | str:
        return getattr(self, "noise", "joint")

    def init(self, model: Model, data: Data, key: jax.Array) -> OnlineState:
        rng = generator(key)
        start, member = self.start(model, data, rng)
        (task,) = create_tasks(ADAM, [start], [member], keys(rng, 1))
        return OnlineState.create(model, data, stack([set_step_scale(model, task)]), self.get_noise_setting())

    def update(self, state: OnlineState, data: Data, budget: int) -> OnlineState:
        schedule = create_schedule(data, budget, self.learning_rate, self.batch)
        return state.train(key_by_dependencies(self.loss), ADAM, data, schedule)

    def build_fit(self, state: OnlineState, draw_count: int, rng: Generator) -> Fit:
        params, member = unstack(jax.device_get((state.tasks.params, state.tasks.member)))[0]
        draws = self.draw(state.model, params, member, rng, draw_count)
        return state.noise.attach(self.fit_type.of(state.model, draws))


@dataclass(frozen=True)
class StochasticMethod(Settings, OnlineAdam):
    steps: int = option(64_000, "the most Adam steps", 9)
    learning_rate: float = option(0.02, "Adam's peak step, in prior sds")
    batch: int = option(256, "rows a step")
    draws: int = option(1000, "function draws", high=1e6)

    def create_training(
        self, model: Model, data: Data, rng: Generator, starts: list, **options: np.ndarray
    ) -> Annealing:
        """`starts` has a result of `start` for each member."""
        params, members = zip(*starts, strict=True)
        tasks = params, members, keys(rng, len(starts))
        return Annealing(self.loss, model, data, tasks, self.learning_rate, self.batch, **options)

    def draw_fit(self, training: Annealing, solution: Solution, rng: Generator, trace: str = "loss") -> Fit:
        draws = self.draw(training.model, solution.params[0], training.tasks[0].member, rng, self.draws)
        return self.fit_type.of(training.model, draws, **solution.report(trace))

    def update(self, state: OnlineState, data: Data, budget: int) -> OnlineState:
        return super().update(state, data, min(budget, self.steps))

    def build_fit(self, state: OnlineState, draw_count: int, rng: Generator) -> Fit:
        return super().build_fit(state, min(draw_count, self.draws), rng)
