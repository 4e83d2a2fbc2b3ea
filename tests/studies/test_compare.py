"""What must not change a comparison, and what it must find."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from ppl_compare import UserError, compare

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 40, 2))
Y, NEW_Y = (rng.normal(np.sin(x[:, 0]), 0.3) for x in (X, NEW))
METHODS = ["reference", "vi", "dropout", "smoothed-bootstrap:members=8"]


def fit(y=Y, test_y=NEW_Y, methods=METHODS, **options):
    return compare(X, y, test=(NEW, test_y), methods=methods, hidden=4, **options)


@pytest.fixture(scope="module")
def base():
    return fit()


def test_the_targets_units_carry_through(base):
    moved = fit(1000 * Y + 5000, 1000 * NEW_Y + 5000)
    for name in ("uncertainty_sd", "risk_sd"):
        np.testing.assert_allclose(moved.predictions[name], 1000 * base.predictions[name], rtol=1e-4)
    for name in ("mean", "lower", "upper"):
        np.testing.assert_allclose(moved.predictions[name], 1000 * base.predictions[name] + 5000, rtol=1e-4)
    shift = moved.scores["log_likelihood"] - base.scores["log_likelihood"]
    np.testing.assert_allclose(shift, -np.log(1000), rtol=1e-4)


def test_test_targets_change_no_setting_and_no_prediction(base):
    other = fit(test_y=-5 * NEW_Y)
    pd.testing.assert_frame_equal(other.predictions, base.predictions, check_exact=True)
    assert all(other.info(label)["details"] == base.info(label)["details"] for label in METHODS)
    assert (other.scores["rmse"] > base.scores["rmse"]).all()


def test_a_result_depends_on_its_seed_and_not_on_other_methods(base):
    for label in METHODS[1:]:
        pd.testing.assert_frame_equal(
            fit(Y[:, None], methods=[label]).rows(label), base.rows(label), check_exact=True
        )
    assert not fit(methods=["vi"], seed=1).rows("vi").equals(base.rows("vi"))


def test_only_chains_get_chain_diagnostics(base):
    details = base.info("reference")["details"]
    assert {"rhat_95", "bfmi", "divergences", "pareto_k_max", "prior_dependence"} <= set(details)
    assert not any("rhat_95" in base.info(label)["details"] for label in METHODS[1:])
    assert "elbo" in base.fits["vi"]["training"] and "loss" in base.fits["dropout"]["training"]
    assert base.scores["follows_risk"].isna().all()


def test_a_method_that_stops_early_says_so():
    run = fit(methods="ensemble:steps=3:members=4,vi:steps=10")
    assert not run.scores["converged"].any()
    assert all("did not converge" in run.info(label)["notes"][0] for label in run.fits)


def test_a_failing_method_is_named_and_the_rest_are_kept():
    @dataclass(frozen=True)
    class Broken:
        def fit(self, model, data, key):
            raise RuntimeError("out of luck")

    run = fit(methods=[Broken(), "map"])
    assert list(run.scores["method"]) == ["map"]
    assert "Broken" in repr(run) and "out of luck" in run.report


def test_constant_and_duplicated_columns_give_finite_results():
    run = compare(
        np.column_stack([X[:, 0], X[:, 0], np.ones(40)]), Y, methods=METHODS, hidden=4, test_fraction=0.25
    )
    assert np.isfinite(run.scores[["log_likelihood", "uncertainty_error", "risk_error"]]).all(axis=None)


@pytest.mark.parametrize(
    "methods",
    [
        "reference:seconds=20,vi,dropout,ensemble,smoothed,bootstrap,smoothed-bootstrap,randomized-prior,map",
        pytest.param(
            "nuts,hmc,mclmc,sghmc,vi-lowrank,concrete-dropout,bayesian-bootstrap,laplace",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_risk_follows_noise_that_depends_on_the_input(methods):
    rng = np.random.default_rng(1)
    x = rng.uniform(-2, 2, 400)
    y, at = rng.normal(np.sin(x), np.where(x < 0, 0.1, 1.0)), np.array([-1.5, -1, 1, 1.5])
    run = compare(x, y, test=(at, np.sin(at)), noise="input", hidden=10, methods=methods)
    assert len(run.fits) == len(methods.split(","))
    for label in run.fits:  # a smooth model of a step: within a factor of 2 on the left and 1.3 on the right
        error = np.abs(np.log(run.rows(label)["risk_sd"] / [0.1, 0.1, 1, 1]))
        assert (error < np.log([2, 2, 1.3, 1.3])).all(), label


@pytest.mark.slow
def test_a_confident_network_can_still_be_uncertain_far_from_the_data():
    run = compare("blobs", methods="reference:seconds=20,map,smoothed", hidden=10)
    far = pd.DataFrame({"x1": [0.0], "x2": [-30.0]})
    draws = run.predict(far).iloc[0]
    # Each draw is sure, so the risk is low, and they disagree. One network cannot show that.
    assert draws["uncertainty"] > 0.3 > draws["risk"]
    assert draws["uncertainty"] > 10 * run.rows("reference:seconds=20")["uncertainty"].median()
    assert run.predict(far, "map")["uncertainty"][0] == 0
    assert {"accuracy", "brier", "ece", "agreement", "total_variation"} <= set(run.scores)
    assert "bayesian-bootstrap" in run.record["methods"]["smoothed"]["reason"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": np.ones(40)}, "constant|same value|one value"),
        ({"y": np.append(Y[1:], np.inf)}, "finite"),
        ({"data": X[:4], "y": Y[:4]}, "5|five"),
        ({"y": np.ones((39, 2))}, "40 rows"),
        ({"hiden": 3}, "Did you mean 'hidden'"),
        ({"hidden": (1000, 1000)}, "limit"),
    ],
)
def test_bad_input_is_refused(change, cause):
    with pytest.raises(UserError, match=cause):
        compare(**{"data": X, "y": Y} | change)


def test_importing_and_running_change_no_jax_setting():
    code = (
        "import jax; before = dict(jax.config.values)\n"
        "import ppl_compare; ppl_compare.compare('linear-small', methods='map', hidden=0, noise=1.0)\n"
        "assert all(jax.config.values[name] == value for name, value in before.items())"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_pilot_does_not_explain_a_deep_networks_signal_as_noise():
    # The true sd is 0.5, and 60 rows give it to 9%.
    risk = compare("nonlinear", methods="map").predictions["risk_sd"][0]
    assert abs(np.log(risk / 0.5)) < 4 * 0.09
