"""The rows at which `extrapolation_uncertainty_error` is measured."""

import jax
import numpy as np

from ppl_compare.data.dataset import Dataset
from ppl_compare.data.scaling import Scaling
from ppl_compare.data.shifted_rows import create_shifted_rows
from ppl_compare.inference.base import Fit
from ppl_compare.models.adapter import Model


def create_extrapolation_rows(dataset: Dataset, model: Model, scaling: Scaling) -> np.ndarray:
    """(rows, inputs) in the table's units, without the rows outside the domain of a user's model."""
    rows = create_shifted_rows(dataset.train.x, dataset.encoder, preserve_columns=not model.is_builtin)
    if model.is_builtin or not len(rows):
        return rows
    observation = Fit.of(model, model.prior_spread[0][None]).predict(scaling.inputs(rows))
    is_valid = np.ones(len(rows), bool)
    for values in jax.tree.leaves(observation):
        is_valid &= np.isfinite(values).all((0, *range(2, values.ndim)))
    if observation.scale is not None:
        is_valid &= (observation.scale > 0).all((0, *range(2, observation.scale.ndim)))
    if model.family.target_kind == "counts":
        is_valid &= (observation.loc >= 0).all(0)
    return rows[is_valid]
