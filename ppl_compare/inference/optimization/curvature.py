"""The likelihood's Gauss-Newton curvature, which is Laplace's precision."""

import jax
import jax.numpy as jnp
import numpy as np

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.inference.base import get_output_count
from ppl_compare.models.adapter import Data, Model

BLOCK_SIZE, MAX_JACOBIAN_SIZE = 512, 2**23


def _compute_information_root(model: Model, weights: jax.Array, data: Data) -> jax.Array:
    """A matrix R such that R'R is these rows' Fisher information about the weights."""
    observation = data.override_noise(model.observe(weights, data.x))
    compute_jacobian = jax.jacrev(
        lambda w, row: jax.tree.map(lambda a: a[0], model.observe(w, row[None])._replace(scale=None, df=None))
    )
    jacobian = jax.vmap(compute_jacobian, (None, 0))(weights, data.x)
    root = jnp.sqrt(data.weight)[:, None, None] * model.family.whiten_jacobian(observation, jacobian)
    return root.reshape(-1, model.size)


def compute_information(model: Model, data: Data, weights: np.ndarray) -> np.ndarray:
    """The rows' Fisher information about the weights, in double precision."""
    total, count = np.zeros((model.size, model.size)), len(data.y)
    size = int(np.clip(MAX_JACOBIAN_SIZE // (get_output_count(model) * model.size), 1, BLOCK_SIZE))
    for start in range(0, count, size):
        rows = np.arange(start, start + min(size, count))
        block = data.take(rows % count)
        block = block._replace(weight=block.weight * (rows < count))
        root = np.asarray(jit_cached(_compute_information_root, model)(weights, block), float)
        total += root.T @ root
    return total
