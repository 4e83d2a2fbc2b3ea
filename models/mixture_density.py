"""A mixture density network (Bishop 1994), for a target with several modes at one input.

Risk is the mixture's sd, which includes the distance between its components. The priors assume inputs and a
target of unit scale. --standardize scales the inputs only, so scale the target column yourself.
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from ppl_compare import drop

WIDTH, COMPONENT_COUNT = 8, 2


def apply_layer(name: str, h: jax.Array, width: int) -> jax.Array:
    weights = numpyro.sample(f"w_{name}", dist.Normal(0, h.shape[1] ** -0.5).expand((h.shape[1], width)))
    return h @ weights + numpyro.sample(f"b_{name}", dist.Normal().expand((width,)))


def model(x: jax.Array, y: jax.Array | None = None) -> None:
    hidden = drop(jnp.tanh(apply_layer("hidden", x, WIDTH)))
    logits, means, scales = jnp.split(apply_layer("output", hidden, 3 * COMPONENT_COUNT), 3, axis=1)
    components = dist.Normal(means, 0.05 + jax.nn.softplus(scales - 1))
    numpyro.sample("y", dist.MixtureSameFamily(dist.Categorical(logits=logits), components), obs=y)
