"""The comparables grid, the columns' parts of a prediction, and their shares of novelty."""

import functools

import numpy as np
import pandas as pd
import pytest

from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNClassifier, KNNRegressor

ESTIMATORS = [KNNRegressor, AutoKNNRegressor, KNNClassifier, AutoKNNClassifier]
WORDS = ["sunny", "quiet", "damp", "small", "grand", "garden", "flat", "house", "near", "park"]


def every_kind(rows, seed):
    rng = np.random.default_rng(seed)
    grades = pd.CategoricalDtype(["low", "middle", "high"], ordered=True)
    X = pd.DataFrame(
        {
            "area": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(5, 15, rows) * 10),
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 30, rows) * 25, "D"),
            "opens": [f"{hour}:30" for hour in rng.integers(10, 16, rows)],
            "town": rng.choice(np.array(["Ely", "Rye", "Wem", None]), rows),
            "grade": pd.Series(rng.choice(grades.categories, rows), dtype=grades),
            "notes": [" ".join(rng.choice(WORDS, 2)) for _ in range(rows)],
            "blank": np.nan,
        }
    )
    y = X.area.fillna(90) + 40 * (X.town == "Ely") + 20 * X.grade.cat.codes
    y += 50 * X.notes.str.contains("grand") + rng.normal(0, 5, rows)
    return X, y


@functools.cache
def fitted(kind):
    X, y = every_kind(400, 0)
    if kind in (KNNClassifier, AutoKNNClassifier):
        y = pd.qcut(y, 3, labels=["cheap", "fair", "dear"]).astype(str)
    return kind(text=["notes"], n_jobs=1).fit(X, y), X, y


def adjustments(grid):
    return grid.filter(like="adjust_").rename(columns=lambda name: name.removeprefix("adjust_"))


def explained(model, X, label):
    if not hasattr(model, "classes_"):
        return model.predict(X)
    labels = model.predict(X) if label is None else np.full(len(X), label)
    return model.predict_proba(X)[labels[:, None] == model.classes_]


def labels_of(model):
    return [None, "fair"] if hasattr(model, "classes_") else [None]


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("k", [1, 5, 70])
def test_the_grid_sums_to_the_prediction(kind, k):
    model, X, y = fitted(kind)
    queries = every_kind(30, k)[0]
    queries.loc[0, ["town", "notes"]] = "Unseen", "unheard words"
    for label in labels_of(model):
        grid = model.compare(queries, k, label)
        assert list(grid) == [
            *["query", "row", "id", "distance", "weight", "target"],
            *[f"adjust_{name}" for name in X],
            *["adjusted", "remainder", "prediction"],
        ]
        assert grid["query"].tolist() == np.arange(30).repeat(k).tolist()
        assert not grid.duplicated(["query", "row"]).any() and grid.notna().all(axis=None)
        weights = grid.weight.to_numpy().reshape(30, k)
        assert (weights > 0).all() and (np.diff(weights) <= 0).all()
        np.testing.assert_allclose(weights.sum(axis=1), 1)
        targets = y.to_numpy()[grid.row]
        if hasattr(model, "classes_"):
            targets = targets == (label or model.predict(queries).repeat(k))
        np.testing.assert_array_equal(grid.target, targets)
        np.testing.assert_allclose(
            grid.adjusted, targets + adjustments(grid).sum(axis=1), atol=1e-9
        )
        prediction = explained(model, queries, label).repeat(k)
        np.testing.assert_array_equal(grid.prediction, prediction)
        means = (grid.weight * grid.adjusted).groupby(grid["query"]).transform("sum")
        np.testing.assert_allclose(means + grid.remainder, prediction, atol=1e-9)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_equal_cells_adjust_by_exactly_zero(kind):
    model, X, _ = fitted(kind)
    queries = pd.concat([X[:20], every_kind(60, 1)[0]], ignore_index=True)
    grid = model.compare(queries)
    ours, theirs = queries.iloc[grid["query"]].reset_index(), X.iloc[grid.row].reset_index()
    for name, amounts in adjustments(grid).items():
        equal = (ours[name] == theirs[name]) | (ours[name].isna() & theirs[name].isna())
        assert equal.any() and (amounts[equal] == 0).all(), name
        assert name not in ("area", "notes") or (amounts[~equal] != 0).all()
    assert grid.row[:100:5].tolist() == list(range(20))  # a row is its own best comparable


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_columns_sum_to_the_prediction(kind):
    model, X, _ = fitted(kind)
    queries = every_kind(50, 2)[0]
    for label in labels_of(model):
        parts = model.explain_columns(queries, label)
        assert list(parts) == ["base", *X] and (parts.blank == 0).all()
        np.testing.assert_allclose(parts.sum(axis=1), explained(model, queries, label), atol=1e-9)
    assert parts.base.nunique() == 1


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_novelty_names_its_cause(kind):
    model, X, _ = fitted(kind)
    queries = X[:3].copy()
    queries.loc[0, "area"], queries.loc[1, "sold"] = 2000, pd.Timestamp("1990-01-01")
    shares = model.explain_novelty(queries)
    assert list(shares) == list(X) and (shares >= 0).all(axis=None)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert shares.idxmax(axis=1)[:2].tolist() == ["area", "sold"]
