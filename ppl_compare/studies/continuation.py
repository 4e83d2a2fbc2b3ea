"""Keep a reference's sampler state in the run's store, so that a later command continues its chains."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass

from ppl_compare.inference.base import Method
from ppl_compare.inference.methods.reference import Reference
from ppl_compare.inference.sampling.checkpoint import Arrays
from ppl_compare.store.directory import Store
from ppl_compare.store.formats import encode_arrays, read_arrays
from ppl_compare.studies.problem import compute_digest
from ppl_compare.studies.store import Run

STATE_PREFIX = "\tstate:"  # of a result's key, which goes on with HASH:LABEL. Labels are stripped of tabs
BUDGET_OPTIONS = {"ess": None, "seconds": None}


def hash_continuable(methods: Mapping[str, Method]) -> dict[str, str]:
    """For each reference, a hash of its options apart from the budget."""
    return {
        label: compute_digest(asdict(method) | BUDGET_OPTIONS)
        for label, method in methods.items()
        if type(method) is Reference
    }


@dataclass(frozen=True)
class StoredCheckpoint:
    store: Store
    prefix: str
    stored_label: str  # the label under which the state is kept until the fit finishes

    @classmethod
    def find(cls, store: Store, label: str, labels: Collection[str]) -> StoredCheckpoint | None:
        """The state of `label`, or that of a reference that differs in budget and is not in `labels`."""
        if (options_hash := store.manifest.job.get("continuable", {}).get(label)) is None:
            return None
        prefix = f"{STATE_PREFIX}{options_hash}:"
        stored = [key.removeprefix(prefix) for key in store.manifest.results if key.startswith(prefix)]
        predecessors = [] if label in stored else [other for other in stored if other not in labels]
        return cls(store, prefix, predecessors[-1] if predecessors else label)

    def load(self) -> Arrays | None:
        return self.store.get(self.prefix + self.stored_label, lambda path: read_arrays(path, "version"))

    def save(self, arrays: Arrays) -> None:
        self.store.put(self.prefix + self.stored_label, encode_arrays(arrays), ".npz", "sampler-state")

    def transfer(self, run: Run, label: str, is_continued: bool) -> None:
        """Give the state to `label`, and remove the earlier fit if the new one holds its chains."""
        results = self.store.manifest.results
        results[self.prefix + label] = results.pop(self.prefix + self.stored_label)
        self.store.write_manifest()
        if is_continued and self.stored_label in run.fits:
            del run.fits[self.stored_label], run.record["methods"][self.stored_label]
            run.save_record()
            self.store.delete(results.pop(self.stored_label))
