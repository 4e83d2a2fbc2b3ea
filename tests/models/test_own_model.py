import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer.util import potential_energy

from ppl_compare import Data, Network, UserError, adapt, compare, plugins

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 30, 2))
Y = rng.normal(X @ [1.0, 2.0], 2.0)


def shifted(x, y=None):
    with numpyro.plate("inputs", 2):
        w = numpyro.sample("w", dist.Normal(3.0, 0.5))
    mean = numpyro.deterministic("mean", x @ w)
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, 2.0), obs=y)


def test_prior_mean_and_deterministic_site_match_closed_form():
    methods = "reference:ess=2000,randomized-prior:members=1000,laplace:draws=2000,dropout"
    run = compare(X, Y, test=(NEW, Y), model=shifted, standardize=False, methods=methods)
    covariance = np.linalg.inv(X.T @ X / 4 + np.eye(2) / 0.25)
    mean, sd = NEW @ covariance @ (X.T @ Y / 4 + 3 / 0.25), np.sqrt(np.diag(NEW @ covariance @ NEW.T))
    assert len(run.fits) == 3
    for label in run.fits:
        for found in (run.rows(label), run.predict(NEW, label)):
            assert (np.abs(found["mean"] - mean) < 4 * sd / 1000**0.5).all()
            np.testing.assert_allclose(found["uncertainty_sd"], sd, rtol=4 / 2000**0.5)
            np.testing.assert_allclose(found["risk_sd"], 2)
    assert run.record["methods"]["dropout"]["status"] == "skipped"
    assert "ppl_compare.drop" in run.record["methods"]["dropout"]["reason"]


@pytest.mark.parametrize("name", ["student_t", "hierarchical", "counts", None])
def test_adapter_density_equals_numpyro_density(name, root):
    fn = plugins.load(f"{root}/models/{name}.py:model") if name else Network((3, 2), "gelu", "input")
    model, y = adapt(fn, 2), np.abs(Y).round()
    weights = jnp.asarray(0.3 * np.random.default_rng(0).normal(size=model.size))
    theirs = jax.jit(lambda: potential_energy(fn, (X, y), {}, model.split(weights)))()
    assert float(jax.jit(model.log_posterior)(weights, Data.of(X, y))) == pytest.approx(
        -float(theirs), rel=1e-5
    )


@pytest.mark.parametrize(
    "name", [pytest.param("student_t", marks=pytest.mark.slow), "hierarchical", "counts"]
)
def test_example_models_run(name, root):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(150, 2))
    y = rng.poisson(np.exp(1 + x[:, 0] / 2))
    run = compare(
        x, y, model=f"{root}/models/{name}.py:model", methods="reference:seconds=40,smoothed:members=5"
    )
    assert run.record["reference"]["status"] == "certified"
    assert np.corrcoef(run.rows("reference:seconds=40")["mean"], run.dataset.test.x[:, 0])[0, 1] > 0.85
    assert run.record["methods"]["smoothed:members=5"]["status"] == (
        "skipped" if name == "counts" else "done"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flax_network", "equinox_network"])
def test_library_example_runs_with_dropout(name, root):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(150, 2))
    y = rng.normal(np.tanh(2 * x[:, 0]), 0.2)
    run = compare(x, y, model=f"{root}/models/{name}.py:model", standardize=True, methods="dropout:rate=0.02")
    np.testing.assert_allclose(run.predictions["risk_sd"], 0.2, rtol=4 / 240**0.5)
    assert np.corrcoef(run.predictions["mean"], np.tanh(2 * run.dataset.test.x[:, 0]))[0, 1] > 0.95


@pytest.mark.slow
def test_mixture_example_counts_the_distance_between_modes_as_risk(root):
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, (200, 1))
    y = rng.normal(rng.choice([-1, 1], 200) * (1 + x[:, 0] / 2), 0.15)
    run = compare(x, y, model=f"{root}/models/mixture_density.py:model", methods="reference:seconds=30")
    expected = np.hypot(1 + run.dataset.test.x[:, 0] / 2, 0.15)
    assert np.abs(np.log(run.predictions["risk_sd"] / expected)).mean() < 4 / 320**0.5
    assert run.scores["log_likelihood"][0] > -0.7  # the truth has -0.21, and the best normal -1.38


