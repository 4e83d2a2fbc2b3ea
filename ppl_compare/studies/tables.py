"""The stored form of probes, bandits and sweeps: a JSON record beside CSV tables."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ppl_compare import files
from ppl_compare.errors import DamagedFileError, UserError
from ppl_compare.store.directory import Store
from ppl_compare.store.layout import FORMAT, LAYOUTS, Record
from ppl_compare.store.transaction import update_store

if TYPE_CHECKING:
    from ppl_compare.studies.sweeps.fits import SweepFits
    from ppl_compare.studies.user_scores import ScoreSources

TEXT_COLUMNS = ("method", "target", "data", "model", "chosen", "reason", "setting")
REPAIR_HINT = "Repeat the command that wrote it: finished fits are kept."


@dataclass(eq=False)
class Study:
    kind: str  # a key of LAYOUTS
    record: Record  # the content of KIND.json
    tables: dict[str, pd.DataFrame]
    folder: Path | None = None

    @cached_property
    def fits(self) -> SweepFits:
        """A sweep's fits by (table, split, seed, label). Each is read when it is accessed."""
        from ppl_compare.studies.sweeps.fits import SweepFits

        if self.kind != "sweep" or self.folder is None:
            raise AttributeError(f"A {self.kind} has no `fits`: only runs and stored sweeps do.")
        return SweepFits(self.folder, self.tables["scores"])

    def add_scores(self, scores: ScoreSources) -> None:
        """Add a user's scores to a stored sweep, with no refit."""
        from ppl_compare.studies.sweeps.user_columns import add_user_scores
        from ppl_compare.studies.user_scores import load_scores

        if self.kind != "sweep" or self.folder is None:
            raise UserError(f"--score needs a run or a sweep, and this is a {self.kind}.")
        functions = load_scores(scores)
        with update_store(self.folder, self.kind, self.record["job"]) as store:
            current = read_study(store)  # another command may have changed it since it was loaded
            add_user_scores(current, store, functions)
        vars(self).clear()  # also the cached properties
        vars(self).update(vars(current))

    def save(self, store: Store | None) -> None:
        if store:
            for name, table in self.tables.items():
                store.write(f"{name}.csv", files.format_csv(table))
            store.write_record({"format": FORMAT} | self.record)


def read_table(store: Store, name: str) -> pd.DataFrame:
    path = store.get_path(f"{name}.csv")
    if path.name not in store.manifest.names:
        raise DamagedFileError(f"{store.directory} is not finished: it has no {path.name}. {REPAIR_HINT}")
    try:
        if not path.read_bytes().endswith(b"\n"):
            raise ValueError("its last line is incomplete")
        return files.read_csv(path, TEXT_COLUMNS)
    except ValueError as error:
        raise DamagedFileError(f"{path} cannot be read: {error}. {REPAIR_HINT}") from error


def require_record(store: Store) -> Record:
    if record := store.read_record():
        return record
    path = store.directory / f"{store.manifest.kind}.json"
    raise DamagedFileError(f"{path} is missing or damaged. {REPAIR_HINT}")


def read_study(store: Store) -> Study:
    kind, record = store.manifest.kind, require_record(store)
    return Study(
        kind, record, {name: read_table(store, name) for name in LAYOUTS[kind].tables}, store.directory
    )
