"""A column means the same, and comes back the same, whichever library holds it."""

import datetime
import itertools
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from nearkin import InputError, KNNClassifier, KNNImputer
from nearkin.table.adapter import FEW_ROWS
from nearkin.table.schema import Schema

TICKS = [1_700_000_000, 1_600_000_007, 1_650_000_001]
UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
DAYS = [datetime.date(2020, 1, day) for day in (1, 5, 9)]


def times(unit, zone):
    values = pd.Series([tick * UNITS[unit] + 1 for tick in TICKS]).astype(f"M8[{unit}]")
    values = values.dt.tz_localize("UTC").dt.tz_convert(zone)
    return list(values), pa.timestamp(unit, zone), values.dtype


def spans(unit):
    return [pd.Timedelta(n, unit) for n in (100, 301, 907)], pa.duration(unit), f"m8[{unit}]"


# Three values, their Arrow type, and their dtype without Arrow.
KINDS = [
    *(times(unit, zone) for unit in UNITS for zone in (None, "Asia/Tokyo")),
    *map(spans, UNITS),
    (DAYS, pa.date32(), object),
    ([datetime.time(hour) for hour in (1, 2, 3)], pa.time64("us"), object),
    ([Decimal("1.10"), Decimal("2.25"), Decimal("3.00")], pa.decimal128(10, 2), object),
    (
        [Decimal("1" * 35 + ".10"), Decimal("9" * 36 + ".99"), Decimal("0.25")],
        pa.decimal128(38, 2),
        object,
    ),
    ([True, False, True], pa.bool_(), "boolean"),
    *(
        (["b", "a", "b"], text, object)
        for text in (pa.string(), pa.large_string(), pa.string_view())
    ),
    (["b", "a", "b"], pa.dictionary(pa.int8(), pa.string()), "category"),
    (["2020-01-01", "2020-01-05", "2021-01-01"], pa.string(), object),
    (["0.50", "1.5", "2"], pa.string(), "string"),
    ([b"a", b"\xff", b"a"], pa.binary(), object),
    ([1, 5, 127], pa.int8(), "Int8"),
    ([2**60 + 1, 2**60 + 2, 2**60 + 3], pa.int64(), "Int64"),
    ([2**64 - 1, 2**64 - 2, 2**64 - 3], pa.uint64(), "UInt64"),
    ([0.5, 0.25, 3.0], pa.float32(), "Float32"),
]


def tables(values, arrow_type, dtype):
    """The plain frame and its variants, with a gap beside the first value."""
    values, x = [values[0], None, *values[1:]], [0.0, 0, 5, 9]
    table = pa.table({"x": x, "c": pa.array(values, arrow_type)})
    plain = pd.DataFrame({"x": x, "c": pd.Series(values, dtype=dtype)})
    return [plain, table.to_pandas(types_mapper=pd.ArrowDtype), table, pl.from_arrow(table)]


def column(table):
    """Its dtype, and its values with none of their digits lost."""
    if isinstance(table, pa.Table):
        return table["c"].type, table["c"].to_pylist()
    if isinstance(table, pl.DataFrame):
        return table["c"].dtype, table["c"].to_arrow().to_pylist()
    return table["c"].dtype, table["c"].tolist()


def assert_few_are_as_many(schema, table):
    libraries = {pl.DataFrame: pl.concat, pd.DataFrame: pd.concat, pa.Table: pa.concat_tables}
    many = libraries[type(table)]([table] * FEW_ROWS)
    cells = schema.encode(many)
    for few in slice(FEW_ROWS), *(slice(at, at + 1) for at in range(len(table))):
        assert_array_equal(schema.encode(many[few]), cells[few])


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York"])
def test_a_few_rows_of_any_spelling_get_the_cells_that_they_have_among_many(zone):
    days = pd.date_range("2021-03-12", periods=4, tz=zone)
    order = pd.Categorical(["low", "high", "low", "low"], ["low", "mid", "high"], ordered=True)
    known = pd.DataFrame({"d": days, "n": [1.5, 2, 3, 4], "c": list("abba"), "o": order})
    schema = Schema.fit(known)[0]
    edges = pd.to_datetime([2**32 - 1, 2**32 + 1, 2**33 + 1, None], unit="s").as_unit("ns")
    spelled = ["2021-03-14", "2021-03-14 02:30", "2021-11-07T01:30:05", "2021-03-14T10:00+02:00"]
    others = {
        "n": ["1", "2.5", None, "?"],
        "c": ["b", " a", "new", None],
        "o": ["mid", "x", None, "high"],
    }
    for dates in days, days.tz_localize(None), days.date, edges, spelled:
        frame = pd.DataFrame({"extra": [[1]] * 4, **others, "d": dates})
        for table in frame, pl.from_pandas(frame):
            assert_few_are_as_many(schema, table)
    for name, value in ("d", "2021-02-30"), ("d", 5), ("n", "many"), ("n", np.inf):
        with pytest.raises(InputError, match=f"Column '{name}'"):
            schema.encode(known[:1].assign(**{name: value}))


