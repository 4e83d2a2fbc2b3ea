"""The No-U-Turn sampler (Hoffman and Gelman 2014), for a fixed number of draws."""

from dataclasses import dataclass

import blackjax
import jax
import jax.numpy as jnp
from blackjax.base import SamplingAlgorithm

from ppl_compare.inference.base import Fit
from ppl_compare.inference.sampling.adaptation import adapt_step_size, tune
from ppl_compare.inference.sampling.kernels import KernelParameters, LogDensity
from ppl_compare.inference.sampling.loop import Chains
from ppl_compare.inference.sampling.streaming import StreamingSampler
from ppl_compare.inference.settings import SamplerOptions, option
from ppl_compare.models.adapter import Data, Model


def nuts(logdensity_fn: LogDensity, parameters: KernelParameters) -> SamplingAlgorithm:
    return blackjax.nuts(logdensity_fn, parameters.step_size, jnp.ones(logdensity_fn.model.size))


@dataclass(frozen=True)
class NUTS(SamplerOptions, StreamingSampler):
    target: float = option(0.8, "the acceptance rate to tune for", high=1)

    kernel = staticmethod(nuts)

    def finish_adaptation(self, chains: Chains, width: float, iterations: int) -> Chains:
        return adapt_step_size(chains.with_parameters(target_acceptance=self.target), width, iterations)

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        chains = Chains.start(self.kernel, model, data, key, self.chains, target_acceptance=self.target)
        chains, draws = tune(chains, self.warmup).run(self.draws)
        return chains.build_fit(draws)
