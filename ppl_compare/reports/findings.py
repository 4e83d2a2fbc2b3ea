"""The findings of a run, and those about its reference and its fits. Each is computed from the results."""

import re
import shlex
from collections.abc import Iterator

from ppl_compare.inference.registry import is_reference
from ppl_compare.reports import model_findings, ranking_findings
from ppl_compare.reports.document import Finding, describe_failure
from ppl_compare.reports.formatting import (
    format_clause,
    format_number,
    format_percent,
    format_series,
    is_missing,
    join_sentences,
)
from ppl_compare.studies.store import Run

LOW_BFMI = 0.3
UNCERTIFIED_STATUSES = {
    "rough": (
        "The reference is only rough.",
        "Intervals come from the spread between its chains, and only gaps wider than those are ranked.",
    ),
    "pooled": (
        "The reference is pooled: a stand-in for the posterior.",
        "Its chains do not mix, but they are stationary, and two independent halves of them agree. "
        "Only gaps wider than its Monte Carlo error are ranked.",
    ),
    "failed": (
        "The reference failed, and cannot be trusted.",
        "No method is scored or ranked against it; the held-out scores stand.",
    ),
}


def _format_longer_methods(run: Run) -> str:
    """The run's `--methods`, with four times the seconds for its reference."""
    label = run.record["reference"]["label"]
    seconds = max(4 * run.record["methods"][label]["settings"]["seconds"], 60)
    longer = re.sub(r":seconds=[^:]*", "", label) + f":seconds={seconds:g}"
    words = shlex.split(run.record.get("settings", {}).get("command") or "")
    methods = words[words.index("--methods") + 1].split(",") if "--methods" in words else [label, "..."]
    return ",".join(longer if method.strip() == label else method for method in methods)


def _describe_reference(run: Run) -> Finding:
    reference = run.record["reference"]
    if reference["status"] is None:
        is_requested = any(map(is_reference, run.record["methods"]))
        return Finding(
            "warning",
            "The reference gave no fit." if is_requested else "There is no reference.",
            join_sentences(
                "So nothing says whose uncertainty or risk is right: held-out scores see only their sum.",
                not is_requested and "Add reference to --methods.",
            ),
        )
    errors = [
        f"{format_number(value, 2)} in {name}_error"
        for name, value in (reference.get("monte_carlo_error") or {}).items()
        if not is_missing(value) and reference["status"] != "failed"
    ]
    error = errors and f"Its own Monte Carlo error is {format_series(errors)}."
    if reference["status"] == "certified":
        diagnostics = (
            f"At 95% of the monitored predictions R-hat is at most {format_number(reference['rhat_95'], 3)} "
            f"and ESS at least {format_number(reference['ess_5'], 0)}, and "
            f"{format_percent(reference['divergences'], 1)} of the iterations diverged."
        )
        return Finding(
            "good", "The reference can be trusted: it is certified.", join_sentences(diagnostics, error)
        )
    title, consequence = UNCERTIFIED_STATUSES[reference["status"]]
    advice = (
        f"To continue its chains, repeat the command with --methods {_format_longer_methods(run)}. "
        "Or try a smaller model (--hidden) or fewer rows (--rows)."
    )
    reasons = reference["reasons"] and f"It is not certified because {'; '.join(reference['reasons'])}."
    return Finding("warning", title, join_sentences(reasons, consequence, error, advice))


def _describe_fit(run: Run, label: str) -> Iterator[Finding]:
    info, reference = run.info(label), run.record["reference"]["label"]
    details = info["details"]
    if details.get("converged") is False:
        yield Finding("warning", f"{label} did not converge.", join_sentences(*info["notes"]))
    elif info["notes"]:
        yield Finding("note", f"About {label}.", join_sentences(*info["notes"]))
    if is_reference(label) and label != reference:
        yield Finding(
            "note", f"{label} is a second reference, and is not ranked.", f"Scores use {reference}."
        )
    if details.get("reasons") and label != reference:
        body = f"They are not certified because {'; '.join(details['reasons'])}."
        yield Finding("warning", f"The chains of {label} are not shown to have converged.", body)
    if not is_reference(label) and not is_missing(details.get("bfmi")) and details["bfmi"] < LOW_BFMI:
        body = f"Its BFMI is {details['bfmi']:.2f}, under {LOW_BFMI}, so it may miss the posterior's tails."
        yield Finding("warning", f"{label} changes its energy slowly.", body)
    if (
        isinstance(details.get("rate"), float)
        and run.record["methods"][label].get("settings", {}).get("rate", 0) is None
    ):
        yield Finding("note", f"{label} chose a drop rate of {details['rate']:.3g}, on training rows.")


def _describe_methods(run: Run) -> Iterator[Finding]:
    for label, entry in run.record["methods"].items():
        yield from _describe_fit(run, label) if label in run.fits else [describe_failure(label, entry)]
    if len(labels := [label for label in run.fits if run.info(label)["details"].get("noise") == "pilot"]) > 1:
        body = "A cross-fitted pilot made it, so their agreement on risk is no evidence that it is right."
        yield Finding("note", f"{format_series(labels)} share one estimate of risk.", body)
    if labels := [row["method"] for row in run.scores.to_dict("records") if row.get("is_other_model")]:
        body = "Its prior differs, so a distance from the reference is not an error of inference."
        yield Finding("note", f"{format_clause(labels, 'fits', 'fit')} another model.", body)
    for note in run.user_scores.notes:
        yield Finding("note", "About your scores.", note)


def list_findings(run: Run) -> list[Finding]:
    """An uncertified reference, the rankings, the warnings, and then the other findings."""
    reference = _describe_reference(run)
    findings = [
        *model_findings.describe_model_choice(run),
        *model_findings.describe_calibration(run),
        *ranking_findings.describe_fidelity_errors(run),
        *[reference] * (reference.severity != "warning"),
        *(
            model_findings.describe_prior_dependence(run)
            if ranking_findings.has_fidelity_baseline(run)
            else ()
        ),
        *_describe_methods(run),
    ]
    findings.sort(key=lambda finding: finding.severity != "warning")
    return [
        *[reference] * (reference.severity == "warning"),
        *ranking_findings.describe_rankings(run),
        *findings,
    ]
