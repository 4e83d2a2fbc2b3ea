"""Several numeric targets, whose noises are independent given the weights."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike

from ppl_compare.models.families.base import Family, Observation
from ppl_compare.models.families.location_scale import LocationScale


@dataclass(frozen=True)
class MultiTarget(Family):
    """Each array of an Observation has a last axis of targets. Scores use `base`, on one target at a time."""

    base: LocationScale
    target_count: int

    target_kind = "numbers"
    is_continuous = is_smoothable = has_noise_scale = has_information = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.base.name

    @property
    def has_mean(self) -> bool:  # type: ignore[override]
        return self.base.has_mean

    @property
    def target_shape(self) -> tuple[int, ...]:
        return (self.target_count,)

    def get_marginal_family(self) -> Family:
        return self.base

    def extract(self, fn: dist.Distribution, row_count: int) -> Observation:
        def broadcast(value: ArrayLike, min_row_count: int = 1) -> jax.Array:
            shape = jnp.broadcast_shapes(jnp.shape(value), (min_row_count, self.target_count))
            return jnp.broadcast_to(jnp.asarray(value, float), shape)

        df = broadcast(fn.df) if hasattr(fn, "df") else None
        return Observation(broadcast(fn.loc, row_count), broadcast(fn.scale), df)

    def compute_log_density(self, observation: Observation, y: ArrayLike) -> jax.Array:
        return self.base.compute_log_density(observation, y).sum(-1)

    def get_feasible_targets(self, observation: Observation) -> jax.Array:
        return jnp.ones(observation.loc.shape)

    def get_monitored_values(self, observation: Observation) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each array has an equal, contiguous block of values for each target."""
        mean, noises = self.base.get_monitored_values(observation)
        mean, noise = (a.swapaxes(1, 2).reshape(len(a), -1) for a in (mean, np.hstack(noises)))
        return mean, [noise]

    def whiten_jacobian(self, observation: Observation, jacobian: Observation) -> jax.Array:
        root = jnp.sqrt(self.base.get_standard_information(observation.df)) / observation.scale
        return root[..., None] * jacobian.loc
