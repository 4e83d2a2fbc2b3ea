"""BFGS or L-BFGS on an exact loss, until each member's loss stops falling."""

import math
from collections.abc import Collection, Sequence
from itertools import batched, chain, pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ppl_compare import progress
from ppl_compare.backend.batch import create_batch
from ppl_compare.backend.device import get_cpu_count, is_cpu_backend
from ppl_compare.inference.optimization import loop
from ppl_compare.inference.optimization.inverse_hessian import DenseEstimate, LimitedMemoryEstimate, Secant
from ppl_compare.inference.optimization.loop import Array, Loss, Optimizer, Schedule, Solution, Task
from ppl_compare.models.adapter import Data, Model
from ppl_compare.plugins.dependencies import key_by_dependencies

WINDOW = 50  # steps between two convergence checks
TOLERANCE = 0.05  # nats. A loss within d of its minimum puts each prediction within sqrt(2 d) posterior sds.
MEMORY, MAX_DENSE_SIZE = 64, 2000
MAX_CPU_STATE_SIZE = 2**24  # values in the inverse Hessians of members that train together


class LineSearchState(NamedTuple):
    """The loop's parameters are the trial point, `params - step_length * direction`."""

    params: Array  # (parameters,): the last accepted point
    loss: Array  # () at that point
    gradient: Array  # (parameters,) at that point
    slope: Array  # (): direction @ gradient. If it is not positive, the next step resets `inverse_hessian`
    step_length: Array  # ()
    inverse_hessian: DenseEstimate | LimitedMemoryEstimate


def _update(
    gradient: jax.Array, state: LineSearchState, trial: jax.Array, *, value: jax.Array
) -> tuple[jax.Array, LineSearchState]:
    linear_decrease = state.step_length * state.slope
    is_accepted = (value <= state.loss - 1e-4 * linear_decrease) & jnp.isfinite(gradient @ gradient)  # Armijo
    accepted = trial, value, gradient
    params, loss, gradient = optax.tree.where(is_accepted, accepted, state[:3])
    step, change = params - state.params, gradient - state.gradient
    scale = jnp.where((step @ change > 1e-30) & jnp.isfinite(state.loss), jax.lax.rsqrt(step @ change), 0)
    secant = Secant(scale * step, scale * change, scale, jnp.asarray(state.step_length))
    direction, estimate = state.inverse_hessian.update(secant, gradient, jnp.asarray(state.slope <= 0))
    is_descent = (direction @ gradient > 0) & jnp.isfinite(direction @ gradient)
    direction = jnp.where(is_descent, direction, 0)
    # After a rejection, go to the minimum of the parabola through both losses and the slope.
    shrinkage = jnp.fmax(linear_decrease / (2 * (value - state.loss + linear_decrease)), 0.1)
    step_length = jnp.where(is_accepted, 1, jnp.minimum(shrinkage, 0.5) * state.step_length)
    step_length = jnp.minimum(step_length, (1 + jnp.abs(params).max()) / jnp.abs(direction).max())
    state = LineSearchState(params, loss, gradient, direction @ gradient, step_length, estimate)
    return params - trial - step_length * direction, state


def create_bfgs(memory: int | None) -> Optimizer:
    """L-BFGS with `memory - 1` secants, or dense BFGS for None.

    It takes one gradient per step: unlike `optax.lbfgs`, it backtracks at the next step, with no inner loop.
    """

    def init(params: jax.Array) -> LineSearchState:
        size, zero = len(params), jnp.zeros(())
        estimate = LimitedMemoryEstimate.create(size, memory) if memory else DenseEstimate.create(size)
        return LineSearchState(params, zero + jnp.inf, jnp.zeros_like(params), zero, zero + 1, estimate)

    return optax.GradientTransformationExtraArgs(init, _update)


BFGS, LBFGS = create_bfgs(None), create_bfgs(MEMORY)
ONLINE_LBFGS = create_bfgs(9)  # older secants are stale once the data have changed


