"""Find a NumPyro function's sites and shapes, and refuse with its cause what cannot be scored correctly."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import ClosedJaxpr
from jax.typing import ArrayLike
from numpyro.distributions import biject_to

from ppl_compare.backend.compilation import jit_cached
from ppl_compare.errors import UserError
from ppl_compare.models import families
from ppl_compare.models.adapter import Model
from ppl_compare.models.constants import record_constants
from ppl_compare.models.fingerprint import compute_fingerprint
from ppl_compare.models.modules import find_module_shapes
from ppl_compare.models.options import MAX_WEIGHTS
from ppl_compare.models.structure import RowDependentPrior, infer_dependencies
from ppl_compare.models.tracing import Site, get_unconstrained_shape, is_latent, trace_model
from ppl_compare.models.user_model import UserModel
from ppl_compare.models.validation import check_model
from ppl_compare.plugins import is_builtin
from ppl_compare.tfp import patch_jax_for_tfp

ROWS = (7, 11)  # two trial row counts: an axis whose length follows them is the row axis
DROP_NAME = "ppl_compare.drop"
REMEDIES = {  # by a part of the error's type or message
    "NonConcreteBooleanIndexError": "To leave rows out, use numpyro.handlers.mask.",
    "Indexer must have integer": "Write .astype(int), or give --categorical for a column passed by name.",
    "ConversionError": "Use jax.numpy, and jnp.where in place of `if`, for values that depend on a latent.",
    "oncret": "For a size, write int(...) or len(np.unique(...)).",
    "shape": "Take the number of rows from len(x), and read every value that has one entry a row from x.",
}


def _get_origin(site: Site, offset: ArrayLike = 0.0) -> jax.Array:
    if site["fn"].support is None or site["fn"].support.is_discrete:  # None in TensorFlow Probability
        raise UserError(f"The latent site {site['name']!r} is discrete. Sum it out: methods need gradients.")
    return biject_to(site["fn"].support)(jnp.zeros(get_unconstrained_shape(site)) + offset)


def _find_target_site(sites: dict[str, Site], y: jax.Array) -> Site:
    for name, site in sites.items():
        if site["type"] == "sample" and site["scale"] is not None:
            raise UserError(f"The density of the site {name!r} is scaled. Remove numpyro.handlers.scale.")
    observed = [site for site in sites.values() if site["type"] == "sample" and site["is_observed"]]
    with_values = [site for site in observed if jnp.size(site["value"])]  # a factor's value is empty
    candidates = (
        [site for site in with_values if site["value"] is y]
        or [site for site in with_values if jnp.size(site["value"]) == y.size]
        or with_values
    )
    if len(candidates) != 1:
        names = ", ".join(repr(site["name"]) for site in candidates)
        raise UserError(
            f"The model has {f'several observed sites ({names})' if candidates else 'no observed site'}. "
            "Write the likelihood as one distribution, in numpyro.sample(..., obs=y), and not as a factor."
            + " For several targets, stack its parameters to shape (n, targets)."
            * (y.ndim == 2)
        )
    target, row_count = candidates[0], len(y)
    if masked := [site["name"] for site in observed if "row_mask" in site and site is not target]:
        raise UserError(f"The observed site {masked[0]!r} is masked. Only the target's site may be.")
    shape = jnp.broadcast_shapes(target["fn"].shape(), jnp.shape(target["value"]))
    shown = ", ".join("n" if size == row_count else str(size) for size in shape)
    if y.ndim == 2:
        if not shape == jnp.shape(target["value"]) == y.shape:
            raise UserError(
                f"With {y.shape[1]} targets, y has shape (n, {y.shape[1]}). The site {target['name']!r} must "
                f"observe all of y, with parameters that broadcast to that shape. Its shape is ({shown})."
            )
        if "row_mask" in target:
            raise UserError(
                f"The site {target['name']!r} is masked, which several targets do not support. Remove the "
                "masked rows from the table, or run once for each target."
            )
    elif shape not in ((row_count,), (row_count, 1), (1, row_count)):
        raise UserError(
            f"The likelihood at site {target['name']!r} broadcasts to ({shown}) for n rows. y has "
            "shape (n,), so its parameters must too. For shape (n, 1), squeeze them or add .to_event(1)."
        )
    return target


def _trace_abstractly[T](
    run: Callable[[jax.Array, jax.Array], T], inputs: int, y_shape: tuple[int, ...]
) -> tuple[T, ClosedJaxpr]:
    """The static result of `run(x, y)` and its jaxpr, with nothing computed."""
    results = []
    x, y = np.zeros((y_shape[0], inputs), np.float32), np.zeros(y_shape, np.float32)
    try:
        jaxpr = jax.make_jaxpr(lambda x, y: results.append(run(x, y)))(x, y)
    except UserError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition('\n')[0]}"
        remedy = next((f" {remedy}" for text, remedy in REMEDIES.items() if text in cause), "")
        if y.ndim == 2 and "shape" in cause:
            remedy = f" With {y.shape[1]} targets, the parameters must broadcast to (n, {y.shape[1]})."
        raise UserError(
            f"The model failed on x of shape {x.shape} and y of shape {y.shape}: {cause.rstrip('.')}.{remedy}"
        ) from error
    return results[0], jaxpr


def _check_drops(shapes: list[tuple[int, ...]], jaxpr: ClosedJaxpr, row_count: int) -> None:
    """A dropper sees neither the iterations of a loop, nor a cached trace, nor the axes of a vmap."""
    sizes = [
        equation.outvars[0].aval.size  # type: ignore[attr-defined]
        for equation in jaxpr.eqns
        if equation.primitive.name == "name" and equation.params["name"] == DROP_NAME
    ]
    if len(sizes) != len(shapes):
        raise UserError("The model calls `drop` inside jit, scan or cond. Use plain Python calls and loops.")
    if any(size / math.prod(shape) not in (1, row_count) for size, shape in zip(sizes, shapes, strict=True)):
        raise UserError(
            "The model calls `drop` inside a vmap over units, as in the activation of eqx.nn.MLP, so they "
            "would share one mask. Call it on a whole layer, such as with eqx.nn.Lambda(drop)."
        )


def _infer_shapes(fn: Callable, fn_key: Hashable, inputs: int, row_count: int) -> Model:
    drops = []

    def record_drop(h: jax.Array) -> jax.Array:
        drops.append(jnp.shape(h))
        return checkpoint_name(h, DROP_NAME)

    def build_model(x: jax.Array, y: jax.Array) -> Model:
        sites = trace_model(fn, x, y, _get_origin, record_drop)
        target = _find_target_site(sites, y)
        return Model(
            fn,
            fn_key,
            inputs,
            tuple((name, get_unconstrained_shape(site)) for name, site in sites.items() if is_latent(site)),
            target["name"],
            families.find_family(target["fn"], y.shape[1:]),
            tuple(drops),
            conditioned=tuple(
                name for name, site in sites.items() if site.get("is_observed") and site is not target
            ),
            is_masked="row_mask" in target,
        )

    model, jaxpr = _trace_abstractly(build_model, inputs, (row_count, *getattr(fn, "target_shape", ())))
    _check_drops(drops, jaxpr, row_count)
    return model


def _trace_structure(fn: Callable, fn_key: Hashable, inputs: int) -> Model:
    first, second = (_infer_shapes(fn, fn_key, inputs, row_count) for row_count in reversed(ROWS))
    if not first.sites:
        raise UserError("The model has no latent site, so there is nothing to fit.")
    if local := sorted(set(first.sites) ^ set(second.sites)):
        raise UserError(
            f"The latent site {local[0][0]!r} has a value for each row, so new rows have none. Integrate it "
            "out, as a Student-t or a negative binomial likelihood does."
        )
    if first.size > MAX_WEIGHTS:
        raise UserError(f"The model has {first.size:,} weights, and the limit is {MAX_WEIGHTS:,}.")
    drops = tuple(
        tuple(a if a == b else 1 for a, b in zip(one, other, strict=True))
        for one, other in zip(first.drops, second.drops, strict=True)
    )
    return replace(first, drops=drops)


def _infer_module_shapes(fn: UserModel, inputs: int) -> UserModel:
    def find_shapes(x: jax.Array, y: jax.Array) -> dict[str, dict]:
        sites = trace_model(fn, x, y, _get_origin)
        shapes, target = find_module_shapes(sites), _find_target_site(sites, y)
        is_declared = target["fn"].event_dim or (fn.training and fn.training.is_column_target)
        if fn.is_column_target and not is_declared:
            raise UserError("Neither the table nor the likelihood gives y the shape (n, 1).")
        return shapes

    return replace(fn, module_shapes=_trace_abstractly(find_shapes, inputs, (ROWS[0], *fn.target_shape))[0])


def _infer_constants(fn: UserModel, inputs: int) -> UserModel:
    """`fn` with its module shapes, and with its constants if it cannot be traced without them."""
    try:
        return _infer_module_shapes(fn, inputs)
    except UserError as error:
        if fn.training is None or error.__cause__ is None:
            raise

    def run(x: jax.Array, y: jax.Array, latent: jax.Array) -> None:
        trace_model(fn, x, y, partial(_get_origin, offset=latent))

    constants = record_constants(run, fn.training.x, fn.training.y)
    try:
        return _infer_module_shapes(replace(fn, constants=constants), inputs)
    except UserError as error:
        if not any(value.shape[:1] == fn.training.y.shape[:1] for value in constants.values()):
            raise
        if "shape" not in str(error.__cause__):
            raise
        raise UserError(
            f"{error} An array that NumPy converts, as np.asarray(x) does, holds the training rows: use "
            "jax.numpy for it."
        ) from error


def _prepare_user_model(fn: UserModel, inputs: int) -> UserModel:
    """`fn` with its inferred fields. y has shape (rows, 1) only if the model cannot take (rows,)."""
    errors = []
    for is_column_target in (False,) if fn.target_shape else (False, True):
        try:
            return _infer_constants(UserModel(fn.func, fn.arguments, fn.training, is_column_target), inputs)
        except UserError as error:
            errors.append(error)
    raise errors[0]


def _get_observed_value(model: Model, x: jax.Array, y: jax.Array) -> jax.Array:
    return trace_model(model.fn, x, y, _get_origin)[model.observed]["value"]


@lru_cache(maxsize=64)
def _analyze_user_model(model: Model) -> Model:
    """`model` with its dependencies, after numerical checks on synthetic rows."""
    model, rng = infer_dependencies(model, ROWS[0]), np.random.default_rng(0)
    x = rng.uniform(0.5, 2, (ROWS[0], model.inputs))
    y = np.arange(ROWS[0]) % 2 + np.arange(ROWS[0], dtype=float)
    y = np.add.outer(y, np.arange(*model.family.target_shape)) if model.family.target_shape else y
    is_kept = np.asarray(jit_cached(Model.get_row_mask, model)(x, y)) if model.is_masked else slice(None)
    if not np.array_equal(
        np.ravel(jit_cached(_get_observed_value, model)(x, y))[is_kept], y.ravel()[is_kept]
    ):
        raise UserError(f"The site {model.observed!r} observes a function of y. Transform the column itself.")
    # New rows can reveal a dependence that the training rows do not, so try each sign and magnitude.
    batches = [scale * rng.normal(size=x.shape) for scale in np.geomspace(1e-3, 1e6, 19)]
    check_model(model, [x, *batches], y % 4 // 2, is_synthetic=True)
    return model


@lru_cache(maxsize=64)
def _adapt_builtin(fn: Callable, inputs: int) -> Model:
    return infer_dependencies(_trace_structure(fn, fn, inputs), ROWS[0])


def adapt(fn: Callable, inputs: int) -> Model:
    """The adapter for a NumPyro `model(x, y=None)` on tables with `inputs` columns.

    A user's function is traced at every call, because the values that it reads may have changed.
    """
    if not isinstance(fn, UserModel) and is_builtin(fn):
        return _adapt_builtin(fn, inputs)
    patch_jax_for_tfp()  # NumPyro imports it for some distributions, such as a truncated Student-t
    fn = _prepare_user_model(fn if isinstance(fn, UserModel) else UserModel(fn), inputs)
    model = _trace_structure(fn, id(fn.func), inputs)
    remedy = "It needs the training rows, which `compare` has and `adapt` does not."
    if model.is_masked and fn.training is None:
        raise UserError(f"The site {model.observed!r} is masked. {remedy}")
    try:
        return _analyze_user_model(replace(model, fingerprint=compute_fingerprint(model)))
    except RowDependentPrior as error:
        if fn.training is None:
            raise UserError(f"{error} {remedy}") from None
    model = replace(model, uses_training_rows=True)
    return _analyze_user_model(replace(model, fingerprint=compute_fingerprint(model)))
