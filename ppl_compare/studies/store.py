"""A run, in memory and in a store. Opening one executes no code from it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ppl_compare import files, progress
from ppl_compare.data.dataset import Dataset, Rows
from ppl_compare.data.encoder import Encoder
from ppl_compare.data.tasks import TASKS
from ppl_compare.errors import DamagedFileError, UserError, create_unknown_name_error
from ppl_compare.scores.registry import Score
from ppl_compare.store.directory import Store
from ppl_compare.store.formats import encode_arrays, encode_tree, read_arrays, read_tree
from ppl_compare.store.layout import Record
from ppl_compare.studies.provenance import annotate_fit, get_provenance
from ppl_compare.studies.recommendation import build_advice_record
from ppl_compare.studies.scoring import score, select_reference
from ppl_compare.studies.tables import REPAIR_HINT, read_table, require_record
from ppl_compare.studies.trees import get_info, get_table, select_target
from ppl_compare.studies.user_scores import UserScores

FIT_GROUPS = {"posterior", "test_rows", "test_batches"}
ROW_ARRAYS = ("x", "y", "index")
SCORING_COLUMNS = ("y", "log_likelihood", "crps", "pit", "f_sd")


@dataclass(eq=False)
class Run:
    record: Record  # the content of run.json
    dataset: Dataset
    fits: dict[str, xr.DataTree]  # ArviZ trees, by label
    scores: pd.DataFrame
    folder: Path | None = None
    damaged_fits: dict[str, str] = field(default_factory=dict)  # why each could not be read, by label
    store: Store | None = None  # set only while the directory is locked for writing
    user_scores: UserScores = field(default_factory=UserScores)

    def info(self, label: str) -> Record:
        return get_info(self.fits[label])

    def select_target(self, name: str) -> Run:
        """A read-only view of one target, which has the form of a single-target run."""
        encoder = self.dataset.encoder
        if name not in encoder.target_names:
            raise create_unknown_name_error("target", name, encoder.target_names)
        if not encoder.targets:
            return self
        index, scores = encoder.targets.index(name), self.scores
        fits = {label: select_target(tree, index) for label, tree in self.fits.items()}
        reference = select_reference(fits)
        record = self.record | self.record.get("targets", {}).get(name, {})
        record |= {"reference": reference, "checks": reference.get("checks", {})}
        if "target" in scores:
            scores = scores[scores["target"] == name].drop(columns="target").reset_index(drop=True)
        dataset = self.dataset.select_target(index)
        return Run(record, dataset, fits, scores, None, self.damaged_fits, None, self.user_scores)

    def _stack_targets(self, build_table: Callable[[Run], pd.DataFrame]) -> pd.DataFrame:
        names = self.dataset.encoder.target_names
        return stack_target_tables({name: build_table(self.select_target(name)) for name in names})

    def rows(self, label: str) -> pd.DataFrame:
        """A method's predictions and scores at each test row."""
        return self._stack_targets(lambda run: get_table(run.fits[label], "test_rows"))

    @property
    def predictions(self) -> pd.DataFrame:
        return self._stack_targets(Run._build_predictions)

    def _build_predictions(self) -> pd.DataFrame:
        tables = [add_label_columns(self.rows(label), label, self.dataset.test.index) for label in self.fits]
        return pd.concat(tables, ignore_index=True).drop(columns=list(SCORING_COLUMNS), errors="ignore")

    def add(self, label: str, tree: xr.DataTree, stem: str | None = None) -> None:
        """Keep a finished fit, and write it to the store if there is one."""
        annotate_fit(tree, provenance=get_provenance())
        entry = describe_fit(tree)
        if self.store:
            entry["file"] = self.store.put(label, encode_tree(tree), ".nc", stem)
        self.fits[label] = tree
        self.note(label, **entry)

    def note(self, label: str, **entry: object) -> None:
        self.record["methods"][label] = self.record["methods"].get(label, {}) | entry
        self.record |= {"reference": select_reference(self.fits), "scored": False}
        self.save_record()

    def save_record(self) -> None:
        if self.store:
            self.store.write_record(self.record)

    def compute_scores(self) -> pd.DataFrame:
        """The built-in scores and the user's."""
        return self._stack_targets(lambda run: run._join_user_scores(score(run.dataset, run.fits)))

    def _join_user_scores(self, scores: pd.DataFrame) -> pd.DataFrame:
        columns = self.user_scores.compute_columns(self.fits)
        return scores.drop(columns=columns.columns, errors="ignore").join(columns, on="method")

    def finish(self, user_scores: Iterable[Score] = ()) -> None:
        """Score the fits, and write the tables. `user_scores` are added to those that the run has."""
        self.fits = {label: self.fits[label] for label in self.record["methods"] if label in self.fits}
        self.user_scores = UserScores.read(self.store) if self.store else replace(self.user_scores, notes=[])
        self.user_scores.register(user_scores)
        self.scores = self.compute_scores()
        if self.store:
            self.user_scores.write(self.store)
            self.store.write("scores.csv", files.format_csv(self.scores))
            self.store.write("predictions.csv", files.format_csv(self.predictions))
        self.record |= {"reference": select_reference(self.fits), "scored": True}
        if names := self.dataset.encoder.targets:
            self.record["targets"] = {name: _build_target_record(self.select_target(name)) for name in names}
        else:
            self.record |= _build_target_record(self)
        self.save_record()


