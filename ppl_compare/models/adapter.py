"""A NumPyro model as pure functions of one flat vector of unconstrained weights."""

import math
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial, wraps
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from numpyro.distributions import biject_to

from ppl_compare.errors import NotApplicable
from ppl_compare.models import families, initialization
from ppl_compare.models.dropping import Dropper
from ppl_compare.models.families import Observation
from ppl_compare.models.tracing import (
    Site,
    compute_width_score,
    constrain_site,
    has_real_support,
    lock_numpyro,
    select_scan_step,
    trace_model,
    unwrap_distribution,
)

type Array = np.ndarray | jax.Array

SMALL_MODEL_SIZE = 100  # weights up to which double precision and second derivatives cost little


class PilotCache:
    """Pilot fits, shared by the methods that see one table. A pytree with no leaves, so JAX ignores it."""

    def __init__(self) -> None:
        # The weights, and their cost in gradients, seconds and warm seconds.
        self.entries: dict[Hashable, tuple[np.ndarray, tuple[float, float, float]]] = {}
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple:
        return PilotCache, ()


jax.tree_util.register_pytree_node(PilotCache, lambda _: ((), None), lambda *_: PilotCache())


class Data(NamedTuple):
    """Training rows in the model's units. Inside a compiled function the arrays are tracers."""

    x: np.ndarray  # (rows, inputs)
    y: np.ndarray  # (rows,), or (rows, targets); `unit`, `scale` and `df` then have that last axis too
    weight: np.ndarray  # (rows,): how often each row counts; 0 leaves it out
    monitor: np.ndarray | None = None  # (monitored rows, inputs): where samplers check convergence
    unit: float | np.ndarray = 1.0  # one unit of y, in the target's own units
    # (rows,) or (1,): a noise scale, and Student-t's df, that replace the model's in the likelihood
    scale: np.ndarray | None = None
    df: np.ndarray | None = None
    pilots: PilotCache | None = None  # where `hold_noise` finds a pilot that another method has fitted
    test_share: float = 1.0  # the leading share of `monitor` on which usable draws are counted

    @classmethod
    def of(cls, x: ArrayLike, y: ArrayLike, monitor: ArrayLike | None = None, unit: ArrayLike = 1.0) -> Data:
        x, y = np.asarray(x, float), np.asarray(y, float)
        monitor = x[:100] if monitor is None else np.asarray(monitor, float)
        return cls(
            x, y.ravel() if y.size == len(x) else y, np.ones(len(x)), monitor, np.asarray(unit, float)[()]
        )

    @property
    def monitored_inputs(self) -> np.ndarray:
        return self.x[:100] if self.monitor is None else self.monitor

    def take(self, rows: Array | slice) -> Data:
        scale, df = (a if a is None or len(a) == 1 else a[rows] for a in (self.scale, self.df))
        return Data(self.x[rows], self.y[rows], self.weight[rows], None, self.unit, scale, df)

    def override_noise(self, observation: Observation) -> Observation:
        return observation if self.scale is None else observation._replace(scale=self.scale, df=self.df)


def _require_tracers[F: Callable](method: F) -> F:
    """Compile an eager call of `method(model, weights, x, ...)` if the model has constants to replay.

    A concrete `x` would reach NumPy itself, and give sizes from its own rows instead of the training rows.
    """

    @wraps(method)
    def call(model: Model, weights: jax.Array, x: jax.Array, *args: object, **kwargs: object) -> object:
        if getattr(model.fn, "constants", None) and not isinstance(x, jax.core.Tracer):
            return jax.jit(lambda weights, x: method(model, weights, x, *args, **kwargs))(weights, x)
        return method(model, weights, x, *args, **kwargs)

    return cast(F, call)


