"""The wording of a ranking from `scores.ranking`, shared by runs, sweeps and bandits."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ppl_compare.reports.formatting import format_clause, format_plus_minus, format_series, join_sentences

MARKED_VERDICTS = ("best", "tie", "leads", "unresolved")  # a table marks these, and no worse ones


def compute_half_width(values: np.ndarray) -> np.ndarray:
    """Of the 95% interval of the mean over the first axis. NaN for a single value."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return stdtrit(len(values) - 1, 0.975) * values.std(0, ddof=1) / np.sqrt(len(values))


def get_mark(verdict: object) -> str:
    return str(verdict) if verdict in MARKED_VERDICTS else ""


def get_labels(ranking: pd.DataFrame, *verdicts: str) -> list[str]:
    return list(ranking.index[ranking["verdict"].isin(verdicts)])


def extract_ranking(table: pd.DataFrame, score: str) -> pd.DataFrame:
    """The ranking in the columns of `table`, which is indexed by method: the leader first, then by gap."""
    columns = {f"{score}_{name}": name for name in ("gap", "gap_half_width", "verdict")}
    ranking = table.reindex(columns=list(columns)).rename(columns=columns).dropna(subset="gap")
    ranking = ranking.sort_values("gap", kind="stable")
    return ranking.sort_values("verdict", key=lambda verdict: ~verdict.isin(["best", "leads"]), kind="stable")


def describe_leaders(ranking: pd.DataFrame) -> str:
    """'a is best', 'a and b tie for best' or 'no method is shown to be best'."""
    if get_labels(ranking, "leads"):
        return "no method is shown to be best"
    labels = get_labels(ranking, "best", "tie")
    if len(labels) == len(ranking) > 2:
        return f"all {len(labels)} methods tie"
    return format_clause(labels, "is best", "tie for best")


def describe_gaps(ranking: pd.DataFrame, margin: str, places: int | None = None) -> str:
    """The evidence about each method other than the leader. `margin` is the equivalence margin as text."""

    def list_gaps(verdict: str, template: str) -> str:
        rows = ranking.iloc[1:][ranking["verdict"].iloc[1:] == verdict]
        items = [
            template.format(label, format_plus_minus(row["gap"], row["gap_half_width"], places))
            for label, row in rows.iterrows()
        ]
        return format_series(items) if items else ""

    ties, behind = get_labels(ranking, "tie"), list_gaps("behind", "{} by {}")
    unresolved, unranked = (list_gaps(verdict, "{} (gap {})") for verdict in ("unresolved", "unranked"))
    return join_sentences(
        ties and f"{format_clause(ties, 'is', 'are')} shown to be within {margin} of it.",
        unresolved and f"There is too little evidence of either a tie or a loss for {unresolved}.",
        behind and f"It beats {behind}.",
        unranked and f"Too noisy or incomplete to rank: {unranked}.",
    )
