"""Models of a bandit's rewards. An input row is the context followed by the arm, one-hot."""

from dataclasses import dataclass

import jax
import numpyro
import numpyro.distributions as dist

from ppl_compare.models.dropping import drop
from ppl_compare.models.network import NOISE_FLOOR, Network

UNIT_COUNT = 50


@dataclass(frozen=True)
class Rewards:
    """With a context, the built-in network with an output for each arm.

    With none, Osband's linear example: an arm's mean is the sum of its own 50 droppable units.
    """

    arms: int
    noise: float | str  # a known sd, "arm" for an unknown one for each arm, or "bernoulli"
    prior_scale: float
    hidden: tuple[int, ...] = ()

    def __call__(self, x: jax.Array, y: jax.Array | None = None) -> None:
        h, arm = x.T[: -self.arms], x.T[-self.arms :]
        if len(h):
            for depth, width in enumerate(self.hidden):
                h = jax.nn.relu(Network.layer(str(depth), h, width, 1.0))
            mean = (arm * Network.layer("out", drop(h), self.arms, self.prior_scale)).sum(0)
        else:
            units = numpyro.sample("units", dist.Normal().expand((self.arms, UNIT_COUNT)).to_event())
            mean = self.prior_scale / UNIT_COUNT**0.5 * drop(units).sum(1) @ arm
        if self.noise == "bernoulli":
            numpyro.sample("y", dist.Bernoulli(logits=mean), obs=y)
            return
        sd = self.noise
        if sd == "arm":
            sd = NOISE_FLOOR + numpyro.sample("sigma", dist.LogNormal().expand((self.arms,)).to_event()) @ arm
        numpyro.sample("y", dist.Normal(mean, sd), obs=y)
