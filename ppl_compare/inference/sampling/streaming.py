"""Samplers on rows that keep arriving: the methods' `init`, `update` and `build_fit`."""

from dataclasses import fields, replace
from typing import Any, ClassVar

import jax
import numpy as np

from ppl_compare.backend.batch import create_batch, unstack
from ppl_compare.backend.random import keys
from ppl_compare.errors import NotApplicable
from ppl_compare.inference.base import Fit
from ppl_compare.inference.sampling import adaptation
from ppl_compare.inference.sampling.loop import Chains
from ppl_compare.models.adapter import Data, Model

CHAIN_COUNT, MAX_STEP_COUNT = 2, 32


class StreamingSampler:
    """Two chains that continue. Each update adapts them for about 1,000 gradients, whatever the budget."""

    kernel: ClassVar[staticmethod]

    def finish_adaptation(self, chains: Chains, width: float, iterations: int) -> Chains:
        """The chains with this method's own final parameters."""
        raise NotImplementedError

    def init(self: Any, model: Model, data: Data, key: jax.Array) -> Chains:
        changed = {item.name for item in fields(self) if getattr(self, item.name) != item.default}
        if unused := sorted(changed & {"ess", "seconds", "warmup", "draws"}):
            raise NotApplicable(f"The option {unused[0]} does not apply to chains that continue on new rows.")
        return Chains.start(
            self.kernel, model, data, key, self.chains if "chains" in changed else CHAIN_COUNT
        )

    def update(self, chains: Chains, data: Data, budget: int) -> Chains:
        chains = replace(chains, data=data._replace(monitor=None))
        chains = chains.restart()[0] if chains.gradient_count else adaptation.warm_up(chains)[0]
        chains, draws = chains.with_parameters(step_count=8).run(20, adaptation_rate=0.5)
        chains = self.finish_adaptation(*adaptation.adapt_mass_matrix(chains, draws, is_stationary=False), 12)
        return chains.with_parameters(step_count=min(chains.parameters.step_count, MAX_STEP_COUNT))

    def build_fit(self, chains: Chains, draw_count: int, rng: np.random.Generator) -> Fit:
        # New keys, because the next update continues from `chains` with their own.
        items = chains.batch.fetch()
        with jax.enable_x64(chains.is_double):
            batch = create_batch(unstack(items._replace(key=keys(rng, len(items.key)))))
        chains, draws = replace(chains, batch=batch).run(-(-draw_count // len(items.key)))
        return chains.build_fit(draws)
