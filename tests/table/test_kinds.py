"""A frame's columns get their kinds by the rules of files, and keep their meaning in new rows."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import AutoKNNRegressor, KNNClassifier, KNNImputer, KNNRegressor
from nearkin.table.adapter import TableAdapter
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CONTAINERS = {
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "array": lambda columns: np.array(list(columns.values()), object).T,
}


@pytest.fixture(params=CONTAINERS)
def table(request):
    return CONTAINERS[request.param]


def phrases(count, words, letters="abcdefghijklmnop", space=" "):
    """Distinct phrases of made-up words."""
    rng, found = np.random.default_rng(0), {}
    while len(found) < count:
        parts = ("".join(rng.choice(list(letters), rng.integers(3, 8))) for _ in range(words))
        found[space.join(parts)] = None
    return list(found)


def seconds(*moments):
    return [datetime.datetime.fromisoformat(moment).timestamp() for moment in moments]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", phrases(4, 5), "text"),
        ("x", phrases(4, 4), "category"),
        ("x", phrases(13, 5) * 9, "text"),
        ("x", phrases(12, 5) * 9, "category"),
        ("x", phrases(31, 3) * 9, "text"),
        ("x", phrases(30, 3) * 9, "category"),
        ("x", phrases(40, 2) * 4, "text"),
        ("x", phrases(40, 2) * 5, "category"),
        ("job title", phrases(20, 2) * 9, "text"),
        ("x", phrases(1001, 2) * 6, "text"),
        ("x", phrases(1000, 2) * 6, "category"),
        ("x", phrases(10, 1), "text"),
        ("x", phrases(9, 1), "category"),
        ("city", phrases(200, 1) * 2, "category"),
        ("x", phrases(40, 3, "абвгдежз") * 9, "text"),
        ("x", phrases(40, 3, "कखगघािी") * 9, "text"),
        ("x", phrases(40, 2, "山川日月水火のは", "") * 9, "text"),
        ("x", ["東京", "大阪", "京都"] * 9, "category"),
        ("x", [f"SW{n} {n % 9}AA" for n in range(200)] * 2, "category"),
        ("x", [f"Store {n}" for n in range(200)] * 2, "category"),
        ("x", [str(90_000 + n) for n in range(200)] * 2, "category"),
        ("x", [str(n**2) for n in range(200)], "number"),
        ("x", ["007", "012", ""] * 9, "category"),
        ("x", ["1", "2", "?"] * 9, "number"),
        ("x", ["1", "2", "3+"] * 9, "category"),
        ("x", ["18:05", "6:05 PM", "-"], "time"),
        ("x", ["18.00.00", "06.30.00"], "time"),
        ("x", ["1.10.12", "2.11.13"], "category"),
        ("x", ["10:00-11:00", "11:00-12:00"], "category"),
        ("x", ["18:05", "26:05"], "number"),
        ("duration", ["1:05", "2:30"], "number"),
        ("x", ["3M", "6M", "1Y"] * 9, "category"),
        ("x", [datetime.time(1), None], "time"),
        ("order date", [20240131, 20240201], "date"),
        ("amount", [20240131, 20240201], "number"),
        ("id", list(range(50)), "number"),
        ("x", [None, None], "ignored"),
    ],
)
def test_kinds(name, cells, kind):
    frame = pd.DataFrame({name: cells, "other": 1.0})
    assert Schema.fit(frame)[0].kinds == {name: kind, "other": "number"}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", " ", "?", "-2"], [1.5, np.nan, np.nan, -2]),
        (["1.200", "1,5", "NA"], [1200, 1.5, np.nan]),
        (["$1,200", "$1.5M", "-"], [1200, 1.5e6, np.nan]),
        (["$1,200.00", "$(35.00)", "$ -", "-"], [1200, -35, 0, np.nan]),
        (["USD 12.50", "USD 3"], [12.5, 3]),
        (["74 bhp", "null bhp", "88.5 bhp"], [74, np.nan, 88.5]),
        (["2h 50m", "45m", "1h", "?"], [10_200, 2700, 3600, np.nan]),
        (["01:30", "26:00"], [5400, 93_600]),
        (["00:01", "6:05 PM", "12 am"], [60, 65_100, 0]),
        (["01/02/2024", "31/01/2024"], seconds("2024-02-01T00Z", "2024-01-31T00Z")),
        (["01/02/2024", "01/31/2024"], seconds("2024-01-02T00Z", "2024-01-31T00Z")),
        (["1/31/68", "1/31/69"], seconds("1968-01-31T00Z", "1969-01-31T00Z")),
        (["March 3rd, 2021", "0000-00-00"], [*seconds("2021-03-03T00Z"), np.nan]),
        (["2021-03-03 24:00:00", "?"], [*seconds("2021-03-04T00Z"), np.nan]),
        (
            ["2024-01-05T08:00:00+01:00", "2024-07-05T08:00:00+02:00"],
            seconds("2024-01-05T07Z", "2024-07-05T06Z"),
        ),
    ],
)
def test_text_is_read_alike_in_training_and_in_a_single_row(table, cells, values, tmp_path):
    model = KNNRegressor(1).fit(table({"x": cells}), np.arange(len(cells)))
    assert_array_equal(model.model_.training.cells[:, 0], values)
    model.save(tmp_path / "m.nkn")
    schema = nearkin.load(tmp_path / "m.nkn").model_.schema
    assert_array_equal([schema.encode(table({"x": [cell]}))[0, 0] for cell in cells], values)


def test_an_unclear_order_of_day_and_month_follows_the_other_dates_or_is_refused():
    unclear = {"a": ["01/02/2024", "03/04/2024"]}
    cells = Schema.fit(unclear | {"b": ["31/01/2024"] * 2})[1]
    assert cells[:, 0].tolist() == seconds("2024-02-01T00Z", "2024-04-03T00Z")
    with pytest.raises(InputError, match="column 'a', '01/02/2024' could have the day"):
        Schema.fit(unclear)


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Chicago", "Asia/Kolkata"])
def test_dates_with_offsets_keep_their_time_of_day(zone):
    noons = pd.date_range("2023-01-01 12:00", periods=365, tz=zone)
    schema, cells = Schema.fit({"x": noons.astype(str)})
    assert set(schema.decode(cells)["x"].hour) == {12}
    assert_array_equal(schema.encode({"x": noons.tz_localize(None)}), cells)


def test_strays_count_as_missing_with_a_warning_and_are_not_filled():
    frame = pd.DataFrame({"x": [f"{n}.5" for n in range(13)] + ["oops", "?"], "y": range(15)})
    with pytest.warns(UserWarning, match="Column 'x' holds numbers, but also 'oops'"):
        filled = KNNImputer(1).fit_transform(frame)
    assert filled["x"].tolist()[-3:] == ["12.5", "oops", "12.5"]
    assert Schema.fit({"x": ["1", "2", "3"] * 9 + ["oops"]})[0].kinds["x"] == "category"
    with pytest.raises(InputError, match=r"Column 'x' held numbers .* 'oops' is not a number"):
        Schema.fit(frame[:13])[0].encode(frame)


@pytest.mark.parametrize(
    "cells",
    [
        ["1,5", "2,25"],
        ["$4", "$7"],
        ["2h 50m", "45m"],
        ["6:05 PM", "7:30 AM"],
        ["31/01/2024", "05/02/2024"],
        [20240131, 20240205],
        [datetime.time(23, 59), datetime.time(5)],
    ],
)
def test_a_gap_is_filled_in_its_columns_spelling(cells):
    frame = pd.DataFrame({"date": [*cells, None], "y": [0, 9, 0]})
    assert KNNImputer(1).fit_transform(frame)["date"].tolist() == [*cells, cells[0]]


def test_labels_are_tidied_as_in_a_file():
    with pytest.warns(UserWarning, match=r"' EU' as 'EU', 'eu' as 'EU', '\?' as missing"):
        schema, cells = Schema.fit({"x": ["EU"] * 4 + [" EU", "eu", "NA", "?"]})
    assert schema.columns[0].levels == ["EU", "NA"]
    assert_array_equal(cells[:, 0], [0] * 6 + [1, np.nan])
    assert_array_equal(schema.encode({"x": ["Eu ", "AS", ""]})[:, 0], [0, -1, np.nan])


def test_a_column_named_as_categorical_keeps_every_spelling():
    labels = ["Co"] * 9 + ["CO", "Co ", "?"]
    model = KNNRegressor(1, categorical=["x"]).fit({"x": labels}, [0] * 9 + [1, 2, 3])
    assert model.predict({"x": labels[-4:]}).tolist() == [0, 1, 2, 3]


def test_the_imputer_changes_no_label(table):
    labels = ["yes"] * 9 + ["YES", "yes ", "?"]
    with pytest.warns(UserWarning, match="name the column in `categorical`"):
        filled = KNNImputer(3).fit_transform(table({"x": [*labels, None, " "], "y": [*range(14)]}))
    assert TableAdapter(filled).column(0).tolist() == [*labels, "yes", "yes"]


def test_a_no_break_space_is_a_space():
    texts = [f"a rather {word} film, number {n}" for n in range(20) for word in ("good", "dull")]
    odd = [texts[0].replace(" ", "\u00a0", 1), *texts[1:]]
    assert_array_equal(Schema.fit({"x": odd * 2})[1], Schema.fit({"x": texts * 2})[1])
    assert_array_equal(Schema.fit({"x": odd + texts})[1], Schema.fit({"x": texts * 2})[1])


def test_a_model_of_bare_numbers_takes_a_currency_but_no_other_unit():
    schema = Schema.fit({"x": [1.5, 2000.0]})[0]
    assert schema.encode({"x": ["$1,613.91", "7", "$2K"]})[:, 0].tolist() == [1613.91, 7, 2000]
    for cells in ["5 kg"], ["$5", "$6", "€7"]:
        with pytest.raises(InputError, match="is not a number"):
            schema.encode({"x": cells})


@pytest.mark.parametrize("estimator", [KNNRegressor, AutoKNNRegressor])
def test_the_hour_is_learned_from_times_of_day(estimator, rng):
    minutes = rng.integers(1440, size=900)
    frame = pd.DataFrame({"at": [f"{m // 60:02}:{m % 60:02}" for m in minutes]})
    model = estimator().fit(frame[:700], minutes[:700] // 60)
    assert np.median(np.abs(model.predict(frame[700:]) - minutes[700:] // 60)) < 0.1


def test_midnight_is_no_border():
    model = KNNRegressor(1).fit({"at": ["00:01", "06:00", "12:00", "23:00"]}, [0, 6, 12, 23])
    assert model.predict({"at": ["23:59"]}).tolist() == [0]


@pytest.mark.parametrize(
    "column",
    [
        lambda cells, order: pd.DataFrame({"size": pd.Categorical(cells, order, ordered=True)}),
        lambda cells, order: pl.DataFrame({"size": pl.Series(cells, dtype=pl.Enum(order))}),
    ],
)
def test_ordered_categories_keep_their_order(column, tmp_path):
    order = ["xs", "s", "m", "l", "xl"]
    KNNRegressor(1).fit(column(["xs", "xl"], order), [10, 50]).save(tmp_path / "m.nkn")
    model = nearkin.load(tmp_path / "m.nkn")
    assert model.column_kinds_ == {"size": "category"}
    assert model.predict(column(["s", "l"], order)).tolist() == [10, 50]
    assert model.predict({"size": ["s", "l"] * 5}).tolist() == [10, 50] * 5


def test_reviews_are_used(rng):
    liked = rng.random(300) < 0.5
    verdicts = np.where(liked, "wonderful and delightful", "terrible and dreadful")
    frame = pd.DataFrame({"review": pd.Series(phrases(300, 3)) + " " + verdicts})
    model = KNNClassifier().fit(frame[:200], liked[:200])
    assert model.column_kinds_ == {"review": "text"}
    assert model.score(frame[200:], liked[200:]) > 0.95


@pytest.mark.parametrize("code", ["C{}", "Customer {}", "u{}@example.com", "{:032x}"])
def test_identifiers_are_ignored_with_a_warning_unless_alone(code, rng):
    frame = pd.DataFrame({"ref": [code.format(n**7) for n in range(40)], "x": rng.normal(size=40)})
    with pytest.warns(UserWarning, match="identifiers.*'ref'") as caught:
        model = KNNRegressor().fit(frame, frame["x"])
    assert caught[0].filename == __file__
    assert model.column_kinds_ == {"ref": "ignored", "x": "number"}
    without = KNNRegressor().fit(frame[["x"]], frame["x"])
    assert_allclose(model.predict(frame), without.predict(frame))
    assert Schema.fit(frame[["ref"]])[0].kinds == {"ref": "text"}
    assert Schema.fit(frame, categorical="ref")[0].kinds["ref"] == "category"
    assert Schema.fit(frame, text="ref")[0].kinds["ref"] == "text"
    with pytest.raises(InputError, match="'ref' is in both"):
        Schema.fit(frame, categorical="ref", text="ref")


@pytest.mark.parametrize(
    ("rows", "change", "warning"),
    [
        (5, {"x": np.nan}, "'x' is empty in all 5 rows"),
        (4, {"x": np.nan}, None),
        (5, {"x": [np.nan] * 4 + [1]}, None),
        (5, {"shop": "new"}, "'shop' holds only labels that training never saw"),
        (5, {"shop": ["new"] * 4 + ["a"]}, None),
        (6, {"sparse": np.nan}, None),  # half of its training cells are gaps, and 1 / 2**6 > 1%
        (7, {"sparse": np.nan}, "'sparse' is empty"),
        (40, {"title": "never seen before"}, None),
        (40, {"title": None}, "'title' is empty"),
    ],
)
def test_a_column_of_no_use_in_the_new_rows_is_named(rows, change, warning):
    frame = pd.DataFrame(
        {"x": range(40), "shop": ["a", "b"] * 20, "sparse": [1, None] * 20, "title": phrases(40, 3)}
    )
    model = KNNRegressor(1).fit(frame, frame["x"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict(frame[:rows].assign(**change))
    assert [warning in str(each.message) for each in caught] == [True] * bool(warning)
