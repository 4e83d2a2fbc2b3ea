"""A network whose noise has heavy tails, so that outliers count as risk and do not bend the fit.

The priors assume inputs and a target of unit scale, so run it with --standardize.
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from ppl_compare import drop

WIDTH = 30


def model(x: jax.Array, y: jax.Array | None = None) -> None:
    inputs = x.shape[1]
    w1 = numpyro.sample("w1", dist.Normal(0, inputs**-0.5).expand((inputs, WIDTH)).to_event())
    b1 = numpyro.sample("b1", dist.Normal().expand((WIDTH,)).to_event())
    w2 = numpyro.sample("w2", dist.Normal(0, WIDTH**-0.5).expand((WIDTH,)).to_event())
    b2 = numpyro.sample("b2", dist.Normal())
    scale = numpyro.sample("scale", dist.HalfNormal())
    mean = drop(jnp.tanh(x @ w1 + b1)) @ w2 + b2
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.StudentT(4.0, mean, scale), obs=y)
