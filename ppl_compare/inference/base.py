"""What a method is, and what it returns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import jax
import numpy as np
from numpy.typing import ArrayLike

from ppl_compare.backend.blocks import split_into_blocks
from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.device import is_cpu_backend, is_double_precision
from ppl_compare.backend.threads import map_threads
from ppl_compare.models.adapter import Data, Model
from ppl_compare.models.families import Observation
from ppl_compare.plugins.dependencies import key_by_dependencies

DRAWS, ROWS = 50, 128  # a prediction is cut into blocks of this shape, so it compiles once
MANY_DRAWS, MANY_ROWS = 500, 512  # faster shapes for long inputs
CHUNK_VALUES = 2**22  # draws times rows times outputs in one chunk of rows


def get_chunk_size(values_per_row: int) -> int:
    """The number of rows, a power of two from 2 to 1,024, that hold at most CHUNK_VALUES values."""
    return 1 << int(np.clip(np.log2(CHUNK_VALUES / values_per_row), 1, 10))


@lru_cache(maxsize=64)
def _count_outputs(model: Model) -> int:
    observation = jax.eval_shape(model.observe, np.zeros(model.size, "f"), np.zeros((2, model.inputs), "f"))
    return observation.loc.shape[1]


def get_output_count(model: Model) -> int:
    """The number of predicted values per draw and row: the number of classes or of targets."""
    return _count_outputs(model) if model.family.is_categorical else math.prod(model.family.target_shape)


def _predict_block(observe: Callable, model: Model, draws: dict, x: jax.Array) -> Observation:
    return jax.lax.map(
        lambda draw: observe(model, draw, x), draws, batch_size=None if is_cpu_backend() else DRAWS
    )


@dataclass(frozen=True, eq=False)
class Fit:
    """Function draws. Draw s is the same function at every input and in every call.

    A method whose draws are more than weights adds arrays to `draws` and overrides `observe`.
    """

    model: Model
    draws: Mapping[str, np.ndarray]  # each (chain, draw, ...); "weights" is (chain, draw, model.size)
    shared: Mapping[str, np.ndarray] = field(default_factory=dict)  # what all draws share, such as the noise
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)  # Markov chains only, each (chain, draw)
    traces: Mapping[str, np.ndarray] = field(default_factory=dict)  # "step", and "loss" or "elbo" by member
    details: Mapping[str, Any] = field(default_factory=dict)  # plain values: what was chosen, what it cost
    notes: tuple[str, ...] = ()  # sentences for the user, such as a failure to converge

    @classmethod
    def of(cls, model: Model, draws: ArrayLike | Mapping[str, ArrayLike], **fields: Any) -> Fit:
        """A fit from independent draws: the weights, (draws, model.size), or a dict of arrays with them."""
        draws = draws if isinstance(draws, Mapping) else {"weights": draws}
        return cls(model, {name: np.asarray(array)[None] for name, array in draws.items()}, **fields)

    @staticmethod
    def observe(model: Model, draw: Mapping[str, jax.Array], x: jax.Array) -> Observation:
        return model.observe(draw["weights"], x)

    @property
    def shape(self) -> tuple[int, int]:
        chains, draws, _ = self.draws["weights"].shape
        return chains, draws

    @property
    def is_double_precision(self) -> bool:
        """Whether the fit was made in double precision, which its predictions then need."""
        return self.details.get("precision") == "double"

    def predict(self, x: np.ndarray) -> Observation:
        """Every draw's distribution at x, in the model's units: arrays of (draws, rows)."""
        count = self.shape[0] * self.shape[1]
        size = MANY_DRAWS if len(x) >= MANY_ROWS and -count % MANY_DRAWS < count / 4 else DRAWS
        flat = {
            name: split_into_blocks(a.reshape(count, *a.shape[2:]), size) for name, a in self.draws.items()
        }
        predict_block = jit_cached(_predict_block, key_by_dependencies(self.observe), self.model)
        chunk_size = get_chunk_size(count * get_output_count(self.model))
        # Padding a short chunk to ROWS would multiply its cost.
        short_block_size = min(chunk_size, ROWS) if len(x) <= chunk_size else ROWS
        row_blocks = split_into_blocks(np.asarray(x), short_block_size if len(x) < MANY_ROWS else MANY_ROWS)

        def predict_rows(draws: dict) -> Observation:
            draws = jax.device_put(draws)
            parts = jax.device_get([predict_block(draws, rows) for rows in row_blocks])
            return jax.tree.map(lambda *a: a[0] if a[0].shape[1] == 1 else np.hstack(a)[:, : len(x)], *parts)

        with jax.enable_x64(is_double_precision() or self.is_double_precision):
            parts = map_threads(
                predict_rows, [dict(zip(flat, row, strict=True)) for row in zip(*flat.values(), strict=True)]
            )
        return self._override_noise(jax.tree.map(lambda *a: np.concatenate(a)[:count], *parts), x)

    def _override_noise(self, observation: Observation, x: np.ndarray) -> Observation:
        """`observation` with the noise that an optimised method held fixed, if it did."""
        if "noise_weights" in self.shared:
            pilot = Fit.of(self.model, self.shared["noise_weights"][None], details=self.details).predict(x)
            noise = {"scale": pilot.scale, "df": pilot.df}
        else:
            noise = {name: self.shared.get(f"noise_{name}") for name in ("scale", "df")}
        draw_count, _, *target_shape = observation.loc.shape
        arrays = {name: np.reshape(a, (-1, *target_shape)) for name, a in noise.items() if a is not None}
        return observation._replace(
            **{name: np.broadcast_to(a, (draw_count, *a.shape)) for name, a in arrays.items()}
        )


class Method(Protocol):
    """A frozen config that can fit any model.

    To continue on new rows, it also has `init(model, data, key)` and `update(state, data, budget)`, which
    return a state of its own, and `build_fit(state, draw_count, rng)`.
    """

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit: ...
