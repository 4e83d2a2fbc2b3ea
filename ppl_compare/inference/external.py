"""Methods from other libraries: they train on arrays, and fit a model of their own."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import numpy as np
from numpy.typing import ArrayLike

from ppl_compare.backend.random import generator
from ppl_compare.errors import NotApplicable, UserError
from ppl_compare.inference.base import Fit, get_output_count
from ppl_compare.models.adapter import Data, Model
from ppl_compare.models.families import FAMILIES, LocationScale, Observation

# From x, (rows, inputs), to (f, noise_sd). For classes, to probabilities, (draws, rows, classes).
type Predictor = Callable[[np.ndarray], tuple[ArrayLike, ArrayLike] | ArrayLike]


def create_observation(
    f: ArrayLike, noise_sd: ArrayLike | None, row_count: int, class_count: int
) -> tuple[Observation, tuple[int, ...]]:
    """Check draws of `f` and of Gaussian noise. Also returns their shape, (draws,) or (chains, draws)."""
    f, row_shape = np.asarray(f, float), (row_count, class_count) if class_count else (row_count,)
    draw_shape = f.shape[: -len(row_shape)]
    if f.shape[len(draw_shape) :] != row_shape or len(draw_shape) not in (1, 2) or not f.size:
        raise UserError(
            f"f has shape {f.shape}. It must be {row_shape} for each draw, or for each chain and draw."
        )
    if not np.isfinite(f).all():
        raise UserError("f has values that are not finite.")
    f = f.reshape(-1, *row_shape)
    if class_count:
        if (f < 0).any() or not np.allclose(f.sum(-1), 1, atol=1e-4):
            raise UserError("For classes, f holds probabilities that sum to 1 over its last axis.")
        return Observation(np.log(np.maximum(f, 1e-300))), draw_shape
    sd, shapes = np.asarray(noise_sd, float), ((), draw_shape, (*draw_shape, row_count), (*draw_shape, 1))
    if sd.shape not in shapes or not (np.isfinite(sd) & (sd > 0)).all():
        raise UserError("noise_sd must be above 0: one number, one for each draw, or an array shaped like f.")
    return Observation(f, sd.reshape(len(f), -1) if sd.ndim else np.full((len(f), 1), sd)), draw_shape


def _call_predictor(predictor: Predictor, model: Model, x: np.ndarray) -> Observation:
    result = predictor(np.array(x, float))
    if model.family.is_categorical:
        return create_observation(np.asarray(result), None, len(x), get_output_count(model))[0]
    if not (isinstance(result, tuple) and len(result) == 2):
        raise UserError("In regression, a predictor must return the tuple (f, noise_sd).")
    return create_observation(result[0], result[1], len(x), 0)[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class ExternalFit(Fit):
    """It has no weights. `predictor` lives in memory only, and is never stored."""

    predictor: Predictor
    lock: threading.Lock = field(default_factory=threading.Lock)  # a predictor need not be thread-safe

    def predict(self, x: np.ndarray) -> Observation:
        with self.lock:
            observation = _call_predictor(self.predictor, self.model, x)
        if len(observation.loc) != self.shape[1]:
            raise UserError(f"The predictor gave {self.shape[1]} draws, and then {len(observation.loc)}.")
        return observation


class ExternalMethod:
    """Subclass this and define `train`. The fields of a dataclass are the method's options."""

    def train(self, x: np.ndarray, y: np.ndarray, seed: int) -> Predictor:
        """Fit to x, (rows, inputs), and y, (rows,): numbers in the model's units, or class indices."""
        raise NotImplementedError(f"{type(self).__name__} must define train(x, y, seed).")

    def fit(self, model: Model, data: Data, key: jax.Array) -> Fit:
        if model.family.target_shape:
            raise NotApplicable("A method from another library takes one target. Run once for each.")
        if isinstance(model.family, LocationScale):
            model = replace(model, family=FAMILIES["normal"])
        elif not model.family.is_categorical:
            raise NotApplicable(
                f"It predicts Gaussian noise or classes, and the model's likelihood is {model.family.name}."
            )
        if not np.isin(data.weight, (0, 1)).all():
            raise NotApplicable("It takes no row weights other than 0 and 1.")
        x, y = (np.asarray(array)[np.asarray(data.weight) > 0] for array in (data.x, data.y))
        seed = int(generator(key).integers(2**31))
        predictor = self.train(x.copy(), y.astype(int) if model.family.is_categorical else y, seed)
        if not callable(predictor):
            raise UserError(f"train() must return a function of x, not {type(predictor).__name__}.")
        draw_count = len(_call_predictor(predictor, model, x[:2]).loc)
        return ExternalFit(model, {"weights": np.empty((1, draw_count, 0))}, predictor=predictor)
