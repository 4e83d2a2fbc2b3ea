"""Stochastic-gradient HMC (Chen, Fox and Guestrin 2014), scaled by the minibatch gradient's own size."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from blackjax.base import SamplingAlgorithm
from blackjax.mcmc.integrators import IntegratorState
from blackjax.sgmcmc import diffusions

from ppl_compare.backend.random import generator, keys
from ppl_compare.inference.base import Fit
from ppl_compare.inference.optimization.adam import Annealing
from ppl_compare.inference.optimization.loop import minibatch
from ppl_compare.inference.sampling.adaptation import adapt_mass_matrix, adapt_step_count
from ppl_compare.inference.sampling.kernels import Kernel, KernelParameters, LogDensity
from ppl_compare.inference.sampling.loop import Chains
from ppl_compare.inference.settings import SamplerOptions, option
from ppl_compare.models.adapter import Data, Model

FRICTION = 0.5


class SGHMCInfo(NamedTuple):
    is_divergent: jax.Array
    num_integration_steps: int


def sghmc(batch_size: int, logdensity_fn: LogDensity, parameters: KernelParameters) -> SamplingAlgorithm:
    """The state's density and gradient are those of the last minibatch."""
    data, step_size = logdensity_fn.data, parameters.step_size

    def init(position: jax.Array, rng_key: jax.Array) -> IntegratorState:
        momentum = jax.random.normal(rng_key, position.shape)
        return IntegratorState(position, momentum, jnp.zeros(()), jnp.zeros_like(position))

    def integrate_step(rng_key: jax.Array, index: jax.Array, state: IntegratorState) -> IntegratorState:
        rows_key, noise_key = jax.random.split(jax.random.fold_in(rng_key, index))
        rows = minibatch(data, rows_key, batch_size) if batch_size < len(data.y) else data
        # The gradient is taken at the next position, which makes the step symplectic.
        next_position = state.position + step_size * state.momentum
        value, gradient = jax.value_and_grad(replace(logdensity_fn, data=rows))(next_position)
        moved = diffusions.sghmc(FRICTION)(noise_key, state.position, state.momentum, gradient, step_size)
        return IntegratorState(*moved, value, gradient)

    def step(rng_key: jax.Array, state: IntegratorState) -> tuple[IntegratorState, SGHMCInfo]:
        end = jax.lax.fori_loop(0, parameters.step_count, partial(integrate_step, rng_key), state)
        is_divergent = ~jnp.isfinite(end.momentum @ end.momentum)
        end = jax.tree.map(partial(jnp.where, is_divergent), state, end)
        return end, SGHMCInfo(is_divergent, parameters.step_count)

    return SamplingAlgorithm(init, step)


@cache
def _get_kernel(batch_size: int) -> Kernel:
    return partial(sghmc, batch_size)


def _compute_loss(model: Model, weights: jax.Array, data: Data, member: None, key: jax.Array) -> jax.Array:
    return -model.log_posterior(weights, data)


@dataclass(frozen=True)
class SGHMC(SamplerOptions):
    step_size: float = option(0.02, "in units of the gradient's noise; sets the bias")
    batch: int = option(256, "rows a step")

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        chains = Chains.start(_get_kernel(self.batch), model, data, key, self.chains)
        tasks = chains.fetch_weights(), [None] * self.chains, keys(generator(key), self.chains)
        training = Annealing(_compute_loss, model, data, tasks, 0.02, self.batch)
        training.cycle(1000)
        chains, _ = chains.restart(training.params.astype(float))
        step_size = min(self.step_size, model.size**-0.5)
        # The first window has a step size of 0. It measures the gradient's noise, all there is at a mode.
        for iterations, factor in ((16, 0), (16, 0.03), (24, 0.3), *[(self.warmup // 3, 1)] * 3):
            chains, draws = chains.with_step_size(factor * step_size).run(iterations)
            chains, width = adapt_mass_matrix(chains, draws, is_stationary=factor == 1)
            chains = adapt_step_count(chains.with_step_size(step_size), width, factor=2)
        chains, draws = chains.run(self.draws)
        return chains.build_fit(draws)
