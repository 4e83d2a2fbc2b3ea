"""Where each method's time goes, through `compare`: python benchmarks/scaling.py ROWS [METHOD ...]

The table is Friedman's, with ROWS training rows and 200 test rows. Methods run in one process in the order
given, so the first to use a compiled program pays for it. Each method that needs the pilot fits
it afresh. A method is stopped after LIMIT seconds.
"""

import os
import signal
import sys
import time

import numpy as np
from common import MODEL, made_table

LIMIT = int(os.environ.get("LIMIT", 60))


def compute_union_length(spans: list[tuple[float, float]]) -> float:
    """The time inside any span. Threads compile at once, so the spans' sum would be too large."""
    starts, ends = np.reshape(sorted(spans), (-1, 2)).T
    reached = np.maximum.accumulate(np.append(-np.inf, ends))
    return float(np.sum(reached[1:] - np.maximum(starts, reached[:-1])))


def main(rows: str, *methods: str) -> None:
    started = time.perf_counter()
    import jax

    from ppl_compare import UserError, api, reports
    from ppl_compare.inference import registry

    imports, spans = time.perf_counter() - started, []

    def record_compilation(event: str, duration_secs: float, **_: object) -> None:
        if "/compile/" in event:
            spans.append((time.perf_counter() - duration_secs, time.perf_counter()))

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    x, y = made_table("friedman", int(rows) + 200)
    print("rows,method,import,compilation,fitting,scoring,report,converged")
    for label in methods or registry.METHODS:
        spans.clear()
        signal.alarm(LIMIT)
        started = time.perf_counter()
        try:
            run = api.compare(x[200:], y[200:], test=(x[:200], y[:200]), methods=[label], **MODEL)
        except (KeyboardInterrupt, UserError) as stop:
            print(f"{rows},{label},,,{'refused' if stop.args else f'over {LIMIT}'},,,", flush=True)
            continue
        finally:
            signal.alarm(0)
        total, fit, compilation = (
            time.perf_counter() - started,
            run.scores["seconds"][0],
            compute_union_length(spans),
        )
        reports.render_page(run)
        report = time.perf_counter() - started - total
        parts = compilation, max(fit - compilation, 0), max(total - max(fit, compilation), 0), report
        figures = (f"{seconds:.1f}" for seconds in (imports, *parts))
        print(rows, label, *figures, run.scores["converged"][0], sep=",", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
