from concurrent.futures import ThreadPoolExecutor

import jax

from ppl_compare.backend.threads import map_threads
from ppl_compare.backend.timing import Stopwatch, measure_time


def test_nested_and_overlapping_compilation_is_subtracted_once():
    assert Stopwatch(10, [(106, 107), (101, 104), (102, 103), (103, 105)]).warm_seconds == 5


def test_compilation_counts_in_a_fits_own_threads_and_not_in_another_fits():
    own, other = jax.jit(lambda x: x + 1), jax.jit(lambda x: x + 2)
    with measure_time() as total, ThreadPoolExecutor(1) as pool:
        with measure_time() as first:
            map_threads(own, [1.0])
        with measure_time() as second:
            map_threads(own, [1.0])
            pool.submit(other, 1.0).result()
    assert len(first.compilation_spans) >= 3 and not second.compilation_spans
    assert total.compilation_spans == first.compilation_spans
