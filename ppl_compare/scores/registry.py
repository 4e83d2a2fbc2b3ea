"""One record per score, with its formula. Tables, rankings and reports read their scores from here.

A formula's parameter names say what it needs, and it applies wherever all of them are available:

| Group | Inputs |
| held_out | The columns of a fit's `test_rows`, such as `y`, `mean` and `log_likelihood`; `probabilities`; |
|          | `batch_log_likelihood`; on a built-in curve, `true_mean`, `true_sd`, `f_interval` and `f_risk` |
| the rest | `method` and `reference`, each a `RowSummary`; for classes, `probabilities` and |
|          | `reference_probabilities`; `method_summary`, `reference_summary` and the `rows` to compare |
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np
from scipy import stats

from ppl_compare.scores.summaries import RowSummary, Summary

Group = Literal["parts", "fidelity", "extrapolation", "held_out", "user"]
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Score:
    name: str
    group: Group  # "held_out" needs test targets; the other built-in groups need a reference
    direction: Literal["lower", "higher", "target"] | None  # "target": nearer to `optimal_value` is better
    optimal_value: float | None  # None if it depends on the data
    unit: Literal["none", "target", "nats", "reference sd"]
    description: str
    function: Callable[..., float] | None = field(default=None, compare=False)
    bounds: tuple[float, float] = (0, math.inf)
    # For the interval. "draws" resamples the method's draws, the reference's and the rows together.
    resampling_unit: Literal["draws", "rows", "batches"] = "draws"
    # Only for a score that methods are ranked by:
    purpose: str | None = None  # the suffix of its `is_best_` column
    margin: float = 0.0  # the equivalence margin, in the score's unit

    @property
    def loss_sign(self) -> int:
        """The factor that turns the score into a loss."""
        return -1 if self.direction == "higher" else 1

    @property
    def needs(self) -> tuple[str, ...]:
        code = self.function and self.function.__code__
        return code.co_varnames[: code.co_argcount] if code else ()

    def compute(self, inputs: Mapping[str, object]) -> float:
        assert self.function, f"{self.name} was read from a stored run, without its code"
        with np.errstate(all="ignore"):
            return float(self.function(*(inputs[name] for name in self.needs)))


def _compute_uncertainty_ratio(method: RowSummary, reference: RowSummary) -> float:
    return np.median(method.uncertainty / reference.uncertainty)


def _compute_uncertainty_error(method: RowSummary, reference: RowSummary) -> float:
    return np.abs(np.log(method.uncertainty / reference.uncertainty)).mean()


def _compute_mean_error(method: RowSummary, reference: RowSummary) -> float:
    return np.sqrt(np.mean(((method.mean - reference.mean) ** 2).sum(1) / reference.sd**2))


def _compute_wasserstein(method_summary: Summary, reference_summary: Summary, rows: np.ndarray) -> float:
    method, reference = method_summary, reference_summary
    shift = (method.rowwise.mean - reference.rowwise.mean)[: len(method.quantiles), :, None].astype("f")
    distances = np.linalg.norm(np.abs(method.quantiles - reference.quantiles + shift).mean(-1), axis=-1)
    rows = rows[(rows < len(distances)) & (reference.rowwise.sd[rows] > 0)]
    return np.mean(distances[rows] / reference.rowwise.sd[rows]) if len(rows) else np.nan


def _compute_joint_error(method_summary: Summary, reference_summary: Summary) -> float:
    expected = reference_summary.correlations
    differences = (method_summary.correlations - expected)[np.isfinite(expected)]
    return np.sqrt(np.mean(differences**2)) if len(differences) else np.nan


def _compute_partial_rank_correlation(a: np.ndarray, b: np.ndarray, given: np.ndarray) -> float:
    """Undefined where `a` or `b` is constant, or is determined by `given`."""
    ranks = stats.rankdata([a, b, given], axis=1)
    a, b, given = ranks - ranks.mean(1, keepdims=True)
    if given.any():
        a, b = (v - given * (v @ given) / (given @ given) for v in (a, b))
    norm = np.linalg.norm(a) * np.linalg.norm(b)
    return a @ b / norm if norm > 1e-6 else np.nan


def _compute_calibration_error(probabilities: np.ndarray, y: np.ndarray) -> float:
    confidence, is_correct = probabilities.max(1), probabilities.argmax(1) == y
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return np.abs(np.bincount(bins, is_correct - confidence)).sum() / len(bins)


_REAL, _FRACTION, _CORRELATION = (-math.inf, math.inf), (0, 1), (-1, 1)
_RowScore = partial(Score, resampling_unit="rows")
# fmt: off
SCORES = {score.name: score for score in (
    Score("uncertainty_ratio", "parts", "target", 1, "none", "median ratio to the reference's uncertainty",
          _compute_uncertainty_ratio),
    Score("uncertainty_error", "parts", "lower", 0, "none", "mean absolute log of that ratio",
          _compute_uncertainty_error, purpose="uncertainty", margin=0.1),
    Score("risk_ratio", "parts", "target", 1, "none", "median ratio to the reference's risk",
          lambda method, reference: np.median(method.risk / reference.risk)),
    Score("risk_error", "parts", "lower", 0, "none", "mean absolute log of that ratio",
          lambda method, reference: np.abs(np.log(method.risk / reference.risk)).mean()),
    Score("mean_error", "fidelity", "lower", 0, "reference sd", "RMS difference of the means",
          _compute_mean_error),
    Score("wasserstein", "fidelity", "lower", 0, "reference sd", "mean 1-Wasserstein distance of the draws",
          _compute_wasserstein),
    Score("joint_error", "fidelity", "lower", 0, "none", "RMS difference of the correlations between rows",
          _compute_joint_error),
    Score("follows_uncertainty", "fidelity", "higher", 1, "none",
          "partial rank correlation of uncertainty with the reference's",
          lambda method, reference: _compute_partial_rank_correlation(
              method.uncertainty, reference.uncertainty, reference.risk), _CORRELATION),
    Score("follows_risk", "fidelity", "target", 0, "none",
          "partial rank correlation of uncertainty with the reference's risk",
          lambda method, reference: _compute_partial_rank_correlation(
              method.uncertainty, reference.risk, reference.uncertainty), _CORRELATION),
    Score("agreement", "fidelity", "higher", 1, "none", "share of rows with the same top class",
          lambda probabilities, reference_probabilities: np.mean(
              probabilities.argmax(1) == reference_probabilities.argmax(1)), _FRACTION),
    Score("total_variation", "fidelity", "lower", 0, "none", "half the L1 distance of probabilities",
          lambda probabilities, reference_probabilities: np.abs(
              probabilities - reference_probabilities).sum(1).mean() / 2, _FRACTION),
    Score("extrapolation_uncertainty_ratio", "extrapolation", "target", 1, "none",
          "uncertainty_ratio between and beyond the training rows", _compute_uncertainty_ratio),
    Score("extrapolation_uncertainty_error", "extrapolation", "lower", 0, "none",
          "uncertainty_error between and beyond the training rows", _compute_uncertainty_error,
          purpose="extrapolation", margin=0.1),
    Score("extrapolation_mean_error", "extrapolation", "lower", 0, "reference sd",
          "mean_error between and beyond the training rows", _compute_mean_error),
    _RowScore("log_likelihood", "held_out", "higher", None, "nats", "mean log predictive density",
              lambda log_likelihood: log_likelihood.mean(), _REAL, purpose="prediction", margin=0.05),
    _RowScore("rmse", "held_out", "lower", None, "target", "RMS error of the mean",
              lambda y, mean: np.sqrt(np.mean((y - mean) ** 2))),
    _RowScore("crps", "held_out", "lower", None, "target", "continuous ranked probability score",
              lambda crps: crps.mean()),
    _RowScore("coverage_90", "held_out", "target", 0.9, "none", "share of targets in the central 90%",
              lambda y, lower, upper: np.mean((lower <= y) & (y <= upper)), _FRACTION),
    _RowScore("accuracy", "held_out", "higher", None, "none", "share of correct top classes",
              lambda probabilities, y: np.mean(probabilities.argmax(1) == y), _FRACTION),
    _RowScore("brier", "held_out", "lower", None, "none", "squared error of the probabilities",
              lambda probabilities, y: np.mean(
                  ((probabilities - (y[:, None] == np.arange(probabilities.shape[1]))) ** 2).sum(1)), (0, 2)),
    _RowScore("ece", "held_out", "lower", 0, "none", "expected calibration error",
              _compute_calibration_error, _FRACTION),
    Score("joint_log_likelihood", "held_out", "higher", None, "nats",
          "joint log density of ten neighbouring rows",
          lambda batch_log_likelihood: batch_log_likelihood.mean(), _REAL, resampling_unit="batches"),
    _RowScore("truth_coverage_90", "held_out", "target", 0.9, "none", "coverage of the true function",
              lambda true_mean, f_interval: np.mean(
                  (f_interval[:, 0] <= true_mean) & (true_mean <= f_interval[:, 1])), _FRACTION),
    _RowScore("truth_noise_error", "held_out", "lower", 0, "none", "mean absolute log error of the risk",
              lambda true_sd, f_risk: np.abs(np.log(f_risk / true_sd)).mean()),
)}
# fmt: on
RANKED_SCORES = tuple(score for score in SCORES.values() if score.purpose)


def get_score_names(*groups: Group) -> list[str]:
    return [score.name for score in SCORES.values() if score.group in groups]


def find_applicable_scores(inputs: Mapping[str, object], *groups: Group) -> list[Score]:
    return [score for score in SCORES.values() if score.group in groups and inputs.keys() >= set(score.needs)]
