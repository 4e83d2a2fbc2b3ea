"""The shear is an exact change of variables, and is found in any model with an output layer."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from ppl_compare import Data, Network, adapt
from ppl_compare.inference.sampling.kernels import LogDensity
from ppl_compare.inference.sampling.shear import create_shear

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(20, 3)), rng.normal(size=20)


def network(x, y=None):
    first = numpyro.sample("first", dist.Normal().expand((3, 12)).to_event())
    last = numpyro.sample("last", dist.Normal(0.5, 2.0).expand((12,)).to_event())
    numpyro.sample("y", dist.Normal(jnp.tanh(x @ first) @ last, 0.7), obs=y)


def test_output_weights_and_marginal_likelihood_match_closed_forms():
    model = adapt(network, 3)
    shear = create_shear(model, X, rng)
    assert shear.sites == ("last",)
    size, offsets = model.size + shear.extra_size, []
    density = LogDensity(model, Data.of(X, Y), np.zeros(size), np.ones(size), shear)

    @jax.jit
    def expand(first):
        """Given the first layer, the density is Gaussian in the other coordinates, and `last` is affine."""
        value = lambda rest: density(jnp.concatenate([first, rest]))  # noqa: E731
        last = lambda rest: density.to_weights(jnp.concatenate([first, rest]))[36:]  # noqa: E731
        zero = jnp.zeros(size - 36)
        return *jax.value_and_grad(value)(zero), jax.hessian(value)(zero), last(zero), jax.jacfwd(last)(zero)

    for first in rng.normal(size=(3, 36)) * [[1], [3], [0.01]]:
        with jax.enable_x64(True):
            value, gradient, hessian, last, jacobian = map(np.asarray, expand(first))
        covariance, features = np.linalg.inv(-hessian), np.tanh(X @ first.reshape(3, 12))
        expected_covariance = np.linalg.inv(features.T @ features / 0.49 + np.eye(12) / 4)
        expected_mean = expected_covariance @ (features.T @ Y / 0.49 + 0.5 / 4)
        np.testing.assert_allclose(jacobian @ covariance @ jacobian.T, expected_covariance, atol=1e-8)
        np.testing.assert_allclose(last + jacobian @ covariance @ gradient, expected_mean, atol=1e-8)
        integral = value + (gradient @ covariance @ gradient + np.linalg.slogdet(covariance)[1]) / 2
        marginal = stats.multivariate_normal(
            features.sum(1) / 2, 4 * features @ features.T + 0.49 * np.eye(20)
        )
        offsets.append(integral - marginal.logpdf(Y) - stats.norm.logpdf(first).sum())
    assert np.ptp(offsets) < 1e-6


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Network((12,), "relu", "input"), ("w_out", "b_out")),
        (Network((12,), target_shape=(2,)), ("w_out", "b_out")),
        (Network(()), None),
        (Network((12,), classes=3), None),
    ],
)
def test_output_layer_is_found(model, expected):
    shear = create_shear(adapt(model, 3), X, np.random.default_rng(0))
    assert (shear and shear.sites) == expected
