"""Cheap regressions in NumPy, on which the choice of likelihood and the model checks rest."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, spatial, stats

TUNING_ROWS = 300  # rows on which the kernel's parameters are optimised
MAX_STEPS, MIN_STEP_ROWS, MIN_STEP_STATISTIC = (
    3,
    10,
    20.0,
)  # the last is a chi-square with 1 degree of freedom
KNOT_COUNT, FOLD_COUNT, MAX_TERMS = 8, 5, 3
MAX_LINEAR_FRACTION = 0.1  # inputs for each row up to which one linear term may hold them all


class LeaveOneOutFit(NamedTuple):
    mean: np.ndarray  # (rows,): each row's prediction from the others
    inflation: np.ndarray  # (rows,): the sd of its error, over the noise's sd


def standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / np.where(np.ptp(values, axis=0) > 0, values.std(0), 1)


def _invert_covariance(x: np.ndarray, log_parameters: np.ndarray) -> tuple[np.ndarray, ...]:
    """For a Matérn 5/2 kernel plus noise: the inverse, half the log determinant, and terms of the gradient.

    `log_parameters` holds the signal's variance, the noise's variance, and a length scale for each input.
    """
    (signal, noise), scaled = np.exp(log_parameters[:2]), x * np.exp(-log_parameters[2:])
    distances = 5**0.5 * spatial.distance.cdist(scaled, scaled)
    decay = signal * np.exp(-distances)
    kernel = decay * (1 + distances + distances**2 / 3)
    root = linalg.cholesky(kernel + noise * np.eye(len(x)), lower=True, check_finite=False)
    inverse = linalg.lapack.dpotri(root, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    return inverse, np.log(np.diag(root)).sum(), kernel, 5 / 3 * decay * (1 + distances), scaled


def _tune_kernel(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Maximise the marginal likelihood, under a weak prior that ties the length scales together."""

    def compute_loss(log_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        inverse, half_log_determinant, kernel, slope, scaled = _invert_covariance(x, log_parameters)
        coefficients, deviations = inverse @ y, log_parameters[2:] - log_parameters[2:].mean()
        weights = (inverse - np.outer(coefficients, coefficients)) / 2
        slope *= weights
        by_length = 2 * (slope.sum(0) @ scaled**2 - (scaled * (slope @ scaled)).sum(0)) + deviations / 2
        gradient = [np.vdot(weights, kernel), np.trace(weights) * np.exp(log_parameters[1]), *by_length]
        return y @ coefficients / 2 + half_log_determinant + deviations @ deviations / 4, np.array(gradient)

    start = np.array([0.0, -2.0, *[np.log(x.shape[1]) / 2] * x.shape[1]])
    bounds = [(-6, 8), (-12, 1), *[(-4, 7)] * x.shape[1]]
    options = {"maxiter": 25, "ftol": 1e-4}
    return optimize.minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x


def _fit_process(x: np.ndarray, y: np.ndarray) -> tuple[LeaveOneOutFit, np.ndarray]:
    """The fit, and the inverse covariance of the standardised targets."""
    log_parameters = _tune_kernel(x[:TUNING_ROWS], standardize(y)[:TUNING_ROWS])
    inverse = _invert_covariance(x, log_parameters)[0]
    mean = y - inverse @ (y - y.mean()) / np.diag(inverse)
    return LeaveOneOutFit(mean, (np.diag(inverse) * np.exp(log_parameters[1])) ** -0.5), inverse


def _find_step(x: np.ndarray, y: np.ndarray, inverse: np.ndarray) -> np.ndarray | None:
    """The indicator of a threshold on one input at which y jumps, by a score test, if there is one."""
    best_statistic, best_step, coefficients = MIN_STEP_STATISTIC, None, inverse @ standardize(y)
    for column in x.T:
        order = np.argsort(column, kind="stable")
        ordered = inverse[np.ix_(order, order)]
        variances = np.cumsum(2 * np.tril(ordered).sum(1) - np.diag(ordered))
        statistics = (np.cumsum(coefficients[order]) ** 2 / variances)[:-1] * (np.diff(column[order]) > 0)
        statistics[:MIN_STEP_ROWS] = statistics[-MIN_STEP_ROWS:] = 0
        if statistics.max() > best_statistic:
            best_statistic, best_step = statistics.max(), column > column[order[statistics.argmax()]]
    return best_step


def predict_left_out(x: np.ndarray, y: np.ndarray) -> LeaveOneOutFit:
    """Exact leave-one-out predictions of a Gaussian process. The rows must be in random order.

    Two kinds of misfit would pass for varying noise, and are corrected where that predicts better: a jump
    becomes another input, and outliers, which spread to their neighbours' predictions, are clipped.
    """

    def compute_error(fit: LeaveOneOutFit) -> float:
        return np.abs(y - fit.mean).mean()

    x, targets = standardize(x), y
    fit, inverse = _fit_process(x, y)
    for _ in range(MAX_STEPS):
        if (step := _find_step(x, y, inverse)) is None:
            break
        extended = np.column_stack([x, 2 * step])
        extended_fit, inverse = _fit_process(extended, y)
        if compute_error(extended_fit) > 0.95 * compute_error(fit):
            break
        x, fit = extended, extended_fit
    fits = [fit]
    for _ in range(2):
        limit, previous = 4.5 * np.median(np.abs(y - fit.mean) / fit.inflation) * fit.inflation, targets
        targets = np.clip(y, fit.mean - limit, fit.mean + limit)
        if np.sum((targets - previous) ** 2) <= 0.05 * np.sum((previous - fit.mean) ** 2):
            break
        fits.append(fit := _fit_process(x, targets)[0])
    return min(fits, key=compute_error)


def build_spline_basis(values: np.ndarray, knot_count: int = KNOT_COUNT) -> np.ndarray:
    """Piecewise linear functions of the ranks of `values`, (rows, knots). They sum to 1."""
    position = stats.rankdata(values) / (len(values) + 1) * (knot_count - 1)
    return np.maximum(1 - np.abs(position[:, None] - np.arange(knot_count)), 0)


def build_terms(x: np.ndarray, knot_count: int = KNOT_COUNT) -> list[np.ndarray]:
    """Design matrices: a spline of each column of `x`, then, with enough rows, all columns as one term."""
    terms = [build_spline_basis(column, knot_count) for column in x.T]
    if 1 < x.shape[1] <= MAX_LINEAR_FRACTION * len(x):
        terms.append(np.column_stack([np.ones(len(x)), standardize(stats.rankdata(x, axis=0))]))
    return terms


def predict_out_of_fold(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Cross-validated predictions of an additive model, whose terms each fold selects greedily."""
    terms = [*build_terms(x, 2)[: x.shape[1]], *build_terms(x, 4), *build_terms(x)[: x.shape[1]]]
    folds, predictions = np.arange(len(y)) % FOLD_COUNT, np.zeros(len(y))
    for fold in range(FOLD_COUNT):
        is_train, fitted = folds != fold, np.zeros(len(y))
        inverses = [
            np.linalg.inv(term[is_train].T @ term[is_train] + 0.1 * np.eye(term.shape[1])) for term in terms
        ]
        for _ in range(MAX_TERMS):
            residuals = is_train * (y - fitted - (y - fitted)[is_train].mean())
            steps = [
                term @ (inverse @ (residuals @ term)) for term, inverse in zip(terms, inverses, strict=True)
            ]
            variance = residuals[is_train].var() + 1e-300
            gains = [
                step @ residuals / variance - 2 * term.shape[1]
                for step, term in zip(steps, terms, strict=True)
            ]
            if max(gains) < 2 * np.log(x.shape[1]):
                break
            fitted += steps[np.argmax(gains)]
        predictions[~is_train] = fitted[~is_train]
    return predictions


def find_nearest_rows(x: np.ndarray) -> np.ndarray:
    """The index of each row's nearest other row, on standardised inputs."""
    distances = spatial.distance.squareform(spatial.distance.pdist(standardize(x)))
    np.fill_diagonal(distances, np.inf)
    return distances.argmin(1)


def find_distinct_rows(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Row indices without copies. Where inputs take few values, equal rows are chance and are all kept."""
    indices = np.sort(np.unique(np.column_stack([x, y]), axis=0, return_index=True)[1])
    return indices if len(np.unique(x, axis=0)) >= 0.9 * len(indices) else np.arange(len(y))
