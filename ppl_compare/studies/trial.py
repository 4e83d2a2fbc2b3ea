"""Each candidate likelihood's held-out log score at each training row.

A candidate's mean and noise follow cross-validated predictions of a surrogate. Only two to four constants,
or an ordinal's cutpoints, are fitted on all rows, and each costs one nat (AIC). The score is the log
probability of the interval to which y was rounded, so that densities and masses are comparable.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

from ppl_compare.models.likelihoods import is_whole
from ppl_compare.studies.surrogate import LeaveOneOutFit, predict_left_out, predict_out_of_fold, standardize

MIN_LOG_SCORE = -200.0


def _maximize_scores(compute_scores: Callable[[np.ndarray], np.ndarray], start: list[float]) -> np.ndarray:
    """The rows' log scores at the best parameters, less the rows' share of one nat for each parameter."""

    def compute_finite_scores(parameters: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.fmax(np.minimum(compute_scores(parameters), 0), MIN_LOG_SCORE)

    result = optimize.minimize(
        lambda parameters: -compute_finite_scores(parameters).mean(),
        start,
        method="L-BFGS-B",
        bounds=[(value - 12, value + 12) for value in start],
        options={"ftol": 1e-6, "maxiter": 40},
    )
    scores = compute_finite_scores(result.x)
    return scores - len(start) / len(scores)


def _compute_log_mass(z: np.ndarray, half_width: np.ndarray, df: float | None) -> np.ndarray:
    """The log probability of z ± half_width under a standard normal, or a Student-t with `df`."""
    if df is None:
        log_density = -(z**2 + np.log(2 * np.pi)) / 2
    else:
        log_density = -special.betaln(0.5, df / 2) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(z**2 / df)
    if half_width.max() < 0.1:
        return log_density + np.log(2 * half_width)
    ends = np.array([half_width, -half_width]) - np.abs(z)
    upper, lower = special.ndtr(ends) if df is None else special.stdtr(df, ends)
    return np.log(upper - lower)


@dataclass(frozen=True)
class Trial:
    x: np.ndarray  # (rows, inputs), in random order
    y: np.ndarray  # (rows,)
    half_width: np.ndarray  # (rows,): half the rounding interval of y

    @classmethod
    def create(cls, x: np.ndarray, y: np.ndarray) -> Trial:
        resolution = 1.0 if is_whole(y) else np.diff(np.unique(y)).min()
        return cls(x, y, np.full(len(y), resolution / 2))

    @cached_property
    def fit(self) -> LeaveOneOutFit:
        return predict_left_out(self.x, self.y)

    @cached_property
    def residuals(self) -> np.ndarray:
        return (self.y - self.fit.mean) / self.fit.inflation

    @cached_property
    def log_noise(self) -> np.ndarray:
        """A cross-validated prediction of the log of the noise's sd, up to a shift and a factor."""
        sizes = np.abs(self.residuals)
        median_size = float(np.median(sizes))
        log_sizes = np.log(sizes + (0.2 * median_size + 1e-300))
        # Where the function is flat, the rank of a leave-one-out mean reveals the row's own residual.
        jittered_mean = np.random.default_rng(0x5EED).normal(self.fit.mean, 0.5 * median_size)
        return predict_out_of_fold(np.column_stack([self.x, jittered_mean]), log_sizes)

    @cached_property
    def positive_logs(self) -> Trial:
        """The trial of log y on the rows where y is positive."""
        is_positive = self.y > 0
        y = self.y[is_positive]
        ratios: np.ndarray = self.half_width[is_positive] / y
        half_width = np.arctanh(ratios.clip(max=0.5))
        return Trial(self.x[is_positive], np.log(y), half_width)

    @cached_property
    def gate_scores(self) -> np.ndarray:
        """The log score of whether y is zero."""
        signs = np.where(self.y == 0, 1.0, -1.0)
        predictor = predict_left_out(self.x, signs).mean
        return _maximize_scores(lambda p: special.log_expit(signs * (p[0] + p[1] * predictor)), [0.0, 2.0])

    @cached_property
    def log_rate(self) -> np.ndarray:
        roots = predict_left_out(self.x, np.sqrt(self.y + 3 / 8)).mean  # stabilises a Poisson's variance
        return np.log(np.maximum(np.maximum(roots, 0) ** 2 - 3 / 8, 0) + min(0.1 * self.y.mean(), 0.1))

    def _score_location_scale(self, has_df: bool, noise: str) -> np.ndarray:
        def compute_scores(parameters: np.ndarray) -> np.ndarray:
            scale = np.exp(parameters[0] + (abs(parameters[1]) * self.log_noise if noise == "input" else 0))
            df = 1 + np.exp(parameters[-1]) if has_df else None
            return _compute_log_mass(self.residuals / scale, self.half_width / self.fit.inflation / scale, df)

        size = np.abs(self.residuals).mean() if has_df else np.sqrt(np.mean(self.residuals**2))
        return _maximize_scores(
            compute_scores, [np.log(size + 1e-300)] + [0.5] * (noise == "input") + [1] * has_df
        )

    def _score_counts(self, y: np.ndarray, log_rate: np.ndarray, has_dispersion: bool) -> np.ndarray:
        """Poisson or negative binomial. It is truncated at zero if `y` is a subset of the rows."""
        centre, predictor, log_factorial = log_rate.mean(), log_rate - log_rate.mean(), special.gammaln(y + 1)

        def compute_scores(parameters: np.ndarray) -> np.ndarray:
            mean = np.exp(centre + parameters[0] + parameters[1] * predictor)
            if not has_dispersion:
                return special.xlogy(y, mean) - mean - log_factorial
            concentration = np.exp(parameters[2])
            log_zero = -concentration * np.log1p(mean / concentration)
            log_choose = special.gammaln(y + concentration) - special.gammaln(concentration) - log_factorial
            scores = log_choose + log_zero - y * np.log1p(concentration / mean)
            return scores - np.log(-np.expm1(log_zero)) if len(y) < len(self.y) else scores

        return _maximize_scores(compute_scores, [0.0, 1.0] + [1.0] * has_dispersion)

    def _score_grades(self) -> np.ndarray:
        codes = np.unique(self.y, return_inverse=True)[1]
        predictor = standardize(self.fit.mean)
        slope = min(1.8 * self.fit.mean.std() / ((self.y - self.fit.mean).std() + 1e-300), 10)
        initial = special.logit(np.bincount(codes).cumsum()[:-1] / len(codes)) * np.hypot(1, slope / 1.8)

        def compute_scores(parameters: np.ndarray) -> np.ndarray:
            cutpoints = np.r_[-np.inf, np.cumsum([parameters[1], *np.exp(parameters[2:])]), np.inf]
            lower, upper = special.expit(cutpoints[[codes, codes + 1]] - parameters[0] * predictor)
            return np.log(upper - lower)

        return _maximize_scores(compute_scores, [slope, initial[0], *np.log(np.diff(initial))])

    def score(self, likelihood: str, noise: str) -> np.ndarray:
        """The held-out log score of each row."""
        if likelihood in ("normal", "student-t"):
            return self._score_location_scale(likelihood == "student-t", noise)
        if likelihood in ("poisson", "negative-binomial"):
            return self._score_counts(self.y, self.log_rate, likelihood != "poisson")
        if likelihood == "ordinal":
            return self._score_grades()
        is_positive = self.y > 0
        scores = np.zeros(len(self.y)) if is_positive.all() else self.gate_scores.copy()
        if likelihood == "hurdle" and is_whole(self.y):
            scores[is_positive] += self._score_counts(self.y[is_positive], self.positive_logs.fit.mean, True)
        else:
            scores[is_positive] += self.positive_logs.score("normal", noise)
        return scores
