"""The joint log-likelihood, the memory limits and the precision of predictions."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

from ppl_compare import UserError, compare, load
from ppl_compare.data.dataset import Dataset, Rows
from ppl_compare.data.encoder import Encoder
from ppl_compare.inference import base
from ppl_compare.inference.base import Fit
from ppl_compare.inference.methods.laplace import Laplace
from ppl_compare.inference.sampling import convergence
from ppl_compare.models.families import FAMILIES, Observation
from ppl_compare.models.inspection import adapt
from ppl_compare.models.network import Network
from ppl_compare.scores import held_out, parts, summaries
from ppl_compare.scores.mixture import Mixture
from ppl_compare.studies import evaluation, scoring, trees


def compute_joint_log_likelihoods(x, y, f, noise_sd):
    rows = Rows(x, y, np.arange(len(y)))
    mixture = Mixture(FAMILIES["normal"], Observation(f, np.full((len(f), 1), noise_sd)))
    dataset = Dataset("table", rows, rows, Encoder.numeric(["x"], "y", None))
    return evaluation.build_test_groups(dataset, mixture.at, (1, len(f)))["test_batches"][
        "joint_log_likelihood"
    ].values


def test_joint_log_likelihood_matches_the_multivariate_normal():
    rng, draw_count = np.random.default_rng(0), 4000
    x, y = np.arange(30.0)[:, None], rng.normal(size=30)
    levels = 0.5 * stats.norm.ppf((np.arange(draw_count) + 0.5) / draw_count)  # a quadrature grid
    actual = compute_joint_log_likelihoods(x, y, np.tile(levels[:, None], 30), 1.0)
    expected = stats.multivariate_normal(np.zeros(10), np.eye(10) + 0.25).logpdf(y.reshape(3, 10))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("copy_count", [1, 10])
@pytest.mark.parametrize("is_correlated", [False, True])
def test_moving_noise_into_uncertainty_does_not_raise_the_joint_log_likelihood(copy_count, is_correlated):
    rng = np.random.default_rng(0)
    x, y = (np.repeat(rng.normal(size=shape), copy_count, axis=0) for shape in ((50, 1), 50))
    z = np.repeat(rng.normal(size=(500, 1 if is_correlated else 50)) * np.ones(50), copy_count, axis=1)
    true, swapped = (compute_joint_log_likelihoods(x, y, z * (1 - sd**2) ** 0.5, sd) for sd in (1.0, 0.1))
    assert (swapped < true).all()


def test_batches_are_disjoint_neighbours_with_distinct_inputs():
    x = np.random.default_rng(0).permutation(np.r_[0:10, 100:110, 0:10])[:, None].astype(float)
    batch_indices = held_out.assign_batches(x)
    batches = sorted(sorted(x[batch_indices == index, 0]) for index in range(batch_indices.max() + 1))
    assert batches == [list(range(10)), list(range(100, 110))]


def test_reports_of_release_0_1_leave_out_the_improper_score(tmp_path):
    directory = shutil.copytree(Path(__file__).parent / "stored" / "1", tmp_path / "1")
    run, sweep = load(directory / "run"), load(directory / "sweep")
    assert scoring.score(run.dataset, run.fits)["joint_log_likelihood"].isna().all()
    assert "joint_\u200blog" not in run.report and "For uncertainty, no method is shown" in run.report
    assert "Do not use joint_log_likelihood" in sweep.report


@pytest.mark.parametrize("is_classification", [False, True])
def test_memory_limits_do_not_change_the_scores(monkeypatch, is_classification):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(105, 3))
    y = np.array(list("abc"))[x.argmax(1)] if is_classification else x.sum(1) + rng.normal(size=105)
    options = {"hidden": 0, "methods": "laplace:draws=50", "test_fraction": 0.2}
    expected = compare(x, y, **options)
    monkeypatch.setattr(base, "CHUNK_VALUES", 600)
    monkeypatch.setattr(evaluation, "STORED_VALUES", 750)
    actual = compare(x, y, **options)
    stored_f, expected_f = (trees.get_parts(run.fits["laplace:draws=50"]).f for run in (actual, expected))
    assert stored_f.size == 750
    np.testing.assert_allclose(stored_f, expected_f[:, : stored_f.shape[1]], atol=1e-5)
    for name in ("log_likelihood", "joint_log_likelihood", "log_likelihood_mc_se"):
        assert actual.scores.at[0, name] == pytest.approx(expected.scores.at[0, name], rel=1e-4)


def test_a_summary_does_not_depend_on_the_size_of_its_slices(monkeypatch):
    draws = parts.Parts(np.random.default_rng(0).dirichlet([1, 2, 3], (20, 250)))
    expected = summaries.Summary(draws)
    monkeypatch.setattr(parts, "SLICE_VALUES", 420)
    actual = summaries.Summary(draws)
    np.testing.assert_allclose(actual.correlations, expected.correlations, atol=1e-6)
    np.testing.assert_allclose(actual.quantiles, expected.quantiles)
    np.testing.assert_allclose(actual.rowwise.uncertainty, np.sqrt(draws.uncertainty))


def test_many_classes_are_all_monitored_within_the_limit():
    classes = np.broadcast_to(np.arange(300), (1, 100, 300))
    values = convergence.select_monitored_values(classes, np.arange(100), 100)
    assert values.size == convergence.MONITORED_VALUES and set(values[0]) == set(range(300))


def test_copies_of_a_method_are_recognised_by_their_options():
    run = compare("linear-small", hidden=0, methods="laplace,laplace:draws=1000,laplace:draws=999")
    assert "laplace and laplace:draws=1000 are copies of one method." in " ".join(repr(run).split())
    assert run.scores["configuration"].nunique() == 2


def test_too_many_draws_are_refused_before_fitting(monkeypatch):
    monkeypatch.setattr(Laplace, "fit", lambda *arguments: pytest.fail("fit() was called"))
    with pytest.raises(UserError, match="900,000 draws of 152 weights exceed the limit of 100,000,000"):
        compare("linear-small", hidden=50, methods="laplace:draws=900000")


def test_predict_keeps_double_precision_when_it_is_enabled():
    model = adapt(Network((), "tanh", 1.0, 1.0), 1)
    with jax.enable_x64(True):
        assert Fit.of(model, np.ones((2, model.size))).predict(np.ones((3, 1))).loc.dtype == np.float64
