"""A data set and a model, checked against each other and ready for any method."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import jax
import numpy as np

from ppl_compare import plugins
from ppl_compare.backend.random import draw_key
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.options import TableOptions
from ppl_compare.data.scaling import Scaling
from ppl_compare.data.tables import load_table
from ppl_compare.data.tasks import DEFAULT, TASKS
from ppl_compare.errors import UserError, create_unknown_name_error
from ppl_compare.files import to_plain_values
from ppl_compare.inference.base import Fit
from ppl_compare.models.adapter import SMALL_MODEL_SIZE, Data, Model, PilotCache
from ppl_compare.models.binding import adapt_to_dataset, exempt_named_columns, load_model_table
from ppl_compare.models.inspection import adapt
from ppl_compare.models.likelihoods import create_network
from ppl_compare.models.options import ModelOptions
from ppl_compare.models.validation import check_indices, check_model
from ppl_compare.scores.mixture import Mixture
from ppl_compare.store.layout import Record
from ppl_compare.studies.extrapolation_rows import create_extrapolation_rows
from ppl_compare.studies.model_choice import Choice, choose_model
from ppl_compare.studies.target_checks import check_targets, list_family_notes

STORED_ROWS = 1000  # test rows at which draws are kept, and at which samplers check convergence
MAX_SINGLE_RATIO = 1000  # a mean over its sd, or a count, beyond which float32 rounding shows in the density
NETWORK_OPTIONS = ("hidden", "activation", "noise", "prior_scale", "likelihood")


def compute_digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(to_plain_values(values), sort_keys=True).encode()).hexdigest()


def derive_key(seed: int, label: str) -> jax.Array:
    """A method's key depends on the seed and its own label, never on which other methods run."""
    return draw_key(np.random.default_rng(int(compute_digest(seed, label), 16)))


def load_user_model(model: str | Callable | None) -> Callable | None:
    found = plugins.load(model) if isinstance(model, str) else model
    if found is not None and not callable(found):
        raise UserError(f"{model} is not a function model(x, y=None).")
    return found


