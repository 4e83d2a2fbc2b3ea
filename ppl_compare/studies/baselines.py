"""Plain predictors on a run's split: the mean, a linear model and a random forest."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
from scipy import optimize, special

from ppl_compare.backend.device import get_cpu_count
from ppl_compare.data.dataset import Dataset
from ppl_compare.data.scaling import Scaling
from ppl_compare.scores.held_out import probabilities
from ppl_compare.studies.ridge import fit_ridge

TREE_COUNT, MIN_TREE_COUNT, MAX_TREE_ROWS = 100, 25, 1_000_000  # long tables get fewer trees
MAX_SPLIT_INPUTS = 20  # with more inputs, each split of a regression tree considers a third of them
MIN_THREADED_ROWS = 2000
MARGIN = 0.02  # a baseline whose root mean loss is lower by less than this share does not beat a method


class BaselineScores(TypedDict, total=False):
    rmse: float
    accuracy: float
    brier: float
    beats_every_method: bool
    is_significant: bool  # whether that holds in a one-sided t test at 2.5%, paired by test row


class ScaledSplit(NamedTuple):
    x: np.ndarray  # (rows, inputs), standardised
    y: np.ndarray  # (rows, outputs): the standardised target, or class indicators
    test_x: np.ndarray


def _predict_logistic(split: ScaledSplit) -> np.ndarray:
    """Multinomial logistic regression with a standard normal prior on the slopes."""
    x, test_x = (np.column_stack([np.ones(len(rows)), rows]) for rows in (split.x, split.test_x))
    is_slope = np.arange(x.shape[1])[:, None] > 0

    def compute_loss(flat_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat_weights.reshape(x.shape[1], -1)
        log_p, slopes = special.log_softmax(x @ weights, 1), weights * is_slope
        gradient = x.T @ (np.exp(log_p) - split.y) + slopes
        return (slopes**2).sum() / 2 - (split.y * log_p).sum(), gradient.ravel()

    solution = optimize.minimize(
        compute_loss, np.zeros(x.shape[1] * split.y.shape[1]), jac=True, method="L-BFGS-B"
    )
    return special.softmax(test_x @ solution.x.reshape(x.shape[1], -1), 1)


def _predict_ridge(split: ScaledSplit) -> np.ndarray:
    fit = fit_ridge(split.x, split.y)
    return split.test_x @ fit.coefficients + fit.intercept


def _predict_forest(split: ScaledSplit, is_categorical: bool, seed: int) -> np.ndarray:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    (row_count, input_count), limit = split.x.shape, np.finfo("f").max / split.test_x.size
    options = {
        "n_estimators": int(np.clip(MAX_TREE_ROWS // row_count, MIN_TREE_COUNT, TREE_COUNT)),
        "n_jobs": get_cpu_count() if row_count >= MIN_THREADED_ROWS else 1,
        "random_state": seed % 2**32,
    }
    test_x = split.test_x.clip(-limit, limit)  # the trees work in float32
    # Prediction uses one thread, because the order of the sum over trees changes its last digits.
    if not is_categorical:
        forest = RandomForestRegressor(
            max_features=1.0 if input_count <= MAX_SPLIT_INPUTS else 1 / 3, **options
        )
        return forest.fit(split.x, split.y[:, 0]).set_params(n_jobs=1).predict(test_x)[:, None]
    forest = RandomForestClassifier(**options).fit(split.x, split.y.argmax(1)).set_params(n_jobs=1)
    return forest.predict_proba(test_x) @ np.eye(split.y.shape[1])[forest.classes_]


def predict_baselines(dataset: Dataset, seed: int) -> dict[str, np.ndarray]:
    """Each baseline's means or class probabilities at the test rows, (rows, outputs)."""
    classes = dataset.encoder.classes
    scaling = Scaling.fit(dataset.train, inputs=True, target=not classes)
    y = scaling.target(_encode_targets(dataset.train.y, classes))
    split = ScaledSplit(scaling.inputs(dataset.train.x), y, scaling.inputs(dataset.test.x))
    predictions = {
        "mean": np.tile(y.mean(0), (len(split.test_x), 1)),
        "linear": _predict_logistic(split) if classes else _predict_ridge(split),
    }
    if find_spec("sklearn"):
        predictions["forest"] = _predict_forest(split, bool(classes), seed)
    return {name: scaling.y_mean + scaling.y_sd * values for name, values in predictions.items()}


def _encode_targets(y: np.ndarray, classes: tuple[str, ...] | None) -> np.ndarray:
    return np.eye(len(classes))[y.astype(int)] if classes else y[:, None]


def _is_significantly_lower(losses: np.ndarray, other_losses: np.ndarray) -> bool:
    gaps = other_losses - losses
    if (count := len(gaps)) < 2:
        return False
    return bool(gaps.mean() > special.stdtrit(count - 1, 0.975) * gaps.std(ddof=1) / np.sqrt(count))


def score_baselines(
    dataset: Dataset, test_rows: Mapping[str, pd.DataFrame], seed: int
) -> dict[str, BaselineScores]:
    """Each baseline's scores, and how its squared errors compare with those of the methods in `test_rows`."""
    classes = dataset.encoder.classes
    y = _encode_targets(dataset.test.y, classes)
    means = [probabilities(rows) if classes else rows[["mean"]].to_numpy() for rows in test_rows.values()]
    method_losses = [((mean - y) ** 2).sum(1) for mean in means if np.isfinite(mean).all()]
    scores: dict[str, BaselineScores] = {}
    for name, prediction in predict_baselines(dataset, seed).items():
        losses = ((prediction - y) ** 2).sum(1)
        loss = float(losses.mean())
        accuracy = float((prediction.argmax(1) == dataset.test.y).mean())
        scores[name] = {"accuracy": accuracy, "brier": loss} if classes else {"rmse": loss**0.5}
        is_lower = bool(method_losses) and all(
            loss < (1 - MARGIN) ** 2 * other.mean() for other in method_losses
        )
        scores[name]["beats_every_method"] = is_lower
        scores[name]["is_significant"] = is_lower and all(
            _is_significantly_lower(losses, other) for other in method_losses
        )
    return scores
