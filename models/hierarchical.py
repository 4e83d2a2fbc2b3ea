"""A network that learns how much each input matters (automatic relevance determination).

The weights are standard normal and multiplied by their scale. Sampled as Normal(0, scale), they would have
no useful joint mode, and the ensembles and dropout would be skipped. The priors assume inputs and a
target of unit scale, so run it with --standardize.
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from ppl_compare import drop

WIDTH = 20


def model(x: jax.Array, y: jax.Array | None = None) -> None:
    with numpyro.plate("inputs", x.shape[1]):
        relevance = numpyro.sample("relevance", dist.LogNormal(-1.0, 0.7))
        w1 = numpyro.sample("w1", dist.Normal().expand((WIDTH,)).to_event(1))
    b1 = numpyro.sample("b1", dist.Normal().expand((WIDTH,)).to_event())
    w2 = numpyro.sample("w2", dist.Normal().expand((WIDTH,)).to_event())
    b2 = numpyro.sample("b2", dist.Normal())
    hidden = drop(jnp.tanh(x @ (relevance[:, None] * w1) + b1))
    mean = numpyro.deterministic("mean", hidden @ w2 / WIDTH**0.5 + b2)
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sigma", dist.HalfNormal())), obs=y)
