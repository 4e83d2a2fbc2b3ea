import numpy as np
import pandas as pd
import pytest

from ppl_compare.data.options import TableOptions
from ppl_compare.data.tables import load_table
from ppl_compare.errors import UserError

N = 30
STEPS = np.arange(N)
FRAME = pd.DataFrame({"year": 1990 + STEPS, "site": ["a", "b", "c"] * 10, "y": STEPS**2 / 2})


def load(source=FRAME, y=None, test=None, seed=0, **options):
    target = {"target": "y"} if y is None else {}
    return load_table(source, TableOptions(**target | options), y=y, test=test, seed=seed)


def changed(column, row, value):
    frame = FRAME.astype({column: object})
    frame.loc[row, column] = value
    return frame


def test_random_split_keeps_rows_whole_and_in_order():
    data = load(changed("y", 4, None), target=" Y ")
    assert data.encoder.inputs == ("year", "site=a", "site=b", "site=c")
    assert sorted([*data.train.index, *data.test.index]) == [i for i in range(N) if i != 4]
    assert len(data.test.y) == 6 and "Left out 1 row with no 'y'." in data.notes
    for rows in (data.train, data.test):
        assert (np.diff(rows.index) > 0).all()
        assert (rows.x[:, 0] == 1990 + rows.index).all() and (rows.y == rows.index**2 / 2).all()
    assert load().digest == load(target="3").digest != load(seed=1).digest


def test_test_rows_do_not_change_the_encoding():
    before, frame = load(), FRAME.copy()
    frame.loc[before.test.index, ["year", "site", "y"]] = [np.nan, "new", -1.0]
    frame.loc[before.test.index, "y"] -= before.test.index
    after = load(frame)
    assert after.encoder == before.encoder
    assert (after.test.x == [np.median(before.train.x[:, 0]), 0, 0, 0]).all()


def test_identifiers_and_constants_are_left_out_unless_asked_for():
    frame = FRAME.assign(PassengerId=STEPS, name=[f"p{i}" for i in STEPS], one=1, humid=STEPS)
    data = load(frame, drop="site")
    assert data.encoder.inputs == ("year", "humid")
    assert {"Left out as identifiers: 'PassengerId', 'name'.", "Left out as constant: 'one'."} <= {
        *data.notes
    }
    assert load(frame, features=("passengerid", "year")).encoder.inputs == ("year", "PassengerId")
    assert load(frame[["one", "y"]]).train.x.tolist() == [[1]] * 24


def test_numbers_as_categories():
    frame = FRAME.assign(site=[10, 2, 3] * 10)
    inputs = ("year", "site=2", "site=3", "site=10")
    assert load(frame, categorical="site").encoder.inputs == inputs
    assert load(frame.astype({"site": "category"})).encoder.inputs == inputs


def test_arrays_keep_every_column():
    x, y = np.column_stack([np.ones(N), STEPS, STEPS]), np.sin(STEPS)
    data = load(x, y)
    assert (data.train.x == x[data.train.index]).all() and data.digest == load(x, y[:, None]).digest
    assert load(STEPS, y).digest == load(STEPS[:, None], y).digest
    paired = load(x, y, test=(x[:3], y[:3] + [0, 0, 1]))
    assert len(paired.train.y) == N and paired.test.index.tolist() == [0, 1, 2]
    assert paired.notes[-1].endswith("duplicate among the training rows: 2.")


def test_y_beside_a_frame_is_never_an_input():
    assert load(FRAME, FRAME["y"]).digest == load(FRAME.drop(columns="y"), FRAME["y"]).digest == load().digest


def test_test_file_is_matched_by_name(tmp_path):
    (tmp_path / "test.csv").write_text("Y;Site;YEAR\n1,5;b;2050\n;a;2051\n2,5;c;2052\n")
    test = load(test=tmp_path / "test.csv").test
    assert test.x.tolist() == [[2050, 0, 1, 0], [2052, 0, 0, 1]]
    assert (test.y.tolist(), test.index.tolist()) == ([1.5, 2.5], [0, 2])


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        (["b", "a"], None, ("a", "b")),
        ([True, False], None, ("False", "True")),
        ([10, 2], "classification", ("2", "10")),
    ],
)
def test_classes(labels, task, classes):
    data = load(FRAME.assign(y=labels * 15), task=task)
    assert data.encoder.classes == classes
    assert (data.train.y == 1 - data.train.index % 2).all()


def test_splits_by_time_gap_and_group():
    assert load(FRAME[::-1], split="time:year").test.index.tolist() == list(range(6))
    assert load(FRAME.assign(year=STEPS // 5), split="time:year").test.index.tolist() == list(range(25, 30))
    assert load(split="gap:year").test.index.tolist() == list(range(10, 20))
    data = load(split="group:site")
    assert not set(FRAME["site"][data.train.index]) & set(FRAME["site"][data.test.index])
    assert data.encoder.inputs == ("year",)


def test_sample_of_rows():
    data = load(rows=10)
    assert (len(data.train.y), len(data.test.y)) == (8, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": None}, "--target. The columns are 'year', 'site', 'y'"),
        ({"target": "yeer"}, "Did you mean 'year'"),
        ({"target": "y,site"}, "'site' is not numeric"),
        ({"features": ("y",)}, "is the target"),
        ({"split": "standard:0"}, "only for the uci"),
        ({"split": "time:site"}, "numbers or dates"),
        ({"split": "group"}, "group:COLUMN"),
        ({"source": FRAME[:5]}, "At least 5 training rows"),
        ({"source": FRAME.assign(y=3)}, "constant"),
        ({"source": changed("y", 7, "high")}, "'high' in data row 8"),
        ({"source": changed("year", 7, "late")}, "'late' in data row 8"),
        ({"source": changed("year", 7, np.inf)}, "row 8, which is not finite"),
        ({"source": FRAME.assign(year=["0", "1"] * 13 + ["1", "p", "q", "r"])}, "which is not a number"),
        ({"source": FRAME.assign(year=[f"{i} kg" for i in STEPS])}, "text attached"),
        ({"target": "site", "test": changed("site", 2, "d")}, "'d' in data row 3, a class that no training"),
        ({"source": STEPS, "y": np.ones((N, 2, 2))}, "y has shape"),
        ({"source": STEPS, "y": STEPS[1:]}, "30 rows"),
        ({"source": np.where(STEPS == 3, np.nan, 1), "y": STEPS}, "data row 4"),
        ({"source": STEPS, "y": np.where(STEPS == 3, np.nan, STEPS)}, "data row 4"),
        ({"source": FRAME[["year"]], "y": FRAME["y"][::-1]}, "another order"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(UserError, match=message):
        load(**arguments)


def test_messy_tables(shared_data):
    wine = load(shared_data / "messy/winequality-red.csv", target="quality")
    assert wine.digest == load(shared_data / "uci/wine.csv", target="quality").digest

    cars = load(shared_data / "messy/auto-mpg.data", target="1", split="time:column7")
    assert (cars.train.x[0].tolist(), cars.train.y[0]) == ([8, 307, 130, 0, 3504, 12, 70, 1], 18)

    penguins = load(shared_data / "messy/penguins_raw.csv", target="Body Mass (g)")
    used = {column.name for column in penguins.encoder.columns}
    assert len(used) == 11 and not used & {"Sample Number", "Individual ID", "Region", "Stage", "Comments"}
    assert len(penguins.train.y) + len(penguins.test.y) == 342
