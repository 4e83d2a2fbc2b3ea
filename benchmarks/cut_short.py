"""The error that a reference claims, and the one that it makes: python benchmarks/cut_short.py [CASE ...]

One long run is observed at many points, each of which is what a smaller `seconds` would have returned. The
truth is the last three quarters of the finished run, and only points before those are judged.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

import jax
import numpy as np
import pandas as pd
from common import problem

from ppl_compare import Fit
from ppl_compare.inference.methods import reference
from ppl_compare.inference.sampling import loop
from ppl_compare.inference.sampling.checkpoint import Arrays
from ppl_compare.inference.sampling.convergence import check_fit
from ppl_compare.scores.fidelity import compute_row_fidelity
from ppl_compare.scores.reference_error import SCORE_NAMES, estimate_reference_error
from ppl_compare.scores.summaries import summarize_rows
from ppl_compare.studies.problem import Problem

SPACING = 1.25  # the ratio of gradient counts between points
CASES = {  # the table, the changes to the benchmark posterior, and the long run's usable draws
    "boston": ("uci:boston", {}, 3000),
    "concrete": ("uci:concrete", {}, 3000),
    "skewed": ("skewed", {}, 3000),
    "input-noise": ("uci:concrete", {"noise": "input"}, 2000),
    "energy": ("uci:energy", {}, 400),
    "yacht": ("uci:yacht", {}, 400),
}


@dataclass
class Recorder:
    """A checkpoint that keeps the draws at geometrically spaced gradient counts."""

    points: list[Arrays] = field(default_factory=list)

    def load(self) -> None:
        return None

    def save(self, arrays: Arrays) -> None:
        last_count = self.points[-1]["gradient_count"] if self.points else 0
        if "weights" in arrays and arrays["gradient_count"] >= SPACING * last_count:
            self.points.append(arrays)


def judge_points(case: Problem, points: list[Arrays], finished: Fit) -> Iterator[dict[str, object]]:
    x, weights = case.dataset.test.x, finished.draws["weights"]
    truth = summarize_rows(
        case.mixture(Fit(case.model, {"weights": weights[:, weights.shape[1] // 4 :]}), x).parts
    )
    for point in points:
        if point["gradient_count"] > finished.details["gradients"] / 4:
            break
        details = {"divergences": point["stats.diverging"].mean()}
        fit = Fit(case.model, {"weights": point["weights"]}, stats={"lp": point["stats.lp"]}, details=details)
        parts = case.mixture(fit, x).parts
        with np.errstate(all="ignore"):
            errors = compute_row_fidelity(summarize_rows(parts), truth)
        yield (
            {"gradients": int(point["gradient_count"]), "status": check_fit(fit, case.data).status}
            | {
                f"{part}_claimed": bound
                for part, bound in estimate_reference_error(parts, fit.shape[0]).items()
            }
            | {f"{part}_made": errors[name] for part, name in SCORE_NAMES.items()}
        )


def main(names: list[str]) -> None:
    reference.CHECKPOINT_SECONDS = loop.CHUNK_SECONDS = 0.1
    rows = []
    for name in names or CASES:
        table, changes, ess = CASES[name]
        case, recorder = problem(table, **changes), Recorder()
        method = reference.Reference(ess=ess, seconds=3000)
        fit = method.fit(case.model, case.data, jax.random.key(0), recorder)
        rows += [
            {"case": name, "truth": fit.details["status"]} | row
            for row in judge_points(case, recorder.points, fit)
        ]
    table = pd.DataFrame(rows)
    print(table.to_csv(index=False, float_format="%.3g"))
    scored = table[table["status"] != "failed"]
    for part in SCORE_NAMES:
        print(
            f"{part}: {(scored[f'{part}_made'] <= scored[f'{part}_claimed']).sum()} of {len(scored)} covered"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
