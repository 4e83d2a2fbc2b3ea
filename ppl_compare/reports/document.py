"""The content of a report, independent of its renderer. All text here is plain: each renderer escapes it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ppl_compare.inference.registry import is_reference
from ppl_compare.store.layout import Record

if TYPE_CHECKING:
    from ppl_compare.reports.figure_layout import FigureGrid

# Okabe and Ito's colours, then two of Paul Tol's. The two lengths share no factor, so pairs do not repeat.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933")
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "P": "✚", "X": "✖"}
LINESTYLES = ("-", "--", ":", "-.")
Severity = Literal["good", "warning", "note"]
type Style = dict[str, Any]  # keyword arguments for matplotlib


class MethodStyle(NamedTuple):
    """How one method is drawn throughout a report."""

    colour: str
    marker: str
    linestyle: str = "-"

    @property
    def symbol(self) -> str:
        return MARKERS.get(self.marker, "★")

    @property
    def plot_options(self) -> Style:
        """Keyword arguments of `Axes.plot`."""
        return {"color": self.colour, "linestyle": self.linestyle, "marker": self.marker}


def assign_styles(labels: Iterable[str], reference: str | None = None) -> dict[str, MethodStyle]:
    """The reference (default: the first one) is black, and the others take the colours in turn."""
    labels = list(dict.fromkeys(labels))
    reference, markers = reference or next(filter(is_reference, labels), None), list(MARKERS)
    styles = {
        label: MethodStyle(
            COLOURS[i % len(COLOURS)],
            markers[i % len(markers)],
            LINESTYLES[i // len(COLOURS) % len(LINESTYLES)],
        )
        for i, label in enumerate(label for label in labels if label != reference)
    }
    return {label: styles.get(label, MethodStyle("#000000", "*")) for label in labels}


class Finding(NamedTuple):
    severity: Severity
    title: str
    body: str = ""


OUTDATED_SCORES = Finding(
    "warning",
    "Do not use joint_log_likelihood in the stored scores.csv.",
    "An earlier release computed it by an improper rule, which rewards reporting noise as doubt. "
    "This report leaves it out, and ranks the methods by the current rules.",
)


def describe_row_limit(row_limit: int) -> str:
    return f"A sample of at most {row_limit:,} rows was used (--rows {row_limit})."


class Cell(NamedTuple):
    text: str
    detail: str = ""  # in small print below
    mark: str = ""  # a verdict of `ranking`, or "good" or "warning"


@dataclass
class Table:
    """The first column names the row. A row that is named for a method gets its symbol."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    caption: str = ""
    prose: bool = False  # whether the cells are words, which wrap, and not numbers

    @property
    def cells(self) -> list[list[Cell]]:
        return [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]


@dataclass
class FigureSpec:
    name: str  # of its PDF
    caption: str
    draw: Callable[[FigureGrid], None]
    columns: int = 4  # panels across a wide page
    notes: Sequence[Finding] = ()  # one under each of the first panels


@dataclass
class Section:
    title: str
    blocks: Sequence[Table | FigureSpec | Finding]
    lead: str = ""
    code: str = ""


@dataclass
class Document:
    title: str
    subtitle: str
    findings: Sequence[Finding]
    terminal_tables: Sequence[Table]
    sections: Sequence[Section]
    styles: Mapping[str, MethodStyle]
    footnote: str = ""  # under the terminal's tables
    exports: dict[str, str] = field(default_factory=dict)  # further files, by name
    recommendation: Section | None = None  # precedes the findings, in the terminal too


def describe_failure(label: str, entry: Record) -> Finding:
    """Why a method gave no result, from its `status` and `reason`."""
    verb = {"skipped": "was skipped", "failed": "failed"}.get(entry["status"], "did not finish")
    return Finding("warning", f"{label} {verb}.", entry.get("reason") or "Repeat the command to fit it.")


def build_reproduction_section(record: Record, facts: Mapping[str, str], code: str = "") -> Section:
    """The closing section: `facts`, then the versions and the device."""
    rows = {
        **facts,
        "versions": format_settings(record.get("versions", {})),
        "device": format_settings(record.get("device", {})),
    }
    return Section(
        "To repeat this", [Table((), [row for row in rows.items() if row[1]], prose=True)], code=code
    )


def format_settings(values: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name} = {f'{value:g}' if isinstance(value, float) else value}"
        for name, value in values.items()
        if value is not None
    )
