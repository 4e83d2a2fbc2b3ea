import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ppl_compare import UserError, compare, load, reports
from ppl_compare.data.new_rows import parse_new_rows
from ppl_compare.data.options import ReadOptions, TableOptions
from ppl_compare.data.sources import read_source
from ppl_compare.data.tables import load_table

LOGISTIC = {"target": "y", "hidden": 0, "methods": "laplace:draws=500"}
LINEAR = LOGISTIC | {"likelihood": "normal", "noise": "constant"}
NOISE_SD = 0.1


@pytest.fixture(scope="module")
def run():
    """`b` is independent of the other inputs, and `c` nearly equals `a`."""
    rng = np.random.default_rng(0)
    a, b, offset, noise = rng.normal(size=(4, 1000))
    frame = pd.DataFrame({"a": a, "b": b, "c": a + 0.05 * offset, "site": rng.choice(["p", "q"], 1000)})
    return compare(frame.assign(y=2 * b + frame.c + 3 * (frame.site == "q") + NOISE_SD * noise), **LINEAR)


def create_rows(*changes):
    return pd.DataFrame([{"a": 0.0, "b": 0.0, "c": 0.0, "site": "p"} | change for change in changes])


def test_rows_far_from_the_training_rows_are_flagged(run):
    inside = ({}, {"a": 2.5, "c": 2.5}, {"a": 2.5, "c": None}, {"site": None})
    outside = ({"b": 8}, {"b": -999, "a": None}, {"a": 1, "c": -1}, {"site": "new"})
    assert (
        run.predict(create_rows(*inside, *outside))["is_extrapolation"].tolist() == [False] * 4 + [True] * 4
    )


def test_the_spread_of_a_blank_cell_is_risk(run):
    table = run.predict(create_rows({"b": None}, {}, {"site": None}, {"a": 1, "c": None}))
    blank_number, complete, blank_category, correlated = table.itertuples()
    assert complete.risk_sd == pytest.approx(NOISE_SD, rel=4 / (2 * 800) ** 0.5)
    # Tolerances are four standard errors of a mean, an sd and a 90% range of the 113 donor rows.
    assert blank_number.mean == pytest.approx(0, abs=4 * 2 / 113**0.5)
    assert blank_number.risk_sd == pytest.approx(2, rel=4 / (2 * 113) ** 0.5)
    assert blank_number.upper - blank_number.lower == pytest.approx(2 * 1.645 * 2, rel=4 * 0.88 / 113**0.5)
    assert blank_number.uncertainty_sd < NOISE_SD
    assert blank_category.lower < 0 and blank_category.upper > 3
    assert complete.risk_sd < correlated.risk_sd < 0.7 < correlated.mean  # the median would give 0


def test_a_blank_cell_widens_the_interval_even_if_training_had_blanks():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["a", "b"])
    frame["y"] = rng.normal(frame["a"], NOISE_SD)
    frame.loc[:4, "a"] = np.nan
    run = compare(frame, **LINEAR)
    complete, blank = run.predict(pd.DataFrame({"a": [0, None], "b": 0}))["risk_sd"]
    assert run.dataset.encoder.inputs == ("a", "a is missing", "b")
    assert (blank**2 - complete**2) ** 0.5 == pytest.approx(1, rel=4 / (2 * 113) ** 0.5)


def test_what_a_blank_implies_is_counted_once():
    rng = np.random.default_rng(0)
    b, offset, noise = rng.normal(size=(3, 1000))
    a = b + 0.3 * offset
    frame = pd.DataFrame({"a": np.where(b > 0.8, np.nan, a), "b": b, "y": 3 * a + NOISE_SD * noise})
    run = compare(frame, **LINEAR)
    test = frame.iloc[run.dataset.test.index].reset_index(drop=True)
    table, is_blank = run.predict(test), test["a"].isna()
    np.testing.assert_allclose(table["mean"], run.predictions["mean"], atol=1e-4)
    errors = (table["mean"] - test["y"])[is_blank]
    assert abs(errors.mean()) < 4 * errors.sem()
    assert table["risk_sd"][is_blank].min() > errors.std() > table["risk_sd"][~is_blank].max()


def test_class_probabilities_are_averaged_over_a_blank_cell():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["a", "b"])
    frame["y"] = frame["a"] + rng.logistic(size=1000) / 4 > -0.7
    run = compare(frame, **LOGISTIC)
    complete, blank = run.predict(pd.DataFrame({"a": [0, None], "b": 0})).itertuples()
    # An average of probabilities with sd 0.33 over 113 donor rows; the median of `a` would give 0.94.
    assert blank.p_True == pytest.approx(frame["y"].mean(), abs=4 * 0.33 / 113**0.5)
    assert blank.risk > complete.risk and blank.p_True + blank.p_False == pytest.approx(1)
    scores = run.predict(frame.iloc[run.dataset.test.index]).attrs["scores"]
    for name in ("accuracy", "log_likelihood"):
        assert scores[name] == pytest.approx(run.scores.at[0, name], abs=1e-5)


