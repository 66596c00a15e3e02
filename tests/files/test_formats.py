"""Each format is read as it is defined."""

import datetime
import json
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from nearkin.files.delimited import Parser
from nearkin.files.tables import Expected, ReadOptions, read_chunks, read_table
from nearkin.utils.errors import InputError

ARFF = """\
@relation r
@attribute size numeric % a remark
@attribute region {NA, EU, 'a, b'}
@attribute code string
@attribute seen date "dd/MM/yyyy HH:mm"
@data
1.5,NA,123,"01/02/2024 10:30" % a remark, with a comma
?,'a, b','50%',?,{3}
{0 2, 2 7, 3 "03/02/2024 00:00"}, {0.5}
{1 EU, 2 7, 3 ?}
"""


def test_arff_as_its_format_defines(read):
    table = read(ARFF)
    assert table.frame.astype(object).where(table.frame.notna(), None).to_dict("list") == {
        "size": [1.5, None, 2, 0],
        "region": ["NA", "a, b", "NA", "EU"],
        "code": ["123", "50%", "7", "7"],
        "seen": [pd.Timestamp("2024-02-01 10:30"), None, pd.Timestamp("2024-02-03"), None],
    }
    assert table.weights.tolist() == [1, 3, 0.5, 1]


@pytest.mark.parametrize("row", ["1,NA", "{9 1}", "{0}", "1,NA,x,?,{-1}", "x,NA,x,?"])
def test_a_faulty_arff_row_is_named(read, row):
    with pytest.raises(InputError, match="line 11"):
        read(ARFF + row)


def test_libsvm_omits_zeros(read):
    table = read("# made by a tool\n1 1:0.25 3:7\n-1\n+1 qid:4 2:1e3 # a remark\n")
    assert table.frame.to_dict("list") == {
        "label": [1, -1, 1],
        "1": [0.25, 0, 0],
        "2": [0, 0, 1000],
        "3": [7, 0, 0],
    }
    expected = Expected(dict.fromkeys("123", "number"), conventions=table.conventions)
    assert read("1 2:5\n", expected=expected).frame.to_numpy().tolist() == [[1, 0, 5, 0]]
    assert read("1 12:30\n2 13:45\n").cells["2"].tolist() == ["12:30", "13:45"]


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata(tmp_path, version):
    frame = pd.DataFrame(
        {
            "x": [1.5, None, 3],
            "region": pd.Categorical(["NA", "EU", "EU"]),
            "day": pd.to_datetime(["2024-01-31", None, "2024-02-01"]),
        }
    )
    frame.to_stata(tmp_path / "data", version=version, write_index=False)
    table = read_table(tmp_path / "data")
    assert [(c.kind, c.missing) for c in table.columns] == [
        ("number", 1),
        ("category", 0),
        ("date", 1),
    ]
    assert table.frame.iloc[0].tolist() == [1.5, "NA", pd.Timestamp("2024-01-31")]


@pytest.mark.parametrize("as_lines", [False, True])
def test_json(read, as_lines):
    records = [
        {"n": 2**60 + 1, "x": 0.1 + 0.2, "k": "NA"},
        {"x": None, "k": "b", "d": "2024-01-31"},
    ]
    table = read("\n".join(map(json.dumps, records)) if as_lines else json.dumps(records, indent=1))
    assert table.frame.iloc[0].tolist()[:3] == [2**60 + 1, 0.1 + 0.2, "NA"]
    assert [(c.kind, c.missing) for c in table.columns] == [
        *[("number", 1), ("number", 1), ("category", 0), ("date", 1)]
    ]


def test_parquet_has_nulls_so_its_words_are_labels_and_its_durations_numbers(tmp_path):
    waits = pa.array([*range(0, 20_000, 1000)], pa.duration("ms"))
    pq.write_table(pa.table({"k": ["NA", "null", "?", None] * 5, "wait": waits}), tmp_path / "p")
    table = read_table(tmp_path / "p")
    assert table.frame["k"].value_counts().to_dict() == {"NA": 5, "null": 5, "?": 5}
    assert (table.columns[1].kind, table.columns[1].mean) == ("number", 9.5)


@pytest.fixture
def sheet(tmp_path):
    """Reads a workbook whose sheet a function has filled."""

    def sheet(fill, **settings):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            fill(book.add_worksheet(), lambda code: book.add_format({"num_format": code}))
        return read_table(tmp_path / "book.xlsx", **settings)

    return sheet


@pytest.mark.parametrize(
    ("shown_as", "rates"),
    [(9, [15, 8.7]), ("0.0%", [15, 8.7]), ('0.00"%"', [0.15, 0.087]), ("0.0\\%", [0.15, 0.087])],
)
def test_a_share_that_is_shown_as_a_percentage_is_one(sheet, shown_as, rates):
    def fill(page, style):
        page.write_row(1, 2, ["rate", "x"])
        page.write_column(2, 2, [0.15, 0.087], style(shown_as))
        page.write_column(2, 3, [0.15, 0.087])

    assert sheet(fill).frame.to_dict("list") == {"rate": rates, "x": [0.15, 0.087]}


