"""Separate any distribution object into its arrays and a hashable template that rebuilds it for one row."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform

from ppl_compare.errors import UserError

type Shape = tuple[int, ...]


class Slot(NamedTuple):
    """An array, with its shape for one row."""

    shape: Shape


class Node(NamedTuple):
    """An object, with a template for each attribute, item or constructor argument."""

    kind: type
    fields: tuple[tuple[Hashable, Hashable], ...]


def is_tfp(kind: type) -> bool:
    return hasattr(kind, "parameter_properties")


def _get_event_rank(owner: object, name: str) -> int:
    """The number of trailing axes of the field `name` that belong to one row."""
    if is_tfp(type(owner)):
        properties = owner.parameter_properties().get(name)  # type: ignore[attr-defined]
        return properties and properties.instance_event_ndims(owner) or 0
    if isinstance(owner, dist.CategoricalLogits | dist.CategoricalProbs):
        return int(name != "predictor")
    constraint = getattr(owner, "arg_constraints", {}).get(name, constraints.real)
    return int(name == "_component_distribution") or (
        0 if constraints.is_dependent(constraint) else constraint.event_dim
    )


def _get_batch_shape(value: object) -> Shape:
    return tuple(getattr(value, "batch_shape", None) or getattr(value, "shape", ()))


def create_template(value: object, arrays: list[jax.Array], row_shape: Shape = ()) -> Hashable:
    """The template of `value`. Its arrays are appended to `arrays`, each as (rows or 1, *row_shape)."""
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        array = jnp.broadcast_to(jnp.asarray(value, float), jnp.broadcast_shapes(value.shape, row_shape))
        arrays.append(array.reshape(-1, *row_shape))
        return Slot(row_shape)
    if isinstance(value, dist.ExpandedDistribution):
        return create_template(value.base_dist, arrays, row_shape)
    if isinstance(value, list | tuple):
        items = tuple((index, create_template(item, arrays, row_shape)) for index, item in enumerate(value))
        return Node(list if isinstance(value, list) else tuple, items)
    if isinstance(value, constraints.Constraint) and any(
        value is item for item in vars(constraints).values()
    ):
        return Node(constraints.Constraint, (("name", _get_constraint_name(value)),))
    if is_tfp(type(value)):
        fields = {name: item for name, item in value.parameters.items() if name != "name"}  # type: ignore[attr-defined]
    elif isinstance(value, dist.Distribution | Transform | constraints.Constraint):
        fields = vars(value) | {
            name: None for name in ("_inv",) if type(value).__name__ != "_InverseTransform"
        }
    elif isinstance(value, Hashable):
        return value
    else:
        raise UserError(f"The observed distribution holds a {type(value).__name__}. Give it arrays instead.")
    templates = []
    for name, item in fields.items():
        if name == "_batch_shape":
            item, shape = row_shape, row_shape
        elif rank := len(row_shape) + _get_event_rank(value, name):
            item = np.array(item) if isinstance(item, list) and np.isscalar(item[0]) else item
            own_shape = _get_batch_shape(item) if rank > len(row_shape) else ()
            shape = row_shape + own_shape[len(own_shape) - (rank - len(row_shape)) :]
        else:
            shape = ()
        templates.append((name, create_template(item, arrays, shape)))
    return Node(type(value), tuple(templates))


def _get_constraint_name(constraint: constraints.Constraint) -> str:
    return next(name for name, item in vars(constraints).items() if item is constraint)


def fill_template(template: Hashable, arrays: Iterator) -> dist.Distribution:
    """The inverse of `create_template`."""
    if isinstance(template, Slot):
        return next(arrays)
    if not isinstance(template, Node):
        return template
    fields = {name: fill_template(field, arrays) for name, field in template.fields}
    if template.kind in (list, tuple):
        return template.kind(fields.values())
    if template.kind is constraints.Constraint:  # NumPyro compares these by identity
        return getattr(constraints, fields["name"])
    attributes = {str(name): value for name, value in fields.items()}
    if is_tfp(template.kind):
        return template.kind(**attributes)
    instance: object = object.__new__(template.kind)
    vars(instance).update(attributes)
    return instance


def iterate_nodes(template: Hashable) -> Iterator[Node | Slot]:
    """The nodes and slots, in the order in which `create_template` visits them."""
    if isinstance(template, Node | Slot):
        yield template
        for _, field in getattr(template, "fields", ()):
            yield from iterate_nodes(field)
