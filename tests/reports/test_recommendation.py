"""The recommendation: its rule, its wording, and its claims against refits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ppl_compare import compare
from ppl_compare.data.encoder import Encoder
from ppl_compare.data.formats import ColumnFormat, TableFormat
from ppl_compare.reports.units import format_target_difference
from ppl_compare.studies.recommendation import FIDELITY_SCORES, recommend_method


@pytest.fixture(scope="module")
def run(make_run):
    methods = {
        "near": {"far_size": 0.3},
        "far": {"size": 0.3, "far_size": 1.0},
        "both": {"size": 1.05, "far_size": 1.05},
        "biased": {"shift": 1.0, "far_size": 1.0},
        "imported": {"far_size": 1.0, "info": {"kind": "draws"}},
    }
    return make_run(methods, name="yield")


def test_the_reference_is_first_and_the_alternative_weighs_both_kinds_of_rows(run, said):
    recommendation, text = run.record["recommendation"], said(run)
    assert (recommendation["method"], recommendation["alternative"]) == ("reference", "both")
    assert text.startswith(f"- To predict yield, use reference. {recommendation['reason']}")
    assert f"typical error in yield is {run.scores.at[0, 'rmse']:.3f}." in text
    assert "! near does well at the test rows, but not away from the data." in text


def test_the_noise_share_is_of_the_predictive_variance(run, said):
    x = run.dataset.test.x[:, 0]
    risk, uncertainty = np.mean((0.5 + 0.15 * x) ** 2), np.mean((0.1 + 0.05 * x**2) ** 2)
    assert f"About {risk / (risk + uncertainty):.0%} of its squared error is noise." in said(run)


def test_a_slow_reference_yields_only_to_a_close_substitute(run):
    scores = run.scores.assign(seconds=run.scores["seconds"].mask(run.scores["method"] == "reference", 4000))
    assert recommend_method(replace(run, scores=scores))["method"] == "both"
    distant = scores[scores["method"].isin(["reference", "near", "far"])]
    assert recommend_method(replace(run, scores=distant))["method"] == "reference"


def test_without_a_usable_reference_prediction_decides(make_run):
    run = make_run({"biased": {"shift": 0.5}, "exact": {}, "map": {"draws": 1, "size": 0}}, "failed")
    assert run.record["recommendation"]["method"] == "exact"
    assert "no usable reference" in run.record["recommendation"]["reason"]


def test_a_baseline_that_beats_every_method_is_reported(run, make_run, said):
    assert "every method" not in said(run)
    assert "! A linear model " in said(make_run({"biased": {"shift": 1.0}}, None))


@pytest.mark.parametrize(
    ("unit", "expected"), [("%", "25.0 percentage points"), ("$", "$0.250"), (None, "0.250")]
)
def test_errors_have_the_unit_of_the_target(unit, expected):
    encoder = Encoder((), "y", table_format=TableFormat({"y": ColumnFormat(unit=unit)}))
    assert format_target_difference(encoder, 0.25) == expected


@pytest.mark.slow
def test_the_alternative_is_within_the_floor_of_the_best_on_both_kinds_of_rows():
    """An affordable reference is always recommended, so this tests the choice among the other methods."""
    successes = 0
    for seed in range(10):
        run = compare("gap", seed=seed, methods="reference:ess=100,laplace,ensemble,smoothed,bootstrap")
        recommendation, reference = run.record["recommendation"], run.record["reference"]["label"]
        scores = run.scores.set_index("method").drop(reference)
        chosen = scores.loc[recommendation["alternative"] or recommendation["method"]]
        gaps = [chosen[name] - scores[name].min() - chosen[f"{name}_floor"] for name in FIDELITY_SCORES]
        print(seed, run.record["reference"]["status"], chosen.name, np.round(gaps, 3), flush=True)
        successes += recommendation["method"] == reference and max(gaps) <= 0
    assert successes >= 9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "noise_sd", "does_help"),
    [
        (lambda x: np.sin(2 * x[:, 0]) * x[:, 1] + np.abs(x[:, 2]), 0.2, True),
        (lambda x: x[:, 0] * x[:, 1] + x[:, 2] * x[:, 3], 0.2, True),
        (lambda x: x[:, 0] - x[:, 1], 1.0, False),
        (lambda x: np.tanh(x[:, 0]), 1.0, False),
    ],
)
def test_the_claim_about_more_rows_agrees_with_a_refit(function, noise_sd, does_help, said):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(x := rng.normal(size=(1400, 4))).assign(y=rng.normal(function(x), noise_sd))
    options = {
        "target": "y",
        "test": frame[400:],
        "noise": "constant",
        "methods": "reference:ess=50:seconds=30",
    }
    half, full = (compare(frame[:count], likelihood="normal", **options) for count in (200, 400))
    gain = 1 - full.scores.at[0, "rmse"] / half.scores.at[0, "rmse"]
    print(half.record["doubling_gain"], gain)
    assert ("More rows would help." in said(half)) == does_help
    assert gain > 0.1 if does_help else gain < 0.05
