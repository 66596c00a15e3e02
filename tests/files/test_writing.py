import datetime
import gzip

import pandas as pd
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook

from nearkin.files.tables import Expected, ReadOptions, open_writer, read_chunks, read_table
from nearkin.utils.errors import InputError

TYPED = "code;amount;day;word\n007;1,50;31/01/2024;=1+1\n012;n/a;;<r>x</r>\n"


def write(path, *arguments, **named):
    with open_writer(path) as writer:
        writer.write(*arguments, **named)
    return path


def test_cells_come_back_as_typed(read, capsys):
    write(None, read(TYPED), {"prediction": ["a,b", None], "p": [0.25, 1.0]})
    assert capsys.readouterr().out == (
        "code,amount,day,word,prediction,p\n"
        '007,"1,50",31/01/2024,=1+1,"a,b",0.25\n'
        "012,n/a,,<r>x</r>,,1\n"
    )


def test_gaps_are_filled_in_the_files_own_spelling(read, tmp_path):
    filled = pd.DataFrame(
        {"amount": [9.0, 2.5], "day": pd.to_datetime(["2020-01-01", "2024-02-03"])}
    )
    path = write(tmp_path / "out.tsv.gz", read(TYPED), filled=filled)
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    assert lines[1:] == ["007\t1,50\t31/01/2024\t=1+1", "012\t2,5\t03/02/2024\t<r>x</r>"]


def test_a_new_column_never_replaces_an_old_one(read, capsys):
    write("-", read('x,Prediction\n1.0,"a"\n'), {"prediction": ['say "b"']})
    assert capsys.readouterr().out == 'x,Prediction,prediction_2\n1.0,"a","say ""b"""\n'


def test_a_result_without_an_input_table(capsys):
    write(None, added=pd.DataFrame({"row": [1, 2], "distance": [0.5, None]}))
    assert capsys.readouterr().out == "row,distance\n1,0.5\n2,\n"


@pytest.mark.parametrize("name", ["data.csv", "out.csv.gz", "out.xlsx", "out.parquet"])
def test_chunks_stream_into_any_format_even_over_their_input(save, small_blocks, name):
    amounts = [*range(5, 300), 0.5]
    path = save("x,word\n" + "".join(f"{x},w{x % 2 > 0}\n" for x in amounts))
    with open_writer(path.with_name(name)) as writer:
        for chunk in read_chunks(path, expected=Expected({"x": "number"}), rows=20):
            writer.write(chunk, {"twice": chunk.frame["x"] * 2.0})
    frame = read_table(path.with_name(name)).frame
    assert frame.to_numpy().tolist() == [[x, f"w{x % 2 > 0}", 2 * x] for x in amounts]


def test_a_workbook_has_numbers_as_numbers_and_formulas_as_text(read, tmp_path):
    path = write(tmp_path / "out.xlsx", read(TYPED), {"=p": [1, 2]})
    assert CalamineWorkbook.from_path(path).get_sheet_by_index(
        0, load_merged_cells=False
    ).to_python() == [
        ["code", "amount", "day", "word", "=p"],
        ["007", 1.5, datetime.date(2024, 1, 31), "=1+1", 1],
        ["012", "n/a", "", "<r>x</r>", 2],
    ]


def test_parquet_keeps_its_types(tmp_path):
    frame = pd.DataFrame({"x": pd.array([1, None], "Int16"), "flag": [True, False]})
    frame.to_parquet(path := tmp_path / "data.parquet")
    write(path, read_table(path), filled=pd.DataFrame({"x": [1.0, 3.0]}))
    assert pd.read_parquet(path).dtypes.tolist() == ["Int16", "bool"]
    assert pd.read_parquet(path)["x"].tolist() == [1, 3]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_writing_over_the_input_keeps_its_form(save, encoding):
    path = save("é;b\n1,5;x\n".encode(encoding))
    write(path, read_table(path), {"p": ["y"]})
    assert path.read_bytes() == "é;b;p\n1,5;x;y\n".encode(encoding)


@pytest.mark.parametrize("content", ["Title\na,b,c\n1,2,3\n", "a,b,c\n1,2,3\nSource: us\n"])
def test_writing_over_the_input_is_refused_if_it_would_lose_a_line(save, content):
    path = save(content)
    with pytest.raises(InputError, match="would lose line"):
        write(path, read_table(path), {"p": [1]})
    assert path.read_text() == content


