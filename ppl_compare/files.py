"""Writing files so that a kill or a full disk never leaves half of one, and text stays text."""

import json
import math
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

SIGNED_NUMBER = re.compile(r"[+-][$€£¥]?[0-9.,]*[0-9]\.?([eE][+-]?[0-9]+)?%?")


@contextmanager
def write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: str | bytes | memoryview) -> None:
    with write_atomically(path) as file:
        # A file name that is not UTF-8 reaches Python as lone surrogates.
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files that `atomic` left in `directory` when its process was killed."""
    for path in directory.glob(f".{'[0-9a-f]' * 32}.partial"):
        path.unlink(missing_ok=True)


def is_same_file(first: Path, second: Path) -> bool:
    """Whether both paths exist and lead to one file, through any links."""
    try:
        return first.samefile(second)
    except OSError, ValueError:
        return False


def to_plain_values(value: Any) -> Any:
    """`value` as strict JSON holds it. A number that is not finite becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): to_plain_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_values(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def format_json(value: object) -> str:
    return json.dumps(to_plain_values(value), indent=1, ensure_ascii=False) + "\n"


def write_json(path: Path, value: object) -> None:
    write(path, format_json(value))


def escape_formula(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula and not SIGNED_NUMBER.fullmatch(cell) else cell


def format_csv(table: pd.DataFrame) -> str:
    words = {
        name: table[name].map(escape_formula) for name in table.select_dtypes(exclude=["number", "bool"])
    }
    return table.assign(**words).rename(columns=escape_formula).to_csv(index=False, lineterminator="\n")


def read_csv(path: Path, text: tuple[str, ...]) -> pd.DataFrame:
    """The inverse of `csv_text`. The columns in `text` stay text, whatever they hold."""
    types = dict.fromkeys(text, "str")
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    return table.replace({name: r"^'(?=[=+\-@\t\r])" for name in text if name in table}, "", regex=True)
