"""The optimisation loop and its stopping rule, for any loss and any optax transformation."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ppl_compare.backend.batch import create_batch, unstack
from ppl_compare.inference.hashing import random_bits
from ppl_compare.inference.long_tables import count_used_rows
from ppl_compare.models.adapter import Data, Model

type Array = np.ndarray | jax.Array
type Optimizer = optax.GradientTransformation
# loss(model, params, data, member, key): in nats over the whole table, with `params` a flat vector
type Loss = Callable[[Model, jax.Array, Data, Any, jax.Array], jax.Array]


class Schedule(NamedTuple):
    """Steps `start` to `stop` of a cosine decay from `learning_rate` to `floor * learning_rate`."""

    start: int
    stop: int
    length: int = 1
    learning_rate: float | None = None  # None for an exact loss, whose optimizer sets its own step length
    floor: float = 0.0
    batch: Array | None = None  # (batch size,): only its shape is used. None selects all rows


class Task(NamedTuple):
    """The training state of one member."""

    params: Array  # (parameters,)
    state: optax.OptState
    member: object  # a pytree that is passed to the loss
    key: Array  # (2,)
    step_scale: Array = np.ones(())  # () or (parameters,): a factor on the learning rate
    row_weight: Array = np.ones(())  # () or (rows,): a factor on `data.weight`
    row_order: Array | None = None  # (rows,): a permutation of `data`
    mean_loss: Array = np.zeros(())  # over the last chunk of steps


class Solution(NamedTuple):
    params: np.ndarray  # (members, parameters)
    converged: np.ndarray  # (members,)
    steps: np.ndarray  # (checkpoints,)
    losses: np.ndarray  # (members, checkpoints)
    gradient_count: float  # over all members, in gradients of the whole table

    @classmethod
    def concatenate(cls, groups: Sequence[Solution]) -> Solution:
        """The solution of all members. One that has stopped keeps its last loss."""
        params, converged, steps, losses, gradient_counts = zip(*groups, strict=True)
        longest = max(steps, key=len)
        padded = [np.pad(group, [(0, 0), (0, len(longest) - group.shape[1])], "edge") for group in losses]
        return cls(np.vstack(params), np.hstack(converged), longest, np.vstack(padded), sum(gradient_counts))

    def report(self, trace_name: str = "loss") -> dict[str, Any]:
        """The `traces`, `details` and `notes` of a Fit."""
        failed_count, member_count = int((~self.converged).sum()), len(self.converged)
        subject = f"{failed_count} of {member_count} members" if member_count > 1 else "Training"
        note = f"{subject} did not converge in {self.steps[-1]:,} steps. Raise the option `steps`."
        details = {"converged": not failed_count, "steps": int(self.steps[-1])}
        return {
            "traces": {"step": self.steps, trace_name: -self.losses if trace_name == "elbo" else self.losses},
            "details": details | {"gradients": round(self.gradient_count)},
            "notes": (note,) * (failed_count > 0),
        }


def has_converged(decreases: np.ndarray, tolerance: float) -> np.ndarray:
    """Whether each member's loss fell by at most `tolerance` plus one standard error in the last round.

    `decreases` is (members, independent estimates). An exact loss has one estimate, with no error.
    """
    return decreases.mean(1) <= tolerance + decreases.std(1) / np.sqrt(decreases.shape[1])


def minibatch(data: Data, key: jax.Array, size: int, row_count: jax.Array | int | None = None) -> Data:
    """Random rows among the first `row_count`, weighted so that sums over them are unbiased."""
    row_count = len(data.y) if row_count is None else row_count
    rows = data.take((random_bits(key, (size,)) % jnp.asarray(row_count, jnp.uint32)).astype(int))
    return rows._replace(weight=rows.weight * (row_count / size))


def run_steps(
    loss: Loss, optimizer: Optimizer, model: Model, task: Task, data: Data, schedule: Schedule
) -> Task:
    """One chunk of steps for one member."""
    data = data if task.row_order is None else data.take(task.row_order)
    row_count, data = count_used_rows(data), data._replace(weight=data.weight * task.row_weight)
    update, rate = optax.with_extra_args_support(optimizer).update, schedule.learning_rate
    cosine_decay = optax.cosine_decay_schedule(1.0, 1, schedule.floor)

    def step(index: jax.Array, carry: tuple) -> tuple:
        params, state, key, total = carry
        key, rows_key, loss_key = (key,) * 3 if rate is None else jax.random.split(key, 3)
        rows = data if schedule.batch is None else minibatch(data, rows_key, len(schedule.batch), row_count)
        value, gradient = jax.value_and_grad(loss, 1)(model, params, rows, task.member, loss_key)
        updates, state = update(gradient, state, params, value=value)
        if rate is not None:
            updates *= rate * cosine_decay(index / schedule.length) * task.step_scale
        return params + updates, state, key, total + value

    initial = task.params, task.state, task.key, 0.0
    params, state, key, total = jax.lax.fori_loop(schedule.start, schedule.stop, step, initial)
    mean_loss = total / (schedule.stop - schedule.start)
    return task._replace(params=params, state=state, key=key, mean_loss=mean_loss)


def init_state(optimizer: Optimizer, task: Task) -> Task:
    return task._replace(state=optimizer.init(task.params))


def create_tasks(
    optimizer: Optimizer, starts: Collection[np.ndarray], members: Collection, keys: Collection[Array]
) -> list[Task]:
    tasks = [Task(start, None, member, key) for start, member, key in zip(starts, members, keys, strict=True)]
    return unstack(create_batch(tasks).map(init_state, (optimizer,)).fetch())


def put_on_device(data: Data) -> Data:
    return jax.device_put(data._replace(monitor=None, pilots=None))
