"""Read rows that were not in the training table, as that table was read."""

from dataclasses import replace

import pandas as pd

from ppl_compare.data.cells import ColumnSpec, RawTable, parse_columns
from ppl_compare.data.encoder import Encoder
from ppl_compare.data.options import ReadOptions
from ppl_compare.errors import UserError


def _check_width(encoder: Encoder, table: RawTable) -> None:
    """Columns without names are matched by index, so an absent one would shift those after it."""
    width, expected = table.frame.shape[1], encoder.table_format.headerless_width
    absent = {f"column{position + 1}" for position in range(width, expected or 0)}
    lacks_only_target = absent == set(encoder.target_names)
    if table.is_headerless and expected not in (None, width) and not lacks_only_target:
        raise UserError(
            f"The file has {width} columns and no header, and the training file had {expected}. Keep every "
            f"column, with blank cells for {encoder.target!r}, or add a header with names such as "
            f"{encoder.columns[0].name!r}."
        )


def parse_new_rows(
    encoder: Encoder, table: RawTable, read: ReadOptions, has_target: bool = False
) -> tuple[pd.DataFrame, list[str]]:
    """The encoder's columns of `table`, parsed with the training table's types and formats; and notes."""
    if table.frame.empty:
        raise UserError("The table has no data rows.")
    _check_width(encoder, table)
    get_format = encoder.table_format.get_column
    specs = {
        column.name: ColumnSpec(column.kind, stored=get_format(column.name), levels=column.levels)
        for column in encoder.columns
    }
    for target in encoder.target_names if has_target else ():
        kind = "category" if encoder.classes else "number"
        specs[target] = ColumnSpec(kind, stored=get_format(target), levels=encoder.classes or ())
    frame = encoder.rename_columns(table.frame, has_target)
    parsed, _, notes = parse_columns(replace(table, frame=frame), read, specs)
    return parsed, table.notes + notes
