"""The built-in likelihoods' options, and their automatic choice."""

import json
from dataclasses import asdict

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from ppl_compare import UserError, compare, load
from ppl_compare.data.dataset import Dataset, Rows
from ppl_compare.data.encoder import Encoder
from ppl_compare.data.options import TableOptions
from ppl_compare.models.options import ModelOptions
from ppl_compare.studies import problem as problem_module
from ppl_compare.studies.model_choice import choose_model
from ppl_compare.studies.problem import create_problem

X = np.random.default_rng(1).uniform(-2, 2, (240, 2))
MEAN = np.sin(2 * X[:, 0]) + X[:, 1] / 2
TWO_LEVELS = np.random.default_rng(2).normal(MEAN, np.where(X[:, 0] < 0, 0.05, 1))


def choose(y, x=X, **options):
    rows = Rows(x, np.asarray(y, float), np.arange(len(y)))
    chosen, _ = choose_model(
        Dataset("table", rows, rows, Encoder.numeric("ab", "y")), ModelOptions(**options)
    )
    return chosen.likelihood, chosen.noise


def create(y, options=None, **arguments):
    return create_problem(X, TableOptions(), {"hidden": (), **(options or {})}, y=y, **arguments)


@pytest.mark.parametrize(
    ("draw_targets", "expected"),
    [
        (lambda rng: TWO_LEVELS, ("normal", "input")),
        (lambda rng: rng.normal(2 * (X[:, 0] > 0), 0.2), ("normal", "constant")),
        (lambda rng: MEAN + 0.3 * rng.standard_t(3, len(X)), ("student-t", "constant")),
        (lambda rng: rng.lognormal(MEAN, 0.4), ("lognormal", "constant")),
        (lambda rng: rng.lognormal(MEAN, 0.4) * rng.binomial(1, 0.7, len(X)), ("hurdle", "constant")),
        (lambda rng: rng.poisson(np.exp(1 + MEAN)), ("poisson", "constant")),
        (lambda rng: rng.poisson(rng.gamma(2, np.exp(1 + MEAN))), ("negative-binomial", "constant")),
        (lambda rng: rng.normal(5 + MEAN, 0.6).round(), ("ordinal", "constant")),
    ],
)
def test_trial_chooses_the_generating_model(draw_targets, expected):
    assert choose(draw_targets(np.random.default_rng(0))) == expected


def test_constant_noise_keeps_the_constant_model_in_9_seeds_of_10():
    choices = [choose(np.random.default_rng(seed).normal(5 + MEAN, 0.3)) for seed in range(10)]
    assert choices.count(("normal", "constant")) >= 9


def test_copies_of_rows_are_no_evidence():
    y = np.random.default_rng(0).normal(MEAN[:60])
    assert choose(np.tile(y, 4), np.tile(X[:60], (4, 1))) == ("normal", "constant")


def test_given_options_are_kept():
    assert choose(TWO_LEVELS, likelihood="student-t") == ("student-t", "input")
    problem = create(TWO_LEVELS, {"noise": "constant"})
    assert (problem.options.likelihood, problem.choice) == ("normal", None)


def test_chosen_model_has_the_identity_of_its_options():
    chosen = create(TWO_LEVELS)
    assert chosen.describe()["choice"]["options"] == "--likelihood normal --noise input"
    assert chosen.identity() == create(TWO_LEVELS, {"likelihood": "normal", "noise": "input"}).identity()


def test_resumed_run_keeps_its_model_without_a_trial(monkeypatch):
    chosen, constant = create(TWO_LEVELS), create(TWO_LEVELS, {"noise": "constant"})
    record = {"seed": 0, "data": {"hash": chosen.dataset.digest}}
    without_likelihood = {name: value for name, value in constant.describe().items() if name != "likelihood"}
    explicit = json.loads(json.dumps(record | {"model": constant.describe()}))
    assert create(TWO_LEVELS, stored_records=[explicit]).options.noise == "input"
    monkeypatch.setattr(problem_module, "choose_model", None)
    for model, expected in ((chosen.describe(), chosen), (without_likelihood, constant)):
        resumed = create(TWO_LEVELS, stored_records=[{}, json.loads(json.dumps(record | {"model": model}))])
        assert (resumed.identity(), resumed.choice) == (expected.identity(), expected.choice)


def test_target_of_0_and_1_is_two_classes_unless_a_regression_is_specified():
    y = (MEAN > 0).astype(float)
    problem = create(y)
    assert problem.dataset.encoder.classes == ("0", "1")
    assert create(y, asdict(problem.options)).identity() == problem.identity()
    assert not create(y, {"noise": "constant"}).dataset.encoder.classes
    assert not create(y, defaults={"likelihood": "normal", "noise": "constant"}).dataset.encoder.classes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"likelihood": "poisson"}, "not counts"),
        ({"likelihood": "lognormal"}, "not positive"),
        ({"likelihood": "hurdle"}, "zeros and positive"),
        ({"likelihood": "ordinal"}, "240 distinct values"),
        ({"likelihood": "ordinal", "noise": "input"}, "does not apply"),
        ({"likelihood": "lognormal", "noise": 0.5}, "needs normal or student-t"),
        ({"likelihood": "student"}, "student-t"),
    ],
)
def test_unsuitable_likelihood_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        create(MEAN, options)


@pytest.mark.slow
def test_stored_ordinal_run_predicts_each_grade(tmp_path):
    y = np.random.default_rng(0).normal(5 + X[:, 1], 0.6).round().clip(3, 7)
    compare(X, y, hidden=0, methods="laplace:draws=100", out=tmp_path / "run")
    table = load(tmp_path / "run").predict(X[:20])
    probabilities = table[[f"p_{grade}" for grade in range(3, 8)]].to_numpy()
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_allclose(probabilities @ np.arange(3, 8), table["mean"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw_noise", "true_sd"),
    [
        (lambda rng: rng.normal(size=len(X)), lambda x: np.full(len(x), 0.3)),
        (lambda rng: rng.normal(size=len(X)), lambda x: 0.3 * np.exp(0.6 * x[:, 1])),
        (lambda rng: rng.standard_t(4, len(X)) / 2**0.5, lambda x: np.full(len(x), 0.4)),
    ],
    ids=["constant", "varying", "heavy-tailed"],
)
def test_default_risk_is_within_20_percent(draw_noise, true_sd):
    run = compare(
        X, MEAN + true_sd(X) * draw_noise(np.random.default_rng(0)), methods="reference:seconds=600"
    )
    error = np.abs(np.log(run.predictions["risk_sd"] / true_sd(run.dataset.test.x))).mean()
    assert error < np.log(1.2)


@pytest.mark.slow
def test_own_model_is_told_of_unsupported_targets_and_missing_parts():
    def create_own(create_distribution, y):
        def model(x, y=None):
            numpyro.sample(
                "y", create_distribution(numpyro.sample("a", dist.LogNormal()) + 0 * x[:, 0]), obs=y
            )

        return create_problem(X, TableOptions(), {"model": model}, y=y)

    with pytest.raises(UserError, match="outside its support: 0, in 1 of 240 rows"):
        create_own(dist.LogNormal, np.arange(240.0))
    assert "no mean and no variance" in create_own(dist.Cauchy, MEAN).describe()["notes"][0]
