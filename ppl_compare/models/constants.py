"""Values that a model converts to Python or NumPy, such as `len(np.unique(group))`.

NumPyro runs a model on concrete arrays, and methods run it on tracers of any number of rows. So each
conversion is evaluated once on the training rows, and that value is replayed in every later trace.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from numpyro.ops.provenance import eval_provenance

from ppl_compare.models.tracing import lock_numpyro

MAX_CONSTANTS = 200

type CallSite = tuple[str, str, int, int]  # file, function, bytecode offset, and earlier calls from there
type Constants = Mapping[CallSite, np.ndarray]
type Resolver = Callable[[CallSite, jax.Array], np.ndarray | None]

_state: ContextVar[tuple[Resolver, Counter] | None] = ContextVar("conversion_state", default=None)


class _UnknownConstant(BaseException):
    """Stops a trace at the first conversion with no recorded value. `except Exception` does not catch it."""


def _resolve(tracer: jax.Array) -> np.ndarray | None:
    """The constant for the conversion in progress, or None to leave the conversion to JAX."""
    if (state := _state.get()) is None:
        return None
    resolver, call_counts = state
    frame = sys._getframe(1)
    while frame.f_back and f"{frame.f_globals.get('__name__')}.".startswith((f"{__name__}.", "numpy.")):
        frame = frame.f_back
    if f"{frame.f_globals.get('__name__')}.".startswith("jax."):  # JAX tries conversions and catches errors
        return None
    location = frame.f_code.co_filename, frame.f_code.co_qualname, frame.f_lasti
    call_counts[location] += 1
    return resolver((*location, call_counts[location]), tracer)


def _wrap_conversion(name: str) -> Callable:
    original = getattr(Tracer, name, None)

    def convert(tracer: Any, *args: object, **kwargs: object) -> object:
        if (value := _resolve(tracer)) is not None:
            return getattr(value.copy(), name)(*args, **kwargs)
        return (original or getattr(tracer.aval, name).fun)(tracer, *args, **kwargs)

    return convert


def _compute_max(tracer: jax.Array, *args: Any, **kwargs: Any) -> jax.Array | np.generic:
    """The largest index is a size, which NumPy's integers can give with no explicit conversion."""
    result = jnp.max(tracer, *args, **kwargs)
    is_size = result.ndim == 0 and jnp.issubdtype(result.dtype, jnp.integer)
    return value[()] if is_size and (value := _resolve(result)) is not None else result


def _apply_ufunc(tracer: jax.Array, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: Any) -> object:
    """Elementwise NumPy functions apply to the traced rows, not to the training rows."""
    is_in_place = "out" in kwargs and kwargs["out"][0] is inputs[0]  # `array += tracer` rebinds `array`
    if method != "__call__" or len(kwargs) > is_in_place or not hasattr(jnp, ufunc.__name__):
        return NotImplemented
    return getattr(jnp, ufunc.__name__)(*inputs)


_TRACER_METHODS = {
    name: _wrap_conversion(name)
    for name in ("__array__", "__bool__", "__float__", "__index__", "__int__", "item", "tolist")
} | {"max": _compute_max, "__array_ufunc__": _apply_ufunc}


@contextmanager
def _intercept_conversions(resolver: Resolver) -> Iterator[None]:
    """Replace methods of `Tracer`, since JAX has no hook for conversions. Other threads get no constants."""
    with lock_numpyro(), ExitStack() as stack:
        for name, method in _TRACER_METHODS.items():
            if name in vars(Tracer):
                stack.callback(setattr, Tracer, name, vars(Tracer)[name])
            else:
                stack.callback(delattr, Tracer, name)
            setattr(Tracer, name, method)
        stack.callback(_state.reset, _state.set((resolver, Counter())))
        yield


@contextmanager
def replay_constants(constants: Constants) -> Iterator[None]:
    with _intercept_conversions(lambda call_site, _: constants.get(call_site)):
        yield


def record_constants(run: Callable[..., object], x: np.ndarray, y: np.ndarray) -> Constants:
    """The value of each conversion in `run(x, y, latent)`, up to the first that depends on `latent`.

    `run` must add the scalar `latent` to each latent site. Its errors are left to the caller's next trace.
    """
    constants: dict[CallSite, np.ndarray] = {}
    pending: list[CallSite] = []

    def get_constant(call_site: CallSite, tracer: jax.Array) -> np.ndarray:
        if call_site not in constants:
            pending.append(call_site)
            raise _UnknownConstant(tracer)
        return constants[call_site]

    def trace_to_next_conversion(x: jax.Array, y: jax.Array, latent: jax.Array) -> jax.Array | None:
        try:
            with _intercept_conversions(get_constant):
                run(x, y, latent)
        except _UnknownConstant as stop:
            return stop.args[0]
        return None

    with jax.enable_x64(True):
        while len(constants) < MAX_CONSTANTS:
            try:
                used = eval_provenance(trace_to_next_conversion, x=x, y=y, latent=np.float64(0))
                if used is None or "latent" in used:
                    break
                # A new function each time, because JAX caches traces by function.
                value = jax.jit(lambda *args: trace_to_next_conversion(*args))(x, y, np.float64(0))
            except Exception:
                break
            constants[pending[-1]] = np.asarray(value)
    return constants
