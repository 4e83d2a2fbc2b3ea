"""Training that continues as rows arrive: the state behind `init`, `update` and `build_fit`."""

from typing import NamedTuple

import jax
import numpy as np

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.device import is_cpu_backend
from ppl_compare.inference.optimization import loop
from ppl_compare.inference.optimization.loop import Loss, Optimizer, Schedule, Task
from ppl_compare.inference.optimization.pilot import Noise, hold_noise
from ppl_compare.models.adapter import Data, Model

PILOT_GROWTH = 1.5  # the factor on the row count at which the pilot runs again


def _run_members(
    loss: Loss, optimizer: Optimizer, model: Model, tasks: Task, data: Data, schedule: Schedule
) -> Task:
    def run_member(task: Task) -> Task:  # `member` is large and constant, so it is not copied out
        return loop.run_steps(loss, optimizer, model, task, data, schedule)._replace(member=None)

    return jax.lax.map(run_member, tasks) if is_cpu_backend() else jax.vmap(run_member)(tasks)


class OnlineState(NamedTuple):
    model: Model
    tasks: Task  # each leaf is (members, ...)
    noise_setting: float | str
    noise: Noise
    noise_row_count: float  # the rows from which `noise` was estimated

    @classmethod
    def create(cls, model: Model, data: Data, tasks: Task, noise_setting: float | str) -> OnlineState:
        noise = hold_noise(model, data, noise_setting)
        return cls(model, jax.device_put(tasks), noise_setting, noise, float(np.sum(data.weight)))

    def train(self, loss: Loss, optimizer: Optimizer, data: Data, schedule: Schedule) -> OnlineState:
        """Advance all members in one compiled call."""
        if self.model.learns_noise and np.sum(data.weight) >= PILOT_GROWTH * self.noise_row_count:
            self = self.create(self.model, data, self.tasks, self.noise_setting)
        data = self.noise.apply(self.model, data)._replace(monitor=None, pilots=None)
        tasks = jit_cached(_run_members, loss, optimizer, self.model)(self.tasks, data, schedule)
        return self._replace(tasks=jax.block_until_ready(tasks)._replace(member=self.tasks.member))
