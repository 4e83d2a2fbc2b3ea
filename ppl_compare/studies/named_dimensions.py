"""Put xarray draws into the order (chain, draw, row, class) by their dimension names."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import permutations

import numpy as np
import xarray as xr

from ppl_compare.errors import UserError

ORDER = ("chain", "draw", "row", "class")
ALIASES = {
    "chain": ("chain", "chains"),
    "draw": ("draw", "draws", "sample", "samples"),
    "row": ("row", "rows"),
    "class": ("class", "classes"),
}
ROLES = {alias: role for role, aliases in ALIASES.items() for alias in aliases}


def _resolve_dimensions(
    name: str, array: xr.DataArray, known: Mapping[Hashable, str], sizes: Mapping[str, int | None]
) -> dict[Hashable, str]:
    """The role of each dimension. One with an unknown name takes the only free role that its size fits.

    `sizes` has the allowed roles, with None for any size.
    """
    roles = {dim: role for dim in array.dims if (role := known.get(dim) or ROLES.get(str(dim).lower()))}
    unknown_dims = [dim for dim in array.dims if dim not in roles]
    candidates = []
    for assignment in permutations(sizes.keys() - roles.values(), len(unknown_dims)):
        candidate = roles | dict(zip(unknown_dims, assignment, strict=True))
        fits = all(
            role in sizes and sizes[role] in (None, array.sizes[dim]) for dim, role in candidate.items()
        )
        is_complete = name != "f" or sizes.keys() - {"chain"} <= set(candidate.values())
        if fits and is_complete and len(set(candidate.values())) == array.ndim:
            candidates.append(candidate)
    if len(candidates) != 1:
        problem = "are ambiguous" if candidates else "do not fit the run"
        expected = ", ".join(f"{role} ({size})" if size else role for role, size in sizes.items())
        raise UserError(
            f"The dimensions of {name}, {dict(array.sizes)}, {problem}. "
            f"Name them {expected}; chain is optional."
        )
    return candidates[0]


def _rename_dimensions(array: xr.DataArray, roles: Mapping[Hashable, str]) -> xr.Variable:
    variable = xr.Variable([roles[dim] for dim in array.dims], array.to_numpy())
    return variable.transpose(*ORDER, missing_dims="ignore")


def _get_class_order(labels: np.ndarray, classes: Sequence[str]) -> list[int]:
    """The position of each of `classes` in the coordinate `labels`. Labels 0, 1, ... may be positions."""
    names = [label.decode() if isinstance(label, bytes) else str(label) for label in labels]
    if sorted(names) == sorted(classes):
        return [names.index(name) for name in classes]
    if labels.dtype.kind in "iu" and sorted(labels) == list(range(len(classes))):
        return np.argsort(labels).tolist()
    raise UserError(f"The class coordinate of f is {names}, and the run's classes are {list(classes)}.")


def align_dimensions(
    arrays: Mapping[str, np.ndarray | xr.DataArray], row_count: int, classes: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """`f` and `noise_sd` as plain arrays in the order of an .npz file. Arrays without names keep theirs."""
    f, noise_sd, row = arrays["f"], None if classes else arrays["noise_sd"], arrays["row"]
    if not isinstance(f, xr.DataArray):
        return {name: np.asarray(arrays[name]) for name in ("f", "noise_sd")[: 1 if classes else 2]}
    sizes = {"chain": None, "draw": None, "row": row_count} | ({"class": len(classes)} if classes else {})
    known = dict.fromkeys(row.dims, "row") if isinstance(row, xr.DataArray) else {}
    roles = _resolve_dimensions("f", f, known, sizes)
    dims, ordered = {role: dim for dim, role in roles.items()}, _rename_dimensions(f, roles)
    if classes and dims["class"] in f.coords:
        ordered = ordered.isel({"class": _get_class_order(f[dims["class"]].to_numpy(), classes)})
    aligned = {"f": ordered.to_numpy()}
    if isinstance(noise_sd, xr.DataArray):
        noise_sd = noise_sd.squeeze()
        noise_sizes = {str(role): size for role, size in ordered.sizes.items()}
        noise = _rename_dimensions(noise_sd, _resolve_dimensions("noise_sd", noise_sd, roles, noise_sizes))
        aligned["noise_sd"] = noise.set_dims(noise_sizes | ({} if "row" in noise.dims else {"row": 1})).values
    elif noise_sd is not None:
        aligned["noise_sd"] = np.asarray(noise_sd)
    # ArviZ stacks chains into `sample`, and keeps each sample's chain as a coordinate.
    if "chain" not in dims and "chain" in f.coords and f["chain"].dims == (dims["draw"],):
        counts = np.unique(f["chain"], return_counts=True)[1]
        if (counts == counts[0]).all():
            indices = np.argsort(f["chain"].to_numpy(), kind="stable").reshape(len(counts), -1)
            aligned = {name: values[indices] if values.ndim else values for name, values in aligned.items()}
    return aligned
