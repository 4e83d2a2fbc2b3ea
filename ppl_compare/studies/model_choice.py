"""Choose the built-in network's likelihood and noise form on the training rows."""

from dataclasses import replace
from typing import TypedDict

import numpy as np
from threadpoolctl import threadpool_limits

from ppl_compare.data.dataset import Dataset
from ppl_compare.models.likelihoods import MULTI_TARGET_LIKELIHOODS, find_unsupported_reason, is_whole
from ppl_compare.models.options import NOISE_FORMS, WITHOUT_NOISE, ModelOptions
from ppl_compare.studies.surrogate import find_distinct_rows
from ppl_compare.studies.trial import Trial

MIN_ROWS, MAX_ROWS = 30, 1000
MAX_CHOSEN_GRADES = 12
MIN_ZERO_FRACTION = 0.05
MIN_TOTAL_GAIN, MIN_ROW_GAIN = 7.0, 0.02  # nats that make evidence clear: in all, and for each row
MIN_RELATIVE_GAIN = 0.2

type Candidate = tuple[str, str]  # a likelihood and a noise form


class CandidateRecord(TypedDict):
    options: str
    gain: float  # nats a row over the simplest candidate
    se: float


class Choice(TypedDict):
    """The evidence for a choice, as run.json stores it."""

    message: str
    options: str
    candidates: list[CandidateRecord]


def _format_options(candidate: Candidate) -> str:
    likelihood, noise = candidate
    return f"--likelihood {likelihood} --noise {noise}"


def is_coarse(y: np.ndarray) -> bool:
    """Whether `y` holds whole numbers that repeat so often that a density could collapse onto them."""
    counts = np.unique(y, return_counts=True)[1]
    is_repeated = len(counts) <= len(y) / 5 and (
        len(counts) <= MAX_CHOSEN_GRADES or counts.max() >= len(y) / 10
    )
    return bool(is_whole(y) and is_repeated)


def _list_candidates(likelihood: str | None, y: np.ndarray, all_y: np.ndarray) -> list[Candidate]:
    """The candidates that apply, simplest first. `all_y` includes the test rows, and gives the support."""
    if y.ndim == 2:  # one choice serves all targets
        forms = NOISE_FORMS[: 1 if any(map(is_coarse, y.T)) else 2]
        names = [name for name in MULTI_TARGET_LIKELIHOODS if likelihood in (None, name)]
        return [(name, noise) for noise in forms for name in names]
    densities = ["normal", "student-t", "lognormal"]
    discrete = ["poisson", "negative-binomial"]
    if len(np.unique(all_y)) <= min(MAX_CHOSEN_GRADES, len(y) / 5):
        discrete.append("ordinal")
    if min(np.sum(y == 0), np.sum(y > 0)) >= max(MIN_ZERO_FRACTION * len(y), 5):
        discrete.append("hurdle")
    names = [*discrete, *densities] if is_coarse(y) else ["poisson", *densities, *discrete[1:]]
    names = (
        [likelihood] if likelihood else [name for name in names if not find_unsupported_reason(name, all_y)]
    )
    # Noise that varies lets a density collapse onto repeated values.
    can_vary = [] if is_coarse(y) else densities + ["hurdle"] * (not is_whole(all_y))
    candidates = [(name, "constant") for name in names]
    return candidates + [(name, "input") for name in names if name in can_vary]


def _select_candidate(scores: dict[Candidate, np.ndarray]) -> Choice:
    """The simplest candidate that the best does not clearly outscore."""
    totals = {candidate: values.sum() for candidate, values in scores.items()}
    simplest, best = next(iter(scores)), max(totals, key=totals.__getitem__)
    row_count = len(scores[simplest])
    baseline = ("normal", "constant") if ("normal", "constant") in scores else simplest

    def get_threshold(candidate: Candidate) -> float:
        # Errors in the estimated noise level look like heavy tails, in proportion to how much it varies.
        gain = totals[candidate] - totals.get((candidate[0], "constant"), np.inf)
        return max(MIN_TOTAL_GAIN, MIN_ROW_GAIN * row_count, MIN_RELATIVE_GAIN * gain)

    chosen = next(item for item, total in totals.items() if totals[best] - total < get_threshold(item))
    threshold = get_threshold(chosen)
    records: dict[Candidate, CandidateRecord] = {
        candidate: {
            "options": _format_options(candidate),
            "gain": round(float((values - scores[baseline]).mean()), 4),
            "se": round(float((values - scores[baseline]).std() / row_count**0.5), 4),
        }
        for candidate, values in scores.items()
    }
    message = f"Cross-validation on {row_count:,} training rows chose {_format_options(chosen)}. "
    if chosen != baseline:
        gain, error = records[chosen]["gain"], records[chosen]["se"]
        message += (
            f"Against {baseline[0]} with constant noise it gains {gain:+z.3f} ± {error:.3f} nats a row. "
        )
    message += f"It is the simplest candidate within {threshold / row_count:.3f} nats a row of the best."
    return {"message": message, "options": _format_options(chosen), "candidates": list(records.values())}


def choose_model(dataset: Dataset, options: ModelOptions) -> tuple[ModelOptions, Choice | None]:
    """`options` with what the user left open, and the evidence. Giving `noise` skips the trial."""
    train = dataset.train
    if options.model or dataset.encoder.classes or options.noise or options.likelihood in WITHOUT_NOISE:
        return options, None
    all_y = np.concatenate([train.y, dataset.test.y])
    rows = np.random.default_rng(0).permutation(find_distinct_rows(train.x, train.y))[:MAX_ROWS]
    x, y = train.x[rows], train.y[rows]
    if (
        len(rows) < MIN_ROWS
        or not np.ptp(y, axis=0).all()
        or find_unsupported_reason(options.likelihood or "normal", all_y)
    ):
        return options, None
    if len(candidates := _list_candidates(options.likelihood, y, all_y)) <= 1:
        return options, None
    trials = [Trial.create(x, column) for column in y.reshape(len(y), -1).T.copy()]
    with threadpool_limits(1):  # the result must not depend on the number of cores
        choice = _select_candidate(
            {item: np.sum([trial.score(*item) for trial in trials], 0) for item in candidates}
        )
    likelihood, noise = next(item for item in candidates if _format_options(item) == choice["options"])
    return replace(options, likelihood=likelihood, noise=noise), choice
