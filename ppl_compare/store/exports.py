"""Check the path of a single output file, such as `predict --out`."""

import os
from collections.abc import Iterable
from pathlib import Path

from ppl_compare import files
from ppl_compare.errors import UserError
from ppl_compare.store.directory import find_store
from ppl_compare.store.layout import STATE_DIRECTORY, get_fixed_names

CSV_SUFFIXES = (".csv", ".txt", "")


def _is_stored_file(path: Path) -> bool:
    """Whether any output directory owns or reserves `path`."""
    # A directory of fits can be a symbolic link, so the path is tried both as given and resolved.
    for absolute in {path.absolute(), path.resolve()}:
        if STATE_DIRECTORY in absolute.parts:
            return True
        for directory in absolute.parents[:2]:
            if store := find_store(directory):
                names = {".lock", *store.manifest.names, *get_fixed_names(store.manifest.kind)}
                if absolute.relative_to(directory).as_posix().casefold() in map(str.casefold, names):
                    return True
    return False


def check_csv_path(path: Path, overwrite: bool, input_paths: Iterable[Path]) -> None:
    """Raise a UserError unless CSV text can be written to `path` without losing an input or a result."""
    if any(files.is_same_file(path, input_path) for input_path in input_paths):
        raise UserError(f"{path} is an input of this command. Choose another --out.")
    if path.is_symlink():
        raise UserError(f"{path} is a symbolic link to {path.readlink()}. Give --out the file itself.")
    if _is_stored_file(path):
        raise UserError(f"{path} belongs to stored results. Choose another --out.")
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a regular file. --out needs a file name, such as predictions.csv.")
    if path.suffix.lower() not in CSV_SUFFIXES:
        raise UserError(f"--out is written as CSV, so its name cannot end in {path.suffix}. Use .csv.")
    if os.path.lexists(path) and not overwrite:
        raise UserError(f"{path} exists. Choose another --out, or give --overwrite.")
