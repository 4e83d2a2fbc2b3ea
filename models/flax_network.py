"""A Flax linen network, with `drop` on the input of each Dense layer. It needs `pip install flax`.

The priors assume inputs and a target of unit scale, so run it with --standardize.
"""

import flax.linen as nn
import jax
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.module import random_flax_module

from ppl_compare import drop


class Network(nn.Module):
    width: int = 20

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = nn.tanh(nn.Dense(self.width)(drop(x)))
        return nn.Dense(1)(drop(hidden))[:, 0]


def get_prior(name: str, shape: tuple[int, ...]) -> dist.Distribution:
    return dist.Normal(0, shape[0] ** -0.5 if name.endswith("kernel") else 1.0)


def model(x: jax.Array, y: jax.Array | None = None) -> None:
    network = random_flax_module("network", Network(), get_prior, input_shape=(1, x.shape[1]))
    numpyro.sample("y", dist.Normal(network(x), numpyro.sample("sigma", dist.HalfNormal())), obs=y)
