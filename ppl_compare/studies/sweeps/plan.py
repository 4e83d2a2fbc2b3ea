"""Parse, validate and expand a study file. Paths in it are relative to the file."""

import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from itertools import product
from pathlib import Path

from ppl_compare.data import uci
from ppl_compare.data.options import ReadOptions, TableOptions
from ppl_compare.data.tasks import TASKS
from ppl_compare.errors import UserError, create_unknown_name_error
from ppl_compare.inference import registry
from ppl_compare.models.options import ModelOptions
from ppl_compare.store.layout import Record

KEYS = ("data", "methods", "splits", "gap_splits", "seeds", "model", "scores")
MAX_COUNT = 100_000  # of splits or seeds


@dataclass(frozen=True)
class Split:
    data: str  # the table's name in the results
    source: str
    table: TableOptions
    test: str | None
    kind: str
    index: int

    @property
    def is_published(self) -> bool:
        return self.source.startswith("uci:") and self.kind in ("standard", "gap")


@dataclass(frozen=True)
class MethodEntry:
    """One label of the results. Of several candidates, the best on validation rows is refitted on all."""

    label: str
    candidates: tuple[str, ...]
    split_suffixes: tuple[str, ...] = ()  # further options, by split index

    def get_candidates(self, split_index: int) -> tuple[str, ...]:
        suffix = self.split_suffixes[split_index] if self.split_suffixes else ""
        return tuple(label + suffix for label in self.candidates)


@dataclass(frozen=True)
class Plan:
    splits: list[Split]
    models: dict[str, Record]  # the options that the file gives, by the name of the grid point
    entries: list[MethodEntry]
    seeds: list[int]
    scores: list[str]  # users' scores, as FILE.py:FUNCTION


@contextmanager
def annotate_errors(key: str) -> Iterator[None]:
    """Add the study file's `key` to the message of any error."""
    try:
        yield
    except (UserError, TypeError, AttributeError) as error:
        raise UserError(f"In the study file, at `{key}`: {error}") from error


def _check_keys(table: object, known_keys: Collection[str]) -> Record:
    if not isinstance(table, dict):
        raise UserError(f"expected a table of options, not {table!r}.")
    for key in table:
        if key not in known_keys:
            raise create_unknown_name_error("key", key, known_keys)
    return dict(table)


def _check_nonempty_list(value: object) -> list:
    if not isinstance(value, list) or not value:
        raise UserError(f"expected a list that is not empty, not {value!r}.")
    return value


def _parse_indices(value: object) -> list[int]:
    """A count, or the indices themselves."""
    indices = list(range(value)) if type(value) is int and 0 <= value <= MAX_COUNT else value
    if not isinstance(indices, list) or not all(type(index) is int and index >= 0 for index in indices):
        raise UserError(f"expected a count, or a list of whole numbers from 0, not {value!r}.")
    return list(dict.fromkeys(indices))


def _expand_grid(options: Mapping[str, object]) -> list[Record]:
    axes = map(_check_nonempty_list, options.values())
    return [dict(zip(options, values, strict=True)) for values in product(*axes)]


def _format_suffix(options: Mapping[str, object]) -> str:
    return "".join(f":{name}={value}" for name, value in options.items())


def _resolve_path(specification: str, directory: Path) -> str:
    return str(directory / specification) if ".py:" in specification else specification


def _parse_splits(item: object, directory: Path, indices: list[int], gap_indices: list[int]) -> list[Split]:
    read_keys, table_keys = (
        [field.name for field in fields(kind) if field.name != "read"] for kind in (ReadOptions, TableOptions)
    )
    known_keys = ["path", "name", "test", *read_keys, *table_keys]
    options = _check_keys({"path": item} if isinstance(item, str) else item, known_keys)
    if not isinstance(path := options.pop("path", None), str):
        raise UserError("`path` is needed, as text.")
    name, test = str(options.pop("name", path)), options.pop("test", None)
    read = ReadOptions(**{key: options.pop(key) for key in read_keys if key in options})
    table, is_uci = TableOptions(**options, read=read), path.startswith("uci:")
    if gap_indices and not is_uci:
        raise UserError('`gap_splits` is for uci tables. For your own, give split = "gap:COLUMN".')
    if is_uci and table.split == "random" and not test:
        pairs = [("standard", index) for index in indices] + [("gap", index) for index in gap_indices]
        for kind, index in pairs:
            if index >= (count := uci.count_splits(path.removeprefix("uci:"), kind)):
                raise UserError(f"{path} has {count} {kind} splits, so there is no split {index}.")
        return [
            Split(name, path, replace(table, split=f"{kind}:{index}"), None, kind, index)
            for kind, index in pairs
        ]
    kind = "given" if test else table.split.partition(":")[0]
    if kind not in ("random", "group") and len(indices) > 1:
        raise UserError(f"this table has one {kind} split, so `splits` must be 1.")
    source = path if is_uci or path in TASKS else str(directory / path)
    return [Split(name, source, table, test and str(directory / test), kind, index) for index in indices]


