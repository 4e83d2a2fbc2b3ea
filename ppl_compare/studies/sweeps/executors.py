"""Executors for a sweep's jobs: local threads, or a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from ppl_compare.backend.cluster import connect_client, is_connected
from ppl_compare.backend.device import get_cpu_count
from ppl_compare.backend.threads import create_fit_executor


class Pool(NamedTuple):
    executor: Executor
    max_pending_jobs: int
    is_connected: Callable[[], bool] = lambda: True


@contextmanager
def open_pool(cluster: str | None) -> Iterator[Pool]:
    if cluster is None:
        with create_fit_executor() as executor:
            yield Pool(executor, get_cpu_count() + 1)
        return
    with connect_client(cluster) as client:
        max_pending_jobs = max(64, 2 * sum(client.nthreads().values()))
        yield Pool(client.get_executor(pure=False), max_pending_jobs, partial(is_connected, client))
