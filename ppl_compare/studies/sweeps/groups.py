"""Expand a plan into groups of fits, under the models and seeds that the sweep began with."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, partial

from ppl_compare.errors import UserError
from ppl_compare.files import to_plain_values
from ppl_compare.inference import registry
from ppl_compare.models.options import ModelOptions
from ppl_compare.store.layout import Record
from ppl_compare.studies.compare import get_method_settings
from ppl_compare.studies.problem import NETWORK_OPTIONS, Problem, compute_digest, create_problem
from ppl_compare.studies.sweeps.jobs import Shape, strip_directory
from ppl_compare.studies.sweeps.plan import Plan, Split, annotate_errors

# The settings of a sweep whose record has none, as in release 0.1.
UNRECORDED_SETTINGS: Record = {
    "model_defaults": {
        "hidden": [50],
        "activation": "tanh",
        "noise": "constant",
        "prior_scale": 1.0,
        "likelihood": "normal",
    },
    "has_seed_per_split": False,
    "models": {},
}


def get_settings(record: Record) -> Record:
    """The entries of sweep.json that a resumed sweep keeps. `record` is {} for a new sweep."""
    if record:
        settings = {key: record.get(key, value) for key, value in UNRECORDED_SETTINGS.items()}
        return settings | {"models": dict(settings["models"] or {})}
    defaults = {name: value for name, value in asdict(ModelOptions()).items() if name in NETWORK_OPTIONS}
    return {"model_defaults": to_plain_values(defaults), "has_seed_per_split": True, "models": {}}


def derive_random_seed(split_index: int, seed: int) -> int:
    """A seed per split, so that splits average out Monte Carlo error. Equal values match `run --seed`."""
    return seed if seed == split_index else int(compute_digest(split_index, seed)[:12], 16)


def _create_problem(split: Split, model: Record, defaults: Record, validate: bool = True) -> Problem:
    with annotate_errors(f"data: {split.data}"):
        problem = create_problem(
            split.source,
            split.table,
            model,
            test=split.test,
            seed=split.index,
            defaults=defaults,
            validate=validate,
        )
        if problem.dataset.encoder.targets:
            raise UserError("A sweep takes one target for each table. List the table once for each target.")
        return problem


def _resolve_model(split: Split, model: Record, settings: Record) -> tuple[Problem, Record, str | None]:
    """The problem, its resolved options, and their key in `settings["models"]`, where they are recorded."""
    create = partial(_create_problem, split, defaults=settings["model_defaults"])
    key = compute_digest(split.data, split.kind, split.index, model)[:16]
    if recorded := settings["models"].get(key):
        with suppress(UserError):  # the table changed, and the recorded options no longer apply to it
            if (problem := create(recorded["options"])).dataset.digest == recorded["data_hash"]:
                return problem, recorded["options"], key
    problem = create(model)
    if problem.options.model is not None:
        return problem, model, None
    options = {name: value for name, value in asdict(problem.options).items() if value is not None}
    settings["models"][key] = to_plain_values(
        {
            "data": split.data,
            "split_kind": split.kind,
            "split": split.index,
            "data_hash": problem.dataset.digest,
            "options": options,
            "choice": problem.choice,
        }
    )
    return problem, options, key


@dataclass(frozen=True)
class FitGroup:
    """The fits that share a split, a model and a seed, and so a reference. It holds no data."""

    split: Split
    model: Record  # resolved options
    model_key: str | None  # in the record's `models`; None for a user's model
    identity: str
    shape: Shape
    random_seed: int
    coordinates: Record  # the leading columns of scores.csv
    keys: dict[str, str]  # by label
    candidates: dict[str, tuple[str, ...]]  # by label

    def load_problem(self) -> Problem:
        problem = _create_problem(self.split, self.model, {}, validate=False)
        if problem.identity() != self.identity:
            raise UserError(f"{self.split.data} or the model changed while the sweep ran. Run it again.")
        return problem


def iterate_groups(plan: Plan, settings: Record) -> Iterator[FitGroup]:
    """Adds each newly resolved model to `settings`."""
    first_indices: dict[tuple[str, ...], int] = {}
    describe_method = cache(
        lambda label: (strip_directory(label), get_method_settings(registry.method(label)))
    )
    for split in plan.splits:
        candidates = {entry.label: entry.get_candidates(split.index) for entry in plan.entries}
        for name, model in plan.models.items():
            problem, options, model_key = _resolve_model(split, model, settings)
            identity, (row_count, input_count) = problem.identity(), problem.dataset.train.x.shape
            first_index = first_indices.setdefault((split.data, split.kind, name, identity), split.index)
            for seed in plan.seeds:
                keys = {
                    label: compute_digest(identity, seed, list(map(describe_method, labels)))[:32]
                    for label, labels in candidates.items()
                }
                coordinates = {
                    "data": split.data,
                    "split": split.index,
                    "seed": seed,
                    "split_kind": split.kind,
                    "model": name,
                    **({"same_as_split": first_index} if first_index != split.index else {}),
                }
                random_seed = (
                    derive_random_seed(first_index, seed) if settings["has_seed_per_split"] else seed
                )
                shape = name, row_count, input_count
                yield FitGroup(
                    split, options, model_key, identity, shape, random_seed, coordinates, keys, candidates
                )
