"""Run a NumPyro function with given latent values, and read its sites."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import Distribution, ExpandedDistribution, Independent, biject_to, constraints

from ppl_compare.models.dropping import Dropper, use_dropper

type Site = dict[str, Any]

_HANDLER_LOCK = threading.RLock()  # NumPyro has one handler stack and one validation flag for all threads


@contextmanager
def lock_numpyro() -> Iterator[None]:
    """Exclusive use of NumPyro's global state, with argument validation off."""
    with _HANDLER_LOCK, numpyro.validation_enabled(False):
        yield


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def trace_model(
    fn: Callable,
    x: ArrayLike,
    y: ArrayLike,
    get_value: Callable[[Site], jax.Array],
    dropper: Dropper | None = None,
) -> dict[str, Site]:
    """Run `fn(x, y)` with `get_value(site)` as the value of each latent site."""
    substituted = handlers.substitute(
        fn, substitute_fn=lambda site: get_value(site) if is_latent(site) else None
    )
    with lock_numpyro(), use_dropper(dropper):
        return handlers.trace(substituted).get_trace(x, y)


def get_sample_shape(site: Site) -> tuple[int, ...]:
    return tuple(site["kwargs"].get("sample_shape", ()))


def is_scanned(site: Site) -> bool:
    """Whether the site is in the body of a NumPyro scan, which stacks its values on a leading axis."""
    return "_scan_current_index" in site["infer"]


def select_scan_step(site: Site, values: ArrayLike) -> ArrayLike:
    """The part of a site's `values` for the current step of a scan, or all of them outside one."""
    step = site["infer"].get("_scan_current_index")
    return values if step is None else jnp.asarray(values)[step]


def constrain_site(unconstrained: Mapping[str, ArrayLike], site: Site) -> jax.Array:
    return biject_to(site["fn"].support)(select_scan_step(site, unconstrained[site["name"]]))


def get_unconstrained_shape(site: Site) -> tuple[int, ...]:
    if is_scanned(site) and site["value"] is not None:
        return tuple(biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"])))
    return get_sample_shape(site) + tuple(biject_to(site["fn"].support).inverse_shape(site["fn"].shape()))


def unwrap_distribution(fn: Distribution) -> Distribution:
    """The distribution inside `.expand()` and `.to_event()`."""
    return unwrap_distribution(fn.base_dist) if isinstance(fn, Independent | ExpandedDistribution) else fn


def has_real_support(site: Site) -> bool:
    return unwrap_distribution(site["fn"]).support in (constraints.real, constraints.real_vector)


def _get_location(fn: Distribution) -> ArrayLike:
    if hasattr(fn, "loc"):
        return fn.loc
    try:
        return jnp.nan_to_num(fn.mean, posinf=0, neginf=0)
    except NotImplementedError:
        return 0.0


def compute_width_score(site: Site) -> jax.Array:
    """d log p(value) / d log s, up to a constant, where s stretches the prior.

    A real prior stretches about its location, and one on a half-line away from its bound. Any other is fixed.
    """
    fn, value, base = site["fn"], site["value"], unwrap_distribution(site["fn"])
    support = getattr(base.support, "base_constraint", base.support)
    bounds = [getattr(support, name) for name in ("lower_bound", "upper_bound") if hasattr(support, name)]
    if support is constraints.real:
        center = _get_location(base)
    elif len(bounds) == 1:
        center = bounds[0]
    else:
        return jnp.zeros(())
    return -jax.jvp(lambda point: fn.log_prob(point).sum(), (value,), (value - center,))[1]
