"""Other formats, real files, and reading by a model's columns."""

import datetime
import json
import subprocess
import sys

import pandas as pd
import pytest
import xlsxwriter

from nearkin.files.tables import Expected, ReadOptions, read_chunks, read_table
from nearkin.utils.errors import InputError

TRAINING = """\
Code;Day;Amount;Colour;Label
007;31/01/2024;1,5;Red;a
1;01/02/2024;2,25;Blue;b
007;02/02/2024;3;Red;a
"""


@pytest.fixture
def expected(read):
    table = read(TRAINING)
    kinds = {name: table.column(name).kind for name in table.features("label")}
    levels = {name: list(table.frame[name].cat.categories) for name in ("Code", "Colour")}
    return Expected(kinds, levels, json.loads(json.dumps(table.conventions)), "Label")


@pytest.mark.parametrize(
    "content",
    [
        "Code;Day;Amount;Colour\n007;03/04/2024;1,250;Red\n",
        "COLOUR,amount,Extra,day,code\nRED,1.25,1 or 2,2024-04-03,7\n",
        "A title\n\nCode;Day;Amount;Colour;Label\n7.0;03/04/2024;1,25;red;?\n",
        "007;03/04/2024;1,25;Red\n",
        "007;03/04/2024;1,25;Red;a\n",
    ],
)
def test_one_new_row_is_read_as_the_training_file_was(read, expected, content):
    frame = read(content, expected=expected).frame[list(expected.kinds)]
    assert frame.to_numpy().tolist() == [["007", pd.Timestamp("2024-04-03"), 1.25, "Red"]]


def test_a_new_file_must_hold_the_models_columns(read, expected):
    with pytest.raises(InputError, match="lacks 'Amount'"):
        read("Code,Day,Colour\n1,2024-01-01,Red\n", expected=expected)
    with pytest.raises(InputError, match="by position"):
        read("1,2\n", expected=expected)
    with pytest.raises(InputError, match="line 2, column 'Amount': '5 kg'"):
        read("Code,Day,Amount,Colour\n1,2024-01-01,5 kg,Red\n", expected=expected)


def test_spellings_that_the_model_tells_apart_stay_apart(read):
    expected = Expected({"x": "category", "X": "number"}, {"x": ["ma", "MA"]})
    frame = read("X,x\n1,MA\n2,ma\n3,Ma\n", expected=expected).frame
    assert frame["x"].tolist() == ["MA", "ma", "Ma"]


@pytest.mark.parametrize("first_line", ["", "1,2,3\n"])
def test_a_model_from_a_file_without_a_header(read, first_line):
    conventions = read("a,1.5,2\nb,2.5,3\na,3.5,2\n").conventions
    expected = Expected({"2": "number", "3": "number"}, {}, conventions, target="1")
    frame = read(first_line + "a,7.5,8\n", expected=expected).frame
    assert frame[["2", "3"]].to_numpy().tolist() == [[7.5, 8]]
    assert read("7.5,8\n", expected=expected).frame.to_dict("list") == {"2": [7.5], "3": [8]}


def test_chunks_add_up_to_the_whole(save, expected, small_blocks):
    rows = [f"1;{i % 12 + 1}/3/2024;{i % 9 + 1},{i % 7}00;red\n" for i in range(500)]
    path = save("Title\nCode;Day;Amount;Colour\n" + "".join(rows) + "\nSource: us\n")
    chunks, whole = (
        list(read_chunks(path, expected=expected, rows=40)),
        read_table(path, expected=expected),
    )
    assert len(chunks) > 5
    pd.testing.assert_frame_equal(pd.concat(chunk.frame for chunk in chunks), whole.frame)
    assert [line for chunk in chunks for line in chunk.lines] == list(range(3, 503))
    assert set(whole.frame["Day"].dt.month) == {3}


def test_a_later_chunk_cannot_change_the_convention(save, small_blocks):
    path = save("day,x\n" + "31/01/2024,1\n" * 200 + "01/31/2024,1\n" * 200)
    with pytest.raises(InputError, match="line 202"):
        list(read_chunks(path, expected=Expected({"day": "date"}), rows=10))


def test_workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        book.add_worksheet("Blank")
        book.add_worksheet("Cover").write(0, 0, "About this export")
        sheet = book.add_worksheet("Sales")
        sheet.write(1, 1, "A title")
        sheet.write_row(3, 1, ["day", "amount", "code", "text"])
        sheet.write_row(4, 1, [datetime.date(2024, 2, 1), 1.234, "007", "two\nlines"])
        sheet.write_row(5, 1, [datetime.date(2024, 2, 2), "n/a", "012", True])
        book.add_worksheet("Other").write_column(0, 0, ["y", 4, 9])
    table = read_table(path)
    assert table.frame.iloc[0].tolist() == [pd.Timestamp("2024-02-01"), 1.234, "007", "two\nlines"]
    assert table.lines.tolist() == [5, 6]
    assert "'Other'" in table.notes[0]
    assert read_table(path, ReadOptions(sheet="other")).frame["y"].tolist() == [4, 9]
    with pytest.raises(InputError, match="no sheet 'x'"):
        read_table(path, ReadOptions(sheet="x"))


