"""Poisson regression, whose risk is the root of its mean.

The priors assume inputs of unit scale, so run it with --standardize, which leaves counts as they are.
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def model(x: jax.Array, y: jax.Array | None = None) -> None:
    slopes = numpyro.sample("slopes", dist.Normal(0, 0.5).expand((x.shape[1],)).to_event())
    intercept = numpyro.sample("intercept", dist.Normal(0, 3))
    numpyro.sample("y", dist.Poisson(jnp.exp(x @ slopes + intercept)), obs=y)
