import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from nearkin import InputError, KNNClassifier
from nearkin.table.schema import Schema

DAYS = pd.Series(pd.date_range("2020-01-01", periods=3))


def kinds(table, categorical=None):
    return [column.kind for column in Schema.fit(table, categorical)[0].columns]


def test_text_is_read_for_what_it_holds():
    table = {
        "day": ["2020-01-02", None],
        "size": ["1.5", "2"],
        "zip": ["007", "12"],
        "odd": ["1.5", "big"],
    }
    assert kinds(table) == ["date", "number", "category", "category"]
    assert kinds(np.c_[[1, 2], ["a", "b"]]) == ["number", "category"]


@pytest.mark.parametrize(
    "same", [DAYS.astype(str), DAYS.dt.date, DAYS.astype("date32[pyarrow]"), DAYS.dt.to_period("D")]
)
def test_a_date_is_one_value_however_it_is_held(same):
    assert_array_equal(Schema.fit({"day": same})[1], Schema.fit({"day": DAYS})[1])
    schema, cells = Schema.fit({"day": DAYS.dt.tz_localize("Asia/Tokyo")})
    assert_array_equal(schema.encode({"day": same}), cells)


@pytest.mark.parametrize(
    "zone",
    ["UTC", "dateutil/Europe/Berlin", datetime.timezone(datetime.timedelta(hours=-8), "PST")],
)
def test_dates_in_any_zone_come_back(zone):
    schema, cells = Schema.fit({"day": DAYS.dt.tz_localize(zone)})
    assert (schema.decode(cells)["day"] == pd.Index(DAYS.dt.tz_localize(zone))).all()


def test_a_column_that_was_empty_takes_anything_until_it_has_numbers():
    schema = Schema.fit({"x": [1, 2], "notes": [None, None]})[0]
    assert np.isnan(schema.encode({"x": [1], "notes": ["hello"]})[0, 1])
    with pytest.raises(InputError, match="notes"):
        schema.extend({"x": [1], "notes": [2.5]})[0].encode({"x": [1], "notes": ["hello"]})


def test_labels_come_before_positions():
    assert kinds(pd.DataFrame([[4, 5, 6]], columns=[1, 2, 3]), [1]) == [
        "category",
        "number",
        "number",
    ]
    cost = pd.DataFrame([[0, 1], [5, 0]], ["good", "bad"], ["good", "bad"])
    assert KNNClassifier(2, q=1, cost=cost).fit([[0], [1]], ["good", "bad"]).predict([[0]]) == [
        "bad"
    ]


def test_zero_and_one_match_booleans():
    schema, cells = Schema.fit({"flag": [0, 1]}, ["flag"])
    assert_array_equal(schema.encode({"flag": [False, True]}), cells)
