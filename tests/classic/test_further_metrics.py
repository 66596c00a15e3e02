"""Precomputed, Mahalanobis, haversine and Jaccard distances in the classic estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin import InputError, KNNClassifier, KNNRegressor

MIXING = np.array([[1, 50, 0], [0, 30, 0.01], [0, 0, 0.02]])
COVARIANCE = np.array([[2, 1, 0], [1, 3, -1], [0, -1, 5.0]])


@pytest.fixture
def data(rng):
    """Training rows of three correlated columns, their target, and queries."""
    X = rng.normal(size=(130, 3))
    return X[:110] @ MIXING, X[:110].sum(axis=1), X[110:] @ MIXING


def reloaded(model, folder):
    model.save(folder / "model.nkn")
    return nearkin.load(folder / "model.nkn")


@pytest.mark.parametrize(
    ("metric", "more"),
    [
        *[(name, {}) for name in ("l1", "l2", "cityblock", "infinity", "cosine", "precomputed")],
        ("minkowski", {"p": 3}),
        ("mahalanobis", {"metric_params": {"V": COVARIANCE}}),
        ("mahalanobis", {"metric_params": {"VI": COVARIANCE}}),
    ],
)
@pytest.mark.parametrize("constant", [False, True])
def test_equals_scikit_learn(metric, more, constant, data, tmp_path):
    X, y, queries = data
    if constant:  # in which the queries still differ
        X[:, 0], queries[:, 0] = 20, 20 + queries[:, 0] / 1000
    if metric == "precomputed":
        X, queries = cdist(X, X, "canberra"), cdist(queries, X, "canberra")
    own = {} if metric in ("mahalanobis", "precomputed") else {"scale": None}
    more = more | {"metric": metric, "weights": "distance"}
    ours = reloaded(KNNRegressor(4, **more, **own).fit(X, y), tmp_path)
    algorithm = "brute" if metric in ("cosine", "precomputed") else "ball_tree"
    theirs = neighbors.KNeighborsRegressor(4, algorithm=algorithm, **more).fit(X, y)
    for rows in queries, None:
        assert_allclose(ours.kneighbors(rows), theirs.kneighbors(rows), atol=1e-12)
        assert_allclose(ours.predict(rows), theirs.predict(rows))


def test_hamming_counts_a_constant_column():
    model = KNNRegressor(1, metric="hamming", scale=None).fit([[1, 2], [1, 3]], [0, 1])
    assert model.kneighbors([[5, 2]], 2)[0].tolist() == [[0.5, 1]]


def test_haversine_equals_scikit_learn_and_is_never_scaled(rng, tmp_path):
    X, queries = np.split(rng.uniform([-1.5, -3.1], [1.5, 3.1], (90, 2)), [70])
    ours, theirs = (
        kind(3, weights="distance", metric="haversine").fit(X, X[:, 0] > 0)
        for kind in (KNNClassifier, neighbors.KNeighborsClassifier)
    )
    ours = reloaded(ours, tmp_path)
    assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries))
    assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
    across_the_date_line = KNNRegressor(1, metric="haversine").fit([[0, 3.14], [1, 0]], [0, 1])
    assert across_the_date_line.explain_novelty([[0.2, -3.14]]).iloc[0, 0] > 0.99


def test_jaccard_sees_zeros_in_numbers_and_booleans(rng, tmp_path):
    X, queries = np.split(rng.random((90, 9)) < 0.4, [70])
    X[:, 0], X[:, 1] = True, False
    expected, y = np.sort(cdist(queries, X, "jaccard"))[:, :5], rng.normal(size=70)
    for form in np.asarray, pd.DataFrame, lambda rows: np.where(rows, -3.5, np.nan):
        model = reloaded(KNNRegressor(5, metric="jaccard").fit(form(X), y), tmp_path)
        assert_allclose(model.kneighbors(form(queries))[0], expected)


def test_mahalanobis_uses_the_training_covariance(data):
    X, y, queries = data
    expected = np.sort(cdist(queries, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T))))[:, :4]
    model = KNNRegressor(4, metric="mahalanobis").fit(X, y)
    assert_allclose(model.kneighbors(queries)[0], expected)
    repeated = KNNRegressor(4, metric="mahalanobis").fit(np.c_[X, 2 * X[:, 0], y * 0], y)
    assert_allclose(
        repeated.kneighbors(np.c_[queries, 2 * queries[:, 0], np.ones(20)])[0], expected
    )
    assert model.explain_novelty([[0, 0, 1]]).iloc[0].argmax() == 2
    later = model.partial_fit(queries * 9, y[:20]).remove(range(110, 130))
    assert_allclose(later.kneighbors(queries)[0], expected)


def test_mahalanobis_with_categories_and_gaps(data, rng, tmp_path):
    X, y, _ = data
    X[:9, 1] = np.nan
    labels, gaps = rng.choice(["a", "b"], len(X)), np.isnan(X[:, 1])
    frame = pd.DataFrame(X, columns=list("xyz")).assign(label=labels)
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    squares = cdist(filled, filled, "mahalanobis", VI=np.linalg.inv(np.cov(filled.T))) ** 2
    squares = squares + (labels != labels[:, None]) + (gaps != gaps[:, None])
    model = reloaded(KNNRegressor(metric="mahalanobis").fit(frame, y), tmp_path)
    assert_allclose(model.kneighbors(frame, 9)[0], np.sort(squares**0.5)[:, :9])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("as_graph", [False, True])
def test_precomputed_distances_equal_their_metric(as_graph, weighted, rng, tmp_path):
    X, queries = np.split(rng.integers(0, 4, (80, 3)), [60])  # with ties and duplicates
    y, extras = X.sum(axis=1) + rng.normal(size=60), {}
    if weighted:
        extras = {"sample_weight": rng.integers(0, 3, 60), "groups": np.arange(60) % 2}

    def distances(rows):
        matrix = cdist(rows, X)
        every = tuple(np.indices(matrix.shape).reshape(2, -1))
        return sparse.coo_array((matrix.ravel(), every)) if as_graph else matrix

    ours = reloaded(KNNRegressor(metric="precomputed").fit(distances(X), y, **extras), tmp_path)
    plain = KNNRegressor(scale=None).fit(X, y, **extras)
    assert_allclose(ours.loo_results_["score"], plain.loo_results_["score"])
    for method in "predict", "kneighbors":
        assert_allclose(getattr(ours, method)(None), getattr(plain, method)(None))
        for given in distances(queries), cdist(queries, X):
            assert_allclose(getattr(ours, method)(given), getattr(plain, method)(queries))
    assert_allclose(ours.explain(distances(queries)), plain.explain(queries).iloc[:, :6])
    assert np.isfinite(ours.predict_interval(distances(queries))).all()


@pytest.mark.parametrize("parameters", [{"n_neighbors": 3}, {"radius": 45}, {"radius": [45, 50]}])
@pytest.mark.parametrize("as_graph", [False, True])
def test_precomputed_distances_with_several_targets_or_a_radius(as_graph, parameters, data):
    X, y, queries = data
    graph = neighbors.RadiusNeighborsTransformer(radius=500 if "n_neighbors" in parameters else 50)
    distances = graph.fit(X).transform if as_graph else lambda rows: cdist(rows, X)
    y = np.c_[y, y**2]
    ours = KNNRegressor(metric="precomputed", **parameters).fit(distances(X), y)
    plain = KNNRegressor(scale=None, **parameters).fit(X, y)
    assert_allclose(ours.predict(distances(queries)), plain.predict(queries))
    assert_allclose(ours.loo_results_["score"], plain.loo_results_["score"])


def test_cross_validation_slices_precomputed_distances(data):
    X, y, _ = data
    found = cross_val_predict(KNNRegressor(metric="precomputed"), cdist(X, X), y, cv=3)
    assert_allclose(found, cross_val_predict(KNNRegressor(scale=None), X, y, cv=3))


def test_a_graph_of_a_few_neighbours(data):
    X, y, queries = data
    graph = neighbors.KNeighborsTransformer(n_neighbors=6)
    tuned = make_pipeline(graph, KNNRegressor(metric="precomputed")).fit(X, y)
    plain = KNNRegressor(range(1, 7), scale=None).fit(X, y)
    assert_allclose(tuned[-1].loo_results_["score"], plain.loo_results_["score"])
    assert_array_equal(tuned.predict(queries), plain.predict(queries))

    def predict(kind, k):
        model = kind(k, weights="distance", metric="precomputed")
        return make_pipeline(graph, model).fit(X, y).predict(queries)

    assert_allclose(predict(KNNRegressor, 7), predict(neighbors.KNeighborsRegressor, 7))
    with pytest.raises(InputError, match=r"too few neighbours.*needs 8"):
        predict(KNNRegressor, 8)
    with pytest.raises(InputError, match="only 7 of the 8"):
        tuned[-1].kneighbors(graph.transform(queries), 8)


SQUARE = np.array([[0, 1, 1.5], [1, 0, 1], [1.5, 1, 0]])


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"metric": "precomputed"}, SQUARE[:, :2], "square"),
        ({"metric": "precomputed"}, -SQUARE, "Negative"),
        ({"metric": "precomputed"}, SQUARE * np.nan, "NaN"),
        ({"metric": "precomputed"}, sparse.eye_array(3), "too few neighbours"),
        ({"metric": ["precomputed", "cosine"]}, SQUARE, "cannot choose"),
        ({"metric": "precomputed", "feature_weights": [1, 2, 3]}, SQUARE, "no meaning"),
        ({"metric": "haversine"}, SQUARE, "two columns"),
        ({"metric": "haversine"}, SQUARE[:, :2] * 50, "radians"),
        ({"metric": "haversine"}, [[0, 0], [0, 1], [np.nan, 0]], "row 2, column 0.*missing"),
        ({"metric": "jaccard"}, [[0, "a"], [1, "b"], [1, "a"]], "needs numbers.*'x1'"),
        ({"metric": "mahalanobis"}, sparse.csr_array(SQUARE), "sparse"),
        ({"metric": "mahalanobis", "metric_params": {"V": np.eye(2)}}, SQUARE, "shape"),
        ({"metric": "mahalanobis", "metric_params": {"V": 1}}, [["a"], ["b"], ["a"]], "has none"),
        ({"metric_params": {"V": np.eye(3)}}, SQUARE, "only for"),
    ],
)
def test_bad_input_is_named(parameters, X, message):
    with pytest.raises(InputError, match=message):
        KNNRegressor(**parameters).fit(X, [1, 2, 3])


def test_what_needs_columns_refuses_precomputed_distances():
    model = KNNRegressor(metric="precomputed").fit(SQUARE, [1, 2, 3])
    assert not hasattr(model, "partial_fit")
    for use in (
        lambda: model.remove(0),
        lambda: model.compare(SQUARE),
        lambda: nearkin.evaluate(model, SQUARE, [1, 2, 3]),
        lambda: nearkin.GreedySelector(model).fit(SQUARE, [1, 2, 3]),
    ):
        with pytest.raises(InputError, match="precomputed"):
            use()
