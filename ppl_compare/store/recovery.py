"""Derive the manifest of a directory that has none: commit 71f8773 wrote none, and `cp DIR/*` omits it."""

import re
from pathlib import Path

from ppl_compare.store.layout import LAYOUTS, encode_label, get_fixed_names, read_record
from ppl_compare.store.manifest import Job, Manifest

RECORD_PREFIX = b'{\n "format": 1,'
# Reports are in no record, and a user's file can have the same name, so their content must match too.
FIGURES = {
    "run": "bands|parts|maps|calibration|cost|chains|training|predicted|effects|fidelity",
    "probe": "probe-(concentration|noise|signal|knobs|gap|swap|calibration)",
    "bandit": "regret|regret-and-error",
    "sweep": "cost",
}
FIGURE_SIGNATURE = rb"%PDF(?!.*/CreationDate).*/Creator \(Matplotlib"
REPORT_SIGNATURES = {
    "report.html": rb"<!doctype html>.*Content-Security-Policy.*To repeat this",
    "leaderboard.csv": rb"data,model,split_kind,method,",
    "leaderboard.md": rb".*standard errors.*\| :-- \| --: \|",
    "leaderboard.tex": rb"% Needs \\usepackage\{booktabs\}",
}


def _has_signature(path: Path, signature: bytes) -> bool:
    return path.is_file() and re.match(signature, path.read_bytes(), re.DOTALL) is not None


def add_hashed_files(manifest: Manifest, directory: Path) -> None:
    """Add a sweep's fits and cached scores. Their names are their keys, so they can be copied in."""
    for pattern in ("fits/*.nc", "scores/*.json") if manifest.kind == "sweep" else ():
        for path in directory.glob(pattern):
            if re.fullmatch("[0-9a-f]{32}", path.stem):
                manifest.names.add(name := f"{path.parent.name}/{path.name}")
                if path.suffix == ".nc":
                    manifest.results[path.stem] = name


def derive_manifest(directory: Path) -> Manifest | None:
    """The manifest that the directory's record implies, or None if it has no record."""
    paths = [directory / f"{kind}.json" for kind in LAYOUTS]
    paths = [path for path in paths if read_record(path) or _has_signature(path, re.escape(RECORD_PREFIX))]
    if not paths:
        return None
    # --overwrite in 71f8773 left another command's record in place. The newest one describes the tables.
    path = max(paths, key=lambda path: path.stat().st_mtime)
    kind, record = path.stem, read_record(path)
    job = record.get("job", {})
    identity = "sweep" if kind == "sweep" else job.get("identity", "")
    manifest = Manifest(kind, Job(identity=identity, methods=job.get("methods", {})))
    if kind == "run":
        entries = record.get("methods", {}).items()
        manifest.results = {
            label: f"fits/{Path(entry['file']).name}" for label, entry in entries if "file" in entry
        }
    elif kind == "bandit":
        names = [
            (label, f"plays/{encode_label(label, safe)}.npz")
            for label in manifest.job["methods"]
            for safe in ("=:", "=")
        ]
        manifest.results = {label: name for label, name in names if (directory / name).is_file()}
    manifest.names = set(manifest.results.values()) | {
        name
        for name in get_fixed_names(kind)
        if name not in REPORT_SIGNATURES or _has_signature(directory / name, REPORT_SIGNATURES[name])
    }
    manifest.names |= {
        f"figures/{figure.name}"
        for figure in directory.glob("figures/*.pdf")
        if re.fullmatch(FIGURES[kind], figure.stem) and _has_signature(figure, FIGURE_SIGNATURE)
    }
    return manifest
