"""A table saved in another way reads as the clean one does."""

import bz2
import csv
import gzip
import io
import lzma
import random

import pandas as pd
import pytest

from nearkin.files.tables import Expected, read_chunks, read_table
from nearkin.utils.errors import InputError

HEADER = ["size", "price", "town", "sold"]
ROWS = [
    [str(20 + i * 7 % 31), f"{i * 13 % 17}.25", ["Oslo", "New York", "Rio"][i % 3], "yn"[i % 2]]
    for i in range(120)
]


def text(rows, separator=",", **settings):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n", **settings).writerows(rows)
    return out.getvalue()


def values(table):
    frame = table.frame.astype(object)
    return frame.where(frame.notna(), None).to_numpy().tolist()


CLEAN, BODY = text([HEADER, *ROWS]), text(ROWS)
TOP, BOTTOM = text([HEADER, *ROWS[:60]]), text(ROWS[60:])
TRUTH = [[int(size), float(price), town, sold] for size, price, town, sold in ROWS]
SAVED = {
    "clean": CLEAN,
    "tabs": text([HEADER, *ROWS], "\t"),
    "pipes": text([HEADER, *ROWS], "|"),
    "spaces": text([HEADER, *ROWS], " ").replace(".25 ", ".25  \t"),
    "decimal commas": text([HEADER, *ROWS], ";").replace(".", ","),
    "quoted decimal commas": text([[c.replace(".", ",") for c in r] for r in [HEADER, *ROWS]]),
    "all quoted": text([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "single quotes": text([HEADER, *ROWS], quoting=csv.QUOTE_ALL, quotechar="'"),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": text([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace(",", ", "),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Sales in 2024\n\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2024-01-31\nRows,120\n\n" + CLEAN,
    "comments": "# made by a tool, version 2\n# more\n" + CLEAN,
    "comment as wide as the table": "# one, two, three, four\n" + CLEAN,
    "title as wide as the table": "Sales of 2024, all towns, by size, in euros\n" + CLEAN,
    "survey": text([HEADER, ["How big?", "How dear?", "town", "sold"], list("abcd"), *ROWS]),
    "separator line": "sep=;\n" + text([HEADER, *ROWS], ";"),
    "group names": "House,,Sale,\n" + CLEAN,
    "units": text([HEADER, ["m2", "EUR", "", ""], *ROWS]),
    "empty rows": TOP + "\n  \n,,,\n" + BOTTOM + ",,,\n\n",
    "repeated header": TOP + text([HEADER]) + BOTTOM,
    "second title": TOP + ",,,\nSecond half,,,\n" + text([HEADER]) + BOTTOM,
    "footer": CLEAN + "\nSource: the land registry, May 2024\n",
    "totals": CLEAN + "Total,990,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": text([HEADER]) + BODY.replace("\n", ",\n"),
}


@pytest.mark.parametrize("cut_finely", [False, True])
@pytest.mark.parametrize("way", SAVED)
def test_reads_as_the_clean_file(read, request, way, cut_finely):
    if cut_finely:
        request.getfixturevalue("small_blocks")
    table = read(SAVED[way])
    assert list(table.frame) == HEADER
    assert values(table) == TRUTH


def test_skipped_lines_are_noted_and_rows_keep_their_line_numbers(read):
    table = read('Title\na,b,c\n1,2,"x\ny"\n\n3,4,z\n5,6,z\nSource: us\n')
    assert table.lines.tolist() == [3, 6, 7]
    assert "line 1, 'Title'" in table.notes[0]
    assert "line 8, 'Source: us'" in table.notes[1]


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        (BODY, "1 2 3 4", 120),
        ("A title\n" + BODY, "1 2 3 4", 120),
        ("?,?,Oslo,y\n" + BODY, "1 2 3 4", 121),
        ("1 2 3\n2 3 1\n3 1 2\n1 2 2\n2 2 3\n", "1 2 3", 5),
        ("0,1,2\n.5,.1,3\n.2,.7,4\n", "0 1 2", 2),
        ("land,1990,2000\nPeru,5,6\nChad,7,8\n", "land 1990 2000", 2),
        ("colour,shape\n" + "red,round\nblue,flat\n" * 4, "colour shape", 8),
        ("red,round\nblue,flat\n" * 4, "1 2", 8),
        ("x\n1\n2.5\n", "x", 2),
        ("town\nNew York\nOslo\nRio\nOslo\n", "town", 4),
        ("a,a,,a_2\n1,2,3,4\n", "a a_3 3 a_2", 1),
        ('"x" "y"\n"1" 5 6\n"2" 7 8\n"3" 5 5\n', "1 x y", 3),
        ("name,a,b\nx,1,2\ny,3,4\nz,,\n", "name a b", 3),
        ("a,b,c\n1,,\n,,3\n4,5,6\n7,,\n", "a b c", 4),
    ],
)
def test_finds_the_header(read, content, names, rows):
    table = read(content)
    assert (list(table.frame), len(table)) == (names.split(), rows)


