"""Diagonal SWAG (Maddox et al. 2019): a Gaussian fitted to the path of a noisy optimiser.

python -m ppl_compare run --methods reference,inference/swag.py:SWAG:learning_rate=0.005
"""

from dataclasses import dataclass

import jax
import numpy as np

from ppl_compare import Data, Fit, Model
from ppl_compare.toolkit import Annealing, generator, hold_noise, keys


def loss(model: Model, weights: jax.Array, data: Data, member: None, key: jax.Array) -> jax.Array:
    return -model.log_posterior(weights, data)


@dataclass(frozen=True)
class SWAG:
    learning_rate: float = 0.01
    batch: int = 32
    snapshots: int = 40

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        rng, noise = generator(key), hold_noise(model, data)
        tasks = model.starts(rng, 1, data.x), [None], keys(rng, 1)
        training = Annealing(loss, model, noise.data, tasks, self.learning_rate, self.batch)
        solution, path = training.converge(32_000), []
        for _ in range(self.snapshots):
            training.cycle(50, floor=1.0)
            path.append(training.params[0])
        draws = rng.normal(np.mean(path, 0), np.std(path, 0), (500, model.size))
        return noise.attach(Fit.of(model, draws, **solution.report()))
