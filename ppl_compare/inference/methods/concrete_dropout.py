"""Concrete dropout (Gal, Hron and Kendall 2017): a rate for each dropped array, learned with the weights."""

import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator
from scipy.special import expit

from ppl_compare.backend.random import generator
from ppl_compare.inference.base import Fit
from ppl_compare.inference.hashing import uniform
from ppl_compare.inference.methods.dropout import DropoutFit, require_drops
from ppl_compare.inference.optimization.pilot import hold_noise
from ppl_compare.inference.optimization.stochastic import StochasticMethod
from ppl_compare.inference.settings import HeldNoise
from ppl_compare.models.adapter import Data, Model

TEMPERATURE = 0.1


def concrete_loss(model: Model, params: jax.Array, data: Data, member: None, key: jax.Array) -> jax.Array:
    weights, logits = params[: model.size], params[model.size :]
    rates, units = jax.nn.sigmoid(logits), np.array([math.prod(shape) for shape in model.drops])
    sites = iter(enumerate(jax.random.split(key, len(units))))

    def dropper(h: jax.Array) -> jax.Array:
        i, subkey = next(sites)
        noise = jax.scipy.special.logit(uniform(subkey, h.shape))
        dropped = jax.nn.sigmoid((logits[i] + noise) / TEMPERATURE)
        return h * (1 - dropped) / (1 - rates[i])

    entropy = units @ (jax.nn.softplus(logits) - rates * logits)
    # The paper divides each layer's decay by its keep rate. Layers are not guessed, so the mean rate serves.
    decay = model.log_prior(jnp.asarray(model.prior_spread[0]), data.x) - model.log_prior(weights, data.x)
    log_likelihood = model.log_likelihood(weights, data, dropper).sum()
    return decay / (1 - units @ rates / units.sum()) - entropy - log_likelihood


@dataclass(frozen=True)
class ConcreteDropout(StochasticMethod, HeldNoise):
    loss, fit_type = staticmethod(concrete_loss), DropoutFit

    def start(self, model: Model, data: Data, rng: Generator) -> tuple[np.ndarray, None]:
        require_drops(model)
        return np.concatenate([model.starts(rng, 1, data.x)[0], np.full(len(model.drops), -2.2)]), None

    def draw(self, model: Model, params: np.ndarray, member: None, rng: Generator, count: int) -> dict:
        """Draws with the relaxed mask of training, as in the authors' code."""
        logits = np.repeat(params[model.size :], [math.prod(shape) for shape in model.drops]).astype(float)
        dropped = expit((logits + rng.logistic(size=(count, len(logits)))) / TEMPERATURE)
        weights = np.broadcast_to(params[: model.size], (count, model.size))
        return {"weights": weights, "mask": ((1 - dropped) / expit(-logits)).astype(np.float32)}

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        rng = generator(key)
        start, noise = self.start(model, data, rng), hold_noise(model, data, self.noise)
        training = self.create_training(model, noise.data, rng, [start])
        fit = self.draw_fit(training, training.converge(self.steps), rng)
        rates = expit(training.params[0, model.size :])
        if rates.max() < 1 / self.draws:
            note = f"The learned rates are at most {rates.max():.1g}, so nearly all draws are one network."
            fit = replace(fit, notes=(*fit.notes, note))
        return noise.attach(fit, rates=rates.tolist())
