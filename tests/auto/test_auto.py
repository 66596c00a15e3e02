import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes, load_wine, make_friedman1
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits

from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNClassifier, KNNRegressor
from nearkin.auto import basis as shapes
from nearkin.metric_learning import sample as sample


def rmse(predicted, true):
    return np.sqrt(np.mean((predicted - true) ** 2))


def test_beats_a_forest_on_a_smooth_problem_with_idle_columns():
    rows, values = make_friedman1(1500, 15, noise=0.5, random_state=0)
    model = AutoKNNRegressor().fit(rows[:1000], values[:1000])
    forest = RandomForestRegressor(30, random_state=0).fit(rows[:1000], values[:1000])
    assert rmse(model.predict(rows[1000:]), values[1000:]) < 0.7 * rmse(
        forest.predict(rows[1000:]), values[1000:]
    )
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[:5].min() > 3 * model.feature_importances_[5:].max()


def test_takes_a_raw_table(rng):
    count = 6000
    skewed, shop, day = (
        rng.lognormal(0, 3, count),
        rng.integers(0, 1000, count),
        rng.integers(0, 1000, count),
    )
    signal = np.log(skewed) / 3 + rng.normal(size=1000)[shop] + (day > 500)
    skewed[:3] = 1e200
    table = pd.DataFrame(
        {
            "skewed": skewed,
            "shop": shop.astype(str),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"),
            "id": np.arange(count).astype(str),
            "empty": np.nan,
            "gaps": np.where(rng.random(count) < 0.5, np.nan, rng.normal(size=count)),
        }
    )
    signal += table.gaps.isna().to_numpy()
    model = AutoKNNRegressor().fit(table[:5000], signal[:5000] + rng.normal(0, 0.1, 5000))
    assert rmse(model.predict(table[5000:]), signal[5000:]) < 0.35
    assert model.feature_importances_[3:5].max() < 0.02


@pytest.mark.parametrize("classify", [False, True])
def test_explanations_add_up_to_the_prediction(classify, rng):
    rows, target = (load_wine if classify else load_diabetes)(return_X_y=True)
    rows, target = np.r_[rows, rows[:20]], np.r_[target, target[:20]]
    model = (AutoKNNClassifier if classify else AutoKNNRegressor)()
    model.fit(rows, target, rng.uniform(0.5, 2, len(rows)))
    queries = np.r_[rows[:3], rows[50:60] * 1.05]
    lines = model.explain(queries)
    parts = np.eye(3)[lines.target] if classify else lines[["target"]].to_numpy()
    totals = (
        pd.DataFrame(parts * lines[["weight"]].to_numpy()).groupby(lines["query"]).sum().squeeze()
    )
    assert_allclose(
        totals, (model.predict_proba if classify else model.predict)(queries), atol=1e-9
    )
    real = lines[lines.row >= 0]
    assert_array_equal(real.target, target[real.row])
    assert_allclose(real.groupby("query").weight.sum(), 1)
    assert (real.groupby("query").weight.diff().dropna() <= 0).all()
    assert not real.duplicated(["query", "row"]).any()


def test_probabilities_are_calibrated_and_never_zero(rng):
    rows = rng.normal(size=(8000, 4))
    chance = 1 / (1 + np.exp(-3 * rows[:, 0] * rows[:, 1] - rows[:, 2]))
    model = AutoKNNClassifier().fit(rows[:3000], rng.random(3000) < chance[:3000])
    said = model.predict_proba(rows[3000:])[:, 1]
    bins = (said * 5).astype(int)
    assert_allclose(np.bincount(bins, said - chance[3000:]) / np.bincount(bins), 0, atol=0.06)
    assert model.predict_proba(rows * 100).min() > 0


def test_a_rare_costly_class_is_caught(rng):
    rows, rare = rng.normal(size=(16000, 6)), np.arange(16000) % 200 == 0
    rows[rare, :2] += 2
    model = AutoKNNClassifier(cost={(True, False): 100}).fit(rows[:8000], rare[:8000])
    flagged = model.predict(rows[8000:])
    assert (
        np.where(flagged, ~rare[8000:], 100 * rare[8000:]).mean() < 0.2
    )  # flagging none costs 0.5
    assert model.predict_proba(rows[8000:])[:, 1].mean() == pytest.approx(0.005, rel=0.4)


