"""Random tables of every Arrow type go through `impute` and `predict`, between all formats.

The oracle opens each file with another library, and asks that every observed cell be the same.
"""

import csv
import datetime
import gzip
import io
import json
import re
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from commands import attempt, nearkin
from python_calamine import CalamineWorkbook

ROWS = 24
WORDS = [
    "plain",
    "a,b",
    'say "hi"',
    "two\nlines",
    "cr\rcr\r\n.",
    "é名",
    " padded ",
    "=1+1",
    "<r>x</r>",
]
WORDS += ["-x", "_x0041_", "tab\t.", "'quoted'"]


def draw(rng, values):
    return [values[at] for at in rng.integers(len(values), size=ROWS)]


def integers(kind):
    limits = np.iinfo(kind.to_pandas_dtype())
    return lambda rng: pa.array(rng.integers(limits.min, limits.max, ROWS, limits.dtype), kind)


def ticks(kind, low, high, step=1):
    width = "int32" if kind.bit_width == 32 else "int64"
    return lambda rng: pa.array(rng.integers(low, high, ROWS) * step, width).cast(kind)


def drawn(values, kind=None):
    return lambda rng: pa.array(draw(rng, values), kind)


def decimals(kind):
    def make(rng):
        digits = ["".join(map(str, rng.integers(1, 10, kind.precision))) for _ in range(ROWS)]
        return pa.array([Decimal(f"{text}e-{kind.scale}") for text in digits], kind)

    return make


MAKERS = {
    "null": lambda rng: pa.nulls(ROWS),
    "bool": drawn([True, False]),
    **{
        f"{sign}int{bits}": integers(getattr(pa, f"{sign}int{bits}")())
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
    **{
        f"float{b}": lambda rng, b=b: pa.array(rng.normal(size=ROWS).astype(f"float{b}"))
        for b in (16, 32)
    },
    "float64": lambda rng: pa.array(rng.normal(size=ROWS) * 10.0 ** rng.integers(-30, 30, ROWS)),
    "money": decimals(pa.decimal128(9, 2)),
    "decimal": decimals(pa.decimal128(30, 12)),
    "whole_decimal": decimals(pa.decimal128(19, 0)),
    "decimal256": decimals(pa.decimal256(50, 5)),
    "date32": ticks(pa.date32(), -40_000, 40_000),
    "date64": ticks(pa.date64(), 0, 40_000, 86_400_000),
    "ms": ticks(pa.timestamp("ms"), -(10**12), 10**12),
    "us": ticks(pa.timestamp("us"), 0, 10**15),
    "ns": ticks(pa.timestamp("ns"), 0, 10**18),
    "zoned": ticks(pa.timestamp("us", "Asia/Kolkata"), 0, 10**9, 10**6),
    "time32": ticks(pa.time32("ms"), 0, 86_400_000),
    "time64": ticks(pa.time64("ns"), 0, 86_400 * 10**9),
    "seconds": ticks(pa.duration("s"), -(10**7), 10**7),
    "nanoseconds": ticks(pa.duration("ns"), 0, 10**15),
    "string": drawn(WORDS),
    "large_string": drawn(["NA", "EU", "AS"], pa.large_string()),
    "string_view": drawn(WORDS[:4], pa.string_view()),
    "number_text": drawn(["0.50", "1.250", "7.0"]),
    "code_text": drawn(["007", "012", "100"]),
    "dictionary": lambda rng: pa.array(draw(rng, WORDS[:3])).dictionary_encode(),
    "binary": drawn([b"\xff\0", b"a", b""]),
    "fixed_binary": drawn([b"ab", b"\0\1"], pa.binary(2)),
    "uuid": drawn([uuid.UUID(int=n).bytes for n in (1, 2**100)], pa.uuid()),
    "list": drawn([[1, 2], [], [2**62 + 1, None]]),
    "large_list": drawn([["a", "b,"], ["é"]], pa.large_list(pa.string())),
    "fixed_list": drawn([[0.5, 1.5], [2.5, 0.1]], pa.list_(pa.float64(), 2)),
    "struct": drawn([{"a": 1, "b": "x"}, {"a": None, "b": "y"}]),
    "map": drawn([[("k", 1)], [("k", 2), ("l", 3)]], pa.map_(pa.string(), pa.int64())),
}
BYTES = {"binary", "fixed_binary"}
FORMATS = ["csv", "tsv.gz", "xlsx", "parquet", "jsonl"]


def random_table(rng, names):
    columns = {"x": pa.array(rng.normal(size=ROWS).round(2) + 10)}
    for name in names:
        array, gap = MAKERS[name](rng), int(rng.integers(1, ROWS - 1))
        columns[name] = pa.chunked_array([array[:gap], pa.nulls(1, array.type), array[gap + 1 :]])
    return pa.table(columns)


def cells_of(column):
    if column.type == pa.time64("ns"):
        return column.cast("string").to_pylist()
    return column.to_pylist()


def save(table, path):
    """As another program would: each cell in the format's nearest type, or else as text."""
    if path.suffix == ".parquet":
        return pq.write_table(table, path)
    rows = list(zip(*map(cells_of, table.columns), strict=True))
    if path.suffix == ".jsonl":
        records = (dict(zip(table.column_names, row, strict=True)) for row in rows)
        return path.write_text("".join(json.dumps(r, default=str) + "\n" for r in records))
    if path.suffix == ".xlsx":
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
            sheet = book.add_worksheet()
            for i, row in enumerate([table.column_names, *rows]):
                for j, cell in enumerate(row):
                    is_day = type(cell) is datetime.date and cell.year > 1900
                    if (
                        is_day
                        or isinstance(cell, float)
                        or (isinstance(cell, int) and abs(cell) < 1e15)
                    ):
                        sheet.write(i, j, cell)
                    elif cell is not None:
                        sheet.write_string(i, j, str(cell).replace("<r>", "<s>"))
        return None
    with (gzip.open if path.suffix == ".gz" else open)(
        path, "wt", newline="", encoding="utf-8"
    ) as file:
        csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t").writerows(
            [table.column_names, *rows]
        )


