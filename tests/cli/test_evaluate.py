from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import loans, nearkin, refusal
from sklearn import metrics

import nearkin as library

FEATURES = ["income", "debt", "home", "noise"]


def test_scores_on_a_test_file_are_scikit_learns():
    result = nearkin("evaluate loans.csv -t risk -k 9 --cost bad:good=5 --test new.csv --json").json
    model = library.KNNClassifier(9, cost={("bad", "good"): 5})
    new = loans(30, seed=1)
    true, predicted = new["risk"], model.fit(loans()[FEATURES], loans()["risk"]).predict(new)
    matrix = metrics.confusion_matrix(true, predicted)
    assert result["confusion"] == matrix.tolist()
    assert result["error"] == pytest.approx(1 - metrics.accuracy_score(true, predicted))
    assert result["mean_cost"] == pytest.approx((5 * matrix[0, 1] + matrix[1, 0]) / 30)
    assert result["auc"] == pytest.approx(
        metrics.roc_auc_score(true, model.predict_proba(new)[:, 1])
    )
    assert list(result["recall"].values()) == pytest.approx(
        metrics.recall_score(true, predicted, average=None)
    )
    assert result["constant"]["mean_cost"] == pytest.approx((true == "good").mean())
    assert result["constant_guess"]["mean_cost"] == "bad"


def test_regression_scores_are_scikit_learns():
    result = nearkin("evaluate margins.csv -t margin -k 9 --test new.csv --json").json
    new = loans(30, seed=1)
    model = library.KNNRegressor(9).fit(loans()[FEATURES], loans()["margin"])
    predicted = model.predict(new)
    assert result["coverage"] == new.margin.between(*model.predict_interval(new).T).mean()
    assert result["rmse"] == pytest.approx(metrics.root_mean_squared_error(new.margin, predicted))
    assert result["mae"] == pytest.approx(metrics.mean_absolute_error(new.margin, predicted))
    assert result["r2"] == pytest.approx(metrics.r2_score(new.margin, predicted))
    assert result["constant"]["rmse"] == pytest.approx(np.std(new.margin))


def test_a_large_table_is_scored_on_some_folds_unless_all_are_asked_for(monkeypatch):
    monkeypatch.setattr("nearkin.evaluation.splits.ENOUGH_GROUPS", 70)
    monkeypatch.setattr("nearkin.evaluation.splits.ENOUGH_OF_A_STRATUM", 1)
    line = "evaluate loans.csv --target risk -k 9 --json"
    result = nearkin(line).json
    assert (result["protocol"], result["tested"]) == ("2 of 5 stratified folds", 80)
    assert "--folds 5" in result["notes"][0]
    for flag in "--folds 5", "--predictions held.csv":
        assert nearkin(f"{line} {flag}").json["tested"] == 200
    held = pd.read_csv("held.csv").query("fold <= 2")
    assert result["error"] == pytest.approx((held["prediction"] != held["risk"]).mean())

    pd.concat([loans(), loans()[:60]]).to_csv("twice.csv", index=False)
    distinct = nearkin(line.replace("loans", "twice")).json["without_duplicates"]
    assert distinct["protocol"] == "2 of 5 stratified folds"


def test_folds_are_seeded_and_a_sound_table_gets_no_note(method):
    line = f"evaluate loans.csv --target risk --method {method} --json"
    result = nearkin(line).json
    assert (result["folds"], result["tested"], result["notes"]) == (5, 200, [])
    assert result["error"] < 0.7 * result["constant"]["error"]
    assert nearkin(line).json == result
    assert nearkin(line, "--seed", 1).json["brier"] != result["brier"]


def test_the_table_shows_the_figures_of_the_json():
    line = "evaluate loans.csv --target risk -k 5 --cost bad:good=5"
    result, shown = nearkin(line, "--json").json, nearkin(line).out.splitlines()
    [cost] = [row for row in shown if row.startswith("Mean cost")]
    assert f"{result['mean_cost']:.3f}" in cost
    assert f"{result['constant']['mean_cost']:.3f}  always 'bad'" in cost
    assert shown[-1].split()[-2:] == list(map(str, result["confusion"][1]))


