"""Run study.toml and summarise it over the tables. An argument names the output directory."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_compare import sweep
from ppl_compare.reports.formatting import format_number, format_plus_minus, format_series
from reports.pages import copy_figure, format_table, write_readme

STUDY_DIRECTORY = Path(__file__).parent
SPLIT_COLUMNS = ["data", "split_kind", "split"]
SCORES = ["uncertainty_error", "uncertainty_ratio", "risk_error", "mean_error", "log_likelihood", "seconds"]


def format_errors_by_table(scores: pd.DataFrame) -> str:
    errors = scores.groupby(["name", "data"], sort=False)["uncertainty_error"]
    with np.errstate(invalid="ignore"):
        cells = errors.apply(lambda values: format_plus_minus(values.mean(), values.sem(), 2))
    order = errors.mean().groupby("name").mean().sort_values(kind="stable").index
    return format_table(cells.unstack(sort=False).loc[order].rename_axis("method").reset_index())


def format_summary(scores: pd.DataFrame) -> str:
    rows = []
    for name, fits in scores.groupby("name", sort=False):
        converged = fits["converged"].dropna()
        means = fits[["uncertainty_error", "uncertainty_error_floor", "risk_error", "mean_error"]].mean()
        medians = fits[["uncertainty_ratio", "log_likelihood_gap"]].median()
        rows.append(
            {"method": name}
            | {
                k.removeprefix("uncertainty_error_"): format_number(v, 2)
                for k, v in {**means, **medians}.items()
            }
            | {"seconds": format_number(fits["seconds"].median(), 1)}
            | {"converged": f"{converged.sum()} of {len(converged)}" if len(converged) else ""}
        )
    return format_table(sorted(rows, key=lambda row: float(row["uncertainty_error"])))


def generate_sections(out: str | None = None) -> Iterator[str]:
    result = sweep(STUDY_DIRECTORY / "study.toml", out=out)
    scores = result.tables["scores"]
    scores[[*SPLIT_COLUMNS, "method", "reference_status", "converged", *SCORES]].to_csv(
        STUDY_DIRECTORY / "results.csv", index=False, float_format="%.4g"
    )
    scores = scores.assign(name=scores["method"].str.split(":").str[0], data=scores["data"].str[4:])
    references = scores[scores["name"] == "reference"].set_index(SPLIT_COLUMNS)
    scores["log_likelihood_gap"] = scores["log_likelihood"] - scores.join(
        references["log_likelihood"].rename("reference"), on=SPLIT_COLUMNS
    ).pop("reference")
    yield (
        "It runs `python -m ppl_compare sweep reports/fidelity/study.toml`, which takes 50 minutes on two "
        "cores. [results.csv](results.csv) has every fit. The model is 50 tanh units with constant noise. "
        "Methods have their defaults, but for `nuts`, `hmc`, `mclmc` and `sghmc`, which get two short "
        "chains each, and the reference, which gets 150 seconds. In these results `vi-lowrank` has "
        "`steps=64000`, and `dropout` has the rate with the best validation log-likelihood, where its "
        "default is the largest rate that ties with that. " + copy_figure(result, "cost", __file__, "cost")
    )
    yield "## What converged"
    yield "A split whose reference failed has no fidelity scores, and is not in their means."
    counts = pd.crosstab([references.index.get_level_values(0)], [references["reference_status"].to_numpy()])
    yield format_table(counts.rename_axis("table").reset_index())
    optimised = scores[~scores["name"].str.contains("reference|nuts|hmc|mclmc|gp")]
    stopped = optimised["converged"].eq(False).groupby(optimised["data"], sort=False).agg(["sum", "size"])
    yield (
        "Optimised fits that ran out of steps are kept in the means. They are: "
        + format_series(f"{count} of {fits} on {name}" for name, (count, fits) in stopped.iterrows())
        + ". Where they are many, the figures describe the default budget, not the method's best."
    )
    for kind, count in (("standard", "five"), ("gap", "two")):
        subset = scores[scores["split_kind"] == kind]
        yield f"## {kind.capitalize()} splits"
        yield f"`uncertainty_error`, with its standard error over {count} splits. 0.7 is off twofold."
        yield format_errors_by_table(subset[subset["name"] != "reference"])
        yield (
            "Over all tables: means of the errors, and medians of the rest. The floor is an exact "
            "sampler's `uncertainty_error` with as many independent draws. The gap in log-likelihood is to "
            "the reference's. Fits ran side by side, and only the first of a shape paid for compilation. "
            "For chains, converged means certified, which the short ones have too few draws to be."
        )
        yield format_summary(subset)


if __name__ == "__main__":
    write_readme(__file__, "Every method against the reference", *generate_sections(*sys.argv[1:]))
