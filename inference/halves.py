"""An ensemble whose members each see a random half of the rows, counted twice.

python -m ppl_compare run --methods reference,inference/halves.py:Halves:members=20
"""

from dataclasses import dataclass

import jax

from ppl_compare import Data, Fit, Model
from ppl_compare.toolkit import Member, generator, hold_noise, minimise, mode_loss


@dataclass(frozen=True)
class Halves:
    members: int = 40

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        rng, noise = generator(key), hold_noise(model, data)
        members = [Member.plain(2 * rng.integers(2, size=len(data.y))) for _ in range(self.members)]
        starts = model.starts(rng, self.members, data.x)
        solution = minimise(mode_loss, model, noise.data, starts, members, steps=10_000)
        return noise.attach(Fit.of(model, solution.params, **solution.report()))
