"""What the machine offers: the kind of device, the CPU count and the precision."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import numpy as np

CGROUP_ROOT = Path("/sys/fs/cgroup")
MIN_ACCELERATOR_WORK = 1e6  # two CPU cores beat an H100 at 5e5, and are far slower at 4e6
_is_accelerator_forced = False


def is_cpu_backend() -> bool:
    platform = getattr(jax.config.jax_default_device, "platform", None) or jax.default_backend()
    return platform == "cpu" and not _is_accelerator_forced


@contextmanager
def choose_device(work: float) -> Iterator[None]:
    """Use the CPU, in all threads, if `work` (rows times weights) cannot repay an accelerator's latency."""
    previous = jax.config.jax_default_device
    if previous is None and jax.default_backend() != "cpu" and work < MIN_ACCELERATOR_WORK:
        with suppress(RuntimeError):  # JAX_PLATFORMS excludes the CPU
            jax.config.update("jax_default_device", jax.devices("cpu")[0])
    try:
        yield
    finally:
        jax.config.update("jax_default_device", previous)


@contextmanager
def force_accelerator_path() -> Iterator[None]:
    """Take every accelerator code path on this device, in all threads, so that a CPU can test them."""
    global _is_accelerator_forced
    _is_accelerator_forced = True
    try:
        yield
    finally:
        _is_accelerator_forced = False


def is_double_precision() -> bool:
    return jax.dtypes.canonicalize_dtype(float) == np.float64


def _read_cpu_quota() -> float:
    """The container's limit in cores, from cgroup v2 or v1. Infinite if there is none."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # an unlimited quota is "max" or -1
            quota, period = map(int, " ".join((CGROUP_ROOT / name).read_text() for name in names).split())
            if quota > 0:
                return quota / period
    return math.inf


def get_cpu_count() -> int:
    return math.ceil(min(os.process_cpu_count() or 1, _read_cpu_quota()))
