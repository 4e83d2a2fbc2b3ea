"""The Metropolis-adjusted Langevin algorithm: a BlackJAX kernel on the shared sampling loop.

python -m ppl_compare run --methods reference,inference/langevin.py:MALA:thin=100
"""

from dataclasses import dataclass

import blackjax
import jax

from ppl_compare import Data, Fit, Model
from ppl_compare.toolkit import Chains, KernelParameters, LogDensity, tune


def mala(logdensity_fn: LogDensity, parameters: KernelParameters) -> blackjax.base.SamplingAlgorithm:
    return blackjax.mala(logdensity_fn, parameters.step_size**2 / 2)


@dataclass(frozen=True)
class MALA:
    thin: int = 50

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        chains = Chains.start(mala, model, data, key, 4, target_acceptance=0.57)
        chains, draws = tune(chains, 100 * self.thin).run(500, thin=self.thin)
        return chains.build_fit(draws)
