"""An output replaces only what it was meant to, and keeps what that was."""

import gzip
import os
import shutil
import stat
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from commands import nearkin, refusal
from python_calamine import CalamineWorkbook

import nearkin as package

GAPPY = "a,b\n1.5,x\n,x\n1.5,x\n7.5,y\n"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize("name", ["german.data-numeric", "table", "old.nkn", "page.html"])
@pytest.mark.parametrize(
    "line", ["fit loans.csv -t risk -o", "evaluate loans.csv -t risk --report"]
)
def test_a_model_or_a_report_replaces_no_other_kind_of_file(name, line):
    Path(name).write_text("1 2 3\n4 5 6\n")
    assert f"would replace the data in {name}" in refusal(line, name)
    assert Path(name).read_text() == "1 2 3\n4 5 6\n"


def test_each_replaces_its_own_kind_or_an_empty_file():
    for line in "fit loans.csv -t risk -k 3 -o a", "evaluate loans.csv -t risk -k 3 --report b":
        Path(line[-1]).touch()
        nearkin(line)
        nearkin(line)
    assert "the report in b" in refusal("fit loans.csv -t risk -o b")
    assert "the model in a" in refusal("evaluate loans.csv -t risk --report a")
    assert "the report file b" in refusal("impute loans.csv -o b")


@pytest.mark.parametrize("content", [b"%PDF-1.7", b"\x89PNG\0\0x", b"PAR1\x15", b'[{"a": 1}]'])
def test_a_table_replaces_no_file_of_another_format(content):
    Path("out.csv").write_bytes(content)
    assert "would replace" in refusal("impute loans.csv -k 1 -o out.csv")
    assert Path("out.csv").read_bytes() == content


@pytest.mark.parametrize("name", ["table", "table.csv", "table.xlsx"])
def test_parquet_stays_parquet_under_any_name(name):
    pd.DataFrame({"a": [1.5, None, 1.5], "b": [1, 2, 2]}).to_parquet(name)
    nearkin(f"impute {name} -o {name}")
    assert pq.read_table(name)["a"].to_pylist() == [1.5] * 3


