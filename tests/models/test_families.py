"""Each family's log density, moments, CDF, quantiles and CRPS against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints, transforms
from scipy import integrate, special, stats

from ppl_compare.errors import UserError
from ppl_compare.models.families import extract_observation, find_family
from ppl_compare.scores.mixture import Mixture
from ppl_compare.tfp import tfp

VALUES = np.array([[1.5, 2.0, 4.0], [2.5, 1.2, 6.0]])  # a parameter for each draw and row
COUNTS = np.array([5.0, 9.0, 40.0])
CUTPOINTS = np.array([1.0, 2.0, 4.5])


class Triangular(dist.Distribution):
    """A user's distribution, which has a log density and nothing else."""

    support = constraints.unit_interval

    def __init__(self, power):
        self.power = power
        super().__init__(jnp.shape(power))

    def log_prob(self, value):
        return jnp.log(self.power) + (self.power - 1) * jnp.log(value)


class ShiftedNormal(dist.Normal):
    """It inherits a mean and a CDF that are wrong for it."""

    def log_prob(self, value):
        return super().log_prob(value - 100)


def tabulate(masses):
    return stats.rv_discrete(values=(np.arange(len(masses)), masses / masses.sum()))


def add_zeros(base, gate, is_hurdle=False):
    masses = base.pmf(np.arange(300))
    masses[0] *= not is_hurdle
    return tabulate((1 - gate) * masses / masses.sum() + gate * (np.arange(300) == 0))


class Weighted:
    """A mixture of SciPy's continuous distributions."""

    def __init__(self, weights, *components):
        for name in ("pdf", "cdf", "mean"):
            setattr(self, name, self._combine(weights, components, name))
        second = sum(w * (c.var() + c.mean() ** 2) for w, c in zip(weights, components, strict=True))
        self.var = lambda: second - self.mean() ** 2

    @staticmethod
    def _combine(weights, components, name):
        return lambda *y: sum(w * getattr(c, name)(*y) for w, c in zip(weights, components, strict=True))


class Truncated:
    def __init__(self, base, low, high=np.inf):
        mass = base.cdf(high) - base.cdf(low)
        self.pdf = lambda y: base.pdf(y) / mass
        self.cdf = lambda y: np.clip((base.cdf(y) - base.cdf(low)) / mass, 0, 1)
        self.mean = lambda: integrate.quad(lambda y: y * self.pdf(y), low, high)[0]
        self.var = lambda: integrate.quad(lambda y: y**2 * self.pdf(y), low, high)[0] - self.mean() ** 2


def create_truncated_t(df, loc, low):
    tfp()  # NumPyro imports it for the Student-t's CDF
    return dist.TruncatedDistribution(dist.StudentT(df, loc), low=low)


def create_normal_mixture(a):
    components = dist.Normal(jnp.stack([a, -a, 3 * a], -1), jnp.array([0.5, 1, 2]))
    return dist.MixtureSameFamily(dist.Categorical(jnp.array([0.2, 0.3, 0.5])), components)


def create_tfp_mixture(a):
    tfd = tfp().distributions
    components = tfd.Normal(jnp.stack([a, -a, 3 * a], -1), jnp.array([0.5, 1, 2]))
    return tfd.MixtureSameFamily(tfd.Categorical(probs=jnp.array([0.2, 0.3, 0.5])), components)


def expect_normal_mixture(a, n):
    return Weighted((0.2, 0.3, 0.5), stats.norm(a, 0.5), stats.norm(-a, 1), stats.norm(3 * a, 2))


