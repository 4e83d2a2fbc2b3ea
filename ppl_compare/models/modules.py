"""The param sites of `random_flax_module`, `random_nnx_module` and `random_eqx_module`."""

import jax

from ppl_compare.data.columns import format_names
from ppl_compare.errors import UserError
from ppl_compare.models.tracing import Site

_SUFFIX = "$params"


def _find_weights_without_prior(name: str, sites: dict[str, Site]) -> list[str]:
    params = sites[name]["value"]
    paths = [path for path, _ in jax.tree.leaves_with_path(params)]
    if isinstance(params, dict):  # Flax: NumPyro replaces each weight that has a prior by a leafless shape
        return [jax.tree_util.keystr(path, simple=True, separator=".") for path in paths]
    prefix = name.removesuffix(_SUFFIX)
    sampled = [site for site in sites if site.startswith(prefix) and sites[site]["type"] == "sample"]
    weights = [jax.tree_util.keystr(path)[1:] for path in paths]
    return [weight for weight in weights if not any(site.endswith(weight) for site in sampled)]


def find_module_shapes(sites: dict[str, Site]) -> dict[str, dict]:
    """The weight shapes of each Flax module, by site. Raises UserError for a parameter that has no prior."""
    shapes = {}
    for name, site in sites.items():
        if site["type"] == "mutable":
            raise UserError(
                f"The site {name!r} holds mutable state, so a prediction would depend on earlier calls. "
                "Replace BatchNorm by LayerNorm, and a Dropout layer by ppl_compare.drop."
            )
        if site["type"] != "param":
            continue
        if not name.endswith(_SUFFIX):
            raise UserError(f"The site {name!r} is a numpyro.param. Give it a prior with numpyro.sample.")
        if weights := _find_weights_without_prior(name, sites):
            raise UserError(
                f"The module {name.removesuffix(_SUFFIX)!r} has no prior for {format_names(weights)}. "
                "Use random_flax_module or random_eqx_module, with a prior that covers every weight."
            )
        if isinstance(site["value"], dict):
            shapes[name] = site["value"]
    return shapes
