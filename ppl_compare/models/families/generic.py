"""The family of any other scalar distribution: NumPyro's, TensorFlow Probability's, or the user's own."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike
from scipy import special

from ppl_compare.backend.blocks import split_into_blocks
from ppl_compare.backend.compilation import jit_cached
from ppl_compare.models.families.base import Family, Observation
from ppl_compare.models.families.quadrature import Density
from ppl_compare.models.families.template import (
    Node,
    Slot,
    create_template,
    fill_template,
    is_tfp,
    iterate_nodes,
)
from ppl_compare.models.tracing import lock_numpyro

BLOCK_SIZE = 4096  # pairs of a draw and a row in one compiled call
NO_MEAN = {"Cauchy", "HalfCauchy", "Levy"}
BOUNDED = {"TwoSidedTruncatedDistribution", "SigmoidTransform", "Sigmoid"}
WRONG_MOMENTS = NO_MEAN | {"VonMises"}  # the latter's are circular
AUXILIARY = dist.CategoricalLogits, dist.CategoricalProbs, dist.Dirichlet  # parts of mixtures and of a Beta


def _compute_binomial_cdf(fn: dist.Distribution, y: np.ndarray) -> np.ndarray:
    probability = special.expit(fn.logits) if isinstance(fn, dist.BinomialLogits) else fn.probs
    below = np.clip(y, 0, fn.total_count - 1)
    inner = special.betainc(fn.total_count - below, below + 1, 1 - probability)
    return np.where(y < 0, 0, np.where(y >= fn.total_count, 1, inner))


# SciPy's incomplete gamma and beta functions need no compilation, and are faster than JAX's.
HOST_CDFS: dict[type, Callable[[dist.Distribution, np.ndarray], np.ndarray]] = {
    dist.Gamma: lambda fn, y: special.gammainc(fn.concentration, fn.rate * np.maximum(y, 0)),
    dist.BinomialLogits: _compute_binomial_cdf,
    dist.BinomialProbs: _compute_binomial_cdf,
} | dict.fromkeys(
    (dist.Beta, dist.BetaProportion),
    lambda fn, y: special.betainc(fn.concentration1, fn.concentration0, np.clip(y, 0, 1)),
)


def _get_statistic(fn: dist.Distribution, name: str) -> jax.Array:
    return jnp.asarray(getattr(fn, name)() if is_tfp(type(fn)) else getattr(fn, name), float)


def _is_discrete(fn: dist.Distribution) -> bool:
    if not is_tfp(type(fn)):
        return fn.support.is_discrete
    inner = getattr(fn, "components_distribution", None) or getattr(fn, "components", [None])[0]
    return _is_discrete(inner) if inner else fn.experimental_default_event_space_bijector() is None


def _get_bounds(fn: dist.Distribution) -> tuple[jax.Array, jax.Array]:
    low, high = -jnp.inf, jnp.inf
    if is_tfp(type(fn)):
        if _is_discrete(fn):
            low = low if type(fn).__name__ == "Skellam" else 0.0
            high = fn.total_count if type(fn).__name__ in ("Binomial", "BetaBinomial") else high
        elif bijector := fn.experimental_default_event_space_bijector():
            low, high = bijector.forward(jnp.array([low, high]))
    elif type(fn) is dist.TransformedDistribution:  # its own `support` ignores that of the base
        low, high = dist.transforms.ComposeTransform(fn.transforms)(jnp.stack(_get_bounds(fn.base_dist)))
    else:
        low, high = getattr(fn.support, "lower_bound", low), getattr(fn.support, "upper_bound", high)
    return jnp.asarray(jnp.minimum(low, high), float), jnp.asarray(jnp.maximum(low, high), float)


def _is_inherited(kind: type, name: str) -> bool:
    """Whether `kind` overrides `log_prob` but inherits `name`, which then describes another distribution."""
    owner = next(base for base in kind.__mro__ if name in vars(base) or "log_prob" in vars(base))
    return name not in vars(owner)


@cache
def _has_closed_form(template: Node, name: str) -> bool:
    """Whether the distribution has a valid `mean`, `variance` or `cdf`."""
    kinds = [node.kind for node in iterate_nodes(template) if isinstance(node, Node)]
    if name != "cdf" and any(kind.__name__ in WRONG_MOMENTS for kind in kinds):
        return False
    kinds = [kind for kind in kinds if kind not in AUXILIARY]
    if any(issubclass(kind, dist.Distribution) and _is_inherited(kind, name) for kind in kinds):
        return False

    def evaluate(*arrays: jax.Array) -> jax.Array:
        fn = fill_template(template, iter(arrays))
        return fn.cdf(jnp.ones(())) if name == "cdf" else _get_statistic(fn, name)

    try:
        # NumPyro imports TensorFlow Probability for some CDFs, and that import warns.
        with lock_numpyro(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            jax.eval_shape(evaluate, *(np.ones(shape) for shape in _list_shapes(template)))
    except NotImplementedError:
        return False
    return True


def _list_shapes(template: Node) -> list[tuple[int, ...]]:
    return [node.shape for node in iterate_nodes(template) if isinstance(node, Slot)]


@dataclass(frozen=True)
class Generic(Family):
    """`parameters` holds the arrays of `template`, then the result of `Density.find_peak` if that is needed.

    `loc` is the mean where that has a closed form, and otherwise a typical value.
    """

    template: Node
    is_count: bool

    @classmethod
    def from_distribution(cls, fn: dist.Distribution) -> Generic:
        template = create_template(fn, [])
        assert isinstance(template, Node)
        return cls(template, _is_discrete(fn))

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.template.kind.__name__

    @property
    def has_mean(self) -> bool:  # type: ignore[override]
        names = {node.kind.__name__ for node in iterate_nodes(self.template) if isinstance(node, Node)}
        return not names & NO_MEAN or bool(names & BOUNDED)

    def _has_closed_forms(self, *names: str) -> bool:
        return all(_has_closed_form(self.template, name) for name in names)

    def map_rows(self, function: Callable, parameters: tuple, *values: ArrayLike) -> jax.Array:
        """`function(fn, peak, *values)` for each row's scalar distribution `fn`. Leading axes broadcast."""
        shapes = _list_shapes(self.template)
        slot_count, shapes = len(shapes), [*shapes, (2,)][: len(parameters)] + [()] * len(values)

        def apply(*arrays: jax.Array) -> jax.Array:
            peak = arrays[slot_count] if len(parameters) > slot_count else None
            return function(fill_template(self.template, iter(arrays)), peak, *arrays[len(parameters) :])

        arrays = [jnp.asarray(array, float) for array in (*parameters, *values)]
        batches = [
            array.shape[: array.ndim - len(shape)] for array, shape in zip(arrays, shapes, strict=True)
        ]
        rank = max(map(len, batches), default=0)
        batches = [(1,) * (rank - len(batch)) + batch for batch in batches]
        for sizes in reversed(list(zip(*batches, strict=True))):  # an array is not mapped along a size of 1
            apply = jax.vmap(apply, tuple(0 if size == max(sizes) else None for size in sizes))
        full_batch = np.max(batches, axis=0) if batches else ()
        squeezed = [
            array.reshape(
                *(size for size, full in zip(batch, full_batch, strict=True) if size == full), *shape
            )
            for array, batch, shape in zip(arrays, batches, shapes, strict=True)
        ]
        with lock_numpyro():
            return apply(*squeezed)

    def _map_on_host(self, function: Callable, observation: Observation, *values: np.ndarray) -> np.ndarray:
        """`map_rows` in double precision, on blocks of a fixed size so that it compiles once."""
        shape = np.broadcast_shapes(observation.loc.shape, *map(np.shape, values))
        arrays = [
            np.broadcast_to(a, shape + a.shape[2:]).reshape(-1, *a.shape[2:]) for a in observation.parameters
        ]
        arrays += [np.broadcast_to(value, shape).ravel() for value in values]
        compiled, count = jit_cached(self.map_rows, function), len(observation.parameters)
        with jax.enable_x64(True):
            blocks = zip(*(split_into_blocks(a.astype(float), BLOCK_SIZE) for a in arrays), strict=True)
            results = np.concatenate([compiled(block[:count], *block[count:]) for block in blocks])
        return results[: len(arrays[0])].reshape(shape + results.shape[1:])

    def extract(self, fn: dist.Distribution, row_count: int) -> Observation:
        arrays: list[jax.Array] = []
        create_template(fn, arrays)
        is_closed = self.template.kind in HOST_CDFS or self._has_closed_forms("mean", "variance", "cdf")
        if not (self.is_count or is_closed):
            constants = jax.lax.stop_gradient(tuple(arrays))
            arrays.append(self.map_rows(lambda fn, _: _get_density(fn).find_peak(), constants))
        loc = self.map_rows(self._get_location, jax.lax.stop_gradient(tuple(arrays)))
        return Observation(jnp.broadcast_to(loc, (row_count,)), parameters=tuple(arrays))

    def _get_location(self, fn: dist.Distribution, peak: jax.Array | None) -> jax.Array:
        if self._has_closed_forms("mean"):
            return _get_statistic(fn, "mean")
        return jnp.zeros(()) if peak is None else _get_density(fn).constrain(peak[:1])[0][0]

    def compute_log_density(self, observation: Observation, y: ArrayLike) -> jax.Array:
        log_density = self.map_rows(lambda fn, _, y: fn.log_prob(y), observation.parameters, y)
        return jnp.broadcast_to(log_density, jnp.broadcast_shapes(observation.loc.shape, jnp.shape(y)))

    def get_bounds(self, observation: Observation) -> tuple[jax.Array, jax.Array]:
        return self.map_rows(lambda fn, _: _get_bounds(fn), observation.parameters)  # type: ignore[return-value]

    def _trace_moments(self, fn: dist.Distribution, peak: jax.Array) -> jax.Array:
        density = _get_density(fn)
        if not self.has_mean:
            return jnp.stack([self._trace_median(fn, peak), jnp.inf])
        if self._has_closed_forms("mean", "variance"):
            return jnp.stack([_get_statistic(fn, "mean"), _get_statistic(fn, "variance")])
        if not self.is_count:
            return jnp.stack(density.integrate_moments(peak))
        _, first, second = density.sum_moments(density.low, density.high)
        return jnp.stack([density.low + first, second - first**2])

    def _trace_median(self, fn: dist.Distribution, peak: jax.Array) -> jax.Array:
        def constrain(offset: jax.Array) -> jax.Array:
            return _get_density(fn).constrain(peak[:1] + peak[1] * jnp.sinh(offset))[0][0]

        def bisect(index: jax.Array, offset: jax.Array) -> jax.Array:
            return offset + 8 * 0.5**index * jnp.sign(0.5 - self.trace_cdf(fn, peak, constrain(offset)))

        return constrain(jax.lax.fori_loop(0, 32, bisect, jnp.zeros(())))

    def trace_cdf(self, fn: dist.Distribution, peak: jax.Array, y: jax.Array) -> jax.Array:
        density = _get_density(fn)
        if self._has_closed_forms("cdf"):
            cdf = fn.cdf(y)
        elif not self.is_count:
            cdf = density.integrate_cdf(peak, y)
        elif self._has_closed_forms("mean", "variance"):
            first = _get_statistic(fn, "mean") - 12 * jnp.sqrt(1 + _get_statistic(fn, "variance"))
            cdf = density.sum_moments(jnp.fmax(density.low, jnp.floor(first)), y)[0]
        else:
            cdf = density.sum_moments(density.low, y)[0]
        is_below = y < density.low if self.is_count else y <= density.low
        return jnp.where(is_below, 0, jnp.where(y >= density.high, 1, jnp.clip(cdf, 0, 1)))

    def compute_moments(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        moments = self._map_on_host(self._trace_moments, observation)
        return moments[..., 0], moments[..., 1]

    def compute_cdf(self, observation: Observation, y: np.ndarray) -> np.ndarray:
        y = np.floor(y) if self.is_count else y
        if compute := HOST_CDFS.get(self.template.kind):
            cdf = compute(fill_template(self.template, iter(observation.parameters)), y)
            return np.broadcast_to(cdf, np.broadcast_shapes(observation.loc.shape, np.shape(y)))
        cdf = self._map_on_host(self.trace_cdf, observation, y)
        if np.isnan(cdf).any():
            raise FloatingPointError(
                f"The CDF of {self.name} could not be integrated. Give it a `cdf` method."
            )
        return cdf


def _get_density(fn: dist.Distribution) -> Density:
    return Density(fn.log_prob, *_get_bounds(fn))
