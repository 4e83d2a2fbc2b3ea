import numpy as np
import pytest

from ppl_compare.data.encoder import Column, Encoder
from ppl_compare.data.shifted_rows import BETWEEN_COUNT, BEYOND_COUNT, create_shifted_rows


def create_numeric_rows(train, preserve_columns=False):
    encoder = Encoder.numeric(map(str, range(train.shape[1])), "y")
    return create_shifted_rows(train, encoder, preserve_columns)


def is_outside_range(train, rows):
    return (rows < train.min(0)) | (rows > train.max(0))


def test_one_input_gets_rows_in_its_gap_and_past_both_ends():
    train = np.r_[np.linspace(-3, -1, 40), np.linspace(1, 3, 40)][:, None]
    rows = create_numeric_rows(train)[:, 0]
    assert (np.abs(rows) < 1).sum() == BETWEEN_COUNT
    assert (rows < -3.6).sum() == (rows > 3.6).sum() == BEYOND_COUNT / 2
    np.testing.assert_array_equal(rows, create_numeric_rows(train)[:, 0])


@pytest.mark.parametrize("input_count", [3, 200])
def test_shifts_cover_the_inputs_and_keep_exact_relations(input_count):
    train = np.random.default_rng(0).normal(size=(300, input_count))
    train = np.c_[train, 2 * train[:, 0]]
    rows = create_numeric_rows(train)
    assert is_outside_range(train, rows).any(1).sum() == BEYOND_COUNT
    assert is_outside_range(train, rows).any(0).sum() >= min(input_count, BEYOND_COUNT / 2)
    np.testing.assert_allclose(rows[:, -1], 2 * rows[:, 0])


def test_rows_are_valid_for_each_kind_of_column():
    rng = np.random.default_rng(0)
    columns = (
        *map(Column, ("binary", "count", "positive", "proportion", "constant")),
        Column("color", "category", levels=("a", "b", "c")),
        Column("optional", fill=0.0, flag=True),
    )
    is_missing = rng.random(200) < 0.3
    numbers = [rng.choice([1, 2], 200), rng.poisson(2, 200), rng.lognormal(size=200), rng.beta(9, 9, 200)]
    optional = np.c_[np.where(is_missing, 0, rng.normal(size=200)), is_missing]
    train = np.column_stack([*numbers, np.full(200, 0.3), np.eye(3)[rng.integers(3, size=200)], optional])
    rows = create_shifted_rows(train, Encoder(columns, "y"))
    binary, count, positive, proportion, constant = rows[:, :5].T
    assert set(binary) == {1, 2} and set(constant) == {0.3}
    assert count.min() >= 0 and not (count % 1).any() and count.max() > train[:, 1].max()
    assert positive.min() > 0 and 0 < proportion.min() < proportion.max() < 1
    assert set(rows[:, 5:8].ravel()) == {0, 1} and (rows[:, 5:8].sum(1) == 1).all()
    assert not rows[:, -1].any()


def test_preserved_integer_columns_keep_training_combinations():
    rng = np.random.default_rng(0)
    county = rng.integers(12, size=100)
    train = np.column_stack([county, county // 4, rng.uniform(0.5, 3, 100)])
    rows = create_numeric_rows(train, preserve_columns=True)
    assert set(map(tuple, rows[:, :2])) <= set(map(tuple, train[:, :2]))
    assert rows[:, 2].min() > 0 and rows[:, 2].max() > 3.2
    assert create_numeric_rows(train[:, :2], preserve_columns=True).shape == (0, 2)


def test_binary_inputs_give_only_unseen_combinations():
    train = np.array([[0.0, 0], [1, 0], [0, 1]] * 5)
    np.testing.assert_array_equal(create_numeric_rows(train), [[1, 1]])