def _build_target_record(run: Run) -> Record:
    """The entries of run.json that describe one target."""
    reference = run.record["reference"]
    return build_advice_record(run) | {"checks": reference.get("checks", {}), "reference": reference}


def stack_target_tables(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The targets' tables in order, with a `target` column after the first. A single table is unchanged."""
    if len(tables) == 1:
        return next(iter(tables.values()))
    stacked = pd.concat(tables.values(), ignore_index=True)
    names = pd.Series([name for name, table in tables.items() for _ in range(len(table))], name="target")
    return pd.concat([stacked.iloc[:, :1], names, stacked.iloc[:, 1:]], axis=1)


def add_label_columns(table: pd.DataFrame, label: str, index: np.ndarray) -> pd.DataFrame:
    return pd.concat([pd.DataFrame({"method": label, "row": index}), table], axis=1)


def describe_fit(tree: xr.DataTree) -> Record:
    """The entry of a finished fit in run.json."""
    return {"status": "done", "reason": None} | {k: v for k, v in get_info(tree).items() if k != "label"}


def read_fit(path: Path) -> xr.DataTree:
    tree = read_tree(path)
    nodes = tree.children["targets"].children.values() if "targets" in tree.children else [tree]
    if "ppl_compare" not in tree.attrs or not all(node.children.keys() >= FIT_GROUPS for node in nodes):
        raise DamagedFileError(f"{path} cannot be read: it is not a complete fit.")
    return tree


def write_dataset(store: Store, dataset: Dataset) -> None:
    parts = {"train": dataset.train, "test": dataset.test}
    arrays = {f"{part}_{name}": getattr(rows, name) for part, rows in parts.items() for name in ROW_ARRAYS}
    store.write("data.npz", encode_arrays(arrays))


def _read_dataset(store: Store, record: Record) -> Dataset:
    names = [[f"{part}_{name}" for name in ROW_ARRAYS] for part in ("train", "test")]
    try:
        arrays = read_arrays(store.get_path("data.npz"), *names[0], *names[1])
    except DamagedFileError as error:
        raise DamagedFileError(f"{error} {REPAIR_HINT}") from error
    train, test = (Rows(*(arrays[name] for name in part)) for part in names)
    data = record["data"]
    dataset = Dataset(
        data["name"], train, test, Encoder.from_json(data["encoder"]), tuple(data["notes"]), data["task"]
    )
    task = TASKS.get(data["task"])
    current_y = task.dataset(data["name"], record["seed"]).test.y if task else np.empty(0)
    if current_y.shape != test.y.shape or not np.allclose(current_y, test.y):
        return replace(dataset, task=None)  # this version's ground truth is not the run's
    return dataset


def read_run(store: Store) -> Run:
    """The stored run. A damaged fit is left out, and listed as failed."""
    record = require_record(store)
    run = Run(record, _read_dataset(store, record), {}, pd.DataFrame(), store.directory)
    for label, entry in record["methods"].items():
        if "file" in entry:
            try:
                run.fits[label] = read_fit(store.get_path(f"fits/{Path(entry['file']).name}"))
                entry |= {"status": "done", "reason": None}
            except DamagedFileError as error:
                run.damaged_fits[label] = f"{error} {REPAIR_HINT}"
                entry |= {"status": "failed", "reason": f"{entry['file']} is missing or damaged."}
                progress.log_message(f"{label} is left out. {run.damaged_fits[label]}")
    if not run.fits:
        reason = next(iter(run.damaged_fits.values()), "Repeat the command that started it.")
        raise UserError(f"{store.directory} has no finished fit. {reason}")
    with suppress(DamagedFileError):
        run.scores = read_table(store, "scores")
    # Release 0.1 scored against the first of several references, whatever its status.
    reference, run.user_scores = select_reference(run.fits), UserScores.read(store)
    has_same_fits = set(run.scores.get("method", ())) == set(run.fits)
    has_same_fits &= set(run.scores.get("target", ())) == set(run.dataset.encoder.targets)
    if not (record["scored"] and has_same_fits and record["reference"]["label"] == reference["label"]):
        record["reference"] = reference
        run.scores = run.compute_scores()
    elif run.user_scores.definitions:
        run.scores = run._stack_targets(lambda view: view._join_user_scores(view.scores))
    return run
