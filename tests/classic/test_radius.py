"""The vote within a radius, against scikit-learn and the oracle."""

import tracemalloc
from dataclasses import replace

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.neighbors import RadiusNeighborsClassifier, RadiusNeighborsRegressor

import nearkin
from nearkin import InputError, KNNClassifier, KNNRegressor, ModelFileError

LINE, FAR = np.arange(6.0)[:, None], [[2.0], [50.0]]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("shape", [(400,), (400, 3)])
def test_equals_scikit_learn(weights, shape, rng):
    X, queries = rng.normal(size=(400, 2)), np.r_[rng.normal(size=(50, 2)), [[9, 9]]]
    values, labels = rng.normal(size=shape), rng.integers(0, 3, shape)
    for radius in 0.2, 2:
        given = {"radius": radius, "weights": weights}
        ours = KNNRegressor(**given, scale=None, outlier_label=np.nan).fit(X, values)
        theirs = RadiusNeighborsRegressor(**given).fit(X, values)
        assert_allclose(ours.predict(queries), theirs.predict(queries))
        for label in "most_frequent", -1, [2, 0, 7][: labels[0].size]:
            ours = KNNClassifier(**given, scale=None, outlier_label=label).fit(X, labels)
            theirs = RadiusNeighborsClassifier(**given, outlier_label=label).fit(X, labels)
            assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
            untied = slice(None) if weights == "distance" else -1
            assert_array_equal(ours.predict(queries)[untied], theirs.predict(queries)[untied])


@pytest.mark.parametrize(
    ("weights", "levels"), [("uniform", 4), ("distance_squared", 4), ("geometric", 70)]
)
def test_ties_groups_and_scores_against_the_oracle(weights, levels, rng):
    X, y = np.c_[rng.integers(0, 3, 150), rng.integers(0, levels, 150)], rng.normal(size=150)
    X[0, 0] = 9
    heavy, groups, radii = rng.integers(1, 4, 150), rng.integers(0, 30, 150), [0.5, 1, 1.5]
    distance = naive.distance_function(X.tolist(), [1], None)
    matrix = np.array([[distance(a, b) for b in X.tolist()] for a in X.tolist()])
    matrix[groups[:, None] == groups] = np.inf
    given = {"weights": weights, "q": 0.8, "scale": None, "categorical": [1]}
    mean, errors = np.average(y, weights=heavy), []
    for radius in radii:
        expected = [
            naive.predict(line, y, count, weights, 0.8, heavy) if count else mean
            for line, count in zip(matrix, (matrix <= radius).sum(axis=1), strict=True)
        ]
        model = KNNRegressor(radius=radius, outlier_label=mean, **given).fit(X, y, heavy, groups)
        assert_allclose(model.predict(None), expected)
        errors.append(np.average((expected - y) ** 2, weights=heavy))
    model = KNNRegressor(radius=radii, **given).fit(X, y, heavy, groups)
    assert_allclose(model.loo_results_[["radius", "score"]], np.c_[radii, errors])
    assert model.radius_ == radii[np.argmin(errors)]


@pytest.mark.parametrize("criterion", ["squared", "error"])
def test_a_row_with_none_in_range_is_scored_by_the_shares_of_the_classes(criterion):
    model = KNNClassifier(radius=[0.5, 1], criterion=criterion, scale=None, weights="uniform")
    scores = model.fit(LINE, list("aaaabb")).loo_results_["score"]
    assert_allclose(scores, [4 / 9, 1 / 6] if criterion == "squared" else [1 / 3, 1 / 6])


def test_kernels_span_the_radius():
    for weights, shares in {
        "triangular": [1, 1, 0.5],
        "epanechnikov": [1, 1, 0.75],
        "gaussian": np.exp([0, 0, -1 / 8, -1 / 2]),
        lambda d: 3 - d: [3, 3, 2, 1],
    }.items():
        model = KNNRegressor(radius=2, weights=weights, scale=None)
        model.fit([[0], [0], [1], [2], [3]], [0, 1, 2, 3, 4])
        expected = np.average(range(len(shares)), weights=shares)
        assert_allclose(model.predict([[0], [5]]), [expected, 4])


def test_the_radius_is_inclusive_in_the_distance_of_kneighbors(rng):
    X, query = rng.normal(0, 30, (50, 3)), np.zeros((1, 3))
    radius = KNNRegressor(7).fit(X, X[:, 0]).kneighbors(query)[0][0, -1]
    for own, rows in (radius, 7), (np.nextafter(radius, 0), 6), (np.inf, 50):
        assert len(KNNRegressor(radius=own, q=0.9).fit(X, X[:, 0]).explain(query)) == rows
    assert KNNRegressor(radius=0).fit(X, X[:, 0]).predict(X[:1]) == X[0, 0]


