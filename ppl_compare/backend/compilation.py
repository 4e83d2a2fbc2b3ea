"""The one cache of compiled functions."""

import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import jax

from ppl_compare.backend.device import is_cpu_backend

# A task has one core. Handing its small operations to other threads costs more than they take.
CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_CACHE_LOCK = threading.RLock()


@cache
def get_compiler_options() -> dict[str, Any] | None:
    """The options only add speed, so a release of JAX that has dropped one runs without them."""
    try:
        jax.jit(lambda: 0).lower().compile(CPU_OPTIONS)
    except jax.errors.JaxRuntimeError:
        return None
    return CPU_OPTIONS


@cache
def _jit(fn: Callable, static: tuple[Hashable, ...], is_cpu: bool) -> Callable:
    def bound(*args: Any) -> Any:
        # A GPU's default (TF32) keeps three digits, too few for a Metropolis step. A CPU's default is
        # already float32, and "highest" selects a kernel there that is three times slower.
        with jax.default_matmul_precision(None if is_cpu else "highest"):
            return fn(*static, *args)

    bound.__name__ = fn.__name__
    return jax.jit(bound, compiler_options=get_compiler_options() if is_cpu else None)


def jit_cached(fn: Callable, *static: Hashable) -> Callable:
    """`fn` with its leading arguments fixed, compiled once for each shape of the others."""
    with _CACHE_LOCK:  # two threads that each created the function would each compile it
        return _jit(fn, static, is_cpu_backend())


def clear_compiled_functions() -> None:
    _jit.cache_clear()
