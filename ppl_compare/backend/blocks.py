"""Blocks of one shape, so that a function of them compiles once."""

import numpy as np


def pad_axis(array: np.ndarray, size: int, axis: int = 0) -> np.ndarray:
    """`array` with its last entry along `axis` repeated, up to `size` entries."""
    length = array.shape[axis]
    return array if length == size else array.take(np.minimum(np.arange(size), length - 1), axis)


def split_into_blocks(array: np.ndarray, size: int) -> list[np.ndarray]:
    """Consecutive blocks of `size` entries along the first axis. The last is padded."""
    return [pad_axis(array[start : start + size], size) for start in range(0, len(array), size)]
