import subprocess
import sys

import numpy as np
import pytest

from ppl_compare import Data, Network, adapt
from ppl_compare.plugins import hash_dependencies
from ppl_compare.toolkit import minimise

CONSTANTS = """
import numpy as np
import pandas as pd
SCALE = 1.0
OFFSET = 2.0
LOCAL = 3.0
TABLE = np.zeros(5000)
FRAME = pd.DataFrame({"a": [4.0], "b": ["text"]})
OPTIONS = {"names": {"a", "b", "c"}, "depth": 5}
UNUSED = 6.0
def transform(value):
    return value * 7.0
"""
METHOD = """
import threading
from dataclasses import dataclass
import jax
import jax.numpy as jnp
import constants
from constants import SCALE, TABLE, FRAME, OPTIONS, transform
CALLS, LOCK, ARRAY = [], threading.Lock(), jnp.ones(3) * constants.ARRAY_VALUE
@jax.jit
def compute_loss(value):
    return value * constants.OFFSET + TABLE.sum() + ARRAY
@dataclass(frozen=True)
class Method:
    members: int = 2
    loss = staticmethod(compute_loss)
    def fit(self, model, data, key):
        from constants import LOCAL
        CALLS.append(LOCK)
        return [transform(SCALE + LOCAL) for _ in OPTIONS], FRAME
"""
PROGRAM = """
from method import Method
from ppl_compare.plugins import hash_dependencies
before = hash_dependencies(Method())
Method().fit(0, 0, 0)
assert hash_dependencies(Method()) == before != hash_dependencies(Method(3))
print(before)
"""


@pytest.fixture
def hash_method(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "method.py").write_text(METHOD)

    def hash_method(old="", new=""):
        (tmp_path / "constants.py").write_text((CONSTANTS + "ARRAY_VALUE = 8.0").replace(old, new))
        exec(PROGRAM, {})
        del sys.modules["method"], sys.modules["constants"]
        return capsys.readouterr().out

    return hash_method


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((f"{value}.0", f"{value}.5") for value in (1, 2, 3, 4, 7, 8)),
        ("np.zeros(5000)", "1.0 * (np.arange(5000) == 2500)"),
        ('"c"', '"d"'),
        ('"depth": 5', '"depth": 6'),
    ],
)
def test_hash_changes_with_each_imported_value(hash_method, old, new):
    assert hash_method(old, new) != hash_method()


def test_hash_ignores_unread_values_and_the_process(hash_method, tmp_path):
    expected = hash_method()
    assert hash_method("6.0", "6.5") == expected
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True) == expected


def test_hash_terminates_on_a_cycle_through_a_set():
    def hash_cycle(value):
        members = set()
        members.add(lambda: (members, value))
        return hash_dependencies(members)

    assert hash_cycle(1) == hash_cycle(1) != hash_cycle(2)


def test_user_loss_is_recompiled_after_its_closure_changes():
    model, data = adapt(Network(()), 1), Data.of(np.zeros((5, 1)), np.zeros(5))

    def compute_loss(model, params, data, member, key):
        return ((params - optimum) ** 2).sum()  # noqa: B023

    for optimum in (2.0, 3.0):
        solution = minimise(compute_loss, model, data, [np.zeros(model.size)], [None], 200)
        np.testing.assert_allclose(solution.params, optimum, rtol=1e-5)
