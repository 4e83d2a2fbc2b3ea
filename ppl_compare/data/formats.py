"""How a table's cells were written, so that new rows are parsed like the training rows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class ColumnFormat:
    """The conventions of one column. None means that its cells did not depend on that convention."""

    decimal: str | None = None
    unit: str | None = None  # "%", a currency sign, or "seconds" for times and durations
    date_order: str | None = None


@dataclass(frozen=True)
class TableFormat:
    """The conventions of a table. A plain table has none."""

    columns: Mapping[str, ColumnFormat] = field(default_factory=dict)
    headerless_width: int | None = None  # the column count of a file with no header

    def get_column(self, name: str) -> ColumnFormat:
        return self.columns.get(name, ColumnFormat())

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TableFormat:
        columns = {name: ColumnFormat(**entry) for name, entry in stored.get("columns", {}).items()}
        return cls(columns, stored.get("headerless_width"))


class CellError(Exception):
    """A cell with no reading, or with several. The caller adds its column and row to make a UserError."""

    def __init__(self, cell: object, problem: str, remedy: str) -> None:
        super().__init__(cell, problem, remedy)
        self.cell, self.problem, self.remedy = cell, problem, remedy
