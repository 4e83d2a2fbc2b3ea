"""Families of counts, ordered grades and classes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import constraints
from scipy import special

from ppl_compare.models.families.base import Family, Observation, flatten_parameter


class Poisson(Family):
    """`loc` is the mean."""

    name, target_kind, is_count, has_information = "poisson", "counts", True, True
    has_dispersion = False

    def extract(self, fn: dist.Distribution, row_count: int) -> Observation:
        return Observation(flatten_parameter(fn.rate, row_count))

    def build_distribution(self, observation: Observation) -> dist.Distribution:
        return dist.Poisson(observation.loc, validate_args=False)

    def _compute_variance(self, observation: Observation) -> np.ndarray:
        return observation.loc

    def compute_moments(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        return observation.loc, self._compute_variance(observation)

    def compute_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        return np.where(y < 0, 0, special.pdtr(np.floor(np.maximum(y, 0)), observation.loc))

    def draw_representatives(self, observation: Observation, count: int) -> np.ndarray | None:
        return np.random.default_rng(0).poisson(observation.loc, (count, *observation.loc.shape))

    def draw_samples(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(observation.loc)

    def get_monitored_values(self, observation: Observation) -> tuple[np.ndarray, list[np.ndarray]]:
        return observation.loc, jax.tree.leaves(observation.parameters)

    def whiten_jacobian(self, observation: Observation, jacobian: Observation) -> jax.Array:
        return (jacobian.loc / jnp.sqrt(self._compute_variance(observation))[:, None])[:, None]

    def extrapolate(self, observation: Observation, tangent: Observation) -> Observation:
        return observation._replace(loc=observation.loc * jnp.exp(tangent.loc / observation.loc))


class NegativeBinomial(Poisson):
    """`loc` is the mean, and `parameters` the concentration."""

    name, has_dispersion = "negative-binomial", True

    def extract(self, fn: dist.Distribution, row_count: int) -> Observation:
        mean = flatten_parameter(fn.mean, row_count)
        return Observation(mean, parameters=flatten_parameter(fn.concentration))

    def compute_log_density(self, observation: Observation, y: ArrayLike) -> jax.Array:
        """NumPyro's formula with `log1p`, which a large concentration needs in single precision."""
        mean, concentration, y = observation.loc, observation.parameters, jnp.asarray(y, float)
        log_choose = -jax.scipy.special.betaln(concentration, y + 1) - jnp.log(concentration + y)
        log_zero = -concentration * jnp.log1p(mean / concentration)
        return log_choose + log_zero - jax.scipy.special.xlog1py(y, concentration / mean)

    def _compute_variance(self, observation: Observation) -> np.ndarray:
        return observation.loc * (1 + observation.loc / observation.parameters)

    def compute_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        concentration, count = observation.parameters, np.floor(np.maximum(y, 0))
        cdf = special.betainc(concentration, count + 1, concentration / (concentration + observation.loc))
        return np.where(y < 0, 0, cdf)

    def draw_representatives(self, observation: Observation, count: int) -> None:
        return None

    def draw_samples(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(rng.gamma(observation.parameters, observation.loc / observation.parameters))


class OrderedGrades(dist.Distribution):
    """The ordered logistic distribution over `grades`, computed without a difference of probabilities."""

    arg_constraints = {"predictor": constraints.real, "cutpoints": constraints.ordered_vector}  # noqa: RUF012
    pytree_aux_fields = ("grades",)

    def __init__(self, predictor: jax.Array, cutpoints: jax.Array, grades: tuple[float, ...]) -> None:
        self.predictor, self.cutpoints, self.grades = predictor, cutpoints, grades
        super().__init__(jnp.broadcast_shapes(predictor.shape, cutpoints.shape[:-1]), validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.grades[0], self.grades[-1])

    @property
    def logits(self) -> jax.Array:
        """Each grade's log probability: σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b))."""

        def pad(values: jax.Array, before: int, after: int) -> jax.Array:
            return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(before, after)])

        offsets = self.cutpoints - self.predictor[..., None]
        log_below = jax.nn.log_sigmoid(offsets)
        log_gaps = jnp.log(-jnp.expm1(-jnp.diff(self.cutpoints)))
        return pad(log_below, 0, 1) + pad(log_below - offsets, 1, 0) + pad(log_gaps, 1, 1)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return jnp.array(self.grades)[dist.CategoricalLogits(self.logits).sample(key, sample_shape)]

    def log_prob(self, value: ArrayLike) -> jax.Array:
        grades, value = jnp.array(self.grades, float), jnp.asarray(value, float)[..., None]
        is_match = jnp.abs(value - grades) < 1e-3 * np.diff(self.grades).min()
        return jnp.where(is_match.any(-1), jnp.where(is_match, self.logits, 0).sum(-1), -jnp.inf)


