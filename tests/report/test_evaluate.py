"""`nearkin.evaluate`, and the held-out predictions that it shares with the command."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import loans, nearkin, refusal
from sklearn.base import clone
from sklearn.dummy import DummyRegressor

from nearkin import AutoKNNRegressor, InputError, KNNClassifier, KNNRegressor, evaluate

TABLE = loans(90)
X = TABLE.drop(columns=["risk", "margin"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("estimator", "target", "flags", "arguments"),
    [
        (AutoKNNRegressor(random_state=3), "margin", "--seed 3", {}),
        (KNNClassifier(5, cost=[[0, 5], [1, 0]]), "risk", "-k 5 --cost bad:good=5", {}),
        (KNNRegressor(5), "margin", "-k 5 --group shop", {"groups": "shop"}),
        (KNNRegressor(5), "margin", "-k 5 --time day", {"time": "day"}),
    ],
)
def test_python_and_the_command_agree(rng, estimator, target, flags, arguments):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 90), "D")
    table = X.assign(day=days, shop=rng.choice(list("abcdefg"), 90), y=TABLE[target])
    pd.concat([table, table[:9]]).to_csv("t.csv", index=False)
    said = nearkin(f"evaluate t.csv -t y --folds 2 --json --predictions p.csv {flags}").json
    table = pd.read_csv("t.csv")  # in which the dates are text
    found = evaluate(estimator, table.drop(columns="y"), table["y"], 2, **arguments)

    for scores, theirs in [
        (found.scores, said),
        (found.later, said.get("later")),
        (found.without_duplicates, said.get("without_duplicates")),
    ]:
        assert (scores is None) == (theirs is None)
        assert not scores or scores == pytest.approx({name: theirs[name] for name in scores})
    assert (found.later is None) == ("time" in arguments)
    written = pd.read_csv("p.csv")
    pd.testing.assert_frame_equal(written[list(table)], table)
    written = written.dropna(subset="fold").rename(columns={"y": "target"})
    written["fold"] -= 1
    pd.testing.assert_frame_equal(
        written[list(found.predictions)], found.predictions, check_dtype=False
    )


def test_predictions_are_those_of_a_model_that_never_saw_the_row():
    frame = X.set_axis([f"L{n}" for n in range(90, 0, -1)])
    estimator, y = KNNRegressor(categorical=[2], feature_weights=[1, 2, 1, 0]), TABLE["margin"]
    found = evaluate(estimator, frame, y, folds=3)
    lines = found.predictions
    assert lines.index.equals(frame.index) and not hasattr(estimator, "model_")
    for fold in range(3):
        tested = (lines["fold"] == fold).to_numpy()
        model = clone(estimator).fit(frame[~tested], y[~tested])
        expected = np.c_[model.predict(frame[tested]), model.predict_interval(frame[tested])]
        np.testing.assert_allclose(lines[tested][["prediction", "lower", "upper"]], expected)
    assert found.scores["mae"] == pytest.approx((lines.prediction - lines.target).abs().mean())
    assert found.scores["coverage"] == lines.target.between(lines.lower, lines.upper).mean()


def test_any_table_will_do_and_a_fold_may_lack_a_class():
    numbers, y = X.drop(columns="home"), ["rare", *TABLE["risk"][1:]]
    estimator = KNNClassifier(3, cost=1 - np.eye(3), class_weight={"rare": 2})
    tables = numbers, numbers.to_numpy(), pl.DataFrame(numbers.to_dict("list"))
    first, *others = (evaluate(estimator, table, y, 2).scores for table in tables)
    assert others == [first, first] and first["mean_cost"] == first["error"]


def test_the_report_is_saved_and_shown_in_a_notebook():
    leaky = X.assign(copy=TABLE["margin"] * 2)
    found = evaluate(KNNRegressor(3), leaky, TABLE["margin"].rename('"><b>'), 2)
    assert "drop the column 'copy'" in found.notes[0] and found.notes[0] in repr(found)
    found.save_report("r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert "gives the target away" in page and '"><b>' not in page
    framed = re.fullmatch('<iframe [^>]* srcdoc="([^"<]*)"></iframe>', found._repr_html_())
    assert html.unescape(framed[1]) == page


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"estimator": DummyRegressor()}, "must be one of nearkin's"),
        ({"folds": 1}, "`folds` must be"),
        ({"folds": 91}, "91 folds need more than 90 rows"),
        ({"y": [1.0] * 5}, "has 5"),
        ({"groups": "shop"}, "`groups` names 'shop'"),
        ({"time": "home"}, "`time` needs a date or a number"),
        ({"time": [None, *range(89)]}, "time is missing"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"estimator": KNNRegressor(), "X": X, "y": TABLE["margin"]} | changes)


def test_predictions_of_a_test_file_line_up_and_replace_no_input():
    Path("t.csv").write_text("x,y\n1.5,1\n2.5,1\n8.5,2\n9.5,2\n")
    Path("u.csv").write_text("x,y\n9.0,2\n5.0,\n1.0,2\n")
    command = "evaluate t.csv -t y -k 1 --test u.csv --predictions"
    nearkin(command, "p.csv")
    lines = [line.split(",")[:4] for line in Path("p.csv").read_text().splitlines()[1:]]
    assert lines == [["9.0", "2", "1", "2"], ["5.0", "", "", ""], ["1.0", "2", "1", "1"]]
    assert "would replace the data" in refusal(command, "t.csv")
    assert "would replace the data" in refusal(command, "u.csv")
    assert "needs a file name" in refusal(command, "-")
    assert "same file" in refusal(command, "r.html", "--report", "r.html")
