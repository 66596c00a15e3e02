import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import loans, nearkin, refusal

import nearkin as library

FEATURES = ["income", "debt", "home", "noise"]


def test_predictions_are_those_of_the_library(method):
    nearkin(f"fit loans.csv --target RISK --method {method} --cost Bad:good=5")
    table = nearkin("predict loans.nkn new.csv --proba --novelty").table

    kind = library.KNNClassifier if method == "classic" else library.AutoKNNClassifier
    model = kind(cost={("bad", "good"): 5}).fit(loans()[FEATURES], loans()["risk"])
    new = loans(30, seed=1)
    assert table["prediction"].tolist() == model.predict(new).tolist()
    shares = table[["probability_bad", "probability_good"]]
    np.testing.assert_allclose(shares, model.predict_proba(new), atol=1e-9)
    np.testing.assert_allclose(table["novelty"], model.novelty(new))


def test_intervals_are_those_of_the_saved_model(method):
    nearkin(f"fit margins.csv --target margin --method {method} -o m.nkn")
    table = nearkin("predict m.nkn new.csv --interval 0.8").table
    expected = library.load("m.nkn").predict_interval(loans(30, seed=1), 0.8)
    np.testing.assert_allclose(table[["lower", "upper"]], expected)


def test_the_default_method_is_auto_until_a_classic_flag_is_given():
    assert nearkin("fit loans.csv --target risk --json").json["method"] == "auto"
    assert nearkin("fit loans.csv --target risk --scale none --json").json["method"] == "classic"


def test_classic_flags_reach_the_estimator():
    nearkin(
        "fit loans.csv --target risk -k 3,5 --weights distance-squared --metric minkowski -p 3 "
        "--scale robust --feature-weights Noise=0 --criterion error --decision vote "
        "--class-weight bad=2 --algorithm brute -q 0.5 --jobs 1"
    )
    assert library.load("loans.nkn").get_params() == {
        "n_neighbors": [3, 5],
        "weights": "distance_squared",
        "q": 0.5,
        "metric": "minkowski",
        "p": 3,
        "scale": "robust",
        "feature_weights": {"noise": 0},
        "categorical": None,
        "text": None,
        "id_column": None,
        "criterion": "error",
        "cost": None,
        "decision": "vote",
        "class_weight": {"bad": 2},
        "algorithm": "brute",
        "n_jobs": 1,
        "metric_params": None,
        "radius": None,
        "outlier_label": None,
    }


@pytest.mark.parametrize(
    ("values", "flags", "task"),
    [
        (range(10), "", "classification"),
        (range(11), "", "regression"),
        ([0.5, 1.5], "", "regression"),
        ([True, False], "", "classification"),
        (range(11), "--cost 2:1=5", "classification"),
        (range(3), "--task regression", "regression"),
        ([0.5, 1.5], "--task classification", "classification"),
    ],
)
def test_the_task_is_chosen_and_printed(values, flags, task):
    loans()[FEATURES].assign(y=np.resize(values, 200)).to_csv("t.csv", index=False)
    outcome = nearkin(f"fit t.csv --target y -k 3 --json {flags}")
    assert outcome.json["task"] == task
    assert f"Task: {task}" in outcome.err


@pytest.mark.parametrize(
    ("first", "second", "cost"),
    [
        ("1", "2", "2:1=5"),
        ("1.0", "2.0", "2:1=5"),
        ("1", "2", "2.0:01=5"),
        ("001", "002", "2:1=5"),
        ("0.50", "2", "2:.5=5"),
        ("-2", "-1", "-1:-2=5"),
        ("<=50K", ">50K", ">50k:<=50K=5"),
        ("a:b", "c:d", "c:d:a:b=5"),
    ],
)
def test_costs_find_their_classes_however_they_are_spelled(first, second, cost):
    loans()[FEATURES].assign(y=[first, second] * 100).to_csv("t.csv", index=False)
    assert nearkin("fit t.csv --target y -k 3 --json --cost", cost).json["cost"] == [[0, 1], [5, 0]]


