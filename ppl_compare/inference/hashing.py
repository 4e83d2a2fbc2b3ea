"""Random numbers for minibatches and dropout's training masks, by hashing a counter with a key.

On a CPU, JAX's generators take as long as the rest of a training step. Function draws do not come from here.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np


def _mix(word: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: flipping any bit flips each bit of the result half the time."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def random_bits(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Random 32-bit integers."""
    first, second = jax.random.key_data(key)
    return _mix(_mix(jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) + first) ^ second)


def uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Uniform numbers, strictly between 0 and 1 in single precision too."""
    return ((random_bits(key, shape) >> 9).astype(jnp.int32) + 0.5) / 2**23
