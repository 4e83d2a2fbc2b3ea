"""The list of files that an output directory owns, and the job that produced them."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NotRequired, TypedDict

from ppl_compare import files
from ppl_compare.store.layout import FORMAT, LAYOUTS, read_record

# A manifest can come from someone else's directory, so a name must not point outside it.
VALID_NAME = re.compile(r"((fits|plays|figures|scores)/)?(?!\.\.?$)[^/\\\0]+")


class Job(TypedDict):
    identity: str  # a hash of all inputs except the methods
    methods: dict[str, str]  # a hash of each method's settings, by label
    # For a method that can continue under another budget, a hash of its other settings, by label.
    continuable: NotRequired[dict[str, str]]


def _count_absent_methods(job: Job, other: Job) -> Counter[str | None]:
    """The labels of `job` that `other` lacks, counted by their `continuable` hash, or None."""
    return Counter(map(job.get("continuable", {}).get, job["methods"].keys() - other["methods"].keys()))


@dataclass
class Manifest:
    kind: str  # a key of LAYOUTS
    job: Job
    names: set[str] = field(default_factory=set)  # relative POSIX paths
    results: dict[str, str] = field(default_factory=dict)  # a member of `names`, by result key
    is_overwriting: bool = False  # a command with --overwrite started this job and has not finished

    def is_continued_by(self, job: Job) -> bool:
        """Whether `job` is this manifest's job, possibly with more methods or with other budgets."""
        dropped, added = _count_absent_methods(self.job, job), _count_absent_methods(job, self.job)
        is_unchanged = all(
            job["methods"].get(label, key) == key for label, key in self.job["methods"].items()
        )
        return (
            job["identity"] == self.job["identity"]
            and is_unchanged
            and None not in dropped
            and dropped <= added
        )

    def prune(self, *directories: Path) -> None:
        """Drop the names that are invalid, or that exist in none of `directories`."""
        self.names = {
            name
            for name in self.names
            if VALID_NAME.fullmatch(name) and any(_is_file_or_link(root / name) for root in directories)
        }
        self.results = {key: name for key, name in self.results.items() if name in self.names}

    def write(self, path: Path) -> None:
        files.write_json(path, {"format": FORMAT, **vars(self), "names": sorted(self.names)})


def _is_file_or_link(path: Path) -> bool:
    return path.is_symlink() or (os.path.lexists(path) and not path.is_dir())


def read_manifest(path: Path) -> Manifest | None:
    """The manifest in `path`, or None if it is missing or damaged."""
    match read_record(path):
        case {
            "kind": str(kind),
            "job": {"identity": str(identity), "methods": dict(methods)} as stored_job,
            "names": list(names),
            "results": dict(results),
            "is_overwriting": bool(is_overwriting),
        } if kind in LAYOUTS:
            job = Job(identity=identity, methods=methods)
            if isinstance(continuable := stored_job.get("continuable"), dict):
                job["continuable"] = continuable
            return Manifest(kind, job, set(map(str, names)), results, is_overwriting)
    return None
