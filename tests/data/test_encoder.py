import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl_compare.data.encoder import Encoder
from ppl_compare.data.new_rows import parse_new_rows
from ppl_compare.data.options import ReadOptions, TableOptions
from ppl_compare.data.sources import read_source
from ppl_compare.data.tables import load_table
from ppl_compare.errors import UserError

STORED = {
    "target": "y",
    "classes": None,
    "columns": [
        {"name": "Dose", "kind": "number", "fill": 2.0, "flag": True},
        {"name": "day", "kind": "date", "fill": 5.0, "flag": False},
        {"name": "site", "kind": "category", "levels": ["", "7", "=b"]},
        {"name": "ok", "kind": "category", "levels": ["False", "True"]},
    ],
}
NEW = pd.DataFrame(
    {
        "OK": ["TRUE", False, "maybe"],
        "extra": ["01/02/2024"] * 3,
        " dose ": [-1.5, None, 4],
        "day": ["1970-01-11", "1970-01-02 12:00", None],
        "site": [7.0, None, "new"],
    }
)


def encode(encoder, source, **read):
    names, options = [column.name for column in encoder.columns], ReadOptions(**read)
    return encoder.encode(parse_new_rows(encoder, read_source(source, options, names, names), options)[0])


def test_stored_form_encodes_by_name():
    encoder = Encoder.from_json(STORED)
    x, notes = encode(encoder, NEW)
    assert encoder.to_json() == STORED
    assert encoder.inputs == (
        "Dose",
        "Dose is missing",
        "day",
        "site is missing",
        "site=7",
        "site==b",
        "ok=True",
    )
    assert x.tolist() == [[-1.5, 0, 10, 0, 1, 0, 1], [2, 1, 1.5, 1, 0, 0, 0], [4, 0, 5, 0, 0, 0, 0.5]]
    assert any("never saw" in note and "'new'" in note for note in notes)


def test_missing_column_and_a_non_numeric_cell_are_errors():
    encoder = Encoder.from_json(STORED)
    with pytest.raises(UserError, match="lacks the input column 'day'"):
        encode(encoder, NEW.drop(columns="day"))
    with pytest.raises(UserError, match="'high' in data row 2"):
        encode(encoder, NEW.assign(**{" dose ": ["1", "high", "2"]}))


def test_array_is_taken_by_position():
    encoder = Encoder.numeric(["a", "b"], "y")
    assert encode(encoder, [[1, 2], [3, 4]])[0].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(UserError, match="a column for each of 'a', 'b'"):
        encode(encoder, np.ones((2, 3)))


NUMBERS = st.floats(-1e12, 1e12)
LABELS = st.sampled_from(["<script>", "$x$", "5 % off", "=1+1", 'say "a", b', "a;b", "é", None])
ROWS = st.lists(st.tuples(NUMBERS, st.none() | NUMBERS, LABELS), min_size=8, max_size=20)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(rows=ROWS, separator=st.sampled_from(",;\t"))
def test_encoding_survives_json_a_file_and_reordering(tmp_path_factory, rows, separator):
    frame = pd.DataFrame(rows, columns=["<b>", "=a$", "50%"]).assign(y=np.arange(len(rows)))
    data = load_table(
        frame, TableOptions(target="y", features=("<b>", "=a$", "50%"), keep_outliers=True), test=frame
    )
    encoder = Encoder.from_json(json.loads(json.dumps(data.encoder.to_json(), allow_nan=False)))
    x = data.train.x
    assert encoder == data.encoder
    assert x.shape[1] == len(encoder.inputs) and np.isfinite(x).all()
    np.testing.assert_array_equal(x[:, 0], frame["<b>"])
    np.testing.assert_array_equal(encode(encoder, frame.iloc[::-1, ::-1])[0], x[::-1])
    np.testing.assert_array_equal(encode(encoder, frame.iloc[3:4])[0], x[3:4])
    path = tmp_path_factory.mktemp("table") / "table.csv"
    frame.to_csv(path, sep=separator, index=False)
    np.testing.assert_array_equal(encode(encoder, path, decimal=".")[0], x)


def test_accents_match_however_they_are_composed():
    column = {"name": "r\xe9gion", "kind": "category", "levels": ["a", "\xe9"]}
    encoder = Encoder.from_json(STORED | {"columns": [column]})
    assert encode(encoder, pd.DataFrame({"re\u0301gion": ["e\u0301"]}))[0].tolist() == [[1]]
