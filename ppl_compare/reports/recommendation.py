"""The opening section of a run's report: which method to use, its error, and the caveats."""

import shlex
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ppl_compare.data.columns import format_count
from ppl_compare.reports.document import Finding, MethodStyle, Section
from ppl_compare.reports.formatting import format_clause, format_percent, format_series, join_sentences
from ppl_compare.reports.model_findings import describe_model_problems
from ppl_compare.reports.prediction_figures import BASELINE_NAMES, build_effect_figures, build_summary_figure
from ppl_compare.reports.units import format_target_difference
from ppl_compare.studies.ridge import MIN_ROWS
from ppl_compare.studies.store import Run

LARGE_GAIN, SMALL_GAIN = 0.07, 0.05  # relative falls in RMSE when the rows double
SMALL_UNCERTAINTY_SHARE = 0.15


def _compute_mean_parts(rows: pd.DataFrame) -> tuple[float, float]:
    """Uncertainty and risk as they add up, averaged over `rows`: variances, or nats for classes."""
    parts = rows[["uncertainty_sd", "risk_sd"]] ** 2 if "mean" in rows else rows[["uncertainty", "risk"]]
    uncertainty, risk = parts.mean(skipna=False)
    return uncertainty, risk


def _describe_error(run: Run, label: str) -> Finding:
    encoder, scores = run.dataset.encoder, run.scores.set_index("method").loc[label]
    test_rows = format_count(len(run.dataset.test.y), "test row")

    def format_score(value: float) -> str:
        return format_percent(value) if encoder.classes else format_target_difference(encoder, value)

    name = "accuracy" if encoder.classes else "rmse"
    baselines = format_series(
        f"{format_score(baseline[name])} for {BASELINE_NAMES[key]}"
        for key, baseline in run.record["baselines"].items()
    )
    if encoder.classes:
        title = f"{label} predicts {encoder.target} correctly in {format_score(scores[name])} of rows."
        return Finding("note", title, f"That is on {test_rows}, against {baselines}.")
    body = f"That is the RMSE of {label} on {test_rows}, against {baselines}."
    coverage = f"Its 90% intervals hold {scores['coverage_90']:.0%} of them."
    title = f"The typical error in {encoder.target} is {format_score(scores[name])}."
    return Finding("note", title, join_sentences(body, coverage))


def _describe_noise(run: Run, label: str) -> Finding:
    encoder, (uncertainty, risk) = run.dataset.encoder, _compute_mean_parts(run.rows(label))
    if not np.isfinite(uncertainty + risk):
        body = "Under this likelihood a variance does not exist. The intervals and probabilities still hold."
        return Finding("note", "The error cannot be split into noise and uncertainty.", body)
    if uncertainty == 0:
        return Finding("note", "It reports no uncertainty, so it counts all of its error as noise.")
    share = min(risk / (uncertainty + risk), 0.99)
    if encoder.classes:
        body = (
            f"Of its predictive entropy, risk is {risk:.2g} nats a row, and uncertainty is {uncertainty:.2g}."
        )
    else:
        risk_sd, uncertainty_sd = (
            format_target_difference(encoder, part**0.5) for part in (risk, uncertainty)
        )
        body = f"By its own estimate, risk has an sd of {risk_sd} and uncertainty of {uncertainty_sd}."
    return Finding(
        "note", f"About {share:.0%} of its {'doubt' if encoder.classes else 'squared error'} is noise.", body
    )


def classify_doubling_gain(gain: float, uncertainty_share: float) -> str:
    """One of "large", "moderate" and "small". The last also needs a small `uncertainty_share`."""
    if gain >= LARGE_GAIN:
        return "large"
    return "small" if gain < SMALL_GAIN and not uncertainty_share >= SMALL_UNCERTAINTY_SHARE else "moderate"


def _describe_more_rows(run: Run, label: str) -> Finding:
    gain, row_count = run.record["doubling_gain"], len(run.dataset.train.y)
    if gain is None:
        body = f"Compare this run with one on half of the rows (--rows {row_count // 2})."
        if row_count < 2 * MIN_ROWS:
            body = f"A trend needs {MIN_ROWS} distinct training rows. With fewer, more rows usually do help."
        return Finding("note", "Whether more rows would help is not measured.", body)
    uncertainty, risk = _compute_mean_parts(run.rows(label))
    title, advice = {
        "large": (
            "More rows would help.",
            "So part of what counts as noise now is detail that is not learned yet.",
        ),
        "moderate": ("More rows may help a little.", ""),
        "small": ("Twice as many rows like these would help little.", "Better inputs are more likely to."),
    }[classify_doubling_gain(gain, uncertainty / (uncertainty + risk or 1))]
    change = (
        f"cut a quick kernel model's error by {gain:.0%}"
        if gain >= 0.005
        else "did not cut a quick kernel model's error"
    )
    return Finding(
        "note", title, join_sentences(f"Going from half to all {row_count:,} training rows {change}.", advice)
    )


def _describe_better_baselines(run: Run) -> Iterator[Finding]:
    winners = {key: scores for key, scores in run.record["baselines"].items() if scores["beats_every_method"]}
    if not winners:
        return
    names = format_clause((BASELINE_NAMES[key] for key in winners), "beats", "beat")
    title = f"{names[0].upper()}{names[1:]} every method here."
    score = "Brier score" if run.dataset.encoder.classes else "RMSE"
    if not any(scores["is_significant"] for scores in winners.values()):
        yield Finding("note", title, f"The gap in {score} is within chance for this many test rows.")
        return
    advice = "a smaller model (--hidden 0) or prior (--prior-scale)"
    if list(winners) == ["forest"]:
        advice = (
            "a more flexible model (--hidden, --prior-scale); one that is too stiff counts its error as noise"
        )
    yield Finding("warning", title, f"The gap in {score} is beyond chance. Try {advice}.")


def _format_predict_command(run: Run, label: str) -> str:
    words = ["python", "-m", "ppl_compare", "predict", "RUN_DIR", "new.csv", "--method", label]
    if "hash" in (model := run.record["model"]):
        words += ["--model", model["model"] if ".py:" in model["model"] else "FILE.py:FUNCTION"]
    return shlex.join(words)


def build_recommendation_section(run: Run, styles: Mapping[str, MethodStyle]) -> Section:
    """`run.record` must have the entries of `build_advice_record`."""
    label, reason = (run.record["recommendation"][key] for key in ("method", "reason"))
    is_certified = run.record["reference"]["status"] == "certified"
    blocks = [
        Finding(
            "good" if is_certified else "note",
            f"To predict {run.dataset.encoder.target}, use {label}.",
            reason,
        ),
        _describe_error(run, label),
        _describe_noise(run, label),
        _describe_more_rows(run, label),
        *_describe_better_baselines(run),
        *describe_model_problems(run, label),
        Finding("note", "For new rows:", _format_predict_command(run, label)),
    ]
    figures = [build_summary_figure(run, label, styles), *build_effect_figures(run, label)]
    return Section("Recommendation", [*blocks, *figures])
