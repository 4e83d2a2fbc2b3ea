"""Numerical checks that the adapter's density is the user's model, on given rows."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from numpyro import handlers
from numpyro.infer import init_to_uniform
from numpyro.infer.util import potential_energy

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.errors import UserError
from ppl_compare.models.adapter import Data, Model
from ppl_compare.models.families import Observation
from ppl_compare.models.structure import RowDependentPrior
from ppl_compare.models.tracing import is_latent, lock_numpyro

# Weights are drawn at several scales, since a saturated unit or an overflow hides a difference at any one.
WEIGHT_SCALES = (1.0, 0.3, 1e-2, 1e-4, 1e-7)


def _cast_targets(model: Model, y: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    return y.astype(int) if model.family.is_categorical or model.family.is_count else y


def _check_site_shapes(model: Model, data: Data) -> None:
    def get_shapes(weights: jax.Array, x: jax.Array, y: jax.Array) -> tuple[dict, dict]:
        initialized = handlers.substitute(handlers.seed(model.fn, 0), substitute_fn=init_to_uniform)
        with lock_numpyro():
            sites = handlers.trace(initialized).get_trace(x, _cast_targets(model, y))
        return model.values(weights, x[:2]), {
            name: site["value"] for name, site in sites.items() if is_latent(site)
        }

    actual, expected = jax.eval_shape(get_shapes, np.zeros(model.size), data.x, data.y)
    for name, value in expected.items():
        if name not in actual or actual[name].shape != value.shape:
            raise UserError(f"The latent site {name!r} or its shape depends on the number of rows.")


def _evaluate(model: Model, weights: jax.Array, data: Data) -> tuple:
    def observe_alone(row: jax.Array) -> Observation:
        # Two copies, because a model may squeeze an axis of length 1.
        return jax.tree.map(lambda values: values[0], model.observe(weights, jnp.stack([row, row])))

    with lock_numpyro():
        energy = potential_energy(model.fn, (data.x, _cast_targets(model, data.y)), {}, model.split(weights))
    log_prior, log_likelihood = model.log_prior(weights, data.x), model.log_likelihood(weights, data)
    return (
        (
            model.observe(weights, data.x),
            jax.lax.map(observe_alone, data.x, batch_size=min(len(data.y), 256)),
        ),
        (log_prior, model.log_prior(weights, data.x[:2])),
        (log_prior + log_likelihood.sum(), -energy, jnp.abs(log_prior) + jnp.abs(log_likelihood).sum()),
    )


def _compare_at_random_weights(
    model: Model, batches: list[Data], tolerance: float, has_density: bool
) -> None:
    def is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
        magnitude = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.allclose(actual, expected, rtol=0, atol=tolerance * magnitude + 1e-30, equal_nan=True)

    rng = np.random.default_rng(0)
    for data, scale in product(batches, WEIGHT_SCALES):
        weights = scale * rng.normal(size=model.size)
        observations, priors, densities = jax.device_get(jit_cached(_evaluate, model)(weights, data))
        if not is_close(*priors):
            raise RowDependentPrior("The model's prior depends on the number of rows.")
        if not all(jax.tree.leaves(jax.tree.map(is_close, *observations))):
            raise UserError(
                "The model's prediction at a row depends on the other rows, or on their number. Replace "
                "len(x) and statistics such as x.mean() by constants, or give --standardize."
            )
        actual, expected, magnitude = densities
        is_comparable = has_density and np.isfinite(densities).all()
        if is_comparable and abs(actual - expected) > 10 * tolerance * (1 + magnitude):
            raise UserError(
                f"NumPyro's log density of the model is {expected:.8g} where its adapter's is {actual:.8g}. "
                f"Check that the site {model.observed!r} has valid parameters, such as probabilities that "
                "sum to 1, and observes y itself."
            )


def check_model(model: Model, inputs: list[np.ndarray], y: np.ndarray, is_synthetic: bool = False) -> None:
    """Raise UserError unless the rows are independent and the density equals NumPyro's own, on each input."""
    batches = [Data.of(x, y)._replace(monitor=None) for x in inputs]
    _check_site_shapes(model, batches[0])
    # Synthetic rows may be masked, give NumPyro another prior, or lie outside the support of y.
    is_unrestricted = model.family.is_continuous or model.family.is_categorical
    has_density = not is_synthetic or (is_unrestricted and not (model.uses_training_rows or model.is_masked))
    if model.supports_double_precision:
        with jax.enable_x64(True):
            _compare_at_random_weights(model, batches, 1e-6, has_density)
    else:
        _compare_at_random_weights(model, batches[:1], 1e-4, has_density)
    if model.is_masked and not is_synthetic:
        with jax.enable_x64(model.supports_double_precision):
            is_kept = jit_cached(Model.get_row_mask, model)(batches[0].x, batches[0].y)
        if not np.all(is_kept):
            raise UserError(
                f"The mask at the site {model.observed!r} changes with --standardize or the other rows. "
                "Compute it from one row's own values, such as a column that is passed by name."
            )


def _find_index_error(model: Model, x: jax.Array) -> checkify.Error:
    return checkify.checkify(model.observe, checkify.index_checks)(jnp.zeros(model.size), x)[0]


def check_indices(model: Model, x: np.ndarray) -> None:
    """Raise UserError if a row of `x` indexes out of bounds, where JAX would use the last element."""
    if model.is_builtin or not model.has_indexing:
        return
    if message := jit_cached(_find_index_error, model)(x).get():
        raise UserError(
            f"A row has an index that the model has no value for: {message.strip().rstrip('.')}. Number "
            "groups from 0. A group that no training row has needs a spare value: use group.max() + 2."
        )
