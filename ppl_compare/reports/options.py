"""The options of the `report` command."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReportOptions:
    focus: str | None = None  # the label of the method to compare with each other one
    scores: str | Sequence[str] = ()  # score names, as a sequence or separated by commas

    @property
    def score_names(self) -> list[str]:
        names = self.scores.split(",") if isinstance(self.scores, str) else self.scores
        return list(dict.fromkeys(name.strip() for name in names))


DEFAULT_OPTIONS = ReportOptions()
