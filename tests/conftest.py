import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Workers and commands share compiled programs, and leave the user's cache alone."""
    import jax

    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "jax")
    settings = {
        "jax_compilation_cache_dir": folder,
        "jax_compilation_cache_max_size": 10**9,  # a limit turns on the cache's lock
        "jax_persistent_cache_min_compile_time_secs": 0.05,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(base / "cache"))
        for name, value in settings.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
        yield


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, from an empty folder. Gives its status and all that it printed."""
    from ppl_compare.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def start():
    """Start `python -m ...` as a process of its own, which ends with the test."""
    started = []

    def run(*words, **options):
        command = [sys.executable, "-m", *map(str, words)]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def table(tmp_path):
    """A small CSV with a linear truth."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(50, 2)), columns=["a", "b"])
    frame.assign(y=rng.normal(3 + frame.a - 2 * frame.b, 0.5)).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


@pytest.fixture
def shared_data():
    folder = ROOT.resolve().parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public tables are not in ../shared/data")
    return folder


@pytest.fixture
def start_cluster(start, tmp_path):
    """Start Dask on the loopback interface. Gives its address, the scheduler's process and the workers'."""

    def run(worker_count):
        directory = tmp_path / "cluster"
        directory.mkdir()
        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        contact, deadline = directory / "scheduler.json", time.monotonic() + 120
        options = ("--port", 0, "--scheduler-file", contact)
        scheduler = start("distributed.cli.dask_scheduler", *local, *options, cwd=directory)
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        address = json.loads(contact.read_text())["address"]
        worker = ("distributed.cli.dask_worker", address, *local, "--nthreads", 1, "--no-nanny")
        return address, scheduler, [start(*worker, cwd=directory) for _ in range(worker_count)]

    return run
