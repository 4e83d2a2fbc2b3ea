"""The predictive distribution at new rows, integrated over the values that blank cells could have."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ppl_compare import progress
from ppl_compare.backend.device import get_cpu_count
from ppl_compare.data.imputation import IMPUTATION_COUNT, Imputer, find_marked_inputs
from ppl_compare.inference.base import ROWS, Fit, get_chunk_size, get_output_count
from ppl_compare.scores import held_out
from ppl_compare.scores.mixture import Mixture
from ppl_compare.scores.parts import Parts
from ppl_compare.studies.problem import Problem

IMPUTED_CHUNK_ROWS = ROWS // IMPUTATION_COUNT * 3
MAX_COMPONENTS = 4096  # pairs of a draw and an imputation in one mixture
MAX_THREADS = 4


@dataclass(frozen=True)
class Predictive:
    """The distribution of y at some rows: `mixture`, scaled about its mean to raise its risk."""

    mixture: Mixture
    parts: Parts  # differs from `mixture.parts` at imputed rows
    minimum_risk: np.ndarray | None = None  # (rows,)

    @cached_property
    def risk(self) -> np.ndarray:
        return self.parts.risk if self.minimum_risk is None else np.fmax(self.parts.risk, self.minimum_risk)

    @cached_property
    def scale_factor(self) -> np.ndarray:
        """The total sd with `risk` over that of `mixture`, (rows,)."""
        with np.errstate(invalid="ignore"):
            sd, mixture_sd = (np.hypot(self.parts.uncertainty, risk) for risk in (self.risk, self.parts.risk))
            return np.where(np.isfinite(sd) & (sd > mixture_sd), sd / mixture_sd, 1.0)

    def _rescale(self, values: np.ndarray | float, factor: np.ndarray) -> np.ndarray:
        """Rows with a `factor` of 1 keep their exact value, which matters for a discrete target."""
        with np.errstate(invalid="ignore"):  # the mean can be infinite
            return np.where(factor == 1, values, self.parts.mean + factor * (values - self.parts.mean))

    def compute_columns(self, classes: tuple[str, ...] | None, level: float | None) -> dict[str, np.ndarray]:
        """The columns of `predictions.csv`, with a central interval of probability `level` if it is given."""
        columns, parts = held_out.predictions(self.mixture, classes), self.parts
        if classes:
            probabilities = dict(zip(columns, parts.mean.T, strict=False))
            return columns | probabilities | {"uncertainty": parts.uncertainty, "risk": parts.risk}
        if level is not None:
            columns["lower"], columns["upper"] = self.mixture.quantiles((1 - level) / 2, (1 + level) / 2)
        columns |= {name: self._rescale(columns[name], self.scale_factor) for name in ("lower", "upper")}
        return columns | {"mean": parts.mean, "uncertainty_sd": parts.uncertainty, "risk_sd": self.risk}

    def compute_tail_probabilities(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """P(y < threshold) and P(y > threshold), each (rows,)."""
        bounds = self.mixture.cdf_bounds(self._rescale(threshold, 1 / self.scale_factor))
        below, at_or_below = np.clip(bounds, 0, 1)
        return below, 1 - at_or_below

    def compute_log_density(self, y: np.ndarray) -> np.ndarray:
        is_scaled = self.minimum_risk is not None
        densities = self.mixture.log_densities(self._rescale(y, 1 / self.scale_factor) if is_scaled else y)
        return logsumexp(densities, 0) - np.log(len(densities) * self.scale_factor)


type Summarize = Callable[[Predictive, np.ndarray], dict[str, np.ndarray]]  # also takes the row indices


def _split_imputations(array: np.ndarray, row_count: int) -> np.ndarray:
    """(draws, rows * imputations or 1, ...) as (draws, rows, imputations, ...)."""
    draw_count, _, *outputs = array.shape
    full = np.broadcast_to(array, (draw_count, row_count * IMPUTATION_COUNT, *outputs))
    return full.reshape(draw_count, row_count, IMPUTATION_COUNT, *outputs)


def _marginalize_imputations(mixture: Mixture, row_count: int) -> Predictive:
    f = _split_imputations(mixture.parts.f, row_count)
    # Every draw occurs equally often, and so does every imputation.
    repeat_count = int(np.clip(MAX_COMPONENTS // len(f), 1, IMPUTATION_COUNT))
    pairs = np.arange(len(f) * repeat_count)
    observation = jax.tree.map(
        lambda a: _split_imputations(a, row_count)[pairs // repeat_count, :, pairs % IMPUTATION_COUNT],
        mixture.seen,
    )
    variance = mixture.parts.variance
    if variance is not None:  # more training rows would not reveal a blank cell, so its spread is risk
        variance = _split_imputations(variance, row_count).mean(2) + f.var(2)
    return Predictive(replace(mixture, seen=observation), Parts(f.mean(2), variance))


def _summarize_chunks(
    problem: Problem, fit: Fit, x: np.ndarray, is_imputed: np.ndarray, summarize: Summarize
) -> pd.DataFrame:
    has_blank = is_imputed.any(1)
    imputer = Imputer(problem.dataset.encoder, problem.dataset.train)
    chunk_size = get_chunk_size(fit.shape[0] * fit.shape[1] * get_output_count(fit.model))
    groups = (np.flatnonzero(~has_blank), chunk_size), (np.flatnonzero(has_blank), IMPUTED_CHUNK_ROWS)
    chunks = [rows[start : start + size] for rows, size in groups for start in range(0, len(rows), size)]

    def summarize_chunk(rows: np.ndarray) -> pd.DataFrame:
        if has_blank[rows[0]]:
            imputed = np.vstack(list(map(imputer.impute, x[rows], is_imputed[rows], strict=True)))
            predictive = _marginalize_imputations(problem.mixture(fit, imputed), len(rows))
        else:
            mixture = problem.mixture(fit, x[rows])
            predictive = Predictive(mixture, mixture.parts)
        return pd.DataFrame(summarize(predictive, rows), rows)

    tables, thread_count = [], min(get_cpu_count(), MAX_THREADS)
    with progress.create_bar(len(x), "rows") as bar, ThreadPoolExecutor(thread_count) as pool:
        for table in pool.map(summarize_chunk, chunks):
            tables.append(table)
            bar.update(len(table))
    return pd.concat(tables).sort_index()


def summarize_predictive(
    problem: Problem, fit: Fit, x: np.ndarray, is_blank: np.ndarray, summarize: Summarize
) -> pd.DataFrame:
    """The columns that `summarize` computes at `x`, where `is_blank` marks the inputs that are unknown.

    For an input that was blank in training, the fit has learned what a blank implies. Imputing it would
    shift the mean a second time, so its imputations only set a minimum for the risk. Scaling would move a
    discrete or bounded target off its support, so for those the input is imputed like any other.
    """
    family, marked = problem.model.family, find_marked_inputs(problem.dataset.encoder)
    is_imputed, rows = is_blank.copy(), np.flatnonzero(is_blank[:, marked].any(1))
    if family.is_continuous or family.is_categorical:
        is_imputed[:, marked] = False
    if not (family.is_continuous and len(rows)):
        return _summarize_chunks(problem, fit, x, is_imputed, summarize)
    unmarked_x, minimum_risk = x[rows], np.zeros(len(x))
    unmarked_x[:, marked + 1] = 0
    minimum_risk[rows] = _summarize_chunks(
        problem, fit, unmarked_x, is_blank[rows], lambda predictive, _: {"risk": predictive.risk}
    )["risk"]

    def summarize_scaled(predictive: Predictive, rows: np.ndarray) -> dict[str, np.ndarray]:
        return summarize(replace(predictive, minimum_risk=minimum_risk[rows]), rows)

    return _summarize_chunks(problem, fit, x, is_imputed, summarize_scaled)
