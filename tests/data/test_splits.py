import numpy as np
import pandas as pd
import pytest

from ppl_compare.data.duplicates import group_equal_rows
from ppl_compare.data.options import TableOptions
from ppl_compare.data.tables import load_table


def load_split(frame, seed, **options):
    return load_table(frame, TableOptions(target="y", **options), seed=seed)


def draw_plain_test_rows(row_count, seed):
    return np.sort(np.random.default_rng(seed).permutation(row_count)[: row_count // 5])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["continuous", "one input", "discrete", "identified", "gap"])
def test_copies_of_a_row_stay_together(kind, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(5, size=(50, 6)) if kind == "discrete" else rng.normal(size=(50, 6))
    frame = pd.DataFrame(np.tile(values, (4, 1)), columns=[*"abcdey"])
    if kind == "identified":
        frame = frame.assign(id=range(200), name=[f"p{i}" for i in range(200)])
    options = {"gap": {"split": "gap:a"}, "one input": {"features": "a"}}.get(kind, {})
    dataset = load_split(frame, seed, **options)
    assert not set(dataset.train.index % 50) & set(dataset.test.index % 50)
    assert len(dataset.test.y) == (72 if kind == "gap" else 40)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["distinct", "noisy", "deterministic", "nested"])
def test_rows_that_are_distinct_or_equal_by_chance_are_split_at_random(kind, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(30 if kind == "nested" else 3, size=(2, 600))
    b = a if kind == "nested" else b
    y = {"distinct": rng.normal(size=600), "deterministic": (a + b) % 2 == 0}.get(kind, rng.random(600) < 0.4)
    frame = pd.DataFrame({"a": a, "b": b, "y": y})
    test = load_split(frame, seed, categorical=("a", "b")).test
    np.testing.assert_array_equal(test.index, draw_plain_test_rows(600, seed))


@pytest.mark.parametrize("options", [{}, {"rows": 30}, {"split": "group:site"}, {"test_fraction": 0.9}])
def test_rare_class_reaches_both_sides(options):
    index = np.arange(200)
    y = np.where(index < 2, "rare", np.where(index % 3, "common", "other"))
    frame = pd.DataFrame({"a": np.sin(index), "site": index % 20, "y": y})
    for seed in range(8):
        dataset = load_split(frame, seed, **options)
        assert set(dataset.train.y) == set(dataset.test.y) == {0, 1, 2}
        if "split" in options:
            assert not set(dataset.train.index % 20) & set(dataset.test.index % 20)


def test_class_of_one_row_trains_and_is_reported():
    frame = pd.DataFrame({"a": np.sin(np.arange(41)), "y": ["p", "q"] * 20 + ["single"]})
    for seed in range(8):
        dataset = load_split(frame, seed, test_fraction=0.5)
        assert 40 in dataset.train.index
        assert any("No test row has the class 'single'" in note for note in dataset.notes)


def test_equal_rows_are_numbered_by_first_occurrence():
    rows = np.random.default_rng(0).choice([-0.0, 0.0, 0.5, 2.0], (200, 4))
    _, first_indices, groups = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(group_equal_rows(rows), np.argsort(np.argsort(first_indices))[groups])
