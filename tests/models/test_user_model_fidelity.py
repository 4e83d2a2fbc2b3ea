"""A user's model is the model that they wrote, on the columns that they gave."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from scipy import optimize

from ppl_compare import Data, Network, UserError, adapt, compare, method
from ppl_compare.estimator import UncertaintyRegressor

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 2))
Y = rng.normal(X @ [0.6, -0.4], 0.3)
DRAW_COUNT = 1000


def assert_matches_linear_posterior(prediction, design, y, noise_sd, prior_sd, new_design, ess=DRAW_COUNT):
    covariance = np.linalg.inv(design.T @ design / noise_sd**2 + np.eye(design.shape[1]) / prior_sd**2)
    mean = new_design @ covariance @ design.T @ y / noise_sd**2
    sd = np.sqrt(np.diag(new_design @ covariance @ new_design.T))
    np.testing.assert_array_less(np.abs(prediction["mean"] - mean), 4 * sd / ess**0.5)
    np.testing.assert_allclose(prediction["uncertainty_sd"], sd, rtol=4 / (2 * ess) ** 0.5)


def test_model_receives_an_intercept_and_a_group_index_unchanged():
    def model(x, y=None):
        weights = sample("weights", dist.Normal(0, 10), sample_shape=(4,))
        sample("y", dist.Normal(weights[3] * x[:, 0] + weights[x[:, 1].astype(int)], 0.3), obs=y)

    group = np.arange(60) % 3
    frame = pd.DataFrame({"one": 1, "id": group, "y": Y + 20 + 5 * (group == 1)})
    run = compare(frame, target="y", test=frame.head(3), model=model, methods="laplace")
    design = np.c_[np.eye(3)[group], np.ones(60)]
    assert_matches_linear_posterior(run.rows("laplace"), design, frame["y"].to_numpy(), 0.3, 10, design[:3])
    assert run.record["model"]["standardize"] is False


def test_standardize_scales_a_users_model_on_request():
    def model(x, y=None):
        sample("y", dist.Normal(sample("slope", dist.Normal()) * x[:, 0], 0.5), obs=y)

    run = compare(X, Y, model=model, standardize=True, methods="map")
    np.testing.assert_allclose(run.predictions["risk_sd"], 0.5 * run.dataset.train.y.std(), rtol=1e-6)


def test_declared_class_order_sets_the_sign_of_an_ordinal_slope():
    def model(x, y=None):
        logits = sample("slope", dist.Normal(0, 3)) * x[:, :1] * jnp.arange(3)
        sample("y", dist.Categorical(logits=logits), obs=y)

    labels = pd.Categorical.from_codes(
        np.digitize(X[:, 0], [-0.3, 0.3]), ["low", "medium", "high"], ordered=True
    )
    run = compare(pd.DataFrame({"x": X[:, 0], "y": labels}), target="y", model=model, methods="map")
    assert run.dataset.encoder.classes == ("low", "medium", "high")
    assert run.fits["map"]["posterior"]["slope"].item() > 2


def test_second_comparison_uses_the_current_value_of_a_closure():
    def model(x, y=None):
        weights = sample("weights", dist.Normal(0, prior_sd), sample_shape=(2,))
        sample("y", dist.Normal(x @ weights, 0.3), obs=y)

    for prior_sd in (10.0, 0.03):
        run = compare(X, Y, test=(X[:4], Y[:4]), model=model, methods="laplace")
        assert_matches_linear_posterior(run.rows("laplace"), X, Y, 0.3, prior_sd, X[:4])


def test_prediction_is_refused_after_a_value_that_the_model_reads_has_changed():
    settings = {"factor": 1.0}

    def model(x, y=None):
        sample("y", dist.Normal(settings["factor"] * sample("slope", dist.Normal()) * x[:, 0], 0.3), obs=y)

    run = compare(X, Y, model=model, methods="map")
    estimator = UncertaintyRegressor("map", model=model).fit(X, Y)
    expected = run.predict(X)
    settings["factor"] = 1.1
    for predict in (run.predict, estimator.predict):
        with pytest.raises(UserError, match="has changed"):
            predict(X)
    settings["factor"] = 1.0
    pd.testing.assert_frame_equal(run.predict(X), expected)


@pytest.mark.parametrize("size", [1, 3, 5000])
@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray], ids=["numpy", "jax"])
def test_fingerprint_covers_constants_inside_an_inner_jit(size, convert):
    def get_fingerprint(value):
        table = convert(np.where(np.arange(size) == size // 2, value, 0.0))
        shift = jax.jit(lambda mean: mean + jax.jit(lambda: (table * mean[0]).sum())())

        def model(x, y=None):
            sample("y", dist.Normal(jax.vmap(shift)(sample("slope", dist.Normal()) * x)[:, 0]), obs=y)

        return adapt(model, 1).fingerprint

    assert get_fingerprint(1.0) == get_fingerprint(1.0) != get_fingerprint(1.001)


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x / x.max(),
        lambda x: x / jnp.abs(x).max(0),
        lambda x: x - x.min(),
        lambda x: jnp.minimum(x, jnp.quantile(x, 0.99)),
        lambda x: x / jnp.maximum(x.max(), 100),
        lambda x: 1.0 * (x > jnp.median(x)),
        lambda x: x + 1e-3 * jnp.roll(x, 1, 0),
        lambda x: x / len(x),
    ],
)
def test_dependence_on_other_rows_is_refused(transform):
    def model(x, y=None):
        sample("y", dist.Normal(sample("slope", dist.Normal()) * transform(x)[:, 0]), obs=y)

    with pytest.raises(UserError, match="depends on the other rows"):
        compare(1000 * X, Y, model=model, methods="map")


@pytest.mark.parametrize(
    "observe",
    [
        lambda slope, x, y: sample("y", dist.Normal(slope * x[:, 0]), obs=jnp.minimum(y, 50)),
        lambda slope, x, y: sample("y", dist.Categorical(probs=jax.nn.sigmoid(slope * x)), obs=y.astype(int)),
    ],
)
def test_density_that_differs_from_numpyros_is_refused(observe):
    def model(x, y=None):
        observe(sample("slope", dist.Normal()), x, y)

    with pytest.raises(UserError, match="NumPyro's log density"):
        compare(X, 100 * (Y > 0), model=model, methods="map")


def test_conditioned_site_is_a_constant():
    def model(x, y=None):
        weights = sample("weights", dist.Normal(), sample_shape=(2,))
        sample("y", dist.Normal(x @ weights, sample("noise_sd", dist.HalfNormal())), obs=y)

    conditioned = handlers.condition(model, {"noise_sd": 3.0})
    run = compare(X, Y, test=(X[:4], Y[:4]), model=conditioned, methods="laplace")
    assert_matches_linear_posterior(run.rows("laplace"), X, Y, 3.0, 1.0, X[:4])


NOISE_PRIORS = {
    "gamma": lambda: sample("precision", dist.Gamma(0.001, 0.001)) ** -0.5,
    "inverse gamma": lambda: sample("variance", dist.InverseGamma(0.001, 0.001)) ** 0.5,
    "half-t": lambda: sample("sd", dist.TruncatedDistribution(dist.StudentT(3.0), low=0.0)),
    "unconstrained": lambda: sample("sd", dist.Normal(0, 5)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning:tensorflow_probability")
@pytest.mark.parametrize(
    "prior",
    [name if name == "gamma" else pytest.param(name, marks=pytest.mark.slow) for name in NOISE_PRIORS],
)
def test_methods_start_under_any_noise_prior(prior):
    def model(x, y=None):
        weights = sample("weights", dist.Normal(), sample_shape=(2,))
        sample("y", dist.Normal(x @ weights, NOISE_PRIORS[prior]()), obs=y)

    run = compare(X, Y, test=(X[:4], Y[:4]), model=model, methods="reference,map")
    residual_sd = np.sqrt(np.linalg.lstsq(X, Y)[1][0] / 58)
    assert run.record["reference"]["status"] == "certified"
    # Weak priors move the estimate by less than its posterior sd.
    np.testing.assert_allclose(run.predictions["risk_sd"], np.full(8, residual_sd), rtol=(2 * 58) ** -0.5)


def poisson_regression(x, y=None):
    log_rate = sample("intercept", dist.Normal(10, 5)) + sample("slope", dist.Normal()) * x[:, 0]
    sample("y", dist.Poisson(jnp.exp(log_rate)), obs=y)


@pytest.mark.parametrize("seed", range(6))
def test_reference_certifies_counts_near_a_million_from_single_precision(seed):
    counts = np.random.default_rng(1).poisson(np.exp(14 + 0.3 * X[:, 0]))
    data, design = Data.of(X[:, :1], counts), np.c_[np.ones(60), X[:, 0]]
    fit = method("reference:seconds=20").fit(adapt(poisson_regression, 1), data, jax.random.key(seed))
    expected_sd = np.sqrt(np.diag(np.linalg.inv(design.T @ (counts[:, None] * design))))
    assert fit.details["status"] == "certified"
    np.testing.assert_allclose(fit.draws["weights"].std((0, 1)), expected_sd, rtol=4 / 800**0.5)


def test_methods_fit_a_poisson_regression_on_inputs_in_large_units():
    x = np.random.default_rng(2).uniform(200, 900, (60, 1))
    counts = np.random.default_rng(3).poisson(np.exp(1 + 0.003 * x[:, 0]))
    run = compare(x, counts, test=(x[:4], counts[:4]), model=poisson_regression, methods="vi,laplace")
    design = np.c_[np.ones(60), x / 1000]
    mode = optimize.root(lambda w: design.T @ (counts - np.exp(design @ w)), [1, 3]).x
    for label in run.fits:
        # The prior moves the mean by under a tenth of the posterior's sd, which is itself under 10%.
        np.testing.assert_allclose(run.rows(label)["mean"], np.exp(design[:4] @ mode), rtol=0.02)
    assert len(run.fits) == 2


@pytest.mark.parametrize(("offset", "unit"), [(1e8, 1.0), (0.0, 1e-5), (0.0, 1e6)])
def test_methods_are_exact_in_any_units(offset, unit):
    def model(x, y=None):
        slope = sample("slope", dist.Normal(0, max(unit, 1)))
        sample("y", dist.Normal(offset + slope * (x[:, 0] - offset), 0.3 * unit), obs=y)

    x, y = X[:, :1] + offset, unit * Y + offset
    run = compare(x, y, test=(x[:4], y[:4]), model=model, methods="reference,vi,laplace")
    assert len(run.fits) == 3
    for label in run.fits:
        rows = run.rows(label).assign(mean=lambda table: table["mean"] - offset)
        assert_matches_linear_posterior(
            rows, X[:, :1], unit * Y, 0.3 * unit, max(unit, 1), X[:4, :1], ess=400
        )


def test_weight_limit_is_checked_before_any_allocation():
    with pytest.raises(UserError, match="10,000,500,002 weights"):
        adapt(Network((100_000, 100_000)), 2)


@pytest.mark.parametrize("label", ["reference", "vi:steps=2000", "laplace"])
def test_enabled_double_precision_is_kept(label):
    with jax.enable_x64(True):
        fit = method(label).fit(adapt(Network(()), 2), Data.of(X, Y), jax.random.key(0))
        means = fit.predict(X).loc
    assert not np.array_equal(fit.draws["weights"], fit.draws["weights"].astype(np.float32))
    assert not np.array_equal(means, means.astype(np.float32))


@pytest.mark.parametrize(
    "compute_mean",
    [
        lambda x, w: jnp.sin(x @ w * 100) + jnp.log(x[:, 0]),
        lambda x, w: (x @ w[:, None]).squeeze() * jnp.exp(x[:, 1]),
        lambda x, w: jax.vmap(lambda row: row @ w / jnp.linalg.norm(row))(x),
        lambda x, w: jax.lax.fori_loop(
            0, 2, lambda i, total: total + w[i] * x[:, i], jnp.zeros(len(x), "float32")
        ),
    ],
)
def test_row_wise_models_are_accepted(compute_mean):
    def model(x, y=None):
        sample("y", dist.Normal(compute_mean(x, sample("w", dist.Normal(), sample_shape=(2,))), 0.3), obs=y)

    assert np.isfinite(compare(np.abs(X), Y, model=model, methods="map").scores["log_likelihood"]).all()
