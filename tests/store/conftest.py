"""Commands that are quick enough to run over each other many times."""

import shutil
from pathlib import Path

import pytest

from ppl_compare.inference import registry
from ppl_compare.reports import html

METHOD = """
from dataclasses import dataclass
import jax, numpy as np
from ppl_compare import Fit

@dataclass(frozen=True)
class Noise:
    draws: int = 4
    def fit(self, model, data, key):
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return Fit.of(model, rng.normal(size=(self.draws, model.size)))
"""
STUDY = """
data = [{ path = "table.csv", target = "y" }]
methods = ["noise.py:Noise", "noise.py:Noise:draws=5"]
[model]
hidden = [0]
"""
METHODS = "noise.py:Noise,noise.py:Noise:draws=5"


@pytest.fixture
def commands(cli, table, monkeypatch):
    """Each command's arguments, without --out. No figure is drawn, and the probes' reference is quick."""
    Path("noise.py").write_text(METHOD)
    Path("study.toml").write_text(STUDY)
    monkeypatch.setattr(html, "render", lambda document, with_pdf: (document.title, {"cost": b"figure"}))
    create_method, quick = registry.method, registry.method("noise.py:Noise")

    class QuickReference(type(quick)):
        def fit(self, model, data, key):
            fit = quick.fit(model, data, key)
            fit.details["status"] = "certified"
            return fit

    monkeypatch.setattr(
        registry,
        "method",
        lambda label: QuickReference() if label == "reference:seconds=60" else create_method(label),
    )
    return {
        "run": ("run", "table.csv", "--target", "y", "--hidden", 0, "--methods", METHODS),
        "probe": ("probe", "gap", "--methods", METHODS),
        "bandit": ("bandit", "arms", "--methods", "uniform,exact", "--steps", 20, "--seeds", 2),
        "sweep": ("sweep", "study.toml"),
    }


@pytest.fixture
def read_files():
    """A function that returns the content of each file under a directory, except for the lock."""

    def read(directory):
        paths = (path for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock")
        return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}

    return read


@pytest.fixture
def copy_stored(root, tmp_path):
    """A function that copies a directory written by 71f8773 to `out`."""
    return lambda kind: shutil.copytree(root / "tests/studies/stored/1" / kind, tmp_path / "out")
