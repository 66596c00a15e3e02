"""`fit --id` and `nearkin update`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import loans, nearkin, refusal
from numpy.testing import assert_allclose

from nearkin import KNNClassifier, KNNRegressor, NearestNeighbors, load
from nearkin.estimators.base import SupervisedEstimator

TABLE = loans(230).drop(columns="margin").assign(key=[f"{i:04}" for i in range(230)])


@pytest.fixture(autouse=True)
def files(folder):
    TABLE[:200].to_csv("old.csv", index=False)
    TABLE[200:].to_csv("more.csv", index=False)
    Path("ids.txt").write_text("0007\r\n\r\n 0010\r\n", "utf-16")


def test_an_update_equals_the_same_calls_in_python(method):
    nearkin(f"fit old.csv -t risk --id key --method {method} -o m.nkn")
    expected = load("m.nkn").partial_fit(TABLE[200:], TABLE["risk"][200:]).remove(["0007", "0010"])
    result = nearkin("update m.nkn --add more.csv --remove ids.txt --json").json
    assert (result["rows"], result["added"], result["removed"]) == (228, 30, 2)
    model = load("m.nkn")
    assert model.ids_.tolist() == TABLE["key"].drop([7, 10]).tolist()
    assert model.column_kinds_["key"] == "ignored"
    assert_allclose(model.predict_proba(TABLE), expected.predict_proba(TABLE))


def test_a_refit_equals_a_fit_on_the_same_rows(method):
    TABLE.drop([7, 10]).to_csv("all.csv", index=False)
    for name in "old", "all":
        nearkin(f"fit {name}.csv -t risk --id key --method {method}")
    before = Path("old.nkn").read_bytes()
    nearkin("update old.nkn --add more.csv --remove ids.txt --refit -o m.nkn")
    assert Path("old.nkn").read_bytes() == before
    ours, theirs = (load(name).predict_proba(TABLE) for name in ("m.nkn", "all.nkn"))
    assert_allclose(ours, theirs)


def test_balanced_classes_keep_their_weights_until_a_refit(method):
    nearkin(f"fit old.csv -t risk --method {method} --class-weight balanced -o m.nkn")
    nearkin("update m.nkn --add more.csv")
    training = load("m.nkn").model_.training
    assert_allclose(training.weights, (100 / TABLE["risk"][:200].value_counts())[TABLE["risk"]])
    nearkin("update m.nkn --refit")
    totals = np.bincount(training.targets.astype(int), load("m.nkn").model_.training.weights)
    assert totals[0] == pytest.approx(totals[1])


@pytest.mark.parametrize(
    "keys",
    [["007", "7", "7.0"], [2**63 - 1, 5, -3], [2**63, 10**19 - 1, 0], ["1/2/2024", "x", "NA"]],
)
def test_ids_keep_their_spelling(keys):
    pd.DataFrame({"key": map(str, keys), "x": [1.5, 2, 3], "y": list("aba")}).to_csv(
        "t.csv", index=False
    )
    nearkin("fit t.csv -t y --id key -k 1")
    assert load("t.nkn").ids_.tolist() == keys
    Path("ids.txt").write_text(f"{keys[1]}\n")
    nearkin("update t.nkn --remove ids.txt")
    assert load("t.nkn").ids_.tolist() == keys[::2]


def test_default_ids_count_from_1_and_are_never_reused():
    Path("t.csv").write_text("x,y\n1.5,10.5\n2.5,\n3.5,30.5\n4.5,40.5\n")
    Path("ids.txt").write_text("1\n4\n")
    Path("more.csv").write_text("x,y\n9.5,90.5\n")
    nearkin("fit t.csv -t y -k 1")
    nearkin("update t.nkn --remove ids.txt")
    assert "numbered 5." in nearkin("update t.nkn --add more.csv").out
    assert load("t.nkn").ids_.tolist() == [3, 5]
    assert nearkin("explain t.nkn more.csv --json").json["neighbors"][0]["id"] == 5
    assert load("t.nkn").model_.training.targets.tolist() == [30.5, 90.5]


def test_a_model_from_python_counts_from_1_too():
    KNNRegressor(1).fit([[0], [1], [2]], [10, 20, 30]).save("m.nkn")
    Path("ids.txt").write_text("1\n")
    Path("more.csv").write_text("x0,y\n9,90\n")
    assert "--target" in refusal("update m.nkn --add more.csv")
    assert "numbered 4." in nearkin("update m.nkn --remove ids.txt --add more.csv -t y").out
    assert load("m.nkn").model_.training.targets.tolist() == [20, 30, 90]
    Path("query.csv").write_text("x0\n8\n")
    assert nearkin("explain m.nkn query.csv --json").json["neighbors"][0]["id"] == 4


def test_a_row_can_be_replaced():
    nearkin("fit old.csv -t risk --id key -k 1 -o m.nkn")
    TABLE.loc[[7]].assign(risk="unsure").to_csv("more.csv", index=False)
    assert "new classes: 'unsure'" in nearkin("update m.nkn --add more.csv --remove ids.txt").err
    assert load("m.nkn").predict(TABLE.loc[[7]]).tolist() == ["unsure"]


def test_added_rows_are_read_as_the_training_file_was():
    Path("t.csv").write_text("x;day;grade\n1,5;31/01/2024;1,5\n2,5;15/02/2024;2\n")
    Path("more.csv").write_text("Grade;x;day\n1,50;1,234;01/03/2024\n2,0;7;02/03/2024\n")
    nearkin("fit t.csv -t grade --task classification -k 1")
    nearkin("update t.nkn --add more.csv")
    model = load("t.nkn").model_
    values = model.schema.decode(model.training.cells)
    assert model.decision.classes.tolist() == ["1.5", "2"]
    assert (values["x"][2], values["day"][2]) == (1.234, pd.Timestamp("2024-03-01"))


@pytest.mark.parametrize("labels", [[True, False], [1.0, 0.0]])
def test_added_labels_join_classes_of_another_type(labels):
    KNNClassifier(1).fit(pd.DataFrame({"x": [0, 1]}), labels).save("m.nkn")
    pd.DataFrame({"x": [9], "y": np.array(labels[:1])}).to_csv("more.csv", index=False)
    nearkin("update m.nkn --add more.csv -t y")
    assert load("m.nkn").model_.decision.sizes.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "nothing to do"),
        ("--add more.csv --remove more.csv", "No row has these ids"),
        ("--add old.csv --remove ids.txt", "already has rows"),
        ("--add loans.csv", "lacks 'key'"),
        ("--add twice.csv", "Rows 1 and 3"),
        ("--add gap.csv", "Row 2 of gap.csv has no id"),
        ("--remove absent.txt", "does not exist"),
        ("--refit -o old.csv", "would replace the data"),
    ],
)
def test_a_refused_update_leaves_the_model_as_it_was(flags, message):
    TABLE.iloc[[200, 201, 200]].to_csv("twice.csv", index=False)
    TABLE[200:202].assign(key=["a", ""]).to_csv("gap.csv", index=False)
    nearkin("fit old.csv -t risk --id key -k 3 -o m.nkn")
    before = Path("m.nkn").read_bytes()
    assert message in refusal(f"update m.nkn {flags}")
    assert Path("m.nkn").read_bytes() == before


def test_another_update_that_lands_meanwhile_is_not_overwritten(monkeypatch):
    nearkin("fit old.csv -t risk --id key -k 3 -o m.nkn")
    other = load("m.nkn").remove("0001")
    monkeypatch.setattr(SupervisedEstimator, "_refit", lambda _: other.save("m.nkn"))
    assert "changed meanwhile" in refusal("update m.nkn --refit")
    assert "0001" not in load("m.nkn").ids_


@pytest.mark.parametrize(
    ("flags", "name"), [("", "K-"), ("--test more.csv", "T-"), ("--test new.csv", "Row ")]
)
def test_a_report_names_its_worst_mistakes_by_id(flags, name):
    TABLE[:200].assign(key="K-" + TABLE["key"]).to_csv("old.csv", index=False)
    TABLE[200:].assign(key="T-" + TABLE["key"]).to_csv("more.csv", index=False)
    nearkin(f"evaluate old.csv -t risk --id key -k 1 --report r.html {flags}")
    page = Path("r.html").read_text("utf-8")
    assert re.search(rf"{name}\d", page)
    assert re.search(r"K-\d", page)


def test_an_ignored_identifier_is_not_stored():
    TABLE.assign(key="CUST-" + TABLE["key"]).to_csv("t.csv", index=False)
    nearkin("fit t.csv -t risk -k 3")
    assert b"CUST-" not in Path("t.nkn").read_bytes()
    assert "cannot name the rows" in refusal("fit t.csv -t risk --id risk")


@pytest.mark.filterwarnings("default")
def test_a_warning_is_told_as_a_note():
    nearkin("fit old.csv -t risk --id key -k 199 -o m.nkn")
    assert "Note: So few rows are left" in nearkin("update m.nkn --remove ids.txt").err


def test_a_file_without_a_target_is_refused_by_its_own_name():
    NearestNeighbors().fit(np.eye(6)).save("search.nkn")
    assert "holds a NearestNeighbors" in refusal("update search.nkn --refit")


def test_a_table_in_place_of_the_model_is_named_as_the_mistake():
    assert "replace" not in refusal("update old.csv --refit")
