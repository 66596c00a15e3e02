"""A two-dimensional y, against fits of one target and against scikit-learn."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import nearkin
from nearkin import InputError, KNNClassifier, KNNRegressor

ROWS = 300
TABLES = {
    "distinct": lambda rng: rng.normal(size=(ROWS, 2)),
    "ties": lambda rng: rng.integers(0, 14, (ROWS, 2)),
    "duplicates": lambda rng: rng.integers(0, 3, (ROWS, 2)),
    "rare levels": lambda rng: pd.DataFrame(
        {"a": rng.integers(0, 2, ROWS), "b": pd.Categorical(rng.geometric(0.02, ROWS))}
    ),
}
VOTES = [
    {"n_neighbors": 6, "weights": "uniform"},
    {"n_neighbors": 9, "q": 0.7},
    {"n_neighbors": [3, 5], "weights": "triangular"},
    {"radius": 1.1, "weights": "distance", "outlier_label": 0},
]


def scores(model):
    return model.loo_results_["score"].to_numpy()


@pytest.fixture
def mixed(rng):
    X = rng.normal(size=(80, 2))
    y = {"size": np.where(X[:, 0] > 0, "big", "small"), "count": rng.integers(5, 8, 80)}
    return X, pd.DataFrame(y | {"flag": X[:, 1] > 0})


@pytest.mark.parametrize("vote", VOTES, ids=str)
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("grouped", [False, True])
def test_each_column_equals_a_fit_of_its_own(table, vote, grouped, rng):
    X = TABLES[table](rng)
    given = (rng.choice([0, 1, 2, 1e7], ROWS, p=[0.1, 0.6, 0.29, 0.01]), rng.integers(0, 9, ROWS))
    given, queries = given if grouped else (), X[:40]
    values, labels = rng.normal(5, [1, 1e3], (ROWS, 2)), rng.integers(0, [2, 4], (ROWS, 2))
    weights = given[0] if grouped else None
    for kind, y, criterion in [
        (KNNRegressor, values, "absolute" if grouped else "squared"),
        (KNNClassifier, labels, "error" if grouped else "squared"),
    ]:
        model, parts = kind(**vote, criterion=criterion).fit(X, y, *given), []
        for j, column in enumerate(y.T):
            one = clone(model).fit(X, column, *given)
            gaps = np.abs(column - np.average(column, weights=weights))
            unit = np.average(gaps ** (1 if grouped else 2), weights=weights)
            parts.append(scores(one) / (unit if kind is KNNRegressor else 1))
            if one.n_neighbors_ != model.n_neighbors_:
                one.set_params(n_neighbors=model.n_neighbors_).fit(X, column, *given)
            for rows in queries, None:
                assert_allclose(model.predict(rows)[:, j], one.predict(rows), rtol=1e-7)
            if kind is KNNClassifier:
                assert_allclose(model.predict_proba(None)[j], one.predict_proba(None), atol=1e-8)
            else:
                bounds = model.predict_interval(queries)[:, j]
                assert_allclose(bounds, one.predict_interval(queries), rtol=1e-4, atol=1e-3)
            if not j:
                assert_allclose(model.novelty(queries), one.novelty(queries))
        assert_allclose(scores(model), np.mean(parts, axis=0), rtol=1e-6)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_equals_scikit_learn(weights, rng):
    X, queries = rng.normal(size=(90, 3)), rng.normal(size=(30, 3))
    values, labels = rng.normal(size=(120, 4)), rng.integers(0, 2, (120, 4))
    for ours, theirs, y in [
        (KNNRegressor, KNeighborsRegressor, values),
        (KNNRegressor, KNeighborsRegressor, values[:, :1]),
        (KNNClassifier, KNeighborsClassifier, labels),
    ]:
        ours = ours(5, weights=weights, scale=None).fit(X, y[:90])
        theirs = theirs(5, weights=weights).fit(X, y[:90])
        assert_allclose(ours.predict(queries), theirs.predict(queries), strict=True)
        asked = queries, y[90:], rng.random(30)
        assert_allclose(ours.score(*asked), theirs.score(*asked))
    assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
    assert_array_equal(ours.classes_, theirs.classes_)
    with pytest.warns(DataConversionWarning):
        assert ours.fit(X, labels[:90, :1]).predict(queries).shape == (30,)


def test_units_do_not_sway_tuning(rng):
    X = rng.normal(size=(200, 2))
    y = np.c_[np.sin(3 * X[:, 0]), rng.normal(size=200), np.full(200, 0.1)]
    plain, scaled = KNNRegressor().fit(X, y), KNNRegressor().fit(X, y * [1e-6, 1e9, 1e20] + 1e-6)
    assert_allclose(scores(plain), scores(scaled))
    assert plain.n_neighbors_ < KNNRegressor().fit(X, y[:, 1]).n_neighbors_


def test_every_container(mixed, rng):
    X, y = mixed
    for given in y, pl.DataFrame(y.to_dict("list")), y.to_numpy().tolist():
        model = KNNClassifier(1).fit(X, given)
        assert [c.dtype.kind for c in model.classes_][1:] == ["i", "b"]
        assert model.predict(X).tolist() == y.to_numpy().tolist()
        assert model.score(X, given) == 1
    marks = rng.random((80, 5)) < 0.2
    for labels in marks, marks * 1.0, 255 * marks, 256 * marks, -256 * marks, marks.astype(str):
        assert_array_equal(KNNClassifier(1).fit(X, labels).predict(X), labels, strict=True)
    huge = pd.DataFrame({"a": marks[:, 0] + 2**53, "b": marks[:, 1] * 1.0})
    assert KNNClassifier(1).fit(X, huge).predict(X)[:, 0].tolist() == huge["a"].tolist()
    model = KNNClassifier(1).fit(X, sparse.csr_array(marks))
    assert model.score(X, sparse.csr_array(marks)) == 1


def test_updates_equal_a_new_fit(mixed, tmp_path):
    X, y = mixed
    y.loc[70, "size"], y.loc[3, "count"] = "average", 1
    model = KNNClassifier(4, q=0.8, scale=None).fit(X[:60], y[:60])
    model.predict(X)
    model.partial_fit(X[60:70], y[60:70].iloc[:, ::-1]).predict(X)
    model.partial_fit(X[70:], y[70:]).remove([3]).save(tmp_path / "model.nkn")
    fresh = clone(model).fit(np.delete(X, 3, axis=0), y.drop(3))
    for same in model, nearkin.load(tmp_path / "model.nkn"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(same.predict(X), fresh.predict(X))
        assert_allclose(np.hstack(same.predict_proba(X)), np.hstack(fresh.predict_proba(X)))
        assert list(map(list, same.classes_)) == list(map(list, fresh.classes_))
    named = KNNClassifier(1).partial_fit(X[:2], [[0, 1], [0, 1]], classes=[[0, 1], [1, 2, 3]])
    assert list(map(list, named.classes_)) == [[0, 1], [1, 2, 3]]


def test_explanations(mixed, tmp_path):
    X, labels = mixed
    y = pd.DataFrame({"a": X[:, 0], "b": labels["count"]})
    KNNRegressor().fit(X, y).save(tmp_path / "model.nkn")
    model = nearkin.load(tmp_path / "model.nkn")
    lines = model.explain(X[:5])
    parts = lines[["target_a", "target_b"]].mul(lines["weight"], axis=0)
    assert_allclose(parts.groupby(lines["query"]).sum(), model.predict(X[:5]))
    assert_allclose(model.for_target("b").explain_columns(X).sum(axis=1), model.predict(X)[:, 1])
    lines = KNNClassifier(3).fit(X, labels).explain(X[:5])
    assert lines["target_size"].tolist() == labels["size"][lines["row"]].tolist()


def test_what_is_refused(mixed):
    X, y = mixed
    model, gap = KNNClassifier().fit(X, y), np.where(X[7, 1] == X, np.nan, X)
    for message, call in {
        "for_target": lambda: model.compare(X),
        "names 'colour'": lambda: model.for_target("colour"),
        "3 target.*y has 1": lambda: model.partial_fit(X, y["size"]),
        "3 target.*y has 2": lambda: model.score(X, X),
        "1 target.*y has 2": lambda: KNNRegressor().fit(X, X[:, 0]).partial_fit(X, X),
        "lacks the target 'flag'": lambda: model.partial_fit(X, y.rename(columns={"flag": "f"})),
        "MultiOutputClassifier": lambda: KNNClassifier(class_weight="balanced").fit(X, y),
        "one at a time": lambda: nearkin.AutoKNNRegressor().fit(X, X),
        "row 7.*column '1' of y": lambda: KNNRegressor().fit(X, gap),
        "continuous.*column '0' of y": lambda: KNNClassifier().fit(X, X),
        "80 rows, but the target y has 9": lambda: KNNRegressor().fit(X, X[:9]),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_a_file_with_a_label_of_another_target_is_refused(mixed, tmp_path):
    model = KNNClassifier(1).fit(*mixed)
    training = model.model_.training
    model.model_.training = replace(training, targets=training.targets[:, ::-1].copy())
    model.save(tmp_path / "model.nkn")
    with pytest.raises(nearkin.ModelFileError):
        nearkin.load(tmp_path / "model.nkn")


@pytest.mark.parametrize("kind", [KNNClassifier, KNNRegressor])
def test_learned_weights_are_the_mean_over_the_targets(rng, kind):
    X = rng.normal(size=(200, 4))
    Y = (X[:, :2] > 0) * 1
    both, *each = (kind(5, feature_weights="learn").fit(X, y).feature_weights_ for y in (Y, *Y.T))
    assert_allclose(both, np.mean(each, axis=0))
    assert both[:2].min() > 2 * both[2:].max()


@pytest.mark.parametrize(
    ("parameters", "takes_sparse", "takes_several"),
    [
        ({"metric": "minkowski", "p": 1}, True, True),
        ({"metric": "minkowski", "p": 3}, False, True),
        ({"feature_weights": "learn"}, False, True),
        ({"class_weight": "balanced"}, True, False),
        ({"cost": {(0, 1): 2}}, True, False),
    ],
)
def test_the_tags_follow_the_parameters(parameters, takes_sparse, takes_several):
    tags = KNNClassifier(**parameters).__sklearn_tags__()
    assert (tags.input_tags.sparse, tags.target_tags.multi_output) == (takes_sparse, takes_several)
