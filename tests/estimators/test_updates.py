"""Adding and removing rows, against the naive result."""

import copy
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNClassifier, KNNRegressor, NeighborIndex
from nearkin.utils.errors import InputError

FITTED, ROWS = 400, 480
EVERY = [AutoKNNClassifier, AutoKNNRegressor, KNNClassifier, KNNRegressor]


def table(rows, seed=0):
    """Steps that call for trees, a telling text, rare levels, gaps, and repeated rows."""
    rng = np.random.default_rng(seed)
    a, b, happy = rng.normal(size=rows), rng.normal(size=rows), rng.random(rows) < 0.5
    words = rng.choice(["red", "tall", "old", "calm", "wide", "far", "dry", "new"], (rows, 4))
    X = pd.DataFrame(
        {
            "a": a,
            "shop": [f"shop {n}" if n > 1 else None for n in rng.zipf(1.3, rows) % 300],
            "b": np.where(rng.random(rows) < 0.1, np.nan, b),
            "note": [
                " ".join(["good" if h else "bad", *w]) for h, w in zip(happy, words, strict=True)
            ],
            "day": pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(900, size=rows), "D"),
        }
    )
    y = 3.0 * ((a > 0) ^ (b > 0)) + 2 * happy + rng.normal(size=rows) / 4
    source = np.where(np.arange(rows) % 40 == 39, np.arange(rows) // 3, np.arange(rows))
    return X.iloc[source].set_axis([f"r{i}" for i in range(rows)]), y[source]


X, VALUES = table(ROWS)
LABELS = np.where(VALUES > 1, "high", "low").astype(object)
LABELS[[5, 410, 450]] = "alone", "extra", "extra"
QUERIES = pd.concat([table(60, seed=1)[0], X[::9]])


def target(model):
    return LABELS if hasattr(model, "predict_proba") else VALUES


def outputs(model, queries=QUERIES):
    return getattr(model, "predict_proba", model.predict)(queries)


@pytest.fixture(scope="module")
def fitted():
    models = {kind: kind(text="note", categorical="shop", n_jobs=1) for kind in EVERY}
    return {kind: m.fit(X[:FITTED], target(m)[:FITTED]) for kind, m in models.items()}


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.nkn")
    return nearkin.load(tmp_path / "model.nkn")


def unpacked(model, tmp_path):
    model.save(tmp_path / "model.nkn")
    with zipfile.ZipFile(tmp_path / "model.nkn") as archive:
        return b"".join(map(archive.read, archive.namelist()))


def steps(rng, first, total, stay=()):
    """Random steps, each with the rows that it concerns and the rows held after it."""
    held, arrived = np.arange(first), first
    for step in rng.choice(["add", "remove", "load", "pickle"], 10, p=[0.35, 0.35, 0.2, 0.1]):
        rows = held[:0]
        if step == "add":
            rows = np.arange(arrived, min(total, arrived + rng.integers(1, 25)))
            held, arrived = np.r_[held, rows], arrived + len(rows)
        elif step == "remove":
            rows = rng.choice(
                np.setdiff1d(held, stay), rng.integers(1, len(held) // 5), replace=False
            )
            held = np.setdiff1d(held, rows)
        yield step, rows, held


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", EVERY)
def test_any_order_of_steps_equals_one_step(kind, seed, fitted, tmp_path):
    model, y = copy.copy(fitted[kind]), target(kind)
    # A level that leaves the model is forgotten, so the order would matter were it to return.
    returning = [
        X[name].isin(X[name][FITTED:]) & ~X[name].duplicated() for name in ("shop", "note")
    ]
    stay = np.flatnonzero(np.any(returning, axis=0))
    for step, rows, held in steps(np.random.default_rng(seed), FITTED, ROWS, stay):
        if step == "add":
            model.partial_fit(X.iloc[rows], y[rows])
        elif step == "remove":
            model.remove(X.index[rows])
        else:
            model = (
                reloaded(model, tmp_path) if step == "load" else pickle.loads(pickle.dumps(model))
            )
        assert model.ids_.tolist() == X.index[held].tolist()
        model.predict(QUERIES[:1])  # so that the next step finds indexes to keep up

    expected = copy.copy(fitted[kind]).remove(X.index[np.setdiff1d(np.arange(FITTED), held)])
    expected.partial_fit(X.iloc[held[held >= FITTED]], y[held[held >= FITTED]])
    expected = reloaded(expected, tmp_path)
    assert_allclose(outputs(model), outputs(expected), rtol=1e-6, atol=1e-9)
    assert_allclose(model.novelty(QUERIES), expected.novelty(QUERIES), atol=1e-9)
    if y is LABELS:
        assert model.classes_.tolist() == sorted(set(y[held]))
    else:
        assert_allclose(model.predict_interval(QUERIES), expected.predict_interval(QUERIES), 1e-6)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", [KNNClassifier, KNNRegressor])
def test_a_classic_model_equals_a_vote_of_the_rows_that_it_holds(kind, seed, tmp_path):
    rng, k = np.random.default_rng(seed), 3
    numbers, levels = rng.integers(6, size=(160, 2)), rng.zipf(1.5, 160) % 50
    frame = pd.DataFrame(numbers, columns=["a", "b"]).assign(c=pd.Categorical(levels))
    y, weights = rng.zipf(2, 160) % 12, rng.integers(1, 4, 160)
    model = kind(k, weights="uniform", scale=None).fit(frame[:60], y[:60], weights[:60])
    squares = ((numbers[:, None] - numbers) ** 2).sum(axis=2) + (levels[:, None] != levels)
    for step, rows, held in steps(rng, 60, 160):
        if step == "add":
            batch = frame.iloc[rows].reset_index(drop=True)
            model.partial_fit(batch, y[rows], sample_weight=weights[rows])
        elif step == "remove":
            model.remove(rows)
        else:
            model = reloaded(model, tmp_path)
        assert_array_equal(model.ids_, held)
        near = squares[:, held]
        edge = np.sort(near, axis=1)[:, k - 1 : k]
        inside, tied = near < edge, near == edge
        share = (k - inside.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)
        votes = (inside + tied * share) * weights[held]
        truth = y[held] if kind is KNNRegressor else y[held, None] == np.unique(y[held])
        assert_allclose(outputs(model, frame), votes / votes.sum(axis=1, keepdims=True) @ truth)
        assert_array_equal(model.kneighbors(frame)[1], np.argsort(near, kind="stable")[:, :k])


@pytest.mark.parametrize("seed", range(6))
def test_an_index_equals_a_scan_of_the_rows_that_it_holds(seed, tmp_path):
    rng = np.random.default_rng(seed)
    points = rng.integers(8, size=(200, 3)).astype(float)
    distances = np.abs(points[:, None] - points).sum(axis=2)
    index = NeighborIndex(points[:80], "manhattan", algorithm=["auto", "kd_tree"][seed % 2])
    for step, rows, held in steps(rng, 80, 200):
        if step == "add":
            index.add(points[rows])
        elif step == "remove":
            index.remove(rows)
        else:
            index = (
                reloaded(index, tmp_path) if step == "load" else pickle.loads(pickle.dumps(index))
            )
        assert len(index) == len(held)
        assert_array_equal(index.rows, held)
        assert_array_equal(index.points, points[held])
        order = held[np.argsort(distances[:, held], kind="stable")]
        assert_array_equal(index.query(points, 4)[1], order[:, :4])
        others = [order[row][order[row] != row] for row in held]
        assert_array_equal(index.query(None, 4)[1], [line[:4] for line in others])
        for row, line, found in zip(held, others, index.query_radius(None, 3)[1], strict=True):
            assert_array_equal(found, line[distances[row, line] <= 3])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([0, 1], "no row 1"),
        (4, "no row 4"),
        (-1, "no row -1"),
        ([0, 2, 3], "empty"),
        ([0.5], "whole"),
    ],
)
def test_an_index_removes_all_of_the_rows_or_none(rows, message):
    index = NeighborIndex(np.eye(4))
    index.remove(1)
    with pytest.raises(InputError, match=message):
        index.remove(rows)
    assert index.rows.tolist() == [0, 2, 3]