def test_arff(read):
    table = read(
        "% about\n@RELATION r\n@attribute 'a b' REAL\n@attribute c{1,2}\n@attribute d string\n"
        "@DATA\n1.5, 1, 'it\\'s, é'\n% a remark, with, commas\n?,2,x\n"
    )
    assert [column.kind for column in table.columns] == ["number", "category", "category"]
    assert table.frame.iloc[0].to_dict() == {"a b": 1.5, "c": "1", "d": "it's, é"}
    assert table.lines.tolist() == [7, 9]


def test_parquet(tmp_path):
    days = pd.date_range("2024-01-01", periods=100, unit="us")
    frame = pd.DataFrame(
        {"x": [1.5, None] * 50, "c": ["a", None, "b", "b"] * 25, "d": days, "k": 7}
    )
    frame.to_parquet(path := tmp_path / "data.parquet")
    table = read_table(path)
    pd.testing.assert_frame_equal(table.frame.astype({"c": "str"}), frame)
    chunks = list(read_chunks(path, expected=Expected({"k": "category"}), rows=30))
    assert [len(chunk) for chunk in chunks] == [30, 30, 30, 10]
    assert set(chunks[-1].frame["k"]) == {"7"}


def test_reading_needs_no_heavy_library_and_no_pyarrow(save):
    script = (
        "import sys; sys.modules['pyarrow'] = None\n"
        "from nearkin.files.tables import read_table\n"
        "assert read_table(sys.argv[1]).frame['Amount'].sum() == 6.75\n"
        "assert not {'sklearn', 'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, save(TRAINING)], check=True)


@pytest.mark.parametrize(
    ("name", "shape", "column", "first"),
    [
        ("energy_semicolon.csv", (768, 10), "X2", 514.5),
        ("energy.xlsx", (768, 10), "X2", 514.5),
        ("Auto.data", (397, 9), "horsepower", 130),
        ("steel_faults_bom.csv", (1941, 34), "X_Minimum", 42),
        ("bikes_latin1.csv", (310, 10), "Côte-Sainte-Catherine", 0),
        ("gdp_per_capita.csv", (189, 7), "2015", 599.994),
        ("beer_consumption.csv", (365, 7), "Consumo de cerveja (litros)", 25461),
        ("breast-cancer.csv", (286, 10), "1", "40-49"),
        ("labor.arff", (57, 17), "class", "good"),
        ("iris.tab", (150, 5), "iris", "Iris-setosa"),
        ("heart_scale", (270, 14), "11", 0),
        ("medical_sparse.arff", (333, 1494), "-", "1"),
        ("housing.dta", (546, 12), "price", 42000),
        ("loan_approval.csv", (614, 13), "Dependents", "0"),
        ("air_quality.csv", (9357, 14), "CO(GT)", 2.6),
        ("used_cars.csv", (8128, 13), "torque", "190Nm@ 2000rpm"),
    ],
)
def test_real_files(data_folder, name, shape, column, first):
    frame = read_table(data_folder / "messy" / name).frame
    assert (frame.shape, frame[column][0]) == (shape, first)


def test_real_files_with_odd_numbers(data_folder):
    cars = read_table(data_folder / "messy" / "used_cars.csv")
    assert cars.column("max_power").mean == pytest.approx(91.518, abs=5e-4)
    loans = read_table(data_folder / "messy" / "loan_approval.csv")
    assert (loans.frame["Dependents"] == "3+").sum() == 51


def test_a_real_file_with_a_broken_cell(data_folder):
    path = data_folder / "messy" / "algerian_forest_fires.csv"
    with pytest.raises(InputError, match=r"line 171, column 'DC': '14\.6 9'"):
        read_table(path)
    frame = read_table(path, ReadOptions(missing=["14.6 9"])).frame
    assert frame.shape == (244, 14)
    assert set(frame["Classes"]) == {"fire", "not fire"}


def test_a_flag_given_for_the_training_file_still_holds(read):
    content = "a;b\n1,5;25.461\n"
    conventions = read(content, decimal=".", missing=["void"]).conventions
    expected = Expected({"a": "number", "b": "number"}, {}, conventions)
    frame = read(content + "void;1\n", expected=expected).frame
    assert frame.fillna(-1).to_numpy().tolist() == [[1.5, 25.461], [-1, 1]]


def test_a_lone_column_with_spaces_in_its_name(read):
    expected = Expected({"eye colour": "category"})
    assert read("Eye colour\ndark blue\n", expected=expected).frame["eye colour"][0] == "dark blue"


def test_a_quoted_line_break_in_the_first_column_is_one_row(read):
    table = read('note,x,y\n"two\nlines",1.5,2\nplain,2.5,3\nplain,3.5,4\n')
    assert table.frame["note"].tolist() == ["two\nlines", "plain", "plain"]


def test_one_flag_may_list_columns_unless_a_name_has_the_comma(read):
    table = read('a,b,c,"a,c"\n1.5,2,3,4\n2.5,1,1,1\n', ignore=["a,c"], category=["B, c"])
    assert [c.kind for c in table.columns] == ["number", "category", "category", "ignored"]


@pytest.mark.parametrize(("decimal", "price"), [(None, 1699), (",", 1.699)])
def test_new_prices_are_read_as_those_of_the_training_file(read, decimal, price):
    conventions = read("price;n\n$1,459;3\n$2,105;7\n", decimal=decimal).conventions
    expected = Expected({"price": "number"}, {}, conventions)
    assert read("price;n\n$1,699;5\n", expected=expected).frame["price"].tolist() == [price]