@pytest.mark.parametrize(
    ("name", "is_gzipped"), [("t.csv", True), ("t.csv.gz", False), ("t.parquet", False)]
)
def test_text_keeps_its_compression_under_any_name(name, is_gzipped):
    Path(name).write_bytes(gzip.compress(GAPPY.encode()) if is_gzipped else GAPPY.encode())
    nearkin(f"impute {name} -k 1 -o {name}")
    data = Path(name).read_bytes()
    assert (gzip.decompress(data) if is_gzipped else data).decode() == GAPPY.replace(
        "\n,", "\n1.5,"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_in_place_only_the_gaps_change(encoding, newline):
    lines = [
        "",
        '"a";"b";c',
        '1,50;"x\ry";"007"',
        "",
        ";;",
        ";;",
        '{};"x\ry";"007"',
        '7;"é\r\n";5" d',
        "",
    ]
    content = newline.join(lines) + newline
    Path("t.csv").write_bytes(content.format("?").encode(encoding))
    nearkin(f"impute t.csv -k 1 -o t.csv --encoding {encoding}")
    assert Path("t.csv").read_bytes() == content.format("1,5").encode(encoding)


@posix_only
@pytest.mark.parametrize("line", ["impute loans.csv -o", "fit loans.csv -t risk -o"])
def test_a_read_only_output_is_refused(line):
    Path("out").touch(0o444)
    assert "read-only" in refusal(line, "out")
    assert Path("out").read_bytes() == b""


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can give a file away")
def test_an_output_keeps_its_owner_and_mode():
    Path("t.csv").write_text(GAPPY)
    os.chown("t.csv", 1234, 5678)
    Path("t.csv").chmod(0o640)
    nearkin("impute t.csv -o t.csv")
    status = Path("t.csv").stat()
    assert (status.st_uid, status.st_gid, mode_of("t.csv")) == (1234, 5678, 0o640)


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
@pytest.mark.parametrize(
    "line",
    [
        "fit loans.csv -t risk -k 3 -o",
        "evaluate loans.csv -t risk -k 3 --report",
        "impute loans.csv -k 3 -o",
        "neighbors loans.csv -o",
    ],
)
def test_an_output_is_no_more_readable_than_its_source(line, mode):
    Path("loans.csv").chmod(mode)
    Path("out").touch()
    Path("out").chmod(0o644)
    nearkin(line, "out")
    assert mode_of("out") == mode


def test_text_that_a_spreadsheet_would_run_is_escaped_unless_it_is_a_csvs_own():
    labels = ["=1+1", "@SUM(A1)", "+cmd", "-x", "-5", "-1.5e3", "-5%", "+", "-", "--", "a=b"]
    pd.DataFrame({"x": range(100, 210, 10), "y": labels}).to_csv("t.csv", index=False)
    nearkin("fit t.csv -t y -k 1 --category y")
    outcome = nearkin("predict t.nkn t.csv")
    cells = [line.split(",")[1:] for line in outcome.out.splitlines()[1:]]
    assert cells == [[label, "'" * (at < 4) + label] for at, label in enumerate(labels)]
    assert "In column 'prediction', text that a spreadsheet would run" in outcome.err

    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([("x", "=name"), (100, "=1+1"), (110, "-")]):
            sheet.write(row, 0, cells[0])
            sheet.write_string(row, 1, cells[1])
    assert nearkin("predict t.nkn t.xlsx").out.split() == [
        "x,'=name,prediction",
        "100,'=1+1,'=1+1",
        "110,-,'@SUM(A1)",
    ]


def test_percentages_mean_the_same_in_text_and_in_a_workbook():
    Path("t.csv").write_text("rate,cost,y\n0.15%,$4.50,low\n8.7%,$7,mid\n15%,$7,high\n")
    nearkin("fit t.csv -t y -k 1")
    nearkin("predict t.nkn t.csv -o a.xlsx")
    nearkin("predict t.nkn a.xlsx -o b.xlsx")
    for name in "a.xlsx", "b.xlsx":
        rows = (
            CalamineWorkbook.from_path(name)
            .get_sheet_by_index(0, load_merged_cells=False)
            .to_python()
        )
        assert [row[:2] for row in rows[1:]] == [[0.0015, 4.5], [0.087, 7], [0.15, 7]]
    table = nearkin("predict t.nkn b.xlsx").table
    assert table["rate"].tolist() == ["0.15%", "8.7%", "15%"]
    assert table["prediction_3"].tolist() == ["low", "mid", "high"]


def test_class_ids_past_the_range_of_floats_keep_their_digits():
    ids = [2**53 + 1, 2**53 + 2, 2**53 + 3]
    Path("t.csv").write_text("x,y\n" + "".join(f"{i}.5,{ids[i]}\n" for i in range(3)) + "9.5,\n")
    nearkin("fit t.csv -t y -k 1")
    nearkin("predict t.nkn t.csv -o out.parquet")
    assert pq.read_table("out.parquet")["prediction"].to_pylist()[:3] == ids


def test_impute_leaves_strays_and_the_label_na_alone():
    content = "region,x\nNA,1.5\nEU,n.d.\nAS,2.5\nNA,\nAS,2.5\n"
    Path("t.csv").write_text(content)
    outcome = nearkin("impute t.csv -k 1 --number x")
    assert outcome.out == content.replace("NA,\n", "NA,1.5\n")
    assert "Filled 1 cell in 'x'" in outcome.err


def test_a_model_from_python_knows_its_century_and_its_labels():
    born = pd.to_datetime(["1915-01-31", "1925-01-31", "1945-01-31"])
    frame = pd.DataFrame({"born": born, "region": ["NA", "NA", "Europe"]})
    package.KNNRegressor(1).fit(frame, [1, 2, 3]).save("m.nkn")
    Path("new.csv").write_text("born,region\n1/31/15,NA\n1/31/25,NA\n")
    assert nearkin("predict m.nkn new.csv").table["prediction"].tolist() == [1, 2]


def test_the_row_weights_of_an_arff_file_count():
    header = "@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n"
    Path("t.arff").write_text(header + "1.5,a\n1.5,a\n1.5,b,{6}\n")
    nearkin("fit t.arff -t y -k 3")
    assert nearkin("predict t.nkn t.arff --proba").table["probability_b"][0] == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("iris.tab", "iris"),
        ("heart_scale", "label"),
        ("medical_sparse.arff", "Class-0-593_70"),
        ("housing.dta", "price"),
        ("loan_approval.csv", "Loan_Status"),
        ("air_quality.csv", "T"),
        ("used_cars.csv", "selling_price"),
    ],
)
def test_real_files_fit_and_predict(data_folder, name, target):
    shutil.copy(data_folder / "messy" / name, name)
    rows = nearkin("fit -o m.nkn --json -t", target, name).json["rows"]
    predictions = nearkin("predict m.nkn", name).table["prediction"]
    assert predictions.notna().sum() == rows


def test_a_filled_date_stays_within_its_column():
    Path("t.csv").write_text(
        "x,v\n1.5,9999-12-31 23:59:59.999999\n2,\n9,2020-01-01 00:00:00.000000\n"
    )
    assert nearkin("impute t.csv -k 1").out.count("9999-12-31 23:59:59.999999") == 2


def test_neighbors_are_shown_with_their_units():
    Path("t.csv").write_text("cost,x\n$1.5M,1.5\n$565K,2.5\n")
    assert nearkin("neighbors t.csv").table["cost"].tolist() == ["$565K", "$1.5M"]
