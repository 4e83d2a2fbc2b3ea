"""Plain Hamiltonian Monte Carlo (Neal 2011), for a fixed number of draws."""

from dataclasses import dataclass

import jax

from ppl_compare.inference.base import Fit
from ppl_compare.inference.sampling.adaptation import adapt_step_size, tune
from ppl_compare.inference.sampling.kernels import persistent_hmc
from ppl_compare.inference.sampling.loop import Chains
from ppl_compare.inference.sampling.streaming import StreamingSampler
from ppl_compare.inference.settings import SamplerOptions, option
from ppl_compare.models.adapter import Data, Model


@dataclass(frozen=True)
class HMC(SamplerOptions, StreamingSampler):
    draws: int = option(1500, "kept draws a chain", 3, 1e6)
    target: float = option(0.8, "the acceptance rate to tune for", high=1)
    steps: int | None = option(None, "leapfrog steps a draw; default: from the posterior's width")

    kernel = staticmethod(persistent_hmc)

    def finish_adaptation(self, chains: Chains, width: float, iterations: int) -> Chains:
        chains = adapt_step_size(chains.with_parameters(target_acceptance=self.target), width, iterations)
        return chains.with_parameters(step_count=self.steps) if self.steps else chains

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        chains = Chains.start(self.kernel, model, data, key, self.chains, target_acceptance=self.target)
        chains = tune(chains, self.warmup)
        # With no momentum kept between draws, a wide posterior needs a longer trajectory.
        adapted_count = chains.parameters.step_count
        step_count = self.steps or (adapted_count if adapted_count < 8 else 2 * adapted_count)
        chains, draws = chains.with_parameters(step_count=step_count).run(self.draws)
        return chains.build_fit(draws, {"steps": step_count})