@pytest.mark.parametrize("has_stored_format", [True, False], ids=["current", "notes only"])
def test_a_stored_run_reads_new_rows_as_it_read_its_table(tmp_path, has_stored_format, monkeypatch):
    rng = np.random.default_rng(0)
    days, rate, mass = rng.integers(300, size=60), rng.integers(5, 60, 60), rng.uniform(1, 3, 60).round(2)
    columns = {
        "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y"),
        "rate": [f"{value}%" for value in rate],
        "mass": mass,
        "y": days / 10 + rate + 10 * mass + rng.normal(0, NOISE_SD, 60),
    }
    pd.DataFrame(columns).to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False)
    options = {} if has_stored_format else {"dates": "day-first"}
    monkeypatch.setattr(reports, "write_report", lambda *args, **kwargs: "")  # figures dominate the cost
    compare(tmp_path / "table.csv", missing=-999, out=tmp_path / "run", **LINEAR, **options)
    run = load(tmp_path / "run")
    if not has_stored_format:
        encoder = run.dataset.encoder
        stored = {key: value for key, value in encoder.to_json().items() if key != "format"}
        run.dataset = replace(run.dataset, encoder=encoder.from_json(stored))

    def predict(row, **read):
        (tmp_path / "new.csv").write_text(f"day;rate;mass\n{row}\n")
        return run.predict(tmp_path / "new.csv", **read).drop(columns=["day", "rate", "mass"]).iloc[0]

    expected = predict("2024-02-01;30%;1,5")
    assert expected["mean"] == pytest.approx(3.1 + 30 + 15, abs=4 * expected["uncertainty_sd"])
    assert predict("01/02/2024;30%;1,500").equals(expected)
    assert predict("02/01/2024;30%;1.5", dates="month-first").equals(expected)
    assert predict("2024-02-01;30;1,5", percent="points").equals(expected)
    assert predict("2024-02-01;30%;-999").equals(predict("2024-02-01;30%;"))
    with pytest.raises(UserError, match="'rate' has '30' in data row 1.*--percent"):
        predict("2024-02-01;30;1,5")


def encode_source(encoder, source):
    table = read_source(source, ReadOptions(), expected_names=[column.name for column in encoder.columns])
    return encoder.encode(parse_new_rows(encoder, table, ReadOptions())[0])[0]


def load_encoder(cells, **options):
    frame = pd.DataFrame({"a": np.resize(np.array(cells, object), 30), "y": np.arange(30)})
    encoder = load_table(frame, TableOptions(target="y", **options)).encoder
    return encoder.from_json(json.loads(json.dumps(encoder.to_json())))


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        (["north", "south", "1,2"], "1,2", [1, 0, 0]),
        (["north", "south", "NA"], "NA", [1, 0, 0]),
        (["north", "south", None], "NA", [1, 0, 0]),
        (["No", "Yes"], "YES", [1]),
        (["1,250.5", "2,000"], "1,500", [1500]),
        (["01/25/1970", "02/01/1970"], "01/02/1970", [1]),
        (["01:00", "02:00"], "1:30 am", [5400]),
    ],
)
def test_a_new_cell_is_read_like_its_training_column(training, new, expected):
    x = encode_source(load_encoder(training), pd.DataFrame({"a": [new]}))
    assert x.tolist() == [expected]


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        ([20, 40], "30%", "--percent"),
        (["20%", "40%"], 30, "--percent"),
        (["$20", "$40"], "€30", r"in \$"),
        (["01:00", "02:00"], 1.5, "H:MM:SS"),
        (["2024-01-01", "2024-02-01"], 45300, "--serial-dates"),
        (["1,5", "2,5"], "1.250", "--decimal"),
    ],
)
def test_a_new_cell_in_another_unit_is_refused(training, new, message):
    with pytest.raises(UserError, match=f"in data row 1.*{message}"):
        encode_source(load_encoder(training), pd.DataFrame({"a": [new]}))


def test_a_test_table_is_read_like_the_training_table():
    train = pd.DataFrame({"day": [f"{day}/01/1970" for day in range(10, 30)], "y": ["10%", "30%"] * 10})
    test = pd.DataFrame({"day": ["01/02/1970"], "y": ["20%"]})
    rows = load_table(train, TableOptions(target="y"), test=test).test
    assert (rows.x.tolist(), rows.y.tolist()) == ([[31]], [0.2])
    with pytest.raises(UserError, match="test table.*--percent"):
        load_table(train, TableOptions(target="y"), test=test.assign(y=20))


def test_columns_without_a_header_cannot_shift(tmp_path):
    path = tmp_path / "table.txt"
    path.write_text("".join(f"{i} {i % 3} {i % 7} p{i}\n" for i in range(30)))
    encoder = load_table(path, TableOptions(target="1")).encoder
    path.write_text("? 2 5 new\n")
    assert encode_source(encoder, path).tolist() == [[2, 5]]
    path.write_text("2 5 6\n")
    with pytest.raises(UserError, match="3 columns and no header"):
        encode_source(encoder, path)
