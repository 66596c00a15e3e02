"""Rows that are spelled otherwise than the training file's, or that lack what it had."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import loans, nearkin, refusal
from numpy.testing import assert_allclose

import nearkin as library
from nearkin.files.tables import read_table


def test_a_currency_sign_for_a_model_of_bare_numbers():
    nearkin("fit margins.csv --target margin -k 3 -o m.nkn")
    new = pd.read_csv("new.csv")
    for name, spelling in ("dollars", "${}"), ("euros", "{} €"), ("kilos", "{} kg"):
        new.assign(income=new["income"].map(spelling.format)).to_csv(f"{name}.csv", index=False)
    wanted = nearkin("predict m.nkn new.csv").table["prediction"]
    for name in "dollars", "euros":
        assert nearkin(f"predict m.nkn {name}.csv").table["prediction"].equals(wanted)
    assert "is not a number" in refusal("predict m.nkn kilos.csv")


@pytest.mark.parametrize(
    "command",
    ["explain m.nkn {} --row 2", "evaluate margins.csv --target margin -k 3 --test {}"],
)
def test_a_column_that_is_empty_or_all_new_is_named(command):
    nearkin("fit margins.csv --target margin -k 3 -o m.nkn")
    loans(30, seed=1).assign(debt=None, home="boat").to_csv("odd.csv", index=False)
    notes = nearkin(command.format("odd.csv")).err
    assert "'debt' is empty in all 30 rows" in notes
    assert "'home' holds only labels that training never saw" in notes
    assert "in all 30 rows" not in nearkin(command.format("new.csv")).err


def test_dates_with_a_zone_mean_the_same_however_they_reach_a_model(method):
    times = pd.date_range("2024-03-25", periods=240, freq="h", tz="Europe/Berlin")
    rows = pd.DataFrame({"at": times, "y": np.abs(times.hour - 11.5)})
    rows.to_csv("zoned.csv", index=False)
    rows.assign(at=times.tz_localize(None)).to_csv("clock.csv", index=False)
    nearkin(f"fit zoned.csv --target y --method {method} -o m.nkn")
    model = library.load("m.nkn")
    wanted = model.predict(rows[["at"]])
    assert read_table("zoned.csv").frame["at"].tolist() == times.tz_convert(None).tolist()
    for name in "zoned.csv", "clock.csv":
        assert_allclose(model.predict(read_table(name).frame.drop(columns="y")), wanted)
        assert_allclose(nearkin(f"predict m.nkn {name}").table["prediction"], wanted)
        result = nearkin(f"evaluate zoned.csv --target y -k 1 --json --test {name}").json
        assert result["rmse"] == pytest.approx(0)
    nearkin("predict m.nkn clock.csv -o out.xlsx")
    assert read_table("out.xlsx").frame["at"].tolist() == times.tz_localize(None).tolist()


def test_a_filled_cell_is_spelled_as_its_donor():
    row = "2024-01-05 00:00:00+09:00,New\u00a0York,1.5\n"
    Path("gaps.csv").write_text(f"at,town,x\n{row * 3},,1.5\n", "utf-8")
    assert nearkin("impute gaps.csv").out == f"at,town,x\n{row * 4}"
