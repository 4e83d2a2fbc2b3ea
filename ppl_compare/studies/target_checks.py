"""Check that a user's model can describe the target, and state what its scores then mean."""

import jax
import jax.numpy as jnp
import numpy as np

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.errors import UserError
from ppl_compare.models.adapter import Model
from ppl_compare.models.families import Family


def _find_unsupported_rows(model: Model, weights: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    observation = model.observe(weights, x)
    low, high = model.family.get_bounds(observation)
    is_singular = ~jnp.isfinite(model.family.compute_log_density(observation, y))
    return (y < low) | (y > high) | (((y == low) | (y == high)) & is_singular)


def check_targets(
    model: Model, x: np.ndarray, y: np.ndarray, classes: tuple[str, ...] | None, name: str
) -> None:
    """Raise UserError unless the target `name`, whose values are `y`, lies in the model's support."""
    family = model.family
    output_shape = jax.eval_shape(model.observe, np.zeros(model.size), x[:2]).loc.shape[1:]
    if output_shape != ((len(classes),) if classes else family.target_shape):
        predicted = f"{output_shape[0]} classes" if output_shape else "numbers"
        actual = f"{len(classes)} classes" if classes else "numbers"
        hint = " Code the grades as 0, 1, 2 and so on." * (family.target_kind == "ordered grades")
        raise UserError(f"The model predicts {predicted}, and {name!r} holds {actual}.{hint}")
    if family.is_continuous or family.is_categorical:
        return
    if family.is_count and (y % 1).any():
        raise UserError(f"The model is {family.name.title()}, and {name!r} has values that are not counts.")
    # A bound may depend on the weights, so a row must be outside the support at each of several values.
    rng = np.random.default_rng(0)
    with jax.enable_x64(model.supports_double_precision):
        find = jit_cached(_find_unsupported_rows, model)
        masks = [
            find(scale * rng.normal(size=model.size), x, y) for scale in (0, *np.geomspace(1e-3, 30, 24))
        ]
    if (values := y[np.all(masks, axis=0)]).size:
        kind = "not counts in" if family.is_count else "outside"
        raise UserError(
            f"The model is {family.name}, and {name!r} has values that are {kind} its support: "
            f"{values[0]:g}, in {len(values):,} of {len(y):,} rows. Recode them, or change the distribution."
        )


def list_family_notes(family: Family) -> list[str]:
    """What a reader must know about the parts and scores of this family."""
    notes = []
    if not family.has_mean:
        notes.append(
            f"The {family.name} likelihood has no mean and no variance. Risk does not exist, and is shown as "
            "infinite. The columns for the mean and for uncertainty describe the median instead."
        )
    if family.is_censored:
        notes.append(
            "Predictions and both parts describe the uncensored value. The log-likelihood allows for "
            "censoring, but RMSE, CRPS and coverage treat a censored target as exact."
        )
    return notes
