"""The map from a table's columns to a matrix of numbers. Its JSON is part of a stored run."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from ppl_compare.data.columns import (
    format_count,
    format_names,
    match_column_names,
    refuse_cells,
    to_labels,
    to_numbers,
)
from ppl_compare.data.formats import TableFormat
from ppl_compare.errors import UserError, create_unknown_name_error


@dataclass(frozen=True)
class Column:
    """How one column of the table becomes one or more inputs."""

    name: str
    kind: str = "number"  # "number", "date" (days since 1970) or "category"
    fill: float | None = None  # what stands in for a missing number or date; None refuses one
    flag: bool = False  # whether a second input marks the filled cells
    levels: tuple[str, ...] = ()  # the categories; "" is a missing cell
    parameter: str | None = None  # the model's parameter that takes it; a category is then an integer code

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs that it gives. Two categories need only one."""
        if self.kind != "category" or self.parameter:
            return (self.name, f"{self.name} is missing") if self.flag else (self.name,)
        levels = self.levels[1:] if len(self.levels) == 2 else self.levels
        return tuple(f"{self.name}={level}" if level else f"{self.name} is missing" for level in levels)

    def encode(self, cells: pd.Series, notes: list[str], is_imputed: bool = False) -> np.ndarray:
        """The (rows, inputs) block for these cells."""
        if self.kind == "category":
            return self._encode_categories(cells, notes, is_imputed)
        values = to_numbers(cells, self.kind, "If the column holds categories, fit with --categorical.")
        missing = np.isnan(values)
        if self.fill is None:
            refuse_cells(cells, missing, "where a finite number is needed", "Fill it or remove the row.")
        elif missing.any():
            values = np.where(missing, self.fill, values)
            filled = format_count(int(missing.sum()), "missing value")
            if not is_imputed:
                notes.append(f"Filled {filled} of {self.name!r} with the training median.")
        return np.column_stack([values, missing] if self.flag else [values])

    def _encode_categories(self, cells: pd.Series, notes: list[str], is_imputed: bool) -> np.ndarray:
        labels = to_labels(cells)
        codes = pd.Index(self.levels, dtype=object).get_indexer(labels)
        unseen = codes < 0
        if (reported := unseen & (labels != "") if is_imputed else unseen).any():
            names = format_names(label or "(missing)" for label in sorted(set(labels[reported])))
            notes.append(
                f"{self.name!r} has a category that training never saw in "
                f"{format_count(int(reported.sum()), 'row')}, encoded as none of the known ones: {names}."
            )
        if self.parameter:
            return np.where(unseen, len(self.levels), codes)[:, None]
        if len(self.levels) == 2:
            return np.where(unseen, 0.5, codes)[:, None]
        return codes[:, None] == np.arange(len(self.levels))

    def find_unseen_categories(self, block: np.ndarray) -> np.ndarray:
        """Whether each row of an encoded (rows, inputs) block has none of `levels`."""
        if self.parameter:
            return block[:, 0] == len(self.levels)
        return block[:, 0] == 0.5 if len(self.levels) == 2 else ~(block == 1).any(1)


@dataclass(frozen=True)
class Encoder:
    """The encoding that the training rows gave. It does not standardise."""

    columns: tuple[Column, ...]
    target: str  # with several targets, a label that lists them
    classes: tuple[str, ...] | None = None  # None for regression
    table_format: TableFormat = field(default_factory=TableFormat, hash=False)
    is_column_target: bool = False  # whether a user's model was given y with shape (rows, 1)
    targets: tuple[str, ...] = ()  # empty unless there are several

    @classmethod
    def numeric(cls, inputs: Iterable[str], target: str, classes: Iterable[str] | None = None) -> Encoder:
        """The encoder of plain numeric columns, which refuses missing values."""
        return cls(tuple(map(Column, inputs)), target, None if classes is None else tuple(classes))

    @property
    def inputs(self) -> tuple[str, ...]:
        """A name for each column of the encoded matrix."""
        return tuple(name for column in self.columns for name in column.inputs)

    @property
    def target_names(self) -> tuple[str, ...]:
        return self.targets or (self.target,)

    def select_target(self, index: int) -> Encoder:
        return replace(self, target=self.targets[index], targets=())

    @property
    def input_slices(self) -> list[slice]:
        """The inputs of each column, as a slice of the encoded matrix."""
        bounds = accumulate((len(column.inputs) for column in self.columns), initial=0)
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    def rename_columns(self, frame: pd.DataFrame, has_target: bool) -> pd.DataFrame:
        """The frame with this encoder's names for the columns that it needs."""
        found = {column.name: match_column_names(column.name, frame.columns) for column in self.columns}
        taken = [names[0] for names in found.values() if names]
        if absent := [name for name, names in found.items() if len(names) != 1 or taken.count(names[0]) > 1]:
            raise UserError(
                f"The table lacks the input {'column' if len(absent) == 1 else 'columns'} "
                f"{format_names(absent)}. "
                f"It has {format_names(frame.columns, 30)}."
            )
        renames = dict(zip(taken, found, strict=True))
        for target in self.target_names if has_target else ():
            matches = match_column_names(target, frame.columns.difference(list(renames)))
            if len(matches) != 1:
                raise create_unknown_name_error("column", target, frame.columns)
            renames[matches[0]] = target
        return frame.rename(columns=renames)

    def encode(self, frame: pd.DataFrame, is_imputed: bool = False) -> tuple[np.ndarray, list[str]]:
        """The (rows, inputs) matrix, and notes, from a frame with exact names and parsed text.

        `is_imputed` says that the caller replaces what blank cells are filled with, so they get no note.
        """
        notes: list[str] = []
        blocks = [column.encode(frame[column.name], notes, is_imputed) for column in self.columns]
        return np.concatenate(blocks, axis=1, dtype=np.float64), notes

    def to_json(self) -> dict[str, Any]:
        """Plain lists, text and numbers."""
        stored: dict[str, Any] = {
            "target": self.target,
            "classes": None if self.classes is None else list(self.classes),
            "columns": [
                {"name": c.name, "kind": c.kind}
                | ({"levels": list(c.levels)} if c.kind == "category" else {"fill": c.fill, "flag": c.flag})
                | ({"parameter": c.parameter} if c.parameter else {})
                for c in self.columns
            ],
        }
        if self.table_format != TableFormat():
            stored["format"] = self.table_format.to_json()
        if self.targets:
            stored["targets"] = list(self.targets)
        return stored | ({"is_column_target": True} if self.is_column_target else {})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Encoder:
        """The inverse of `to_json`."""
        columns = tuple(Column(**c | {"levels": tuple(c.get("levels", ()))}) for c in stored["columns"])
        classes = None if stored["classes"] is None else tuple(stored["classes"])
        table_format = TableFormat.from_json(stored.get("format", {}))
        is_column_target, targets = stored.get("is_column_target", False), tuple(stored.get("targets", ()))
        return cls(columns, stored["target"], classes, table_format, is_column_target, targets)
