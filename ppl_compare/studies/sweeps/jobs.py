"""One fit of a sweep, with all the inputs that a worker needs for it."""

import gc
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from ppl_compare import plugins
from ppl_compare.backend.compilation import clear_compiled_functions
from ppl_compare.data.dataset import Dataset, Rows
from ppl_compare.data.duplicates import group_equal_rows
from ppl_compare.errors import UserError
from ppl_compare.inference import registry
from ppl_compare.models.adapter import PilotCache
from ppl_compare.models.options import ModelOptions
from ppl_compare.studies import trees
from ppl_compare.studies.compare import list_code_files
from ppl_compare.studies.evaluation import evaluate
from ppl_compare.studies.failures import Failure, catch_failure
from ppl_compare.studies.problem import Problem
from ppl_compare.studies.provenance import annotate_fit, get_provenance

type Shape = tuple[str, int, int]  # model, rows and inputs: jobs with equal shapes share compiled code

VALIDATION_FRACTION = 0.2
MAX_COMPILED_SHAPES = 2  # each takes up to 150 MB, and jobs are sorted by shape
_compiled_shapes: set[Shape] = set()
_worker_pilots = PilotCache()  # the methods of one split are separate jobs, and share its pilot


def strip_directory(label: str) -> str:
    """`label` without its file's directory, so that keys and seeds do not depend on the study's location."""
    name = registry.split(label)[0]
    return Path(name).name + label[len(name) :]


def split_validation(train: Rows, is_published: bool) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the rows to fit and of the rows to validate on, which are about a fifth.

    Equal rows stay on one side, unless `is_published`, where the cut must be the published one.
    """
    # A standard split is already shuffled, and its last fifth is the published validation set.
    is_sorted = (np.diff(train.index) > 0).all()
    order = np.random.default_rng(0).permutation(len(train.y)) if is_sorted else np.arange(len(train.y))
    cut = int((1 - VALIDATION_FRACTION) * len(order))
    if not is_published:
        rows = np.column_stack([train.x, train.y])[order]
        ranks = group_equal_rows(rows)
        order = order[np.argsort(ranks, kind="stable")]
        boundaries = np.flatnonzero(np.diff(np.sort(ranks))) + 1
        if not boundaries.size:
            raise UserError("`select` needs at least two distinct training rows.")
        cut = int(boundaries[np.abs(boundaries - cut).argmin()])
    return order[:cut], order[cut:]


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    options: ModelOptions  # resolved, and already validated against `dataset`
    candidates: tuple[str, ...]
    seed: int
    shape: Shape
    is_published_split: bool

    def read_sources(self) -> dict[str, bytes]:
        """The user's model and method files, for workers without a shared file system."""
        paths = list_code_files(self.options.model, *self.candidates)
        return {path: Path(path).read_bytes() for path in paths}

    def _fit_candidate(self, dataset: Dataset, label: str, pilots: PilotCache) -> xr.DataTree:
        problem = replace(Problem.of(dataset, self.options, validate=False), pilots=pilots)
        return evaluate(problem, registry.method(label), strip_directory(label), self.seed, lean=True)

    def _select_candidate(self, pilots: PilotCache) -> str:
        """The candidate with the best log-likelihood on the validation rows."""
        rows = self.dataset.train
        train, validation = (
            Rows(rows.x[indices], rows.y[indices], rows.index[indices])
            for indices in split_validation(rows, self.is_published_split)
        )
        dataset = replace(self.dataset, train=train, test=validation)

        def compute_log_likelihood(label: str) -> float:
            tree = self._fit_candidate(dataset, label, pilots)
            return trees.get_table(tree, "test_rows")["log_likelihood"].mean()

        return max(self.candidates, key=compute_log_likelihood)

    def fit_method(self, pilots: PilotCache) -> xr.DataTree:
        label = self.candidates[0] if len(self.candidates) == 1 else self._select_candidate(pilots)
        tree = self._fit_candidate(self.dataset, label, pilots)
        # The worker's provenance can differ from the client's.
        annotate_fit(tree, provenance=get_provenance(), random_seed=self.seed)
        return tree


def run_job(job: Job, sources: dict[str, bytes]) -> tuple[xr.DataTree, None] | tuple[None, Failure]:
    """The fit, or its failure."""
    plugins.shipped.update(sources)
    if job.shape not in _compiled_shapes and len(_compiled_shapes) >= MAX_COMPILED_SHAPES:
        _compiled_shapes.clear()
        clear_compiled_functions()
        gc.collect()
    _compiled_shapes.add(job.shape)
    return catch_failure(job.fit_method, _worker_pilots)