def test_flags_overrule_the_guess(read):
    assert list(read("5,7\n1,2\n", header=True).frame) == ["5", "7"]
    assert len(read("a,b\nc,d\n", header=False)) == 2
    assert list(read("p,q\nr,s\na,b\n1,2\n", skip_lines=2).frame) == ["a", "b"]
    assert list(read("a:b\n1:2\n", separator=":").frame) == ["a", "b"]


@pytest.mark.parametrize("cut_finely", [False, True])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2,Oslo,y,5\n", "line 62: the row has 5 cells"),
        ("1,Oslo,y\n", "line 62: the row has 3 cells"),
        ('1,2,"Oslo,y\n', "line 62: a quote"),
        ('1,2,"Oslo,y\n3,4,"Rio,n\n', "line 62: a quote"),
        ("1,about 2,Oslo,y\n", "line 62, column 'price': 'about 2' is not a number.*--missing"),
        ("1,inf,Oslo,y\n", "line 62, column 'price': 'inf'"),
    ],
)
def test_a_faulty_row_is_named(read, request, line, message, cut_finely):
    if cut_finely:
        request.getfixturevalue("small_blocks")
    with pytest.raises(InputError, match=message):
        read(TOP + line + BOTTOM)


def test_a_long_row_is_refused_wherever_the_file_is_cut(read, small_blocks):
    for at in range(30, 70):
        with pytest.raises(InputError, match=f"line {at + 2}:"):
            read(text([HEADER, *ROWS[:at], [*ROWS[at], "9"], *ROWS[at:]]))


