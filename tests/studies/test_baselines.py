"""Baselines, the learning curve and the rows for effects, against scikit-learn and known values."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler

from ppl_compare.data.options import TableOptions
from ppl_compare.data.tables import load_table
from ppl_compare.studies import baselines
from ppl_compare.studies.effects import MAX_COLUMNS, create_effect_rows
from ppl_compare.studies.ridge import PENALTIES, estimate_doubling_gain, fit_ridge

X = np.random.default_rng(0).normal(size=(300, 3))
NOISE = np.random.default_rng(1).normal(size=300)


def create_dataset(x, y, **options):
    return load_table(x, TableOptions(**options), y=y)


@pytest.mark.parametrize("shape", [(40, 5), (20, 30)])
def test_ridge_matches_scikit_learn(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, shape)
    y = rng.normal(x[:, :3].sum(1, keepdims=True))
    fit, expected = fit_ridge(x, y), RidgeCV(PENALTIES).fit(x, y)
    assert (fit.penalty, fit.error) == pytest.approx((expected.alpha_, -expected.best_score_), rel=1e-4)
    np.testing.assert_allclose(
        (x @ fit.coefficients + fit.intercept).ravel(), expected.predict(x).ravel(), atol=1e-5
    )


def test_class_baselines_match_scikit_learn():
    dataset = create_dataset(X, np.digitize(X[:, 0] + NOISE, [-1, 0.5]), task="classification")
    scaler, train = StandardScaler().fit(dataset.train.x), dataset.train
    expected = LogisticRegression(tol=1e-8).fit(scaler.transform(train.x), train.y)
    predictions = baselines.predict_baselines(dataset, 0)
    np.testing.assert_allclose(
        predictions["linear"], expected.predict_proba(scaler.transform(dataset.test.x)), atol=1e-3
    )
    np.testing.assert_allclose(predictions["mean"][0], np.bincount(train.y) / len(train.y))
    np.testing.assert_allclose(predictions["forest"].sum(1), 1)


def test_only_a_forest_beats_a_method_that_misses_a_step(monkeypatch):
    dataset = create_dataset(X, 1000 + 10 * (np.abs(X[:, 0]) > 0.7) + NOISE)
    test_rows = {"smooth": pd.DataFrame({"mean": 1000 + 7 * np.abs(dataset.test.x[:, 0])})}
    scores = baselines.score_baselines(dataset, test_rows, 0)
    assert [name for name, item in scores.items() if item["is_significant"]] == ["forest"]
    assert scores["mean"]["rmse"] == pytest.approx(
        np.mean((dataset.test.y - dataset.train.y.mean()) ** 2) ** 0.5
    )
    monkeypatch.setattr(baselines, "find_spec", lambda name: None)
    assert list(baselines.score_baselines(dataset, test_rows, 0)) == ["mean", "linear"]


def test_the_doubling_gain_separates_detail_from_noise():
    assert estimate_doubling_gain(create_dataset(X, np.sin(2 * X[:, 0]) * X[:, 1] + 0.05 * NOISE)) > 0.1
    assert abs(estimate_doubling_gain(create_dataset(X, X[:, 0] + NOISE))) < 0.05
    rare_input = np.arange(300) % 50 == 0  # a half can have a single such row, with a leverage near 1
    assert abs(estimate_doubling_gain(create_dataset(np.c_[X, rare_input], X[:, 0] + NOISE))) < 0.05
    assert estimate_doubling_gain(create_dataset(X[:50], NOISE[:50])) is None


def test_effect_rows_vary_one_column_over_its_training_values():
    sites = np.where(X[:, 1] > 1, "a", np.where(X[:, 1] > 0.5, "c", "b"))
    frame = pd.DataFrame({"count": X[:, 0].round(), "site": sites})
    x, keys = create_effect_rows(dataset := create_dataset(frame, NOISE))
    counts, categories = x[keys["column"] == 0], x[keys["column"] == 1]
    assert set(counts[:, 0]) == set(dataset.train.x[:, 0]) and (counts[:, 1:] == [0, 1, 0]).all()
    assert (categories[:, 0] == 0).all()
    assert categories[:, 1:].argmax(1).tolist() == keys["value"][keys["column"] == 1].tolist()


def test_effects_of_a_wide_table_include_a_non_monotonic_input():
    x = np.random.default_rng(2).normal(size=(300, 60))
    columns = create_effect_rows(create_dataset(x, x[:, 50] ** 2 + NOISE))[1]["column"]
    assert columns.nunique() == MAX_COLUMNS and columns[0] == 50
