"""The checks that every method must pass."""

import io
from collections.abc import Callable
from functools import cache

import jax
import numpy as np
import xarray as xr

from ppl_compare.inference import registry
from ppl_compare.inference.base import Fit, Method
from ppl_compare.inference.external import ExternalFit
from ppl_compare.models.adapter import Data
from ppl_compare.models.inspection import adapt
from ppl_compare.models.network import Network
from ppl_compare.studies import trees


@cache
def count_compilations() -> list[str]:
    """A list that grows by one entry each time JAX compiles."""
    names: list[str] = []

    def record_compilation(event: str, duration_secs: float, **metadata: object) -> None:
        if event.endswith("backend_compile_duration"):
            names.append(str(metadata.get("fun_name", "a function")))

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    return names


def _assert_close(expected: object, actual: object, message: str) -> None:
    pairs = zip(jax.tree.leaves(expected), jax.tree.leaves(actual), strict=True)
    if not all(len(a) == len(b) and np.allclose(a, b, rtol=1e-5, atol=1e-5) for a, b in pairs):
        raise AssertionError(message)


def _create_data(seed: int) -> Data:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 2))
    return Data.of(x, rng.normal(np.sin(x[:, 0]), 0.5))


def _save_and_restore(fit: Fit, method: Method) -> Fit:
    info = {"label": "", "kind": trees.get_fit_kind(fit), "details": dict(fit.details)}
    content = trees.build_tree(trees.build_fit_groups(fit), info).to_netcdf(engine="h5netcdf")
    with xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as tree:
        return trees.restore_fit_from_tree(tree.load(), fit.model, method)


def check_method(method: Method | str, model: Callable | None = None) -> None:
    """Raise AssertionError, naming the rule, unless a method or label behaves as the scores assume.

    `model` is a regression model of two inputs; the default is a small network.
    """
    method = registry.method(method) if isinstance(method, str) else method
    adapted, x = adapt(model or Network(hidden=(4,)), 2), np.random.default_rng(0).normal(size=(300, 2))
    fit = method.fit(adapted, _create_data(1), jax.random.key(0))
    if not isinstance(fit, Fit):
        raise AssertionError("fit() must return a ppl_compare.Fit.")
    expected, rows = fit.predict(x), np.arange(len(x))[::-7]
    if expected.loc.shape != (fit.shape[0] * fit.shape[1], len(x)) or not np.isfinite(expected.loc).all():
        raise AssertionError("predict() must give finite means of shape (draws, rows).")
    _assert_close(expected, fit.predict(x), "Draw s must be the same function in every call.")
    _assert_close(
        expected.loc[:, rows], fit.predict(x[rows]).loc, "Draw s must be the same function in every chunk."
    )
    repeated_fit = method.fit(adapted, _create_data(1), jax.random.key(0))
    _assert_close(expected, repeated_fit.predict(x), "The same key must give the same result.")
    if not isinstance(fit, ExternalFit):
        restored_fit = _save_and_restore(fit, method)
        _assert_close(expected, restored_fit.predict(x), "A saved fit must predict the same once loaded.")

    compilation_count = len(count_compilations())
    method.fit(adapted, _create_data(2), jax.random.key(1)).predict(x)
    if recompiled := count_compilations()[compilation_count:]:
        raise AssertionError(
            f"A second fit of the same shape must not compile, and {recompiled[0]} did. "
            "Define the loss at module level and pass data as arguments."
        )
