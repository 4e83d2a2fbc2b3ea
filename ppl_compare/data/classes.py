"""Decide between regression and classification, and order the classes."""

import numpy as np
import pandas as pd

from ppl_compare.data.columns import (
    format_names,
    get_column_kind,
    get_declared_levels,
    get_levels,
    to_labels,
    to_numbers,
)
from ppl_compare.data.options import MAX_CATEGORIES
from ppl_compare.data.scaling import is_constant
from ppl_compare.errors import UserError


def get_user_classes(target: pd.Series) -> tuple[str, ...]:
    """Classes whose indices are the user's own codes, including a class that no row has."""
    if declared := get_declared_levels(target):
        return declared
    levels = get_levels(to_labels(target))
    is_zero_based = levels[0] == "0" and all(level.isdecimal() for level in levels)
    if is_zero_based and int(levels[-1]) < 2 * len(levels):
        return tuple(map(str, range(int(levels[-1]) + 1)))
    return levels


def choose_classes(
    target: pd.Series, task: str | None, full_target: pd.Series | None = None
) -> tuple[tuple[str, ...] | None, str]:
    """The classes of the training target, or None for regression, and a note that says which was assumed.

    With `full_target`, the target in every row, class indices do not depend on which rows train.
    """
    name, kind, levels = target.name, get_column_kind(target), get_levels(to_labels(target))
    is_rounding = target.dtype.kind == "f" and np.isfinite(target).all() and is_constant(to_numbers(target))
    if len(levels) == 1 or is_rounding:
        raise UserError(f"The target {name!r} is constant: it is {levels[0]} in every training row.")
    if kind == "date" and task != "classification":
        raise UserError(f"The target {name!r} holds dates. Turn them into numbers, such as days elapsed.")
    if task == "regression":
        return None, f"Regression on {name!r}, as asked."
    if task is None and kind == "number":
        hint = f" It has only {len(levels)} values: for classes, give --task classification."
        return None, f"Assumed regression, since {name!r} is numeric." + (hint if len(levels) <= 10 else "")
    if len(levels) > min(MAX_CATEGORIES, max(10, len(target) / 2)):
        raise UserError(
            f"The target {name!r} has {len(levels):,} different values in {len(target):,} training rows "
            f"({format_names(levels, 3)}): too many for classes. For regression it must hold plain numbers."
        )
    if full_target is not None:
        levels = get_user_classes(full_target)
    elif declared := get_declared_levels(target):
        levels = tuple(level for level in declared if level in levels)
    reason = (
        f"Classification of {name!r}, as asked"
        if task
        else f"Assumed classification, since {name!r} is not numeric"
    )
    return levels, f"{reason}. Its classes are {format_names(levels)}."
