"""A table's column names and units in report text and on axes."""

import numpy as np
from numpy.typing import ArrayLike

from ppl_compare.data.encoder import Encoder
from ppl_compare.reports.formatting import format_number

DAYS_PER_YEAR = 365.2425


def _get_unit(encoder: Encoder, name: str) -> str | None:
    is_date = any(column.name == name and column.kind == "date" for column in encoder.columns)
    return "year" if is_date else encoder.table_format.get_column(name).unit


def format_axis_label(encoder: Encoder, name: str) -> str:
    """The label of an axis that shows the column `name` after `convert_to_display_unit`."""
    return f"{name} ({unit})" if (unit := _get_unit(encoder, name)) else name


def convert_to_display_unit(encoder: Encoder, name: str, values: ArrayLike) -> np.ndarray:
    """Encoded values of the column `name`, with fractions as percentages and days since 1970 as years."""
    unit, array = _get_unit(encoder, name), np.asarray(values, float)
    return 1970 + array / DAYS_PER_YEAR if unit == "year" else array * (100 if unit == "%" else 1)


def format_target_difference(encoder: Encoder, value: float) -> str:
    """An error or sd of the target, with its unit if the table's cells had one."""
    unit = _get_unit(encoder, encoder.target)
    text = format_number(float(convert_to_display_unit(encoder, encoder.target, value)))
    return {None: text, "%": f"{text} percentage points", "seconds": f"{text} s"}.get(unit, f"{unit}{text}")
