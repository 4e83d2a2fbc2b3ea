"""TensorFlow Probability on JAX, loaded on first use."""

import threading
import warnings
from functools import cache
from types import ModuleType

import numpy as np
from jax.interpreters import xla

_IMPORT_LOCK = threading.Lock()  # a sweep fits in several threads


def patch_jax_for_tfp() -> None:
    """Version 0.25 writes at import to a table that JAX no longer has. Give it one that nothing reads."""
    vars(xla).setdefault("pytype_aval_mappings", {np.ndarray: None})


@cache
def tfp() -> ModuleType:
    patch_jax_for_tfp()
    with _IMPORT_LOCK, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from tensorflow_probability.substrates import jax as library

        library.distributions.Normal  # noqa: B018 (it loads lazily)
    return library
