"""Prior draws, and initial weights at which the density and its gradient are finite."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import HalfNormal, Normal, biject_to

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.random import keys
from ppl_compare.models.tracing import (
    Site,
    get_sample_shape,
    has_real_support,
    is_scanned,
    select_scan_step,
    unwrap_distribution,
)

if TYPE_CHECKING:
    from ppl_compare.models.adapter import Model

WIDE_PRIOR_SD = 2.0  # unconstrained prior sd above which initial weights are shrunk
MAX_LOG_VALUE = 40.0  # a constrained latent beyond exp(±40) underflows or overflows when it is squared
MAX_ATTEMPTS = 200


def _draw_prior(model: Model, key: jax.Array, normal: jax.Array, x: jax.Array, is_bounded: bool) -> tuple:
    """One unconstrained prior draw, and which of its entries are constrained.

    With `is_bounded`, entries that are not representable are replaced by those of `normal`, before any other
    latent's prior reads them. Gamma(0.001, 0.001), for example, underflows to 0 in most draws.
    """
    normals, draws = model.split(normal), {}

    def draw_site(site: Site) -> jax.Array:
        name, base, constrain = site["name"], unwrap_distribution(site["fn"]), biject_to(site["fn"].support)
        noise = select_scan_step(site, normals[name])
        # Normal sites reuse the host's draws, because each call of JAX's generator is slow to compile.
        if type(base) is Normal:
            draw = base.loc + base.scale * noise
        elif type(base) is HalfNormal:
            draw = jnp.log(base.scale * jnp.abs(noise))
        else:
            site_key = jax.random.fold_in(key, list(normals).index(name))
            if is_scanned(site):
                site_key = jax.random.fold_in(site_key, site["infer"]["_scan_current_index"])
            try:
                draw = constrain.inv(site["fn"].sample(site_key, get_sample_shape(site)))
            except NotImplementedError:  # an improper prior, or a user's density with no sampler
                draw = noise
        is_representable = jnp.abs(draw) < (jnp.inf if has_real_support(site) else MAX_LOG_VALUE)
        draws[name] = jnp.where(is_representable | ~is_bounded, draw, noise)
        return constrain(draws[name])

    sites = model.run_prior(draw_site, x)
    for name in normals:
        if is_scanned(site := sites[name]):  # a value leaves the body of a scan only through its site
            draws[name] = biject_to(site["fn"].support).inv(site["value"])
    is_constrained = [jnp.full(draws[name].size, not has_real_support(sites[name])) for name in normals]
    return jnp.concatenate([draws[name].ravel() for name in normals]), jnp.concatenate(is_constrained)


def draw_prior(
    model: Model, rng: np.random.Generator, count: int, x: np.ndarray, is_bounded: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Unconstrained draws of shape (count, size), and a mask of the constrained weights, (size,)."""
    draw, rows = jit_cached(_draw_prior, model), jnp.asarray(x[:16])
    results = [draw(keys(rng), rng.normal(size=model.size), rows, np.bool_(is_bounded)) for _ in range(count)]
    return np.array([weights for weights, _ in results], float), np.asarray(results[0][1])


def estimate_prior_spread(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """A robust center and sd of each unconstrained weight's prior."""
    rng = np.random.default_rng(0)
    draws, is_constrained = draw_prior(model, rng, 200, rng.normal(size=(16, model.inputs)), is_bounded=True)
    low, center, high = np.quantile(np.clip(draws, -1e30, 1e30), [0.16, 0.5, 0.84], axis=0)
    sd = np.maximum((high - low) / 2, 1e-12)
    # The median of a vague prior on a scale can be exp(-20). Like NumPyro, start as near 1 as it allows.
    center = np.where(is_constrained & (sd > WIDE_PRIOR_SD), np.clip(0, draws.min(0), draws.max(0)), center)
    return np.where(np.abs(center) < 0.4 * sd, 0, center), sd  # within its sampling error of 0 is 0


def _is_valid_start(model: Model, weights: jax.Array, x: jax.Array) -> jax.Array:
    def compute_log_density(weights: jax.Array) -> jax.Array:
        observation = model.observe(weights, x)
        targets = jax.lax.stop_gradient(model.family.get_feasible_targets(observation))
        log_likelihood = model.family.compute_log_density(observation, targets)
        return model.log_prior(weights, x) + log_likelihood.sum()

    value, gradient = jax.value_and_grad(compute_log_density)(weights)
    return jnp.isfinite(value + gradient @ gradient)


def _repair_start(model: Model, rng: np.random.Generator, start: np.ndarray, x: jax.Array) -> np.ndarray:
    """`start` if it is valid. Otherwise the first valid point of a search that includes NumPyro's own."""
    for attempt in range(MAX_ATTEMPTS):
        if jit_cached(_is_valid_start, model)(start, x):
            return start
        # Odd attempts are NumPyro's `init_to_uniform`. Even ones shrink, as inputs in large units need.
        start = rng.uniform(-2, 2, model.size)
        if attempt % 2 == 0:
            start = model.prior_spread[0] + start * 0.5 ** (attempt // 2 % 32)
    raise FloatingPointError(
        f"The model's log density or its gradient is not finite at any of {MAX_ATTEMPTS} initial points."
    )


def draw_starts(model: Model, rng: np.random.Generator, count: int, x: np.ndarray) -> np.ndarray:
    """Initial weights, (count, size): prior draws, shrunk where the prior is very wide."""
    center, sd = model.prior_spread
    draws = np.clip(draw_prior(model, rng, count, x, is_bounded=True)[0], center - 3 * sd, center + 3 * sd)
    starts = center + (draws - center) * np.where(sd > WIDE_PRIOR_SD, 1 / sd, 1)
    if model.is_builtin:
        return starts
    rows = jnp.asarray(x)
    return np.array([_repair_start(model, rng, start, rows) for start in starts])
