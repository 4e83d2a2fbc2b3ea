"""Run the missing fits of a study file, and score all. A fit's key is the hash of its inputs."""

import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import cache
from pathlib import Path

import pandas as pd

from ppl_compare import progress
from ppl_compare.errors import UserError
from ppl_compare.store.directory import Store, find_store
from ppl_compare.store.formats import encode_tree
from ppl_compare.store.layout import FORMAT, Record, read_json
from ppl_compare.store.manifest import Job as StoredJob
from ppl_compare.store.transaction import Transaction
from ppl_compare.studies.compare import list_code_files
from ppl_compare.studies.failures import Failure, report_failure
from ppl_compare.studies.problem import compute_digest
from ppl_compare.studies.provenance import annotate_fit, get_provenance, get_recorded_provenance
from ppl_compare.studies.scoring import score, select_reference
from ppl_compare.studies.store import read_fit
from ppl_compare.studies.sweeps.executors import open_pool
from ppl_compare.studies.sweeps.groups import FitGroup, get_settings, iterate_groups
from ppl_compare.studies.sweeps.jobs import Job, run_job
from ppl_compare.studies.sweeps.plan import annotate_errors, read_plan
from ppl_compare.studies.sweeps.user_columns import add_user_scores
from ppl_compare.studies.tables import Study
from ppl_compare.studies.trees import get_info
from ppl_compare.studies.user_scores import ScoreSources, load_scores

# Any study may use a sweep's directory: fits are never deleted.
JOB = StoredJob(identity="sweep", methods={})
POLL_SECONDS = 1


