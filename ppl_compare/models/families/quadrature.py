"""Moments and the CDF of one scalar distribution, from its log density alone. All are traced by JAX."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

MAX_OFFSET, NODE_COUNT = 12.0, 161  # nodes lie at mode + width * sinh(offset), in unconstrained space
CDF_NODES, CDF_WEIGHTS = np.polynomial.legendre.leggauss(64)
BLOCK_SIZE, MAX_TERMS = 16, 100_000  # whole numbers in one step of a sum, and in the whole sum


class Density(NamedTuple):
    log_prob: Callable[[jax.Array], jax.Array]
    low: jax.Array
    high: jax.Array

    def constrain(self, t: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The value in the support for each unconstrained `t`, and the log density of `t`."""
        has_low, has_high, length = jnp.isfinite(self.low), jnp.isfinite(self.high), self.high - self.low
        cases = [has_low & has_high, has_low, has_high]
        values = [self.low + length * jax.nn.sigmoid(t), self.low + jnp.exp(t), self.high - jnp.exp(-t)]
        log_slopes = [jnp.log(length) + 2 * jax.nn.log_sigmoid(t) - t, t, -t]
        y = jnp.select(cases, values, t)
        log_density = jax.vmap(self.log_prob)(y) + jnp.select(cases, log_slopes, 0.0)
        return y, jnp.where(jnp.isfinite(log_density) & jnp.isfinite(y), log_density, -jnp.inf)

    def unconstrain(self, y: jax.Array) -> jax.Array:
        above = jnp.where(jnp.isfinite(self.low), jnp.log(y - self.low), 0)
        below = jnp.where(jnp.isfinite(self.high), jnp.log(self.high - y), 0)
        return jnp.where(jnp.isfinite(self.low) | jnp.isfinite(self.high), above - below, y)

    def find_peak(self) -> jax.Array:
        """The mode of the unconstrained density, and the sd of a normal density of the same height."""

        def narrow(grid: jax.Array) -> jax.Array:
            index = jnp.clip(self.constrain(grid)[1].argmax(), 1, len(grid) - 2)
            return jnp.linspace(grid[index - 1], grid[index + 1], 9)

        grid = jax.lax.fori_loop(0, 11, lambda _, grid: narrow(grid), narrow(jnp.sinh(jnp.arange(-24.0, 25))))
        return jnp.stack([grid[4], 0.4 * jnp.exp(-self.constrain(grid[4:5])[1][0])])

    def _evaluate_nodes(self, peak: jax.Array, offsets: jax.Array) -> tuple[jax.Array, jax.Array]:
        y, log_density = self.constrain(peak[0] + peak[1] * jnp.sinh(offsets))
        return y, jnp.exp(log_density) * peak[1] * jnp.cosh(offsets)

    def integrate_moments(self, peak: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and variance: infinite if the integral diverges, NaN if the nodes miss some mass."""
        offsets = jnp.linspace(-MAX_OFFSET, MAX_OFFSET, NODE_COUNT)
        y, density = self._evaluate_nodes(peak, offsets)
        mass = density.sum() * (offsets[1] - offsets[0])
        weights, y = density / density.sum(), jnp.where(density > 0, y, 0)

        def add_terms(terms: jax.Array) -> jax.Array:
            is_convergent = jnp.abs(terms * (weights < 1e-8)).sum() <= 0.1 * jnp.abs(terms).sum()
            return jnp.where(
                jnp.abs(mass - 1) < 0.01, jnp.where(is_convergent, terms.sum(), jnp.inf), jnp.nan
            )

        mean = add_terms(weights * y)
        return mean, add_terms(weights * (y - mean) ** 2)

    def integrate_cdf(self, peak: jax.Array, y: jax.Array) -> jax.Array:
        """From the masses on the two sides of y. NaN unless they sum to 1."""
        start = jnp.clip(jnp.arcsinh((self.unconstrain(y) - peak[0]) / peak[1]), -MAX_OFFSET, MAX_OFFSET)
        lengths = jnp.array([-MAX_OFFSET, MAX_OFFSET]) - start
        offsets = start + lengths[:, None] * (CDF_NODES + 1) / 2
        densities = self._evaluate_nodes(peak, offsets.ravel())[1].reshape(2, -1)
        below, above = jnp.abs(lengths) / 2 * (densities @ CDF_WEIGHTS)
        return jnp.where(jnp.abs(below + above - 1) < 0.01, below / (below + above), jnp.nan)

    def sum_moments(self, first: jax.Array, last: jax.Array) -> jax.Array:
        """The sums of p(k) (k - first)^n for n = 0, 1, 2, over the whole numbers k from `first` to `last`."""

        def add_block(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            steps = state[0] + jnp.arange(BLOCK_SIZE)
            masses = jnp.nan_to_num(jnp.exp(jax.vmap(self.log_prob)(first + steps)))
            masses = jnp.where(first + steps <= jnp.minimum(last, self.high), masses, 0)
            return state[0] + BLOCK_SIZE, state[1] + (steps ** jnp.arange(3)[:, None]) @ masses

        def has_more(state: tuple[jax.Array, jax.Array]) -> jax.Array:
            is_inside = first + state[0] <= jnp.minimum(last, self.high)
            return is_inside & (state[1][0] < 1 - 1e-9) & (state[0] < MAX_TERMS)

        count, sums = jax.lax.while_loop(has_more, add_block, (jnp.zeros(()), jnp.zeros(3)))
        return jnp.where((count < MAX_TERMS) | (sums[0] > 1 - 1e-6), sums, jnp.nan)
