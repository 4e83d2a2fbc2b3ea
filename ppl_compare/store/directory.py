"""Get and put the files of one output directory."""

import os
import shutil
import threading
from collections.abc import Callable
from itertools import count
from pathlib import Path

from ppl_compare import files, progress
from ppl_compare.errors import DamagedFileError, UserError
from ppl_compare.store.layout import LAYOUTS, MANIFEST, STATE_DIRECTORY, Record, encode_label, read_record
from ppl_compare.store.manifest import Manifest, read_manifest
from ppl_compare.store.recovery import add_hashed_files, derive_manifest

STAGING = Path(STATE_DIRECTORY, "staging")  # a replacement that is not complete yet
COMMITTED = Path(STATE_DIRECTORY, "committed")  # a complete replacement that is being moved into place


class Store:
    """Reading needs no lock. To write, get the store from a `Transaction`."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        self.directory = directory
        self.manifest = manifest
        self._lock = threading.RLock()

    def get_path(self, name: str) -> Path:
        return self.directory / name

    def read_record(self) -> Record:
        """The content of KIND.json, or {} if it is missing or damaged."""
        name = f"{self.manifest.kind}.json"
        return read_record(self.get_path(name)) if name in self.manifest.names else {}

    def get[T](self, key: str, decode: Callable[[Path], T]) -> T | None:
        """The result stored under `key`, or None if it is missing or damaged."""
        if key not in self.manifest.results:
            return None
        try:
            return decode(self.get_path(self.manifest.results[key]))
        except DamagedFileError as error:
            progress.log_message(f"{error} It counts as missing.")
            return None

    def put(self, key: str, content: bytes | memoryview, suffix: str, stem: str | None = None) -> str:
        """Store a result under `key`, in a file named after `stem` or the key. Returns the file's name."""
        with self._lock:
            if key not in self.manifest.results:
                base = f"{LAYOUTS[self.manifest.kind].result_directory}/{encode_label(stem or key)}"
                taken = {name.casefold() for name in self.manifest.names}  # for case-insensitive systems
                names = (f"{base}-{index}{suffix}" if index > 1 else base + suffix for index in count(1))
                self.manifest.results[key] = next(
                    name for name in names if name.casefold() not in taken and not self.is_foreign(name)
                )
            self.write(self.manifest.results[key], content)
            return self.manifest.results[key]

    def is_foreign(self, name: str) -> bool:
        """Whether a file that this store does not own has the name."""
        return name not in self.manifest.names and os.path.lexists(self.directory / name)

    def check_writable(self, name: str) -> None:
        if self.is_foreign(name):
            raise UserError(
                f"{self.directory / name} is not one of ppl_compare's results here, so it is never replaced. "
                "Move it, or choose another --out."
            )

    def write(self, name: str, content: str | bytes | memoryview) -> None:
        with self._lock:
            self.check_writable(name)
            if name not in self.manifest.names:
                # The manifest goes first: after a kill it can list a missing file, but omits none.
                self.manifest.names.add(name)
                self.write_manifest()
            files.write(self.get_path(name), content)

    def write_record(self, record: Record) -> None:
        self.write(f"{self.manifest.kind}.json", files.format_json(record))

    def write_manifest(self) -> None:
        self.manifest.write(self.directory / STATE_DIRECTORY / MANIFEST)

    def delete(self, name: str) -> None:
        """Delete a file that this store owns."""
        self.manifest.names.remove(name)
        self.get_path(name).unlink(missing_ok=True)
        self.write_manifest()


class StagedStore(Store):
    """The replacement for `previous`, which stays untouched until `commit`."""

    def __init__(self, previous: Store, manifest: Manifest) -> None:
        super().__init__(previous.directory, manifest)
        self.previous = previous

    def get_path(self, name: str) -> Path:
        return self.directory / STAGING / name

    def is_foreign(self, name: str) -> bool:
        return self.previous.is_foreign(name)

    def write_manifest(self) -> None:
        self.manifest.write(self.get_path(MANIFEST))

    def commit(self) -> None:
        self.manifest.prune(self.directory / STAGING)
        for name in self.manifest.names:
            self.check_writable(name)
        self.write_manifest()
        self.previous.write_manifest()
        (self.directory / STAGING).rename(self.directory / COMMITTED)  # the commit point
        apply_commit(self.directory)


class CommittedStore(Store):
    """A read-only view of a commit that was interrupted, with only some files moved into place."""

    def get_path(self, name: str) -> Path:
        pending = self.directory / COMMITTED / name
        return pending if pending.exists() else self.directory / name


def apply_commit(directory: Path) -> None:
    """Move a committed replacement, if any, into place. It can be repeated after a kill at any point."""
    source, manifest_path = directory / COMMITTED, directory / STATE_DIRECTORY / MANIFEST
    if manifest := read_manifest(source / MANIFEST):
        previous = Store(directory, read_manifest(manifest_path) or Manifest(manifest.kind, manifest.job))
        previous.manifest.prune(directory)
        manifest.prune(source, directory)
        pending = sorted(name for name in manifest.names if (source / name).exists())
        for name in pending:
            previous.check_writable(name)
        for name in sorted(previous.manifest.names - manifest.names):
            (directory / name).unlink()
        # From here on, a partial copy to another file system must not count as a foreign file.
        previous.manifest.names = manifest.names
        previous.write_manifest()
        for name in pending:
            (directory / name).parent.mkdir(exist_ok=True)
            if (directory / name).is_symlink():
                (directory / name).unlink()  # a copy would write to its target
            shutil.move(source / name, directory / name)
        (source / MANIFEST).replace(manifest_path)
    if source.exists():
        shutil.rmtree(source)


def find_store(directory: Path) -> Store | None:
    """The results in `directory`, or None if it holds none. Nothing is written."""
    if manifest := read_manifest(directory / COMMITTED / MANIFEST):
        manifest.prune(directory / COMMITTED, directory)
        return CommittedStore(directory, manifest)
    if manifest := read_manifest(directory / STATE_DIRECTORY / MANIFEST):
        manifest.prune(directory)
        job = Store(directory, manifest).read_record().get("job", manifest.job)
        if not manifest.names or job.get("identity") != manifest.job["identity"]:
            manifest = None  # the files were removed or replaced, and the hidden directory was left
    if not (manifest := manifest or derive_manifest(directory)):
        return None
    add_hashed_files(manifest, directory)
    manifest.prune(directory)
    return Store(directory, manifest)
