"""The columns of scores.csv that `--scores` can name: built-in scores, users' scores and costs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from ppl_compare.errors import UserError, create_unknown_name_error
from ppl_compare.scores.registry import SCORES, Score
from ppl_compare.studies.scoring import COST_COLUMNS

TITLES = {
    "log_likelihood": "Test log-likelihood",
    "joint_log_likelihood": "Joint log-likelihood",
    "extrapolation_uncertainty_error": "Extrapolation uncertainty error",
    "rmse": "RMSE",
    "crps": "CRPS",
    "ece": "ECE",
    "coverage_90": "Coverage of 90% intervals",
    "truth_coverage_90": "Coverage of the true function",
    "wasserstein": "Wasserstein distance",
    "brier": "Brier score",
    "warm_seconds": "Warm seconds",
}


class ScoreColumn(NamedTuple):
    name: str
    direction: str | None = "lower"  # as in `Score`; None for a user's score that declares none
    optimal_value: float | None = None
    margin: float = 0.0
    is_fidelity: bool = False  # measured against the reference, which therefore has no value of its own
    is_ranked: bool = False  # whether leaderboards mark the best methods
    decimals: int | None = None  # None for three significant figures

    @classmethod
    def from_score(cls, score: Score, is_ranked: bool) -> ScoreColumn:
        is_fidelity = score.group in ("parts", "fidelity", "extrapolation")
        decimals = 3 if score.name in SCORES and score.unit != "target" else None
        return cls(
            score.name, score.direction, score.optimal_value, score.margin, is_fidelity, is_ranked, decimals
        )

    @property
    def title(self) -> str:
        return TITLES.get(self.name, self.name[:1].upper() + self.name[1:].replace("_", " "))

    @property
    def title_with_direction(self) -> str:
        if self.direction == "target":
            return f"{self.title} (ideally {self.optimal_value:g})"
        return f"{self.title} ({self.direction} is better)" if self.direction else self.title

    @property
    def is_monotone(self) -> bool:
        return self.direction in ("lower", "higher")

    def compute_loss[T: (pd.Series, pd.DataFrame)](self, values: T) -> T:
        if self.direction == "target":
            return abs(values - self.optimal_value)
        return -values if self.direction == "higher" else values


def list_score_columns(user_directions: Mapping[str, str | None]) -> dict[str, ScoreColumn]:
    """The built-in scores, the user's, and the costs, by name."""
    columns = [
        *(ScoreColumn.from_score(score, bool(score.purpose)) for score in SCORES.values()),
        *(
            ScoreColumn(name, direction, is_ranked=bool(direction))
            for name, direction in user_directions.items()
        ),
        *(ScoreColumn(name, decimals=0 if name == "gradient_count" else 2) for name in COST_COLUMNS),
    ]
    return {column.name: column for column in columns}


def has_values(scores: pd.DataFrame, name: str) -> bool:
    return name in scores and bool(scores[name].notna().any())


def select_score_columns(
    scores: pd.DataFrame, user_directions: Mapping[str, str | None], names: Sequence[str]
) -> list[ScoreColumn]:
    """The columns for `names`, or by default the ranked and user's scores. Each has a value in `scores`."""
    columns = list_score_columns(user_directions)
    available = [name for name in columns if has_values(scores, name)]
    for name in names:
        if name not in columns:
            raise create_unknown_name_error("score", name, available)
        if name not in available:
            raise UserError(f"No method has a value of {name} here. Choose from: {', '.join(available)}.")
    names = names or [name for name in available if columns[name].is_ranked or name in user_directions]
    return [
        columns[name]._replace(is_ranked=bool(columns[name].direction) and name not in COST_COLUMNS)
        for name in names
    ]
