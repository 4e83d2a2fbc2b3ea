"""Families with a location and a scale, for y or for its logarithm."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special

from ppl_compare.models.families.base import Family, Observation, flatten_parameter


class LocationScale(Family):
    """y = loc + scale * z. A subclass describes z, whose shape parameter `df` may be None."""

    distribution: ClassVar[type[dist.Distribution]]
    target_kind = "numbers"
    is_continuous = is_smoothable = has_noise_scale = has_information = True

    def get_standard_variance(self, df: np.ndarray | None) -> np.ndarray | float:
        raise NotImplementedError

    def get_standard_information(self, df: jax.Array | None) -> jax.Array | float:
        """The Fisher information about the location of z."""
        return 1.0

    def compute_standard_cdf(self, z: np.ndarray, df: np.ndarray | None) -> np.ndarray:
        raise NotImplementedError

    def trace_standard_cdf(self, z: jax.Array, df: jax.Array | None) -> jax.Array:
        """`compute_standard_cdf` in JAX, which may be less accurate in the far tails."""
        raise NotImplementedError

    def compute_standard_quantile(self, p: np.ndarray, df: np.ndarray | None) -> np.ndarray:
        raise NotImplementedError

    def extract(self, fn: dist.Distribution, row_count: int) -> Observation:
        df = flatten_parameter(fn.df) if hasattr(fn, "df") else None
        return Observation(flatten_parameter(fn.loc, row_count), flatten_parameter(fn.scale), df)

    def build_distribution(self, observation: Observation) -> dist.Distribution:
        shape = {} if observation.df is None else {"df": observation.df}
        return self.distribution(loc=observation.loc, scale=observation.scale, validate_args=False, **shape)

    def compute_moments(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        return observation.loc, observation.scale**2 * self.get_standard_variance(observation.df)

    def compute_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        return self.compute_standard_cdf((y - observation.loc) / observation.scale, observation.df)

    def draw_representatives(self, observation: Observation, count: int) -> np.ndarray | None:
        """Evenly spaced quantiles, shifted for each draw by a golden-ratio sequence."""
        offsets = (0.5 + np.arange(len(observation.loc)) * (5**0.5 - 1) / 2) % 1
        levels = (np.arange(count)[:, None] + offsets)[..., None] / count
        return observation.loc + observation.scale * self.compute_standard_quantile(levels, observation.df)

    def draw_samples(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        levels = rng.random(observation.loc.shape)
        return observation.loc + observation.scale * self.compute_standard_quantile(levels, observation.df)

    def whiten_jacobian(self, observation: Observation, jacobian: Observation) -> jax.Array:
        root = jnp.sqrt(self.get_standard_information(observation.df)) / observation.scale
        return (root[:, None] * jacobian.loc)[:, None]

    def get_monitored_values(self, observation: Observation) -> tuple[np.ndarray, list[np.ndarray]]:
        return observation.loc, [a for a in (observation.scale, observation.df) if a is not None]


class Normal(LocationScale):
    name, distribution = "normal", dist.Normal

    def get_standard_variance(self, df: np.ndarray | None) -> float:
        return 1.0

    def compute_standard_cdf(self, z: np.ndarray, df: np.ndarray | None) -> np.ndarray:
        return special.ndtr(z)

    def trace_standard_cdf(self, z: jax.Array, df: jax.Array | None) -> jax.Array:
        return 0.5 + 0.5 * jax.lax.erf(z * 0.5**0.5)  # half the cost of NumPyro's

    def compute_standard_quantile(self, p: np.ndarray, df: np.ndarray | None) -> np.ndarray:
        return special.ndtri(p)


class Laplace(LocationScale):
    name, distribution = "laplace", dist.Laplace

    def get_standard_variance(self, df: np.ndarray | None) -> float:
        return 2.0

    def compute_standard_cdf(self, z: np.ndarray, df: np.ndarray | None) -> np.ndarray:
        return 0.5 - 0.5 * np.sign(z) * np.expm1(-np.abs(z))

    def trace_standard_cdf(self, z: jax.Array, df: jax.Array | None) -> jax.Array:
        return dist.Laplace(validate_args=False).cdf(z)

    def compute_standard_quantile(self, p: np.ndarray, df: np.ndarray | None) -> np.ndarray:
        return -np.sign(p - 0.5) * np.log1p(-2 * np.abs(p - 0.5))


class StudentT(LocationScale):
    name, distribution = "student-t", dist.StudentT

    def get_standard_variance(self, df: np.ndarray | None) -> np.ndarray:
        assert df is not None
        return np.divide(df, df - 2, out=np.full_like(df, np.inf), where=df > 2)

    def get_standard_information(self, df: jax.Array | None) -> jax.Array:
        assert df is not None
        return (df + 1) / (df + 3)

    def compute_standard_cdf(self, z: np.ndarray, df: np.ndarray | None) -> np.ndarray:
        assert df is not None
        return special.stdtr(df, z)

    def trace_standard_cdf(self, z: jax.Array, df: jax.Array | None) -> jax.Array:
        assert df is not None
        # NumPyro's needs TensorFlow Probability.
        return 0.5 + 0.5 * jnp.sign(z) * jax.scipy.special.betainc(0.5, df / 2, z**2 / (df + z**2))

    def compute_standard_quantile(self, p: np.ndarray, df: np.ndarray | None) -> np.ndarray:
        assert df is not None
        return special.stdtrit(df, p)


class Cauchy(LocationScale):
    name, distribution, has_mean = "cauchy", dist.Cauchy, False

    def get_standard_variance(self, df: np.ndarray | None) -> float:
        return np.inf

    def get_standard_information(self, df: jax.Array | None) -> float:
        return 0.5

    def compute_standard_cdf(self, z: np.ndarray, df: np.ndarray | None) -> np.ndarray:
        return np.arctan2(1, -z) / np.pi

    def trace_standard_cdf(self, z: jax.Array, df: jax.Array | None) -> jax.Array:
        return jnp.arctan2(1, -z) / np.pi

    def compute_standard_quantile(self, p: np.ndarray, df: np.ndarray | None) -> np.ndarray:
        return np.tan(np.pi * (p - 0.5))

    def draw_representatives(self, observation: Observation, count: int) -> None:
        """None, because the most extreme quantile would dominate the CRPS."""


class LogNormal(Family):
    """`loc` and `scale` describe log y."""

    name, target_kind = "lognormal", "positive numbers"
    is_smoothable = has_noise_scale = has_information = True
    extract, whiten_jacobian = Normal().extract, Normal().whiten_jacobian
    get_monitored_values = Normal().get_monitored_values

    def build_distribution(self, observation: Observation) -> dist.Distribution:
        return dist.LogNormal(observation.loc, observation.scale, validate_args=False)

    def get_bounds(self, observation: Observation) -> tuple[float, float]:
        return 0.0, np.inf

    def compute_moments(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            mean = np.exp(observation.loc + observation.scale**2 / 2)
            return mean, mean**2 * np.expm1(observation.scale**2)

    def compute_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return Normal().compute_cdf(observation, np.log(np.maximum(y, 0)))

    def draw_samples(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        return rng.lognormal(observation.loc, observation.scale)

    def transform_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.log(np.where(y > 0, y, 1)), y > 0

    def get_noise_family(self) -> Family:
        return Normal()

    def perturb_targets(self, y: jax.Array, noise: jax.Array) -> jax.Array:
        return y * jnp.exp(noise)