@pytest.mark.parametrize("seed", range(20))
def test_awkward_cells_come_back_as_the_csv_module_wrote_them(read, small_blocks, seed):
    rng = random.Random(seed)
    words = ["a,b", 'say "hi"', "two\nlines", "semi;colon", "café", "", " padded ", "it's", "=1+1"]
    rows = [[str(rng.randrange(99)), rng.choice(words), str(rng.random())] for _ in range(200)]
    table = read(text([["a", "b", "c"], *rows], rng.choice(",;\t")))
    assert table.cells.to_numpy().tolist() == rows
    assert table.frame["c"].tolist() == pytest.approx([float(row[2]) for row in rows], rel=1e-14)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n\n", "is empty"),
        (b"a,b\n", "no rows"),
        (random.Random(0).randbytes(4001), "not text"),
        (gzip.compress(CLEAN.encode())[:-30], "truncated gzip"),
        (b"PK\x03\x04 and no more", "not a workbook"),
        (b"PAR1 and no more", "damaged Parquet"),
        (b"<!DOCTYPE html><table>", "HTML"),
        (b"$FL2@(#) IBM SPSS STATISTICS" + bytes(200), "SPSS"),
        (b"ARROW1\0\0" + bytes(200), "Feather"),
        (b"SQLite format 3\0" + bytes(200), "SQLite"),
        (gzip.compress(b"X\n\0\0\0\3"), "R data"),
        (b'{"a": {"0": 1}, "b": {"0": 2}}', "list of records"),
        (b'{"a": 1}\n{"a": 2}\n{"a": }\n', "line 3"),
        (b"1 1:2 3:4\n1 3:1 2:1\n", "as LIBSVM"),
        (b"1 1:2 3000000:4\n", "the limit is"),
        (b"<stata_dta><header>", "as Stata"),
        (b"1," * 100_001 + b"1\n", "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_a_table_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_only_local_files_are_read(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        read_table(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "absent.csv")
    (tmp_path / "data.csv").write_text(CLEAN)
    with pytest.raises(InputError, match="Only local files"):
        read_table((tmp_path / "data.csv").as_uri())


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert values(read_table("-")) == TRUTH


def test_encodings(read):
    content = "город;цена\n" + "Москва;1\nНижний Новгород;2\nСанкт-Петербург;3\n" * 9
    pd.testing.assert_frame_equal(read(content.encode("cp1251")).frame, read(content).frame)
    assert list(read("é,b\n1,2\n".encode("cp437"), encoding="cp437").frame) == ["é", "b"]
    with pytest.raises(InputError, match="--encoding"):
        read(content.encode("cp1251"), encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Exported,2024\n\nx,y\n" + "1.5,2\n" * 9, "x y"),
        ("Sales, north, 2024, draft, v2\nx,y,z\n" + "1.5,2,a\n" * 9, "x y z"),
        ("Measurements taken in spring\n\nx y z\n" + "1.5 2 a\n" * 9, "x y z"),
        ("# x y z\n" + "1.5 2 3\n" * 9, "x y z"),
        ("tags\tn\n" + "1,2,3\t4\n" * 9, "tags n"),
        ("kind,400.5,401,402\n" + "a,.1,.2,.3\n" * 9, "kind 400.5 401 402"),
        ("5m,10m\n" + "1,2\n" * 9, "5m 10m"),
        ("x,y\n-,-\n" + "1,2\n" * 9, "x y"),
        ("k,x,y\n" + "a,1,2\n" * 9 + "\nAverage,1,2\n(9 rows)\n", "k x y"),
        ("x,y,text\n" + '1,2,"a, b, c\nd, e, f"\n' * 9, "x y text"),
    ],
)
def test_nine_rows_among_distractions(read, content, names):
    table = read(content)
    assert (list(table.frame), len(table)) == (names.split(), 9)


@pytest.mark.parametrize("last", ["a,b", "a,b,c,4"])
def test_a_faulty_last_row_is_no_footer(read, last):
    with pytest.raises(InputError, match="line 11: the row has"):
        read("k,c,x\n" + "a,b,1\n" * 9 + last)


def test_one_column_of_decimal_commas_is_not_two(read):
    assert values(read("unit price\n1,5\n2,25\n?\n1.003,5\n")) == [[1.5], [2.25], [None], [1003.5]]
    expected = Expected({"x": "number"}, conventions={"columns": ["x", "y"], "decimal": ","})
    assert values(read("x\n0,5\n", expected=expected)) == [[0.5]]
    assert values(read("0,5\n1,5\n", expected=expected)) == [[0.5], [1.5]]
    assert values(read("7,5\n3,4\n")) == [[7, 5], [3, 4]]


def test_a_row_with_only_a_usual_label_is_no_title_or_footer(read):
    body = text([row[2:3] + row[:2] for row in ROWS])
    assert len(read("town,size,price\n" + body + "\nRio,,\n")) == len(ROWS) + 1
    assert len(read("Rio,,\n" + body)) == len(ROWS) + 1


def test_stray_words_in_the_first_row_are_not_units(read):
    with pytest.raises(InputError, match="line 2, column 'size': 'unknown'"):
        read(text([HEADER, ["unknown", "unknown", "Rio", "y"], *ROWS]))


