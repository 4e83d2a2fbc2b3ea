"""A network from Flax or Equinox is the same model as that network written by hand."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.contrib.module import flax_module, random_eqx_module, random_flax_module

from ppl_compare import Data, UserError, adapt, drop, plugins
from ppl_compare.inference.methods.dropout import DropoutConfig, dropout_loss

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(30, 2)), rng.normal(size=30)


def handwritten(x, y=None):
    def apply_layer(name, h, width):
        weight = sample(f"w{name}", dist.Normal(0, h.shape[1] ** -0.5).expand((width, h.shape[1])))
        return drop(h) @ weight.T + sample(f"b{name}", dist.Normal().expand((width,)))

    mean = apply_layer(1, jnp.tanh(apply_layer(0, x, 20)), 1)[:, 0]
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal())), obs=y)


@pytest.mark.parametrize(
    ("library", "names"),
    [
        ("flax", ["Dense_0.kernel", "Dense_0.bias", "Dense_1.kernel", "Dense_1.bias"]),
        ("equinox", ["hidden.weight", "hidden.bias", "output.weight", "output.bias"]),
    ],
)
def test_dropout_loss_equals_that_of_the_handwritten_network(library, names, root):
    expected, actual = (
        adapt(handwritten, 2),
        adapt(plugins.load(f"{root}/models/{library}_network.py:model"), 2),
    )
    weights = np.random.default_rng(0).normal(size=expected.size)
    parts = dict(
        zip([f"network/{name}" for name in names] + ["sigma"], expected.split(weights).values(), strict=True)
    )
    reordered = np.concatenate(
        [(parts[name].T if "kernel" in name else parts[name]).ravel() for name, _ in actual.sites]
    )
    compute_loss = jax.jit(dropout_loss, static_argnums=0)
    args = Data.of(X, Y), DropoutConfig(0.3, 1.0), jax.random.key(0)
    assert actual.drops == expected.drops == ((1, 2), (1, 20))
    np.testing.assert_allclose(
        compute_loss(actual, reordered, *args), compute_loss(expected, weights, *args), rtol=1e-5
    )


def apply_mlp(x, prior, activation=jnp.tanh):
    network = eqx.nn.MLP(2, 1, 3, 1, activation, key=jax.random.key(0))
    return jax.vmap(random_eqx_module("net", network, prior))(x)


@pytest.mark.parametrize(
    ("apply", "cause"),
    [
        (lambda x: flax_module("net", nn.Dense(1), x)(x), "no prior for 'bias', 'kernel'"),
        (
            lambda x: random_flax_module("net", nn.Dense(1), {"bias": dist.Normal()}, x)(x),
            "no prior for 'kernel'",
        ),
        (
            lambda x: random_flax_module(
                "net", nn.BatchNorm(False), dist.Normal(), x, mutable=["batch_stats"]
            )(x),
            "LayerNorm",
        ),
        (lambda x: apply_mlp(x, {"layers[0].weight": dist.Normal()}), r"no prior for 'layers\[0\].bias'"),
        (lambda x: apply_mlp(x, dist.Normal(), drop), "share one mask"),
        (lambda x: apply_mlp(jax.jit(lambda x: drop(x))(x), dist.Normal()), "inside jit"),
    ],
)
def test_module_that_cannot_be_scored_is_refused(apply, cause):
    with pytest.raises(UserError, match=cause):
        adapt(lambda x, y: sample("y", dist.Normal(apply(x)[:, 0]), obs=y), 2)
