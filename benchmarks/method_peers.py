"""Peers of the optimised methods, on the benchmark network. Each takes its steps and its learning rate.

Those in JAX are compiled whole and once, with this package's compiler options.
"""

from typing import Any

import jax
import numpy as np
import optax
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal

from ppl_compare import Data, Model
from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.threads import map_threads

RATE, BATCH, MEMBERS, PASSES = 0.05, 256, 40, 1000


def _svi(model: Model, steps: int, rate: float, data: Data) -> dict:
    guide = AutoNormal(model.fn, init_scale=0.02)
    svi = SVI(model.fn, guide, optax.adam(optax.cosine_decay_schedule(rate, steps), b2=0.99), Trace_ELBO())
    return svi.run(jax.random.key(0), steps, data.x, data.y, progress_bar=False).params


def numpyro_svi(model: Model, data: Data, steps: int, rate: float) -> np.ndarray:
    params = jit_cached(_svi, model, steps, rate)(data)
    loc, scale = (
        np.concatenate([np.ravel(params[f"{name}_auto_{part}"]) for name, _ in model.sites])
        for part in ("loc", "scale")
    )
    return np.random.default_rng(0).normal(loc, scale, (PASSES, model.size))


def _members(model: Model, steps: int, rate: float, data: Data, starts: jax.Array) -> jax.Array:
    adam = optax.adam(optax.cosine_decay_schedule(rate, steps), b2=0.99)

    def train(weights: jax.Array) -> jax.Array:
        def step(_: int, carry: tuple) -> tuple:
            update, state = adam.update(-jax.grad(model.log_posterior)(carry[0], data), carry[1])
            return carry[0] + update, state

        return jax.lax.fori_loop(0, steps, step, (weights, adam.init(weights)))[0]

    return jax.vmap(train)(starts)


def optax_vmap(model: Model, data: Data, steps: int, rate: float) -> np.ndarray:
    halves = np.random.default_rng(0).normal(size=(2, MEMBERS // 2, model.size))  # one for each core
    train = jit_cached(_members, model, steps, rate)
    return np.concatenate(map_threads(lambda starts: np.asarray(train(data, starts)), list(halves)))


def _torch_network(model: Model, weights: Any, x: Any, drop: Any = lambda h: h) -> Any:
    part = model.split(weights)
    hidden = (drop(x) @ (part["w_0"].T / x.shape[-1] ** 0.5) + part["b_0"]).tanh()
    return drop(hidden) @ (part["w_out"][0] / hidden.shape[-1] ** 0.5) + part["b_out"]


def _torch_train(loss: Any, weights: Any, steps: int, rate: float) -> Any:
    import torch

    adam = torch.optim.Adam([weights.requires_grad_()], rate, (0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
    for _ in range(steps):
        adam.zero_grad()
        loss(weights).sum().backward()
        adam.step()
        schedule.step()
    weights = weights.detach()
    weights[..., -1] = 0  # the noise is held fixed, so its weight belongs at the prior's mode
    return weights


def torch_func(model: Model, data: Data, steps: int, rate: float) -> np.ndarray:
    import torch

    torch.manual_seed(0)
    x, y, sd = (torch.tensor(a, dtype=torch.float32) for a in (data.x, data.y, data.scale))

    def loss(weights: Any) -> Any:
        return (((_torch_network(model, weights, x) - y) / sd).square().sum() + weights.square().sum()) / 2

    return _torch_train(torch.func.vmap(loss), torch.randn(MEMBERS, model.size), steps, rate).numpy()


def torch_dropout(model: Model, data: Data, steps: int, rate: float) -> np.ndarray:
    import torch

    torch.manual_seed(0)
    x, y, sd, new = (torch.tensor(a, dtype=torch.float32) for a in (data.x, data.y, data.scale, data.monitor))
    drop, size = torch.nn.Dropout(RATE), min(BATCH, len(y))

    def loss(weights: Any) -> Any:
        rows = torch.randint(len(y), (size,)) if size < len(y) else slice(None)
        error = (_torch_network(model, weights, x[rows], drop) - y[rows]) / sd
        return (error.square().sum() * len(y) / size + weights.square().sum()) / 2

    weights = _torch_train(loss, torch.randn(model.size), steps, rate)
    _torch_network(model, weights, new.expand(PASSES, -1, -1), drop)
    return weights.numpy()[None]
