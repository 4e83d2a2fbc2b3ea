"""The reference's state between rounds, and its encoding as plain arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol

import jax
import numpy as np
from blackjax.mcmc.ghmc import GHMCState

from ppl_compare.backend.batch import create_batch, unstack
from ppl_compare.inference.sampling.kernels import KernelParameters
from ppl_compare.inference.sampling.loop import Chain, Chains, Draws
from ppl_compare.inference.sampling.shear import Shear

VERSION = 1  # raise it when a stored state would mean something else; the chains then start again

type Arrays = Mapping[str, np.ndarray]


class Checkpoint(Protocol):
    def load(self) -> Arrays | None: ...

    def save(self, arrays: Arrays) -> None: ...


class SamplerState(NamedTuple):
    chains: Chains
    kept: Draws | None  # None until a round follows the last adaptation
    thin: int
    pending_count: int  # draws of each chain that the current round still lacks


def _add_prefix(prefix: str, values: Mapping[str, object]) -> dict[str, object]:
    return {f"{prefix}.{name}": value for name, value in values.items()}


def _select_prefix(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {name.partition(".")[2]: a for name, a in arrays.items() if name.startswith(f"{prefix}.")}


def encode_state(state: SamplerState, seconds: float) -> Arrays:
    """`seconds` is the time spent so far."""
    chains, items = state.chains, state.chains.batch.fetch()._asdict()
    values = {
        "version": VERSION,
        "seconds": seconds,
        "thin": state.thin,
        "pending_count": state.pending_count,
        "scale": chains.scale,
        "is_double": chains.is_double,
        "gradient_count": chains.gradient_count,
        **_add_prefix("kernel", items.pop("state")._asdict()),
        **_add_prefix("chain", items),
        **_add_prefix("parameters", chains.parameters._asdict()),
        **_add_prefix("shear", vars(chains.shear) if chains.shear else {}),
    }
    if kept := state.kept:
        values |= {"weights": kept.weights, "gradient": kept.gradient} | _add_prefix("stats", kept.stats)
    return {name: np.asarray(value) for name, value in values.items()}


def decode_state(arrays: Arrays, template: Chains) -> SamplerState:
    """The stored state, with the kernel, model, data and deadline of `template`."""
    items = Chain(GHMCState(**_select_prefix("kernel", arrays)), **_select_prefix("chain", arrays))
    shear, is_double = _select_prefix("shear", arrays), bool(arrays["is_double"])
    sites = tuple(map(str, shear.pop("sites", ())))
    with jax.enable_x64(is_double):
        batch = create_batch(unstack(items))
    chains = replace(
        template,
        batch=batch,
        count=len(items.key),
        scale=arrays["scale"],
        shear=Shear(**shear, sites=sites) if sites else None,
        parameters=KernelParameters(**{k: a.item() for k, a in _select_prefix("parameters", arrays).items()}),
        is_double=is_double,
        gradient_count=int(arrays["gradient_count"]),
    )
    kept = None
    if "weights" in arrays:
        kept = Draws(arrays["weights"], arrays["gradient"], _select_prefix("stats", arrays))
    return SamplerState(chains, kept, int(arrays["thin"]), int(arrays["pending_count"]))
