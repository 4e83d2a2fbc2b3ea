"""Lock an output directory, and decide whether a job starts, resumes, replaces its results or is refused."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import filelock

from ppl_compare import files
from ppl_compare.errors import UserError
from ppl_compare.store.directory import STAGING, StagedStore, Store, apply_commit, find_store
from ppl_compare.store.layout import LAYOUTS, MANIFEST, STATE_DIRECTORY, Record, get_fixed_names, read_record
from ppl_compare.store.manifest import Job, Manifest, read_manifest
from ppl_compare.store.recovery import add_hashed_files

type Out = str | Path | bool | None  # a directory; True for a free one under runs/; None to write nothing


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold the write lock, and clean up after a writer that was killed."""
    if os.path.lexists(directory) and not directory.is_dir():
        raise UserError(f"{directory} is a file. --out needs a directory.")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / ".lock", blocking=False).acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another command is writing to {directory}. Wait for it, or choose another --out."
        ) from None
    with lock:
        apply_commit(directory)
        for name in (".", "fits", "plays", "figures", "scores", STATE_DIRECTORY):
            files.remove_partial_files(directory / name)
        yield


def _is_free_for(directory: Path, kind: str, job: Job) -> bool:
    try:
        store = find_store(directory)
    except UserError:  # a newer format
        return False
    if store:
        return store.manifest.kind == kind and store.manifest.is_continued_by(job)
    return not os.path.lexists(directory) or (directory.is_dir() and not any(directory.glob("[!.]*")))


def resolve_output_directory(out: Out, kind: str, name: str, job: Job) -> Path | None:
    """`out` itself, or for True the first of runs/NAME, runs/NAME-2, ... that is empty or holds `job`."""
    if isinstance(out, str | os.PathLike) or not out:
        return Path(out) if out else None
    stem = "".join(c if c.isalnum() or c in "-_" else "-" for c in name)
    candidates = (Path("runs", f"{stem}-{index}" if index > 1 else stem) for index in count(1))
    return next(directory for directory in candidates if _is_free_for(directory, kind, job))


def iterate_run_records(out: Out) -> Iterator[Record]:
    """The records of the runs that a command with this `out` could resume."""
    directories = sorted(Path("runs").glob("*")) if out is True else [Path(out)] if out else []
    for directory in directories:
        with suppress(UserError):  # a newer format
            yield read_record(directory / "run.json")


def _stage_replacement(previous: Store, job: Job) -> StagedStore:
    """Resume an interrupted replacement by the same job, or start an empty one."""
    staging = previous.directory / STAGING
    manifest = read_manifest(staging / MANIFEST)
    if manifest and manifest.kind == previous.manifest.kind and manifest.is_continued_by(job):
        manifest.prune(staging)
        return StagedStore(previous, manifest)
    if staging.exists():
        (staging / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(staging)
    return StagedStore(previous, Manifest(previous.manifest.kind, job))


class Transaction(ExitStack):
    """One command's output. A replacement is committed when the `with` block ends without an exception."""

    def __init__(self, out: Out = None, overwrite: bool = False, input_paths: Iterable[Path] = ()) -> None:
        super().__init__()
        self.out = out
        self.overwrite = overwrite
        self.input_paths = list(input_paths)
        self.store: Store | None = None

    def open_store(self, kind: str, name: str, job: Job) -> Store | None:
        """The store for `job`, with the results that it can resume from. None if nothing is to be written."""
        if directory := resolve_output_directory(self.out, kind, name, job):
            self.enter_context(_lock_directory(directory))
            self.store = self.enter_context(self._write_job(directory, kind, job))
        return self.store

    @contextmanager
    def _write_job(self, directory: Path, kind: str, job: Job) -> Iterator[Store]:
        store = find_store(directory)
        is_replacement = store is not None and self._is_replacement(store, kind, job)
        if store is None:
            store = Store(directory, Manifest(kind, job, is_overwriting=self.overwrite))
            add_hashed_files(store.manifest, directory)
        self._check_paths(store)
        if is_replacement:
            store = _stage_replacement(store, job)
        store.manifest.job = job
        store.write_manifest()
        yield store
        store.manifest.is_overwriting = False
        if isinstance(store, StagedStore):
            store.commit()
        else:
            store.write_manifest()

    def _is_replacement(self, store: Store, kind: str, job: Job) -> bool:
        """Whether `job` replaces the stored results instead of resuming them. Raises if it may do neither."""
        manifest = store.manifest
        if manifest.kind != kind:
            raise UserError(
                f"{store.directory} holds a {manifest.kind}, which a {kind} never replaces. "
                "Choose another --out."
            )
        if not self.overwrite and not manifest.is_continued_by(job):
            raise UserError(
                f"{store.directory} holds other results. Choose another --out, or give --overwrite."
            )
        return self.overwrite and not (manifest.is_overwriting and manifest.is_continued_by(job))

    def _check_paths(self, store: Store) -> None:
        """Refuse before any work if an input or a foreign file is in the way."""
        for name in get_fixed_names(store.manifest.kind):
            store.check_writable(name)
        results = store.directory / LAYOUTS[store.manifest.kind].result_directory
        if os.path.lexists(results) and not results.is_dir():
            raise UserError(f"{results} is a file, and a directory is needed there. Choose another --out.")
        for name in store.manifest.names - set(store.manifest.results.values()):
            if any(files.is_same_file(store.directory / name, path) for path in self.input_paths):
                raise UserError(
                    f"{store.directory / name} is an input of this command, and would be replaced. "
                    "Choose another --out."
                )


@contextmanager
def update_store(directory: Path, kind: str, job: Job | None) -> Iterator[Store]:
    """Lock `directory` to add files to the results of `job`, which it must still hold."""
    with _lock_directory(directory):
        job = job or Job(identity="", methods={})
        store = find_store(directory) or Store(directory, Manifest(kind, job))
        if (store.manifest.kind, store.manifest.job["identity"]) != (kind, job["identity"]):
            raise UserError(f"{directory} now holds other results. Load it again.")
        yield store
