"""Families that modify another: extra mass at zero, and censoring.

Each keeps the base family's `loc`, `scale` and `df`. Its `parameters` are its own array, then the base's.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike
from scipy import special

from ppl_compare.models.families.base import Family, Observation, flatten_parameter
from ppl_compare.models.families.generic import Generic
from ppl_compare.models.tracing import unwrap_distribution


def _unwrap(observation: Observation) -> Observation:
    return observation._replace(parameters=observation.parameters[1])


@dataclass(frozen=True)
class ZeroInflated(Family):
    """Zero with the probability whose logit is `parameters[0]`, and otherwise a draw of `base`."""

    base: Family
    prefix, has_atoms = "zero-inflated", True

    def __post_init__(self) -> None:
        is_density = self.base.has_noise_scale and not self.base.is_continuous
        vars(self).update(
            name=f"{self.prefix} {self.base.name}",
            target_kind="counts" if self.base.is_count else "numbers with exact zeros",
            is_count=self.base.is_count,
            has_mean=self.base.has_mean,
            has_noise_scale=is_density,
            has_information=is_density,
        )

    def extract(self, fn: dist.Distribution, row_count: int) -> Observation:
        observation = self.base.extract(unwrap_distribution(fn.base_dist), row_count)
        logits = fn.gate_logits if "gate_logits" in vars(fn) else jax.scipy.special.logit(fn.gate)
        return observation._replace(parameters=(flatten_parameter(logits), observation.parameters))

    def get_bounds(self, observation: Observation) -> tuple[ArrayLike, ArrayLike]:
        low, high = self.base.get_bounds(_unwrap(observation))
        return jnp.minimum(low, 0), high

    def get_feasible_targets(self, observation: Observation) -> jax.Array:
        return self.base.get_feasible_targets(_unwrap(observation))

    def _compute_log_weights(self, observation: Observation) -> tuple[jax.Array, jax.Array]:
        """The log of the factor on the base's density away from zero, and the log probability of zero."""
        logits = observation.parameters[0]
        log_factor = jax.nn.log_sigmoid(-logits)
        base_at_zero = self.base.compute_log_density(_unwrap(observation), 0.0)
        return log_factor, jnp.logaddexp(jax.nn.log_sigmoid(logits), log_factor + base_at_zero)

    def _compute_factor(self, observation: Observation) -> np.ndarray:
        """The factor on the base's density away from zero, on the host."""
        return special.expit(-observation.parameters[0])

    def compute_log_density(self, observation: Observation, y: ArrayLike) -> jax.Array:
        log_factor, at_zero = self._compute_log_weights(observation)
        away = self.base.compute_log_density(_unwrap(observation), jnp.where(y == 0, 1.0, y))
        return jnp.where(y == 0, at_zero, log_factor + away)

    def compute_moments(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.base.compute_moments(_unwrap(observation))
        factor = self._compute_factor(observation)
        return factor * mean, factor * (variance + (1 - factor) * mean**2)

    def compute_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        factor = self._compute_factor(observation)
        return factor * self.base.compute_cdf(_unwrap(observation), y) + (1 - factor) * (y >= 0)

    def compute_left_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        factor = self._compute_factor(observation)
        return factor * self.base.compute_left_cdf(_unwrap(observation), y) + (1 - factor) * (y > 0)

    def draw_samples(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        samples = self.base.draw_samples(_unwrap(observation), rng)
        return samples * (rng.logistic(size=samples.shape) > observation.parameters[0])


class Hurdle(ZeroInflated):
    """Like `ZeroInflated`, but `base` is conditioned on not being zero."""

    prefix = "hurdle"

    def _compute_log_weights(self, observation: Observation) -> tuple[jax.Array, jax.Array]:
        logits = observation.parameters[0]
        log_factor = jax.nn.log_sigmoid(-logits)
        if self.is_count:
            log_factor -= jax.nn.log1mexp(-self.base.compute_log_density(_unwrap(observation), 0.0))
        return log_factor, jax.nn.log_sigmoid(logits)

    def _compute_factor(self, observation: Observation) -> np.ndarray:
        base_at_zero = self.base.compute_cdf(_unwrap(observation), np.zeros(())) if self.is_count else 0.0
        return super()._compute_factor(observation) / np.maximum(1 - base_at_zero, 1e-15)

    def draw_samples(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        return (Family if self.is_count else ZeroInflated).draw_samples(self, observation, rng)

    def transform_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.base.transform_targets(y)

    def get_noise_family(self) -> Family:
        return self.base.get_noise_family()

    def whiten_jacobian(self, observation: Observation, jacobian: Observation) -> jax.Array:
        gate = jnp.broadcast_to(jax.nn.sigmoid(observation.parameters[0]), observation.loc.shape)[
            :, None, None
        ]
        base_root = self.base.whiten_jacobian(_unwrap(observation), _unwrap(jacobian))
        gate_root = jnp.sqrt(gate) * jacobian.parameters[0][:, None]
        return jnp.sqrt(1 - gate) * jnp.concatenate([base_root, gate_root], axis=1)

    def extrapolate(self, observation: Observation, tangent: Observation) -> Observation:
        base = self.base.extrapolate(_unwrap(observation), _unwrap(tangent))
        return base._replace(parameters=(observation.parameters[0] + tangent.parameters[0], base.parameters))


@dataclass(frozen=True)
class Censored(Family):
    """The parts and predictions are those of the uncensored value. `parameters[0]` is 1 at censored rows."""

    base: Generic
    is_left: bool
    is_censored = True

    def __post_init__(self) -> None:
        name = f"{'left' if self.is_left else 'right'}-censored {self.base.name}"
        vars(self).update(name=name, is_count=self.base.is_count, has_mean=self.base.has_mean)

    def extract(self, fn: dist.Distribution, row_count: int) -> Observation:
        observation = self.base.extract(unwrap_distribution(fn.base_dist), row_count)
        return observation._replace(parameters=(flatten_parameter(fn.censored), observation.parameters))

    def compute_log_density(self, observation: Observation, y: ArrayLike) -> jax.Array:
        wrap = dist.LeftCensoredDistribution if self.is_left else dist.RightCensoredDistribution

        def compute(fn: dist.Distribution, _: None, y: jax.Array, flag: jax.Array) -> jax.Array:
            return wrap(fn, flag > 0).log_prob(y)

        flags, parameters = observation.parameters
        return self.base.map_rows(compute, parameters, y, jnp.broadcast_to(flags, observation.loc.shape))

    def get_censored_sides(self, observation: Observation) -> tuple[np.ndarray | bool, np.ndarray | bool]:
        flags = observation.parameters[0] > 0
        return (flags, False) if self.is_left else (False, flags)

    def get_bounds(self, observation: Observation) -> tuple[ArrayLike, ArrayLike]:
        return self.base.get_bounds(_unwrap(observation))

    def compute_moments(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        return self.base.compute_moments(_unwrap(observation))

    def compute_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        return self.base.compute_cdf(_unwrap(observation), y)
