"""The report of a run with several targets: a summary, and then the sections of each target's own report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ppl_compare.reports import run as single_target
from ppl_compare.reports.document import Document, FigureSpec, Finding, Section
from ppl_compare.studies.store import Run

SHARED_SECTION_COUNT = 2  # the last sections of a run's report, which describe its data and its settings
SUMMARY_FINDING_COUNT = 2  # the first findings of a recommendation, which name its method and its error
JOINT_FIT = Finding(
    "note",
    "Each method fitted all targets together.",
    "Its status and its cost are those of that one fit. Scores and checks are for one target at a time, and "
    "the model has no correlation between the targets' noises.",
)


def _prefix_finding(target: str, finding: Finding) -> Finding:
    return finding._replace(title=f"{target}: {finding.title}")


def _merge_findings(findings: dict[str, Sequence[Finding]]) -> list[Finding]:
    """The findings that all targets share, once, and then the others with the name of their target."""
    first, *others = findings.values()
    shared = [finding for finding in first if all(finding in other for other in others)]
    return shared + [
        _prefix_finding(target, finding)
        for target, items in findings.items()
        for finding in items
        if finding not in shared
    ]


def _build_summary(documents: dict[str, Document]) -> Section:
    blocks, commands = [], []
    for target, item in documents.items():
        assert item.recommendation
        *findings, command = (block for block in item.recommendation.blocks if isinstance(block, Finding))
        warnings = [finding for finding in findings[SUMMARY_FINDING_COUNT:] if finding.severity == "warning"]
        blocks += findings[:SUMMARY_FINDING_COUNT] + [_prefix_finding(target, w) for w in warnings]
        commands.append(command)
    return Section("Summary", [*blocks, *dict.fromkeys(commands)])


def _build_target_sections(number: int, target: str, item: Document) -> Iterator[Section]:
    """Figures are numbered by target, because a column's name may not be a valid file name."""
    for section in filter(None, [item.recommendation, *item.sections[:-SHARED_SECTION_COUNT]]):
        blocks = [
            replace(block, name=f"target{number}-{block.name}") if isinstance(block, FigureSpec) else block
            for block in section.blocks
        ]
        yield replace(section, title=f"{target}: {section.title}", blocks=blocks)


def document(run: Run) -> Document:
    documents = {
        name: single_target.document(run.select_target(name)) for name in run.dataset.encoder.targets
    }
    first = next(iter(documents.values()))
    sections = [
        section
        for number, (target, item) in enumerate(documents.items(), 1)
        for section in _build_target_sections(number, target, item)
    ]
    return replace(
        first,
        subtitle=single_target.describe_dataset(run),
        recommendation=_build_summary(documents),
        findings=[JOINT_FIT, *_merge_findings({name: item.findings for name, item in documents.items()})],
        terminal_tables=[
            replace(table, caption=f"Target {name}")
            for name, item in documents.items()
            for table in item.terminal_tables
        ],
        sections=[*sections, *first.sections[-SHARED_SECTION_COUNT:]],
    )
