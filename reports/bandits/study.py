"""Thompson sampling on every built-in task. Each argument adds a table of classes, as FILE:TARGET."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from ppl_compare import bandit
from ppl_compare.studies.catalog import BANDITS, BASELINES
from reports.pages import copy_figure, format_table, write_readme

METHODS = (*BASELINES, "randomized-prior", "ensemble", "vi", "dropout:rate=0.5", "dropout:rate=0.05")
STEPS, SEEDS = 1000, 8


def build_sections(tables: list[str]) -> Iterator[str]:
    yield (
        "Each argument adds a table of classes, as `FILE:TARGET`. Here they are the UCI Mushroom table "
        f"(Schlimmer) and Statlog Shuttle (Catlett). Runs have {STEPS:,} steps, {SEEDS} seeds, and the "
        "default schedule and budget. Regret is cumulative, with its 95% interval over seeds. Growth is 1 "
        "for a steady loss and 0 for no further loss. `uncertainty_error` is empty for baselines, and "
        "where a reference of 8 seconds failed."
    )
    for item in (*BANDITS, *tables):
        task, _, target = item.partition(":")
        name, options = Path(task).stem, {"target": target, "task": "classification"} if target else {}
        result = bandit(
            task, methods=METHODS, steps=STEPS, seeds=SEEDS, out=f"runs/bandits-{name}", **options
        )
        found = result.tables["summary"].sort_values("regret")
        interval = [
            f"{low:.0f} to {high:.0f}"
            for low, high in zip(found["regret_low"], found["regret_high"], strict=True)
        ]
        shown = pd.DataFrame(
            {"method": found["method"], "regret": found["regret"].round(1), "interval": interval}
        )
        figure = copy_figure(result, "regret", __file__, name)
        yield f"## {name}\n\nThe task: {result.record['summary']}. {figure}"
        yield format_table(shown.join(found[["growth", "locked", "uncertainty_error"]].round(2)))


if __name__ == "__main__":
    write_readme(__file__, "What each method's uncertainty costs in a bandit", *build_sections(sys.argv[1:]))
