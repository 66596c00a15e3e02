"""The command line and `pandas.read_csv` lead to the same model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import nearkin, refusal
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import KNNRegressor, load
from nearkin.files.tables import read_table
from nearkin.table.schema import Schema

KINDS = {
    "ref": "ignored",
    "day": "date",
    "stamp": "date",
    "at": "time",
    "took": "number",
    "price": "number",
    "shop": "category",
    "title": "text",
    "blank": "ignored",
}
pytestmark = pytest.mark.filterwarnings("ignore:Ignored as identifiers")


@pytest.fixture
def trips(rng):
    moments = pd.date_range("2024-01-01", periods=80, freq="3001min", tz="Europe/Paris")
    words = ["red", "quiet", "morning", "express", "to", "the", "harbour", "north"]
    frame = pd.DataFrame(
        {
            "ref": [f"T{n:04}" for n in range(80)],
            "day": moments.strftime("%d/%m/%y"),
            "stamp": moments.astype(str),
            "at": moments.strftime("%I:%M %p"),
            "took": [f"{n % 3 + 1}h {n % 50 + 1}m" for n in range(80)],
            "price": ["1.200", "?", *(f"{n},5" for n in range(78))],
            "shop": ["EU", " EU", "US", "?"] * 20,
            "title": [" ".join(rng.choice(words, 5)) for _ in range(80)],
            "blank": "",
            "y": rng.normal(size=80),
        }
    )
    frame.to_csv("trips.csv", index=False)
    return frame


def test_inspect_shows_the_kinds(trips):
    columns = nearkin("inspect trips.csv --json").json["columns"]
    assert {c["name"]: c["kind"] for c in columns} == KINDS | {"y": "number"}
    assert "80 texts: " in nearkin("inspect trips.csv").out
    forced = nearkin("inspect trips.csv --json --text shop,ref --category title").json["columns"]
    assert [forced[at]["kind"] for at in (0, 6, 7)] == ["text", "text", "category"]
    assert "holds times" in refusal("fit trips.csv -t at -o m.nkn")


def test_either_model_reads_either_input(trips):
    frame = pd.read_csv("trips.csv").drop(columns="y")
    with pytest.warns(UserWarning, match="' EU' as 'EU'"):
        fitted = KNNRegressor(3, weights="distance").fit(frame[:60], trips["y"][:60])
    assert fitted.column_kinds_ == KINDS
    fitted.save("python.nkn")
    trips[:60].to_csv("train.csv", index=False)
    nearkin("fit train.csv -t y -k 3 --weights distance -o command.nkn")
    expected = fitted.predict(frame)
    for model in "python.nkn", "command.nkn":
        assert_allclose(nearkin(f"predict {model} trips.csv").table["prediction"], expected)
        for row in 0, 61:  # alone, 1.200 and 07/05/24 could be read in two ways
            trips[row : row + 1].to_csv("one.csv", index=False)
            if row or model == "python.nkn":
                found = nearkin(f"predict {model} one.csv").table["prediction"]
                assert_allclose(found, expected[row])
            assert_allclose(load(model).predict(frame[row : row + 1]), expected[row])
        stamp = next(c for c in load(model).model_.schema.columns if c.name == "stamp")
        assert stamp.zone == "Europe/Berlin"


def test_a_forced_kind_holds_in_every_fold_and_with_a_test_file(trips):
    nearkin("fit trips.csv -t y -k 3 --text shop --category ref -o m.nkn")
    kinds = load("m.nkn").column_kinds_
    assert (kinds["shop"], kinds["ref"]) == ("text", "category")
    trips[:50].to_csv("train.csv", index=False)
    trips[50:].to_csv("test.csv", index=False)
    outcome = nearkin("evaluate train.csv -t y -k 3 --category ref --test test.csv")
    assert "identifiers" not in outcome.err


def test_numbers_that_look_like_dates_can_stay_numbers():
    Path("t.csv").write_text("date,y\n20240131,1.5\n20240205,2.5\n")
    for flag, kind in ("", "date"), ("--number date", "number"):
        nearkin(f"fit t.csv -t y -k 1 -o m.nkn {flag}")
        assert load("m.nkn").column_kinds_ == {"date": kind}
        assert load("m.nkn").predict(pd.read_csv("t.csv")).tolist() == [1.5, 2.5]


def test_parquet_keeps_an_order_and_a_zone():
    sizes = pd.Categorical(["xs", "xl"], ["xs", "s", "m", "l", "xl"], ordered=True)
    moment = pd.Timestamp("2024-01-01", tz="Asia/Tokyo")
    pd.DataFrame({"size": sizes, "at": moment, "y": [10.5, 50.5]}).to_parquet("t.parquet")
    nearkin("fit t.parquet -t y -k 1 -o m.nkn")
    Path("new.csv").write_text("size,at\ns,2024-01-01\nl,2024-01-01\n")
    assert nearkin("predict m.nkn new.csv").table["prediction"].tolist() == [10.5, 50.5]
    assert load("m.nkn").model_.schema.columns[1].zone == "Asia/Tokyo"


def test_impute_spells_times_and_durations_as_their_columns_do():
    row = "6:05 PM,2h 50m,2024-07-01 09:00:00+02:00,1.5"
    other = "7:00 AM,45m,2024-01-01 09:00:00+01:00,9.5"
    Path("t.csv").write_text(f"at,took,stamp,x\n{row}\n{other}\n,,,1.5\n")
    assert nearkin("impute t.csv -k 1").out.splitlines()[-1] == row


@pytest.mark.parametrize("last", ["", "1"])
def test_a_streamed_file_is_judged_as_a_whole(last, small_blocks, monkeypatch):
    monkeypatch.setattr("nearkin.cli.saved.OUTPUT_CELLS", 50)
    frame = pd.DataFrame({"a": range(20), "b": np.arange(20) % 3})
    KNNRegressor(1).fit(frame, frame["a"]).save("m.nkn")
    Path("new.csv").write_text("a,b\n" + "3,\n" * 999 + f"3,{last}\n")
    assert nearkin("predict m.nkn new.csv").err.count("'b' is empty in all 1,000") == (not last)


@pytest.mark.parametrize(
    "name",
    [
        "messy/air_quality.csv",
        "messy/energy_semicolon.csv",
        *(f"field/{n}.csv.gz" for n in ("app-reviews", "bike-hourly", "film-ratings", "sms-spam")),
        *(f"field/{n}.csv.gz" for n in ("game-sales", "hotel-rates", "house-sales")),
        *(f"messy/{n}.csv" for n in ("loan_approval", "steel_faults_bom", "used_cars")),
    ],
)
def test_public_tables_give_the_same_cells(data_folder, name):
    separator = ";" if name.endswith(("quality.csv", "semicolon.csv")) else ","
    head = pd.read_csv(data_folder / name, sep=separator, nrows=300, dtype=str, na_filter=False)
    head.to_csv("head.csv", index=False)
    table, frame = read_table("head.csv"), pd.read_csv("head.csv")
    frame.columns = table.frame.columns
    names = table.features()
    ours, cells = Schema.fit(table.frame[names], text=table.texts())
    theirs, same = Schema.fit(frame[names])
    assert theirs.kinds == ours.kinds == {name: table.column(name).kind for name in names}
    assert_array_equal(same, cells)