@pytest.mark.parametrize("shape", [(400, 10), (300, 200), (80, 400)])
@pytest.mark.parametrize("seed", range(2))
def test_random_labels_teach_nothing(shape, seed):
    rng, count = np.random.default_rng(seed), shape[0]
    table = pd.DataFrame(rng.normal(size=(2 * count, shape[1]))).assign(
        id=np.arange(2 * count).astype(str)
    )
    labels = rng.permutation(np.arange(count) % 2)
    chances = AutoKNNClassifier().fit(table[:count], labels).predict_proba(table[count:])
    assert np.abs(chances - 0.5).mean() < 0.05
    classic = KNNClassifier(feature_weights="learn", criterion="error").fit(table[:count], labels)
    assert classic.loo_score_ > 0.5 - 3.5 * 0.5 / np.sqrt(count)


def test_a_perfect_fit_to_random_labels_is_not_believed():
    for rng in map(np.random.default_rng, range(10)):
        rows, labels = rng.normal(size=(100, 300)), rng.permutation(np.arange(50) % 2)
        assert KNNClassifier(feature_weights="learn").fit(rows[:50], labels).loo_score_ > 0.35
        chances = AutoKNNClassifier().fit(rows[:50], labels).predict_proba(rows[50:])
        assert np.abs(chances - 0.5).mean() < 0.1


def test_groups_are_left_out_in_all_learning(rng):
    patient = np.repeat(np.arange(400), 5)
    table = pd.DataFrame(rng.normal(size=(400, 8))[patient] + rng.normal(0, 0.01, (2000, 8)))
    table["patient"] = patient.astype(str)
    labels = rng.integers(0, 2, 400)[patient]
    careless = AutoKNNClassifier().fit(table[:1000], labels[:1000])
    careful = AutoKNNClassifier().fit(table[:1000], labels[:1000], groups=patient[:1000])
    assert np.abs(careless.predict_proba(table[1000:]) - 0.5).mean() > 0.15
    assert np.abs(careful.predict_proba(table[1000:]) - 0.5).mean() < 0.08


def test_groups_do_not_hide_a_real_signal(rng):
    rows = rng.normal(size=(900, 6))
    values = rows[:, 0] + np.abs(rows[:, 1])
    model = AutoKNNRegressor().fit(rows[:600], values[:600], groups=np.arange(600) % 4)
    assert rmse(model.predict(rows[600:]), values[600:]) < 0.2


def test_few_distinct_rows_are_learned_by_heart(rng):
    rows = rng.integers(0, 2, (3000, 3))
    parity = rows.sum(axis=1) % 2
    noisy = np.where(rng.random(3000) < 0.1, 1 - parity, parity)
    assert_allclose(
        AutoKNNClassifier().fit(rows, noisy).predict_proba(rows)[:, 1],
        0.1 + 0.8 * parity,
        atol=0.06,
    )


def test_copied_rows_do_not_narrow_the_intervals_but_are_recalled(rng):
    rows = rng.normal(size=(1500, 3))
    values = rows[:, 0] + rng.normal(size=1500)
    model = AutoKNNRegressor().fit(np.tile(rows[:700], (2, 1)), np.tile(values[:700], 2))
    low, high = model.predict_interval(rows[700:]).T
    assert np.mean((low <= values[700:]) & (values[700:] <= high)) > 0.86
    assert rmse(model.predict(rows[:700]), values[:700]) < 0.4


def test_a_regression_never_runs_away(rng):
    rows = np.c_[rng.normal(size=300), rng.integers(0, 2, 300)]
    rows[:100] = [0, 1e-300]
    values = 5 * rows[:, 0]
    predicted = (
        AutoKNNRegressor()
        .fit(rows, values)
        .predict([[1e300, 0], [-1e9, 1e9], [0, 0], [np.nan, np.nan]])
    )
    assert values.min() <= predicted[1] < -8 < 8 < predicted[0] <= values.max()
    assert_allclose(predicted[2:], 0, atol=0.5)


@pytest.mark.parametrize("pool_rows", [30_000, 800])
def test_threads_and_batches_change_nothing(pool_rows, rng, monkeypatch):
    monkeypatch.setattr(sample, "POOL_ROWS", pool_rows)
    rows = rng.normal(size=(2500, 30))
    labels = np.digitize(rows[:, 0] * rows[:, 1] + rows[:, 2], [-1, 1])
    with threadpool_limits(1):
        expected = (
            AutoKNNClassifier(n_jobs=1).fit(rows[:2400], labels[:2400]).predict_proba(rows[2400:])
        )
    model = AutoKNNClassifier(n_jobs=3).fit(rows[:2400], labels[:2400])
    assert_array_equal(model.predict_proba(rows[2400:]), expected)
    assert_array_equal(model.predict_proba(rows[-1:]), expected[-1:])
    assert np.mean(expected.argmax(axis=1) == labels[2400:]) > 0.8


