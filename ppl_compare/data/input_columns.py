"""Decide, from the training rows alone, how each input is encoded."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from ppl_compare.data.columns import format_names, get_column_kind, get_levels, to_labels, to_numbers
from ppl_compare.data.encoder import Column
from ppl_compare.data.identifiers import classify_text, has_identifier_name, is_numeric_identifier
from ppl_compare.data.options import MAX_CATEGORIES
from ppl_compare.data.scaling import is_constant
from ppl_compare.errors import UserError

_NUMBER_WITH_TEXT = re.compile(r"[<>~(]? ?[$€£¥]?[+-]?\d[\d.,]* ?(\D{1,6}|)")
# Cells such as 120/80, 5 ft 11 in, 12.5 mg/dL, USD 12.50 and 3 janvier 2024.
_MEASUREMENT = re.compile(
    r"[\W\d]*\d[\W\d]*|[<>~≤≥(]? ?[+-]?(\d[\d.,]* ?[^\d ]{1,12} ?){1,2}|\D{1,4}\d+[.,]\d+"
    r"|(\d\d?\.? )?(de )?[^\W\d]+\.?,? (de )?(19|20)\d\d|.*\b\d\d?[:h]\d\d\b.{0,12}"
)


def _is_constant_column(cells: pd.Series) -> bool:
    if cells.dtype.kind == "f" and cells.notna().all() and np.isfinite(cells).all():
        return is_constant(to_numbers(cells))
    return cells.nunique(dropna=False) == 1


def _choose_number_column(cells: pd.Series, kind: str, is_requested: bool) -> Column | str:
    values = to_numbers(cells, kind, "If the column holds categories, give --categorical; or --drop it.")
    if not is_requested and is_numeric_identifier(cells):
        return "identifiers"
    present = values[~np.isnan(values)]
    return Column(str(cells.name), kind, float(np.median(present)), flag=len(present) < len(values))


def choose_category_column(cells: pd.Series, is_requested: bool) -> Column | str:
    """The encoding of a column of labels, or the reason to leave it out."""
    name, labels = str(cells.name), to_labels(cells)
    counts = pd.Series(labels[labels != ""]).value_counts()
    if not is_requested:
        reason = classify_text(cells)
        if reason and has_identifier_name(cells):
            return reason
        found = [
            label
            for label in counts.index
            if _NUMBER_WITH_TEXT.fullmatch(label) or (reason and _MEASUREMENT.fullmatch(label))
        ]
        if len(found) > max(0 if reason else 10, 0.9 * len(counts)):
            raise UserError(
                f"Column {name!r} looks like numbers or dates with text attached, such as {found[0]!r}. "
                "Write plain numbers or dates such as 2024-01-31, or give --categorical or --drop."
            )
        if reason:
            return reason
    if len(counts) > MAX_CATEGORIES:
        raise UserError(
            f"Column {name!r} has {len(counts):,} categories, and the limit is {MAX_CATEGORIES:,}. "
            "Merge the rare ones, or leave it out with --drop."
        )
    return Column(name, "category", levels=get_levels(labels))


def choose_columns(
    train: pd.DataFrame, features: set[str], categorical: set[str]
) -> tuple[tuple[Column, ...], list[str]]:
    """The encoding of each usable column, and notes that name the rest. Those in `features` are kept."""
    columns: list[Column] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    constant = {name for name in train if _is_constant_column(train[name])}
    only_one = train.shape[1] - len(constant) == 1
    for name, cells in train.items():
        kind = "category" if name in categorical else get_column_kind(cells)
        choice: Column | str
        if cells.isna().all():
            choice = "empty"
        elif name in constant and name not in features:
            choice = "constant"
        elif kind == "category":
            choice = choose_category_column(cells, name in features or name in categorical)
        else:
            choice = _choose_number_column(cells, kind, name in features or only_one)
        if isinstance(choice, str):
            left_out[choice].append(name)
        else:
            columns.append(choice)
    if not columns:  # an intercept-only design
        kept = [name for name in left_out["constant"] if get_column_kind(train[name]) == "number"]
        columns = [Column(name, fill=float(to_numbers(train[name])[0])) for name in kept]
        left_out["constant"] = [name for name in left_out["constant"] if name not in kept]
    notes = [
        f"Left out as {reason}: {format_names(names, 30)}." for reason, names in left_out.items() if names
    ]
    if not columns:
        raise UserError(
            " ".join(["The table has no usable input column.", *notes, "Choose with --features."])
        )
    done = {
        "Encoded as categories": [f"{c.name!r} ({len(c.levels)})" for c in columns if c.kind == "category"],
        "Encoded as days since 1970": [repr(c.name) for c in columns if c.kind == "date"],
        "Added an input that marks missing values": [repr(c.name) for c in columns if c.flag],
    }
    return tuple(columns), notes + [f"{what}: {', '.join(names)}." for what, names in done.items() if names]