@pytest.mark.parametrize(("largest", "value"), [(0.9, 0.15), (1, 0.15), (5, None), (10, 15)])
def test_a_percentage_for_a_model_of_bare_numbers(read, largest, value):
    expected = Expected({"rate": "number"}, conventions={"largest": {"rate": largest}})
    if value is None:
        with pytest.raises(InputError, match="'15%' is not a number"):
            read("rate,x\n15%,1\n", expected=expected)
    else:
        assert read("rate,x\n15%,1\n", expected=expected).frame["rate"][0] == value


def test_cells_merged_down_a_column_hold_its_value(sheet):
    def fill(page, style):
        page.merge_range(0, 1, 0, 3, "A title across the table", None)
        page.write_row(1, 1, ["town", "day", "x"])
        page.merge_range(2, 1, 4, 1, "Oslo", None)
        page.write(5, 1, "Rio")
        page.merge_range(2, 2, 5, 2, datetime.date(2024, 1, 31), style("yyyy-mm-dd"))
        page.write_column(2, 3, [1.5, 2, 3, 4])

    frame = sheet(fill).frame
    assert frame["town"].tolist() == ["Oslo", "Oslo", "Oslo", "Rio"]
    assert set(frame["day"]) == {pd.Timestamp("2024-01-31")}


@pytest.mark.parametrize("cell", ["XFD2001", "XFD1048576", "Z1000000"])
def test_a_sheet_with_one_far_cell_is_refused_before_it_is_laid_out(sheet, cell):
    def fill(page, _):
        page.write_column(0, 0, ["x", 1.5, 2.5])
        page.write(cell, " ")

    with pytest.raises(InputError, match=f"reaches {cell}"):
        sheet(fill)


def test_a_far_cell_that_is_only_formatted_does_no_harm(sheet):
    def fill(page, style):
        page.write_column(0, 0, ["x", 1.5, 2.5])
        page.write_blank("XFD2001", None, style("0%"))

    assert sheet(fill).frame["x"].tolist() == [1.5, 2.5]


def test_empty_rows_at_the_end_of_a_stream_are_not_held(save, monkeypatch):
    monkeypatch.setattr("nearkin.files.source._ENCODING_BYTES", 1 << 12)
    monkeypatch.setattr("nearkin.files.reading._HEAD", 100)
    peaks = []
    for empty in (40_000, 160_000):
        path = save("x,y\n" + "1.5,2\n" * 50 + ",\n" * empty)
        tracemalloc.start()
        assert sum(map(len, read_chunks(path, expected=Expected({"x": "number"}), rows=10))) == 50
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("late", ["-", "?", "void"])
def test_a_late_word_in_every_column_costs_one_more_pass_at_most(read, monkeypatch, late):
    calls, parse = [], Parser.read
    monkeypatch.setattr(Parser, "read", lambda *a, **k: calls.append(1) or parse(*a, **k))
    names = [f"x{i}" for i in range(60)]
    rows = [names, *np.full((500, 60), "1.25"), [late] * 60, ["2.5"] * 60]
    table = read("".join(",".join(row) + "\n" for row in rows), number=names)
    assert {column.missing for column in table.columns} == {1}
    assert len(calls) <= (6 if late == "void" else 3)  # of three blocks


def test_one_job_reads_on_one_thread(read, small_blocks, monkeypatch):
    threads, parse = set(), Parser.read
    monkeypatch.setattr(
        Parser, "read", lambda *a, **k: threads.add(threading.get_ident()) or parse(*a, **k)
    )
    monkeypatch.setattr("nearkin.utils.threads.WORTH_A_THREAD", 1)
    content = "x,y\n" + "1.5,2\n" * 8000
    read(content, jobs=1)
    assert threads == {threading.get_ident()}
    read(content, jobs=2)
    assert len(threads) > 1


def test_arff_cells_with_bare_spaces_stay_in_their_columns(read):
    header = "@relation r\n" + "".join(f"@attribute {name} string\n" for name in "abc")
    assert read(header + "@data\nNew York,,x\n").cells.iloc[0].tolist() == ["New York", "", "x"]


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_typed_number_does_not_depend_on_a_decimal_mark(read, sheet, decimal):
    table = read('{"a": 1.234}\n{"a": "2,5"}\n{"a": "3,5"}\n', decimal=decimal)
    assert table.frame["a"].tolist() == [1.234, 2.5, 3.5]
    table = sheet(
        lambda page, _: page.write_column(0, 0, ["a", 1.234, "2,5", 2.125]),
        options=ReadOptions(decimal=decimal),
    )
    assert table.frame["a"].tolist() == [1.234, 2.5, 2.125]


def test_libsvm_whose_pairs_look_like_times(read):
    assert read("1 1:10 2:20\n0 1:11 2:21\n").frame.to_numpy().tolist() == [
        [1, 10, 20],
        [0, 11, 21],
    ]
    assert read("1 8:30 17:05\n0 9:15 18:45\n").cells["2"].tolist() == ["8:30", "9:15"]
