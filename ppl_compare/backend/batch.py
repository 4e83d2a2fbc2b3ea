"""A batch of chains or members. Only `map` knows whether it runs on threads, workers or `jit(vmap)`.

Items are pytrees of arrays. They stay where they were computed until `fetch`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ppl_compare.backend.cluster import get_cluster
from ppl_compare.backend.compilation import jit_cached
from ppl_compare.backend.device import is_cpu_backend
from ppl_compare.backend.threads import map_threads, raise_if_interrupted


def stack[Item](items: Sequence[Item]) -> Item:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *items)


def unstack[Item](tree: Item) -> list[Item]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]


class Batch[Item](ABC):
    @abstractmethod
    def map[Result](
        self, fn: Callable[..., Result], static: tuple[Hashable, ...], *shared: object
    ) -> Batch[Result]:
        """The compiled `fn(*static, item, *shared)` for each item."""

    @abstractmethod
    def project[Part](self, select: Callable[[Item], Part]) -> Batch[Part]:
        """A part of each item. `select` may only rearrange the pytree, and computes nothing."""

    @abstractmethod
    def take(self, indices: Sequence[int]) -> Batch[Item]:
        """The items at these indices."""

    @abstractmethod
    def fetch(self) -> Item:
        """The items as NumPy arrays, stacked along a new first axis."""


@dataclass(frozen=True)
class _ThreadBatch[Item](Batch[Item]):
    """On a CPU, one item a core is faster than `vmap`."""

    items: Sequence[Item]

    def map[Result](
        self, fn: Callable[..., Result], static: tuple[Hashable, ...], *shared: object
    ) -> Batch[Result]:
        if cluster := get_cluster():
            return _ThreadBatch(cluster.map_compiled(fn, static, self.items, shared))
        call = jit_cached(fn, *static)
        return _ThreadBatch(map_threads(lambda item: jax.block_until_ready(call(item, *shared)), self.items))

    def project[Part](self, select: Callable[[Item], Part]) -> Batch[Part]:
        return _ThreadBatch([select(item) for item in self.items])

    def take(self, indices: Sequence[int]) -> Batch[Item]:
        return _ThreadBatch([self.items[index] for index in indices])

    def fetch(self) -> Item:
        return stack(self.items)


def _vmap(fn: Callable, static: tuple[Hashable, ...], items: object, shared: tuple) -> Any:
    return jax.vmap(lambda item: fn(*static, item, *shared))(items)


def _gather[Item](items: Item, indices: jax.Array) -> Item:
    return jax.tree.map(lambda leaf: leaf[indices], items)


def _pad_indices(indices: Sequence[int]) -> np.ndarray:
    """Pad to a power of two for each device, so that few sizes are compiled as members finish."""
    device_count = jax.local_device_count()
    return np.resize(indices, device_count << (-(-len(indices) // device_count) - 1).bit_length())


def _shard[Item](items: Item) -> Item:
    return jax.device_put(items, NamedSharding(Mesh(jax.local_devices(), "items"), PartitionSpec("items")))


@dataclass(frozen=True)
class _VectorizedBatch[Item](Batch[Item]):
    stacked: Item  # padded, and sharded over the local devices
    size: int

    def map[Result](
        self, fn: Callable[..., Result], static: tuple[Hashable, ...], *shared: object
    ) -> Batch[Result]:
        raise_if_interrupted()
        results = jit_cached(_vmap, fn, static)(self.stacked, shared)
        return _VectorizedBatch(jax.block_until_ready(_shard(results)), self.size)

    def project[Part](self, select: Callable[[Item], Part]) -> Batch[Part]:
        return _VectorizedBatch(select(self.stacked), self.size)

    def take(self, indices: Sequence[int]) -> Batch[Item]:
        return _VectorizedBatch(
            _shard(jit_cached(_gather)(self.stacked, _pad_indices(indices))), len(indices)
        )

    def fetch(self) -> Item:
        return jax.tree.map(lambda leaf: leaf[: self.size], jax.device_get(self.stacked))


def create_batch[Item](items: Sequence[Item]) -> Batch[Item]:
    if is_cpu_backend() or get_cluster():
        return _ThreadBatch(items)
    padded = stack([items[index] for index in _pad_indices(range(len(items)))])
    return _VectorizedBatch(_shard(padded), len(items))
