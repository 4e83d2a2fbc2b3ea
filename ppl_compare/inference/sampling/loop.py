"""The one sampling loop: any BlackJAX kernel, in whitened coordinates, in chunks that can be interrupted."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl_compare import progress
from ppl_compare.backend.batch import Batch, create_batch, unstack
from ppl_compare.backend.device import is_double_precision
from ppl_compare.backend.random import generator, keys
from ppl_compare.inference.base import Fit
from ppl_compare.inference.sampling.kernels import (
    Kernel,
    KernelParameters,
    LogDensity,
    apply_scale,
    create_unevaluated_state,
    persistent_hmc,
)
from ppl_compare.inference.sampling.metric import get_initial_scale
from ppl_compare.inference.sampling.shear import Shear
from ppl_compare.models.adapter import Data, Model
from ppl_compare.plugins.dependencies import key_by_dependencies

CHUNK_DRAWS, CHUNK_SECONDS = 64, 0.5
ADDITIVE_STATS = ("acceptance_rate", "diverging", "n_steps")  # summed over the iterations between draws


class Chain(NamedTuple):
    """One chain, or after `Batch.fetch` all of them along a first axis."""

    state: Any  # the kernel's own
    origin: np.ndarray  # (size,): the weights at position 0
    step_size: np.ndarray
    key: np.ndarray
    iteration: np.ndarray


class Draws(NamedTuple):
    weights: np.ndarray  # (chain, draw, size)
    gradient: np.ndarray  # (chain, draw, size), in whitened coordinates
    stats: dict[str, np.ndarray]  # each (chain, draw), under ArviZ's names

    @property
    def length(self) -> int:
        return self.weights.shape[1]


def concatenate_draws(*parts: Draws) -> Draws:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1), *parts)


def _init_chain(
    kernel: Kernel,
    model: Model,
    chain: Chain,
    data: Data,
    scale: jax.Array,
    shear: Shear | None,
    parameters: KernelParameters,
) -> tuple[Chain, np.ndarray]:
    """The chain with a new state at its origin, and the gradient there."""
    logdensity_fn = LogDensity(model, data, jnp.asarray(chain.origin), scale, shear)
    key = jax.random.fold_in(chain.key, chain.iteration)
    state = kernel(logdensity_fn, parameters).init(jnp.zeros_like(chain.origin), key)
    return chain._replace(state=state, iteration=chain.iteration + 1), _get_gradient(state, logdensity_fn)


def _get_gradient(state: Any, logdensity_fn: LogDensity) -> np.ndarray:
    return (
        state.logdensity_grad
        if hasattr(state, "logdensity_grad")
        else jax.grad(logdensity_fn)(state.position)
    )


def _compute_step_size_signal(info: Any, parameters: KernelParameters, size: int) -> jax.Array:
    """Positive if the step size should grow, and of the magnitude of an acceptance rate."""
    if hasattr(info, "acceptance_rate"):
        return info.acceptance_rate - parameters.target_acceptance
    if hasattr(info, "energy_change"):
        variance_ratio = info.energy_change**2 / (size * parameters.target_energy_variance)
        return 0.2 * (1 - jnp.where(variance_ratio < 5, variance_ratio, 5))
    return jnp.zeros(())


def _run_chunk(
    kernel: Kernel,
    model: Model,
    chain: Chain,
    data: Data,
    scale: jax.Array,
    shear: Shear | None,
    parameters: KernelParameters,
    schedule: tuple[int, int, float],
) -> tuple[Chain, Draws]:
    """Up to CHUNK_DRAWS draws of one chain. `schedule` is (draw count, thinning, adaptation rate)."""
    draw_count, thin, adaptation_rate = schedule
    logdensity_fn = LogDensity(model, data, jnp.asarray(chain.origin), scale, shear)

    @jax.jit(inline=True)  # traced once, for both the buffers' shapes and the loop
    def iterate(chain: Chain) -> tuple[Chain, Draws]:
        algorithm = kernel(logdensity_fn, parameters._replace(step_size=chain.step_size))
        state, info = algorithm.step(jax.random.fold_in(chain.key, chain.iteration), chain.state)
        signal = _compute_step_size_signal(info, parameters, model.size)
        stats = {
            name: getattr(info, name) for name in ("acceptance_rate", "energy") if hasattr(info, name)
        } | {
            "lp": state.logdensity,
            "diverging": getattr(info, "is_divergent", False),
            "n_steps": getattr(info, "num_integration_steps", 1),
        }
        step_size = chain.step_size * jnp.exp(adaptation_rate * signal)
        draw = logdensity_fn.to_weights(state.position), _get_gradient(state, logdensity_fn), stats
        return chain._replace(state=state, step_size=step_size, iteration=chain.iteration + 1), Draws(*draw)  # type: ignore[arg-type]

    def record_iteration(index: jax.Array, carry: tuple[Chain, Draws]) -> tuple[Chain, Draws]:
        (chain, draw), buffers, row = iterate(carry[0]), carry[1], index // thin
        sums = {
            name: buffers.stats[name][row] + draw.stats[name] for name in ADDITIVE_STATS if name in draw.stats
        }
        draw = draw._replace(stats=draw.stats | sums)
        return chain, jax.tree.map(lambda buffer, value: buffer.at[row].set(value), buffers, draw)

    buffers = jax.tree.map(lambda leaf: jnp.zeros((CHUNK_DRAWS, *leaf.shape)), iterate.eval_shape(chain)[1])
    return jax.lax.fori_loop(0, draw_count * thin, record_iteration, (chain, buffers))


@dataclass(frozen=True)
class Chains:
    """The loop's state, as a value: every operation returns new chains.

    The clock affects only how a run is cut into chunks, which changes no draw, and when it is cut off.
    """

    kernel: Kernel
    model: Model
    data: Data
    batch: Batch[Chain]
    count: int
    scale: np.ndarray  # (size,) or (size, size): the weights are origin + scale @ position
    parameters: KernelParameters
    is_double: bool
    deadline: float
    shear: Shear | None = None  # adds coordinates after the weights
    gradient_count: int = 0
    seconds_per_step: float = math.inf

    @classmethod
    def start(
        cls,
        kernel: Kernel,
        model: Model,
        data: Data,
        key: jax.Array,
        count: int,
        seconds: float = math.inf,
        shear: Shear | None = None,
        **parameters: Any,
    ) -> Chains:
        """`count` chains at separate prior draws. `restart` or `tune` initialises their kernel."""
        deadline, rng = time.perf_counter() + seconds, generator(key)
        origins = np.pad(model.starts(rng, count, data.x), ((0, 0), (0, shear.extra_size if shear else 0)))
        chains = Chain(None, origins, np.zeros(count), keys(rng, count), np.zeros(count, np.int32))
        return cls(
            kernel=key_by_dependencies(kernel),
            model=model,
            data=data._replace(monitor=None),
            batch=create_batch(unstack(chains)),
            count=count,
            scale=get_initial_scale(model, origins.shape[1]),
            shear=shear,
            parameters=KernelParameters(**parameters),
            is_double=is_double_precision(),
            deadline=deadline,
        )

    @property
    def is_past_deadline(self) -> bool:
        return time.perf_counter() > self.deadline

    def fetch_step_sizes(self) -> np.ndarray:
        return self.batch.project(lambda chain: chain.step_size).fetch().astype(float)

    def fetch_weights(self) -> np.ndarray:
        """The current weights, or with a shear its coordinates: (chain, size), in double precision."""
        chains = self.batch.fetch()
        if chains.state is None:
            return chains.origin.astype(float)
        return chains.origin + apply_scale(self.scale, chains.state.position.astype(float))

    def with_parameters(self, **changes: Any) -> Chains:
        return replace(self, parameters=self.parameters._replace(**changes))

    def with_step_size(self, step_size: np.ndarray | float) -> Chains:
        """One step size for all chains, or one for each."""
        chains = self.batch.fetch()
        chains = chains._replace(step_size=np.full(len(chains.origin), step_size, float))
        with jax.enable_x64(self.is_double):
            return replace(self, batch=create_batch(unstack(chains)))

    def _get_shared_arguments(self) -> tuple[Data, np.ndarray, Shear | None, KernelParameters]:
        parameters = KernelParameters._make(map(float, self.parameters))._replace(
            step_count=self.parameters.step_count
        )
        # Copied, because JAX may reuse another thread's single-precision version of the same array.
        return jax.device_put(jax.tree.map(np.array, (self.data, self.scale, self.shear, parameters)))

    def restart(self, weights: np.ndarray | None = None, **changes: Any) -> tuple[Chains, Draws]:
        """Initialise the kernel at `weights`, or in place, with another `scale`, `data` or `is_double`.

        Also returns the new states, as one draw of each chain.
        """
        origins, previous = self.fetch_weights() if weights is None else weights, self.batch.fetch()
        restarted = replace(self, **changes)
        previous = previous._replace(state=None, origin=origins, step_size=previous.step_size.astype(float))
        if self.kernel is persistent_hmc:
            return restarted._evaluate_states(previous)
        with jax.enable_x64(restarted.is_double):
            shared = restarted._get_shared_arguments()
            results = create_batch(unstack(previous)).map(_init_chain, (self.kernel, self.model), *shared)
        log_density, gradient = results.project(lambda pair: (pair[0].state.logdensity, pair[1])).fetch()
        draws = Draws(origins[:, None], gradient[:, None], {"lp": log_density[:, None]})
        return replace(restarted, batch=results.project(lambda pair: pair[0])), draws

    def _evaluate_states(self, items: Chain) -> tuple[Chains, Draws]:
        """Initialise `persistent_hmc` by a step of size 0, which saves compiling the gradient twice."""
        state = create_unevaluated_state(items.origin.shape)
        with jax.enable_x64(self.is_double):
            batch = create_batch(unstack(items._replace(state=state, step_size=0 * items.step_size)))
        chains, draws = replace(self, batch=batch).with_parameters(step_count=1, momentum_refresh=1).run(1)
        return replace(self, batch=chains.with_step_size(items.step_size).batch), draws

    def run(self, draw_count: int, thin: int = 1, adaptation_rate: float = 0.0) -> tuple[Chains, Draws]:
        """`draw_count` draws of each chain: fewer after the deadline, but at least one.

        Draws are valid only with an `adaptation_rate` of 0, which fixes the step size.
        """
        batch, seconds_per_step, parts = self.batch, self.seconds_per_step, list[Draws]()
        steps_per_draw = thin * self.parameters.step_count
        with jax.enable_x64(self.is_double), progress.create_bar(draw_count * thin, "iterations") as bar:
            shared = self._get_shared_arguments()
            while draw_count > 0 and not (parts and self.is_past_deadline):
                size = int(
                    np.clip(
                        CHUNK_SECONDS / (seconds_per_step * steps_per_draw), 1, min(draw_count, CHUNK_DRAWS)
                    )
                )
                started, schedule = time.perf_counter(), (size, thin, float(adaptation_rate))
                results = batch.map(_run_chunk, (self.kernel, self.model), *shared, schedule)
                batch, buffers = (
                    results.project(lambda pair: pair[0]),
                    results.project(lambda pair: pair[1]).fetch(),
                )
                parts.append(jax.tree.map(lambda buffer, size=size: buffer[:, :size].copy(), buffers))
                seconds_per_step = (time.perf_counter() - started) / (size * steps_per_draw)
                bar.update(size * thin)
                draw_count -= size
        draws = concatenate_draws(*parts)
        rates = {
            name: draws.stats[name] / thin for name in ("acceptance_rate", "diverging") if name in draws.stats
        }
        gradient_count = self.gradient_count + int(draws.stats["n_steps"].sum(dtype=float))
        chains = replace(self, batch=batch, gradient_count=gradient_count, seconds_per_step=seconds_per_step)
        return chains, draws._replace(stats=draws.stats | rates)

    def build_fit(self, draws: Draws, details: Mapping[str, object] = {}) -> Fit:
        summary: dict[str, object] = {
            "step_size": float(self.fetch_step_sizes().mean()),
            "divergences": float(draws.stats["diverging"].mean()),
            "gradients": self.gradient_count,
            "precision": "double" if self.is_double else "single",
        }
        if "acceptance_rate" in draws.stats:
            summary["acceptance_rate"] = float(draws.stats["acceptance_rate"].mean())
        stats = draws.stats | {"diverging": draws.stats["diverging"] > 0}
        return Fit(self.model, {"weights": draws.weights}, stats=stats, details=summary | dict(details))