def test_debits_and_gaps_as_banks_and_statistics_offices_write_them(read):
    table = read("sum;rate;mark\n1.204,50-;: ;2-\n3,25;1,5 ;1-\n7,00-;2,5 ;2+\n")
    assert values(table) == [[-1204.5, None, "2-"], [3.25, 1.5, "1-"], [-7, 2.5, "2+"]]


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        (["été", "été", "naïve"], "utf-8"),
        (["São Paulo", "não", "ação"], "utf-8"),
        (["été", "été", "naïve"], "cp1252"),
        (["niño", "sí", "España"], "cp1252"),
        (["да", "нет", "Тверь"], "cp1251"),
    ],
)
@pytest.mark.parametrize("rows", [3, 30])
def test_short_accented_labels_keep_their_letters(read, labels, encoding, rows):
    truth = [[i + 0.5, labels[i % 3]] for i in range(rows)]
    assert values(read(text([["x", "y"], *truth], "\t").encode(encoding))) == truth


def test_decimal_commas_do_not_pass_for_the_separator_without_a_header(read):
    assert values(read("6,75;a;b;1,5\n" * 4)) == [[6.75, "a", "b", 1.5]] * 4


def test_a_title_of_two_words_is_not_the_header_of_two_columns(read):
    assert list(read("Sales report\nsize\tunit price\n" + "1.5\t2\n" * 9).frame) == [
        "size",
        "unit price",
    ]


@pytest.mark.parametrize(("encoding", "label"), [("cp1252", "été"), ("cp1251", "да")])
def test_one_row_follows_the_encoding_of_the_training_file(read, encoding, label):
    content = f"x,y\n1.5,{label}\n".encode(encoding)
    conventions = read(content, encoding=encoding).conventions
    expected = Expected({"x": "number", "y": "category"}, conventions=conventions)
    assert values(read(content, expected=expected)) == [[1.5, label]]


@pytest.mark.parametrize("packer", [bz2, lzma])
def test_another_compression_is_named(read, packer):
    with pytest.raises(InputError, match="Unpack it"):
        read(packer.compress(CLEAN.encode()))


@pytest.mark.parametrize(
    ("last", "rows"),
    [("Total,15", 4), ("Total,14", 4), ("Total,42", 3), ("TOTAL:,42.1", 3), ("Total,43", 4)],
)
def test_a_total_is_dropped_only_if_its_numbers_are_the_totals(read, last, rows):
    table = read(f"brand,price\nShell,13\nEsso,15\nBP,14\n{last}\n")
    assert len(table) == len(table.frame["brand"].cat.categories) == rows


@pytest.mark.parametrize(("total", "rows"), [("$1200", 400), ("$1300", 401)])
def test_a_total_covers_every_chunk(save, small_blocks, total, rows):
    path = save("k,x,y\n" + "a,$3,1.5\n" * 400 + f"Total,{total},1.5\n")
    expected = Expected({"x": "number", "y": "number"}, conventions={"unit": {"x": ["$", ""]}})
    assert sum(map(len, read_chunks(path, expected=expected, rows=30))) == rows


@pytest.mark.parametrize("cut_finely", [False, True])
def test_nul_bytes_are_padding_only_at_the_end(read, request, cut_finely):
    if cut_finely:
        request.getfixturevalue("small_blocks")
    assert values(read(CLEAN + "\0" * 500)) == TRUTH
    with pytest.raises(InputError, match="line 61 holds NUL"):
        read(TOP[:-5] + "\0" * 30 + BOTTOM[8:])
    with pytest.raises(InputError, match="line 121 holds NUL"):
        read(CLEAN[:-3] + "\0" * 30)


@pytest.mark.parametrize(
    "names",
    [[1880, 1881, 1882], [1750, 1800], [2150, 2100, 2050], [1895, 1900, 1902], [18, 19, 20, 21]],
)
def test_a_header_of_years_or_ages(read, names):
    rows = [
        [f"land {i}", *(300 + (i * 37 + j * j * 91) % 600 for j, _ in enumerate(names))]
        for i in range(9)
    ]
    assert list(read(text([["country", *names], *rows])).frame) == ["country", *map(str, names)]
    assert len(read(text(rows))) == 9


@pytest.mark.parametrize("labels", ["abcdef", "aabbab", "ab", ["2024-01-31", "2024-02-01"]])
@pytest.mark.parametrize("separator", ", \t")
def test_a_header_that_omits_the_first_name(read, labels, separator):
    rows = [[label, at + 0.5, at * 3] for at, label in enumerate(labels)]
    table = read(text([["x", "y"], *rows], separator))
    assert list(table.frame) == ["1", "x", "y"]
    assert table.frame[["x", "y"]].to_numpy().tolist() == [row[1:] for row in rows]


