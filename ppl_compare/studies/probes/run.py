"""Run probes on methods, and test each against the reference on the same data."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_compare import progress
from ppl_compare.backend.threads import create_fit_executor
from ppl_compare.errors import DamagedFileError, create_unknown_name_error
from ppl_compare.inference import registry
from ppl_compare.inference.base import Method
from ppl_compare.models.adapter import PilotCache
from ppl_compare.scores.mixture import Mixture
from ppl_compare.store.directory import Store
from ppl_compare.store.formats import read_arrays
from ppl_compare.store.transaction import Transaction
from ppl_compare.studies.catalog import PROBES
from ppl_compare.studies.compare import create_job
from ppl_compare.studies.failures import catch_failure, report_failure
from ppl_compare.studies.probes.designs import DESIGNS, GRID, PRIOR_DRAWS, SEEDS, Curve, GridSummary, Scenario
from ppl_compare.studies.problem import compute_digest, derive_key
from ppl_compare.studies.provenance import encode_with_provenance, get_provenance, get_recorded_provenance
from ppl_compare.studies.tables import Study, read_study


def _fit_scenario(
    method: Method, label: str, scenario: Scenario, changes: tuple, pilots: PilotCache
) -> GridSummary:
    model, data, truth = scenario.build()
    method = copy.replace(method, **dict(changes)) if changes else method  # type: ignore[arg-type]
    fit = method.fit(model, data._replace(pilots=pilots), derive_key(scenario.seed, label))
    if registry.is_reference(label) and fit.details["status"] == "failed":
        raise RuntimeError("the reference did not converge: " + "; ".join(fit.details["reasons"]))
    parts = Mixture.in_units(model.family, fit.predict(GRID[:, None])).parts
    # The truth's randomized rank among the draws, which is uniform for any number of exact draws.
    rank = ((parts.f < truth).sum(0) + np.random.default_rng(0).random(len(GRID))) / (len(parts.f) + 1)
    is_outside = (parts.f < truth).all(0) | (parts.f > truth).all(0)
    return GridSummary(parts.uncertainty, parts.risk, np.where(is_outside & (len(parts.f) < 20), 2, rank))


def _read_fit(path: Path) -> GridSummary:
    arrays = read_arrays(path, *GridSummary._fields)
    return GridSummary(*(arrays[name] for name in GridSummary._fields))


def _run_seed(
    names: Sequence[str],
    methods: Mapping[str, Method],
    method_hashes: Mapping[str, str],
    store: Store | None,
    seed: int,
    repeat: int,
) -> tuple[list, list, list]:
    statistics, points, failures, pilots = [], [], [], PilotCache()
    fits: dict[str, GridSummary] = {}
    unsaved_keys: list[str] = []

    def get_summary(label: str, scenario: Scenario, **changes: float) -> GridSummary:
        key = compute_digest(label, method_hashes[label], dataclasses.asdict(scenario), changes)[:32]
        if key not in fits:
            if (fit := store.get(key, _read_fit) if store else None) is None:
                fit = _fit_scenario(methods[label], label, scenario, tuple(changes.items()), pilots)
                unsaved_keys.append(key)
            fits[key] = fit
        return fits[key]

    def run_design(name: str, label: str) -> list:
        return list(DESIGNS[name](partial(get_summary, label), 1000 * seed + repeat, methods[label]))

    for name in (name for name in names if repeat < SEEDS or name == "calibration"):
        for label in methods:
            results, failure = catch_failure(run_design, name, label)
            while store and unsaved_keys:  # outside `catch_failure`: a full disk is not the method's failure
                key = unsaved_keys.pop()
                store.put(key, encode_with_provenance(fits[key]._asdict()), ".npz")
            row_key = {"probe": name, "method": label, "repeat": repeat}
            failures += [row_key | failure] if failure else []
            for item in results or ():
                if isinstance(item, Curve):
                    pairs = zip(item.x, item.y, strict=True)
                    points += [row_key | {"quantity": item.quantity, "x": x, "y": y} for x, y in pairs]
                else:
                    statistics.append(row_key | item._asdict())
    return statistics, points, failures


def _build_results(statistics: list[dict], reference: str) -> pd.DataFrame:
    """A method passes if its mean gap from the reference, and its standard error, are within tolerance."""
    runs: dict[tuple, dict[int, dict]] = defaultdict(dict)
    for row in statistics:
        runs[row["probe"], row["method"], row["name"]][row["repeat"]] = row
    table = []
    for (probe, label, name), by_repeat in runs.items():
        first, reference_rows = next(iter(by_repeat.values())), runs.get((probe, reference, name), {})
        has_expected = first["expected"] is not None
        pairs = [
            (row["value"], row["expected"] if has_expected else reference_rows[r]["value"])
            for r, row in by_repeat.items()
            if has_expected or r in reference_rows
        ]
        values, expected = np.array(pairs or [(np.nan, np.nan)]).T
        with np.errstate(all="ignore"):
            gap, se = np.mean(values - expected), np.std(values - expected) / np.sqrt(max(len(values) - 1, 1))
        tolerance = first["tolerance"]
        passed = bool(se <= tolerance and abs(gap) <= tolerance) if pairs else None
        row = {"probe": probe, "method": label, "statistic": name}
        row |= {"value": values.mean(), "expected": expected.mean(), "passed": passed, "se": se}
        table.append(row | {"seeds": len(pairs), "tolerance": tolerance, "closed_form": first["closed_form"]})
    return pd.DataFrame(
        table, columns=None if table else ["probe", "method", "statistic", "value", "expected", "passed"]
    )


def probe(
    names: Sequence[str],
    methods: Mapping[str, Method],
    seed: int,
    output: Transaction,
    command: str | None,
) -> Study:
    for name in names:
        if name not in PROBES:
            raise create_unknown_name_error("probe", name, PROBES)
    reference = next(filter(registry.is_reference, methods), "reference")
    fitted = {reference: registry.method("reference:seconds=60"), **methods}
    job = create_job(("probe", names, seed), methods)
    store = output.open_store("probe", "probes", job)
    previous = store.read_record() if store else {}
    if store and previous.get("job") == job and previous.get("failures") == []:
        with suppress(DamagedFileError):
            study = read_study(store)
            progress.log_message(f"All probes are kept from the earlier run in {store.directory}")
            return study
    kept_count = sum(store.get(key, _read_fit) is not None for key in store.manifest.results) if store else 0
    if store and kept_count:
        progress.log_message(f"{kept_count} fits are kept from the earlier run in {store.directory}")
    run_repeat = partial(_run_seed, names, fitted, create_job((), fitted)["methods"], store, seed)
    repeats = range(PRIOR_DRAWS if "calibration" in names else SEEDS)
    results = []
    with create_fit_executor() as pool, progress.create_bar(len(repeats), "seeds") as bar:
        for result in pool.map(run_repeat, repeats):
            results.append(result)
            bar.update()
    statistics, points, failures = (list(chain(*column)) for column in zip(*results, strict=True))
    for label, failure in {item["method"]: item for item in failures if "traceback" in item}.items():
        report_failure(label, failure)
    verdicts = _build_results(statistics, reference)
    curves = pd.DataFrame(points, columns=["probe", "method", "quantity", "x", "y"])
    tables = {
        "probes": verdicts[verdicts["method"].isin(list(methods))].reset_index(drop=True),
        "curves": curves.groupby(["probe", "method", "quantity", "x"], sort=False, as_index=False).mean(),
    }
    record = {"probes": list(names), "methods": list(methods), "reference": reference, "seed": seed}
    record |= {"command": command, "failures": failures, "job": job, **get_provenance()}
    record |= get_recorded_provenance(previous) if kept_count else {}
    study = Study("probe", record, tables, store.directory if store else None)
    study.save(store)
    return study
