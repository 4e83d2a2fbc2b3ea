import os
import subprocess
import sys

import jax
import pytest

from ppl_compare.backend import device

PROGRAM = """
from contextlib import nullcontext
import jax
import numpy as np
from ppl_compare.backend.batch import create_batch
from ppl_compare.backend.device import force_accelerator_path

def scale(offset, item, factor):
    return factor * item + offset, factor

for context in (nullcontext(), force_accelerator_path()):
    with context:
        batch = create_batch(list(np.arange(14.0).reshape(7, 2))).map(scale, (1,), 2.0)
        batch = batch.project(lambda pair: pair[0]).take([6, 1]).map(scale, (0,), 0.5)
        values, factors = batch.fetch()
    assert values.tolist() == [[12.5, 13.5], [2.5, 3.5]] and factors.tolist() == [0.5, 0.5]
"""


@pytest.mark.parametrize("device_count", [1, 3])
def test_batch_gives_the_same_results_on_threads_and_on_devices(device_count):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count)}
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, env=environment)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_cpu_count_follows_the_container_quota(files, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(device, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert device.get_cpu_count() == expected


def test_small_work_leaves_the_accelerator_in_every_thread(monkeypatch):
    from ppl_compare.backend.threads import map_threads

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for work, expected in ((1e5, True), (1e7, False)):
        with device.choose_device(work):
            assert map_threads(lambda _: device.is_cpu_backend(), range(2)) == [expected] * 2
        assert not device.is_cpu_backend()
