"""An exact change of variables that removes the stiffest directions of a network's posterior.

The data fix the constant and linear parts of the mean function far more tightly than the rest, and every
weight moves them. Here those k parts become coordinates u, and the output weights v absorb what the other
weights W do to them. With A(W) the derivative of the k parts in v, and G = (A Aᵀ)⁻¹,

    v = z + Aᵀ G (u - A z).

If z ~ N(0, I) and u ~ N(0, A Aᵀ), then v ~ N(0, I) for every W (Matheron's rule). So the density of (W, z, u)
below has the model's posterior as the law of (W, v), whatever A is: A affects only the speed.
"""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from ppl_compare.inference.base import Fit
from ppl_compare.models.adapter import Model

ANCHOR_COUNT = 64
MAX_RANK, MAX_OUTPUT_WEIGHTS = 16, 512
RIDGE = 0.05  # A gets k more columns, RIDGE * I, for k more entries of z. They keep A Aᵀ invertible
PRIOR_DRAW_COUNT = 4


@jax.custom_jvp
def _invert(gram: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse and the log determinant of a positive definite matrix."""
    factor = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
    root = solve_triangular(factor, jnp.eye(len(gram)), lower=True)
    return root.T @ root, 2 * jnp.log(jnp.diag(factor)).sum()


@_invert.defjvp
def _invert_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[tuple, tuple]:
    inverse, log_determinant = _invert(*primals)  # differentiating the factorisation costs twice as much
    return (inverse, log_determinant), (-inverse @ tangents[0] @ inverse, (inverse * tangents[0]).sum())


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shear:
    """Its coordinates are the weights with z in place of v, then the ridge's k entries of z, then u."""

    anchors: np.ndarray  # (anchors, inputs): training rows at which the k parts are measured
    basis: np.ndarray  # (anchors * targets, k), scaled so that A Aᵀ is about I under the prior
    centre: np.ndarray  # (output weights,): v is in units of its prior's centre and sd
    sd: np.ndarray
    sites: tuple[str, ...] = field(metadata={"static": True})  # the sites of v

    @property
    def extra_size(self) -> int:
        return 2 * self.basis.shape[1]

    def to_weights(self, model: Model, coordinates: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The weights, and the term to add to their log posterior."""
        parts = model.split(coordinates[: model.size])
        ridge_z, u = jnp.split(coordinates[model.size :], 2)
        ends = np.cumsum([parts[name].size for name in self.sites])

        def build_weights(v: jax.Array) -> jax.Array:
            outputs = dict(zip(self.sites, jnp.split(self.centre + self.sd * v, ends[:-1]), strict=True))
            return jnp.concatenate([outputs.get(name, part).ravel() for name, part in parts.items()])

        def predict_anchors(v: jax.Array) -> jax.Array:
            return model.observe(build_weights(v), self.anchors).loc.ravel()

        z = (jnp.concatenate([parts[name].ravel() for name in self.sites]) - self.centre) / self.sd
        (jacobian,) = jax.vmap(jax.vjp(predict_anchors, jnp.zeros_like(z))[1])(self.basis.T)
        inverse, log_determinant = _invert(jacobian @ jacobian.T + RIDGE**2 * jnp.eye(len(u)))
        projected = jacobian @ z + RIDGE * ridge_z
        multiplier = inverse @ (u - projected)
        # log N(z) + log N(u; 0, A Aᵀ) - log N(v), in which the large terms cancel.
        squares = projected @ inverse @ projected + ((ridge_z + RIDGE * multiplier) ** 2).sum()
        return build_weights(z + multiplier @ jacobian), -(squares + log_determinant) / 2


def _predict(model: Model, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.asarray(Fit.of(model, weights).predict(x).loc, float).reshape(len(weights), -1)


def _find_output_sites(model: Model, start: np.ndarray, step: np.ndarray, x: np.ndarray) -> tuple[str, ...]:
    """Sites in which the mean is jointly affine, found by second differences from the last site backwards."""
    indices, sites = model.split(np.arange(model.size)), list[str]()
    for name in reversed(indices):
        is_moved = np.isin(
            np.arange(model.size), np.concatenate([indices[s].ravel() for s in (name, *sites)])
        )
        is_own = np.isin(np.arange(model.size), indices[name])
        low, middle, high, own = _predict(
            model, start + step * np.array([-1.0 * is_moved, 0 * is_moved, is_moved, is_own]), x
        )
        is_affine = np.abs(low - 2 * middle + high).max() < 1e-4 * np.abs(own - middle).max()
        if is_affine and name not in model.hierarchical:
            sites.insert(0, name)
    return tuple(sites)


def create_shear(model: Model, x: np.ndarray, rng: np.random.Generator) -> Shear | None:
    """None unless the model's mean has a layer of output weights, and other weights before it."""
    anchors = x[rng.permutation(len(x))[:ANCHOR_COUNT]]
    starts, (centre, sd) = model.starts(rng, PRIOR_DRAW_COUNT, x), model.prior_spread
    target_count = math.prod(model.family.target_shape)
    if _predict(model, starts, anchors).shape[1] != len(anchors) * target_count:  # logits of classes
        return None
    sites = _find_output_sites(model, starts[0], sd * rng.normal(size=model.size), anchors)
    groups = [model.split(np.arange(model.size))[name].ravel() for name in sites]
    if model.size <= 40 or not 8 <= sum(map(len, groups)) <= min(MAX_OUTPUT_WEIGHTS, model.size // 2):
        return None
    indices = np.concatenate(groups)
    centre, sd = (np.concatenate([np.full(len(g), np.median(a[g])) for g in groups]) for a in (centre, sd))

    _, values, directions = np.linalg.svd(x[:4096] - x.mean(0), full_matrices=False)
    directions = directions[values > 0.15 * values[0]][
        : min(MAX_RANK, len(indices) // (2 * target_count)) - 1
    ]
    basis = np.linalg.qr(np.column_stack([np.ones(len(anchors)), (anchors - x.mean(0)) @ directions.T]))[0]
    basis = np.kron(basis, np.eye(target_count))
    steps = np.zeros((len(indices) + 1, model.size))
    steps[np.arange(1, len(steps)), indices] = sd
    means = np.array([_predict(model, start + steps, anchors) for start in starts])
    norms = np.sqrt((((means[:, 1:] - means[:, :1]) @ basis) ** 2).sum(1).mean(0))
    return Shear(anchors, basis / norms, centre, sd, sites) if (norms > 0).all() else None