@dataclass(frozen=True, eq=False)
class Problem:
    dataset: Dataset
    options: ModelOptions
    scaling: Scaling
    model: Model
    pilots: PilotCache = field(default_factory=PilotCache)
    choice: Choice | None = None  # the evidence, if a trial chose the likelihood or the noise
    target_index: int | None = None  # in a view from `target_problems`, the model's output for its target

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        options: ModelOptions,
        scaling: Scaling | None = None,
        validate: bool = True,
        model: Model | None = None,
    ) -> Problem:
        """Unset options mean a normal likelihood and constant noise.

        `model` is the user's function adapted to the unscaled `dataset`, if the caller has it.
        """
        train, classes, standardize = dataset.train, dataset.encoder.classes, bool(options.standardize)
        all_y = np.concatenate([train.y, dataset.test.y])
        if fn := load_user_model(options.model):
            if scaling is None:
                model = model or adapt_to_dataset(fn, dataset)
                scaling = Scaling.fit(train, standardize, standardize and model.family.is_continuous)
                scaling = exempt_named_columns(scaling, dataset.encoder)
            if model is None or standardize:
                model = adapt_to_dataset(fn, dataset, scaling)
            if validate:
                all_x = scaling.inputs(np.vstack([train.x, dataset.test.x]))
                check_indices(model, all_x)
                check_targets(model, all_x, all_y, classes, dataset.encoder.target)
                check_model(model, [all_x[: len(train.y)]], scaling.target(train.y))
            return cls(dataset, options, scaling, model)
        if not classes:
            options = replace(
                options, likelihood=options.likelihood or "normal", noise=options.noise or "constant"
            )
        elif options.noise == "constant":  # given again, it would make a 0/1 target a regression
            options = replace(options, noise=None)
        is_continuous = options.likelihood in ("normal", "student-t")
        scaling = scaling or Scaling.fit(train, standardize, standardize and is_continuous)
        network = create_network(
            options, train.y, all_y, len(classes or ()), dataset.encoder.target, scaling.y_sd
        )
        return cls(dataset, options, scaling, adapt(network, train.x.shape[1]))

    @cached_property
    def target_problems(self) -> list[Problem]:
        """A single-target view for each target, through which fits of this problem are scored."""
        return [
            replace(
                self,
                dataset=self.dataset.select_target(index),
                scaling=self.scaling.select_target(index),
                target_index=index,
            )
            for index in range(len(self.dataset.encoder.targets))
        ] or [self]

    def check_model_unchanged(self) -> None:
        if adapt(self.model.fn, self.model.inputs).fingerprint != self.model.fingerprint:
            raise UserError("A value that the model reads has changed since it was fitted. Fit it again.")

    @cached_property
    def extrapolation_rows(self) -> np.ndarray:
        """Inputs beyond the training rows, in the table's units."""
        return create_extrapolation_rows(self.dataset, self.model, self.scaling)

    @cached_property
    def data(self) -> Data:
        train, test = self.dataset.train, self.dataset.test
        monitor = np.vstack(
            [test.x[:STORED_ROWS], train.x[: max(0, 40 - len(test.x))], self.extrapolation_rows]
        )
        x, monitor = self.scaling.inputs(train.x), self.scaling.inputs(monitor)
        return Data.of(x, self.scaling.target(train.y), monitor, self.scaling.y_sd)._replace(
            pilots=self.pilots, test_share=1 - len(self.extrapolation_rows) / len(monitor)
        )

    @cached_property
    def needs_double_precision(self) -> bool:
        """Whether values in the user's own units may lose their variation in float32."""
        if self.options.standardize and not self.model.family.is_count:
            return False
        if not self.model.supports_double_precision:
            return False
        if not self.model.is_builtin and self.model.size <= SMALL_MODEL_SIZE:
            return True
        columns = np.column_stack([self.data.x, self.data.y])
        sds = columns.std(0)
        has_large_offset = ((sds > 0) & (np.abs(columns.mean(0)) > MAX_SINGLE_RATIO * sds)).any()
        return has_large_offset or (self.model.family.is_count and self.data.y.max() > MAX_SINGLE_RATIO)

    def _describe_options(self) -> Record:
        record = asdict(replace(self.options, model=None, noise=self.options.noise or "constant"))
        record |= {"family": self.model.family.name, "weights": self.model.size}
        if (own := self.options.model) is None:
            return record
        name = own if isinstance(own, str) else getattr(own, "__name__", type(own).__name__)
        kept = {key: value for key, value in record.items() if key not in NETWORK_OPTIONS}
        return kept | {"model": name, "hash": plugins.hash_code(self.model.fn)}

    def describe(self) -> Record:
        """The model as a stored run records it. A user's function is a name and a hash, never code."""
        optional = {"choice": self.choice, "notes": list_family_notes(self.model.family)}
        record = self._describe_options() | {"is_discrete": self.model.family.has_atoms}
        return record | {name: value for name, value in optional.items() if value}

    def identity(self) -> str:
        """A hash of all that a fit depends on, apart from its method and seed."""
        data, model = self.dataset, self._describe_options() | {"model": None}
        if model.get("likelihood") in (None, "normal"):  # release 0.1 hashed these models without the option
            model.pop("likelihood", None)
        # How cells were spelled does not change the numbers that are fitted.
        encoder = {name: value for name, value in data.encoder.to_json().items() if name != "format"}
        return compute_digest(data.digest, data.test.index, encoder, model, self.model.fingerprint)

    def mixture(self, fit: Fit, x: np.ndarray) -> Mixture:
        """A fit's predictions at inputs in the table's units."""
        family, observation = fit.model.family.get_marginal_family(), fit.predict(self.scaling.inputs(x))
        if fit.model.family.target_shape:
            assert self.target_index is not None, "several targets are scored through `target_problems`"
            observation = jax.tree.map(lambda array: array[..., self.target_index], observation)
        shift, unit = cast(tuple[float, float], (self.scaling.y_mean, self.scaling.y_sd))  # of one target
        mixture = Mixture.in_units(family, observation, shift, unit)
        if observation.parameters is None:
            if not all(np.isfinite(array.sum()) for array in jax.tree.leaves(observation)):
                raise FloatingPointError("Some predictions are not finite.")
        elif not np.isfinite(mixture.parts.f.sum()) or np.isnan(mixture.parts.noise.sum()):
            raise FloatingPointError(
                f"In some draws the mean of the {family.name} likelihood does not exist or is not finite, "
                "so neither part is defined. Bound the parameter that sets its tail."
            )
        return mixture