def test_writing_over_a_workbook_is_refused(read, tmp_path):
    path = write(tmp_path / "book.xlsx", read(TYPED))
    with pytest.raises(InputError, match="other sheets"):
        write(path, read_table(path))


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.xlsx", "out.parquet"])
def test_a_failure_leaves_the_earlier_file_whole(read, save, name):
    table, path = read(TYPED), save("earlier", name)
    with pytest.raises(KeyboardInterrupt), open_writer(path) as writer:
        writer.write(table)
        raise KeyboardInterrupt
    assert path.read_text() == "earlier"
    assert {file.name for file in path.parent.iterdir()} == {"data.csv", name}


@pytest.mark.parametrize("name", ["out.xls", "absent/out.csv", "."])
def test_a_path_that_cannot_be_written_is_refused_at_once(tmp_path, name):
    with pytest.raises(InputError, match="Cannot write"), open_writer(tmp_path / name):
        pass


def test_columns_that_the_model_passes_through_are_typed_in_a_workbook(read, tmp_path):
    content = "x;a;b;c;d\n1;2,5;007;12345678901234567;2024-01-31\n"
    table = read(content, expected=Expected({"x": "number"}))
    book = CalamineWorkbook.from_path(write(tmp_path / "out.xlsx", table))
    row = book.get_sheet_by_index(0, load_merged_cells=False).to_python()[1]
    assert row == [1, 2.5, "007", "12345678901234567", datetime.date(2024, 1, 31)]


def test_a_carriage_return_in_a_sheet_shifts_no_row(tmp_path, small_blocks, capsys):
    rows = [[i + 0.5, "a\rb" if i % 50 == 3 else "c"] for i in range(200)]
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([["x", "note"], *rows]):
            sheet.write_row(at, 0, row)
    write(tmp_path / "out.parquet", read_table(tmp_path / "book.xlsx"))
    assert pd.read_parquet(tmp_path / "out.parquet").to_numpy().tolist() == rows


def test_ids_that_look_like_powers_of_ten_stay_text(read, tmp_path):
    ids = ["4521e3", "00e123", "12e45678901234567890123456789012"]
    table = read("x,id\n" + "".join(f"1,{i}\n" for i in ids), expected=Expected({"x": "number"}))
    assert (
        read_table(write(tmp_path / "out.xlsx", table), ReadOptions(category=["id"]))
        .frame["id"]
        .tolist()
        == ids
    )


def test_json_cells_keep_what_they_say(read, tmp_path):
    content = '{"a": 1.5, "b": "", "c": 12345678901234567.89, "d": {}}\n{"a": true, "b": "x"}\n'
    table = read(content, category=["a"])
    assert table.gaps("b").tolist() == [False, False]
    cells = pd.read_parquet(write(tmp_path / "out.parquet", table))
    assert cells.iloc[0].astype(str).tolist() == ["1.5", "", "12345678901234567.89", "{}"]
    assert cells["a"][1] == "True"


def test_a_filled_date_has_its_columns_zone_and_type(tmp_path, capsys):
    moments = pd.to_datetime(["2020-01-01 14:00+09:00", None])
    pd.DataFrame({"at": moments, "day": [datetime.date(2020, 1, 1), None]}).to_parquet(
        tmp_path / "p"
    )
    filled = pd.DataFrame(dict.fromkeys(["at", "day"], pd.to_datetime(["2020-01-04"] * 2)))
    write(None, read_table(tmp_path / "p"), filled=filled)
    assert capsys.readouterr().out.splitlines()[2] == "2020-01-04 09:00:00+09:00,2020-01-04"


def test_beside_nulls_only_the_users_own_words_are_gaps(tmp_path):
    pd.DataFrame({"x": ["1", "NA", "3.5", "-", "-999", None]}).to_parquet(tmp_path / "p")
    table = read_table(tmp_path / "p", ReadOptions(missing=["-999"]))
    assert table.gaps("x").nonzero()[0].tolist() == [4, 5]


@pytest.mark.parametrize("content", ['a,b\r1,"x\ry"\r2,z\r', "\n\n1,2.5\n\n3,4.5\n"])
def test_writing_a_file_back_changes_nothing(save, content):
    path = save(content)
    assert write(path, read_table(path)).read_bytes() == content.encode()


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas 2 reads no date after 2262")
def test_a_moment_after_the_last_day_of_a_sheet_stays_text(tmp_path):
    (source := tmp_path / "late.csv").write_text("d\n9999-12-31 24:00:00\n9999-12-31 23:00:00\n")
    path = write(tmp_path / "late.xlsx", read_table(source), {})
    sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0)
    assert sheet.to_python()[1:] == [["9999-12-31 24:00:00"], [datetime.datetime(9999, 12, 31, 23)]]