@cache
def _hash_scoring_code() -> str:
    package = Path(__file__).parents[2]
    paths = [Path(__file__), package / "studies" / "scoring.py", *sorted(package.glob("scores/**/*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _get_stored_keys(group: FitGroup, store: Store) -> dict[str, str]:
    """The keys of the group's fits that have a file, by label."""
    return {label: key for label, key in group.keys.items() if key in store.manifest.results}


def _get_cache_entry(keys: dict[str, str], store: Store) -> tuple[str, str, list[Record] | None]:
    """The file name of these fits' cached scores, a hash of their inputs, and the scores if current."""
    name, checksums = f"scores/{compute_digest(list(keys.items()))[:32]}.json", []
    for key in keys.values():
        with store.get_path(store.manifest.results[key]).open("rb") as file:
            checksums.append(hashlib.file_digest(file, "sha256").hexdigest())
    input_hash, entry = compute_digest(_hash_scoring_code(), checksums), read_json(store.get_path(name))
    return name, input_hash, entry["rows"] if entry.get("input_hash") == input_hash else None


def _find_intact_keys(groups: list[FitGroup], store: Store) -> set[str]:
    """A fit whose checksum matches its cached scores is intact. Any other has to be read."""
    intact_keys = set()
    for group in groups:
        keys = _get_stored_keys(group, store)
        is_scored = _get_cache_entry(keys, store)[2] is not None
        for key in keys.values():
            if is_scored:
                intact_keys.add(key)
            elif (tree := store.get(key, read_fit)) is not None:
                intact_keys.add(key)
                del tree.children  # they refer to their parent, which would keep the draws in memory
    return intact_keys


def _fit_missing(
    groups: list[FitGroup], store: Store, intact_keys: set[str], cluster: str | None
) -> dict[str, Failure]:
    """Returns the failure of each key that gave no fit."""
    missing_keys = {key for group in groups for key in group.keys.values()} - intact_keys
    progress.log_message(f"{len(intact_keys)} fits are done and {len(missing_keys)} to do.")
    failures: dict[str, Failure] = {}
    pending: dict[Future, tuple[FitGroup, str]] = {}
    labels = {label for group in groups for candidates in group.candidates.values() for label in candidates}
    method_sources = {file: Path(file).read_bytes() for file in list_code_files(*labels)}

    def collect_results() -> None:
        finished = wait(pending, POLL_SECONDS, FIRST_COMPLETED).done
        for future in (future for future in finished if not future.cancelled()):
            group, label = pending.pop(future)
            key, error = group.keys[label], future.exception()
            tree, failure = (None, {"status": "failed", "reason": repr(error)}) if error else future.result()
            if tree is None:
                report_failure(f"{group.split.data}, split {group.split.index}, {label}", failure)
                failures[key] = {name: failure[name] for name in ("status", "reason")}
            else:
                annotate_fit(tree, sweep=group.coordinates | {"method": label})
                store.put(key, encode_tree(tree), ".nc")
                del tree.children
            bar.update()
        if not pool.is_connected() or any(future.cancelled() for future in finished):
            raise ConnectionError("The scheduler cancelled the pending fits.")

    with open_pool(cluster) as pool, progress.create_bar(len(missing_keys), "fits") as bar:
        for group in sorted(groups, key=lambda group: group.shape):
            problem = None
            for label, key in group.keys.items():
                if key not in missing_keys:
                    continue
                missing_keys.remove(key)
                for file in list_code_files(*group.candidates[label]):  # `key` hashes the earlier code
                    if Path(file).read_bytes() != method_sources[file]:
                        raise UserError(f"{file} changed while the sweep ran. Run it again.")
                problem = problem or group.load_problem()
                job = Job(
                    problem.dataset,
                    problem.options,
                    group.candidates[label],
                    group.random_seed,
                    group.shape,
                    group.split.is_published,
                )
                pending[pool.executor.submit(run_job, job, job.read_sources() if cluster else {})] = (
                    group,
                    label,
                )
                while len(pending) >= pool.max_pending_jobs:
                    collect_results()
        while pending:
            collect_results()
    return failures


def _score_group(group: FitGroup, store: Store, failures: dict[str, Failure]) -> Iterator[Record]:
    """The group's rows of scores.csv: one for each label, or for each label and target."""
    keys = {label: key for label, key in _get_stored_keys(group, store).items() if key not in failures}
    name, input_hash, rows = _get_cache_entry(keys, store)
    if keys and rows is None:
        fits = {label: read_fit(store.get_path(store.manifest.results[key])) for label, key in keys.items()}
        status, rows = select_reference(fits)["status"], []
        for row in score(group.load_problem().dataset, fits).to_dict("records"):
            info = get_info(fits[row["method"]])
            random_seed = info.get("random_seed", group.coordinates["seed"])
            rows.append(
                row | {"reference_status": status, "chosen": info["label"], "random_seed": random_seed}
            )
        store.write(name, json.dumps({"input_hash": input_hash, "rows": rows}))
        for tree in fits.values():
            del tree.children
    for label, key in group.keys.items():
        coordinates = group.coordinates | {"method": label}
        if key in failures:
            yield coordinates | failures[key]
        for row in (row for row in rows or () if row["method"] == label):
            yield coordinates | row | {"status": "done", "fit_file": store.manifest.results[key]}


def list_fits(path: Path, directory: Path) -> pd.DataFrame:
    """Every fit, and whether it is done. Nothing is written."""
    store = find_store(directory)
    groups = list(iterate_groups(read_plan(path), get_settings(store.read_record() if store else {})))
    intact_keys = _find_intact_keys(groups, store) if store else set()
    return pd.DataFrame(
        group.coordinates | {"method": label, "state": "done" if key in intact_keys else "to do"}
        for group in groups
        for label, key in group.keys.items()
    )


def run_sweep(path: Path, output: Transaction, cluster: str | None, scores: ScoreSources = None) -> Study:
    plan = read_plan(path)
    with annotate_errors("scores"):
        user_scores = load_scores(plan.scores)
    user_scores += load_scores(scores)
    assert isinstance(output.out, Path), "a sweep always has an output directory"
    # Groups are validated before the directory is created, so their settings are read without the lock.
    store = find_store(output.out)
    settings = get_settings(store.read_record() if store and store.manifest.kind == "sweep" else {})
    groups = list(iterate_groups(plan, settings))
    output.input_paths += {
        Path(name) for split in plan.splits for name in (path, split.source, split.test) if name
    }
    store = output.open_store("sweep", path.stem, JOB)
    assert store is not None
    previous, intact_keys = store.read_record(), _find_intact_keys(groups, store)
    record = {"name": path.stem, "study": path.read_text(encoding="utf-8-sig"), "job": JOB, **settings}
    record |= {"model_keys": list(dict.fromkeys(group.model_key for group in groups if group.model_key))}
    study = Study("sweep", record | get_provenance() | get_recorded_provenance(previous), {}, store.directory)
    # Until scores.csv is replaced, the rest of the previous record still describes it.
    store.write_record(previous | settings if previous else {"format": FORMAT} | study.record)
    failures = _fit_missing(groups, store, intact_keys, cluster)
    study.tables["scores"] = pd.DataFrame(
        [row for group in groups for row in _score_group(group, store, failures)]
    )
    study.save(store)  # first without the user's scores, which may be slow or be interrupted
    add_user_scores(study, store, user_scores)
    return study
