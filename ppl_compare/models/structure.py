"""Which latents of a model reach its mean, its noise and each other's priors."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from numpyro.ops.provenance import eval_provenance

from ppl_compare.errors import UserError
from ppl_compare.models import families
from ppl_compare.models.adapter import Model
from ppl_compare.models.tracing import constrain_site, is_scanned, lock_numpyro, trace_model

X, Y = " x", " y"  # no site's name starts with a space


class RowDependentPrior(UserError):
    """The prior reads x or its length, so it must be evaluated on the training rows."""


def _find_used_inputs(fn: Callable, **inputs: np.ndarray) -> tuple:
    """`eval_provenance` by dead code elimination, which is slower but separates the outputs of a scan."""
    closed, outputs = jax.make_jaxpr(lambda values: fn(**values), return_shape=True)(inputs)
    count = len(closed.jaxpr.outvars)
    masks = (dce_jaxpr(closed.jaxpr, [i == j for j in range(count)])[1] for i in range(count))
    used = [
        frozenset(name for name, is_used in zip(sorted(inputs), m, strict=True) if is_used) for m in masks
    ]
    return jax.tree.unflatten(jax.tree.structure(outputs), used)


def _merge(tree: object) -> set[str]:
    return set().union(*jax.tree.leaves(tree))


def infer_dependencies(model: Model, row_count: int) -> Model:
    """`model` with the fields that follow from its data flow."""
    latents = list(dict(model.sites))

    @lock_numpyro()
    def compute_outputs(**inputs: jax.Array) -> tuple:
        sites = trace_model(model.fn, inputs[X], inputs[Y], lambda site: constrain_site(inputs, site))
        target = sites[model.observed]
        densities = {
            name: sites[name]["fn"].log_prob(sites[name]["value"]) for name in [*latents, *model.conditioned]
        }
        # The steps of a scanned site may depend on each other, which its density alone does not show.
        scanned = {
            name: [jnp.asarray(leaf) for leaf in jax.tree.leaves(sites[name]["fn"])]
            for name in latents
            if is_scanned(sites[name])
        }
        observation = families.extract_observation(target["fn"], row_count, model.family.target_shape)
        return observation, densities, scanned, jnp.asarray(target.get("row_mask", True))

    shapes = {**dict(model.sites), X: (row_count, model.inputs), Y: (row_count, *model.family.target_shape)}
    inputs = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    outputs = eval_provenance(compute_outputs, **inputs)
    observation, densities, scanned, mask = (
        _find_used_inputs(compute_outputs, **inputs) if outputs[2] else outputs
    )

    factors = {name: used for name in model.conditioned if (used := densities.pop(name))}
    for name, used in factors.items():
        if used & {X, Y}:
            raise UserError(
                f"The model has several observed sites or factors: {name!r} depends on "
                f"{'y' if Y in used else 'x'}, so it is not part of the prior. Write the likelihood as one "
                "distribution with obs=y, such as dist.RightCensoredDistribution or dist.MixtureGeneral."
            )
    mean = _merge(observation._replace(scale=None, df=None))
    noise = _merge((observation.scale, observation.df))
    if Y in mean | noise | _merge(densities):
        raise UserError(
            "The model uses y outside `obs=y`, so it cannot predict where y is unknown. For a statistic of "
            "the training targets, write float(y.std())."
        )
    if mask - {X, Y}:
        raise UserError(
            f"The mask at the site {model.observed!r} depends on a latent. Use a mixture instead."
        )
    if not model.uses_training_rows and (names := [name for name in latents if X in densities[name]]):
        raise RowDependentPrior(f"The prior of {names[0]!r} depends on x.")

    def is_hierarchical(name: str) -> bool:
        has_hyperparameter = any(name in used and used - mean for used in factors.values())
        return bool(densities[name] - {name, X} or name in _merge(scanned.get(name)) or has_hyperparameter)

    return replace(
        model,
        noise_sites=tuple(name for name in latents if name in noise - mean),
        learns_noise=bool(noise - {X}),
        hierarchical=tuple(name for name in latents if name in mean and is_hierarchical(name)),
        factors=tuple(factors),
    )
