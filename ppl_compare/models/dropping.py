"""The marker that tells dropout where to act in a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
import jax.numpy as jnp

ROW_AXIS = "rows"  # the `axis_name` of a `jax.vmap` over rows

type Dropper = Callable[[jax.Array], jax.Array]  # multiplies its argument by a mask
_dropper: ContextVar[Dropper | None] = ContextVar("dropper", default=None)


def drop(h: jax.Array) -> jax.Array:
    """Mark `h`, the input of a weight matrix, as droppable. The identity for every method but dropout.

    Inside `jax.vmap(..., axis_name="rows")`, each row gets its own training mask, as it does outside.
    """
    if (dropper := _dropper.get()) is None:
        return h
    try:
        row_count = jax.lax.axis_size(ROW_AXIS)
    except NameError:
        return dropper(h)
    return h * dropper(jnp.ones((row_count, *h.shape), h.dtype))[jax.lax.axis_index(ROW_AXIS)]


@contextmanager
def use_dropper(dropper: Dropper | None) -> Iterator[None]:
    token = _dropper.set(dropper)
    try:
        yield
    finally:
        _dropper.reset(token)
