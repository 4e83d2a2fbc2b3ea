"""A user's method is resumed only while it computes the same thing."""

import sys
from pathlib import Path
from types import ModuleType

import pytest

from ppl_compare import method
from ppl_compare.studies.compare import get_method_settings

METHOD = """
import numpy as np
import tuning
from ppl_compare import Fit

class Scaled:
    def fit(self, model, data, key):
        return Fit.of(model, tuning.SCALE * np.random.default_rng(0).normal(size=(4, model.size)))
"""


@pytest.mark.parametrize("kind", ["run", "probe", "bandit", "sweep"])
def test_a_fit_is_not_resumed_after_an_imported_constant_changes(cli, commands, monkeypatch, kind):
    tuning = ModuleType("tuning")
    tuning.SCALE = 1.0
    monkeypatch.setitem(sys.modules, "tuning", tuning)
    Path("scaled.py").write_text(METHOD)
    study = Path("study.toml")
    study.write_text(study.read_text().replace("noise.py:Noise:draws=5", "scaled.py:Scaled"))
    methods = () if kind == "sweep" else ("--methods", "scaled.py:Scaled")
    command = (*commands[kind], *methods, "--out", "out")
    assert cli(*command)[0] == 0
    assert ("2 fits are done" if kind == "sweep" else "kept") in cli(*command)[1]
    tuning.SCALE = 2.0
    assert ("1 to do" if kind == "sweep" else "holds other results") in cli(*command)[1]


def test_a_methods_key_has_no_memory_address():
    class Transformed:
        def __init__(self, factor):
            self.transform = lambda x: factor * x

    first, second, third = (Transformed(factor) for factor in (1, 1, 2))
    assert get_method_settings(first) == get_method_settings(second) != get_method_settings(third)
    assert "dependency_hash" not in get_method_settings(method("map"))


def test_a_sweep_stops_if_a_methods_file_changes_while_it_runs(cli, commands):
    Path("edit.py").write_text(
        "class Edit:\n    def fit(self, model, data, key):\n"
        "        with open('edit.py', 'a') as file: file.write('#')\n"
    )
    study = Path("study.toml")
    study.write_text("seeds = 200\n" + study.read_text().replace("noise.py:Noise:draws=5", "edit.py:Edit"))
    status, output = cli(*commands["sweep"])
    assert status == 2 and "edit.py changed while the sweep ran" in output
