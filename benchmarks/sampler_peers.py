"""Exact samplers from other libraries. Each returns four chains of the mean function at the test rows.

All run the same network, with both cores. All but stock NumPyro also get this package's compiler options.
"""

from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.adaptation.base import get_filter_adapt_info_fn
from numpyro.infer import MCMC, NUTS

from ppl_compare import Data, Fit, Model
from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.threads import map_threads
from ppl_compare.tfp import tfp

CHAINS, WARMUP, DRAWS = 4, 500, 500


def stock(model: Model, data: Data, seed: int, draws: int = DRAWS) -> np.ndarray:
    from numpyro.handlers import substitute, trace

    mcmc = MCMC(NUTS(model.fn), num_warmup=WARMUP, num_samples=draws, num_chains=CHAINS, progress_bar=False)
    mcmc.run(jax.random.key(seed), jnp.asarray(data.x), jnp.asarray(data.y))

    def mean(values: dict) -> jax.Array:
        sites = trace(substitute(model.fn, values)).get_trace(data.monitor, jnp.zeros(len(data.monitor)))
        return sites[model.observed]["fn"].mean

    return np.asarray(jax.jit(jax.vmap(jax.vmap(mean)))(mcmc.get_samples(group_by_chain=True)))


def _chains(chain: Any, model: Model, data: Data, seed: int, draws: int) -> np.ndarray:
    starts = model.starts(np.random.default_rng(seed), CHAINS, data.x[:16])
    jobs = list(zip(jax.random.split(jax.random.key(seed), CHAINS), starts, strict=True))
    weights = np.array(map_threads(lambda job: np.asarray(jit_cached(chain, model, draws)(data, *job)), jobs))
    return Fit(model, {"weights": weights}).predict(data.monitor).loc.reshape(CHAINS, draws, -1)


def _blackjax_chain(model: Model, draws: int, data: Data, key: jax.Array, start: jax.Array) -> jax.Array:
    def density(weights: jax.Array) -> jax.Array:
        return model.log_posterior(weights, data)

    first, second = jax.random.split(key)
    warmup = blackjax.window_adaptation(blackjax.nuts, density, adaptation_info_fn=get_filter_adapt_info_fn())
    (state, tuned), _ = warmup.run(first, start, WARMUP)

    def step(state: Any, key: jax.Array) -> tuple:
        state, _ = blackjax.nuts(density, **tuned).step(key, state)
        return state, state.position

    return jax.lax.scan(step, state, jax.random.split(second, draws))[1]


def _tfp_chain(model: Model, draws: int, data: Data, key: jax.Array, start: jax.Array) -> jax.Array:
    tfd = tfp().distributions

    def observed(sigma: jax.Array, w: jax.Array) -> Any:
        mean = jnp.vectorize(lambda v: model.observe(jnp.append(v, 0.0), data.x).loc, signature="(w)->(n)")(w)
        return tfd.Independent(tfd.Normal(mean, sigma[..., None]), 1)

    priors = {"w": tfd.Sample(tfd.Normal(0.0, 1.0), model.size - 1), "sigma": tfd.HalfNormal(1.0)}
    found, _ = tfp().experimental.mcmc.windowed_adaptive_nuts(
        draws,
        tfd.JointDistributionNamed(priors | {"y": observed}),
        n_chains=1,
        num_adaptation_steps=WARMUP,
        current_state={"w": start[None, :-1], "sigma": jnp.exp(start[-1:])},
        seed=key,
        y=data.y,
    )
    return jnp.column_stack([found["w"][:, 0], jnp.log(found["sigma"][:, 0])])


def _hmc_chain(model: Model, draws: int, data: Data, key: jax.Array, start: jax.Array) -> jax.Array:
    """Adam to start, the noise coordinate scaled down, and paths of length 2 jittered by half."""

    def density(weights: jax.Array) -> jax.Array:
        return model.log_posterior(weights, data)

    adam, metric, warmup = optax.adam(0.03), jnp.ones(model.size).at[-1].set(0.01), 150

    def climb(_: int, carry: tuple) -> tuple:
        update, moments = adam.update(jax.grad(density)(carry[0]), carry[1])
        return carry[0] - update, moments

    def step(carry: tuple, job: tuple) -> tuple:
        (state, size), (i, key) = carry, job
        length = jnp.minimum(2.0, 0.03 * (i + 1)) * jax.random.uniform(key, minval=0.5, maxval=1.5)
        steps = jnp.clip(length / size, 1, 1023).astype(int)
        state, info = blackjax.hmc(density, size, metric, steps).step(jax.random.fold_in(key, 1), state)
        return (
            state,
            size * jnp.exp((i < warmup) * (info.acceptance_rate - 0.8) * 5 / (i + 10)),
        ), state.position

    state = blackjax.hmc.init(jax.lax.fori_loop(0, 200, climb, (start, adam.init(start)))[0], density)
    jobs = jnp.arange(warmup + draws), jax.random.split(key, warmup + draws)
    return jax.lax.scan(step, (state, jnp.asarray(0.003)), jobs)[1][warmup:]


def blackjax_nuts(model: Model, data: Data, seed: int, draws: int = DRAWS) -> np.ndarray:
    return _chains(_blackjax_chain, model, data, seed, draws)


def tfp_nuts(model: Model, data: Data, seed: int, draws: int = DRAWS) -> np.ndarray:
    return _chains(_tfp_chain, model, data, seed, draws)


def plain_hmc(model: Model, data: Data, seed: int, draws: int = DRAWS) -> np.ndarray:
    return _chains(_hmc_chain, model, data, seed, draws)