def test_cells_come_back_as_typed_in_any_column_order():
    nearkin("fit loans.csv --target risk -k 5")
    lines = ["id,HOME,noise,debt,income,prediction", "007,Own,+0.10,5.0,8e1,x", "=1,boat,?,40,20,"]
    Path("odd.csv").write_text("\n".join(lines))
    outcome = nearkin("predict loans.nkn odd.csv")
    added = ["prediction_2", "good", "bad"]
    assert outcome.out.splitlines() == [f"{a},{b}" for a, b in zip(lines, added, strict=True)]
    assert "never saw: 'boat'" in outcome.err
    assert "'prediction_2'" in outcome.err


def test_a_file_without_a_header_may_lack_the_target():
    loans().iloc[:, :5].to_csv("plain.data", sep=" ", header=False, index=False)
    loans().iloc[:9, :4].to_csv("new.data", sep=" ", header=False, index=False)
    nearkin("fit plain.data --target 5 -k 1")
    table = nearkin("predict plain.nkn new.data").table
    assert table["prediction"].tolist() == loans()["risk"][:9].tolist()


def test_a_model_from_python_predicts_from_standard_input(monkeypatch):
    model = library.KNNRegressor(3).fit(loans()[FEATURES], loans()["margin"])
    model.save("m.nkn")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path("new.csv").read_bytes())))
    predicted = nearkin("predict m.nkn -").table["prediction"]
    np.testing.assert_allclose(predicted, model.predict(loans(30, seed=1)))


def test_a_model_of_an_array_takes_columns_by_position():
    known = loans()[["income", "debt"]]
    library.KNNClassifier(1).fit(known.to_numpy(), loans()["risk"]).save("m.nkn")
    known.to_csv("two.csv", index=False)
    assert nearkin("predict m.nkn two.csv").table.equals(known.assign(prediction=loans()["risk"]))


@pytest.mark.parametrize("name", ["zoned.csv", "zoned.parquet", "local.csv"])
def test_a_model_with_a_time_zone_finds_the_same_moments(name):
    hours = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=9, freq="h", tz="Asia/Tokyo")})
    library.KNNRegressor(1).fit(hours, range(9)).save("m.nkn")
    hours.to_csv("zoned.csv", index=False)
    hours.to_parquet("zoned.parquet")
    hours["at"].dt.tz_localize(None).to_csv("local.csv", index=False)
    assert nearkin("predict m.nkn", name).table["prediction"].tolist() == list(range(9))


def test_chunks_join_up_as_csv_and_as_json(monkeypatch):
    nearkin("fit loans.csv --target risk -k 5")
    many = loans(6_000, seed=2)
    many.to_csv("many.csv", index=False)
    monkeypatch.setattr("nearkin.cli.saved.OUTPUT_CELLS", 2_000)
    expected = library.load("loans.nkn").predict(many).tolist()
    assert nearkin("predict loans.nkn many.csv").table["prediction"].tolist() == expected
    result = nearkin("predict loans.nkn many.csv --json").json
    assert [line["prediction"] for line in result["predictions"]] == expected
    assert result["rows"] == 6_000
    assert nearkin("explain loans.nkn many.csv --row 5999 --json").json["values"] == (
        many[FEATURES].iloc[5998].to_dict()
    )


def test_a_fault_in_a_late_chunk_leaves_the_earlier_output_whole(monkeypatch, folder):
    nearkin("fit loans.csv --target risk -k 5")
    Path("many.csv").write_text(loans(6_000).to_csv(index=False) + "oops,1,own,0,good,1\n")
    Path("out.csv").write_text("earlier")
    monkeypatch.setattr("nearkin.cli.saved.OUTPUT_CELLS", 2_000)
    assert "6002" in refusal("predict loans.nkn many.csv -o out.csv").replace(",", "")
    assert Path("out.csv").read_text() == "earlier"
    assert not list(folder.glob(".*"))


