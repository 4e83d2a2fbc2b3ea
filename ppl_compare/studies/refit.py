"""Fit a run's method to its training and test rows together, and cache that fit."""

from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from ppl_compare import progress
from ppl_compare.data.dataset import Rows
from ppl_compare.errors import UserError
from ppl_compare.inference.base import Fit, Method
from ppl_compare.store.directory import find_store
from ppl_compare.store.formats import encode_tree, read_tree
from ppl_compare.store.layout import encode_label
from ppl_compare.store.transaction import update_store
from ppl_compare.studies import evaluation, trees
from ppl_compare.studies.compare import get_method_settings
from ppl_compare.studies.problem import Problem, compute_digest
from ppl_compare.studies.provenance import get_provenance
from ppl_compare.studies.store import Run

_MEMORY_CACHE: WeakKeyDictionary[Run, dict[str, xr.DataTree]] = WeakKeyDictionary()


def _get_file_name(label: str) -> str:
    """`encode_label` escapes "+", so no method's fit has this name."""
    return f"fits/{encode_label(label)}+refit.nc"


def _read_refit(run: Run, label: str) -> xr.DataTree | None:
    store = find_store(run.folder) if run.folder else None
    if store and _get_file_name(label) in store.manifest.names:
        return read_tree(store.get_path(_get_file_name(label)))
    return _MEMORY_CACHE.get(run, {}).get(label)


def _write_refit(run: Run, label: str, tree: xr.DataTree) -> None:
    if run.folder:
        try:
            with update_store(run.folder, "run", run.record["job"]) as store:
                store.write(_get_file_name(label), encode_tree(tree))
            return
        except (UserError, OSError) as error:  # a locked or read-only directory must not lose the predictions
            progress.log_message(f"The refit of {label} is not stored: {error}")
    _MEMORY_CACHE.setdefault(run, {})[label] = tree


def get_refit(run: Run, problem: Problem, label: str, method: Method) -> tuple[Problem, Fit]:
    """The problem on all rows of `run`, and its fit: the cached one, unless any of its inputs has changed."""
    train, test, seed = run.dataset.train, run.dataset.test, run.record["seed"]
    all_rows = Rows(*map(np.concatenate, zip(vars(train).values(), vars(test).values(), strict=True)))
    # The test rows stay, because samplers monitor convergence at their inputs.
    problem = Problem.of(replace(run.dataset, train=all_rows), problem.options)
    key = compute_digest(
        problem.identity(), problem.scaling.to_json(), get_method_settings(method), label, seed
    )
    row_count = f"all {len(all_rows.y):,} rows"
    with suppress(UserError):  # a damaged file, or a Fit subclass that cannot be looked up
        if (tree := _read_refit(run, label)) is not None and (info := trees.get_info(tree))["key"] == key:
            fit = trees.restore_fit_from_tree(tree, problem.model, method)
            return problem, replace(
                fit, notes=(f"Reused the refit of {label} on {row_count}.", *info["notes"])
            )
    fit = evaluation.fit_and_validate(problem, method, label, seed)
    info = {"label": label, "kind": trees.get_fit_kind(fit), "key": key, "provenance": get_provenance()}
    info |= {"details": dict(fit.details), "notes": fit.notes}
    if info["kind"] != "external":  # another library's fit has no state that can be stored
        _write_refit(run, label, trees.build_tree(trees.build_fit_groups(fit), info))
    return problem, replace(fit, notes=(f"Refitted {label} on {row_count}.", *fit.notes))