def _find_stored_options(
    records: Iterable[Record], dataset: Dataset, options: ModelOptions, seed: int
) -> tuple[ModelOptions, Choice | None] | None:
    """The model of a stored run of this command, which a resumed run must keep."""
    if options.model or options.noise or dataset.encoder.classes:
        return None
    expected = to_plain_values(asdict(options))
    for record in records:
        stored, data = record.get("model"), record.get("data")
        if not (isinstance(stored, dict) and isinstance(data, dict)):
            continue
        has_no_trial = "likelihood" not in stored and stored.get("noise") == "constant"  # from release 0.1
        likelihood = stored.get("likelihood", "normal")
        if (
            ("choice" in stored or has_no_trial)
            and stored.get("family") != "classes"
            and options.likelihood in (None, likelihood)
            and (data.get("hash"), record.get("seed")) == (dataset.digest, seed)
            and all(stored.get(name) == expected[name] for name in expected.keys() - {"noise", "likelihood"})
        ):
            return replace(options, likelihood=likelihood, noise=stored["noise"]), stored.get("choice")
    return None


def _load_binary_classes(load: Callable[[TableOptions], Dataset], table: TableOptions) -> Dataset:
    dataset = load(replace(table, task="classification"))
    reason = ", since it holds only 0 and 1 (for regression, give --task regression). Its classes"
    return replace(
        dataset, notes=tuple(note.replace(", as asked. Its classes", reason) for note in dataset.notes)
    )


def _resolve_options(model: Mapping[str, Any], defaults: Mapping[str, Any]) -> ModelOptions:
    options = ModelOptions(**model)
    if options.model is None:
        return ModelOptions(**{**defaults, **model})
    if given := [name for name in NETWORK_OPTIONS if model.get(name) is not None]:
        raise UserError(f"--{given[0].replace('_', '-')} shapes the built-in network, not your own model.")
    return options


def create_problem(
    source: object,
    table: TableOptions,
    model: Mapping[str, Any],
    *,
    y: object = None,
    test: object = None,
    seed: int = 0,
    defaults: Mapping[str, Any] | None = None,
    validate: bool = True,
    stored_records: Iterable[Record] = (),
) -> Problem:
    """The problem for a built-in task or a table.

    `model` has the ModelOptions that the user gave, and `defaults` those for the built-in network that apply
    otherwise. `stored_records` are the records of runs that this one may resume.
    """
    source, defaults = DEFAULT if source is None else source, defaults or {}
    if isinstance(source, str) and (task := TASKS.get(source)):
        if table != TableOptions() or test is not None or y is not None:
            raise UserError(
                f"{source} is a built-in task, with its own columns and test rows. Table options need a file."
            )
        dataset, options = task.dataset(source, seed), _resolve_options(model, {**defaults, **task.model})
    else:
        if isinstance(source, str) and source.replace("-", "").isalpha() and table.target is None:
            raise create_unknown_name_error("task or file", source, TASKS)
        options = _resolve_options(model, defaults)
        load = partial(load_table, source, y=y, test=test, seed=seed)
        if fn := load_user_model(options.model):
            dataset, adapter = load_model_table(fn, load, table)
            return Problem.of(dataset, options, validate=validate, model=adapter)
        dataset = load(table)
        stored = _find_stored_options(stored_records, dataset, options, seed)
        is_open = not (stored or table.task or options.noise or options.likelihood or dataset.encoder.classes)
        all_y = np.concatenate([dataset.train.y, dataset.test.y])
        if is_open and all_y.ndim == 1 and np.isin(all_y, (0, 1)).all():
            dataset = _load_binary_classes(load, table)
        if not dataset.encoder.classes:
            options, choice = stored or choose_model(dataset, options)
            return replace(Problem.of(dataset, options), choice=choice)
    if dataset.encoder.classes and "likelihood" not in model:
        options = replace(options, likelihood=None)
    return Problem.of(dataset, options, validate=validate)
