"""Two BFGS estimates H of the inverse Hessian. Their updates have no branch, so XLA applies them in place."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Secant(NamedTuple):
    """A step and its change of gradient, times `scale`, so that `step @ gradient_change` is 1.

    All are 0 after a rejected step, or one without positive curvature, which would make H indefinite.
    """

    step: jax.Array  # (parameters,)
    gradient_change: jax.Array  # (parameters,)
    scale: jax.Array  # ()
    step_length: jax.Array  # (): the multiple of the last direction that was taken


class DenseEstimate(NamedTuple):
    """Self-scaled BFGS (Oren and Luenberger 1974; Al-Baali 1998), which scales H up whenever it is too small.

    H is stored as `root @ root.T`, so it stays positive definite in float32.
    """

    root: jax.Array  # (parameters, parameters)
    whitened_gradient: jax.Array  # (parameters,): gradient @ root

    @classmethod
    def create(cls, size: int) -> DenseEstimate:
        return cls(jnp.zeros((size, size)), jnp.zeros(size))

    def update(
        self, secant: Secant, gradient: jax.Array, reset: jax.Array
    ) -> tuple[jax.Array, DenseEstimate]:
        """H @ gradient, and the new H. If `reset`, H becomes the identity over the gradient's norm."""
        previous, current = self.whitened_gradient, gradient @ self.root
        norm = jnp.linalg.norm(previous) + 1e-30
        growth = jnp.clip(secant.step_length * norm * secant.scale, 1, 10)
        row = -previous / norm - growth * secant.scale * (current - previous)
        initial = (1e-12 + gradient @ gradient) ** -0.25
        whitened = jnp.where(reset, initial * gradient, growth * current + (secant.step @ gradient) * row)
        root = growth * self.root + jnp.outer(secant.step, row)
        root = jnp.where(reset, initial * jnp.eye(len(gradient)), root)
        return root @ whitened, DenseEstimate(root, whitened)


class LimitedMemoryEstimate(NamedTuple):
    """L-BFGS in the compact form of Byrd, Nocedal and Schnabel (1994), over a ring buffer of secants.

    It takes a few matrix-vector products, where `optax.scale_by_lbfgs` loops over the memory twice.
    """

    steps: jax.Array  # (memory, parameters)
    gradient_changes: jax.Array  # (memory, parameters)
    inverse_products: jax.Array  # (memory, memory): the inverse of triu(steps @ gradient_changes.T), by age
    identity_scale: jax.Array  # ()
    write_index: jax.Array  # (): the row for the next secant, which is unused until then

    @classmethod
    def create(cls, size: int, memory: int) -> LimitedMemoryEstimate:
        buffer = jnp.zeros((memory, size))
        return cls(buffer, buffer, jnp.zeros((memory, memory)), jnp.ones(()), jnp.zeros((), int))

    def update(
        self, secant: Secant, gradient: jax.Array, reset: jax.Array
    ) -> tuple[jax.Array, LimitedMemoryEstimate]:
        """H @ gradient, and the new H. If `reset`, H becomes the identity over the gradient's norm."""
        is_valid, rows = secant.scale > 0, jnp.arange(len(self.steps))
        steps = self.steps.at[self.write_index].set(secant.step)
        changes = self.gradient_changes.at[self.write_index].set(secant.gradient_change)
        column = jnp.where(
            rows == self.write_index, 1, -self.inverse_products @ (steps @ secant.gradient_change)
        )
        inverse = jnp.where(rows == self.write_index, column[:, None], self.inverse_products)
        # Zeroing the oldest secant's row and column removes it from the inverse of a triangular matrix.
        index = (self.write_index + is_valid) % len(rows)
        inverse = jnp.where(reset | (rows == index) | (rows == index)[:, None], 0, inverse)
        scale = jnp.where(is_valid, 1 / jnp.sum(secant.gradient_change**2), self.identity_scale)
        scale = jnp.where(reset, (1e-12 + gradient @ gradient) ** -0.5, scale)
        coefficients = inverse @ (steps @ gradient)
        direction = scale * (gradient - coefficients @ changes)
        direction += ((coefficients - changes @ direction) @ inverse) @ steps
        return direction, LimitedMemoryEstimate(steps, changes, inverse, scale, index)
