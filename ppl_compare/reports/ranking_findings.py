"""Findings that compare a run's methods: who is best, and how each one's two parts err."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppl_compare.data.columns import format_count
from ppl_compare.inference.registry import is_reference
from ppl_compare.reports import ranking
from ppl_compare.reports.document import Finding
from ppl_compare.reports.formatting import (
    format_clause,
    format_interval,
    format_number,
    format_series,
    join_sentences,
)
from ppl_compare.scores.ranking import ALPHA
from ppl_compare.scores.registry import SCORES
from ppl_compare.studies.scoring import SCORED_STATUSES, get_rowwise
from ppl_compare.studies.store import Run

EXTRAPOLATION_ERROR = "extrapolation_uncertainty_error"
RATIO_MARGINS = {"uncertainty": 1.1, "risk": 1.05}  # a ratio nearer to 1 than this is not reported
RIGHT_SIZE_FACTOR, FAR_FACTOR = 1.25, 1.5
STRONG_CORRELATION = 0.5  # a follows_risk whose interval reaches this is unresolved
MIN_FIFTH_ROWS = 4
NO_INTERVAL = "One test row gives no interval."


def has_fidelity_baseline(run: Run) -> bool:
    return run.record["reference"]["status"] in SCORED_STATUSES


def get_ranked_methods(run: Run) -> pd.DataFrame:
    """The scores of all methods but the references, by label."""
    return run.scores[~run.scores["method"].map(is_reference).astype(bool)].set_index("method")


def get_same_model_methods(run: Run) -> pd.DataFrame:
    """`get_ranked_methods` without those that fit another model, whose distance is no error of inference."""
    scores = get_ranked_methods(run)
    return scores[~scores["is_other_model"].astype(bool)] if "is_other_model" in scores else scores


def _describe_convergence(scores: pd.DataFrame, label: str) -> str:
    is_unconverged = scores["converged"].isin([False])[label]
    return f"Note that {label} is not shown to have converged." if is_unconverged else ""


def _describe_uncertainty(run: Run, name: str, subject: str, rows: str) -> Iterator[Finding]:
    """The ranking by the score `name`. `subject` opens the title, and `rows` says where it is measured."""
    scores = get_ranked_methods(run)
    ranks = ranking.extract_ranking(scores, name)
    infinite = list(ranks.index[np.isinf(ranks["gap"])])
    no_uncertainty = (
        infinite and f"{format_clause(infinite, 'reports', 'report')} no uncertainty at some or all {rows}."
    )
    if len(infinite) == len(ranks):
        if infinite:
            yield Finding(
                "warning", f"{subject}, only the reference will do.", join_sentences(no_uncertainty)
            )
        return
    if not ranking.get_labels(ranks, "best", "leads"):
        yield Finding("note", f"{subject}, this run cannot rank the methods.", NO_INTERVAL)
        return
    leader = ranks.index[0]
    best, is_alone, is_resolved = scores.loc[leader], len(ranks) == 1, not ranking.get_labels(ranks, "leads")
    error, low, floor = best[name], best[f"{name}_low"], best[f"{name}_floor"]
    is_far = low > floor + np.log(FAR_FACTOR)
    title = f"{leader} is the only method scored" if is_alone else ranking.describe_leaders(ranks)
    if is_far:
        title += (
            ", but far from the reference" if is_resolved else f", and {leader} is far from the reference"
        )
    yield Finding(
        "warning" if is_far else "good" if is_resolved and not is_alone else "note",
        f"{subject}, {title}.",
        join_sentences(
            f"The {'' if is_alone else 'lowest '}{name} is that of {leader}, "
            f"{format_number(error, 2)} ({format_interval(best, name, 2)}): "
            f"it is typically off by a factor of {format_number(np.exp(error), 2)}.",
            ranking.describe_gaps(ranks.drop(infinite), f"{SCORES[name].margin:g}", 2),
            f"An exact sampler with its {format_count(int(best['draws']), 'draw')} "
            f"would score {format_number(floor, 2)}"
            + (", so this score cannot tell it from one." if low <= floor else "."),
            _describe_convergence(scores, leader),
            no_uncertainty,
        ),
    )


def _describe_extrapolation_failures(run: Run) -> Iterator[Finding]:
    scores = get_ranked_methods(run)
    errors = {
        label: (row["uncertainty_error"], row[EXTRAPOLATION_ERROR])
        for label, row in scores.iterrows()
        if row["is_best_uncertainty"] and row.get(f"{EXTRAPOLATION_ERROR}_verdict") == "behind"
    }
    if errors:
        title = f"{format_clause(errors, 'does', 'do')} well at the test rows, but not away from the data."
        items = (f"from {near:.2f} to {far:.2f} for {label}" for label, (near, far) in errors.items())
        yield Finding("warning", title, f"The error in uncertainty goes {format_series(items)}.")


def _describe_flat_uncertainty(run: Run) -> Iterator[Finding]:
    """Compare each method's uncertainty on the reference's most and least uncertain fifths of the rows."""
    reference = get_rowwise(run.rows(run.record["reference"]["label"])).uncertainty
    fifths = np.array_split(np.argsort(reference), 5)
    if len(fifths[-1]) < MIN_FIFTH_ROWS:
        return

    def compute_log_rise(uncertainty: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            return float(np.log(np.median(uncertainty[fifths[-1]]) / np.median(uncertainty[fifths[0]])))

    expected, items = compute_log_rise(reference), {}
    for label, row in get_same_model_methods(run).iterrows():
        rise = compute_log_rise(get_rowwise(run.rows(label)).uncertainty)
        # The log of an sd of n draws has a variance of 1 / 2n, and a rise is the difference of two.
        standard_error = row["effective_draws"] ** -0.5
        if np.isfinite([rise, expected]).all() and expected - rise > max(
            expected / 2, np.log(FAR_FACTOR), 2.5 * standard_error
        ):
            has_right_size = 1 / RIGHT_SIZE_FACTOR < row["uncertainty_ratio"] < RIGHT_SIZE_FACTOR
            items[label] = (
                f"{np.exp(rise):.2g}× for {label}" + " (although its typical size is right)" * has_right_size
            )
    if items:
        yield Finding(
            "warning",
            f"The uncertainty of {format_series(items)} is too flat to show which rows are unfamiliar.",
            "From the fifth of the test rows where the reference is surest to the fifth where it is least "
            f"sure, uncertainty changes by {np.exp(expected):.2g}× for the reference, and by "
            f"{format_series(items.values())}.",
        )


def _describe_prediction(run: Run) -> Finding:
    scores, row_count = get_ranked_methods(run), len(run.dataset.test.y)
    ranks, values = ranking.extract_ranking(scores, "log_likelihood"), run.scores.set_index("method")
    reference = run.record["reference"]["label"]
    baseline = (
        reference and f"The reference scores {format_number(values.at[reference, 'log_likelihood'], 3)}."
    )
    if scores.empty:
        return Finding("note", "For prediction, there is no method besides the reference.", baseline)
    if not ranking.get_labels(ranks, "best", "leads"):
        reason = NO_INTERVAL if row_count < 2 else "No method has a finite log-likelihood."
        return Finding("note", "For prediction, this run cannot rank the methods.", reason)
    leader, is_alone = ranks.index[0], len(scores) == 1
    title = f"{leader} is the only method scored" if is_alone else ranking.describe_leaders(ranks)
    return Finding(
        "note" if is_alone or ranking.get_labels(ranks, "leads") else "good",
        f"For prediction, {title}.",
        join_sentences(
            f"The {'' if is_alone else 'highest '}held-out log-likelihood is that of {leader}, "
            f"{format_number(scores.at[leader, 'log_likelihood'], 3)} "
            f"a row on {format_count(row_count, 'test row')}.",
            ranking.describe_gaps(ranks, f"{SCORES['log_likelihood'].margin:g} nats", 3),
            _describe_convergence(scores, leader),
            baseline,
        ),
    )


def _describe_copies(run: Run) -> Iterator[Finding]:
    for labels in get_ranked_methods(run).groupby("configuration", sort=False).groups.values():
        if len(labels) > 1:
            body = "Their scores differ only by chance, so a gap of that size between others means little."
            yield Finding("note", f"{format_series(labels)} are copies of one method.", body)


def _get_simultaneous_bounds(scores: pd.DataFrame, name: str) -> tuple[pd.Series, pd.Series]:
    """The 95% intervals of a score, widened by Bonferroni to hold for all the methods together."""
    value = scores[name]
    half_width = np.maximum(scores[f"{name}_high"] - value, value - scores[f"{name}_low"])
    half_width *= ndtri(ALPHA / 2 / len(scores)) / ndtri(ALPHA / 2)
    return value - half_width, value + half_width


def _find_size_errors(scores: pd.DataFrame, part: str) -> tuple[list[str], list[str]]:
    """The methods with too little of a part, and those with too much: beyond the margin and the interval."""
    value, floor = scores[f"{part}_ratio"], scores[f"{part}_ratio_floor"]
    low, high = _get_simultaneous_bounds(scores, f"{part}_ratio")
    high = value * np.exp(np.minimum(high / value - 1, 50))  # the error of a ratio is symmetric in its log
    is_low = (value < 1 / RATIO_MARGINS[part]) & (high < np.minimum(floor, 1)) & (value > 0)
    is_high = (value > RATIO_MARGINS[part]) & (low > np.maximum(floor, 1))
    return list(scores.index[is_low]), list(scores.index[is_high])


def _find_swapped_parts(run: Run, side: int) -> list[str]:
    """The methods with too little (0) or too much (1) uncertainty, whose own risk errs the other way."""
    uncertainty, risk = (_find_size_errors(get_same_model_methods(run), part) for part in RATIO_MARGINS)
    labels = [label for label in uncertainty[side] if label in risk[1 - side]]
    return [label for label in labels if run.info(label)["details"].get("noise") not in ("pilot", "given")]


def _compute_noisy_row_ratio(run: Run, label: str) -> float:
    """The median ratio of a method's uncertainty to the reference's, on the noisiest third of the rows."""
    method, reference = (get_rowwise(run.rows(name)) for name in (label, run.record["reference"]["label"]))
    is_noisy = (reference.risk >= np.quantile(reference.risk, 2 / 3)) & (reference.uncertainty > 0)
    ratios = method.uncertainty[is_noisy] / reference.uncertainty[is_noisy]
    return float(np.median(ratios)) if len(ratios) else np.nan


def _describe_risk_as_uncertainty(run: Run) -> Finding:
    """A rank correlation has no scale, so the claim also needs excess uncertainty at high risk."""
    scores = get_same_model_methods(run)
    value, floor = scores["follows_risk"], scores["follows_risk_floor"]
    low, high = _get_simultaneous_bounds(scores, "follows_risk")
    # An interval of no width means that resampling left the correlation undefined.
    follows_risk = (low > floor.fillna(0).clip(lower=0)) & (low < high)
    ratios = pd.Series({label: _compute_noisy_row_ratio(run, label) for label in scores.index})
    has_excess, swapped = ratios > RATIO_MARGINS["uncertainty"], _find_swapped_parts(run, 1)
    is_unresolved = ~follows_risk & has_excess & (high > STRONG_CORRELATION)

    def list_evidence(selected: pd.Series) -> str:
        return format_series(
            f"{label} (follows_risk {format_number(value[label], 2)}, ratio {ratios[label]:.2g}×)"
            for label in scores.index[selected]
        )

    risk = get_rowwise(run.rows(run.record["reference"]["label"])).risk
    body = join_sentences(
        (follows_risk & has_excess).any()
        and "With the reference's uncertainty held fixed, uncertainty rises with its risk, and exceeds the "
        f"reference's on the noisiest third of the rows, for {list_evidence(follows_risk & has_excess)}.",
        swapped
        and f"{format_clause(swapped, 'has', 'have')} too much uncertainty together with too little risk.",
        (follows_risk & ~has_excess).any()
        and "Uncertainty rises with risk, but is not in excess on the noisiest third of the rows, for "
        f"{list_evidence(follows_risk & ~has_excess)}.",
        is_unresolved.any()
        and f"The interval of follows_risk is too wide to clear {list_evidence(is_unresolved)}.",
        len(risk) > 1
        and risk.min() == risk.max()
        and "The model's risk is the same at every test row, so follows_risk is undefined. "
        "Try --noise input, or the probe command.",
    )
    if labels := [label for label in scores.index if (follows_risk & has_excess)[label] or label in swapped]:
        return Finding("warning", f"{format_clause(labels, 'reports', 'report')} noise as doubt.", body)
    if (value.notna() & ~is_unresolved).any():
        return Finding("note", "No method is shown to report noise as doubt.", body)
    return Finding("note", "This run cannot tell whether any method reports noise as doubt.", body)


def _describe_size_errors(run: Run) -> Iterator[Finding]:
    scores, parts = get_same_model_methods(run), []
    for part in RATIO_MARGINS:
        for word, labels in zip(("little", "much"), _find_size_errors(scores, part), strict=True):
            if ratios := [f"{label} ({scores.at[label, f'{part}_ratio']:.3g}×)" for label in labels]:
                parts.append(f"Too {word} {part}: {format_series(ratios)}.")
    if swapped := _find_swapped_parts(run, 0):
        parts.append(f"So {format_clause(swapped, 'reports', 'report')} doubt as noise.")
    if parts:
        yield Finding("note", "Sizes against the reference, as median ratios.", join_sentences(*parts))


def describe_rankings(run: Run) -> Iterator[Finding]:
    yield from _describe_uncertainty(run, "uncertainty_error", "For uncertainty", "test rows")
    yield from _describe_uncertainty(run, EXTRAPOLATION_ERROR, "Away from the data", "of those rows")
    yield _describe_prediction(run)
    yield from _describe_copies(run)


def describe_fidelity_errors(run: Run) -> Iterator[Finding]:
    if has_fidelity_baseline(run) and len(get_same_model_methods(run)):
        yield from _describe_extrapolation_failures(run)
        yield from _describe_flat_uncertainty(run)
        yield _describe_risk_as_uncertainty(run)
        yield from _describe_size_errors(run)