def restart_line_search(task: Task) -> Task:
    """Return to the accepted point and discard its loss, which is stale once the data have changed."""
    state = task.state._replace(loss=np.full(task.state.loss.shape, np.inf))
    return task._replace(params=state.params, state=state)


def _get_accepted(task: Task) -> tuple[Array, Array]:
    return task.state.params, task.state.loss


def _get_batch_size(running_count: int) -> int:
    """Each size is compiled separately on an accelerator, so there it is 8, 64, 512 and so on."""
    return running_count if is_cpu_backend() else 8 ** max(1, math.ceil(math.log2(running_count) / 3))


def _minimise_group(
    static: tuple[Loss, Optimizer, Model], data: Data, tasks: Sequence[Task], steps: int, tolerance: float
) -> Solution:
    batch, batch_indices = create_batch(tasks).map(loop.init_state, static[1:2]), np.arange(len(tasks))
    params, losses = np.array([task.params for task in tasks], float), np.zeros(len(tasks))
    is_running, history, gradient_count = np.ones(len(tasks), bool), [], 0
    # A short window gains little, and so cannot show convergence. It comes first, where nothing is tested.
    window_ends = range(steps % WINDOW or WINDOW, steps + 1, WINDOW)
    with progress.create_bar(len(tasks), "members") as bar:
        for start, stop in pairwise(chain([0], window_ends)):
            batch = batch.map(loop.run_steps, static, data, Schedule(0, stop - start))
            results, is_current = batch.project(_get_accepted).fetch(), is_running[batch_indices]
            previous, indices = losses.copy(), batch_indices[is_current]
            params[indices], losses[indices] = (result[is_current] for result in results)
            if not np.isfinite(losses).all():
                raise FloatingPointError("The loss is not finite at the starting weights.")
            history.append(losses.copy())
            gradient_count += (stop - start) * int(is_running.sum())
            is_done = is_running & (start > 0) & loop.has_converged((previous - losses)[:, None], tolerance)
            is_running &= ~is_done
            bar.update(int(is_done.sum()))
            bar.set_postfix_str(f"step {stop}")
            if not is_running.any():
                break
            if (size := _get_batch_size(int(is_running.sum()))) < len(batch_indices):
                kept = np.resize(np.flatnonzero(is_running[batch_indices]), size)
                batch, batch_indices = batch.take(kept.tolist()), batch_indices[kept]
    checkpoints, params = np.array(window_ends[: len(history)]), params.astype(results[0].dtype)
    return Solution(params, ~is_running, checkpoints, np.transpose(history), gradient_count)


def minimise(
    loss: Loss,
    model: Model,
    data: Data,
    starts: Collection[np.ndarray],
    members: Collection,
    steps: int,
    tolerance: float = TOLERANCE,
    row_orders: Collection[np.ndarray] | None = None,
) -> Solution:
    """Minimise an exact loss. A member stops once a window of steps gains at most `tolerance`.

    `row_orders` has, for each member, the order in which its loss gets the rows of `data`.
    """
    orders = [None] * len(starts) if row_orders is None else row_orders
    tasks = [
        Task(start, None, member, np.zeros(2, np.uint32), row_order=order)
        for start, member, order in zip(starts, members, orders, strict=True)
    ]
    # Dense BFGS needs half the steps of L-BFGS, which pays while its update costs no more than a gradient.
    size = len(tasks[0].params)
    is_dense = size <= min(MAX_DENSE_SIZE, 200 + len(data.y) / 2)
    static, data = (key_by_dependencies(loss), BFGS if is_dense else LBFGS, model), loop.put_on_device(data)
    state_size = size * (size if is_dense else 2 * MEMORY)
    group_size = max(get_cpu_count(), MAX_CPU_STATE_SIZE * (1 if is_cpu_backend() else 16) // state_size)
    groups = batched(tasks, group_size, strict=False)
    return Solution.concatenate([_minimise_group(static, data, group, steps, tolerance) for group in groups])
