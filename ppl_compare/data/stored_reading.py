"""Recover how a stored run's table was read, in order to read new rows in the same way."""

from collections.abc import Mapping
from dataclasses import replace

from ppl_compare.data.cells import DECIMAL_COMMA_NOTE, describe_unit
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.encoder import Encoder
from ppl_compare.data.formats import ColumnFormat, TableFormat
from ppl_compare.data.options import ReadOptions

_UNITS = ("%", *"$€£¥")


def _parse_notes(dataset: Dataset) -> TableFormat:
    """The format of a run whose encoder has none: earlier versions recorded it only in the notes."""
    decimal = "," if DECIMAL_COMMA_NOTE in dataset.notes else None
    columns = {
        name: ColumnFormat(
            decimal, next((u for u in _UNITS if describe_unit(name, u) in dataset.notes), None)
        )
        for name in (column.name for column in dataset.encoder.columns)
    }
    no_header = (note for note in dataset.notes if note.startswith("The file has no header"))
    return TableFormat(columns, next((int(note.rpartition("column")[2][:-1]) for note in no_header), None))


def restore_reading(
    dataset: Dataset, stored_options: Mapping[str, object], read: ReadOptions
) -> tuple[Encoder, ReadOptions]:
    """The encoder and options for new rows. `stored_options` are the run's, and `read` overrides them.

    Options about values carry over. Those about one file's layout, such as `skip`, do not.
    """
    stored, encoder = ReadOptions(**stored_options), dataset.encoder  # type: ignore[arg-type]
    table_format = _parse_notes(dataset) if encoder.table_format == TableFormat() else encoder.table_format
    # As formats rather than options, these yield to the evidence of a new file.
    columns = {
        name: replace(
            found, decimal=found.decimal or stored.decimal, date_order=found.date_order or stored.dates
        )
        for name, found in ((c.name, table_format.get_column(c.name)) for c in encoder.columns)
    }
    inherited = {
        name: getattr(stored, name)
        for name in ("first_year", "serial_dates", "percent", "ignore_case")
        if getattr(read, name) is None
    }
    return (
        replace(encoder, table_format=replace(table_format, columns=columns)),
        replace(read, missing=(*stored.missing, *read.missing), **inherited),
    )