@dataclass(frozen=True)
class Model:
    """What methods know of a model. `adapt` builds it.

    It is hashable, and equal models compute the same values, so it can key compiled programs and pilots.
    """

    fn: Callable = field(compare=False)
    fn_key: Hashable  # a built-in model itself, or the id of a user's function, which may be unhashable
    inputs: int
    sites: tuple[tuple[str, tuple[int, ...]], ...]  # each latent's name and unconstrained shape
    observed: str
    family: families.Family
    drops: tuple[tuple[int, ...], ...] = ()  # the shape of each dropped array, with 1 for its rows
    noise_sites: tuple[str, ...] = ()  # latents that set the noise and leave the mean unchanged
    learns_noise: bool = False
    hierarchical: tuple[str, ...] = ()  # latents of the mean whose prior depends on other latents
    conditioned: tuple[str, ...] = ()  # observed sites other than the target, which are part of the prior
    factors: tuple[str, ...] = ()  # those of them whose density depends on latents
    is_masked: bool = False  # whether the target's site has a mask, which must be True at every row
    uses_training_rows: bool = False  # whether the prior reads x or len(x)
    fingerprint: str | None = None  # a hash of a user's function, as it was traced

    @property
    def is_builtin(self) -> bool:
        return self.fn_key is self.fn

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.sites)

    def split[A: Array](self, weights: A) -> dict[str, A]:
        """The last axis of `weights`, split by site."""
        ends = np.cumsum([math.prod(shape) for _, shape in self.sites])
        parts = (jnp if isinstance(weights, jax.Array) else np).split(weights, ends[:-1], axis=-1)
        return {
            name: part.reshape(weights.shape[:-1] + shape)
            for (name, shape), part in zip(self.sites, parts, strict=True)
        }

    def make_dummy_targets(self, row_count: int) -> jax.Array:
        dtype = int if self.family.is_categorical or self.family.is_count else float
        return jnp.zeros((row_count, *self.family.target_shape), dtype)

    def run(self, parts: Mapping[str, Array], x: Array, dropper: Dropper | None = None) -> dict[str, Site]:
        """The sites at the rows `x`, given each latent's unconstrained value."""
        constrain = partial(constrain_site, parts)
        # Even a latent's support may depend on the training rows.
        sites = self.run_prior(constrain, x) if self.uses_training_rows else {}

        def get_value(site: Site) -> jax.Array:
            if not sites:
                return constrain(site)
            return jnp.asarray(select_scan_step(site, sites[site["name"]]["value"]))

        return trace_model(self.fn, x, self.make_dummy_targets(len(x)), get_value, dropper)

    def run_prior(self, get_value: Callable[[Site], jax.Array], x: Array) -> dict[str, Site]:
        """The sites with the priors that they have on the training rows."""
        if self.uses_training_rows:
            x = jnp.copy(self.fn.training.x.astype(jnp.result_type(float)))  # type: ignore[attr-defined]
        return trace_model(self.fn, x, self.make_dummy_targets(len(x)), get_value)

    def get_row_mask(self, x: jax.Array, y: jax.Array) -> jax.Array:
        """Whether the likelihood counts each row, (rows,)."""
        sites = trace_model(self.fn, x, y, partial(constrain_site, self.split(jnp.zeros(self.size))))
        return jnp.broadcast_to(jnp.ravel(sites[self.observed].get("row_mask", True)), y.shape)

    @_require_tracers
    def observe(self, weights: Array, x: Array, dropper: Dropper | None = None) -> Observation:
        """The distribution of y at each row of x."""
        return families.extract_observation(
            self.run(self.split(weights), x, dropper)[self.observed]["fn"], len(x), self.family.target_shape
        )

    def log_likelihood(self, weights: Array, data: Data, dropper: Dropper | None = None) -> jax.Array:
        """The log density of each row, times its weight."""
        observation = data.override_noise(self.observe(weights, data.x, dropper))
        return data.weight * self.family.compute_log_density(observation, data.y)

    @_require_tracers
    @lock_numpyro()
    def log_prior(self, weights: Array, x: Array, centre: Array | None = None) -> jax.Array:
        """The log prior of the unconstrained weights. `centre` moves each real location to that draw."""
        parts, total = self.split(weights), jnp.zeros(())
        sites = self.run_prior(partial(constrain_site, parts), x)
        for name, _ in self.sites:
            fn, value = sites[name]["fn"], sites[name]["value"]
            jacobian = biject_to(fn.support).log_abs_det_jacobian(parts[name], value)
            base = unwrap_distribution(fn)
            if centre is not None and has_real_support(sites[name]) and hasattr(base, "loc"):
                value = value - self.split(centre)[name] + base.loc
            total += fn.log_prob(value).sum() + jacobian.sum()
        return total + sum(
            sites[name]["fn"].log_prob(sites[name]["value"]).sum() for name in self.conditioned
        )

    @lock_numpyro()
    def compute_width_score(self, weights: jax.Array, x: jax.Array) -> jax.Array:
        """The derivative of the log prior, up to a constant, in the log of a factor on each prior's width."""
        if self.factors:  # a factor has no width to vary, so the diagnostic is left out
            return jnp.zeros(())
        sites = self.run_prior(partial(constrain_site, self.split(weights)), x)
        return sum((compute_width_score(sites[name]) for name, _ in self.sites), jnp.zeros(()))

    def log_posterior(self, weights: Array, data: Data) -> jax.Array:
        return self.log_prior(weights, data.x) + self.log_likelihood(weights, data).sum()

    @_require_tracers
    def values(self, weights: Array, x: Array) -> dict[str, jax.Array]:
        """Each latent as the model sees it, within its constraints."""
        sites = self.run_prior(partial(constrain_site, self.split(weights)), x)
        return {name: sites[name]["value"] for name, _ in self.sites}

    def prior_draws(self, rng: np.random.Generator, count: int, x: np.ndarray) -> np.ndarray:
        """Draws of the unconstrained weights, (count, size)."""
        if self.factors:
            raise NotApplicable(
                f"The factor {self.factors[0]!r} is part of the prior, so there are no exact prior draws. "
                "Write it as a distribution in numpyro.sample, or use `smoothed`."
            )
        return initialization.draw_prior(self, rng, count, x, is_bounded=False)[0]

    def starts(self, rng: np.random.Generator, count: int, x: np.ndarray) -> np.ndarray:
        """Initial weights, (count, size), at which the density and its gradient are finite on `x`."""
        return initialization.draw_starts(self, rng, count, x)

    @cached_property
    def supports_double_precision(self) -> bool:
        """False if the model fixes float32 where JAX needs equal types, such as in a loop's carry."""
        try:
            with jax.enable_x64(True):
                jax.eval_shape(self.observe, np.zeros(self.size), np.zeros((2, self.inputs)))
        except TypeError:
            return False
        return True

    @cached_property
    def has_nonsmooth_activation(self) -> bool:
        """Whether the model has a ReLU. It guides tuning only, so it ignores other nonsmooth functions."""
        return "relu" in self._format_jaxpr()

    @cached_property
    def has_indexing(self) -> bool:
        return "gather" in self._format_jaxpr()

    def _format_jaxpr(self) -> str:
        return str(jax.make_jaxpr(self.observe)(np.zeros(self.size), np.zeros((2, self.inputs))))

    @cached_property
    def prior_spread(self) -> tuple[np.ndarray, np.ndarray]:
        """A robust centre and sd of each weight's prior."""
        return initialization.estimate_prior_spread(self)
