"""A user's NumPyro function as a `model(x, y)` that runs on any rows."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.primitives import Messenger

from ppl_compare.models.constants import Constants, replay_constants
from ppl_compare.models.tracing import Site


class Arguments(NamedTuple):
    """How x and y are passed to a function whose parameters name columns."""

    columns: tuple[tuple[str, int, bool], ...]  # parameter, index in x, and whether it holds category codes
    matrix: str | None  # the parameter for the other columns of x
    target: str


class TrainingRows(NamedTuple):
    x: np.ndarray  # (rows, inputs), in the model's units
    y: np.ndarray  # (rows,) or (rows, targets)
    is_column_target: bool = False  # whether the user gave y with shape (rows, 1)


def _split_mask(fn: dist.Distribution) -> tuple[dist.Distribution, ArrayLike | None]:
    """`fn` without its masks, and their conjunction, or None if it has none."""
    if not isinstance(fn, dist.MaskedDistribution | dist.ExpandedDistribution | dist.Independent):
        return fn, None
    base, mask = _split_mask(fn.base_dist)
    if isinstance(fn, dist.MaskedDistribution):
        return base, fn._mask if mask is None else mask & fn._mask
    if mask is None:
        return fn, None
    if isinstance(fn, dist.Independent):
        return base.to_event(fn.reinterpreted_batch_ndims), mask
    return base.expand(fn.batch_shape), mask


class _Normalizer(Messenger):
    """Removes subsampling, the initialization of Flax modules, and masks on observed sites."""

    def __init__(self, module_shapes: Mapping[str, dict]) -> None:
        super().__init__()
        self.module_shapes = module_shapes
        self.masked_values: dict[str, jax.Array] = {}

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "plate":  # methods choose their own batches
            size = msg["args"][0]
            msg["args"], msg["value"] = (
                (size, None),
                jnp.arange(size) if msg["value"] is None else msg["value"],
            )
        elif msg["type"] == "prng_key" and msg["value"] is None:
            msg["value"] = jax.random.key(0)
        elif msg["type"] == "param" and msg["name"] in self.module_shapes:
            msg["value"] = self.module_shapes[msg["name"]]
        elif msg["type"] == "sample" and msg["is_observed"]:
            fn, mask = _split_mask(msg["fn"])
            if mask is not None and jnp.size(msg["value"]):  # a factor's value is empty
                msg["fn"], msg["row_mask"] = fn, mask
                self.masked_values[msg["name"].removesuffix("_observed") + "_unobserved"] = msg["value"]
        elif msg["type"] == "sample" and msg["name"] in self.masked_values:
            # `obs_mask` adds a latent for the masked rows, which are not in the table.
            msg["value"], msg["stop"] = self.masked_values[msg["name"]], True


@dataclass(frozen=True, eq=False)
class UserModel:
    """`binding.py` sets `arguments` and `training`, and `inspection.py` infers the other fields."""

    func: Callable
    arguments: Arguments | None = None  # None for a call `func(x, y)`
    training: TrainingRows | None = None
    is_column_target: bool = False  # whether `func` takes y with shape (rows, 1)
    constants: Constants | None = None
    module_shapes: Mapping[str, dict] = field(default_factory=dict)  # by the name of a module's param site

    @property
    def target_shape(self) -> tuple[int, ...]:
        return self.training.y.shape[1:] if self.training else ()

    def __call__(self, x: jax.Array, y: jax.Array | None = None) -> None:
        conversions = nullcontext() if self.constants is None else replay_constants(self.constants)
        with conversions, _Normalizer(self.module_shapes):
            y = y[:, None] if self.is_column_target and y is not None else y
            if self.arguments is None:
                self.func(x, y)
                return
            columns, matrix, target = self.arguments
            values = {name: x[:, i].astype(int) if is_code else x[:, i] for name, i, is_code in columns}
            if matrix is not None:
                values[matrix] = x[:, np.setdiff1d(range(x.shape[1]), [i for _, i, _ in columns])]
            self.func(**values, **{target: y})


def get_data_parameters(fn: Callable) -> dict[str, bool]:
    """The parameters of `fn` that can take data, and whether each is required. Others have a default."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except TypeError, ValueError:
        return {}
    return {
        parameter.name: parameter.default is not None
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and (parameter.default is None or parameter.default is parameter.empty)
    }
