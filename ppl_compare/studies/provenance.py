"""The library versions and the device that produced a fit."""

import json
import platform
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version

import jax
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ppl_compare.backend.device import get_cpu_count
from ppl_compare.files import to_plain_values
from ppl_compare.store.formats import encode_arrays
from ppl_compare.store.layout import Record
from ppl_compare.studies.trees import get_info

LIBRARIES = ("ppl-compare", "jax", "numpyro", "blackjax", "optax", "arviz-stats", "numpy", "scipy")


@cache
def _get_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}}


def get_provenance() -> Record:
    device = jax.devices()[0]
    return {
        "versions": dict(_get_versions()),
        "device": {
            "platform": device.platform,
            "kind": device.device_kind,
            "count": jax.device_count(),
            "cores": get_cpu_count(),
        },
    }


def get_recorded_provenance(record: Record) -> Record:
    """The provenance of the command that started a directory. It applies to fits that carry none."""
    return {name: record[name] for name in ("versions", "device") if name in record}


def annotate_fit(tree: xr.DataTree, **info: object) -> None:
    tree.attrs["ppl_compare"] = json.dumps(get_info(tree) | to_plain_values(info))


def encode_with_provenance(arrays: Mapping[str, ArrayLike]) -> bytes:
    return encode_arrays({**arrays, "provenance": json.dumps(get_provenance())})


def decode_provenance(arrays: Mapping[str, np.ndarray], default: Record) -> Record:
    return json.loads(str(arrays["provenance"])) if "provenance" in arrays else default
