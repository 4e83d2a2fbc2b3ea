"""The log-likelihood of a long table in blocks of rows, whose layers stay in a CPU's cache."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from ppl_compare.backend.device import is_cpu_backend
from ppl_compare.models.adapter import Data, Model

BLOCK_SIZE, MIN_BLOCKED_ROWS = 512, 1500


def count_used_rows(data: Data) -> jax.Array:
    """The number of rows up to the last with a positive weight. A bandit's buffer ends in unused rows."""
    return jnp.where(data.weight > 0, jnp.arange(1, len(data.y) + 1, dtype=float), 1).max().astype(int)


def _sum_rows(model: Model, weights: jax.Array, data: Data) -> jax.Array:
    return model.log_likelihood(weights, data).sum()


_sum_blocks = jax.custom_jvp(_sum_rows, nondiff_argnums=(0,))


@partial(_sum_blocks.defjvp, symbolic_zeros=True)
def _sum_blocks_jvp(model: Model, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    weights, data = primals
    count = len(data.y)
    if not all(isinstance(tangent, SymbolicZero) for tangent in jax.tree.leaves(tangents[1])):
        # A user's loss may learn part of the data, such as its noise. That takes the plain sum.
        value, gradients = jax.value_and_grad(_sum_rows, (1, 2), allow_int=True)(model, weights, data)
        pairs = zip(jax.tree.leaves(gradients), jax.tree.leaves(tangents), strict=True)
        return value, jnp.asarray(sum(jnp.sum(a * b) for a, b in pairs if not isinstance(b, SymbolicZero)))

    def add_block(i: jax.Array, sums: tuple) -> tuple:
        first = jnp.minimum(i * BLOCK_SIZE, count - BLOCK_SIZE)  # the last block overlaps the one before it

        def slice_rows(a: jax.Array) -> jax.Array:
            return jax.lax.dynamic_slice_in_dim(a, first, BLOCK_SIZE) if jnp.shape(a)[:1] == (count,) else a

        rows = jax.tree.map(slice_rows, data)
        rows = rows._replace(weight=rows.weight * (first + jnp.arange(BLOCK_SIZE) >= i * BLOCK_SIZE))
        value, gradient = jax.value_and_grad(_sum_rows, 1)(model, weights, rows)
        return sums[0].at[i].set(value), sums[1] + gradient  # a running total of values would lose digits

    empty = jnp.zeros(-(-count // BLOCK_SIZE)), jnp.zeros_like(weights)
    values, gradient = jax.lax.fori_loop(0, -(-count_used_rows(data) // BLOCK_SIZE), add_block, empty)
    return values.sum(), gradient @ tangents[0]


def sum_log_likelihood(model: Model, weights: jax.Array, data: Data) -> jax.Array:
    return (_sum_blocks if is_cpu_backend() and len(data.y) >= MIN_BLOCKED_ROWS else _sum_rows)(
        model, weights, data
    )