@pytest.mark.parametrize("stray_at", [0, 3, 77, 199])
@pytest.mark.parametrize("cell", ["two\nlines", "ends in,\n", '\n"quoted"\n', "a\rb", "a\r\nb"])
def test_a_stray_quote_among_cells_of_several_lines(read, small_blocks, stray_at, cell):
    cells = ['5" disk' if i == stray_at else cell for i in range(200)]
    content = text([["x", "note", "y"], *([i, c, 1.5] for i, c in enumerate(cells))])
    content = content.replace('"5"" disk"', '5" disk').replace(",a\rb,", ',"a\rb",')
    assert read(content).cells["note"].tolist() == cells


def test_a_very_long_cell_is_read_and_the_csv_module_is_left_alone(read):
    assert csv.field_size_limit() == 131_072
    cell = "line\n" * 300_000
    assert read(text([["x", "note"], [1, "a"], [2, cell], [3, "b"]])).cells["note"][1] == cell


@pytest.mark.parametrize("roles", ["\t\tclass\t", "\t\tclass\tmeta", "\t\t\t"])
def test_the_lines_of_types_and_roles_in_an_orange_file(read, roles):
    table = read(f"x\tcode\tkind\tname\nc\td\tlow high\tstring\n{roles}\n" + "1.5\t2\tlow\ta\n" * 3)
    assert values(table) == [[1.5, "2", "low", "a"]] * 3
    assert (table.column("name").kind == "ignored") == ("meta" in roles)


@pytest.mark.parametrize("flags", ["0000", "0101"])
def test_a_column_of_flags_does_not_make_a_row_a_total(read, flags):
    rows = zip(["Shell", "Esso", "BP", "Total"], [10, 20, 50, 15], flags, strict=True)
    assert len(read(text([["brand", "price", "open"], *rows]))) == 4


@pytest.mark.parametrize("content", ["PAR1,PAR2\n1,2\n3,4\n5,6\n", "a\tb\nc\ts\nc\tw\nc\ts\n"])
def test_text_that_starts_like_another_format(read, content):
    assert read(content).frame.shape == (3, 2)


@pytest.mark.parametrize(
    ("first", "rows"),
    [
        ("Al,10,20,30", 4),
        ("id,1,2,3", 3),
        ("land,2020-01,2020-02,2020-03", 3),
        ("k,1/22/20,1/23/20,1/24/20", 3),
    ],
)
def test_a_first_row_of_numbers_or_dates(read, first, rows):
    assert len(read(first + "\nBo,14,51,6\nCy,7,8,19\nDi,30,3,1\n")) == rows


@pytest.mark.parametrize("name", ["text", "review text"])
@pytest.mark.parametrize("line", ["a very {} film", "{} Main Street 12", "so {}"])
def test_texts_of_equally_many_words_are_one_column(read, name, line):
    texts = [line.format(word) for word in ("good", "bad", "long", "dull")]
    table = read("\n".join([name, *texts]))
    is_split = len(name.split()) == len(line.split())
    assert list(table.frame) == (name.split() if is_split else [name])
    assert len(table) == 4
    table = read("\n".join([name, *texts]), expected=Expected({name: "text"}))
    assert values(table) == [[text] for text in texts]


@pytest.mark.parametrize(
    ("top", "row", "width"),
    [("Results\n", "1.5 2 a", 3), ("Results\nk c x\n", "a b 1.5", 3), ("c x\n", "r{} a 1.5", 3)],
)
def test_spaces_still_separate_under_a_short_first_line(read, top, row, width):
    assert read(top + "\n".join(map(row.format, range(9)))).frame.shape == (9, width)


def test_one_column_with_spaces_between_thousands(read):
    assert values(read("n\n1 200\n3 400\n5 600\n")) == [[1200], [3400], [5600]]
    assert values(read("k n\n1 200\n3 400\n5 600\n")) == [[1, 200], [3, 400], [5, 600]]