FAST_CASES = {
    "lognormal": (lambda a: dist.LogNormal(a, 0.6), lambda a, n: stats.lognorm(0.6, scale=np.exp(a))),
    "negative binomial": (
        lambda a: dist.NegativeBinomial2(a, 3.0),
        lambda a, n: stats.nbinom(3, 3 / (3 + a)),
    ),
    "ordered": (
        lambda a: dist.OrderedLogistic(a, CUTPOINTS),
        lambda a, n: tabulate(np.diff(special.expit(CUTPOINTS - a), prepend=0, append=1)),
    ),
    "binomial": (
        lambda a: dist.Binomial(COUNTS, logits=a - 3),
        lambda a, n: stats.binom(n, special.expit(a - 3)),
    ),
    "mixture": (create_normal_mixture, expect_normal_mixture),
}
SLOW_CASES = {
    "gamma": (lambda a: dist.Gamma(a, 0.01), lambda a, n: stats.gamma(a, scale=100)),
    "beta": (lambda a: dist.Beta(a, 0.8), lambda a, n: stats.beta(a, 0.8)),
    "beta proportion": (
        lambda a: dist.BetaProportion(a / 10, 20.0),
        lambda a, n: stats.beta(2 * a, 20 - 2 * a),
    ),
    "beta-binomial": (lambda a: dist.BetaBinomial(a, 2.0, COUNTS), lambda a, n: stats.betabinom(n, a, 2)),
    "geometric": (lambda a: dist.Geometric(1 / a), lambda a, n: stats.geom(1 / a, loc=-1)),
    "zero-inflated": (
        lambda a: dist.ZeroInflatedPoisson(0.3, a),
        lambda a, n: add_zeros(stats.poisson(a), 0.3),
    ),
    "hurdle": (lambda a: dist.HurdlePoisson(0.3, a), lambda a, n: add_zeros(stats.poisson(a), 0.3, True)),
    "truncated normal": (
        lambda a: dist.TruncatedNormal(a, 2.0, low=COUNTS / 10),
        lambda a, n: stats.truncnorm((n / 10 - a) / 2, np.inf, a, 2),
    ),
    "truncated t": (
        lambda a: create_truncated_t(4.0, a, 1.0),
        lambda a, n: Truncated(stats.t(4, a), 1),
    ),
    "truncated cauchy": (
        lambda a: dist.TruncatedCauchy(a, 1.0, low=0.0, high=9.0),
        lambda a, n: Truncated(stats.cauchy(a), 0, 9),
    ),
    "general mixture": (
        lambda a: dist.MixtureGeneral(
            dist.Categorical(jnp.array([0.4, 0.6])), [dist.Normal(a), dist.Laplace(-a)]
        ),
        lambda a, n: Weighted((0.4, 0.6), stats.norm(a), stats.laplace(-a)),
    ),
    "weibull": (lambda a: dist.Weibull(3.0, a), lambda a, n: stats.weibull_min(a, scale=3)),
    "gumbel": (lambda a: dist.Gumbel(a, 2.0), lambda a, n: stats.gumbel_r(a, 2)),
    "logistic": (lambda a: dist.Logistic(a, 2.0), lambda a, n: stats.logistic(a, 2)),
    "gompertz": (lambda a: dist.Gompertz(a, 2.0), lambda a, n: stats.gompertz(a, scale=0.5)),
    "pareto": (lambda a: dist.Pareto(a, 5.0), lambda a, n: stats.pareto(5, scale=a)),
    "inverse gamma": (lambda a: dist.InverseGamma(5.0, a), lambda a, n: stats.invgamma(5, scale=a)),
    "folded": (lambda a: dist.FoldedDistribution(dist.Normal(a)), lambda a, n: stats.foldnorm(a)),
    "von mises": (
        lambda a: dist.VonMises(0.0, a),
        lambda a, n: Truncated(stats.vonmises_line(a), -np.pi, np.pi),
    ),
    "transformed": (
        lambda a: dist.TransformedDistribution(dist.Gamma(a), transforms.AffineTransform(5.0, 2.0)),
        lambda a, n: stats.gamma(a, 5, 2),
    ),
    "own": (Triangular, lambda a, n: stats.powerlaw(a)),
    "subclass": (lambda a: ShiftedNormal(a, 0.01), lambda a, n: stats.norm(a + 100, 0.01)),
    "tfp gamma": (lambda a: tfp().distributions.Gamma(a, 2.0), lambda a, n: stats.gamma(a, scale=0.5)),
    "tfp poisson": (
        lambda a: tfp().distributions.Poisson(log_rate=jnp.log(a)),
        lambda a, n: stats.poisson(a),
    ),
    "tfp mixture": (create_tfp_mixture, expect_normal_mixture),
}


def create_mixture(create_distribution, values=VALUES):
    families = []

    def observe(parameter):
        fn = create_distribution(parameter)
        families.append(find_family(fn))
        return extract_observation(fn, len(parameter))

    with jax.enable_x64(True):
        observation = jax.device_get(jax.jit(jax.vmap(observe))(values))
    return Mixture.in_units(families[0], observation)


@pytest.mark.parametrize(
    "name", [*FAST_CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CASES)]
)
def test_family_agrees_with_scipy(name):
    create_distribution, create_expected = (FAST_CASES | SLOW_CASES)[name]
    mixture = create_mixture(create_distribution)
    is_count, levels = mixture.family.is_count, (0.05, 0.62, 0.95)
    quantiles = mixture.quantiles(*levels)
    y = quantiles[1]
    log_densities, crps = mixture.log_densities(y), mixture.crps(y)
    variances = np.broadcast_to(mixture.parts.variance, VALUES.shape)
    for row, count in enumerate(COUNTS.astype(int)):
        draws = [create_expected(value, count) for value in VALUES[:, row]]

        def compute_cdf(points, draws=draws):
            return np.mean([draw.cdf(points) for draw in draws], 0)

        np.testing.assert_allclose(mixture.parts.f[:, row], [draw.mean() for draw in draws], 1e-3, 1e-6)
        np.testing.assert_allclose(variances[:, row], [draw.var() for draw in draws], 1e-3)
        densities = [(draw.pmf if is_count else draw.pdf)(y[row]) for draw in draws]
        np.testing.assert_allclose(np.exp(log_densities[:, row]), densities, 1e-4, 1e-12)
        if is_count:
            assert (compute_cdf(quantiles[:, row] - 1) < levels).all()
            assert (compute_cdf(quantiles[:, row]) >= levels).all()
            grid, step = np.arange(299), 1
        else:
            np.testing.assert_allclose(compute_cdf(quantiles[:, row]), levels, atol=2e-4)
            step = np.ptp(quantiles[:, row]) / 1000
            grid = y[row] + step * (np.arange(-6000, 6000) + 0.5)
        expected_crps = step * ((compute_cdf(grid) - (grid >= y[row])) ** 2).sum()
        assert crps[row] == pytest.approx(expected_crps, rel=0.005)


