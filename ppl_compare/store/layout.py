"""The names in an output directory, and its JSON record."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from ppl_compare.errors import UserError

FORMAT = 1
STATE_DIRECTORY = ".ppl_compare"
MANIFEST = "manifest.json"
MAX_STEM_LENGTH = 120

type Record = dict[str, Any]  # a JSON object


class Layout(NamedTuple):
    tables: tuple[str, ...]
    other_files: tuple[str, ...]
    result_directory: str  # holds one file per fit


LAYOUTS = {
    "run": Layout(("scores", "predictions"), ("data.npz",), "fits"),
    "probe": Layout(("probes", "curves"), (), "fits"),
    "bandit": Layout(("regret", "summary"), (), "plays"),
    "sweep": Layout(("scores",), ("leaderboard.csv", "leaderboard.md", "leaderboard.tex"), "fits"),
}


def get_fixed_names(kind: str) -> list[str]:
    """The files that every finished directory of this kind holds."""
    layout = LAYOUTS[kind]
    return [f"{kind}.json", "report.html", *(f"{name}.csv" for name in layout.tables), *layout.other_files]


def encode_label(label: str, safe: str = "=") -> str:
    """A file stem for `label`, percent-encoded except for the characters in `safe`."""
    stem = quote(label, safe=safe, errors="backslashreplace")
    if len(stem) <= MAX_STEM_LENGTH:
        return stem
    return stem[:100] + hashlib.sha256(json.dumps([label]).encode()).hexdigest()[:16]


def read_json(path: Path) -> Record:
    """The JSON object in `path`, or {} if the file is missing or holds something else."""
    try:
        value = json.loads(path.read_text(encoding="utf-8"))
    except OSError, ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def read_record(path: Path) -> Record:
    """The record or manifest in `path`, or {} if the file is missing, damaged or another program's."""
    record = read_json(path)
    if not isinstance(record.get("format"), int):
        return {}
    if record["format"] > FORMAT:
        raise UserError(
            f"{path} has format {record['format']}, and this version reads up to {FORMAT}. "
            "Upgrade ppl_compare."
        )
    return record if isinstance(record.get("job"), dict) else {}
