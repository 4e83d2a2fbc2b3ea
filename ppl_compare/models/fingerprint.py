"""A hash of what a model computes, whichever globals, closures or imports supply its constants."""

import hashlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from ppl_compare.models.adapter import Model
from ppl_compare.plugins import ADDRESS


def _find_constants(node: object) -> Iterator[object]:
    """The constants of a jaxpr and of those nested in it, which its text leaves out or abbreviates."""
    if isinstance(node, tuple | list):
        for item in node:
            yield from _find_constants(item)
    elif isinstance(node, Literal):
        yield node.val
    elif isinstance(node, ClosedJaxpr | Jaxpr):
        yield from getattr(node, "consts", ())
        for equation in node.eqns:
            yield from _find_constants([*equation.invars, *equation.params.values()])
        yield from _find_constants(getattr(node, "jaxpr", node).outvars)


def compute_fingerprint(model: Model) -> str:
    """A hash of the traced prior, observation parameters, latent values, row mask and dropout positions."""

    def compute_outputs(weights: jax.Array, x: jax.Array, mask: jax.Array) -> tuple:
        observation = model.observe(weights, x, lambda activations: activations * mask)
        row_mask = model.get_row_mask(x, x[:, 0]) if model.is_masked else None
        return observation, model.log_prior(weights, x), model.values(weights, x), row_mask

    shapes = (model.size,), (7, model.inputs), ()
    jaxpr = jax.make_jaxpr(compute_outputs)(*(np.zeros(shape) for shape in shapes))
    digest = hashlib.sha256(ADDRESS.sub("", f"{model.family.name} {model.sites} {jaxpr}").encode())
    for constant in _find_constants(jaxpr):
        is_key = jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())  # type: ignore[arg-type]
    return digest.hexdigest()