def _parse_entries(item: object, directory: Path, last_split_index: int) -> list[MethodEntry]:
    options: Record = dict(item) if isinstance(item, dict) else {"name": item}
    if not isinstance(name := options.pop("name", None), str):
        raise UserError("expected a method's label, or a table with its `name`.")
    inline_label, name = registry.split_label(name)
    label = options.pop("label", None if inline_label == name else inline_label)
    if label is not None and not (isinstance(label, str) and label.strip()):
        raise UserError(f"`label` must be text that is not empty, not {label!r}.")
    should_select, by_split = options.pop("select", False), options.pop("by_split", {})
    if any(len(_check_nonempty_list(values)) <= last_split_index for values in by_split.values()):
        raise UserError(
            f"each list in `by_split` needs a value for every split from 0 to {last_split_index}."
        )
    split_suffixes = tuple(
        _format_suffix(dict(zip(by_split, values, strict=True)))
        for values in zip(*by_split.values(), strict=False)
    )
    grid = {key: value for key, value in options.items() if isinstance(value, list)}
    fixed_suffix = _format_suffix({key: value for key, value in options.items() if key not in grid})
    grid_suffixes = [_format_suffix(point) for point in _expand_grid(grid)]
    specification, label = _resolve_path(name, directory) + fixed_suffix, label or name + fixed_suffix
    for grid_suffix, split_suffix in product(grid_suffixes, split_suffixes or [""]):
        registry.parse(specification + grid_suffix + split_suffix)
    if registry.is_reference(label) != registry.is_reference(name):
        raise UserError("the reference, and no other method, is labelled `reference`.")
    if should_select:
        return [MethodEntry(label, tuple(specification + suffix for suffix in grid_suffixes), split_suffixes)]
    return [
        MethodEntry(label + suffix, (specification + suffix,), split_suffixes) for suffix in grid_suffixes
    ]


def _parse_models(table: object, directory: Path) -> dict[str, Record]:
    options = _check_keys(table, [field.name for field in fields(ModelOptions)])

    def is_grid(name: str, value: object) -> bool:
        return isinstance(value, list) and (name != "hidden" or any(isinstance(item, list) for item in value))

    models = {}
    for point in _expand_grid({name: value for name, value in options.items() if is_grid(name, value)}):
        model = options | point
        if "model" in model:
            model["model"] = _resolve_path(model["model"], directory)
        ModelOptions(**model)
        models[_format_suffix(point)[1:] or "model"] = model
    return models


def _parse_scores(value: object, directory: Path) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) and ".py:" in item for item in value):
        raise UserError(
            f"expected a list of FILE.py:FUNCTION, not {value!r}. Built-in scores are always computed."
        )
    return [_resolve_path(item, directory) for item in value]


def _check_unique(names: Sequence[str], key: str) -> None:
    if duplicate := next((name for index, name in enumerate(names) if name in names[:index]), None):
        raise UserError(f"{duplicate} is listed twice. Give one of them a `{key}`.")


def read_plan(path: Path) -> Plan:
    try:
        study = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"The study file {path} cannot be read: {error}") from error
    with annotate_errors("the top level"):
        _check_keys(study, KEYS)

    def parse_key[T](key: str, default: object, parse: Callable[[object], T]) -> T:
        with annotate_errors(key):
            return parse(study.get(key, default))

    indices, gap_indices = parse_key("splits", 1, _parse_indices), parse_key("gap_splits", 0, _parse_indices)
    with annotate_errors("splits"):
        last_split_index = max(_check_nonempty_list(indices + gap_indices))
    splits, names, entries = list[Split](), list[str](), list[MethodEntry]()
    for index, item in enumerate(parse_key("data", None, _check_nonempty_list)):
        with annotate_errors(f"data[{index}]"):
            splits += _parse_splits(item, path.parent, indices, gap_indices)
            _check_unique(names := [*names, splits[-1].data], "name")
    for index, item in enumerate(parse_key("methods", list(registry.DEFAULT), _check_nonempty_list)):
        with annotate_errors(f"methods[{index}]"):
            entries += _parse_entries(item, path.parent, last_split_index)
            _check_unique([entry.label for entry in entries], "label")
    return Plan(
        splits,
        parse_key("model", {}, lambda table: _parse_models(table, path.parent)),
        entries,
        parse_key("seeds", [0], lambda value: _check_nonempty_list(_parse_indices(value))),
        parse_key("scores", [], lambda value: _parse_scores(value, path.parent)),
    )