@pytest.mark.parametrize("name", ["Patient", "c"])
def test_visits_of_one_patient_flatter_the_score_until_they_are_grouped(rng, name):
    patient = np.repeat(rng.permutation(80), 5)
    visits = pd.DataFrame(rng.normal(size=(80, 4))[patient] + rng.normal(0, 0.02, (400, 4)))
    visits = visits.add_prefix("x").assign(**{name: patient}, ill=rng.integers(0, 2, 80)[patient])
    visits.to_csv("visits.csv", index=False)
    plain = nearkin("evaluate visits.csv -t ill --method classic --json")
    assert plain.json["error"] < 0.05
    assert f"--group '{name}'" in plain.err
    grouped = nearkin(f"evaluate visits.csv -t ill --method classic --json --group {name}")
    assert grouped.json["error"] > 0.3
    assert name not in grouped.json["features"]
    assert "identifier" not in grouped.err
    shared = nearkin(f"evaluate visits.csv -t ill -k 3 --group {name} --test visits.csv")
    assert "400 test rows of 400 share" in shared.err


def test_time_folds_never_see_the_future(rng):
    days = pd.date_range("2024-01-01", periods=300)
    walk = pd.DataFrame({"day": days, "x": rng.normal(size=300), "y": np.arange(300) + 0.5})
    walk.sample(frac=1, random_state=0).to_csv("walk.csv", index=False)
    line = "evaluate walk.csv --target y -k 1 --feature-weights x=0 --json"
    assert nearkin(line).json["rmse"] < 2
    forward = nearkin(line, "--time", "day").json
    # Each period of 50 days is predicted by the day before it.
    assert (forward["tested"], forward["mae"]) == (250, pytest.approx(25.5))
    ignored = nearkin("evaluate walk.csv --target y -k 1 --json --time day --ignore Day").json
    assert ignored["features"] == ["x"]
    assert "no test on the future" in nearkin(line, "--time", "day", "--test", "walk.csv").err


def test_selection_runs_inside_each_fold(rng):
    noise = pd.DataFrame(rng.normal(size=(60, 150))).add_prefix("x").assign(y=["a", "b"] * 30)
    noise.to_csv("noise.csv", index=False)
    flags = "noise.csv --target y -k 3 --criterion error --json"
    assert min(nearkin(f"select {flags}").json["scores"]) < 0.2
    assert nearkin(f"evaluate {flags} --select").json["error"] > 0.35


def test_duplicates_and_giveaways_are_noted():
    twice = pd.concat([loans(100)] * 2).drop(columns="margin")
    twice.assign(paid=twice["risk"] == "good").to_csv("leaky.csv", index=False)
    notes = " ".join(nearkin("evaluate leaky.csv --target risk -k 3 --json").json["notes"])
    assert "exact duplicate" in notes
    assert "'paid' alone gives the target away" in notes


def test_rows_without_a_target_are_left_out_with_a_note():
    table = loans().drop(columns="margin")
    table.loc[[4, 9], "risk"] = None
    table.to_csv("gaps.csv", index=False)
    outcome = nearkin("evaluate gaps.csv --target risk -k 3 --json")
    assert outcome.json["tested"] == 198
    assert "Left out 2 rows" in outcome.err
    assert "row 5" in outcome.err


def test_a_class_of_one_row_can_have_a_cost_and_a_weight(method):
    table = loans().drop(columns="margin")
    table.loc[0, "risk"] = "fraud"
    table.to_csv("rare.csv", index=False)
    flags = f"-t risk --method {method} --json"
    result = nearkin(f"evaluate rare.csv {flags} --cost fraud:good=9 --class-weight fraud=2").json
    assert result["recall"]["fraud"] == 0
    unseen = nearkin(f"evaluate loans.csv {flags} --test rare.csv")
    assert unseen.json["recall"]["fraud"] == 0
    assert "never predicted: 'fraud'" in unseen.err


def test_scores_that_are_not_defined_are_null():
    loans().query("risk == 'good'").to_csv("good.csv", index=False)
    result = nearkin("evaluate loans.csv -t risk -k 3 --test good.csv --json").json
    assert result["auc"] is result["recall"]["bad"] is None


@pytest.mark.parametrize("targets", ["ab", "aab", "123", "777"])
def test_the_smallest_tables_get_a_score_and_a_report(targets, method):
    Path("tiny.csv").write_text("x,y\n" + "".join(f"{i}.5,{y}\n" for i, y in enumerate(targets)))
    task = "regression" if targets.isdecimal() else "classification"
    line = f"evaluate tiny.csv -t y --task {task} --method {method} --json --report r.html"
    assert nearkin(line).json["tested"] == len(targets)


