"""Microcanonical Langevin Monte Carlo (Robnik et al. 2023). With no Metropolis step, it is biased."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from blackjax.base import SamplingAlgorithm
from blackjax.mcmc import integrators
from blackjax.mcmc.integrators import IntegratorState

from ppl_compare.errors import NotApplicable
from ppl_compare.inference.base import Fit
from ppl_compare.inference.sampling.adaptation import tune
from ppl_compare.inference.sampling.kernels import KernelParameters, LogDensity
from ppl_compare.inference.sampling.loop import Chains
from ppl_compare.inference.settings import SamplerOptions, option
from ppl_compare.models.adapter import Data, Model

DECOHERENCE_ITERATIONS = 4.0


class MCLMCInfo(NamedTuple):
    energy_change: jax.Array  # the root mean square over the steps
    is_divergent: jax.Array
    num_integration_steps: int  # in gradients


def mclmc(logdensity_fn: LogDensity, parameters: KernelParameters) -> SamplingAlgorithm:
    """Deterministic steps after one partial refresh. A refresh at every step costs as much as a gradient."""
    step_size = parameters.step_size * logdensity_fn.model.size**0.5  # the velocity has length 1
    integrate = integrators.isokinetic_mclachlan(logdensity_fn)

    def init(position: jax.Array, rng_key: jax.Array) -> IntegratorState:
        velocity = jax.random.normal(rng_key, position.shape)
        return IntegratorState(position, velocity, *jax.value_and_grad(logdensity_fn)(position))

    def integrate_step(_: int, carry: tuple[IntegratorState, jax.Array]) -> tuple[IntegratorState, jax.Array]:
        before, squared_error = carry
        after, kinetic_change = integrate(before, step_size)
        return after, squared_error + (kinetic_change - after.logdensity + before.logdensity) ** 2

    def step(rng_key: jax.Array, state: IntegratorState) -> tuple[IntegratorState, MCLMCInfo]:
        velocity = integrators.partially_refresh_momentum(
            state.momentum / jnp.linalg.norm(state.momentum),
            rng_key,
            parameters.momentum_refresh,
            DECOHERENCE_ITERATIONS,
        )
        start = state._replace(momentum=velocity), jnp.zeros(())
        end, squared_error = jax.lax.fori_loop(0, parameters.step_count, integrate_step, start)
        is_finite = jnp.isfinite(end.logdensity + end.momentum.sum() + end.logdensity_grad.sum())
        energy_change = jnp.where(is_finite, jnp.sqrt(squared_error / parameters.step_count), jnp.inf)
        end = jax.tree.map(partial(jnp.where, is_finite), end, state._replace(momentum=-velocity))
        return end, MCLMCInfo(energy_change, ~is_finite, 2 * parameters.step_count)

    return SamplingAlgorithm(init, step)


@dataclass(frozen=True)
class MCLMC(SamplerOptions):
    energy_variance: float = option(2e-5, "the energy error's variance a step and weight; sets the bias")

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        if model.size < 2:
            raise NotApplicable("Microcanonical dynamics need two or more weights. Use `hmc`.")
        chains = Chains.start(
            mclmc, model, data, key, self.chains, target_energy_variance=self.energy_variance
        )
        chains, draws = tune(chains, self.warmup).run(self.draws, thin=2)
        return chains.build_fit(draws)