def test_hurdle_has_an_atom_at_zero():
    mixture = create_mixture(lambda a: dist.HurdleLogNormal(0.3, a, 0.5), VALUES[:1])
    positive, zeros = stats.lognorm(0.5, scale=np.exp(VALUES[0])), np.zeros(3)
    np.testing.assert_allclose(mixture.parts.mean, 0.7 * positive.mean())
    second_moment = 0.7 * (positive.var() + positive.mean() ** 2)
    np.testing.assert_allclose(mixture.parts.risk**2, second_moment - mixture.parts.mean**2)
    np.testing.assert_allclose(mixture.cdf_bounds(zeros), [zeros, zeros + 0.3])
    np.testing.assert_allclose(mixture.quantiles(0.05, 0.65), [zeros, positive.median()], rtol=1e-6)
    np.testing.assert_allclose(mixture.log_densities(zeros), np.log(0.3))
    expected = integrate.quad_vec(lambda y: (0.7 * positive.sf(y)) ** 2, 0, 1000)[0]
    np.testing.assert_allclose(mixture.crps(zeros), expected, rtol=0.005)


@pytest.mark.slow
def test_censored_rows_have_a_survival_probability_and_the_uncensored_parts():
    flags, y, base = np.array([True, False, True]), np.array([2.0, 2.0, 3.0]), stats.norm(VALUES, 2)
    mixture = create_mixture(lambda a: dist.RightCensoredDistribution(dist.Normal(a, 2.0), flags))
    np.testing.assert_allclose(mixture.log_densities(y), np.where(flags, base.logsf(y), base.logpdf(y)))
    np.testing.assert_allclose(mixture.compute_pit_bounds(y), [base.cdf(y), np.where(flags, 1, base.cdf(y))])
    np.testing.assert_allclose(mixture.parts.f, VALUES)
    np.testing.assert_allclose(mixture.parts.risk, 2)


@pytest.mark.parametrize(
    ("create", "create_expected"),
    [
        (lambda a: dist.Cauchy(a, 2.0), lambda a: stats.cauchy(a, 2)),
        pytest.param(dist.HalfCauchy, lambda a: stats.halfcauchy(0, a), marks=pytest.mark.slow),
    ],
)
def test_family_without_a_mean_has_a_median_and_infinite_risk(create, create_expected):
    mixture, expected = create_mixture(create, VALUES[:1]), create_expected(VALUES[0])
    assert not mixture.family.has_mean and np.isinf(mixture.parts.risk).all()
    np.testing.assert_allclose(mixture.parts.mean, expected.median(), rtol=1e-6)
    np.testing.assert_allclose(mixture.quantiles(0.95)[0], expected.ppf(0.95), rtol=1e-4)
    below = integrate.quad_vec(lambda y: expected.cdf(y) ** 2, -np.inf, 3)[0]
    above = integrate.quad_vec(lambda y: expected.sf(y) ** 2, 3, np.inf)[0]
    np.testing.assert_allclose(mixture.crps(np.full(3, 3.0)), below + above, rtol=0.02)


@pytest.mark.slow
def test_quadrature_finds_an_infinite_variance():
    mixture = create_mixture(lambda a: create_truncated_t(a, 0.0, 0.0), VALUES[:1])
    assert np.isinf(mixture.parts.variance).tolist() == [[True, True, False]]


@pytest.mark.parametrize("name", ["lognormal", "negative binomial", "ordered", "binomial"])
def test_samples_have_the_moments_of_their_family(name):
    mixture = create_mixture(FAST_CASES[name][0], VALUES[:1])
    repeated = jax.tree.map(lambda a: np.repeat(a, 2000, axis=0), mixture.seen)
    samples = mixture.family.draw_samples(repeated, np.random.default_rng(0))
    assert (np.abs(samples.mean(0) - mixture.parts.mean) < 4 * mixture.parts.risk / 2000**0.5).all()


def test_distribution_of_vectors_is_refused():
    with pytest.raises(UserError, match="one number for each row"):
        find_family(dist.Dirichlet(np.ones(3)))
