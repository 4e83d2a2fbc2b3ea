"""Each way of writing a NumPyro model has the posterior that plain NumPyro gives it."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import potential_energy

from ppl_compare import Data, NotApplicable, UserError, adapt, compare, load
from ppl_compare.data.options import TableOptions
from ppl_compare.studies.problem import create_problem

rng = np.random.default_rng(0)
GROUP = np.arange(48) % 4
X = np.c_[GROUP, rng.normal(size=48)]
Y = rng.normal(np.array([-1, 0.5, 0, 1])[GROUP] + 0.7 * X[:, 1], 0.4)
TABLE = pd.DataFrame({"Store name": np.array(list("abcd"))[GROUP], "price": X[:, 1], "sales": Y})


def sample_weights():
    return sample("w", dist.Normal(), sample_shape=(2,))


def observe(mean, y, **options):
    sample("y", dist.Normal(mean, sample("sd", dist.HalfNormal())), obs=y, **options)


def numpy_sizes(x, y=None):
    group = x[:, 0].astype(int)
    with numpyro.plate("groups", len(np.unique(group))):
        intercepts = sample("intercepts", dist.Normal(0, 2 * float(np.std(x[:, 1]))))
    slopes = sample("slopes", dist.Normal().expand([group.max() + 1]))
    observe(intercepts[group] + slopes[group] * np.tanh(x[:, 1]), y)


def factor_prior(x, y=None):
    weights = sample_weights()
    numpyro.factor("similar", -100 * (weights[0] - weights[1]) ** 2)
    observe(x @ weights, y)


def hierarchy(x, y=None):
    scale = sample("scale", dist.HalfNormal())
    observe(sample("a", dist.Normal(0, scale)) * x[:, 0] + sample("b", dist.Normal(0, scale)) * x[:, 1], y)


def prior_from_rows(x, y=None):
    knot = sample("knot", dist.Uniform(x[:, 1].min(), x[:, 1].max()))
    observe(sample("slope", dist.Normal(0, 10 / len(x))) * x[:, 0] + 0.7 * (x[:, 1] - knot), y)


def scanned_terms(x, y=None):
    def add_term(total, column):
        return total + sample("gain", dist.Gamma(2.0, 2.0)) * column + sample("shift", dist.Normal()), None

    observe(scan(add_term, jnp.zeros(len(x)), x.T)[0], y)


def masked_by_handler(x, y=None):
    mean, sd = x @ sample_weights(), sample("sd", dist.HalfNormal())
    with numpyro.plate("rows", len(x)), handlers.mask(mask=True if y is None else ~np.isnan(y) & (y > -1)):
        sample("y", dist.Normal(mean, sd), obs=y)


def masked_by_argument(x, y=None):
    observe(x @ sample_weights(), y, obs_mask=None if y is None else x[:, 0] > 0)


IDIOMS = {
    "numpy_sizes": numpy_sizes,
    "factor_prior": factor_prior,
    "conditioned_child": handlers.condition(hierarchy, {"a": 0.05}),
    "prior_from_rows": prior_from_rows,
    "scanned_terms": scanned_terms,
    "masked_by_handler": masked_by_handler,
    "masked_by_argument": masked_by_argument,
}


def assert_matches_nuts(run, model, args, test_args, site="y"):
    """Compare the reference's mean and two parts with those of NumPyro's NUTS, within 4 standard errors."""
    mcmc = MCMC(NUTS(model, target_accept_prob=0.95), num_warmup=500, num_samples=3000, progress_bar=False)
    mcmc.run(jax.random.key(0), *args)
    latents = {name: mcmc.get_samples()[name] for name in mcmc.last_state.z if name != "y_unobserved"}

    def compute_moments(draw):
        fn = handlers.trace(handlers.substitute(handlers.seed(model, 0), draw)).get_trace(*test_args)[site][
            "fn"
        ]
        return jnp.ravel(fn.mean), jnp.ravel(jnp.broadcast_to(fn.variance, fn.shape()))

    means, variances = (np.asarray(values, float) for values in jax.jit(jax.vmap(compute_moments))(latents))
    actual = run.rows(run.record["reference"]["label"])
    assert run.record["reference"]["status"] == "certified"
    for estimate, draws in [
        (actual["mean"], means),
        (actual["uncertainty_sd"] ** 2, (means - means.mean(0)) ** 2),
        (actual["risk_sd"] ** 2, variances),
    ]:
        error = draws.std(0) * np.sqrt(1 / np.clip(effective_sample_size(draws[None]), 1, 3000) + 1 / 1000)
        np.testing.assert_array_less(np.abs(estimate - draws.mean(0)), 4 * error)


@pytest.mark.slow
@pytest.mark.parametrize("name", IDIOMS)
def test_idiom_matches_numpyro_nuts(name):
    run = compare(X, Y, test=(X[-8:], Y[-8:]), model=IDIOMS[name], methods="reference:ess=1000")
    assert_matches_nuts(run, IDIOMS[name], (X, Y), (run.dataset.test.x,))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("group_index", "vague_precision", "sample_shape", "column_output"),
        *("layers_in_scan", "prior_scaled_by_rows", "subsampled_plate"),
    ],
)
def test_shared_case_matches_numpyro_nuts(name, shared_data):
    cases = runpy.run_path(shared_data.parent / "cases" / "models.py")
    model, x, y = cases[name]()
    run = compare(x, y, test=(x[:6], y[:6]), model=model, methods="reference:ess=1000")
    # NUTS cannot subsample, and this model is the same on all rows.
    oracle = cases["sample_shape"]()[0] if name == "subsampled_plate" else model
    assert_matches_nuts(run, oracle, (x, y), (x[:6],))


@pytest.mark.slow
def test_named_columns_match_numpyro_nuts():
    def model(store_name, exposure, x, count=None):
        intercepts = sample("intercepts", dist.Normal().expand([len(np.unique(store_name))]))
        rate = exposure * jnp.exp(intercepts[store_name] + sample("slope", dist.Normal()) * x[:, 0])
        sample("y", dist.Poisson(rate), obs=count)

    exposure = np.linspace(1, 30, 48)
    counts = np.random.default_rng(1).poisson(exposure * np.exp(Y / 2))
    table = TABLE.assign(exposure=exposure, sales=counts)
    run = compare(
        table, target="sales", test=table[:6], model=model, standardize=True, methods="reference:ess=1000"
    )
    x = (X[:, 1:] - X[:, 1].mean()) / X[:, 1].std()
    assert_matches_nuts(run, model, (GROUP, exposure, x, counts), (GROUP[:6], exposure[:6], x[:6]))


@pytest.mark.slow
def test_ordered_labels_match_numpyro_nuts(shared_data):
    model, x, labels = runpy.run_path(shared_data.parent / "cases" / "models.py")["ordered_labels"]()
    run = compare(
        pd.DataFrame({"x": x[:, 0], "y": labels}), target="y", model=model, methods="reference:ess=1000"
    )
    rows = run.dataset.train.index
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=3000, progress_bar=False)
    mcmc.run(jax.random.key(0), x[rows], labels.codes[rows].astype(int))
    expected, actual = (
        np.asarray(mcmc.get_samples()["b"]),
        run.fits["reference:ess=1000"]["posterior"]["b"].values,
    )
    error = np.sqrt(1 / effective_sample_size(expected[None]) + 1 / effective_sample_size(actual))
    assert abs(actual.mean() - expected.mean()) < 4 * error * expected.std()
    assert actual.std() == pytest.approx(expected.std(), rel=4 * error)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "skipped"),
    [
        ("factor_prior", {"randomized-prior"}),
        ("numpy_sizes", set()),
        ("prior_from_rows", set()),
        ("scanned_terms", set()),
    ],
)
def test_each_method_applies_or_is_skipped(name, skipped):
    methods = "vi,laplace,smoothed:members=4,randomized-prior:members=4,sghmc,dropout,gp"
    run = compare(X, Y, model=IDIOMS[name], methods=methods)
    statuses = {label.partition(":")[0]: entry["status"] for label, entry in run.record["methods"].items()}
    assert statuses == {
        label: "skipped" if label in {*skipped, "dropout", "gp"} else "done" for label in statuses
    }


def create_test_problem(model):
    return create_problem(X, TableOptions(), {"model": model}, y=Y, test=(X[:8], Y[:8]))


@pytest.mark.parametrize(
    "name",
    ["factor_prior", "prior_from_rows", "numpy_sizes", pytest.param("scanned_terms", marks=pytest.mark.slow)],
)
def test_density_on_a_subset_of_rows_has_the_training_prior(name):
    model, weights = create_test_problem(IDIOMS[name]).model, np.linspace(-0.5, 0.7, 20)
    weights = weights[: model.size]

    def compute_density(weights, data):
        halves = (
            model.log_likelihood(weights, data.take(slice(2))),
            model.log_likelihood(weights, data.take(slice(2, None))),
        )
        return model.log_prior(weights, data.x[:2]) + sum(map(jnp.sum, halves))

    expected = -jax.jit(lambda parts: potential_energy(IDIOMS[name], (X, Y), {}, parts))(model.split(weights))
    assert float(jax.jit(compute_density)(weights, Data.of(X, Y))) == pytest.approx(float(expected), rel=1e-5)
    assert not model.hierarchical
    assert model.noise_sites == ("sd",)


def test_prior_draws_are_refused_with_a_factor():
    with pytest.raises(NotApplicable, match="'similar' is part of the prior"):
        adapt(factor_prior, 2).prior_draws(np.random.default_rng(0), 1, X)


@pytest.mark.slow
def test_prior_draws_of_scanned_sites_are_independent():
    draws = adapt(scanned_terms, 2).prior_draws(np.random.default_rng(0), 1000, X)
    values = np.c_[np.exp(draws[:, :2]), draws[:, 2:4]]
    np.testing.assert_allclose(values.mean(0), [1, 1, 0, 0], atol=4 / 1000**0.5)
    np.testing.assert_allclose(np.corrcoef(values.T), np.eye(4), atol=4 / 1000**0.5)


def test_masked_rows_are_neither_fitted_nor_scored():
    dataset = create_test_problem(masked_by_argument).dataset
    np.testing.assert_array_equal(dataset.train.y, Y[GROUP > 0])
    np.testing.assert_array_equal(dataset.test.index, [1, 2, 3, 5, 6, 7])
    assert dataset.notes[-1] == "Left out 12 training rows and 2 test rows that the model masks."


def store_means(store_name, price, sales=None):
    intercepts = sample("intercepts", dist.Normal(0, 3).expand([len(np.unique(store_name))]))
    sample("y", dist.Normal(intercepts[store_name] + 0.7 * price, 0.4), obs=sales)


@pytest.mark.slow
def test_named_columns_are_found_after_reloading(tmp_path):
    table = TABLE.assign(unused=np.nan)
    compare(table, target="sales", test=table[:4], model=store_means, methods="map", out=tmp_path / "run")
    run, rows = load(tmp_path / "run"), pd.DataFrame({"price": [0.0, 1.0], "Store name": ["d", "b"]})
    intercepts = np.bincount(GROUP, Y - 0.7 * X[:, 1]) / (12 + 0.4**2 / 9)
    np.testing.assert_allclose(
        run.predict(rows, model=store_means)["mean"], intercepts[[3, 1]] + [0, 0.7], atol=1e-3
    )
    with pytest.raises(UserError, match="index 4 is out of bounds"):
        run.predict(rows.replace("b", "e"), model=store_means)


def row_factor(x, y=None):
    mean = x @ sample_weights()
    numpyro.factor("penalty", -jnp.abs(mean).sum())
    observe(mean, y)


def target_factor(x, y=None):
    numpyro.factor("likelihood", -((y - x @ sample_weights()) ** 2).sum())


def scaled(x, y=None):
    with handlers.scale(scale=0.5):
        observe(x @ sample_weights(), y)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (row_factor, "'penalty' depends on x, so it is not part of the prior"),
        (target_factor, "not as a factor"),
        (scaled, "handlers.scale"),
        (lambda x, y: observe(np.asarray(x)[:, 1] * sample_weights()[0], y), "holds the training rows"),
        (lambda x, y: observe(x[:, 1] * float(sample_weights()[0]), y), "ConcretizationTypeError"),
        (lambda x, y: observe(sample_weights()[x[:, 0]], y), r"astype\(int\)"),
        (lambda x, y: observe(sample_weights()[x[:, 0].astype(int)], y), "out of bounds"),
        (lambda x, y: observe((x @ sample_weights())[y > 0], y[y > 0]), "handlers.mask"),
        (lambda x, exposure, y=None: None, "'exposure' is not x, y or an input column"),
    ],
)
def test_refusal_names_the_cause(model, cause):
    with pytest.raises(UserError, match=cause):
        create_test_problem(model)
