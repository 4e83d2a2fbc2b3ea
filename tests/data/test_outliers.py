import numpy as np
import pandas as pd
import pytest

from ppl_compare.data.dataset import Rows
from ppl_compare.data.options import ReadOptions, TableOptions
from ppl_compare.data.outliers import find_isolated_values
from ppl_compare.data.scaling import Scaling, is_constant
from ppl_compare.data.tables import load_table
from ppl_compare.errors import UserError

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"price": RNG.uniform(1e5, 3e5, 100), "grade": RNG.integers(1, 6, 100), "y": RNG.normal(size=100)}
)


def replace_cells(column, value, rows=(7,)):
    frame = FRAME.astype(float)
    frame.loc[list(rows), column] = value
    return frame


@pytest.mark.parametrize(
    ("column", "value", "rows"),
    [
        ("y", -999, [7]),
        ("y", 9999, range(7, 40)),
        ("y", 73.5, [7]),
        ("y", -888, range(7, 27)),
        ("y", -1e30, [7, 9]),
        ("price", -999, [7]),
        ("grade", 99, [7]),
        ("grade", 5000, [7]),
    ],
)
def test_outlier_is_named_with_the_options_that_resolve_it(column, value, rows):
    frame = replace_cells(column, value, rows)
    with pytest.raises(UserError, match=f"'{column}' has .* in data row 8.*--missing=.*--keep-outliers"):
        load_table(frame, TableOptions(target="y"))
    with pytest.raises(UserError, match=f"test table: Column '{column}' has .* in data row 8"):
        load_table(FRAME, TableOptions(target="y"), test=frame)
    masked = load_table(frame, TableOptions(target="y", read=ReadOptions(missing=value)))
    assert masked.digest == load_table(replace_cells(column, np.nan, rows), TableOptions(target="y")).digest
    kept = load_table(frame, TableOptions(target="y", keep_outliers=True), test=FRAME).train
    assert value in np.column_stack([kept.x, kept.y])[7]


def test_placeholder_date_is_an_outlier():
    days = [*pd.date_range("2024-01-01", periods=99).strftime("%Y-%m-%d"), "1900-01-01"]
    with pytest.raises(UserError, match="'day' has '1900-01-01.* in data row 100"):
        load_table(FRAME.assign(day=days), TableOptions(target="y"))


def test_user_model_gets_outliers_but_not_missing_codes():
    options = TableOptions(target="y")
    assert load_table(replace_cells("y", 500), options, test=FRAME, preserve_columns=True).train.y[7] == 500
    with pytest.raises(UserError, match="--missing=-999"):
        load_table(replace_cells("y", -999), options, preserve_columns=True)


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tails_and_wide_scales_are_not_outliers(seed):
    rng = np.random.default_rng(seed)
    columns = {
        "lognormal": rng.lognormal(sigma=2.5, size=300),
        "dose": 10.0 ** rng.integers(-3, 4, 300),
        "sparse": rng.exponential(1000, 300) * (rng.random(300) < 0.1),
        "price": rng.choice([99, 149, 499, 999, 1200], 300),
        "y": rng.standard_t(1.5, 300),
    }
    assert len(load_table(pd.DataFrame(columns), TableOptions(target="y")).encoder.inputs) == 4


@pytest.mark.parametrize(
    "values",
    [
        [*RNG.poisson(20, 99), 200],
        [*RNG.integers(10001, 10300, 97), 60601, 60601, 90210],
        np.resize([4.99, 9.99, 19.99, 99.99], 100),
        np.resize([9, 19, 29, 99, 999], 100),
        [*RNG.normal(1000, 10, 80), *[0] * 20],
    ],
    ids=["busy day", "postal codes", "prices", "whole prices", "switched off"],
)
def test_ordinary_columns_are_not_outliers(values):
    frame = FRAME.assign(price=values)
    train = load_table(frame, TableOptions(target="y"), test=frame).train
    np.testing.assert_array_equal(train.x[:, 0], values)


def test_year_with_an_extra_digit_is_an_outlier():
    with pytest.raises(UserError, match="'20119' in data row 100"):
        load_table(FRAME.assign(year=[*RNG.integers(2000, 2025, 99), 20119]), TableOptions(target="y"))


def test_small_heavy_tailed_samples_are_rarely_stopped():
    samples = np.random.default_rng(0).standard_cauchy((1000, 10))
    assert np.mean([len(find_isolated_values(values)) > 0 for values in samples]) < 0.03


def test_missing_code_in_an_array_is_filled():
    x = replace_cells("price", -999)[["price"]].to_numpy()
    options = TableOptions(read=ReadOptions(missing=-999))
    train = load_table(x, options, y=FRAME["y"], test=(x, FRAME["y"])).train
    assert train.x[7].tolist() == [FRAME["price"].drop(7).median(), 1]


OFFSETS = np.linspace(1, 50, 100)


@pytest.mark.parametrize(
    "values",
    [
        (OFFSETS + 0.3) - OFFSETS,
        (OFFSETS + 0.3) - OFFSETS - 0.3,
        np.resize([0, 5.55111512312578e-17, -1.11022302462516e-16], 100),
        np.resize([0.3, 0.30000004, 0.29999998], 100),
    ],
)
def test_rounding_error_is_constant(values):
    dataset = load_table(FRAME.assign(width=values), TableOptions(target="y"))
    assert dataset.encoder.inputs == ("price", "grade")
    assert Scaling.fit(Rows(values[:, None], values, np.arange(100)), True, True).x_sd == [1]
    with pytest.raises(UserError, match="is constant"):
        load_table(FRAME.assign(y=values), TableOptions(target="y"))


@pytest.mark.parametrize(
    "values", [1.7e9 + OFFSETS, 1e13 + np.arange(9), 1e-19 * OFFSETS, 51.5 + OFFSETS / 1e7]
)
def test_small_real_spread_is_not_constant(values):
    assert not is_constant(values)
