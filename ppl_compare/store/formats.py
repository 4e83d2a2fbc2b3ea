"""Encode and decode the binary files. Each has checksums, so that decoding detects damage."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ppl_compare.errors import DamagedFileError


def encode_tree(tree: xr.DataTree) -> memoryview:
    encoding = {
        node.path: {
            name: {"fletcher32": True}
            for name, array in node.data_vars.items()
            if array.ndim and array.size and array.dtype.kind in "fiu"
        }
        for node in tree.subtree
    }
    return tree.to_netcdf(engine="h5netcdf", encoding=encoding)


def read_tree(path: Path) -> xr.DataTree:
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            return tree.load()
    except MemoryError, PermissionError:
        raise
    except Exception as error:  # the type depends on which bytes are damaged
        raise DamagedFileError(f"{path} cannot be read: {error}.") from error


def encode_arrays(arrays: Mapping[str, ArrayLike]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def read_arrays(path: Path, *names: str) -> dict[str, np.ndarray]:
    """All arrays in an .npz file, which must include `names`."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return {name: arrays[name] for name in dict.fromkeys([*names, *arrays])}
    except MemoryError, PermissionError:
        raise
    except Exception as error:  # the type depends on which bytes are damaged
        raise DamagedFileError(f"{path} cannot be read: {error}.") from error
