"""Where ids come from, and that they keep their type and spelling."""

import datetime
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin import AutoKNNRegressor, KNNRegressor
from nearkin.utils.errors import InputError

ROWS = 12
X = pd.DataFrame({"a": np.arange(ROWS) * 1.5, "b": list("xyz") * 4})
Y = np.arange(ROWS) ** 2.0
DAYS = pd.date_range("2024-03-25", periods=ROWS)
INDEXES = {
    "padded": pd.Index([f"{i:03}" for i in range(ROWS)]),
    "long": pd.Index([9_000_000_000_000_000_001 + i for i in range(ROWS)]),
    "unsigned": pd.Index([2**64 - 1 - i for i in range(ROWS)]),
    "huge": pd.Index([10**30 + i for i in range(ROWS)]),
    "sliced": pd.RangeIndex(5, 5 + ROWS),
    "nullable": pd.Index(range(ROWS, 0, -1), dtype="Int64"),
    "floats": pd.Index(np.arange(ROWS) / 2),
    "moments": DAYS,
    "zoned": DAYS.tz_localize("Europe/Oslo"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=5.5))),
    "small": pd.Index(range(ROWS, 0, -1), dtype="int8"),
    "days": pd.Index([datetime.date(2024, 1, 1 + i) for i in range(ROWS)]),
    "durations": DAYS - DAYS[0],
    "pairs": pd.MultiIndex.from_arrays([list("pq") * 6, DAYS]),
    "mixed": pd.Index([*range(6), *"abcdef"]),
    "categories": pd.CategoricalIndex(list("abcdefghijkl")),
}
SAVED_AS_TEXT = {
    "periods": DAYS.to_period("D"),
    "intervals": pd.interval_range(0, ROWS),
    "uuids": pd.Index([uuid.UUID(int=i) for i in range(ROWS)]),
}


@pytest.mark.parametrize("name", INDEXES | SAVED_AS_TEXT)
def test_a_unique_index_gives_the_ids(name, tmp_path):
    index = (INDEXES | SAVED_AS_TEXT)[name]
    frame = X.set_axis(index)
    model = KNNRegressor(1).fit(frame.iloc[:8], Y[:8]).partial_fit(frame.iloc[8:], Y[8:])
    assert list(model.ids_) == list(index)
    assert model.explain(X)["id"].tolist() == list(index)
    model.save(tmp_path / "m.nkn")
    loaded = nearkin.load(tmp_path / "m.nkn")
    assert list(loaded.ids_) == list(index if name in INDEXES else map(str, index))
    for each in model, loaded:
        each.remove(index[3]).remove(index[[0, 10]])
        assert_array_equal(each.model_.training.targets, np.delete(Y, [0, 3, 10]))


@pytest.mark.parametrize("index", [[7] * ROWS, [np.nan, *range(1, ROWS)], None])
def test_other_rows_are_numbered_as_they_arrive(index):
    frame = X if index is None else X.set_axis(index)
    model = KNNRegressor(1).fit(frame, Y).partial_fit(frame, Y)
    assert_array_equal(model.ids_, np.arange(2 * ROWS))
    assert model.remove([22, 23]).partial_fit(X[:1], Y[:1]).ids_[-1] == 24


def test_an_index_that_repeats_known_ids_gives_way_to_numbers():
    model = KNNRegressor(1).fit(X.iloc[[9, 2]], Y[:2]).partial_fit(X.iloc[[2, 4]], Y[:2])
    assert model.ids_.tolist() == [9, 2, 10, 11]
    named = X.set_axis(INDEXES["padded"])
    model.fit(named.iloc[:2], Y[:2])
    with pytest.warns(UserWarning, match="repeats ids.*001"):
        model.partial_fit(named.iloc[1:3], Y[:2])
    assert model.ids_.tolist() == ["000", "001", 2, 3]


@pytest.mark.parametrize("estimator", [KNNRegressor, AutoKNNRegressor])
@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, np.array])
def test_an_id_column_is_no_feature(estimator, container):
    ids = INDEXES["long"].tolist()
    columns = {"a": X["a"].tolist(), "key": ids, "b": X["b"].tolist()}
    if container is np.array:
        table, bare, name = pd.DataFrame(columns).to_numpy(), X.to_numpy(), 1
    else:
        table, bare, name = container(columns), X, "key"
    model = estimator(id_column=name, categorical=[2]).fit(table, Y)
    expected = estimator().fit(bare, Y).predict(bare)
    assert_array_equal(model.predict(table), expected)
    assert_array_equal(model.predict(bare), expected)
    lines = model.explain(table)
    assert lines["id"].isna().tolist() == (lines["row"] < 0).tolist()
    assert lines["id"].dropna().tolist() == [ids[row] for row in lines["row"] if row >= 0]


def test_an_input_column_named_id_is_renamed():
    frame = X.rename(columns={"a": "id"})
    lines = KNNRegressor(1).fit(frame, Y).explain(frame)
    assert lines["id"].tolist() == list(range(ROWS))
    assert_array_equal(lines["id_"], X["a"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["c", "c"], "repeats 'c'"),
        (["c", None], "missing in row 1"),
        ([" ", "c"], "missing in row 0"),
        (["c", "a"], "already has.*'a'"),
        ([8, 7], "already has.*'7'"),
        (None, "lacks the id column"),
    ],
)
def test_a_bad_id_adds_nothing(keys, message):
    model = KNNRegressor(1, id_column="key").fit(X[:2].assign(key=["a", "7"]), Y[:2])
    with pytest.raises(InputError, match=message):
        model.partial_fit(X[2:4].assign(key=keys) if keys else X[2:4], Y[2:4])
    assert model.ids_.tolist() == ["a", "7"]
    assert model.n_samples_fit_ == 2


@pytest.mark.parametrize("name", SAVED_AS_TEXT)
def test_ids_saved_as_text_are_found_among_later_ones(name, tmp_path):
    keys = SAVED_AS_TEXT[name]
    frame = X.assign(key=keys)
    KNNRegressor(1, id_column="key").fit(frame[:8], Y[:8]).save(tmp_path / "m.nkn")
    model = nearkin.load(tmp_path / "m.nkn").partial_fit(frame[8:], Y[8:])
    with pytest.raises(InputError, match="already has"):
        model.partial_fit(frame[:1], Y[:1])
    assert_array_equal(model.remove(keys[[0, 11]]).model_.training.targets, Y[1:11])