@dataclass(frozen=True)
class Ordinal(Family):
    """`loc` is the predictor, and `parameters` the cutpoints, (rows or 1, grades - 1)."""

    grades: tuple[float, ...]
    name, target_kind, has_information, has_atoms = "ordinal", "ordered grades", True, True
    has_dispersion = False

    @property
    def is_count(self) -> bool:  # type: ignore[override]
        return all(grade % 1 == 0 for grade in self.grades)

    def extract(self, fn: dist.Distribution, row_count: int) -> Observation:
        cutpoints = jnp.asarray(fn.cutpoints, float).reshape(-1, len(self.grades) - 1)
        return Observation(flatten_parameter(fn.predictor, row_count), parameters=cutpoints)

    def build_distribution(self, observation: Observation) -> OrderedGrades:
        return OrderedGrades(observation.loc, observation.parameters, self.grades)

    def get_bounds(self, observation: Observation) -> tuple[float, float]:
        return self.grades[0], self.grades[-1]

    def get_feasible_targets(self, observation: Observation) -> jax.Array:
        return jnp.full(len(observation.loc), self.grades[0])

    def compute_probabilities(self, observation: Observation) -> np.ndarray:
        """(draws, rows, grades)."""
        cdf = special.expit(observation.parameters - observation.loc[..., None])
        return np.diff(cdf, prepend=0, append=1)

    def compute_moments(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        probabilities, grades = self.compute_probabilities(observation), np.array(self.grades)
        mean = probabilities @ grades
        return mean, (probabilities * (grades - mean[..., None]) ** 2).sum(-1)

    def draw_samples(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        latent = rng.logistic(observation.loc)[..., None]
        return np.array(self.grades)[(latent > observation.parameters).sum(-1)]

    def _compute_probability_below(self, observation: Observation, grade_count: np.ndarray) -> np.ndarray:
        cutpoints = np.pad(observation.parameters, [(0, 0), (0, 0), (1, 1)], constant_values=np.inf)
        cutpoints[..., 0] = -np.inf
        index = np.broadcast_to(grade_count, observation.loc.shape)[..., None]
        return special.expit(np.take_along_axis(cutpoints, index, -1)[..., 0] - observation.loc)

    def compute_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        return self._compute_probability_below(observation, np.searchsorted(self.grades, y, "right"))

    def compute_left_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        return self._compute_probability_below(observation, np.searchsorted(self.grades, y, "left"))

    def whiten_jacobian(self, observation: Observation, jacobian: Observation) -> jax.Array:
        """For the predictor relative to the mean cutpoint. The gaps between cutpoints are held fixed."""
        probabilities = jnp.exp(self.build_distribution(observation).logits)
        information = (1 - (probabilities**3).sum(-1)) / 3  # McCullagh (1980)
        return (jnp.sqrt(jnp.abs(information))[:, None] * (jacobian.loc - jacobian.parameters.mean(1)))[
            :, None
        ]

    def extrapolate(self, observation: Observation, tangent: Observation) -> Observation:
        return observation._replace(loc=observation.loc + tangent.loc - tangent.parameters.mean(1))


class Categorical(Family):
    """`loc` holds the logits."""

    name, target_kind, is_categorical, has_information = "classes", "class labels", True, True
    has_dispersion = False

    def extract(self, fn: dist.Distribution, row_count: int) -> Observation:
        logits = fn.logits if isinstance(fn, dist.Distribution) else fn.logits_parameter()
        if type(fn).__name__.startswith("Bernoulli"):
            logits = flatten_parameter(logits, row_count)
            return Observation(logits[:, None] * jnp.array([-0.5, 0.5]))
        class_count = logits.shape[-1]
        return Observation(jnp.broadcast_to(logits.reshape(-1, class_count), (row_count, class_count)))

    def compute_log_density(self, observation: Observation, y: ArrayLike) -> jax.Array:
        return dist.CategoricalLogits(observation.loc, validate_args=False).log_prob(jnp.asarray(y, int))

    def compute_moments(self, observation: Observation) -> tuple[np.ndarray, None]:
        return special.softmax(observation.loc, -1), None

    def draw_samples(self, observation: Observation, rng: np.random.Generator) -> np.ndarray:
        return rng.gumbel(observation.loc).argmax(-1)

    def whiten_jacobian(self, observation: Observation, jacobian: Observation) -> jax.Array:
        probabilities = jax.nn.softmax(observation.loc)[..., None]
        return jnp.sqrt(probabilities) * (jacobian.loc - (probabilities * jacobian.loc).sum(1, keepdims=True))