@pytest.mark.parametrize("kind", EVERY)
def test_removal_changes_only_predictions_that_rested_on_the_row(kind, fitted):
    model = fitted[kind]
    counts, before = X["shop"][:FITTED].map(X["shop"][:FITTED].value_counts()), outputs(model)
    lines = model.explain(QUERIES)
    gone = counts.index[counts == 1][2]  # with the only row of a level and of a text
    untouched = ~np.isin(np.arange(len(QUERIES)), lines["query"][lines["id"] == gone])
    untouched &= QUERIES["shop"].to_numpy() != X["shop"][gone]
    after = outputs(copy.copy(model).remove(gone))
    assert 10 < untouched.sum() < len(QUERIES)
    assert_array_equal(after[untouched], before[untouched])
    assert not np.array_equal(after, before)


@pytest.mark.parametrize("kind", EVERY)
def test_removing_what_was_added_restores_the_model(kind, fitted):
    model = copy.copy(fitted[kind]).partial_fit(X[FITTED:], target(fitted[kind])[FITTED:])
    assert set(model.explain(X[FITTED:])["id"]) >= set(X.index[FITTED:])
    assert_allclose(outputs(model.remove(X.index[FITTED:])), outputs(fitted[kind]), rtol=1e-9)


@pytest.mark.parametrize("at", [0, 150], ids=["fitted", "added"])
@pytest.mark.parametrize("kind", EVERY)
def test_a_removed_row_leaves_the_file(kind, at, tmp_path):
    frame, y = X[:160].assign(key=X.index[:160]), target(kind)[:160].copy()
    secrets = {"key": "Ann-4711", "shop": "Zanzibar", "note": "good my secret", "a": 0.123456789}
    frame.loc[frame.index[at], list(secrets)] = list(secrets.values())
    y[at] = "rare-illness" if y.dtype == object else 98.7654321
    model = kind(id_column="key", text="note", categorical="shop").fit(frame[:140], y[:140])
    model.partial_fit(frame[140:], y[140:])
    traces = [
        value.encode() if isinstance(value, str) else np.float64(value).tobytes()
        for value in [*secrets.values(), y[at]]
    ]
    assert all(trace in unpacked(model, tmp_path) for trace in traces)
    model.remove("Ann-4711")
    assert not any(trace in unpacked(model, tmp_path) + pickle.dumps(model) for trace in traces)


