import numpy as np
import openpyxl
import pandas as pd
import pytest

from ppl_compare.data import options as limits
from ppl_compare.data.options import ReadOptions
from ppl_compare.data.reader import read_table
from ppl_compare.errors import UserError

CLEAN = "dose,site,y\n1.5,north,10\n-2.25,são,20\n3,north,1200.5\n"
VALUES = {"dose": [1.5, -2.25, 3], "site": ["north", "são", "north"], "y": [10, 20, 1200.5]}
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "white space": CLEAN.replace(",", "  \t "),
    "spaces after commas": CLEAN.replace(",", " , "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "white space and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Trial 7, second run\n\n" + CLEAN,
    "padded title": "Trial 7,,\nAuthor,Ann,\n,,\n" + CLEAN,
    "comments": "# made by a, b, c\n# on Monday\n" + CLEAN,
    "savetxt": "# " + CLEAN.replace(",", " "),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "footer": CLEAN + "Source: our lab\n",
    "total": CLEAN + "Total,,1230.5\n",
    "repeated header": CLEAN.replace("3,north", "dose,site,y\n3,north"),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "currency": CLEAN.replace(",10", ",$10").replace(",20", ",$20").replace(",12", ",$12"),
    "pandas index": pd.DataFrame(VALUES).to_csv(),
    "R row names": 'dose site y\n"1" 1.5 north 10\n"2" -2.25 são 20\n"3" 3 north 1200.5\n',
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))[0].to_dict("list")

    return read


@pytest.mark.parametrize("form", SAVED)
def test_each_file_format_gives_the_same_values(read, form):
    assert read(SAVED[form]) == VALUES


@pytest.mark.parametrize(
    ("content", "flag", "options", "first"),
    [
        ("a;b\n1,234;1\n2,500;2\n", "--decimal", {"decimal": ","}, 1.234),
        ("a;b\n1.234;1\n2.500;2\n", "--decimal", {"decimal": ","}, 1234),
        ("a,b\n01/02/2024,1\n03/04/2024,2\n", "--dates", {"dates": "day-first"}, pd.Timestamp("2024-02-01")),
        ("a,b\né,1\nè,2\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, "é"),
        ("a,b\n7,1\n8,2\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, 7),
        ("a,2019,2020\n7,1,3\n8,2,4\n", "--header", {"header": True}, 7),
    ],
)
def test_ambiguous_file_names_the_option_that_resolves_it(read, content, flag, options, first):
    with pytest.raises(UserError, match=flag):
        read(content)
    assert read(content, **options)["a"][0] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "4,north,5,6\n", "Line 5 has 4 cells"),
        (CLEAN + "4,north\n", "Line 5 has 2 cells"),
        (CLEAN + '4,"north,5\n5,north,6\n', "line 5"),
        ("a,a\n1,2\n", "More than one column is called 'a'"),
        ("a,b\n", "no data rows"),
        ("", "no rows"),
    ],
)
def test_broken_file_is_refused(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_one_day_past_the_twelfth_resolves_the_order(read):
    assert read("a,b\n01/02/24,1\n01/13/24,2\n")["a"] == list(pd.to_datetime(["2024-01-02", "2024-01-13"]))


def test_file_with_no_header_keeps_its_first_row(read):
    assert read("1.5 2\n3 4\n") == {"column1": [1.5, 3], "column2": [2, 4]}


def test_dash_is_missing_only_among_numbers(read):
    table = read("a,sign\n-,+\n-999.0,-\n3,+\n", missing=("-999",))
    np.testing.assert_array_equal(table["a"], [np.nan, np.nan, 3])
    assert table["sign"] == ["+", "-", "+"]


def test_workbook_with_a_title_and_two_sheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    for row in [["Trial 7"], [], list(VALUES), *zip(*VALUES.values(), strict=True)]:
        book.active.append(row)
    remarks = book.create_sheet("Read me")
    remarks["A1"], remarks["A2"] = "Trial 7", "Doses are in mg"
    book.save(path)
    assert read_table(path, ReadOptions())[0].to_dict("list") == VALUES
    book.copy_worksheet(book.active)
    book.save(path)
    with pytest.raises(UserError, match="--sheet"):
        read_table(path, ReadOptions())
    assert read_table(path, ReadOptions(sheet="Sheet"))[0].to_dict("list") == VALUES


@pytest.mark.parametrize("name", ["a[1].parquet", "a*.parquet", "it's ?.parquet"])
def test_parquet_name_is_not_a_pattern(tmp_path, name):
    (tmp_path / name).write_bytes(pd.DataFrame(VALUES).to_parquet())
    pd.DataFrame({"other": [0]}).to_parquet(tmp_path / "a1.parquet")
    assert read_table(tmp_path / name, ReadOptions())[0].to_dict("list") == VALUES


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_damaged_or_missing_file(tmp_path, suffix):
    path = tmp_path / f"table.{suffix}"
    with pytest.raises(UserError, match="No such file"):
        read_table(path, ReadOptions())
    path.write_text(CLEAN)
    with pytest.raises(UserError, match="Cannot read"):
        read_table(path, ReadOptions())


def test_row_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    with pytest.raises(UserError, match="more than 2 rows"):
        read(CLEAN)
