"""The role that the options give each column of a table, and the encoder that follows from it."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ppl_compare.data.cells import ColumnSpec
from ppl_compare.data.classes import choose_classes
from ppl_compare.data.columns import format_names, get_column_kind, resolve_column_name, to_labels
from ppl_compare.data.duplicates import find_copies
from ppl_compare.data.encoder import Column, Encoder
from ppl_compare.data.identifiers import classify_text, is_numeric_identifier
from ppl_compare.data.input_columns import choose_columns
from ppl_compare.data.options import MAX_CATEGORIES, TableOptions
from ppl_compare.data.preserved_columns import MATRIX_NAMES, choose_preserved_columns, match_parameters
from ppl_compare.errors import UserError

NUMERIC_TARGETS = "Several targets must all be numeric: give a target of classes a run of its own."


@dataclass(frozen=True)
class Selection:
    targets: tuple[str, ...]
    task: str | None
    inputs: list[str]  # the candidates, in the model's order
    unused: list[str]
    features: set[str]  # the inputs that are never left out
    categorical: set[str]
    split_column: str | None
    group: str | None  # the column of a split by group, unless `features` settles its use
    is_array: bool
    preserve_columns: bool
    parameters: dict[str, str]  # the parameter of a user's model for each column that it takes by name

    @classmethod
    def resolve(
        cls,
        names: pd.Index,
        targets: tuple[str, ...],
        options: TableOptions,
        is_array: bool,
        is_published: bool,
        preserve_columns: bool,
        parameter_names: Collection[str],
    ) -> Selection:
        """The roles of the columns `names`. `is_published` says that the split is a benchmark's own."""
        features, drop, categorical = (
            list(dict.fromkeys(resolve_column_name(name, names) for name in requested))
            for requested in (options.features, options.drop, options.categorical)
        )
        for flag, chosen in (("--features", features), ("--drop", drop)):
            if listed := [name for name in targets if name in chosen]:
                raise UserError(f"{listed[0]!r} is the target, so it cannot be in {flag}.")
        task = options.task or ("classification" if set(targets) & set(categorical) else None)
        if task == "classification" and len(targets) > 1:
            raise UserError(f"Classification takes one target. {NUMERIC_TARGETS}")
        ordered = features if preserve_columns and features else names
        inputs = [name for name in ordered if name not in (*targets, *drop) and name in (features or names)]
        parameters = match_parameters(parameter_names, inputs)
        if parameters and not set(MATRIX_NAMES) & set(parameter_names):
            inputs = [name for name in inputs if name in parameters]
        kind, _, argument = options.split.partition(":")
        split_column = (
            resolve_column_name(argument, names)
            if kind in ("group", "time", "gap") and not is_published
            else None
        )
        return cls(
            targets,
            task,
            inputs,
            list(names.difference([*inputs, *targets], sort=False)),
            set(inputs if is_array else features),
            set(categorical),
            split_column,
            split_column if kind == "group" and not features and not is_array else None,
            is_array,
            preserve_columns,
            parameters,
        )

    def get_specs(self) -> dict[str, ColumnSpec]:
        """How to parse each column that is used. The others are not parsed, so they cannot stop a run."""
        allows_compact_dates = not (self.is_array or self.preserve_columns)
        specs = {
            name: ColumnSpec("category" if name in self.categorical else None, False, allows_compact_dates)
            for name in [*self.inputs, self.split_column]
            if name is not None
        }
        kind = "category" if self.task == "classification" else None
        return specs | dict.fromkeys(self.targets, ColumnSpec(kind, is_target=True))

    def get_class_codes(self, frame: pd.DataFrame) -> np.ndarray | None:
        """Each row's class index, or None if the target cannot hold classes."""
        target = frame[self.targets[0]]
        if self.task == "regression" or (self.task is None and get_column_kind(target) != "category"):
            return None
        codes, labels = pd.factorize(to_labels(target))
        return codes if len(labels) <= min(MAX_CATEGORIES, max(10, len(target) / 2)) else None

    def find_copies(self, frame: pd.DataFrame) -> np.ndarray | None:
        """The groups of equal rows. Rows that differ only in an identifier are equal."""

        def is_input(cells: pd.Series) -> bool:
            if cells.name in {*self.features, *self.categorical, *self.parameters}:
                return True
            if get_column_kind(cells) == "category":
                return classify_text(cells) is None
            return self.preserve_columns or not is_numeric_identifier(cells)

        names = [name for name in self.inputs if is_input(frame[name])]
        return find_copies(frame[[*(names or self.inputs), *self.targets[1:]]], frame[self.targets[0]])

    def fit_encoder(self, frame: pd.DataFrame, train_indices: np.ndarray, notes: list[str]) -> Encoder:
        """The encoder that the training rows of `frame` give."""
        train, names = frame.iloc[train_indices], list(self.inputs)
        for target in self.targets:
            if len(self.targets) > 1 and not self.task and get_column_kind(train[target]) == "category":
                raise UserError(f"The target {target!r} is not numeric. {NUMERIC_TARGETS}")
            full_target = frame[target] if self.preserve_columns else None
            classes, note = choose_classes(train[target], self.task, full_target)
            notes.append(note)
        encoder = Encoder(
            (), ", ".join(self.targets), classes, targets=self.targets * (len(self.targets) > 1)
        )
        if self.unused:
            notes.append(f"Left out as asked: {format_names(self.unused, 30)}.")
        if self.group in names and not self.preserve_columns:
            names.remove(self.group)
            notes.append(f"Left out {self.group!r}, since no test group occurs in training.")
        if not names:
            raise UserError(f"The table has no input column besides the target {encoder.target!r}.")
        if self.preserve_columns:
            columns, more = choose_preserved_columns(
                train[names], self.features, self.categorical, self.group, self.parameters
            )
        elif self.is_array and not self.categorical and frame[names].notna().all(axis=None):
            columns, more = tuple(map(Column, names)), []
        else:
            columns, more = choose_columns(train[names], self.features, self.categorical)
        notes += more
        return replace(encoder, columns=columns)