def test_the_fitted_models_exercise_every_stored_part(fitted):
    for kind in AutoKNNClassifier, AutoKNNRegressor:
        model = fitted[kind].model_
        assert model.predictor.trees
        assert model.predictor.copies
    assert model.schema.columns[3].scores


def test_the_effect_of_a_removed_level_is_forgotten(fitted):
    shop = X["shop"].value_counts().index[0]
    model = copy.copy(fitted[AutoKNNRegressor])
    code = model.model_.schema.columns[1].levels.index(shop)

    def tells_it_from_an_unseen_level(ensemble):
        every = [part.curves for part in ensemble.views] + [f.binning for f in ensemble.trees.folds]
        cells = np.zeros((2, 100))
        cells[:, 1] = code, -1
        return any(np.ptp(curves(cells)[:, :-1], axis=0).any() for curves in every)

    assert tells_it_from_an_unseen_level(model.model_.predictor)
    model.remove(X.index[:FITTED][X["shop"][:FITTED] == shop])
    assert not tells_it_from_an_unseen_level(model.model_.predictor)


def test_a_copy_that_is_left_takes_the_whole_weight(fitted):
    model = copy.copy(fitted[AutoKNNRegressor])
    assert X.loc["r39"].equals(X.loc["r13"])
    assert_allclose(model.remove("r13").predict(QUERIES), outputs(fitted[AutoKNNRegressor]), 1e-9)


def test_predictions_follow_the_range_of_the_targets(fitted):
    model = copy.copy(fitted[AutoKNNRegressor])
    assert model.partial_fit(X[FITTED:], VALUES[FITTED:] - 900).predict(X[FITTED:]).min() < -50


def test_novelty_and_forecasts_follow_the_rows_that_are_held(fitted):
    model = copy.copy(fitted[AutoKNNRegressor])
    far = X[FITTED:].assign(a=X["a"] + 50, day=X["day"] + pd.Timedelta(days=1000))

    def are_forecasts():
        return model.model_.predict_raw(model.model_.schema.encode(far)).later

    assert are_forecasts().all()
    assert model.novelty(far).min() > 0.99
    model.partial_fit(far, VALUES[FITTED:])
    assert not are_forecasts().any()
    assert np.median(model.novelty(far)) < 0.9
    model.remove(far.index)
    assert are_forecasts().all()
    assert model.novelty(far).min() > 0.99


@pytest.mark.parametrize("kind", EVERY)
def test_explanations_stay_exact_after_updates(kind, fitted):
    model = copy.copy(fitted[kind]).partial_fit(X[FITTED:], target(kind)[FITTED:])
    grid = model.remove(X.index[:100]).compare(QUERIES)
    assert set(grid["id"]) <= set(X.index[100:])
    assert_array_equal(grid["id"], model.ids_[grid["row"]])
    means = (grid["weight"] * grid["adjusted"]).groupby(grid["query"]).transform("sum")
    assert_allclose(means + grid["remainder"], grid["prediction"])
    assert_allclose(model.explain_novelty(QUERIES).sum(axis=1), 1)


