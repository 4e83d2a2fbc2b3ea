"""Decide which spellings in a column of text are the same label, and which are missing values."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ppl_compare.data.columns import format_label
from ppl_compare.data.formats import CellError

MISSING = frozenset({"", "#N/A", "NaN", "NaT", "<NA>", "\\N"})
# Missing among numbers and dates, but possibly labels among text: NA is also North America.
MISSING_WORDS = frozenset({"NA", "N/A", "n/a", "nan", "NULL", "null", "?"})
_PLACEHOLDERS = frozenset({"-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "nan", "none", "null"})
_CASE_STYLES = (str.lower, str.capitalize, str.title, str.upper)


def is_placeholder(cell: object) -> bool:
    """Whether the cell is missing when it occurs among numbers or dates."""
    return isinstance(cell, str) and cell.lower() in _PLACEHOLDERS


def merge_case_variants(
    cells: Sequence[object], row_counts: Sequence[int], ignore_case: bool | None
) -> dict[str, str]:
    """A replacement for each label that differs from another only in letter case."""
    counts = {cell: count for cell, count in zip(cells, row_counts, strict=True) if isinstance(cell, str)}
    spellings: dict[str, list[str]] = defaultdict(list)
    for label in counts:
        spellings[label.casefold()].append(label)
    groups = {key: group for key, group in spellings.items() if len(group) > 1}
    if ignore_case is False or not groups:
        return {}
    for key, group in groups.items():
        # Case distinguishes short codes and symbols, such as the genotypes Aa and aa, but not words.
        is_word = (len(key) > 2 and len(set(key)) > 2) or key in ("no", "ok", "on", "off", "y", "n")
        has_word_case = all(any(style(label) == label for style in _CASE_STYLES) for label in group)
        if ignore_case is None and not (is_word and has_word_case):
            raise CellError(
                group[1],
                f"which differs from {group[0]!r} only in letter case",
                "Give --ignore-case if they are one label, or --no-ignore-case if they are two.",
            )
    # One style for the whole column keeps the labels' sort order: No, Yes and never Yes, no.
    style = max(_CASE_STYLES, key=lambda style: sum(counts[cell] for cell in counts if style(cell) == cell))
    return {label: style(group[0]) for group in groups.values() for label in group}


def match_levels(
    cells: Sequence[object], parsed: Sequence[object], levels: Collection[str], ignore_case: bool | None
) -> list[object]:
    """Each new cell as the training level that it spells. `parsed` has the cells as numbers or dates."""
    known = set(levels)
    by_case = {level.casefold(): level for level in levels}
    if ignore_case is False or len(by_case) < len(known):
        by_case = {}

    def match_level(cell: object, value: object) -> object:
        if (label := format_label(cell)) in known:
            return cell
        if value is None or label in MISSING_WORDS:
            return None
        return value if format_label(value) in known else by_case.get(label.casefold(), cell)

    return [match_level(cell, value) for cell, value in zip(cells, parsed, strict=True)]
