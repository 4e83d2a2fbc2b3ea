"""The loss of a posterior mode, with the perturbations that turn modes into an ensemble."""

from collections.abc import Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl_compare.backend.device import is_cpu_backend
from ppl_compare.errors import NotApplicable
from ppl_compare.inference.long_tables import MIN_BLOCKED_ROWS, sum_log_likelihood
from ppl_compare.inference.optimization.lbfgs import TOLERANCE, minimise
from ppl_compare.inference.optimization.loop import Solution
from ppl_compare.models.adapter import Data, Model


class Member(NamedTuple):
    """One member's perturbation of the data and the prior."""

    weight: np.ndarray  # (rows,): a factor on each row
    jitter: np.ndarray  # (rows,) or like y: added to the targets, in units of `smoothing`
    smoothing: np.float64  # the sd of that noise, or 0 to follow the data's own
    centre: np.ndarray | None  # (size,): a prior draw on which to centre the prior

    @classmethod
    def plain(cls, weight: np.ndarray) -> Member:
        return cls(np.asarray(weight, float), np.zeros(len(weight)), np.float64(0), None)


def mode_loss(model: Model, weights: jax.Array, data: Data, member: Member, key: jax.Array) -> jax.Array:
    sd = jnp.where(member.smoothing > 0, member.smoothing, 0.0 if data.scale is None else data.scale)
    jitter = member.jitter if member.jitter.ndim == data.y.ndim else member.jitter[:, None]
    y = model.family.perturb_targets(jnp.asarray(data.y), sd * jitter)
    perturbed = data._replace(y=y, weight=data.weight * member.weight)  # type: ignore[arg-type]
    return -sum_log_likelihood(model, weights, perturbed) - model.log_prior(weights, data.x, member.centre)


def find_modes(
    model: Model,
    data: Data,
    starts: Collection,
    members: Collection,
    steps: int,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Each member's mode."""
    if not (is_cpu_backend() and len(data.y) >= MIN_BLOCKED_ROWS):
        return minimise(mode_loss, model, data, starts, members, steps, tolerance)
    # `sum_log_likelihood` skips trailing rows of weight 0, which are 37% of a bootstrap sample.
    is_unused = np.array([data.weight * member.weight == 0 for member in members])
    orders = np.argsort(is_unused, axis=1, stable=True).astype(np.int32)
    members = [
        member._replace(weight=member.weight[order], jitter=member.jitter[order])
        for member, order in zip(members, orders, strict=True)
    ]
    solution = minimise(mode_loss, model, data, starts, members, steps, tolerance, orders)
    return solution._replace(gradient_count=solution.gradient_count * (1 - is_unused.mean()))


def require_mode(model: Model) -> None:
    if model.hierarchical:
        raise NotApplicable(
            f"The prior of {model.hierarchical[0]!r} depends on another latent, so the joint mode shrinks "
            "both to zero. Sample a standard normal and multiply it by the scale, or use `vi` or a sampler."
        )