@pytest.mark.parametrize("y", [LINE[:, 0], np.c_[LINE, LINE]])
def test_a_query_out_of_range_is_named(y):
    regressor, classifier = KNNRegressor(radius=1).fit(LINE, y), KNNClassifier(radius=1)
    calls = regressor.predict, regressor.predict_interval, regressor.explain
    for call in *calls, classifier.fit(LINE, y).predict, classifier.predict_proba:
        with pytest.raises(InputError, match=r"radius 1 of query 1 .*outlier_label"):
            call(FAR)
    assert regressor.novelty(FAR).tolist() == [0, 1]


def test_outlier_labels_are_saved(tmp_path):
    for model, y, expected in [
        (KNNClassifier(outlier_label="unknown"), list("aaaabb"), "unknown"),
        (KNNClassifier(outlier_label=-1), list("aaaabb"), -1),
        (KNNClassifier(outlier_label=["?", "most_frequent"]), [["a", 7]] * 6, ["?", 7]),
        (KNNRegressor(outlier_label=[np.nan, 3]), np.c_[LINE, LINE], [np.nan, 3]),
    ]:
        model.set_params(radius=[1, 2]).fit(LINE, y).save(tmp_path / "model.nkn")
        loaded = nearkin.load(tmp_path / "model.nkn")
        np.testing.assert_equal(loaded.predict(FAR).tolist()[1], expected)
        assert loaded.loo_results_.equals(model.loo_results_)
    assert np.isnan(loaded.predict_interval(FAR)).all(axis=(1, 2)).tolist() == [False, True]


def test_an_outlier_label_that_is_no_class_counts_as_wrong():
    model = KNNClassifier(radius=0.1, outlier_label=-1).fit(LINE, list("aaabbb"))
    assert model.score(FAR, ["a", "b"]) == 0.5
    with pytest.raises(InputError, match="cannot be scored"):
        nearkin.evaluate(model, LINE, list("aaabbb"), folds=2)


@pytest.mark.parametrize("metric", ["cosine", "precomputed"])
def test_sparse_rows_and_graphs_equal_dense_rows(metric, rng):
    X = sparse.random_array((400, 200), density=0.01, format="csr", random_state=rng)
    y, dense = rng.normal(size=(400, 2)), X.toarray()
    if metric == "precomputed":
        X = (
            nearkin.NearestNeighbors(metric="cosine")
            .fit(X)
            .radius_neighbors_graph(X, 0.7, "distance")
        )
    for radius in [0.7, 1][: 2 if metric == "cosine" else 1]:
        given = {"radius": radius, "q": 0.9, "scale": None, "outlier_label": 0}
        expected = KNNRegressor(**given, metric="cosine").fit(dense, y).predict(None)
        assert_allclose(KNNRegressor(**given, metric=metric).fit(X, y).predict(None), expected)


def test_intervals_and_comparables_with_isolated_rows(rng):
    X = rng.standard_t(3, (1600, 2))
    y = np.sin(X[:, 0] * X[:, 1]) + rng.normal(0, 0.2, 1600)
    model = KNNRegressor(radius=0.15, outlier_label=np.nan).fit(X[:800], y[:800])
    low, high = model.predict_interval(X[800:]).T
    inside = ~np.isnan(low)
    assert 0.5 < inside.mean() < 1
    assert 0.85 < ((low <= y[800:]) & (y[800:] <= high))[inside].mean() < 0.95
    assert model.compare(X[800:][inside][:50]).notna().all(axis=None)


def test_memory_is_bounded_when_every_row_is_in_range(rng, monkeypatch):
    monkeypatch.setattr("nearkin.neighbors.ranking.BATCH_CELLS", 50_000)
    monkeypatch.setattr("nearkin.neighbors.radius_loo.MAX_PAIRS", 100_000)
    X = rng.normal(size=(1500, 2))
    KNNRegressor(radius=99, n_jobs=1).fit(X[:500], X[:500, 0]).predict(X[:500])
    tracemalloc.start()
    KNNRegressor(radius=99, n_jobs=1).fit(X, X[:, 0]).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) ** 2


@pytest.mark.parametrize(
    "given",
    [
        {"radius": -1},
        {"radius": np.nan},
        {"radius": "auto"},
        {"radius": 1, "n_neighbors": [1, 2]},
        {"radius": 1, "outlier_label": "most_frequent"},
        {"radius": 1, "outlier_label": [1, 2]},
    ],
)
def test_bad_parameters(given):
    with pytest.raises(InputError, match=list(given)[-1]):
        KNNRegressor(**given).fit(LINE, LINE[:, 0])


@pytest.mark.parametrize(("targets", "label"), [(np.eye(3), 0.0), (np.arange(3), [0.0])])
def test_a_file_needs_an_outlier_label_for_each_target(targets, label, tmp_path):
    model = KNNRegressor(radius=1, q=1, outlier_label=0.0).fit(np.eye(3), targets)
    model.model_.out_of_range = replace(model.model_.out_of_range, label=label)
    model.save(tmp_path / "model.nkn")
    with pytest.raises(ModelFileError, match="outlier label"):
        nearkin.load(tmp_path / "model.nkn")
