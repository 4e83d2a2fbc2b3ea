"""Recognize columns that name rows rather than measure them."""

import re

import numpy as np
import pandas as pd

from ppl_compare.data.columns import to_labels

_IDENTIFIER_NAME = re.compile(
    r"(.*[ _.-])?(id|uuid)|(?-i:.*[a-z]I[dD])|id[ _]\w.*|unnamed: \d+"
    r"|(sample|serial|row|record|case)[ _.]?(number|num|no\.?)",
    re.I,
)
_COUNTER_NAME = re.compile(r"index|idx|row|#|no\.?", re.I)  # these name measurements too


def has_identifier_name(cells: pd.Series) -> bool:
    return any(pattern.fullmatch(str(cells.name)) for pattern in (_IDENTIFIER_NAME, _COUNTER_NAME))


def is_numeric_identifier(cells: pd.Series) -> bool:
    """Whether both the name and the values of a numeric column are those of an identifier."""
    if not has_identifier_name(cells) or cells.dtype.kind not in "fiu":
        return False
    values = cells.dropna().astype(float)
    distinct_count = values.nunique()
    if distinct_count <= len(cells) / 3 or not np.isfinite(values).all() or (values % 1).any():
        return False
    is_unique = distinct_count == len(values)
    is_sorted = values.is_monotonic_increasing or values.is_monotonic_decreasing
    is_sorted &= cells.name != "NO"  # a table can be sorted by its nitric oxide
    is_counter = is_sorted or distinct_count > 0.7 * (values.max() - values.min())
    return (is_unique and is_counter) if _COUNTER_NAME.fullmatch(str(cells.name)) else is_unique or is_counter


def classify_text(cells: pd.Series) -> str | None:
    """'identifiers' or 'free text' for a column of text with too few repeats to be categories."""
    labels = to_labels(cells)
    counts = pd.Series(labels[labels != ""]).value_counts()
    if len(counts) <= 4:
        return None
    share = len(counts) / counts.sum()
    if has_identifier_name(cells) and share > 1 / 3:
        return "identifiers"
    if np.mean([len(label.split()) for label in counts.index]) >= 4 and (counts <= 2).mean() >= 1 / 3:
        return "free text"
    return "identifiers" if share > 1 / 2 else None
