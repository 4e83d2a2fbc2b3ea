"""Random numbers on the host, where they need no compilation."""

import jax
import numpy as np


def generator(key: jax.Array) -> np.random.Generator:
    """A NumPy generator seeded by a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def keys(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Raw JAX keys, of shape (*shape, 2), from a NumPy generator."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def draw_key(rng: np.random.Generator) -> jax.Array:
    return jax.random.wrap_key_data(jax.device_put(keys(rng)))