def test_predicting_into_the_input_keeps_its_cells():
    nearkin("fit loans.csv --target risk -k 5")
    assert nearkin("predict loans.nkn new.csv -o new.csv --json").json["rows"] == 30
    pd.testing.assert_frame_equal(pd.read_csv("new.csv").iloc[:, :-1], loans(30, seed=1))


def test_selection_leaves_a_model_that_needs_only_the_chosen_columns(method):
    facts = nearkin(f"fit margins.csv --target margin --select --method {method} --json").json
    assert {"income", "debt"} <= set(facts["selection"]["selected"]) <= set(FEATURES[:3])
    loans(5)[FEATURES[:3]].to_csv("few.csv", index=False)
    assert len(nearkin("predict margins.nkn few.csv").table) == 5


def test_select_shows_the_selectors_steps():
    selector = library.GreedySelector(library.KNNRegressor(7), patience=1)
    selector.fit(loans()[FEATURES], loans()["margin"])
    result = nearkin("select margins.csv --target margin -k 7 --patience 1 --json").json
    assert result["order"] == [FEATURES[j] for j in selector.order_]
    assert result["scores"] == pytest.approx(selector.scores_)
    assert set(result["selected"]) == set(selector.get_feature_names_out())
    assert f"{selector.scores_[1]:.2f}" in nearkin("select margins.csv --target margin -k 7").out


MESSY = {
    "energy_semicolon.csv": (768, 10),
    "energy.xlsx": (768, 10),
    "Auto.data": (397, 9),
    "steel_faults_bom.csv": (1941, 34),
    "bikes_latin1.csv": (310, 10),
    "gdp_per_capita.csv": (189, 7),
    "beer_consumption.csv": (365, 7),
    "breast-cancer.csv": (286, 10),
    "labor.arff": (57, 17),
}


@pytest.mark.parametrize("name", MESSY)
def test_files_as_people_saved_them_fit_and_predict(data_folder, name):
    path = data_folder / "messy" / name
    facts = nearkin("inspect --json", path).json
    assert (facts["rows"], len(facts["columns"])) == MESSY[name]
    target = [column["name"] for column in facts["columns"] if column["kind"] != "ignored"][-1]
    nearkin("fit -o m.nkn", path, "--target", target)
    predicted = nearkin("predict m.nkn", path).table["prediction"]
    assert predicted.count() == facts["rows"]


def test_a_stray_cell_is_named_with_the_flag_that_settles_it(data_folder):
    path = data_folder / "messy" / "algerian_forest_fires.csv"
    message = refusal("fit --target Classes", path)
    assert all(part in message for part in ("171", "14.6 9", "--missing"))
    facts = nearkin("fit --target Classes --json", path, "--missing", "14.6 9").json
    assert facts["classes"] == ["fire", "not fire"]


def test_a_radius_takes_the_place_of_k():
    assert nearkin("fit loans.csv --target risk --radius 8,9 --json").json["radius"] in (8, 9)
    nearkin("fit loans.csv --target risk --radius 0.01")
    assert "within the radius" in refusal("predict loans.nkn new.csv")

    far = pd.read_csv("loans.csv")
    far.loc[149, "debt"] = 9999
    far.to_csv("far.csv", index=False)
    assert "of query 150 in far.csv" in refusal("predict loans.nkn far.csv")
    assert "of query 149 (counting" in refusal("evaluate far.csv --target risk --radius 9")


def test_a_model_of_several_targets_is_for_python():
    library.KNNRegressor(3).fit(loans()[["noise"]], loans()[["income", "debt"]].fillna(0)).save(
        "m.nkn"
    )
    assert "for_target" in refusal("predict m.nkn new.csv")
    assert "for_target" in refusal("update m.nkn --refit")