@pytest.mark.slow
def test_multilevel_example_gives_a_new_group_the_prior_spread(root):
    rng, model = np.random.default_rng(1), f"{root}/models/multilevel.py:model"
    codes, x = np.arange(240) % 12, rng.normal(size=240)
    y = rng.normal(rng.normal(size=12)[codes] + x, 0.3)
    table = pd.DataFrame({"group": [f"g{code}" for code in codes], "size": x, "y": y})
    run = compare(table, target="y", model=model, standardize=True, methods="reference:ess=400")
    rows = run.predict(pd.DataFrame({"size": 0.0, "group": ["g3", "new"]}))
    scale = run.record["scaling"]["y_sd"] * float(
        run.fits["reference:ess=400"]["posterior"]["group_sd"].mean()
    )
    assert rows["is_extrapolation"].tolist() == [False, True]
    np.testing.assert_allclose(rows["uncertainty_sd"], [0.3 / 4, scale], rtol=0.3)


def test_laplace_likelihood_reports_its_sd_as_risk():
    def model(x, y=None):
        numpyro.sample("y", dist.Laplace(x[:, 0] * numpyro.sample("w", dist.Normal()), 3.0), obs=y)

    run = compare(X, Y, model=model, standardize=False, methods="map")
    np.testing.assert_allclose(run.predictions["risk_sd"], 3 * 2**0.5)


def _slope(x):
    return x[:, 0] * numpyro.sample("w", dist.Normal())


def discrete(x, y=None):
    numpyro.sample("y", dist.Normal(_slope(x) * numpyro.sample("z", dist.Bernoulli(0.5))), obs=y)


def unobserved(x, y=None):
    numpyro.sample("y", dist.Normal(_slope(x)))


def twice(x, y=None):
    mean = _slope(x)
    for name in "ab":
        numpyro.sample(name, dist.Normal(mean), obs=y)


def square(x, y=None):
    numpyro.sample("y", dist.Normal(_slope(x)[:, None]), obs=y)


def leaking(x, y=None):
    numpyro.sample("y", dist.Normal(_slope(x) + y.mean()), obs=y)


def centring(x, y=None):
    numpyro.sample("y", dist.Normal(_slope(x - x.mean(0))), obs=y)


def transformed(x, y=None):
    numpyro.sample("y", dist.Normal(_slope(x)), obs=jnp.log1p(y))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (discrete, "'z' is discrete"),
        (unobserved, "no observed site"),
        (twice, "several observed sites"),
        (square, r"broadcasts to \(n, n\)"),
        (leaking, "uses y outside"),
        (centring, "depends on the other rows"),
        (transformed, "a function of y"),
    ],
)
def test_model_that_cannot_be_scored_is_refused_by_name(model, cause):
    with pytest.raises(UserError, match=cause):
        compare(X, Y, model=model)


def test_centred_hierarchy_skips_the_methods_that_need_a_mode():
    def model(x, y=None):
        w = numpyro.sample("w", dist.Normal(0, numpyro.sample("scale", dist.HalfNormal())))
        numpyro.sample("y", dist.Normal(x[:, 0] * w), obs=y)

    with pytest.raises(UserError, match="joint mode"):
        compare(X, Y, model=model, methods="ensemble")


@pytest.mark.parametrize("classes", [2, 3])
def test_user_classifiers_predict_each_label_in_its_column(classes):
    def model(x, y=None):
        logits = x @ numpyro.sample("w", dist.Normal(0, 3).expand((2, classes)).to_event())
        numpyro.sample(
            "y",
            dist.Bernoulli(logits=logits[:, 0]) if classes == 2 else dist.Categorical(logits=logits),
            obs=y,
        )

    x = np.random.default_rng(0).normal(size=(200, 2))
    y = 5 + (np.arctan2(*x.T) / (2 * np.pi) % 1 * classes).astype(int)
    run = compare(x, y, model=model, methods="laplace")
    chosen = run.predictions[[f"p_{5 + k}" for k in range(classes)]].to_numpy().argmax(1)
    assert (5 + chosen == y[run.predictions["row"]]).mean() == run.scores["accuracy"][0] > 0.85
