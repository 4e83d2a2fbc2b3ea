"""The main job: fit every method to one problem, keeping each fit as it finishes."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from functools import partial
from itertools import chain
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from ppl_compare import files, plugins, progress
from ppl_compare.backend.cluster import get_cluster
from ppl_compare.backend.device import choose_device
from ppl_compare.errors import UserError
from ppl_compare.inference import registry
from ppl_compare.inference.base import Method
from ppl_compare.inference.methods.reference import Reference
from ppl_compare.inference.sampling.convergence import CERTIFIED_ESS
from ppl_compare.scores.registry import Score
from ppl_compare.store.directory import Store
from ppl_compare.store.layout import FORMAT
from ppl_compare.store.manifest import Job
from ppl_compare.store.transaction import Transaction
from ppl_compare.studies.continuation import STATE_PREFIX, StoredCheckpoint, hash_continuable
from ppl_compare.studies.evaluation import evaluate
from ppl_compare.studies.failures import Outcome, catch_failure, create_failure_error, report_failure
from ppl_compare.studies.problem import Problem, compute_digest
from ppl_compare.studies.provenance import get_provenance, get_recorded_provenance
from ppl_compare.studies.remote import evaluate_remotely
from ppl_compare.studies.scoring import select_reference
from ppl_compare.studies.store import Run, describe_fit, read_fit, write_dataset
from ppl_compare.studies.trees import get_info


def resolve_methods(methods: Any, baselines: Collection[str] = ()) -> dict[str, Any]:
    """Methods by label, from labels, method objects, or a mapping to them. `baselines` map to None."""
    if isinstance(methods, Mapping):
        pairs = list(methods.items())
    else:
        items = registry.labels(methods) if isinstance(methods, str) else methods
        pairs = [
            registry.split_label(item.strip()) if isinstance(item, str) else (type(item).__name__, item)
            for item in items
        ]
    registry.labels([label for label, _ in pairs])
    found: dict[str, Any] = dict.fromkeys(label for label, _ in pairs)
    for label, item in pairs:
        if isinstance(item, str) and item in baselines:
            continue
        method = found[label] = registry.method(item) if isinstance(item, str) else item
        if isinstance(method, type) or not callable(getattr(method, "fit", None)):
            raise UserError(f"{method!r} is not a method: pass an instance with fit(model, data, key).")
        if registry.is_reference(label) and not isinstance(method, type(registry.method("reference"))):
            raise UserError("The label `reference` is kept for the built-in reference.")
    return found


def list_code_files(*labels: object) -> list[str]:
    """The files named by those of `labels` that have the form FILE.py:NAME."""
    names = (registry.split(registry.split_label(label)[1])[0] for label in labels if isinstance(label, str))
    return [file for name in names if (file := name.rpartition(":")[0]).endswith(".py")]


def get_method_settings(method: Method) -> dict[str, Any]:
    """A method's options. For a user's method, also hashes of its file and of all values that it reads."""
    options = asdict(method) if is_dataclass(method) else getattr(method, "__dict__", {})  # type: ignore[arg-type]
    if plugins.is_builtin(method):
        return files.to_plain_values(options)
    hashes = {"code_hash": plugins.hash_code(method), "dependency_hash": plugins.hash_dependencies(method)}
    # An option that is a function or an object is recorded as its repr, without the memory address.
    return json.loads(plugins.ADDRESS.sub("", files.format_json(options))) | hashes


def create_job(identity: object, methods: Mapping[str, Method | None]) -> Job:
    hashes = {
        label: compute_digest(method and get_method_settings(method)) for label, method in methods.items()
    }
    return Job(identity=compute_digest(identity), methods=hashes)


def _list_size_warnings(problem: Problem, methods: Mapping[str, Any]) -> list[str]:
    rows, budgets = len(problem.data.y), [m.seconds for k, m in methods.items() if registry.is_reference(k)]
    # Measured on two cores: a gradient's cost grows with the rows, and gradients a draw with their root.
    estimate = 15 * (rows / 1000) ** 1.5 * problem.model.size / 500
    if not budgets or estimate <= max(budgets[0], 60) or jax.default_backend() != "cpu":
        return []
    enough = max(100, int(round(rows * (max(budgets[0], 60) / estimate) ** (2 / 3), -2)))
    return [
        f"With {rows:,} training rows the reference may not be certified in {budgets[0]:g} s. "
        f"Compare on a sample with --rows {enough}, or allow more with reference:seconds=N."
    ]


def _create_record(
    problem: Problem, methods: Mapping[str, Method], seed: int, settings: dict[str, Any]
) -> dict[str, Any]:
    dataset = problem.dataset
    data = {
        "name": dataset.name,
        "task": dataset.task,
        "hash": dataset.digest,
        "encoder": dataset.encoder.to_json(),
    }
    return files.to_plain_values(
        {
            "format": FORMAT,
            "reference": {"label": None, "status": None},
            "seed": seed,
            "settings": settings,
            "model": problem.describe(),
            "data": data | {"notes": [*dataset.notes, *_list_size_warnings(problem, methods)]},
            "scaling": problem.scaling.to_json(),
            "methods": {
                k: {"status": "waiting", "settings": get_method_settings(m)} for k, m in methods.items()
            },
            "job": create_job((problem.identity(), seed), methods)
            | {"continuable": hash_continuable(methods)},
            "scored": False,
            **get_provenance(),
        }
    )


def _resume_fits(run: Run, store: Store) -> None:
    """Load the stored fits that are intact, each with the provenance that it was made with."""
    previous = store.read_record()
    provenance = get_recorded_provenance(previous)
    for label, name in store.manifest.results.items():
        if not label.startswith(STATE_PREFIX) and (tree := store.get(label, read_fit)) is not None:
            run.fits[label] = tree
            entry = run.record["methods"].get(label, {}) | {"file": name, "provenance": provenance}
            run.record["methods"][label] = entry | describe_fit(tree)
    if store.manifest.results and previous:
        # Stored weights are in standardised units, and another release can derive other units from the data.
        for name, values in run.record["scaling"].items():
            if not np.allclose(previous["scaling"].get(name, values), values, rtol=1e-6, atol=0):
                raise UserError(
                    f"{store.directory} holds fits with another scaling ({name} differs). "
                    "Choose another --out, or give --overwrite."
                )
        run.record |= provenance


def _fit_locally(
    run: Run, problem: Problem, methods: Mapping[str, Method], label: str
) -> Outcome[xr.DataTree]:
    checkpoint = run.store and StoredCheckpoint.find(run.store, label, methods)
    fit = partial(evaluate, problem, methods[label], label, run.record["seed"])
    if not checkpoint:
        return catch_failure(fit)
    outcome = catch_failure(partial(fit, checkpoint=checkpoint))
    if (tree := outcome[0]) is not None and checkpoint.stored_label != label:
        checkpoint.transfer(run, label, "continued_from_seconds" in get_info(tree)["details"])
    return outcome


def _fit_missing(run: Run, problem: Problem, methods: Mapping[str, Method]) -> None:
    """On a cluster, the references' chains use all workers first, and then each method gets one worker."""
    reference, cluster = next(filter(registry.is_reference, methods), None), get_cluster()
    for label in filter(run.fits.__contains__, methods):
        progress.log_message(f"{label}: kept from the earlier run in {run.folder}")
    missing = [label for label in methods if label not in run.fits]
    remote = {label: methods[label] for label in missing if cluster and not registry.is_reference(label)}
    for label, (tree, failure) in chain(
        ((label, _fit_locally(run, problem, methods, label)) for label in missing if label not in remote),
        evaluate_remotely(cluster, problem, remote, run.record["seed"]) if cluster else (),
    ):
        if tree is not None:
            run.add(label, tree, "reference" if label == reference else None)
            progress.log_message(f"{label}: {run.info(label)['seconds']:.1f} s")
        elif failure:
            run.note(label, **failure)
            report_failure(label, failure)
    if not run.fits:
        raise create_failure_error("No method could be fitted.", run.record["methods"])


def compare(
    problem: Problem,
    methods: Mapping[str, Method],
    seed: int,
    settings: dict[str, Any],
    output: Transaction,
    user_scores: Sequence[Score] = (),
) -> Run:
    record = _create_record(problem, methods, seed, settings)
    store = output.open_store("run", problem.dataset.name, record["job"])
    run = Run(record, problem.dataset, {}, pd.DataFrame(), store.directory if store else None, store=store)
    for note in record["data"]["notes"]:
        progress.log_message(note)
    if store:
        _resume_fits(run, store)
        record["reference"] = select_reference(run.fits)
        run.save_record()
        write_dataset(store, problem.dataset)
    # More usable draws than a certificate needs come from more chains, which an accelerator runs together.
    chain_factor = max([1, *(m.ess / CERTIFIED_ESS for m in methods.values() if isinstance(m, Reference))])
    with choose_device(len(problem.dataset.train.y) * problem.model.size * chain_factor):
        _fit_missing(run, problem, methods)
    run.finish(user_scores)
    run.store = None
    return run
