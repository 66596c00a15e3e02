"""The imputer on times of day, ordered categories, text and identifiers."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from nearkin import KNNImputer

SIZES = ["xs", "s", "m", "l", "xl"]
TOPICS = ["refund for the broken kettle", "password reset link expired", "parcel arrived late"]


def clock(minutes):
    return [datetime.time(*divmod(int(minute) % 1440, 60)) for minute in minutes]


def messages(rng, topics):
    return [f"{TOPICS[topic]}, see note {rng.integers(10**6)}" for topic in topics]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("before", "after", "between"),
    [
        ("23:50", "00:10", "00:00"),
        ("11:50 PM", "12:30 AM", "12:10 AM"),
        ("11:00:00", "14:00:00", "12:30:00"),
        ("11:00", "11:03", "11:02"),
        tuple(clock([-30, 10, -10])),
        tuple(clock([-10, 10, 0])),
    ],
)
def test_a_time_is_filled_on_the_circle(library, before, after, between):
    table = library.DataFrame({"x": [0, 1, 2], "at": [before, None, after]})
    imputer = KNNImputer(2).fit(table)
    filled = imputer.transform(table)
    assert list(filled["at"]) == [before, between, after]
    assert filled["at"].dtype == table["at"].dtype
    assert imputer.column_kinds_ == {"x": "number", "at": "time"}


def test_a_time_with_no_donor_takes_the_circular_mean():
    table = pd.DataFrame({"x": [0, 1, np.nan], "at": ["23:00", "03:00", None]})
    filled, report = KNNImputer().fit(table).fill(table)
    assert (filled["at"][2], report["centred"]["at"]) == ("01:00", 1)


def test_the_nearest_time_may_lie_across_midnight():
    table = pd.DataFrame({"at": ["23:55", "02:00", "00:05"], "x": [1, 2, np.nan]})
    assert KNNImputer(1).fit_transform(table)["x"][2] == 1


def test_tuning_hides_the_whole_of_a_time(rng):
    """If its cosine stayed while its sine was hidden, few neighbours would seem to restore it."""
    x, minutes = rng.normal(size=(400, 2)), rng.normal(0, 120, 400)
    noise = pd.DataFrame(x).add_prefix("x").assign(at=clock(minutes))
    assert KNNImputer(weights="uniform").fit(noise).n_neighbors_[2] > 15

    minutes = 200 * x[:, 0]
    table = noise.assign(at=[None] * 50 + clock(minutes[50:]))
    imputer = KNNImputer().fit(table)
    filled = np.array([t.hour * 60 + t.minute for t in imputer.transform(table)["at"][:50]])
    assert np.abs((filled - minutes[:50] + 720) % 1440 - 720).mean() < 15
    assert imputer.guided_share_[2] > 0.5


@pytest.mark.parametrize("library", [pd, pl])
def test_an_ordered_category_is_near_by_rank_and_keeps_its_dtype(library):
    sizes = ["xs", "xl", "s", "l", None]
    column = (
        pd.Categorical(sizes, SIZES, ordered=True)
        if library is pd
        else pl.Series(sizes, dtype=pl.Enum(SIZES))
    )
    table = library.DataFrame({"size": column, "price": [10.0, 50.0, None, None, 48.0]})
    filled = KNNImputer(1).fit_transform(table)
    assert list(filled["price"]) == [10, 50, 10, 50, 48]
    assert list(filled["size"]) == [*sizes[:4], "xl"]
    assert filled["size"].dtype == table["size"].dtype


def test_a_level_outside_the_order_is_no_gap():
    known = pd.DataFrame(
        {"size": pd.Categorical(["s", "l"], SIZES, True), "x": [1, 9], "y": [1, 9]}
    )
    new = pd.DataFrame({"size": ["xxl", None], "x": [2, 8], "y": np.nan})
    filled = KNNImputer(1).fit(known).transform(new)
    assert filled.to_dict("list") == {"size": ["xxl", "l"], "x": [2, 8], "y": [1, 9]}


@pytest.mark.parametrize("k", [3, "auto"])
def test_similar_texts_are_donors_and_free_text_keeps_its_gaps(rng, k):
    topics = rng.integers(0, 3, 150)
    table = pd.DataFrame({"message": messages(rng, topics), "hours": 10.0 * topics})
    table.loc[:19, "hours"], table.loc[145:, "message"] = np.nan, None
    imputer = KNNImputer(k).fit(table)
    with pytest.warns(UserWarning, match="free text or identifiers, so their gaps stay: 'message'"):
        filled = imputer.transform(table)
    assert_allclose(filled["hours"], 10 * topics, atol=1)
    assert filled["message"].equals(table["message"])
    report = imputer.fill(table)[1].loc["message"]
    assert report[["missing", "filled", "n_neighbors"]].tolist() == [5, 0, 0]


@pytest.mark.parametrize(("singletons", "is_filled"), [(10, True), (11, False)])
def test_text_is_filled_if_it_repeats_as_labels_do(rng, singletons, is_filled):
    topics = np.arange(40) % 3
    texts = messages(rng, topics[:singletons]) + [TOPICS[topic] for topic in topics[singletons:]]
    table = pd.DataFrame({"message": [*texts, None], "x": [*topics, 1]})
    filled = KNNImputer(text="message").fit(table).fill(table)[0]["message"]
    assert filled.dropna().tolist() == texts + [TOPICS[1]] * is_filled


def test_a_text_counts_as_one_shared_column():
    def donor(distance):
        """One row has an equal text and is 1 away in x. Another has no text, and is this far."""
        table = pd.DataFrame(
            {"t": [TOPICS[0], None, TOPICS[1], TOPICS[0]], "x": [1, distance, 9, 0]}
        ).assign(y=[1, 2, 3, np.nan])
        return KNNImputer(1, scale=None, text="t").fit(table).fill(table)[0]["y"][3]

    assert (donor(0.70), donor(0.71)) == (2, 1)  # the first is at sqrt(1 / 2)


def test_identifiers_keep_their_gaps_and_choose_no_donor():
    table = pd.DataFrame({"code": [f"C-{n:04}" for n in range(40)], "x": np.arange(40.0) ** 2})
    table = table.assign(code=table["code"].mask(table.index == 7), y=[np.nan, *range(1, 40)])
    with pytest.warns(UserWarning, match="'code'"):
        imputer = KNNImputer(1).fit(table)
    filled, report = imputer.fill(table)
    assert imputer.column_kinds_["code"] == "ignored"
    assert filled.equals(table.fillna({"y": 1}))
    assert report.loc["code", ["missing", "filled"]].tolist() == [1, 0]
