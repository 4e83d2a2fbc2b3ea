"""Fit whole methods on a cluster's workers."""

import pickle
from collections.abc import Iterator, Mapping
from functools import lru_cache

import xarray as xr

from ppl_compare.backend.cluster import Cluster, serialize
from ppl_compare.inference.base import Method
from ppl_compare.studies.evaluation import evaluate
from ppl_compare.studies.failures import Outcome, catch_failure
from ppl_compare.studies.problem import Problem

_load_problem = lru_cache(maxsize=1)(pickle.loads)  # the methods on one worker share its pilot


def _evaluate(problem: bytes, method: bytes, label: str, seed: int) -> tuple[str, Outcome[xr.DataTree]]:
    return label, catch_failure(lambda: evaluate(_load_problem(problem), pickle.loads(method), label, seed))


def evaluate_remotely(
    cluster: Cluster, problem: Problem, methods: Mapping[str, Method], seed: int
) -> Iterator[tuple[str, Outcome[xr.DataTree]]]:
    """Each label with its fit or failure, as they finish. Dask repeats the work of a lost worker."""
    from distributed import as_completed

    payload = serialize(problem)
    futures = [
        cluster.client.submit(_evaluate, payload, serialize(method), label, seed, pure=False)
        for label, method in methods.items()
    ]
    for future in as_completed(futures, loop=cluster.client.loop):
        yield future.result()
