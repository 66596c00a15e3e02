"""`explain`, `inspect`, `neighbors`, `impute` and `demo`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import loans, nearkin, refusal

import nearkin as library


def test_an_explanation_adds_up_to_its_prediction(method):
    nearkin(f"fit margins.csv --target margin --method {method}")
    case = nearkin("explain margins.nkn new.csv --row 3 --top 200 --json").json
    total = sum(near["weight"] * near["target"] for near in case["neighbors"])
    assert total + (case["adjustment"] or 0) == pytest.approx(case["prediction"])
    predicted = nearkin("predict margins.nkn new.csv").table["prediction"]
    assert case["prediction"] == pytest.approx(predicted[2])


def test_an_explanation_adds_up_to_its_probabilities(method):
    nearkin(f"fit loans.csv --target risk --method {method}")
    case = nearkin("explain loans.nkn new.csv --row 3 --top 200 --json").json
    for label, probability in case["probabilities"].items():
        total = sum(near["weight"] for near in case["neighbors"] if near["target"] == label)
        assert total + (case["adjustment"] or {}).get(label, 0) == pytest.approx(probability)


def test_explain_numbers_rows_as_the_file_does_and_marks_differences():
    Path("t.csv").write_text("x,c,y\n1,red,\n2,red,a\n3,red,\n10,blue,b\n11,red,b\n50,red,a\n")
    Path("q.csv").write_text("x,c\n10.5,red\n")
    nearkin("fit t.csv --target y -k 4 -q 0.5 --scale none")
    lines = [line.split() for line in nearkin("explain t.nkn q.csv").out.splitlines()]
    assert lines[0][:5] == ["Prediction", "for", "row", "1:", "b"]
    assert lines[3] == ["query", "10.5", "red"]
    assert [[line[1], *line[-2:]] for line in lines[4:8]] == [
        ["5", "11", "red"],
        ["4", "10", "blue*"],
        ["2", "2", "red"],
        ["6", "50*", "red"],
    ]


def test_explain_says_when_a_row_is_unlike_any_other(method):
    nearkin(f"fit loans.csv --target risk --method {method}")
    Path("q.csv").write_text("income,debt,home,noise\n50,20,own,0\n900,-300,own,40\n")
    assert "unlike any" not in nearkin("explain loans.nkn q.csv --row 1").out
    assert "unlike any" in nearkin("explain loans.nkn q.csv --row 2").out


def test_inspect_describes_a_table():
    Path("t.csv").write_text(
        "id;size;day;kind\n1;1,5;31.01.2024;a\n2;?;01.02.2024;b\n3;2,5;;a\n4;5;03.02.2024;a\n"
    )
    facts = nearkin("inspect t.csv --json").json
    assert facts["rows"] == 4
    assert [(c["name"], c["kind"], c["missing"], c.get("mean")) for c in facts["columns"]] == [
        ("id", "ignored", 0, None),
        ("size", "number", 1, 3),
        ("day", "date", 1, None),
        ("kind", "category", 0, None),
    ]
    assert "2024-01-31 to 2024-02-03" in nearkin("inspect t.csv").out
    flagged = nearkin("inspect t.csv --json --missing 5 --category id --ignore kind").json
    assert [c["kind"] for c in flagged["columns"]] == ["category", "number", "date", "ignored"]
    assert flagged["columns"][1]["mean"] == 2


def test_inspect_describes_a_model_and_an_index(method):
    nearkin(f"fit loans.csv --target risk --cost bad:good=5 --method {method} -o model")
    facts = nearkin("inspect model --json").json
    assert (facts["method"], facts["target"], facts["rows"]) == (method, "risk", 200)
    assert ["bad", "good", "5"] in map(str.split, nearkin("inspect model").out.splitlines())
    library.NeighborIndex(np.eye(3)).save("index.nkn")
    assert "NeighborIndex" in nearkin("inspect index.nkn").out


@pytest.mark.parametrize("queries", ["", "--queries new.csv"])
def test_neighbors_are_nearest_on_scaled_mixed_columns(queries, monkeypatch):
    monkeypatch.setattr("nearkin.cli.neighbors.LINES_AT_A_TIME", 50)
    found = nearkin(f"neighbors margins.csv -k 3 --ignore margin {queries}").table
    known, asked = loans(), loans(30, seed=1) if queries else loans()
    squares = (asked["home"].to_numpy()[:, None] != known["home"].to_numpy()).astype(float)
    for name in "income", "debt", "noise":
        gaps = asked[name].to_numpy()[:, None] - known[name].to_numpy()
        squares += (gaps / np.std(known[name])) ** 2
    if not queries:
        np.fill_diagonal(squares, np.inf)
    rows = np.argsort(squares)[:, :3].ravel()
    assert found["query"].tolist() == np.repeat(np.arange(len(asked)) + 1, 3).tolist()
    assert found["row"].tolist() == (rows + 1).tolist()
    assert found["margin"].tolist() == known["margin"][rows].tolist()
    np.testing.assert_allclose(found["distance"], np.sqrt(np.sort(squares)[:, :3].ravel()))


def test_impute_fills_gaps_and_leaves_the_rest_as_typed():
    lines = ["x,n,colour,day,void", "1.50,1,Blue,2024-01-01,", "+2,2,Blue,2024-01-01,"]
    lines += ["9e1,70,red,2024-06-01,", "1.6,?,,,"]
    Path("t.csv").write_text("\n".join(lines))
    outcome = nearkin("impute t.csv -k 2")
    assert outcome.out.splitlines() == [*lines[:-1], "1.6,1,Blue,2024-01-01,"]
    assert "Filled 1 cell in 'colour'" in outcome.err
    assert "Gaps stay" in outcome.err
    assert nearkin("impute t.csv -k 2 --json").json["table"][3]["colour"] == "Blue"
    result = nearkin("impute t.csv -k 2 -o t.csv --json").json
    assert result["filled"] == {"x": 0, "n": 1, "colour": 1, "day": 1}
    assert Path("t.csv").read_text() == outcome.out


def test_demo_runs_the_main_job_beside_the_users_files():
    Path("nearkin-demo").mkdir()
    Path("nearkin-demo/report.html").write_text("mine")
    shown = nearkin("demo").out
    assert all(part in shown for part in ("Mean cost", "Prediction for row 1", "Remainder"))
    assert "nearkin-demo-2" in shown
    assert pd.read_csv("nearkin-demo-2/predictions.csv")["prediction"].count() == 5
    assert "<svg" in Path("nearkin-demo-2/report.html").read_text(encoding="utf-8")
    assert "in use" in refusal("demo -o nearkin-demo")
    assert Path("nearkin-demo/report.html").read_text() == "mine"
