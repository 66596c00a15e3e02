"""`outliers`, and `neighbors` under a model's metric."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import loans, nearkin, refusal
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import InputError, KNNOutlierDetector, NearestNeighbors, load


@pytest.fixture
def odd_loans():
    table = loans().drop(columns=["risk", "margin"])
    table.loc[6, "debt"], table.loc[40, "home"] = 2000, "boat"
    table.insert(0, "loan", [f"L-{n:03}" for n in range(200)])
    table.to_csv("odd.csv", index=False)
    return table


def test_outliers_are_scored_and_blamed(odd_loans):
    outcome = nearkin("outliers odd.csv --id loan")
    found = outcome.table
    pd.testing.assert_frame_equal(found[list(odd_loans)], odd_loans)
    detector = KNNOutlierDetector(id_column="loan").fit(odd_loans)
    assert_allclose(found["outlier_score"], -detector.score_samples(None))
    assert_array_equal(found["outlier"], detector.predict(None) < 0)
    assert found["reason_1"][[6, 40]].tolist() == ["debt", "home"]
    assert pd.isna(found["reason_2"][6])
    assert found["reason_1"].count() == 20
    assert "Oddest first: L-006, L-040" in outcome.err


def test_outliers_as_json_with_a_given_share(odd_loans):
    result = nearkin("outliers odd.csv --id loan --contamination 0.2 --reasons 1 --json").json
    assert (len(result["outliers"]), result["outliers"][0]) == (40, 7)
    assert list(result["scores"][6]) == ["id", "outlier_score", "outlier", "reason_1"]
    assert all(
        line["outlier"] == (line["outlier_score"] > result["threshold"])
        for line in result["scores"]
    )
    assert all(line["reason_1"] for line in result["scores"] if line["outlier"])


def test_earlier_results_are_no_features(odd_loans):
    nearkin("outliers odd.csv --id loan -o scored.csv")
    again = nearkin("outliers scored.csv --id loan")
    assert_allclose(again.table["outlier_score_2"], again.table["outlier_score"])
    assert "earlier results" in again.err
    odd_loans.rename(columns={"home": "reason_1"}).to_csv("own.csv", index=False)
    assert nearkin("outliers own.csv --id loan").table["reason_1_2"][40] == "reason_1"


def test_an_id_with_a_kind_is_compared():
    Path("firms.csv").write_text("name,staff\nHarbour Bakery,9\nOakwood Joinery,9\nAcme,9\n")
    Path("asked.csv").write_text("name,staff\noakwod joinery,9\n")
    found = nearkin("neighbors firms.csv --id name --text name --queries asked.csv -k 1").table
    assert found[["query_id", "id"]].to_numpy().tolist() == [["oakwod joinery", "Oakwood Joinery"]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("outliers odd.csv --contamination 5", "--contamination"),
        ("outliers odd.csv -k 200", "199"),
        ("outliers one.csv", "one row"),
        ("outliers odd.csv --feature-weights learn", "no target"),
        ("neighbors odd.csv --model search.nkn --metric cosine", "Leave out --metric"),
        ("neighbors one.csv --model search.nkn", "debt"),
        ("predict search.nkn odd.csv", "predicts no target"),
    ],
)
def test_refusals(line, message, odd_loans):
    Path("one.csv").write_text("income,noise\n1,2\n")
    NearestNeighbors(id_column="loan").fit(odd_loans).save("search.nkn")
    assert message in refusal(line)


def test_a_wide_sparse_file():
    lines = [f"0 {n % 3 + 1}:1 {n + 10}:0.5" for n in range(30)]
    Path("wide.svm").write_text("\n".join([*lines, "0 90000:9"]) + "\n")
    assert nearkin("outliers wide.svm --json").json["outliers"] == [31]
    assert nearkin("neighbors wide.svm -k 1 --metric cosine").table["row"][:4].tolist() == [
        4,
        5,
        6,
        1,
    ]


@pytest.mark.parametrize("method", ["--feature-weights learn", "--method auto"])
def test_neighbors_under_a_learned_metric(method):
    table = loans(150).drop(columns="risk")
    table.insert(0, "loan", [f"L-{n}" for n in range(150)])
    table.to_csv("known.csv", index=False)
    nearkin(f"fit known.csv -t margin --id loan -o known.nkn {method}")
    new = loans(12, seed=1).drop(columns=["risk", "margin"])
    new.to_csv("asked.csv", index=False)
    every = load("known.nkn").compare(new, n_neighbors=150).sort_values(["query", "distance"])

    # Only the rows of DATA are searched, whichever the model holds.
    table[50:].to_csv("some.csv", index=False)
    found = nearkin("neighbors some.csv --model known.nkn --queries asked.csv -k 3").table
    expected = every[every["row"] >= 50].groupby("query").head(3)
    assert_array_equal(found["id"], expected["id"])
    assert_allclose(found["distance"], expected["distance"])
    own = nearkin("neighbors some.csv --model known.nkn -k 99").table
    assert (own["query_id"] != own["id"]).all()
    assert np.all(np.diff(own["distance"].to_numpy().reshape(100, 99)) >= 0)


def test_a_total_is_skipped_though_only_an_unused_column_shows_it():
    table = loans(40)[["home", "debt", "income"]]
    table.to_csv("plain.csv", index=False)
    Path("totalled.csv").write_text(table.to_csv(index=False) + f"Total,,{table['income'].sum()}\n")
    nearkin("fit plain.csv -t income -k 3")
    for line in "predict plain.nkn", "outliers --ignore income", "neighbors --model plain.nkn":
        assert nearkin(line, "totalled.csv").out == nearkin(line, "plain.csv").out


def test_a_dict_of_single_values_is_refused():
    with pytest.raises(InputError, match="a list for each column"):
        NearestNeighbors(1).fit({"a": [1, 2]}).kneighbors({"a": 1})