@pytest.mark.parametrize("kind", EVERY)
def test_a_failed_update_changes_nothing(kind, fitted):
    model = copy.copy(fitted[kind])
    failures = {
        "No row has these ids: 'r999'": lambda: model.remove(["r1", "r999"]),
        "no row that can vote": lambda: model.remove(model.ids_),
        "not a mask": lambda: model.remove(model.ids_ == "r1"),
        "flat list": lambda: model.remove([["r1"], ["r2"]]),
        "is missing": lambda: model.partial_fit(X[-2:], [target(kind)[0], None]),
    }
    for message, fail in failures.items():
        with pytest.raises(InputError, match=message):
            fail()
    assert model.remove([]).model_ is fitted[kind].model_


@pytest.mark.parametrize("kind", [AutoKNNRegressor, KNNRegressor])
def test_threads_see_whole_updates_and_lose_none(kind, fitted):
    model = copy.copy(fitted[kind])

    def work(at):
        rows = slice(FITTED + 4 * at, FITTED + 4 * at + 4)
        model.partial_fit(X[rows], VALUES[rows]).remove(X.index[4 * at : 4 * at + 4])
        return len(model.ids_) % 4 == 0 and np.isfinite(model.predict(QUERIES[:3])).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(12)))
    assert sorted(model.ids_) == sorted(X.index[48 : FITTED + 48])


@pytest.mark.parametrize("kind", EVERY)
def test_a_model_can_shrink_to_one_row_and_grow_again(kind, fitted, tmp_path, recwarn):
    y = target(kind)
    model = reloaded(copy.copy(fitted[kind]).remove(X.index[1:FITTED]), tmp_path)
    assert model.predict(QUERIES).tolist() == pytest.approx([y[0]] * len(QUERIES))
    assert len(recwarn) == (kind in (KNNClassifier, KNNRegressor))
    assert len(set(model.partial_fit(X[FITTED:], y[FITTED:]).predict(QUERIES))) > 1


@pytest.mark.parametrize("kind", EVERY)
def test_a_version_1_file_can_be_updated(kind, tmp_path):
    saved = Path(__file__).parents[1] / "persistence" / "saved"
    model = nearkin.load(saved / f"v1-{kind.__name__}.nkn")
    queries, rows = pd.read_csv(saved / "queries.csv"), len(model.ids_)
    before = outputs(model, queries)
    model = reloaded(model.partial_fit(queries, model.predict(queries)[::-1]), tmp_path)
    assert_array_equal(model.ids_, np.arange(rows + len(queries)))
    assert not np.allclose(outputs(model, queries), before)
    assert_allclose(outputs(model.remove(model.ids_[rows:]), queries), before)


def test_auto_says_once_that_most_of_its_rows_came_after_the_fit(recwarn):
    rows, counts = X[["a", "b"]], []
    model = AutoKNNRegressor()
    for part in slice(20), slice(20, 100), slice(100, 101), slice(101, 200):
        model.partial_fit(rows[part], VALUES[part])
        counts.append(sum("A new fit" in str(warning.message) for warning in recwarn))
    assert counts == [0, 0, 1, 1]


def test_the_rows_of_one_group_can_be_all_that_is_left(tmp_path):
    model = KNNRegressor(1).fit(np.eye(4), [1, 2, 3, 4], groups=[0, 0, 1, 1]).remove([0, 1])
    assert reloaded(model, tmp_path).predict(np.eye(4)[2:]).tolist() == [3, 4]


@pytest.mark.parametrize(
    ("parameters", "classes"),
    [
        ({"cost": {("c", "a"): 5}}, "ac"),
        ({"cost": {("b", "a"): 5}}, "abc"),
        ({"cost": 1 - np.eye(3)}, "abc"),
        ({"class_weight": {"b": 2}}, "abc"),
    ],
)
def test_a_class_that_a_parameter_names_stays(parameters, classes):
    rows, y = np.arange(6.0)[:, None], np.array(list("abcaca"))
    model = KNNClassifier(3, weights="uniform", **parameters).fit(rows, y).remove(1)
    assert "".join(model.partial_fit([[9.0]], ["a"]).classes_) == classes
    expected = KNNClassifier(3, weights="uniform", **parameters)
    expected.partial_fit([[0.0], [2], [3], [4], [5], [9]], list("acacaa"), list(classes))
    assert_array_equal(model.predict(rows), expected.predict(rows))


@pytest.mark.parametrize("kind", EVERY)
def test_a_refit_equals_a_fit_on_the_rows_that_are_held(kind, fitted):
    model, y = copy.copy(fitted[kind]), target(kind)
    model.partial_fit(X[FITTED:], y[FITTED:]).remove(X.index[:280])._refit()
    assert_array_equal(model.ids_, X.index[280:])
    assert_allclose(outputs(model), outputs(copy.copy(model).fit(X[280:], y[280:])))