def load(path):
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        return {name: cells_of(table[name]) for name in table.column_names}
    if path.suffix == ".jsonl":
        records = list(map(json.loads, path.read_text().splitlines()))
        return {name: [record[name] for record in records] for name in records[0]}
    if path.suffix == ".xlsx":
        rows = (
            CalamineWorkbook.from_path(path)
            .get_sheet_by_index(0, load_merged_cells=False)
            .to_python()
        )
    else:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        text = io.StringIO(data.decode(), newline="")
        rows = list(csv.reader(text, delimiter="," if path.suffix == ".csv" else "\t"))
    return {
        name: [cell if cell != "" else None for cell in cells]
        for name, *cells in zip(*rows, strict=True)
    }


def is_same(before, after, name):
    """Whether a cell says what it said, in whichever type each of the two formats has for it."""
    if type(before) is type(after):
        return after == before or (
            isinstance(before, str) and before[0] in "=-" and after == "'" + before
        )
    text, value = (before, after) if isinstance(before, str) else (after, before)
    if isinstance(value, bool):
        return str(text).lower() == str(value).lower()
    if isinstance(value, float | int | Decimal):
        if name in ("float16", "float32"):
            return np.dtype(name).type(float(text)) == np.dtype(name).type(value)
        return Decimal(str(text)) == Decimal(str(value))
    if isinstance(value, datetime.date):
        return pd.Timestamp(text) == pd.Timestamp(value)
    if isinstance(value, datetime.timedelta):
        return pd.Timedelta(text.removeprefix("'") if isinstance(text, str) else text) == value
    if isinstance(value, list | dict):
        return json.loads(text) == json.loads(json.dumps(value))
    return text == str(value)


@pytest.mark.parametrize("command", ["impute", "predict"])
@pytest.mark.parametrize("written", FORMATS[:-1])
@pytest.mark.parametrize("read", FORMATS)
def test_observed_cells_pass_through(read, written, command):
    rng = np.random.default_rng([FORMATS.index(read), FORMATS.index(written), len(command)])
    names = [name for name in MAKERS if name not in BYTES or read == written == "parquet"]
    table = random_table(rng, rng.permutation(names).tolist())
    source, output = Path(f"in.{read}"), Path(f"out.{written}")
    save(table, source)
    if command == "predict":
        Path("t.csv").write_text("x,y\n1.5,a\n2.5,b\n3.5,a\n")
        nearkin("fit t.csv -t y -k 1")
    nearkin(f"{'impute -k 2' if command == 'impute' else 'predict t.nkn'} {source} -o {output}")
    before, after = load(source), load(output)
    assert list(after) == [*before, *["prediction"] * (command == "predict")]
    for name, cells in before.items():
        for old, new in zip(cells, after[name], strict=True):
            if old is not None:
                assert is_same(old, new, name), (name, old, new)
            elif command == "predict":
                assert new is None, name
    if command == "impute":
        for name in (
            "bool",
            "int8",
            "int64",
            "float64",
            "money",
            "ns",
            "large_string",
            "code_text",
        ):
            assert None not in after[name], name
    if read == written == "parquet":
        assert pq.read_schema(output).types[: len(before)] == pq.read_schema(source).types


@pytest.mark.parametrize("written", ["csv", "xlsx"])
@pytest.mark.parametrize("name", sorted(BYTES))
def test_bytes_are_refused_by_name_where_they_cannot_be_held(rng, name, written):
    save(random_table(rng, [name]), Path("in.parquet"))
    outcome = attempt(f"impute in.parquet -k 2 -o out.{written}")
    assert outcome.status == 2
    assert re.search(f"Column '{name}' holds bytes", outcome.err)
    assert not Path(f"out.{written}").exists()


def test_only_the_nulls_of_a_parquet_file_change(rng):
    names = ["int64", "ns", "decimal", "number_text", "binary", "seconds", "list", "dictionary"]
    table = random_table(rng, names).append_column(" Odd  name", pa.array(["", "NA", "x"] * 8))
    table = table.cast(table.schema.set(0, pa.field("x", "float64", False, {"unit": "m"})))
    pq.write_table(table.replace_schema_metadata({"owner": "us"}), "p.parquet")
    before = pq.read_table("p.parquet")
    nearkin("impute p.parquet -o p.parquet")
    after = pq.read_table("p.parquet")
    assert after.schema.equals(before.schema, check_metadata=True)
    for old, new in zip(before.columns, after.columns, strict=True):
        assert new.null_count == 0
        assert new.filter(old.is_valid()).to_pylist() == old.drop_null().to_pylist()


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 11), pd.Index(list("abcdef"), name="key")])
def test_a_pandas_index_stays(index):
    frame = pd.DataFrame({"a": [1.5, None, 3, 4, 5, 6], "b": [1.5, 2, 3, 4, 5, 7]}, index)
    frame.to_parquet("p.parquet")
    nearkin("impute p.parquet -o p.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet").mask(frame.isna()), frame)
