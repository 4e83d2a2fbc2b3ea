"""Findings about a run's model: its choice, its checks, its calibration and its prior."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, bdtrc

from ppl_compare.reports.document import Finding, Table
from ppl_compare.reports.formatting import (
    format_number,
    format_plus_minus,
    format_series,
    is_missing,
    join_sentences,
)
from ppl_compare.scores.held_out import probabilities
from ppl_compare.scores.registry import SCORES
from ppl_compare.studies.scoring import SCORED_STATUSES
from ppl_compare.studies.store import Run

TAIL_PROBABILITY = 0.025
CALIBRATION_MARGIN = (
    0.03  # a smaller error in coverage or confidence is not reported, however many rows show it
)
SIMULATION_COUNT = 400


class Miscalibration(NamedTuple):
    value: float  # `coverage_90`, or `ece` for classes
    is_overconfident: bool


def find_miscalibration(run: Run, label: str) -> Miscalibration | None:
    """A method's held-out calibration, if it is beyond chance and beyond CALIBRATION_MARGIN."""
    scores, row_count = run.scores.set_index("method").loc[label], len(run.dataset.test.y)
    if run.dataset.encoder.classes:
        if not scores["ece"] > CALIBRATION_MARGIN:
            return None
        p, rng = probabilities(run.rows(label)), np.random.default_rng(0)
        simulated_y = np.where(rng.random((SIMULATION_COUNT, row_count)) < p.max(1), p.argmax(1), -1)
        errors = [SCORES["ece"].compute({"probabilities": p, "y": y}) for y in simulated_y]
        is_off = scores["ece"] > np.quantile(errors, 1 - TAIL_PROBABILITY)
        return Miscalibration(scores["ece"], p.max(1).mean() > scores["accuracy"]) if is_off else None
    coverage, model = scores["coverage_90"], run.record["model"]
    if not abs(coverage - 0.9) >= CALIBRATION_MARGIN:
        return None
    hit_count = round(coverage * row_count)
    is_narrow = bdtr(hit_count, row_count, 0.9) < TAIL_PROBABILITY
    # An interval of a discrete target holds more than its nominal probability.
    is_discrete = model.get("is_discrete", model["family"] == "poisson")
    is_wide = not is_discrete and bdtrc(hit_count - 1, row_count, 0.9) < TAIL_PROBABILITY
    return Miscalibration(coverage, is_narrow) if is_narrow or is_wide else None


def describe_model_problems(run: Run, label: str) -> Iterator[Finding]:
    """What limits trust in the recommended method `label`: its calibration, failed checks and model notes."""
    if error := find_miscalibration(run, label):
        evidence = f"The 90% intervals of {label} hold {error.value:.0%} of the test targets, beyond chance."
        if run.dataset.encoder.classes:
            evidence = f"The confidence of {label} is off by {error.value:.0%} on average, beyond chance."
        advice = "Check the likelihood and the prior, and whether the test rows resemble the training rows."
        reference = run.record["reference"]
        is_posterior = label == reference["label"] and reference["status"] in SCORED_STATUSES
        title = "The model may not suit this data." if is_posterior else f"{label} is miscalibrated."
        yield Finding("warning", title, join_sentences(evidence, advice))
    for name, check in run.record.get("checks", {}).items():
        if not check["passed"]:
            yield Finding("warning", f"A model check failed: {name.replace('_', ' ')}.", check["message"])
    for note in run.record["model"].get("notes", ()):
        yield Finding("warning", "About the likelihood.", note)


def describe_calibration(run: Run) -> Iterator[Finding]:
    """The miscalibrated methods, other than the recommended one."""
    labels = [label for label in run.fits if label != run.record["recommendation"]["method"]]
    errors = {label: error for label in labels if (error := find_miscalibration(run, label))}
    for is_overconfident in (True, False):
        if items := [
            f"{k} ({v.value:.0%})" for k, v in errors.items() if v.is_overconfident == is_overconfident
        ]:
            title = f"The 90% intervals are too {'narrow' if is_overconfident else 'wide'}"
            body = "That is the share of test targets that they hold, and it is beyond chance."
            if run.dataset.encoder.classes:
                title = f"Confidence is too {'high' if is_overconfident else 'low'}"
                body = "That is the mean gap between confidence and accuracy, and it is beyond chance."
            yield Finding(
                "warning" if is_overconfident else "note", f"{title} for {format_series(items)}.", body
            )


def describe_model_choice(run: Run) -> Iterator[Finding]:
    if choice := run.record["model"].get("choice"):
        options = choice["options"] not in choice["message"] and f"To repeat it, give {choice['options']}."
        yield Finding(
            "note", "The model was chosen on the training rows.", join_sentences(choice["message"], options)
        )


def describe_prior_dependence(run: Run) -> Iterator[Finding]:
    slopes = run.record["reference"].get("prior_dependence", {})
    changes = [
        f"{part} by {slopes[part]:+z.2f}% (standard error {format_number(slopes[f'{part}_se'], 2)})"
        for part in ("uncertainty", "risk")
        if not is_missing(slopes.get(part))
    ]
    if changes:
        body = f"A prior 1% wider would change the reference's {', and its '.join(changes)}."
        yield Finding("note", "Dependence on the prior.", body)


def build_model_tables(run: Run) -> Iterator[Table]:
    if choice := run.record["model"].get("choice"):
        yield Table(
            ["options", "gain"],
            [
                [
                    item["options"] + " (chosen)" * (item["options"] == choice["options"]),
                    format_plus_minus(item["gain"], item["se"], 3),
                ]
                for item in choice["candidates"]
            ],
            "The models that were tried. The gain is in cross-validated log-likelihood, in nats a row "
            "over the simplest model, with its standard error.",
        )
    if checks := run.record.get("checks"):
        rows = [
            [name, "passed" if check["passed"] else "failed", check["message"]]
            for name, check in checks.items()
        ]
        yield Table(
            ["check", "result", "evidence"], rows, "Checks of the model against the table.", prose=True
        )
