import numpy as np
import pandas as pd
import pytest

from ppl_compare.data.options import TableOptions
from ppl_compare.data.tables import load_table
from ppl_compare.errors import UserError

INDEX = np.arange(30)
FRAME = pd.DataFrame({"id": INDEX, "one": 1.0, "group": INDEX % 5, "dose": np.sin(INDEX), "y": np.cos(INDEX)})
SITES = ["a", "b", "c"] * 10
GRADES = ["low", "medium", "high"]


def load_preserved(frame=FRAME, test=None, **options):
    return load_table(frame, TableOptions(target="y", **options), test=test, preserve_columns=True)


def insert_first(values):
    return FRAME.assign(first=values)[["first", *FRAME]]


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (FRAME, {}),
        (FRAME, {"split": "group:group"}),
        (FRAME.astype({"group": "category"}), {}),
        (insert_first(True), {}),
    ],
)
def test_numeric_columns_keep_their_index_and_values(frame, options):
    dataset = load_preserved(frame, **options)
    for rows in (dataset.train, dataset.test):
        np.testing.assert_array_equal(rows.x, frame.drop(columns="y").to_numpy(float)[rows.index])


def test_features_give_the_order():
    assert load_preserved(features=("dose", "ONE", "1")).encoder.inputs == ("dose", "one", "id")


@pytest.mark.parametrize("row", range(0, 30, 3))
def test_missing_cell_is_an_error(row):
    with pytest.raises(UserError, match=f"'dose' has no value in data row {row + 1}"):
        load_preserved(FRAME.assign(dose=FRAME["dose"].mask(row == INDEX)))


@pytest.mark.parametrize(
    ("values", "options"),
    [(SITES, {}), ([f"p{i}" for i in INDEX], {}), (["a", "b"] * 15, {"split": "group:first"})],
)
def test_text_never_shifts_a_numeric_column(values, options):
    with pytest.raises(UserError, match="'first' would change the index of 'id'"):
        load_preserved(insert_first(values), **options)


def test_text_is_one_hot_encoded_when_last_or_requested():
    numeric, sites = ("id", "one", "group", "dose"), ("first=a", "first=b", "first=c")
    assert load_preserved(FRAME.assign(first=SITES)).encoder.inputs == numeric + sites
    assert load_preserved(insert_first(SITES), categorical="first").encoder.inputs == sites + numeric
    train = load_preserved(insert_first(pd.Categorical.from_codes(INDEX % 2, ["low", "high"]))).train
    np.testing.assert_array_equal(train.x[:, 0], train.index % 2)


@pytest.mark.parametrize("preserve_columns", [False, True])
@pytest.mark.parametrize("is_ordered", [False, True])
def test_declared_classes_keep_their_order(preserve_columns, is_ordered):
    y = pd.Categorical.from_codes(INDEX % 3, GRADES, ordered=is_ordered)
    for source, labels in ((FRAME.assign(y=y), None), (INDEX, y), (INDEX, pd.Series(y))):
        dataset = load_table(source, TableOptions(target="y"), y=labels, preserve_columns=preserve_columns)
        assert dataset.encoder.classes == tuple(GRADES)
        np.testing.assert_array_equal(dataset.train.y, dataset.train.index % 3)


def test_numeric_labels_are_in_numeric_order():
    frame = FRAME.assign(y=pd.Categorical(["10", "2"] * 15))
    assert load_table(frame, TableOptions(target="y")).encoder.classes == ("2", "10")


@pytest.mark.parametrize("codes", [[0, 1, 3] * 10, [1, 2, 3] * 9 + [0, 0, 0]])
def test_integer_labels_are_their_own_codes(codes):
    dataset = load_preserved(FRAME.assign(y=codes), task="classification", split="time:id")
    assert dataset.encoder.classes == ("0", "1", "2", "3")
    assert [*dataset.train.y, *dataset.test.y] == codes
