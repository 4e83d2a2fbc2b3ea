"""The network of Gal and Ghahramani's UCI experiments: ReLU units, with dropout on them and on the inputs.

Weights have the prior of length scale 0.01, and biases have none. `dropout:tau=...` replaces the noise.
"""

from functools import partial

import jax
import numpyro
import numpyro.distributions as dist

from ppl_compare import drop

LENGTH_SCALE = 0.01


def _layer(name: str, h: jax.Array, width: int) -> jax.Array:
    w = numpyro.sample(f"w_{name}", dist.Normal(0, 1 / LENGTH_SCALE).expand((width, len(h))).to_event())
    b = numpyro.sample(f"b_{name}", dist.ImproperUniform(dist.constraints.real, (), (width, 1)))
    return w @ drop(h) + b


def network(x: jax.Array, y: jax.Array | None = None, width: int = 50) -> None:
    mean = _layer("out", jax.nn.relu(_layer("hidden", x.T, width)), 1)[0]
    numpyro.sample("y", dist.Normal(mean, 1.0), obs=y)


wide_network = partial(network, width=100)
