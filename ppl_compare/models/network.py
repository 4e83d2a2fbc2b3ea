"""The built-in model: a multilayer perceptron, which is a linear model when it has no hidden layer."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from ppl_compare.models.dropping import drop
from ppl_compare.models.families import OrderedGrades

ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu, "gelu": jax.nn.gelu}
NOISE_FLOOR = 1e-3
ORDINAL_SCALE = 3.0  # logits in one unit of the output, against the logistic noise's sd of 1.8


@dataclass(frozen=True)
class Network:
    """Weights are N(0, prior_scale² / fan-in) and biases N(0, prior_scale²).

    The latents are standard normal and scaled in the forward pass. Rows are the last axis of every
    layer, which is the faster layout on a CPU.
    """

    hidden: tuple[int, ...] = (50,)
    activation: str = "tanh"
    noise: str | float | tuple[float, ...] = "constant"  # "constant", "input", or each target's known sd
    prior_scale: float = 1.0
    classes: int | None = None
    likelihood: str = "normal"  # one of `options.LIKELIHOODS`, or "count-hurdle"
    grades: tuple[float, ...] = ()  # the values of an ordinal target
    log_shift: float = 0.0  # with a log link, the log of the mean or median is log_shift + log_scale * output
    log_scale: float = 1.0
    target_shape: tuple[int, ...] = ()  # (targets,) for several, each with its own output and noise

    @staticmethod
    def layer(name: str, h: jax.Array, width: int, scale: float) -> jax.Array:
        w = numpyro.sample(f"w_{name}", dist.Normal().expand((width, len(h))).to_event())
        b = numpyro.sample(f"b_{name}", dist.Normal().expand((width,)).to_event())
        w, b, ones = w * (scale / len(h) ** 0.5), b[:, None] * scale, jnp.ones((1, h.shape[1]))
        # On a CPU, a gradient is about twice as fast when XLA computes it as a matrix product rather than
        # as a reduction. That needs the bias as an outer product, and an inner dimension above 1.
        return jnp.hstack([w, b]) @ jnp.vstack([h, ones]) if len(h) == 1 else w @ h + b @ ones

    def _compute_outputs(self, name: str, h: jax.Array, scale: float) -> jax.Array:
        """A layer with one unit for each target, as (rows,) or (rows, targets)."""
        outputs = self.layer(name, h, math.prod(self.target_shape), scale)
        return outputs.T if self.target_shape else outputs[0]

    def _sample_by_target(self, name: str, prior: dist.Distribution) -> jax.Array:
        return numpyro.sample(
            name, prior.expand(self.target_shape).to_event() if self.target_shape else prior
        )

    def _sample_noise_sd(self, h: jax.Array) -> jax.Array | float:
        if self.noise == "constant":
            return self._sample_by_target("sigma", dist.HalfNormal(1.0))
        if self.noise == "input":
            return NOISE_FLOOR + jax.nn.softplus(self._compute_outputs("noise", h, 1.0))
        return jnp.array(self.noise) if isinstance(self.noise, tuple) else float(self.noise)

    def _build_distribution(self, likelihood: str, output: jax.Array, h: jax.Array) -> dist.Distribution:
        """The distribution of y, from `output`, (rows,), and the last hidden layer `h`, (units, rows)."""
        match likelihood:
            case "normal":
                return dist.Normal(output, self._sample_noise_sd(h))
            case "student-t":  # df is above 2, so that risk exists and the noise's prior is on its sd
                sd = self._sample_noise_sd(h)
                excess = self._sample_by_target("df_excess", dist.LogNormal(1.0, 1.0))
                return dist.StudentT(2 + excess, output, sd * jnp.sqrt(excess / (2 + excess)))
            case "lognormal":
                loc = self.log_shift + self.log_scale * output
                return dist.LogNormal(loc, self.log_scale * self._sample_noise_sd(h))
            case "poisson":
                return dist.Poisson(jnp.exp(self.log_shift + output))
            case "negative-binomial":  # the noise is the coefficient of variation of the rate
                concentration = 1 / (self._sample_noise_sd(h) ** 2 + 1e-4)
                return dist.NegativeBinomial2(jnp.exp(self.log_shift + output), concentration)
            case "hurdle" | "count-hurdle":
                base = "lognormal" if likelihood == "hurdle" else "negative-binomial"
                logits = self.layer("zero", h, 1, 2 * self.prior_scale)[0]
                return dist.discrete.HurdleLogits(self._build_distribution(base, output, h), logits)
            case "ordinal":
                cutpoints = jnp.zeros(1)
                if gap_count := len(self.grades) - 2:
                    gaps = numpyro.sample("gaps", dist.LogNormal(0.5, 1.0).expand((gap_count,)).to_event())
                    cutpoints = jnp.append(cutpoints, jnp.cumsum(gaps))
                return OrderedGrades(ORDINAL_SCALE * output, cutpoints - cutpoints.mean(), self.grades)
        raise ValueError(f"Unknown likelihood {likelihood!r}.")

    def __call__(self, x: jax.Array, y: jax.Array | None = None) -> None:
        # A single input is not dropped, since the network would then have no input.
        h = drop(x.T) if x.shape[1] > 1 or not self.hidden else x.T
        for depth, width in enumerate(self.hidden):
            h = drop(ACTIVATIONS[self.activation](self.layer(str(depth), h, width, self.prior_scale)))
        if self.classes and self.classes > 2 and self.likelihood != "ordinal":
            fn = dist.Categorical(logits=self.layer("out", h, self.classes, self.prior_scale).T)
        else:
            output = self._compute_outputs("out", h, self.prior_scale)
            if not self.classes:
                fn = self._build_distribution(self.likelihood, output, h)
            elif self.likelihood == "ordinal":
                fn = dist.Categorical(logits=self._build_distribution("ordinal", output, h).logits)
            else:
                fn = dist.Bernoulli(logits=output)
        numpyro.sample("y", fn, obs=y)
