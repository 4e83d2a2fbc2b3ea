"""Gaussian variational inference, mean-field or with a low-rank part (Ong, Nott and Smith 2018)."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.random import generator
from ppl_compare.inference.base import Fit
from ppl_compare.inference.optimization.loop import Solution
from ppl_compare.inference.optimization.modes import Member, find_modes
from ppl_compare.inference.optimization.stochastic import StochasticMethod
from ppl_compare.inference.settings import option
from ppl_compare.models.adapter import SMALL_MODEL_SIZE, Data, Model

MAX_STEP_SCALE = 50  # in conditional posterior sds, so that the default learning rate moves one sd a step


def _split_params[A: (np.ndarray, jax.Array)](model: Model, params: A) -> tuple[A, A, A]:
    """The mean, log sd and factor F. The covariance is diag(sd) (I + F'F) diag(sd)."""
    rows = params.reshape(-1, model.size)
    factor_scale = min(1, 5 / model.size**0.5)  # a large F has noisy gradients, so it takes smaller steps
    return rows[0], rows[1], factor_scale * rows[2:]


def negative_elbo(model: Model, params: jax.Array, data: Data, member: None, key: jax.Array) -> jax.Array:
    mean, log_sd, factor = _split_params(model, params)
    noise = jax.random.normal(key, (model.size + len(factor),))
    shift = jnp.exp(log_sd) * (noise[: model.size] + noise[model.size :] @ factor)
    entropy = log_sd.sum() + model.size / 2 * (np.log(2 * np.pi) + 1)
    if len(factor):
        entropy += jnp.log(jnp.diag(jnp.linalg.cholesky(jnp.eye(len(factor)) + factor @ factor.T))).sum()
    # A mirrored pair of draws cancels the gradient's leading noise.
    return -sum(model.log_posterior(mean + sign * shift, data) for sign in (1, -1)) / 2 - entropy


def _compute_curvature(model: Model, weights: jax.Array, data: Data) -> jax.Array:
    gradient = jax.grad(lambda point: model.log_posterior(point, data))
    return jax.lax.map(lambda unit: -jax.jvp(gradient, (weights,), (unit,))[1] @ unit, jnp.eye(model.size))


def _fit_diagonal_laplace(model: Model, data: Data, start: np.ndarray) -> tuple[Solution, np.ndarray] | None:
    """The joint mode of a user's small model and the conditional sds there, or None if it is no useful start.

    Such a model may be in any units, in which Adam alone can stall many posterior sds from the optimum.
    """
    row_count = np.count_nonzero(data.weight)
    if model.is_builtin or model.hierarchical or model.size > min(SMALL_MODEL_SIZE, row_count / 2):
        return None
    solution = find_modes(model, data, [start], [Member.plain(np.ones(len(data.y)))], steps=2000)
    curvature = np.asarray(jit_cached(_compute_curvature, model)(solution.params[0], data), float)
    if not np.isfinite(curvature).all():
        return None
    return solution, np.maximum(curvature, model.prior_spread[1] ** -2) ** -0.5


@dataclass(frozen=True)
class VI(StochasticMethod):
    batch: int = option(1024, "rows a step; at this default, a network on a short table takes fewer")
    rank: int = option(0, "columns of the covariance's low-rank part", -1, 1000)

    loss, fit_type = staticmethod(negative_elbo), Fit

    def start(self, model: Model, data: Data, rng: Generator) -> tuple[np.ndarray, None]:
        log_sd = np.log(0.02 * np.minimum(model.prior_spread[1], 1))
        factor = 0.1 * rng.normal(size=min(self.rank, model.size) * model.size)
        return np.concatenate([model.starts(rng, 1, data.x)[0], log_sd, factor]), None

    def draw(self, model: Model, params: np.ndarray, member: None, rng: Generator, count: int) -> dict:
        mean, log_sd, factor = _split_params(model, params)
        noise = rng.normal(size=(count, model.size)) + rng.normal(size=(count, len(factor))) @ factor
        return {"weights": (mean + np.exp(log_sd) * noise).astype(mean.dtype)}

    def _get_batch_size(self, model: Model, data: Data) -> int:
        """With many weights, their draws dominate the gradient's variance, and more rows hardly lower it."""
        if self.batch != VI.batch or self.rank or model.size <= SMALL_MODEL_SIZE:
            return self.batch
        return min(self.batch, max(256, len(data.y) // 4))

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        rng, self = generator(key), replace(self, batch=self._get_batch_size(model, data))
        start, _ = self.start(model, data, rng)
        max_step_scale, gradient_count = np.full(len(start), np.inf), 0.0
        if (laplace := _fit_diagonal_laplace(model, data, start[: model.size])) is not None:
            solution, sd = laplace
            start[: 2 * model.size] = np.concatenate([solution.params[0], np.log(sd)])
            gradient_count = solution.gradient_count + model.size
            max_step_scale[: model.size] = MAX_STEP_SCALE * sd
        training = self.create_training(model, data, rng, [(start, None)], max_step_scale=max_step_scale)
        training.gradient_count += gradient_count
        training.gradients_per_step *= 2  # the antithetic pair
        return self.draw_fit(training, training.converge(self.steps), rng, "elbo")