def test_german_credit_beats_the_published_costs(data_folder):
    path = data_folder / "classic" / "german.data-numeric"
    flags = "--target 25 --method classic --cost 2:1=5 --json"
    assert nearkin(f"evaluate {flags} --folds 10", path).json["mean_cost"] <= 0.58
    lines = path.read_text().splitlines(keepends=True)
    Path("train").write_text("".join(lines[:690]))
    Path("test").write_text("".join(lines[690:]))
    assert nearkin(f"evaluate train {flags} --test test").json["mean_cost"] <= 0.55


def test_the_time_may_be_ignored_in_a_list():
    found = nearkin("evaluate loans.csv -t risk -k 3 --time noise --ignore noise,home --json").json
    assert found["features"] == ["income", "debt"]


def test_a_stray_label_changes_neither_auc_nor_the_calibration_curve(rng, method):
    x = np.r_[rng.normal(size=60), rng.normal(20, size=40), 0.1]
    pd.DataFrame({"x": x, "y": ["a"] * 60 + ["b"] * 40 + ["stray"]}).to_csv("t.csv", index=False)
    result = nearkin(f"evaluate t.csv -t y --method {method} --json --report r.html").json
    assert result["auc"] > 0.99
    assert result["recall"]["stray"] == 0
    assert "The probability given to “b”" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize("copies", [[3] + [1] * 199, [2] * 200, [8] * 200, [900] + [1] * 199])
@pytest.mark.parametrize("table", ["loans.csv -t risk", "margins.csv -t margin"])
def test_without_duplicates_is_the_score_of_the_table_that_has_none(table, copies):
    line = f"evaluate {table} -k 1 --json"
    clean = nearkin(line).json
    assert "without_duplicates" not in clean
    rows = pd.read_csv(path := table.split()[0])
    rows.loc[rows.index.repeat(copies)].to_csv(path, index=False)
    result = nearkin(line).json
    beside = result.pop("without_duplicates")
    assert result["tested"] == sum(copies)
    assert beside.keys() == result.keys()
    for name, bounds in clean.pop("intervals").items():
        assert beside["intervals"][name] == pytest.approx(bounds)
    assert {key: beside[key] for key in clean} | {"notes": []} == clean


def test_the_terminal_and_the_report_show_the_score_without_duplicates():
    pd.concat([loans()] * 4).drop(columns="margin").to_csv("t.csv", index=False)
    line = "evaluate t.csv -t risk -k 1"
    error = f"{nearkin(line, '--json').json['without_duplicates']['error']:.1%}"
    inflated, honest = nearkin(line, "--report", "r.html").out.split("Without duplicates: 200")
    assert error in honest
    assert error not in inflated
    assert f"Without duplicates it is <b>{error}</b>" in Path("r.html").read_text("utf-8")


def test_copies_in_a_test_file_or_in_later_rows_are_left_out_of_the_second_score():
    pd.concat([loans(30, seed=1), loans()[:50]]).to_csv("mixed.csv", index=False)
    line = "evaluate loans.csv -t risk -k 1 --json --test"
    beside = nearkin(line, "mixed.csv").json["without_duplicates"]
    assert beside["confusion"] == nearkin(line, "new.csv").json["confusion"]
    assert "no score without duplicates" in nearkin(line, "loans.csv").err

    again = pd.concat([loans(100), loans(100)[:20]]).drop(columns="margin")
    again.assign(day=range(120)).to_csv("t.csv", index=False)
    result = nearkin("evaluate t.csv -t risk -k 1 --json --time day --ignore day").json
    assert (result["tested"], result["without_duplicates"]["tested"]) == (100, 80)


@pytest.mark.parametrize(("distinct", "k", "tested"), [(3, 1, 3), (2, 1, 2), (3, 5, None)])
def test_few_distinct_rows_never_cost_the_first_score(distinct, k, tested):
    Path("t.csv").write_text("x,y\n" + "".join(f"{i % distinct}.5,{i % 2}\n" for i in range(60)))
    result = nearkin(f"evaluate t.csv -t y -k {k} --json").json
    assert result["tested"] == 60
    assert result.get("without_duplicates", {}).get("tested") == tested


