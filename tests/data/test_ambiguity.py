"""Where two readings give different numbers, the column's evidence or an option decides."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ppl_compare.data.options import ReadOptions, TableOptions
from ppl_compare.data.reader import read_table
from ppl_compare.data.tables import load_table
from ppl_compare.errors import UserError

INDEX = np.arange(40)
Y = np.sin(INDEX).round(2)
MONTHS = pd.date_range("2019-01-01", periods=40, freq="MS")
DAYS = pd.date_range("1969-12-01", periods=40, freq="17D")


@pytest.fixture
def write_file(tmp_path):
    def write(content, separator=","):
        path = tmp_path / "table.csv"
        is_text = isinstance(content, str)
        path.write_text(content if is_text else content.to_csv(index=False, sep=separator), encoding="utf-8")
        return path

    return write


def load_all_rows(source, read=None, **options):
    table = TableOptions(**{"target": "y"} | options, read=ReadOptions(**read or {}))
    return load_table(source, table, test=source)


def create_frame(cells, name="a"):
    return pd.DataFrame({name: cells, "b": np.cos(INDEX).round(2), "y": Y})


def count_days(dates):
    return (dates - pd.Timestamp(0)).days


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_list_of_labels_does_not_scale_other_columns(write_file, separator):
    weights = 1 + INDEX / 8
    frame = pd.DataFrame({"a": [f"{w:.3f}" for w in weights], "lanes": ["1,2", "2,3"] * 20, "y": INDEX})
    path = write_file(frame, separator)
    with pytest.raises(UserError, match=r"'1\.000' in data row 1.*--decimal"):
        load_all_rows(path)
    dataset = load_all_rows(path, {"decimal": "."})
    assert dataset.encoder.inputs == ("a", "lanes=2,3")
    np.testing.assert_array_equal(dataset.train.x[:, 0], weights)


def test_list_of_labels_is_not_a_decimal_number(write_file):
    path = write_file(create_frame(["1,2", "2,3", "1", "2"] * 10))
    with pytest.raises(UserError, match=r"'1,2' in data row 1.*--categorical"):
        load_all_rows(path)
    assert len(load_all_rows(path, categorical="a").encoder.columns[0].levels) == 4
    assert load_all_rows(path, drop="a").encoder.inputs == ("b",)


@pytest.mark.parametrize("suffix", [None, ".xlsx"])
def test_list_of_labels_beside_typed_numbers_is_not_a_decimal_number(tmp_path, suffix):
    source = frame = create_frame(["1,2", "2,3", "1", "2"] * 10)
    if suffix:
        frame.to_excel(source := tmp_path / f"table{suffix}", index=False)
    with pytest.raises(UserError, match=r"'1,2' in data row 1.*--categorical"):
        load_all_rows(source)
    assert load_all_rows(source, {"decimal": ","}).train.x[0, 0] == 1.2


@pytest.mark.parametrize(("cell", "expected"), [("6,804", 6.804), ("6.804", 6804)])
def test_decimal_comma_that_cannot_be_a_list_resolves_the_other_columns(write_file, cell, expected):
    assert read_table(write_file(f"a\tb\n{cell}\t3,07\n5\t1,5\n"), ReadOptions())[0]["a"][0] == expected


def test_number_with_both_marks_resolves_the_other_columns(write_file):
    frame, _ = read_table(write_file("a;b\n1.250;2.000,5\n980;1,5\n"), ReadOptions())
    assert frame.to_dict("list") == {"a": [1250, 980], "b": [2000.5, 1.5]}


def test_list_of_labels_does_not_turn_thousands_into_decimals(write_file):
    with pytest.raises(UserError, match=r"'1,250'.*--decimal"):
        read_table(write_file('a,lanes\n"1,250","1,2"\n"2,500","2,3"\n'), ReadOptions())


@pytest.mark.parametrize(
    ("content", "flag", "options", "expected"),
    [
        ("a,b\n1,5,6\n2,7,8\n", "--row-names", {"row_names": True}, [5, 7]),
        ("a,b\n1,5,6\n2,7,8\n", "--no-row-names", {"row_names": False}, [1, 2]),
        ("a,b\na,p\nc,q\n", "--header", {"header": True}, ["a", "c"]),
        ("k,a\np,1\nq,2\nTotal,7\n", "--footer", {"footer": 0}, [1, 2, 7]),
        ("k,a\np,1\nq,2\nTotal,7\n", "--footer", {"footer": 1}, [1, 2]),
        ("a,b\n30%,1\n40,2\n", "--percent", {"percent": "points"}, [0.3, 0.4]),
        ("a,b\n30%,1\n0.4,2\n", "--percent", {"percent": "fraction"}, [0.3, 0.4]),
        ("a,b\nAa,1\naa,2\n", "--no-ignore-case", {"ignore_case": False}, ["Aa", "aa"]),
        ("a,b\nAaBbCc,1\naabbcc,2\n", "--no-ignore-case", {"ignore_case": False}, ["AaBbCc", "aabbcc"]),
        ("a,b\nM,1\nm,2\nM,3\n", "--ignore-case", {"ignore_case": True}, ["M", "M", "M"]),
    ],
)
def test_option_resolves_an_ambiguous_file(write_file, content, flag, options, expected):
    with pytest.raises(UserError, match=flag):
        read_table(write_file(content), ReadOptions())
    assert read_table(write_file(content), ReadOptions(**options))[0]["a"].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["15-Mar-55", "15-Mar-70"], {"first_year": 1930}, ["1955-03-15", "1970-03-15"]),
        (["15-Mar-35", "15-Mar-70"], {"first_year": 1930}, ["1935-03-15", "1970-03-15"]),
        (["25/03/55", "25/04/01"], {"first_year": 1930}, ["1955-03-25", "2001-04-25"]),
        (["Jan-01", "Jan-24"], {"first_year": 2000}, ["2001-01-01", "2024-01-01"]),
        (["24/01/15", "24/02/20"], {"dates": "year-first"}, ["2024-01-15", "2024-02-20"]),
        (["2024-01-02", "2024-01-03", 45292], {"serial_dates": True}, ["2024-01-02", "2024-01-03", "2024"]),
        (["2024-01-03", 45293, 45292], {"serial_dates": True}, ["2024-01-03", "2024-01-02", "2024"]),
    ],
)
def test_option_resolves_ambiguous_dates(write_file, cells, options, expected):
    path = write_file(pd.DataFrame({"a": cells, "b": 1}))
    with pytest.raises(UserError, match="in data row .*--" + next(iter(options)).replace("_", "-")):
        read_table(path, ReadOptions())
    assert read_table(path, ReadOptions(**options))[0]["a"].tolist() == list(map(pd.Timestamp, expected))


@pytest.mark.parametrize(
    ("dates", "pattern"),
    [
        *(
            (MONTHS, pattern)
            for pattern in ("%b-%y", "%b%y", "%B %Y", "%m/%Y", "%Y/%m", "%Y-%b", "%Y%m", "%YM%m")
        ),
        *((DAYS, pattern) for pattern in ("%d-%b-%y", "%d/%m/%y", "%d%b%Y", "%A, %B %d, %Y", "%Y%m%d")),
        (pd.date_range("2024-01-01", periods=40, freq="7D"), "%G-W%V"),
    ],
)
def test_dates_are_days(write_file, dates, pattern):
    dataset = load_all_rows(write_file(create_frame(dates.strftime(pattern))))
    for rows in (dataset.train, dataset.test):
        np.testing.assert_array_equal(rows.x[:, 0], count_days(dates))


def test_quarters_are_days():
    quarters = pd.period_range("2010Q1", periods=40, freq="Q")
    for cells in (quarters, quarters.astype(str)):
        x = load_all_rows(create_frame(cells)).train.x
        np.testing.assert_array_equal(x[:, 0], count_days(quarters.to_timestamp()))


def test_compact_dates_stay_numbers_for_an_user_model():
    frame = create_frame(DAYS.strftime("%Y%m%d").astype(int))
    train = load_table(frame, TableOptions(target="y"), preserve_columns=True).train
    np.testing.assert_array_equal(train.x[:, 0], frame["a"][train.index])


@pytest.mark.parametrize("pattern", ["%H:%M", "%H:%M:%S", "%I:%M %p", None])
def test_clock_times_are_seconds(pattern):
    times = pd.date_range("2024-01-01", periods=40, freq="35min")
    x = load_all_rows(create_frame(times.strftime(pattern) if pattern else times.time)).train.x
    np.testing.assert_array_equal(x[:, 0], INDEX * 35 * 60)


@pytest.mark.parametrize("pattern", ["1{:02}/80", "{}.5 mg/dL/h", "{} janvier 2024", "USD {}.50", "7h{:02}"])
def test_unknown_notation_is_not_an_identifier(pattern):
    with pytest.raises(UserError, match="text attached.*--drop"):
        load_all_rows(create_frame([pattern.format(i) for i in INDEX]))


@pytest.mark.parametrize("name", ["NO", "index", "row", "ID"])
def test_measurement_is_not_an_identifier(name):
    measurements = np.random.default_rng(0).integers(0, 120, 40)
    assert load_all_rows(create_frame(measurements, name)).encoder.inputs == (name, "b")
    assert load_all_rows(create_frame(INDEX + 1, name)).encoder.inputs == ("b",)


def test_inner_diameter_is_not_an_identifier():
    assert load_all_rows(create_frame(INDEX % 20, "ID (mm)")).encoder.inputs == ("ID (mm)", "b")


def test_table_sorted_by_nitric_oxide_keeps_it():
    assert load_all_rows(create_frame(INDEX**2, "NO")).encoder.inputs == ("NO", "b")


@pytest.mark.parametrize("ratios", [("1:10", "1:100", "1:20", "1:50"), ("50:50", "60:40", "70:30", "80:20")])
def test_ratios_are_categories(ratios):
    assert load_all_rows(create_frame(ratios * 10)).encoder.columns[0].levels == ratios


def test_target_that_could_be_minutes_is_not_read_as_hours():
    with pytest.raises(UserError, match="'25:05' in data row 6.*H:MM:SS"):
        load_all_rows(create_frame(INDEX).assign(y=[f"{20 + i}:05" for i in INDEX]))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n30%,1\n0,2\n", [0.3, 0]),
        ('"a" "b"\n"Fiat 128" 5 6\n"Volvo" 7 8\n', [5, 7]),
        ("a,b,y\n" + "p,r,y\nq,s,n\n" * 2, ["p", "q"] * 2),
    ],
    ids=["zero among percentages", "row names from R", "a name that is also a label"],
)
def test_unambiguous_file_needs_no_option(write_file, content, expected):
    assert read_table(write_file(content), ReadOptions())[0]["a"].tolist() == expected


def test_letter_case_does_not_split_a_label():
    clean = pd.DataFrame({"a": ["north", "south"] * 20, "b": Y, "y": ["Yes", "Yes", "No", "No"] * 10})
    typed = clean.copy()
    typed.loc[[0, 1, 4, 5, 8, 9], "y"] = ["yes"] * 5 + ["YES"]
    typed.loc[1, "a"] = "South"
    assert load_all_rows(typed).encoder == load_all_rows(clean).encoder
    assert load_all_rows(typed).digest == load_all_rows(clean).digest


def test_word_for_missing_can_be_a_label(write_file):
    path = write_file(create_frame(["NA", "EU", "", "null"] * 10))
    assert load_all_rows(path).encoder.columns[0].levels == ("", "EU", "NA", "null")
    path = write_file(create_frame(INDEX).assign(y=["NA", "EU", "AS", "AS"] * 10))
    with pytest.raises(UserError, match=r"'NA' in data row 1.*--missing 'NA'.*--not-missing"):
        load_all_rows(path)
    assert load_all_rows(path, {"not_missing": "NA"}).encoder.classes == ("AS", "EU", "NA")
    assert len(load_all_rows(path, {"missing": "NA"}).train.y) == 30


def test_word_that_is_missing_among_numbers_is_missing_among_labels(write_file):
    path = write_file(create_frame(["NA", *INDEX[1:]]).assign(y=["NA", "EU", "AS", "AS"] * 10))
    assert load_all_rows(path).encoder.classes == ("AS", "EU")


@pytest.mark.parametrize(
    ("content", "row_count"),
    [
        ("sand,grew\nclay,died\nsand,grew\nsand,died\nclay,grew\n", 5),
        ("2024-01-01,grew\n2024-01-02,died\n2024-01-03,grew\n", 3),
        ("soil,y\nsand,grew\nsoil,y\nsand,died\n", 2),
        ("grade,y\nGood,1\nPoor,2\nAverage,9\n", 3),
        ("grade,y\nGood,1\nPoor,2\nTotal,3\nAverage,1.5\n", 2),
        ("k,y\np,1\nq,2\nA total,3\np,4\nq,5\nB total,9\nGrand total,12\n", 4),
        ("k,y\np,1\nq,2\ntotal,7\np,4\ntotal,5\n", 5),
        ("firm,y\nShell,1\nTotal,1\nShell,2\nTotal,5\nShell,4\n", 5),
        ("k,y\np,1\nq,2\nTotal,3\np,4\nq,5\nTotal,9\nTotal,12\n", 4),
        ("city,y\nNew York,1\nBath,2\nNew York,\n", 3),
        ("rank,y\n#1,1\n#2,2\n# 3,7\n", 3),
    ],
)
def test_data_rows_are_not_headers_or_footers(write_file, content, row_count):
    assert len(read_table(write_file(content), ReadOptions())[0]) == row_count


def test_merged_cells_have_their_value_in_every_data_cell(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    duration = datetime.timedelta(hours=30)
    rows = [["Trial"], ["dose", "a", "b", "t"], [5, 1, 2, duration], [None, 3, None, duration], [6, None, 4]]
    for row in rows:
        book.active.append(row)
    for cells in ("A1:D1", "A3:A4", "B4:C4"):
        book.active.merge_cells(cells)
    book.save(path)
    expected = [[5, 1, 2, 108000], [5, 3, 3, 108000], [6, np.nan, 4, np.nan]]
    np.testing.assert_array_equal(read_table(path, ReadOptions())[0], expected)


@pytest.mark.parametrize("row_span", [1, 2])
def test_ods_file_is_refused_only_if_a_blank_could_be_merged(tmp_path, row_span):
    cell = '<table:table-cell {}office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = [
        cell("", "site") + cell("", "y"),
        cell(f'table:number-rows-spanned="{row_span}" ', "p") + cell("", 1),
        "<table:covered-table-cell/>" + cell("", 2),
    ]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path := tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Sheet">{body}</table:table>')
    if row_span == 1:
        assert read_table(path, ReadOptions())[0]["y"].tolist() == [1, 2]
    else:
        with pytest.raises(UserError, match="data row 2.*merged cell"):
            read_table(path, ReadOptions())


def test_parquet_keeps_types_and_names(tmp_path):
    frame = pd.DataFrame(
        {
            "site": pd.Categorical(INDEX % 3),
            "wait": pd.to_timedelta(INDEX, unit="min"),
            "T": INDEX**2,
            "t": Y,
            "y": pd.Categorical.from_codes(INDEX % 2, ["low", "high"]),
        }
    )
    path = tmp_path / "table.parquet"
    frame.set_index("T").to_parquet(path)
    dataset = load_all_rows(path, target="t")
    assert dataset.encoder.inputs == ("site=0", "site=1", "site=2", "wait", "y=low", "T")
    np.testing.assert_array_equal(dataset.train.y, Y)
    np.testing.assert_array_equal(dataset.train.x[:, 3], 60 * INDEX)
    assert load_all_rows(path).encoder.classes == ("low", "high")
