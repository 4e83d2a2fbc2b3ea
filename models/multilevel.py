"""A linear regression with an intercept for each level of the column `group`. x has the other columns.

The priors assume inputs and a target of unit scale, so run it with --standardize. If the groups are numbers,
add --categorical group.
"""

import jax
import numpyro
import numpyro.distributions as dist


def model(x: jax.Array, group: jax.Array, y: jax.Array | None = None) -> None:
    # The last offset is for groups that no training row has, so its posterior is its prior.
    with numpyro.plate("groups", group.max() + 2):
        offsets = numpyro.sample("offsets", dist.Normal())
    group_sd = numpyro.sample("group_sd", dist.HalfNormal())
    slopes = numpyro.sample("slopes", dist.Normal().expand((x.shape[1],)).to_event())
    mean = numpyro.sample("intercept", dist.Normal()) + group_sd * offsets[group] + x @ slopes
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sigma", dist.HalfNormal())), obs=y)
