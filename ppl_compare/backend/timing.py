"""Wall time with and without JAX's tracing, lowering and compilation."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache

import jax

# The last of these events includes reading the persistent cache.
COMPILATION_EVENTS = ("jaxpr_trace_duration", "jaxpr_to_mlir_module_duration", "backend_compile_duration")


@dataclass
class Stopwatch:
    """`seconds` is set when the measured block ends."""

    seconds: float = 0.0
    compilation_spans: list[tuple[float, float]] = field(default_factory=list)

    @property
    def warm_seconds(self) -> float:
        """`seconds` less the union of the spans, which nest, and overlap between threads."""
        total, covered_until = 0.0, 0.0
        for start, end in sorted(self.compilation_spans):
            total += max(end - max(start, covered_until), 0)
            covered_until = max(covered_until, end)
        return max(self.seconds - total, 0.0)


# A context variable, so that concurrent fits do not subtract each other's compilation.
_running: ContextVar[tuple[Stopwatch, ...]] = ContextVar("running_stopwatches", default=())


@cache
def _register_listener() -> None:
    def record_span(event: str, start_time: float, end_time: float, **metadata: object) -> None:
        if event.endswith(COMPILATION_EVENTS):
            for stopwatch in _running.get():
                stopwatch.compilation_spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(record_span)


@contextmanager
def measure_time() -> Iterator[Stopwatch]:
    """Time a block. Compilation counts in this thread, and in threads that copy its context."""
    _register_listener()
    stopwatch, started_at = Stopwatch(), time.perf_counter()
    token = _running.set((*_running.get(), stopwatch))
    try:
        yield stopwatch
    finally:
        _running.reset(token)
        stopwatch.seconds = time.perf_counter() - started_at
