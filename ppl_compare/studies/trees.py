"""A fit as an ArviZ tree and back. The tree holds numbers and text only."""

import importlib
import json
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppl_compare import plugins
from ppl_compare.backend.compilation import jit_cached
from ppl_compare.errors import UserError
from ppl_compare.files import to_plain_values
from ppl_compare.inference.base import Fit
from ppl_compare.inference.external import ExternalFit
from ppl_compare.models.adapter import Model
from ppl_compare.models.tracing import constrain_site, lock_numpyro
from ppl_compare.scores.parts import Parts
from ppl_compare.store.layout import Record

DRAW = ("chain", "draw")
FIT_MODULES = {  # under `inference`, by the class name that a stored fit holds
    "Fit": "base",
    "DropoutFit": "methods.dropout",
    "LinearisedFit": "methods.laplace",
    "ProcessFit": "methods.gp",
}
RESERVED_NAMES = ("f", "noise_sd", "chain", "draw", "row", "class")


def encode_site_name(site: str) -> str:
    """A site's name as a NetCDF variable."""
    return re.sub(r"[^\w.]", lambda match: f"_{ord(match[0]):x}_", site) + "_site" * (site in RESERVED_NAMES)


def _build_group(arrays: Mapping[str, ArrayLike], leading_dims: tuple[str, ...] = DRAW) -> xr.Dataset:
    def list_dims(name: str, array: ArrayLike) -> tuple[str, ...]:
        return leading_dims + tuple(
            f"{name}_dim_{axis}" for axis in range(np.ndim(array) - len(leading_dims))
        )

    group = xr.Dataset({name: (list_dims(name, array), np.asarray(array)) for name, array in arrays.items()})
    return group.assign_coords(
        {dim: np.arange(group.sizes[dim]) for dim in leading_dims if dim in group.sizes}
    )


def build_table_group(table: pd.DataFrame) -> xr.Dataset:
    """A table as one matrix, so that users' class names are values and not variable names."""
    return xr.Dataset(
        {"table": (("row", "column"), table.to_numpy(float))}, attrs={"columns": json.dumps(list(table))}
    )


def get_table(tree: xr.DataTree, group: str) -> pd.DataFrame:
    return pd.DataFrame(tree[group]["table"].to_numpy(), columns=json.loads(tree[group].attrs["columns"]))


def build_posterior_group(parts: Parts, shape: tuple[int, ...], rows: np.ndarray) -> xr.Dataset:
    dims = (*DRAW, "row", "class")[: parts.f.ndim + 1]
    coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1]), "row": rows}
    group = xr.Dataset({"f": (dims, parts.f.reshape(*shape, *parts.f.shape[1:]))}, coords)
    if parts.variance is not None:
        sd = np.sqrt(parts.variance).reshape(*shape, -1)
        group["noise_sd"] = (DRAW, sd[..., 0]) if sd.shape[2] == 1 else (dims, sd)
    return group


def get_parts(tree: xr.DataTree, group: str = "posterior") -> Parts:
    posterior = tree[group]
    f = posterior["f"].to_numpy()
    f = f.reshape(-1, *f.shape[2:])
    return Parts(
        f, posterior["noise_sd"].to_numpy().reshape(len(f), -1) ** 2 if "noise_sd" in posterior else None
    )


def get_info(tree: xr.DataTree) -> Record:
    """The label, seconds, notes and details of a fit."""
    return json.loads(tree.attrs["ppl_compare"])


def build_tree(groups: dict[str, xr.Dataset], info: Record) -> xr.DataTree:
    root = xr.Dataset(attrs={"ppl_compare": json.dumps(to_plain_values(info))})
    return xr.DataTree.from_dict({"/": root, **{name: group for name, group in groups.items() if len(group)}})


def build_multi_target_tree(
    fit_groups: dict[str, xr.Dataset], targets: list[tuple[dict[str, xr.Dataset], Record]], info: Record
) -> xr.DataTree:
    """`fit_groups` at the root, and each target's groups and details under `targets/INDEX`."""
    tree = build_tree(fit_groups, info)
    subtrees = {str(index): build_tree(*target) for index, target in enumerate(targets)}
    return tree.assign(targets=xr.DataTree(children=subtrees))


def select_target(tree: xr.DataTree, index: int) -> xr.DataTree:
    """The single-target tree for one of several targets. It shares its arrays with `tree`."""
    subtree, info = tree.children["targets"].children[str(index)], get_info(tree)
    groups = {name: node.to_dataset() for name, node in {**tree.children, **subtree.children}.items()}
    groups["posterior"] = groups["posterior"].merge(tree["posterior"].to_dataset())
    groups.pop("log_prior", None)  # the target's `log_likelihood` may have fewer draws
    return build_tree(groups, info | {"details": info["details"] | get_info(subtree)})


