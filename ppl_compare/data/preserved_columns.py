"""The inputs of a user's own model, which addresses columns by index or by name, so each keeps its values."""

import re
from collections.abc import Collection, Mapping
from unicodedata import normalize

import numpy as np
import pandas as pd

from ppl_compare.data.columns import (
    format_names,
    get_column_kind,
    get_declared_levels,
    get_levels,
    refuse_cells,
    to_labels,
)
from ppl_compare.data.encoder import Column
from ppl_compare.data.input_columns import choose_category_column
from ppl_compare.errors import UserError

MATRIX_NAMES, TARGET_NAMES = ("x", "X"), ("y", "Y")  # parameters that never name an input column


def to_parameter_name(column_name: str) -> str:
    """The identifier that matches a column, in lower case: 'Age (years)' gives 'age_years'."""
    return re.sub(r"\W+", " ", normalize("NFKC", column_name)).strip().replace(" ", "_").casefold()


def match_parameters(parameters: Collection[str], column_names: Collection[str]) -> dict[str, str]:
    """The model's parameter for each column that has one."""
    matched: dict[str, str] = {}
    for parameter in parameters:
        if parameter in MATRIX_NAMES + TARGET_NAMES:
            continue
        names = [name for name in column_names if name == parameter] or [
            name for name in column_names if to_parameter_name(name) == parameter.casefold()
        ]
        if len(names) > 1:
            raise UserError(
                f"The model's parameter {parameter!r} could be {format_names(names)}. Rename one."
            )
        matched |= dict.fromkeys(names, parameter)
    return matched


def _preserve_column(
    cells: pd.Series, is_requested: bool, is_categorical: bool, parameter: str | None
) -> Column | str:
    """The column's encoding, or the reason to leave it out."""
    name, kind = str(cells.name), get_column_kind(cells.astype(object))
    refuse_cells(
        cells,
        cells.isna().to_numpy(),
        "and nothing is filled in for your own model",
        "Fill it, remove the row, or --drop the column.",
    )
    if kind != "category" and not is_categorical:
        return Column(name, kind, parameter=parameter)
    if declared := get_declared_levels(cells):
        return Column(name, "category", levels=declared, parameter=parameter)
    if np.isin(to_labels(cells), ["False", "True"]).all():
        return Column(name, "category", levels=("False", "True"), parameter=parameter)
    if parameter:
        return Column(name, "category", levels=get_levels(to_labels(cells)), parameter=parameter)
    return choose_category_column(cells, is_requested or is_categorical)


def choose_preserved_columns(
    train: pd.DataFrame,
    features: set[str],
    categorical: set[str],
    group: str | None,
    parameters: Mapping[str, str],
) -> tuple[tuple[Column, ...], list[str]]:
    """The encoding of each column, and notes. `group` names the column of a split by group.

    `parameters` has the columns that are passed by name, which are not part of the model's x.
    A text column may give several inputs or none only if it shifts no numeric column, or if `categorical`
    names it.
    """
    columns: list[Column] = []
    notes: list[str] = []
    index_shifting_names: list[str] = []
    for name, cells in train.items():
        choice = _preserve_column(cells, name in features, name in categorical, parameters.get(name))
        if isinstance(choice, Column) and choice.parameter:
            columns.append(choice)
            continue
        if isinstance(choice, Column) and choice.kind != "category":
            if index_shifting_names:
                raise UserError(
                    f"Text in {format_names(index_shifting_names)} would change the index of {name!r} in "
                    "your model's x. Name it as a parameter of the model, or replace the text with numbers, "
                    "or leave it out with --drop, or give --categorical for a 0/1 input per category, or "
                    "list it last in --features."
                )
        elif name == group:
            choice = "the split's groups"
        if isinstance(choice, str):
            notes.append(f"Left out as {choice}: {name!r}.")
        else:
            columns.append(choice)
        if (isinstance(choice, str) or len(choice.inputs) != 1) and name not in categorical:
            index_shifting_names.append(name)
    if not columns:
        raise UserError(" ".join(["The table has no usable input column.", *notes]))
    if parameters:
        notes.append(f"Passed to your model by name: {format_names(parameters, 30)}.")
    if inputs := [name for column in columns if not column.parameter for name in column.inputs]:
        notes.append(f"The columns of your model's x are {format_names(inputs, 30)}.")
    return tuple(columns), notes