def test_a_very_wide_table_keeps_its_telling_columns(rng, monkeypatch):
    monkeypatch.setattr(shapes, "MAX_COLUMNS", 10)
    rows = rng.normal(size=(400, 100))
    model = AutoKNNClassifier().fit(rows[:300], rows[:300, 77] > 0)
    assert model.score(rows[300:], rows[300:, 77] > 0) > 0.9
    assert np.count_nonzero(model.feature_importances_) <= 10


def test_many_classes(rng):
    labels = np.arange(1500) % 100
    rows = rng.normal(size=(100, 5))[labels] + rng.normal(0, 0.1, (1500, 5))
    assert (
        AutoKNNClassifier().fit(rows[:1000], labels[:1000]).score(rows[1000:], labels[1000:]) > 0.97
    )


@pytest.mark.parametrize("scale", ["standard", None])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "gower"])
def test_classic_estimators_learn_feature_weights(scale, metric, rng):
    table = pd.DataFrame(rng.normal(size=(900, 8)) * 10.0 ** np.arange(8))
    table["kind"], table["idle"] = rng.choice(list("abc"), (2, 900))
    values = table[0] + 2 * (table.kind == "a")
    plain, learned = (
        KNNRegressor(feature_weights=weights, scale=scale, metric=metric).fit(
            table[:600], values[:600]
        )
        for weights in (None, "learn")
    )
    assert rmse(learned.predict(table[600:]), values[600:]) < 0.5 * rmse(
        plain.predict(table[600:]), values[600:]
    )
    assert set(np.argsort(learned.feature_importances_)[-2:]) == {0, 8}


def test_a_table_sorted_by_its_target_with_an_identifier(rng):
    flag = rng.integers(0, 2, 3000)
    labels = rng.random(3000) < 0.15 + 0.7 * flag
    table = pd.DataFrame({"flag": flag, "id": [f"r{row}" for row in range(3000)]})
    order = np.argsort(labels[:2000], kind="stable")
    model = AutoKNNClassifier().fit(table.iloc[order], labels[order])
    assert_allclose(model.predict_proba(table[2000:])[:, 1], 0.15 + 0.7 * flag[2000:], atol=0.1)


@pytest.mark.parametrize("noise", [0, 0.2])
def test_things_that_are_measured_again_are_recognised(noise, rng):
    product = rng.integers(0, 300, 1800)
    table = pd.DataFrame({"product": product.astype(str), "price": rng.random(300)[product]})
    values = rng.normal(size=300)[product] + rng.normal(0, noise, 1800)
    assert (
        AutoKNNRegressor().fit(table[:1200], values[:1200]).score(table[1200:], values[1200:])
        > 0.85
    )


def test_a_signal_that_few_rows_carry_is_believed(rng):
    rows, rare = rng.normal(size=(600, 3)), np.arange(600) < 3
    rows[rare] += 8
    assert AutoKNNClassifier().fit(rows, rare).predict_proba([[8, 8, 8]])[0, 1] > 0.5
    line = np.arange(6.0)
    assert AutoKNNRegressor().fit(line[:, None], line).score(line[:, None], line) > 0.9
    labels = np.r_[0:40, 0]
    rows = rng.normal(size=(40, 5))[labels] + rng.normal(0, 0.01, (41, 5))
    assert AutoKNNClassifier().fit(rows, labels).score(rows + 0.01, labels) > 0.9


def test_one_wild_target_does_only_local_harm():
    rows, values = make_friedman1(1500, noise=1, random_state=0)
    values[5] *= 1000
    predicted = AutoKNNRegressor().fit(rows[:1000], values[:1000]).predict(rows[1000:])
    assert np.median(np.abs(predicted - values[1000:])) < 1.3


def test_extreme_sample_weights(rng):
    rows = rng.normal(size=(100, 2))
    model = AutoKNNRegressor().fit(rows, rows[:, 0], np.r_[1e40, np.ones(99)])
    assert np.isfinite(model.predict(rows)).all()
