"""An Equinox network, with `drop` on the input of each Linear layer. It needs `pip install equinox`.

The priors assume inputs and a target of unit scale, so run it with --standardize.
"""

import equinox as eqx
import jax
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.module import random_eqx_module

from ppl_compare import drop


class Network(eqx.Module):
    hidden: eqx.nn.Linear
    output: eqx.nn.Linear

    def __init__(self, input_count: int, width: int = 20) -> None:
        key = jax.random.key(0)  # the prior replaces the initial weights
        self.hidden = eqx.nn.Linear(input_count, width, key=key)
        self.output = eqx.nn.Linear(width, 1, key=key)

    def __call__(self, row: jax.Array) -> jax.Array:
        return self.output(drop(jax.nn.tanh(self.hidden(drop(row)))))[0]


def get_prior(name: str, shape: tuple[int, ...]) -> dist.Distribution:
    return dist.Normal(0, shape[1] ** -0.5 if name.endswith("weight") else 1.0)


def model(x: jax.Array, y: jax.Array | None = None) -> None:
    network = random_eqx_module("network", Network(x.shape[1]), get_prior)
    mean = jax.vmap(network, axis_name="rows")(x)  # the name gives each row its own dropout mask
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sigma", dist.HalfNormal())), obs=y)
