from dataclasses import dataclass, fields
from typing import get_type_hints

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl_compare import Fit, UserError, check_method
from ppl_compare.inference import registry


@pytest.mark.parametrize("name", registry.METHODS)
def test_every_built_in_method_conforms(name):
    check_method(name)


@pytest.mark.parametrize("name", registry.METHODS)
def test_options_read_from_the_source_are_those_of_the_imported_class(name):
    def describe(instance):
        hints = get_type_hints(type(instance))
        return [(item.name, hints[item.name], item.default, item.metadata) for item in fields(instance)]

    assert describe(registry.parse(name)) == describe(registry.method(name))


@pytest.mark.parametrize("name", ["halves.py:Halves", "swag.py:SWAG", "langevin.py:MALA:thin=5"])
def test_the_example_methods_conform(name, root):
    check_method(f"{root}/inference/{name}")


class ChunkDependentFit(Fit):
    def predict(self, x):
        observation = super().predict(x)
        return observation._replace(loc=np.random.default_rng(len(x)).normal(observation.loc))


@dataclass(frozen=True)
class Faulty:
    fault: str

    def fit(self, model, data, key):
        weights = np.random.default_rng(None if self.fault == "key" else 0).normal(size=(5, model.size))
        if self.fault == "compile":
            jax.jit(lambda: data.x.sum())()
        return (ChunkDependentFit if self.fault == "chunk" else Fit).of(model, weights)


@pytest.mark.parametrize("fault", ["key", "chunk", "compile"])
def test_a_faulty_method_is_told_which_rule_it_breaks(fault):
    with pytest.raises(AssertionError, match=fault):
        check_method(Faulty(fault))


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(1e-6, 0.999), st.integers(10, 10**6))
def test_options_come_back_as_typed(rate, steps):
    parsed = registry.parse(f"dropout:rate={rate}:steps={steps}")
    assert (parsed.rate, parsed.steps) == (rate, steps)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mine=dropout:rate=0.1", ("mine", "dropout:rate=0.1")),
        ("mine=folder/a.py:A:rate=0.1", ("mine", "folder/a.py:A:rate=0.1")),
        ("dropout:rate=0.1", None),
        ("folder/lr=1/a.py:A", None),
        ("lr=1/a.py:A", None),
    ],
)
def test_a_label_is_split_from_its_method_and_never_from_options_or_paths(
    text, expected, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=1").mkdir()
    (tmp_path / "lr=1/a.py").touch()
    assert registry.split_label(text) == (expected or (text, text))


@pytest.mark.parametrize("text", ["vi=dropout", "dropout=0.1", "=vi", "a=", "a=vi,a=map"])
def test_a_misleading_empty_or_repeated_label_is_refused(text):
    with pytest.raises(UserError):
        registry.labels(text)


@pytest.mark.parametrize("text", [*registry.METHODS, "smoothed:members=3:noise=0.5", "dropout:rate=0.1"])
def test_a_built_in_method_is_rebuilt_from_its_specification(text):
    assert registry.method(registry.format_specification(registry.method(text))) == registry.method(text)


WORDS = [*registry.METHODS, "rate", "members", "noise", ":", "=", "-1", "0", "nan", "inf", "1e400", "2", " "]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=2), max_size=7).map("".join))
def test_any_label_parses_or_is_a_user_error(label):
    try:
        parsed = registry.parse(label)
    except UserError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert all(np.isfinite(v) and v >= 0 for v in vars(parsed).values() if isinstance(v, int | float))
