"""The Family contract.

Methods that take `np.ndarray` run on the host in double precision. The others are traced by JAX.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike

from ppl_compare.models.families.quantiles import solve_quantiles


class Observation(NamedTuple):
    """The distribution of y at some rows. From a fit, each array has a leading axis of draws.

    The fields hold JAX arrays inside a trace, and NumPy arrays outside. With several targets, each has a last
    axis of targets.
    """

    loc: Any  # (rows,): the location, which is not the mean in every family; for classes, (rows, classes)
    scale: Any = None  # (rows,), or (1,) where it is the same for all rows
    df: Any = None  # like `scale`, for Student-t
    parameters: Any = None  # a pytree of the family's other parameters, each (rows or 1, ...)


def flatten_parameter(value: ArrayLike, row_count: int | None = None) -> jax.Array:
    flat = jnp.ravel(jnp.asarray(value, float))
    return flat if row_count is None else jnp.broadcast_to(flat, (row_count,))


@dataclass(frozen=True)
class Family:
    """A kind of distribution. It is hashable, and holds no parameter that varies with the weights."""

    name = ""  # as stored runs record it
    target_kind = "numbers with this likelihood"  # what y holds, for messages
    is_continuous = False  # y = loc + scale * z, so y can be standardised
    is_count = False  # y is a whole number
    is_categorical = False
    is_censored = False
    is_smoothable = False  # `perturb_targets` is defined
    has_noise_scale = False  # `Observation.scale` is the scale of `transform_targets(y) - loc`
    has_information = False  # `whiten_jacobian` is defined
    has_dispersion = True  # False if the mean determines the noise
    has_mean = True  # if False, `compute_moments` gives a median and an infinite variance

    @property
    def has_atoms(self) -> bool:
        """Whether some value of y has a positive probability."""
        return self.is_count

    @property
    def target_shape(self) -> tuple[int, ...]:
        """The shape of y at one row."""
        return ()

    def get_marginal_family(self) -> Family:
        """The family of one target."""
        return self

    def add_target_axis(self, values: np.ndarray) -> np.ndarray:
        """`values`, (..., rows), in a shape that broadcasts against y."""
        return values[..., None] if self.target_shape else values

    def extract(self, fn: dist.Distribution, row_count: int) -> Observation:
        """The parameters of `fn`, a distribution of this family."""
        raise NotImplementedError

    def build_distribution(self, observation: Observation) -> dist.Distribution:
        """The inverse of `extract`."""
        raise NotImplementedError

    def compute_log_density(self, observation: Observation, y: ArrayLike) -> jax.Array:
        return self.build_distribution(observation).log_prob(y)

    def get_bounds(self, observation: Observation) -> tuple[ArrayLike, ArrayLike]:
        """The lower and upper end of the support."""
        return (0.0 if self.is_count or self.is_categorical else -np.inf), np.inf

    def get_feasible_targets(self, observation: Observation) -> jax.Array:
        """For each row, a value at which the density is finite."""
        low, high = map(jnp.asarray, self.get_bounds(observation))
        inner = jnp.where(jnp.isfinite(high - low), (low + high) / 2, jnp.clip(1.0, low + 1, high - 1))
        return jnp.broadcast_to(jnp.floor(inner) if self.is_count else inner, observation.loc.shape[:1])

    def compute_moments(self, observation: Observation) -> tuple[np.ndarray, np.ndarray | None]:
        """Each draw's mean and noise variance, which give the two parts. For classes, probabilities alone."""
        raise NotImplementedError

    def compute_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        """P(Y <= y), for any real y."""
        raise NotImplementedError

    def compute_left_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        """P(Y < y)."""
        return self.compute_cdf(observation, np.ceil(y) - 1 if self.is_count else y)

    def get_censored_sides(self, observation: Observation) -> tuple[np.ndarray | bool, np.ndarray | bool]:
        """Where the true value is at most the recorded one, and where it is at least the recorded one."""
        return False, False

    def draw_representatives(self, observation: Observation, count: int) -> np.ndarray | None:
        """`count` values that represent each draw's distribution, (count, draws, rows), if that is cheap."""
        return None

    def draw_samples(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        """One independent y for each draw and row."""
        shape = observation.loc.shape
        flat = jax.tree.map(
            lambda a: np.broadcast_to(a, shape + a.shape[2:]).reshape(1, -1, *a.shape[2:]), observation
        )
        mean, variance = self.compute_moments(flat)
        assert variance is not None

        def compute_cdf(y: np.ndarray, indices: np.ndarray) -> np.ndarray:
            return self.compute_cdf(jax.tree.map(lambda a: a[:, indices], flat), y)[0]

        levels = rng.random(mean.size)
        return solve_quantiles(compute_cdf, levels, mean[0], np.sqrt(variance[0]), self.is_count).reshape(
            shape
        )

    def get_monitored_values(self, observation: Observation) -> tuple[np.ndarray, list[np.ndarray]]:
        """The mean function and the noise levels on which chains must agree, each (draws, rows or 1)."""
        mean, variance = self.compute_moments(jax.tree.map(lambda a: np.asarray(a, float), observation))
        return mean, [] if variance is None else [np.nan_to_num(np.sqrt(variance), posinf=0)]

    def transform_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With `has_noise_scale`: y in the units of `loc`, and which rows depend on `loc` and `scale`."""
        return y, np.ones(len(y), bool)

    def get_noise_family(self) -> Family:
        """With `has_noise_scale`: the location-scale family of `transform_targets(y)`."""
        return self

    def perturb_targets(self, y: jax.Array, noise: jax.Array) -> jax.Array:
        """y with `noise`, which is in the units of `loc`."""
        return y + noise

    def whiten_jacobian(self, observation: Observation, jacobian: Observation) -> jax.Array:
        """A root of each row's Fisher information, (rows, outputs, weights).

        Each array of `jacobian` is the derivative of that of `observation`, with a last axis of weights.
        """
        raise NotImplementedError

    def extrapolate(self, observation: Observation, tangent: Observation) -> Observation:
        """`observation` after a step that is linear in the parameters that `whiten_jacobian` covers."""
        return observation._replace(loc=observation.loc + tangent.loc)
