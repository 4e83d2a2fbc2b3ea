"""The posterior of the infinitely wide network, with the noise level integrated over a grid.

A draw is a prior network plus Matheron's correction, which makes it one function at all inputs. Its mean is
exact. So is its covariance for one hidden layer, where any width has the limit's prior covariance.
"""

from dataclasses import dataclass

import jax
import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.random import generator
from ppl_compare.errors import NotApplicable
from ppl_compare.inference.base import Fit
from ppl_compare.inference.settings import Settings, option
from ppl_compare.models.adapter import Data, Model
from ppl_compare.models.families import Observation
from ppl_compare.models.network import Network
from ppl_compare.models.wide import covariance
from ppl_compare.tfp import tfp

MAX_ROWS = 10_000
MIN_INNER_WIDTH = 16  # below it, a deep prior network's covariance is far from the limit's


class ProcessFit(Fit):
    def predict(self, x: np.ndarray) -> Observation:
        assert isinstance(self.model.fn, Network)
        prior = Fit(self.model, {"weights": self.draws["weights"]}).predict(x)
        cross = covariance(self.model.fn, self.shared["inputs"], np.asarray(x, float))
        return prior._replace(loc=prior.loc + self.draws["coefficients"][0] @ cross)


def _compute_log_evidence(eigenvalues: jax.Array, rotated: jax.Array, sds: jax.Array) -> jax.Array:
    """log p(y, log sd) in the covariance's eigenbasis."""
    tfd = tfp().distributions
    marginal = tfd.MultivariateNormalDiag(scale_diag=(eigenvalues + sds[:, None] ** 2) ** 0.5)
    return marginal.log_prob(rotated) + tfd.HalfNormal(np.float64(1)).log_prob(sds) + jax.numpy.log(sds)


def _draw_noise_sds(eigenvalues: np.ndarray, rotated: np.ndarray, rng: Generator, count: int) -> np.ndarray:
    sds = np.geomspace(1e-4, 10 * (1 + rotated.std()), 400)
    with jax.enable_x64(True):
        for _ in range(2):  # the second grid covers only where the first found mass
            density = np.asarray(jit_cached(_compute_log_evidence)(eigenvalues, rotated, sds))
            grid, kept = sds, sds[density > density.max() - 30]
            sds = np.geomspace(kept[0] / 1.05, kept[-1] * 1.05, 400)
    return rng.choice(grid, count, p=softmax(density))


@dataclass(frozen=True)
class GP(Settings):
    draws: int = option(1000, "function draws", high=1e6)

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        network = model.fn
        if model.family.target_shape:
            raise NotApplicable("It takes one target. Run once for each, or use `laplace`.")
        if type(network) is not Network or model.family.name != "normal" or network.noise == "input":
            raise NotApplicable(
                "It needs the built-in network, with a normal likelihood and constant noise. Use `laplace`."
            )
        if any(width < MIN_INNER_WIDTH for width in network.hidden[:-1]):
            raise NotApplicable(
                f"Each hidden layer but the last needs {MIN_INNER_WIDTH} units or more. Use `laplace`."
            )
        if len(data.y) > MAX_ROWS:
            raise NotApplicable(f"It is limited to {MAX_ROWS:,} training rows. Use --rows.")
        rng, x, y = generator(key), data.x[data.weight > 0], data.y[data.weight > 0]
        eigenvalues, eigenvectors = np.linalg.eigh(covariance(network, x, x))
        eigenvalues = np.maximum(eigenvalues, 0)
        weights = model.prior_draws(rng, self.draws, x[:16]).astype(np.float32)
        if network.noise == "constant":
            sd = _draw_noise_sds(eigenvalues, y @ eigenvectors, rng, self.draws)
            model.split(weights)["sigma"][:] = np.log(sd)
        else:
            sd = np.full(self.draws, network.noise)
        noise = sd[:, None] * rng.normal(size=(self.draws, len(y)))
        residuals = y - Fit.of(model, weights).predict(x).loc - noise
        coefficients = (residuals @ eigenvectors / (eigenvalues + sd[:, None] ** 2)) @ eigenvectors.T
        return ProcessFit(
            model, {"weights": weights[None], "coefficients": coefficients[None]}, {"inputs": x}
        )