@pytest.mark.parametrize("size", [1e-140, 1e138])
def test_tiny_and_huge_targets_are_scored_and_drawn(size):
    line = "evaluate margins.csv -t margin -k 5 -q 1 --json"
    plain = nearkin(line).json
    table = pd.read_csv("margins.csv")
    table.assign(margin=table["margin"] * size).to_csv("margins.csv", index=False)
    scaled = nearkin(line, "--report", "r.html").json
    assert (scaled["r2"], scaled["rmse"] / size) == pytest.approx((plain["r2"], plain["rmse"]))
    assert scaled["notes"] == []


def dated(rng, trend):
    x = rng.normal(size=300).round(3)
    y = (x + trend * np.arange(300) + rng.normal(0, 0.3, 300)).round(3)
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=300), "x": x, "y": y})
    table.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    return table


def test_a_date_brings_the_score_on_the_latest_fifth(rng):
    table = dated(rng, trend=1)
    line = "evaluate t.csv -t y -k 5 -q 1"
    result = nearkin(line, "--json").json
    later = result.pop("later")
    assert later.keys() == result.keys()
    past, future = table[:240], table[240:]
    model = library.KNNRegressor(5, q=1).fit(past[["day", "x"]], past.y)
    rmse = metrics.root_mean_squared_error(future.y, model.predict(future))
    assert (later["tested"], later["rmse"]) == (60, pytest.approx(rmse))
    assert later["coverage"] == future.y.between(*model.predict_interval(future).T).mean()
    [note] = result["notes"]
    assert "much worse on later rows" in note

    shuffled, shown = nearkin(line, "--report", "r.html").out.split("On later rows: 60 held-out")
    assert f"{rmse:.4g}" in shown
    assert f"{rmse:.4g}" not in shuffled
    assert f"On later rows it is <b>{rmse:.4g}</b>" in Path("r.html").read_text("utf-8")


def test_later_rows_that_are_no_worse_get_no_note(rng):
    dated(rng, trend=0)
    result = nearkin("evaluate t.csv -t y -k 5 --feature-weights day=0 --json").json
    assert (result["later"]["tested"], result["notes"]) == (60, [])


@pytest.mark.parametrize("flags", ["--ignore day", "--time day", "--test t.csv"])
def test_only_shuffled_folds_with_a_date_among_the_features_get_a_later_score(rng, flags):
    dated(rng, trend=1)
    assert "later" not in nearkin(f"evaluate t.csv -t y -k 5 --json {flags}").json


def test_too_few_earlier_rows_never_cost_the_first_score(rng):
    dated(rng, trend=0).assign(day=["2024-01-01"] * 3 + ["2024-01-02"] * 297).to_csv(
        "t.csv", index=False
    )
    result = nearkin("evaluate t.csv -t y -k 5 --json").json
    assert (result["tested"], "later" in result) == (300, False)
    assert "no score on later rows" in result["notes"][0]


@pytest.mark.parametrize("flags", ["", "--select --max-features 1"])
def test_the_time_stays_a_feature_and_reaches_auto(rng, flags, monkeypatch):
    table = dated(rng, trend=0).assign(day=np.arange(1, 301))  # which looks like a row number
    table.to_csv("t.csv", index=False)
    nearkin(f"fit t.csv -t y --time DAY {flags}")
    model = library.load("t.nkn")
    assert (model.time, set(model.feature_names_in_)) == ("day", {"day", "x"})

    times, fit = [], library.AutoKNNRegressor.fit
    monkeypatch.setattr(
        library.AutoKNNRegressor,
        "fit",
        lambda self, *rows, **more: times.append(self.time) or fit(self, *rows, **more),
    )
    nearkin(f"evaluate t.csv -t y --time day --folds 2 {flags}")
    assert times == ["day", "day"]


def test_fit_keeps_rows_without_a_time_and_says_when_the_time_is_unused(rng):
    table = dated(rng, trend=0)
    table.assign(day=table.day.mask(table.index < 9)).to_csv("t.csv", index=False)
    result = nearkin("fit t.csv -t y --time day -k 3 --json").json
    assert result["rows"] == 300
    assert "--time does not change this model" in result["notes"][0]
    assert "--time needs dates or numbers" in refusal("fit loans.csv -t risk --time home")
