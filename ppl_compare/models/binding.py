"""Bind a user's model to a data set: its columns by name, its training rows and its mask."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ppl_compare.data.columns import format_count, format_names
from ppl_compare.data.dataset import Dataset, Rows
from ppl_compare.data.encoder import Encoder
from ppl_compare.data.options import TableOptions
from ppl_compare.data.preserved_columns import MATRIX_NAMES, TARGET_NAMES, to_parameter_name
from ppl_compare.data.scaling import Scaling
from ppl_compare.errors import UserError
from ppl_compare.models.adapter import Model
from ppl_compare.models.inspection import adapt
from ppl_compare.models.user_model import Arguments, TrainingRows, UserModel, get_data_parameters


def _resolve_arguments(fn: Callable, encoder: Encoder) -> Arguments | None:
    parameters = get_data_parameters(fn)
    columns = tuple(
        (column.parameter, inputs.start, column.kind == "category")
        for column, inputs in zip(encoder.columns, encoder.input_slices, strict=True)
        if column.parameter
    )
    unbound = [name for name in parameters if name not in [column[0] for column in columns]]
    targets = [name for name in unbound if name in TARGET_NAMES] or [
        name
        for name in unbound
        if name not in MATRIX_NAMES and name.casefold() == to_parameter_name(encoder.target)
    ]
    is_positional = not any(list(parameters.values())[2:]) and not set(targets) & set(unbound[2:])
    if not columns and is_positional:
        return None
    matrix = next((name for name in unbound if name in MATRIX_NAMES), None)
    others = [name for name in unbound if name != matrix]
    if not others:
        raise UserError("The model has no parameter for the target. Add y=None, and observe it with obs=y.")
    target = targets[0] if targets else others[-1]
    # Without a named target, an optional parameter may be a misspelled column.
    if unknown := [name for name in others if name != target and (parameters[name] or not targets)]:
        raise UserError(
            f"The model's parameter {unknown[0]!r} is not x, y or an input column. Give it a default value, "
            f"or the name of one of {format_names((column.name for column in encoder.columns), 30)}."
        )
    return Arguments(columns, matrix, target)


def exempt_named_columns(scaling: Scaling, encoder: Encoder) -> Scaling:
    """`scaling`, except that a column that is passed by name, such as an exposure, keeps its values."""
    is_named = [bool(column.parameter) for column in encoder.columns for _ in column.inputs]
    x_mean, x_sd = np.where(is_named, 0.0, scaling.x_mean), np.where(is_named, 1.0, scaling.x_sd)
    return replace(scaling, x_mean=x_mean.tolist(), x_sd=x_sd.tolist())


def adapt_to_dataset(fn: Callable, dataset: Dataset, scaling: Scaling | None = None) -> Model:
    """The adapter for a user's function, on the rows of `dataset` in the units of `scaling`."""
    x, y = dataset.train.x, dataset.train.y
    if scaling is not None:
        x, y = scaling.inputs(x), scaling.target(y)
    training = TrainingRows(x, np.asarray(y, float), dataset.encoder.is_column_target)
    return adapt(UserModel(fn, _resolve_arguments(fn, dataset.encoder), training), x.shape[1])


def remove_masked_rows(model: Model, dataset: Dataset) -> Dataset:
    """`dataset` without the rows that the model masks, which are neither fitted nor scored."""
    if not model.is_masked:
        return dataset

    def select_rows(rows: Rows, part: str) -> Rows:
        with jax.enable_x64(model.supports_double_precision):
            is_kept = np.asarray(jax.jit(model.get_row_mask)(rows.x, jnp.asarray(rows.y, float)))
        if not is_kept.any():
            raise UserError(f"The mask at the site {model.observed!r} is False for every {part} row.")
        return Rows(rows.x[is_kept], rows.y[is_kept], rows.index[is_kept])

    train, test = select_rows(dataset.train, "training"), select_rows(dataset.test, "test")
    counts = len(dataset.train.y) - len(train.y), len(dataset.test.y) - len(test.y)
    note = (
        f"Left out {format_count(counts[0], 'training row')} and {format_count(counts[1], 'test row')} "
        "that the model masks."
    )
    return replace(dataset, train=train, test=test, notes=dataset.notes + (note,) * any(counts))


def load_model_table(
    fn: Callable, load_table: Callable[..., Dataset], options: TableOptions
) -> tuple[Dataset, Model | None]:
    """The data set from `load_table(options, ...)`, with the columns, task and rows that `fn` takes.

    The adapter comes with it, unless the rows have changed since that was built.
    """
    load = partial(load_table, preserve_columns=True, parameter_names=get_data_parameters(fn))
    dataset = loaded = load(options)
    model = adapt_to_dataset(fn, dataset)
    if options.task is None and model.family.is_categorical:
        dataset = load(replace(options, task="classification"))
    dataset = remove_masked_rows(model, dataset)
    return dataset, model if dataset is loaded else None
