"""Training on a noisy loss, in cosine cycles that double in length until the loss stops falling."""

from collections.abc import Collection

import jax.numpy as jnp
import numpy as np
import optax

from ppl_compare import progress
from ppl_compare.backend.batch import create_batch, unstack
from ppl_compare.inference.optimization import loop
from ppl_compare.inference.optimization.loop import Loss, Optimizer, Schedule, Solution, Task
from ppl_compare.models.adapter import Data, Model
from ppl_compare.plugins.dependencies import key_by_dependencies

FIRST_CYCLE = 1000
MAX_POSTERIOR_SDS = 1e4
ESTIMATE_COUNT = 16  # estimates of the loss at a convergence check, and minibatches in each
ADAM = optax.chain(
    # Adam squares the gradient, which must stay finite in float32.
    optax.stateless(lambda grad, _: jnp.where(jnp.isfinite(grad), jnp.clip(grad, -1e18, 1e18), 0)),
    optax.adam(1.0, b2=0.99),
)


def set_step_scale(model: Model, task: Task, max_scale: np.ndarray | float = np.inf) -> Task:
    """Set each parameter's step scale: its prior sd, but under a wide prior at most its own magnitude.

    The inverse RMS gradient estimates the posterior's width. Where that is orders of magnitude below the
    prior's, as with data in small units, it limits the scale too.
    """
    scale = np.ones(len(task.params))
    magnitudes: np.ndarray = np.abs(task.params).clip(min=1)
    limits: np.ndarray = np.minimum(model.prior_spread[1], magnitudes[: model.size])
    scale[: model.size] = limits
    rms_gradient = np.sqrt(optax.tree.get(task.state, "nu", 0.0), dtype=float)
    scale = np.minimum(scale, MAX_POSTERIOR_SDS / (rms_gradient + 1e-30))
    return task._replace(step_scale=np.minimum(scale, max_scale))


def create_schedule(data: Data, length: int, rate: float, batch_size: int, floor: float = 0.0) -> Schedule:
    batch = np.zeros(batch_size, bool) if batch_size < len(data.y) else None
    return Schedule(0, length, length, rate, floor, batch)


class Annealing:
    """Several members in training. `tasks` has their starts, members and keys.

    `row_weights` is (members, rows). `optimizer` is any optax transformation with a learning rate of 1.
    """

    def __init__(
        self,
        loss: Loss,
        model: Model,
        data: Data,
        tasks: tuple[Collection, Collection, Collection],
        rate: float,
        batch: int,
        row_weights: np.ndarray | float = 1.0,
        max_step_scale: np.ndarray | float = np.inf,
        optimizer: Optimizer = ADAM,
    ) -> None:
        weights = row_weights * np.ones((len(tasks[0]), len(data.y)))
        pairs = zip(loop.create_tasks(optimizer, *tasks), weights, strict=True)
        self.tasks = [task._replace(row_weight=weight) for task, weight in pairs]
        self.model, self.data, self.max_step_scale = model, loop.put_on_device(data), max_step_scale
        self.static = key_by_dependencies(loss), optimizer, model
        self.schedule = create_schedule(data, 1, rate, batch)
        self.steps: list[int] = [0]
        self.losses: list[np.ndarray] = []
        self.gradient_count = 0.0  # over all members, in gradients of the whole table
        self.gradients_per_step = len(self.tasks) * min(1, batch / len(data.y))

    @property
    def params(self) -> np.ndarray:
        """(members, parameters)"""
        return np.array([task.params for task in self.tasks])

    def cycle(self, length: int, floor: float = 0.0) -> None:
        """Steps whose learning rate falls along a cosine; with `floor` = 1 it is constant."""
        if floor < 1:
            self.tasks = [set_step_scale(self.model, task, self.max_step_scale) for task in self.tasks]
        batch, chunk_size, losses = create_batch(self.tasks), min(-(-length // 4), 1000), []
        with progress.create_bar(length, "steps") as bar:
            for start in range(0, length, chunk_size):
                stop = min(start + chunk_size, length)
                chunk = self.schedule._replace(start=start, stop=stop, length=length, floor=floor)
                batch = batch.map(loop.run_steps, self.static, self.data, chunk)
                losses.append(batch.project(lambda task: task.mean_loss))
                self.steps.append(self.steps[-1] + stop - start)
                bar.update(stop - start)
        self.gradient_count += length * self.gradients_per_step
        self.tasks = unstack(batch.fetch())
        self.losses += [np.asarray(chunk_losses.fetch()) for chunk_losses in losses]

    def _estimate_losses(self) -> np.ndarray:
        """(members, ESTIMATE_COUNT), on the same random numbers at every call."""
        keys = [np.array([0, index], np.uint32) for index in range(ESTIMATE_COUNT)]
        batch = create_batch([task._replace(key=key) for task in self.tasks for key in keys])
        # A learning rate of 0 evaluates the loss with the program that is already compiled.
        schedule = self.schedule._replace(stop=ESTIMATE_COUNT, learning_rate=0.0)
        self.gradient_count += ESTIMATE_COUNT**2 * self.gradients_per_step
        batch = batch.map(loop.run_steps, self.static, self.data, schedule)
        return np.asarray(batch.project(lambda task: task.mean_loss).fetch(), float).reshape(-1, len(keys))

    def _build_solution(self, decreases: np.ndarray) -> Solution:
        if not np.isfinite(decreases).all():
            raise FloatingPointError("The loss is not finite. Try a smaller `learning_rate`.")
        tolerance = 0.002 * float(np.sum(np.asarray(self.data.weight))) + min(0.005 * self.model.size, 0.1)
        converged = loop.has_converged(decreases, tolerance)
        checkpoints = np.array(self.steps[1:])
        return Solution(self.params, converged, checkpoints, np.transpose(self.losses), self.gradient_count)

    def converge(self, steps: int) -> Solution:
        """Cycles, each as long as all before it, until the loss stops falling or `steps` are spent."""
        self.cycle(min(FIRST_CYCLE, steps // 2))
        before = self._estimate_losses()
        while True:
            remaining = steps - self.steps[-1]
            self.cycle(remaining if remaining < 2 * self.steps[-1] else self.steps[-1])
            after = self._estimate_losses()
            solution, before = self._build_solution(before - after), after
            if solution.converged.all() or self.steps[-1] >= steps:
                return solution

    def run(self, steps: int) -> Solution:
        """Exactly `steps` steps at a constant learning rate."""
        self.cycle(steps // 2, floor=1.0)
        before = self._estimate_losses()
        self.cycle(steps - steps // 2, floor=1.0)
        return self._build_solution(before - self._estimate_losses())