@pytest.mark.parametrize("categorical", [None, ["c"]])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: str(kind[1]))
class TestEveryDtype:
    def test_the_schema_and_cells_are_the_same(self, kind, categorical):
        variants = tables(*kind)
        expected, cells = Schema.fit(variants[0], categorical)
        assert len(np.unique(cells[[0, 2, 3], 1])) == len(set(kind[0])) or not categorical
        for table in variants[1:]:
            schema, own = Schema.fit(table, categorical)
            assert schema == expected or (kind[0] is DAYS and categorical)  # shown with midnight
            for same in own, expected.encode(table), schema.encode(variants[0]):
                assert_array_equal(same, cells)

    def test_a_few_rows_get_the_cells_that_they_have_among_many(self, kind, categorical):
        variants = tables(*kind)
        schema = Schema.fit(variants[0], categorical)[0]
        for table in variants:
            assert_few_are_as_many(schema, table)

    def test_imputation_changes_only_the_gap(self, kind, categorical):
        for known, table in itertools.product(variants := tables(*kind), variants):
            dtype, values = column(table)
            imputer = KNNImputer(1, categorical=categorical).fit(known)
            new_dtype, new = column(imputer.transform(table))
            assert new_dtype == dtype
            gap = new.pop(1)
            assert new == [values[0], *values[2:]]
            if gap != values[0]:  # a mean is a float, with fewer digits than some columns have
                assert not categorical
                cells = Schema.fit({"c": [values[0], gap]})[1]
                assert cells[1] == pytest.approx(cells[0], rel=1e-15, abs=0)


def test_an_arrow_zone_places_dates_that_have_none():
    zoned = tables(*times("s", "Asia/Tokyo"))[1]
    schema, cells = Schema.fit(zoned)
    assert_array_equal(schema.encode(zoned.assign(c=zoned["c"].dt.tz_localize(None))), cells)
    assert str(schema.decode(cells)["c"].tz) == "Asia/Tokyo"


def test_an_arrow_nan_is_a_gap_and_no_level():
    table = pa.table({"c": [1.0, np.nan, None]}).to_pandas(types_mapper=pd.ArrowDtype)
    assert Schema.fit(table, ["c"])[0].columns[0].levels == [1]


@pytest.mark.parametrize(
    ("known", "arrow_type", "expected"),
    [
        ([1.256, 1.256], pa.decimal128(5, 2), Decimal("1.26")),
        (DAYS[:1] * 2, pa.timestamp("s"), datetime.datetime(2020, 1, 1)),
        (["a", "a"], pa.null(), "a"),
        ([2**60 + 1] * 2, pa.dictionary(pa.int8(), pa.int64()), 2**60 + 1),
    ],
)
def test_an_arrow_column_is_filled_from_another_type(known, arrow_type, expected):
    imputer = KNNImputer().fit({"c": known})
    assert imputer.fill(pa.table({"c": pa.nulls(1, arrow_type)}))[0]["c"].to_pylist() == [expected]


@pytest.mark.parametrize("labels", [[2**60 + 1, 2**60 + 2], [2**64 - 1, 2**64 - 2], [True, False]])
def test_labels_keep_every_digit(labels):
    array = pa.array(np.array(labels))
    for y in pd.array(labels), pd.Series(array, dtype=pd.ArrowDtype(array.type)), pl.Series(array):
        assert KNNClassifier(1).fit([[0], [1]], y).predict([[0], [1]]).tolist() == labels


@pytest.mark.parametrize("categorical", [None, ["c"]])
@pytest.mark.parametrize("values", [[[1], [2, 3]], [{"a": 1}, {"a": 2}]])
def test_nested_cells_are_refused_by_name(values, categorical):
    table = pa.table({"c": values})
    for variant in table, table.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(table):
        with pytest.raises(TypeError, match="Column 'c' holds a"):
            Schema.fit(variant, categorical)


def test_a_value_that_python_cannot_hold_is_refused_by_name():
    with pytest.raises(InputError, match="Column 'c', of type date32"):
        Schema.fit(pa.table({"c": pa.array([10**8], pa.date32())}))
