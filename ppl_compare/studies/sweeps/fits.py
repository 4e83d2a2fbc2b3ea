"""The fits of a stored sweep, read on demand."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import pandas as pd
import xarray as xr

from ppl_compare.errors import DamagedFileError
from ppl_compare.store.layout import Record
from ppl_compare.studies.store import read_fit
from ppl_compare.studies.tables import REPAIR_HINT
from ppl_compare.studies.trees import get_info

KEY_COLUMNS = ["data", "split", "seed", "method", "split_kind", "model"]
MIN_KEY_LENGTH = 4

type FitKey = tuple[str | int, ...]


class SweepFits(Mapping[FitKey, xr.DataTree]):
    """ArviZ trees by (table, split, seed, label), then split kind and model if those are ambiguous."""

    def __init__(self, directory: Path, scores: pd.DataFrame) -> None:
        self._directory = directory / "fits"
        rows = scores[scores["status"] == "done"].drop_duplicates(KEY_COLUMNS)
        self._rows: dict[FitKey, list[Record]] = {}
        for row in rows.to_dict("records"):
            for length in range(MIN_KEY_LENGTH, len(KEY_COLUMNS) + 1):
                self._rows.setdefault(tuple(row[name] for name in KEY_COLUMNS[:length]), []).append(row)
        length = len(KEY_COLUMNS) if rows.duplicated(KEY_COLUMNS[:MIN_KEY_LENGTH]).any() else MIN_KEY_LENGTH
        self._keys = [key for key in self._rows if len(key) == length]

    def __iter__(self) -> Iterator[FitKey]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return len(self._rows.get(key, ())) == 1 if isinstance(key, tuple) else False

    def __repr__(self) -> str:
        return f"<{len(self)} fits{f', with keys such as {self._keys[0]}' if self._keys else ''}>"

    def __getitem__(self, key: FitKey) -> xr.DataTree:
        rows = self._rows.get(key, [])
        if len(rows) > 1:
            choices = ", ".join(str(tuple(row[name] for name in KEY_COLUMNS)) for row in rows)
            raise KeyError(f"{key} matches {len(rows)} fits. Add the split kind and the model: {choices}.")
        if not rows:
            raise KeyError(f"{key!r} is not a (table, split, seed, label) of {self!r}.")
        return read_fit(self._find_path(rows[0]))

    @cached_property
    def _infos(self) -> dict[Path, Record]:
        """The metadata of each readable file, without its arrays."""
        infos = {}
        for path in self._directory.glob("*.nc"):
            try:
                with xr.open_dataset(path, engine="h5netcdf") as root:
                    infos[path] = get_info(xr.DataTree(root))
            except OSError, KeyError, ValueError:
                continue
        return infos

    def _find_path(self, row: Record) -> Path:
        if isinstance(row.get("fit_file"), str):
            return self._directory / Path(row["fit_file"]).name
        # Release 0.1 recorded no file. A fit's duration, measured in nanoseconds, identifies it.
        paths = [
            path
            for path, info in self._infos.items()
            if info["label"] == row["chosen"]
            and math.isclose(info["seconds"], row["seconds"], abs_tol=1e-13, rel_tol=1e-13)
        ]
        if len(paths) != 1:
            raise DamagedFileError(f"{self._directory} has no unique fit of {row['method']}. {REPAIR_HINT}")
        return paths[0]
