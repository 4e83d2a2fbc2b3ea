"""MC dropout (Gal and Ghahramani 2016). `rate` is the probability of dropping a unit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.random import generator
from ppl_compare.errors import NotApplicable
from ppl_compare.inference.base import Fit
from ppl_compare.inference.hashing import uniform
from ppl_compare.inference.optimization.modes import require_mode
from ppl_compare.inference.optimization.online import OnlineState
from ppl_compare.inference.optimization.pilot import FOLDS, assign_folds, hold_noise
from ppl_compare.inference.optimization.stochastic import StochasticMethod
from ppl_compare.inference.settings import HeldNoise, option
from ppl_compare.models.adapter import Data, Model
from ppl_compare.models.families import Observation

RATES = (0.5, 0.2, 0.1, 0.05, 0.02, 0.005, 0.001)
TUNING_STEPS = 800
TIE_LIMITS = (0.01, 0.1)  # nats a row: deficits that always tie, and beyond which none does


class DropoutFit(Fit):
    """A draw is the weights and one mask, which serves every row."""

    @staticmethod
    def observe(model: Model, draw: Mapping[str, jax.Array], x: jax.Array) -> Observation:
        ends = np.cumsum([math.prod(shape) for shape in model.drops])
        masks = map(jnp.reshape, jnp.split(draw["mask"], ends[:-1]), model.drops, strict=True)
        return model.observe(draw["weights"], x, lambda h: h * next(masks))


def require_drops(model: Model) -> None:
    require_mode(model)
    if not model.drops:
        raise NotApplicable(
            "The model never calls `ppl_compare.drop`. Wrap the input of each weight matrix: drop(h) @ w."
        )


class DropoutConfig(NamedTuple):
    rate: float
    prior_weight: float


def dropout_loss(
    model: Model, weights: jax.Array, data: Data, config: DropoutConfig, key: jax.Array
) -> jax.Array:
    """The negative log posterior with a fresh mask for each row. Kept units are divided by 1 - rate."""
    subkeys = iter(jax.random.split(key, len(model.drops)))

    def dropper(h: jax.Array) -> jax.Array:
        return h * ((uniform(next(subkeys), h.shape) >= config.rate) / (1 - config.rate))

    log_likelihood = model.log_likelihood(weights, data, dropper).sum()
    return -log_likelihood - config.prior_weight * model.log_prior(weights, data.x)


def _score_rows(model: Model, observation: Observation, data: Data) -> jax.Array:
    """The log-likelihood of each row under the mixture of draws, up to a constant."""
    log_densities = model.family.compute_log_density(data.override_noise(observation), data.y)
    return jax.nn.logsumexp(log_densities, axis=0)


def choose_rate(log_likelihoods: Mapping[float, np.ndarray]) -> float:
    """The largest rate that ties with the best, given each rate's log-likelihood at the same held-out rows.

    Log-likelihood hardly depends on a small rate, while uncertainty vanishes with it. A rate ties if its mean
    deficit is negligible, or is within two standard errors and not large.
    """
    best = max(log_likelihoods.values(), key=lambda values: values.mean())

    def is_tied(rate: float) -> bool:
        deficits = best - log_likelihoods[rate]
        allowed = np.clip(2 * deficits.std() / np.sqrt(len(deficits)), *TIE_LIMITS)
        return bool(deficits.mean() <= allowed)

    return max(filter(is_tied, log_likelihoods))


@dataclass(frozen=True)
class Dropout(StochasticMethod, HeldNoise):
    rate: float | None = option(None, "the probability of dropping a unit; default: cross-validated", high=1)
    tau: float | None = option(None, "a fixed noise precision, in the target's units")
    epochs: int | None = option(None, "train for exactly this long, at a constant learning rate")
    prior_weight: float = option(1.0, "a factor on the log prior, which is the weight decay")
    start_scale: float = option(1.0, "a factor on the starting weights")

    loss, fit_type = staticmethod(dropout_loss), DropoutFit

    def start(self, model: Model, data: Data, rng: Generator) -> tuple[np.ndarray, DropoutConfig]:
        require_drops(model)
        weights = self.start_scale * model.starts(rng, 1, data.x)[0]
        return weights, DropoutConfig(np.float64(self.rate or 0.1), np.float64(self.prior_weight))

    def draw(
        self, model: Model, params: np.ndarray, config: DropoutConfig, rng: Generator, count: int
    ) -> dict:
        mask = (rng.random((count, sum(map(math.prod, model.drops)))) >= config.rate) / (1 - config.rate)
        return {"weights": np.broadcast_to(params, (count, model.size)), "mask": mask.astype(np.float32)}

    def get_noise_setting(self) -> float | str:
        return self.tau**-0.5 if self.tau else self.noise

    def _tune_rate(self, model: Model, data: Data, rng: Generator) -> tuple[float, float]:
        """The rate, cross-validated over folds that hold out about 400 rows, and the gradient count.

        Each fold's network trains at each rate in descending order, until two in a row are below the best.
        """
        held_out = assign_folds(data)[: min(4, math.ceil(400 * FOLDS / len(data.y)))]
        starts = [self.start(model, data, rng) for _ in held_out]
        training = self.create_training(model, data, rng, starts, row_weights=~held_out)
        fold_rows = [np.flatnonzero(fold & (data.weight > 0))[:4000] for fold in held_out]
        padded_size = max(1, *map(len, fold_rows))  # one shape for all folds, so one compilation
        scores: dict[float, np.ndarray] = {}
        for rate in RATES:
            config = starts[0][1]._replace(rate=np.float64(rate))
            training.tasks = [task._replace(member=config) for task in training.tasks]
            training.cycle(min(TUNING_STEPS, self.steps))
            by_fold = []
            for weights, rows in zip(training.params, fold_rows, strict=True):
                held = data.take(np.resize(rows, padded_size))
                fit = DropoutFit.of(model, self.draw(model, weights, config, rng, 100))
                row_scores = jit_cached(_score_rows, model)(fit.predict(held.x), held)
                by_fold.append(np.asarray(row_scores)[: len(rows)])
            scores[rate] = np.nan_to_num(np.concatenate(by_fold, dtype=float), nan=-1e30, neginf=-1e30)
            if np.argmax([values.sum() for values in scores.values()]) < len(scores) - 2:
                break
        return choose_rate(scores) if scores[rate].size else RATES[0], training.gradient_count

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        rng = generator(key)
        start, config = self.start(model, data, rng)
        noise = hold_noise(model, data, self.get_noise_setting())
        rate, gradient_count = (self.rate, 0.0) if self.rate else self._tune_rate(model, noise.data, rng)
        config = config._replace(rate=np.float64(rate))
        step_count = self.epochs and max(2, self.epochs * math.ceil(len(data.y) / self.batch))
        training = self.create_training(model, noise.data, rng, [(start, config)])
        training.gradient_count += gradient_count
        solution = training.run(step_count) if step_count else training.converge(self.steps)
        fit = self.draw_fit(training, solution, rng)
        if self.epochs and fit.notes:
            fit = replace(fit, notes=(f"The loss was still falling after {self.epochs:,} epochs.",))
        return noise.attach(fit, rate=float(config.rate))

    def init(self, model: Model, data: Data, key: jax.Array) -> OnlineState:
        if self.epochs:
            raise NotApplicable("The option `epochs` does not apply to refits, whose length is --budget.")
        return super().init(model, data, key)
