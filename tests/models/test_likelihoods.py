"""Each likelihood's two parts against plain NumPyro NUTS, with moments from SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from scipy import special, stats

from ppl_compare import method
from ppl_compare.data.options import TableOptions
from ppl_compare.studies.evaluation import fit_and_validate
from ppl_compare.studies.problem import create_problem
from ppl_compare.tfp import tfp

pytestmark = pytest.mark.slow

X, NEW_X = np.linspace(-1, 1, 40)[:, None], np.array([[-1.5], [0.1], [1.0]])
TRUE_ETA = 0.5 + 0.8 * X[:, 0]


class Latents(dict):
    """Samples each site on first use in a model. Outside a model it holds posterior draws."""

    def get_site(self, name, prior):
        if name not in self:
            self[name] = numpyro.sample(name, prior)
        return self[name]

    def get_line(self, x, name="eta"):
        return self.get_site(f"{name}_b", dist.Normal()) + self.get_site(f"{name}_w", dist.Normal()) * x[:, 0]

    @property
    def sd(self):
        return self.get_site("sd", dist.HalfNormal())

    @property
    def df(self):
        return 2 + self.get_site("excess", dist.LogNormal(1, 1))

    @property
    def cutpoints(self):
        return jnp.array([-0.5, 0.5]) * self.get_site("gap", dist.LogNormal(0.5, 1))


def add_zeros(gate, base):
    mean = (1 - gate) * base.mean()
    return mean, (1 - gate) * (base.var() + base.mean() ** 2) - mean**2


def compute_ordinal_moments(p, x):
    cdf = special.expit(np.asarray(p.cutpoints)[:, None] - 3 * p.get_line(x)[..., None])
    probabilities = np.diff(cdf, prepend=0, append=1)
    return probabilities @ [0, 1, 2], probabilities @ [0, 1, 4] - (probabilities @ [0, 1, 2]) ** 2


def create_mixture(p, x):
    components = dist.Normal(p.get_line(x)[:, None] + jnp.array([0, 3]), p.sd)
    return dist.MixtureSameFamily(dist.Categorical(jnp.array([0.75, 0.25])), components)


def get_rate(p, x):
    return jnp.exp(p.get_line(x))


def get_probability(p, x):
    return jax.nn.sigmoid(p.get_line(x))


# The targets, the likelihood in plain NumPyro, and its mean and variance.
BUILT_IN = {
    "normal": (
        lambda rng: rng.normal(TRUE_ETA, 0.5),
        lambda p, x: dist.Normal(p.get_line(x), p.sd),
        lambda p, x: (p.get_line(x), p.sd**2),
    ),
    "student-t": (
        lambda rng: TRUE_ETA + 0.3 * rng.standard_t(4, len(X)),
        lambda p, x: dist.StudentT(p.df, p.get_line(x), p.sd * jnp.sqrt(1 - 2 / p.df)),
        lambda p, x: stats.t.stats(p.df, p.get_line(x), p.sd * np.sqrt(1 - 2 / p.df)),
    ),
    "lognormal": (
        lambda rng: rng.lognormal(TRUE_ETA, 0.5),
        lambda p, x: dist.LogNormal(p.get_line(x), p.sd),
        lambda p, x: stats.lognorm.stats(p.sd, scale=get_rate(p, x)),
    ),
    "hurdle": (
        lambda rng: rng.lognormal(TRUE_ETA, 0.5) * rng.binomial(1, 0.7, len(X)),
        lambda p, x: dist.HurdleLogNormal(jax.nn.sigmoid(2 * p.get_line(x, "gate")), p.get_line(x), p.sd),
        lambda p, x: add_zeros(
            special.expit(2 * p.get_line(x, "gate")), stats.lognorm(p.sd, 0, get_rate(p, x))
        ),
    ),
    "poisson": (
        lambda rng: rng.poisson(np.exp(TRUE_ETA)),
        lambda p, x: dist.Poisson(get_rate(p, x)),
        lambda p, x: stats.poisson.stats(get_rate(p, x)),
    ),
    "negative-binomial": (
        lambda rng: rng.poisson(rng.gamma(2, np.exp(TRUE_ETA))),
        lambda p, x: dist.NegativeBinomial2(get_rate(p, x), 1 / (p.sd**2 + 1e-4)),
        lambda p, x: stats.nbinom.stats(1 / (p.sd**2 + 1e-4), 1 / (1 + get_rate(p, x) * (p.sd**2 + 1e-4))),
    ),
    "ordinal": (
        lambda rng: np.digitize(rng.logistic(2 * TRUE_ETA), [0, 2]),
        lambda p, x: dist.OrderedLogistic(3 * p.get_line(x), p.cutpoints),
        compute_ordinal_moments,
    ),
}
OWN = {
    "gamma": (
        lambda rng: rng.gamma(4, np.exp(TRUE_ETA) / 4),
        lambda p, x: dist.Gamma(p.sd**-2, p.sd**-2 / get_rate(p, x)),
        lambda p, x: stats.gamma.stats(p.sd**-2, scale=get_rate(p, x) * p.sd**2),
    ),
    "beta": (
        lambda rng: rng.beta(3 * np.exp(TRUE_ETA), 3),
        lambda p, x: dist.Beta(get_rate(p, x) / p.sd, 1 / p.sd),
        lambda p, x: stats.beta.stats(get_rate(p, x) / p.sd, 1 / p.sd),
    ),
    "binomial": (
        lambda rng: rng.binomial(5 + 5 * (X[:, 0] > 0), special.expit(TRUE_ETA)),
        lambda p, x: dist.Binomial(5 + 5 * (x[:, 0] > 0), logits=p.get_line(x)),
        lambda p, x: stats.binom.stats(5 + 5 * (x[:, 0] > 0), get_probability(p, x)),
    ),
    "zero-inflated": (
        lambda rng: rng.poisson(np.exp(TRUE_ETA)) * rng.binomial(1, 0.7, len(X)),
        lambda p, x: dist.ZeroInflatedPoisson(p.sd / (1 + p.sd), get_rate(p, x)),
        lambda p, x: add_zeros(p.sd / (1 + p.sd), stats.poisson(get_rate(p, x))),
    ),
    "truncated": (
        lambda rng: stats.truncnorm.rvs(-2 * TRUE_ETA, np.inf, TRUE_ETA, 0.5, random_state=rng),
        lambda p, x: dist.TruncatedNormal(p.get_line(x), p.sd, low=0.0),
        lambda p, x: stats.truncnorm.stats(-p.get_line(x) / p.sd, np.inf, p.get_line(x), p.sd),
    ),
    "censored": (
        lambda rng: rng.normal(TRUE_ETA, 0.5) - 0.5 * (X[:, 0] > 0.6),
        lambda p, x: dist.RightCensoredDistribution(dist.Normal(p.get_line(x), p.sd), x[:, 0] > 0.6),
        lambda p, x: (p.get_line(x), p.sd**2),
    ),
    "mixture": (
        lambda rng: rng.normal(TRUE_ETA + 3 * rng.binomial(1, 0.25, len(X)), 0.5),
        create_mixture,
        lambda p, x: (p.get_line(x) + 0.75, p.sd**2 + 9 * 0.25 * 0.75),
    ),
    "tfp": (
        lambda rng: rng.gumbel(TRUE_ETA, 0.5),
        lambda p, x: tfp().distributions.Gumbel(p.get_line(x), p.sd),
        lambda p, x: stats.gumbel_r.stats(p.get_line(x), p.sd),
    ),
}


def summarize(mean, variance, chain_count):
    """The posterior means that give the mean and both parts, and their Monte Carlo errors."""
    mean, variance = np.broadcast_arrays(np.asarray(mean, float), np.asarray(variance, float))
    values = np.hstack([mean, (mean - mean.mean(0)) ** 2, variance])
    sizes = np.minimum(effective_sample_size(values.reshape(chain_count, -1, values.shape[1])), len(values))
    return values.mean(0), values.std(0) / np.sqrt(sizes)


@pytest.mark.parametrize("name", BUILT_IN | OWN)
def test_parts_agree_with_numpyro_nuts(name):
    draw_targets, create_distribution, compute_moments = (BUILT_IN | OWN)[name]
    y = draw_targets(np.random.default_rng(0))

    def model(x, y=None):
        numpyro.sample("y", create_distribution(Latents(), x), obs=y)

    nuts = MCMC(NUTS(model), num_warmup=500, num_samples=4000, progress_bar=False)
    nuts.run(jax.random.key(0), jnp.asarray(X), jnp.asarray(y))
    draws = Latents({site: np.asarray(values, float)[:, None] for site, values in nuts.get_samples().items()})
    expected, expected_error = summarize(*compute_moments(draws, NEW_X), 1)

    options = {"likelihood": name, "noise": "constant", "hidden": (), "standardize": False}
    options = options if name in BUILT_IN else {"model": model}
    problem = create_problem(X, TableOptions(), options, y=y, test=(X[:3], y[:3]))
    fit = fit_and_validate(problem, method("reference:seconds=600"), "reference", 0)
    parts = problem.mixture(fit, NEW_X).parts
    actual, error = summarize(parts.f, parts.variance, fit.shape[0])
    assert fit.details["status"] == "certified"
    np.testing.assert_array_less(np.abs(actual - expected), 4 * np.hypot(error, expected_error))
