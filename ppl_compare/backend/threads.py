"""Thread pools. Compiled code releases the interpreter lock, so threads are enough to use every core."""

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import jax
from threadpoolctl import threadpool_limits

from ppl_compare.backend.device import get_cpu_count, is_cpu_backend, is_double_precision

_interrupted = threading.Event()  # tells fits in other threads to stop at their next chunk


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_cpu_count())


def raise_if_interrupted() -> None:
    if _interrupted.is_set():
        raise KeyboardInterrupt


def map_threads[Item, Result](fn: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map over all cores, in the caller's precision and context."""
    raise_if_interrupted()
    is_double, context = is_double_precision(), contextvars.copy_context()

    def call(item: Item) -> Result:
        with jax.enable_x64(is_double):  # the setting is thread-local
            return context.copy().run(fn, item)

    return list(_get_pool().map(call, items))


@contextmanager
def create_fit_executor(is_always_concurrent: bool = False) -> Iterator[ThreadPoolExecutor]:
    """An executor for whole fits. One fit leaves cores idle while it compiles or trains a single network."""
    pool = ThreadPoolExecutor(get_cpu_count() if is_cpu_backend() or is_always_concurrent else 1)
    try:
        with threadpool_limits(1):
            yield pool
    except BaseException:
        _interrupted.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        _interrupted.clear()
