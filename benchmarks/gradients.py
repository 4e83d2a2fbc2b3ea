"""Microseconds a gradient in the sampling loop and the two training loops: python benchmarks/gradients.py

Each loop is timed beside a bare JAX loop that evaluates the same posterior and uses no code of this package.
All run one chain or member, after compilation. The optional arguments are the row count and the input count.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ppl_compare import Data, Model, Network, adapt
from ppl_compare.backend.batch import create_batch
from ppl_compare.backend.compilation import CPU_OPTIONS
from ppl_compare.inference.optimization.adam import ADAM
from ppl_compare.inference.optimization.lbfgs import LBFGS
from ppl_compare.inference.optimization.loop import Schedule, create_tasks, put_on_device, run_steps
from ppl_compare.inference.sampling.kernels import persistent_hmc
from ppl_compare.toolkit import Chains, Member, mode_loss

WIDTH, PATH_LENGTH, STEP_COUNT, REPEAT_COUNT, STEP_SIZE = 50, 50, 1000, 7, 1e-4


def compute_bare_loss(weights: jax.Array, inputs: jax.Array, targets: jax.Array) -> jax.Array:
    """The benchmark posterior's negative log density. `inputs` has shape (input_count, row_count)."""
    ends = np.cumsum([WIDTH * len(inputs), WIDTH, WIDTH, 1])
    first, bias, last, offset, log_sd = jnp.split(weights, ends)
    first, ones = first.reshape(WIDTH, -1) / len(inputs) ** 0.5, jnp.ones((1, len(targets)))
    if len(inputs) == 1:  # the fastest layouts, as in `Network.layer`
        hidden = jnp.tanh(jnp.column_stack([first, bias]) @ jnp.vstack([inputs, ones]))
    else:
        hidden = jnp.tanh(first @ inputs + bias[:, None] @ ones)
    residuals = (last / WIDTH**0.5 @ hidden + offset - targets) * jnp.exp(-log_sd)
    squares = residuals @ residuals + weights[:-1] @ weights[:-1] + jnp.exp(2 * log_sd[0])
    return squares / 2 + (len(targets) - 1) * log_sd[0]


def run_bare_loop(weights: jax.Array, inputs: jax.Array, targets: jax.Array) -> jax.Array:
    """STEP_COUNT leapfrog steps, with no acceptance test and no output but the last position."""

    def take_step(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        position, momentum = state
        momentum -= STEP_SIZE * jax.grad(compute_bare_loss)(position, inputs, targets)
        return position + STEP_SIZE * momentum, momentum

    return jax.lax.fori_loop(0, STEP_COUNT, take_step, (weights, jnp.zeros_like(weights)))[0]


def build_loops(model: Model, data: Data) -> dict[str, Callable[[], object]]:
    """Functions that each evaluate STEP_COUNT gradients."""
    start = model.starts(np.random.default_rng(0), 1, data.x)
    arguments = jax.device_put((start[0], np.ascontiguousarray(data.x.T), data.y))
    chains = Chains.start(persistent_hmc, model, data, jax.random.key(0), 1, step_count=PATH_LENGTH)
    chains, _ = chains.with_step_size(STEP_SIZE).restart()
    loops: dict[str, Callable[[], object]] = {
        "bare": partial(jax.jit(run_bare_loop), *arguments),
        "bare with CPU_OPTIONS": partial(jax.jit(run_bare_loop, compiler_options=CPU_OPTIONS), *arguments),
        "sampling": partial(chains.run, STEP_COUNT // PATH_LENGTH),
    }
    member, device_data = Member.plain(np.ones(len(data.y))), put_on_device(data)
    for name, optimizer, rate in (("Adam", ADAM, STEP_SIZE), ("L-BFGS", LBFGS, None)):
        batch = create_batch(create_tasks(optimizer, start, [member], np.zeros((1, 2), np.uint32)))
        schedule = Schedule(0, STEP_COUNT, STEP_COUNT, rate)
        loops[name] = partial(batch.map, run_steps, (mode_loss, optimizer, model), device_data, schedule)
    return loops


def main(row_count: int = 927, input_count: int = 8) -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, input_count))
    data = Data.of(x, rng.normal(np.sin(x[:, 0]), 0.3))
    loops = build_loops(adapt(Network(hidden=(WIDTH,), activation="tanh"), input_count), data)
    seconds: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(1 + REPEAT_COUNT):  # interleaved, so that machine noise affects all loops alike
        for name, run_loop in loops.items():
            started = time.perf_counter()
            jax.block_until_ready(run_loop())
            seconds[name].append(time.perf_counter() - started)
    costs = {name: 1e6 * np.median(values[1:]) / STEP_COUNT for name, values in seconds.items()}
    bare_cost = min(cost for name, cost in costs.items() if name.startswith("bare"))
    print("loop,microseconds,ratio_to_fastest_bare")
    for name, cost in costs.items():
        print(f"{name},{cost:.1f},{cost / bare_cost:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