def thin_draws(fit: Fit, indices: np.ndarray | slice) -> Fit:
    """`fit` with these draws of each chain, for prediction. Its `stats` are not thinned."""
    return replace(fit, draws={name: values[:, indices] for name, values in fit.draws.items()})


@lock_numpyro()
def _evaluate_sites(model: Model, weights: jax.Array, x: jax.Array) -> list[dict[str, jax.Array]]:
    """Each latent's constrained value, and each site's log prior density with no Jacobian, by draw."""

    def evaluate_draw(draw: jax.Array) -> list[dict[str, jax.Array]]:
        sites, latents = model.run_prior(partial(constrain_site, model.split(draw)), x), dict(model.sites)
        return [
            {name: sites[name]["value"] for name in latents},
            {n: sites[n]["fn"].log_prob(sites[n]["value"]).sum() for n in (*latents, *model.conditioned)},
        ]

    return jax.vmap(evaluate_draw)(weights)


def build_fit_groups(fit: Fit) -> dict[str, xr.Dataset]:
    """The weights by site, in the model's units, their log prior, and all else that rebuilds the fit."""
    if isinstance(fit, ExternalFit):
        return {"posterior": xr.Dataset()}
    model, weights = fit.model, np.asarray(fit.draws["weights"])
    raw = model.split(weights)
    values, log_priors = jax.tree.map(
        lambda array: np.asarray(array).reshape(*fit.shape, *array.shape[1:]),
        jit_cached(_evaluate_sites, model)(weights.reshape(-1, model.size), np.zeros((2, model.inputs))),
    )
    identical = [name for name in raw if np.array_equal(values[name], raw[name].astype(values[name].dtype))]
    unused = model.noise_sites if {"noise_weights", "noise_scale"} & set(fit.shared) else ()
    sites = {
        "posterior": {
            name: (raw if name in identical else values)[name] for name in raw if name not in unused
        },
        "unconstrained_posterior": {
            name: raw[name] for name in raw if name not in identical or name in unused
        },
        "log_prior": {name: array for name, array in log_priors.items() if name not in unused},
    }
    traces = {name: (("member", "step"), array) for name, array in fit.traces.items() if name != "step"}
    return {
        group: _build_group({encode_site_name(name): array for name, array in arrays.items()})
        for group, arrays in sites.items()
    } | {
        "sample_stats": _build_group(fit.stats),
        "draw_state": _build_group({name: array for name, array in fit.draws.items() if name != "weights"}),
        "shared_state": _build_group(fit.shared, ()),
        "training": xr.Dataset(traces, {"step": fit.traces["step"]} if traces else {}),
    }


def get_fit_kind(fit: Fit) -> str:
    if isinstance(fit, ExternalFit):
        return "external"
    return ("" if plugins.is_builtin(fit) else "user:") + type(fit).__name__


def _find_fit_class(label: str, kind: str, method: object) -> type[Fit]:
    if kind in FIT_MODULES:
        return getattr(importlib.import_module(f"ppl_compare.inference.{FIT_MODULES[kind]}"), kind)
    if kind == "draws":
        raise UserError(f"{label} is a set of draws at the test rows, so it cannot predict at others.")
    if kind == "external":
        raise UserError(
            f"{label} was trained by another library, whose objects are never stored. To train it again, "
            "name its code: --method FILE.py:NAME."
        )
    fit_class = method and getattr(sys.modules[type(method).__module__], kind.removeprefix("user:"), None)
    if not (isinstance(fit_class, type) and issubclass(fit_class, Fit)):
        raise UserError(f"{label} predicts with your own code. Name it: --method FILE.py:NAME.")
    return fit_class


def restore_fit_from_tree(tree: xr.DataTree, model: Model, method: object = None) -> Fit:
    """The fit in a tree. A user's own subclass of Fit is looked up in the module of `method`."""

    def get_arrays(group: str) -> dict[str, np.ndarray]:
        variables = tree[group].data_vars if group in tree.children else {}
        return {str(name): variable.to_numpy() for name, variable in variables.items()}

    info = get_info(tree)
    fit_class = _find_fit_class(info["label"], info["kind"], method)
    sites = get_arrays("posterior") | get_arrays("unconstrained_posterior")
    arrays = [sites[encode_site_name(name)] for name, _ in model.sites]
    weights = np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)
    draws = {"weights": weights, **get_arrays("draw_state")}
    return fit_class(
        model, draws, get_arrays("shared_state"), get_arrays("sample_stats"), details=info["details"]
    )
