"""Methods from other libraries."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest
from scipy import special, stats

from ppl_compare import Data, ExternalMethod, Network, UserError, adapt, check_method, compare, load


@dataclass(frozen=True)
class ShiftedLines(ExternalMethod):
    """Least squares, with one draw an sd of y below it and one above."""

    def train(self, x, y, seed):
        weights = np.linalg.lstsq(np.insert(x, 0, 1, 1), y)[0]
        return lambda x: (np.insert(x, 0, 1, 1) @ weights + [[-y.std()], [y.std()]], 2 * y.std())


@dataclass(frozen=True)
class ClassFrequencies(ExternalMethod):
    def train(self, x, y, seed):
        return lambda x: np.tile(np.bincount(y) / len(y), (3, len(x), 1))


def test_draws_are_scored_in_the_targets_units_and_no_object_is_stored(table, tmp_path):
    compare(table, target="y", hidden=0, noise="constant", methods=[ShiftedLines()], out=tmp_path / "run")
    run = load(tmp_path / "run")
    train, test, scores = run.dataset.train, run.dataset.test, run.scores.iloc[0]
    f, noise_sd = ShiftedLines().train(train.x, train.y, 0)(test.x)
    expected = special.logsumexp(stats.norm.logpdf(test.y, f, noise_sd), 0, b=0.5).mean()
    assert scores["log_likelihood"] == pytest.approx(expected) and scores["is_other_model"]
    np.testing.assert_allclose(run.predictions["uncertainty_sd"], train.y.std())
    assert set(run.fits["ShiftedLines"]["posterior"].data_vars) == {"f", "noise_sd"}
    with pytest.raises(UserError, match="never stored"):
        run.predict(table)
    refitted = run.predict(table, ShiftedLines()).set_index("row")
    np.testing.assert_allclose(refitted.loc[test.index, "mean"], f.mean(0))


def test_classes_are_indices_and_rows_of_weight_0_are_left_out():
    model = adapt(Network((), classes=3), 1)
    data = Data.of(np.zeros((5, 1)), [0, 1, 2, 2, 0])._replace(weight=np.array([1, 1, 1, 1, 0]))
    logits = ClassFrequencies().fit(model, data, jax.random.key(0)).predict(np.zeros((2, 1))).loc
    np.testing.assert_allclose(np.exp(logits), np.tile([0.25, 0.25, 0.5], (3, 2, 1)))


@pytest.mark.parametrize(
    ("predictor", "message"),
    [
        (None, "must return a function"),
        (lambda x: x.T, r"the tuple \(f, noise_sd\)"),
        (lambda x: (x[:, 0], 1.0), "for each draw"),
        (lambda x: (x.T, 0.0), "above 0"),
        (lambda x: (x @ x.T, 1.0), "2 draws, and then 5"),
    ],
)
def test_an_invalid_predictor_is_refused(predictor, message):
    class Invalid(ExternalMethod):
        def train(self, x, y, seed):
            return predictor

    data = Data.of(np.ones((5, 1)), np.arange(5))
    with pytest.raises(UserError, match=message):
        Invalid().fit(adapt(Network(()), 1), data, jax.random.key(0)).predict(data.x)


@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("sklearn", "bagging.py:Bagging:members=30"),
        ("torch", "torch_ensemble.py:TorchEnsemble:epochs=5"),
        ("catboost", "virtual_ensemble.py:VirtualEnsemble:iterations=100"),
    ],
)
def test_the_examples_conform(library, name, root):
    pytest.importorskip(library)
    check_method(f"{root}/inference/{name}")
