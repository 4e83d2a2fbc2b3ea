"""The kernel contract, and the Metropolis-adjusted HMC kernel that the reference and `hmc` share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.base import SamplingAlgorithm
from blackjax.mcmc import ghmc, hmc, integrators, proposal

from ppl_compare.inference.long_tables import sum_log_likelihood
from ppl_compare.inference.sampling.shear import Shear
from ppl_compare.models.adapter import Data, Model

SLICE_DRIFT = 0.13


def apply_scale[Array: (np.ndarray, jax.Array)](scale: Array, position: Array) -> Array:
    """Multiply the last axis of `position` by a diagonal, (size,), or by a matrix, (size, size)."""
    return position * scale if scale.ndim == 1 else position @ scale.T


@dataclass(frozen=True)
class LogDensity:
    """The log posterior in whitened coordinates, in which a kernel needs no mass matrix."""

    model: Model
    data: Data
    origin: jax.Array  # (size,)
    scale: jax.Array  # a root of the inverse mass matrix
    shear: Shear | None = None

    def _transform(self, position: jax.Array) -> tuple[jax.Array, jax.Array | float]:
        coordinates = self.origin + apply_scale(self.scale, position)
        return self.shear.to_weights(self.model, coordinates) if self.shear else (coordinates, 0.0)

    def to_weights(self, position: jax.Array) -> jax.Array:
        return self._transform(position)[0]

    def __call__(self, position: jax.Array) -> jax.Array:
        weights, correction = self._transform(position)
        log_likelihood = sum_log_likelihood(self.model, weights, self.data)
        return self.model.log_prior(weights, self.data.x) + correction + log_likelihood


class KernelParameters(NamedTuple):
    """Scalars that adaptation may change without another compilation. A kernel reads those that it needs."""

    step_size: np.ndarray | float = 0.0  # the loop fills in each chain's own
    step_count: int = 1  # integration steps an iteration
    momentum_refresh: float = 1.0  # the share of the momentum's variance that each iteration draws anew
    target_acceptance: float = 0.8
    target_energy_variance: float = 5e-4  # a step and weight, for a kernel with no Metropolis step


# The state has BlackJAX's `position` and `logdensity`. The loop also reads `logdensity_grad`, and the info's
# `acceptance_rate`, `energy_change`, `is_divergent`, `energy` and `num_integration_steps`, where they exist.
type Kernel = Callable[[LogDensity, KernelParameters], SamplingAlgorithm]


def _compute_kinetic_energy(momentum: jax.Array, position: jax.Array | None = None) -> jax.Array:
    return 0.5 * jnp.sum(momentum**2)


def create_unevaluated_state(shape: tuple[int, ...]) -> ghmc.GHMCState:
    """States of `persistent_hmc` at position 0, (chain, size). One step of size 0 evaluates them."""
    zeros = np.zeros(shape)
    return ghmc.GHMCState(zeros, zeros, np.full(shape[0], -np.inf), zeros, np.zeros(shape[0]))


def persistent_hmc(logdensity_fn: LogDensity, parameters: KernelParameters) -> SamplingAlgorithm:
    """HMC that keeps part of its momentum (Horowitz 1991). With `momentum_refresh` = 1 it is plain HMC.

    A rejection reverses the momentum. Neal's (2020) drifting acceptance threshold clusters the rejections,
    which leaves long runs in one direction between them.
    """

    def init(position: jax.Array, rng_key: jax.Array) -> ghmc.GHMCState:
        noise = jax.random.normal(rng_key, (len(position) + 1,))
        density_and_gradient = jax.value_and_grad(logdensity_fn)(position)
        return ghmc.GHMCState(position, noise[1:], *density_and_gradient, jax.lax.erf(noise[0] * 0.5**0.5))

    def step(rng_key: jax.Array, state: ghmc.GHMCState) -> tuple[ghmc.GHMCState, hmc.HMCInfo]:
        noise, refresh = jax.random.normal(rng_key, (len(state.position) + 1,)), parameters.momentum_refresh
        momentum = jnp.sqrt(1 - refresh) * state.momentum + jnp.sqrt(refresh) * noise[1:]
        # Mostly near the adapted step size, and occasionally much smaller, to pass through stiff regions.
        jitter = 1.1 - 0.75 * jnp.tanh(0.25 * noise[0] ** 2)
        propose = hmc.hmc_proposal(
            integrators.velocity_verlet(logdensity_fn, _compute_kinetic_energy),
            _compute_kinetic_energy,
            parameters.step_size * jitter,
            parameters.step_count,
            sample_proposal=proposal.nonreversible_slice_sampling,
        )
        threshold = (state.slice + 1 + SLICE_DRIFT) % 2 - 1
        start = integrators.IntegratorState(state.position, momentum, state.logdensity, state.logdensity_grad)
        end, info, accepted_threshold = propose(threshold, start)
        threshold = jnp.where(info.is_accepted, accepted_threshold, threshold)
        state = ghmc.GHMCState(end.position, -end.momentum, end.logdensity, end.logdensity_grad, threshold)
        return state, info._replace(energy=_compute_kinetic_energy(end.momentum) - end.logdensity)

    return SamplingAlgorithm(init, step)
