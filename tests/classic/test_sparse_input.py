"""Sparse input gives what dense input does with `scale=None`, and is never made dense."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.neighbors import KNeighborsRegressor

import nearkin
from nearkin import InputError, KNNClassifier, KNNRegressor, ModelFileError
from nearkin.neighbors.copies import _coverage
from nearkin.persistence.archive import read_archive, write_archive
from nearkin.table import sparse_cells
from nearkin.table.sparse_cells import SparseCells

METRICS = ["euclidean", "manhattan", "cosine", "jaccard"]
csr = sparse.csr_array


def counts(rng, rows=150, columns=12):
    """Full of ties, duplicates and empty rows. Column 0 is empty."""
    X = rng.integers(1, 3, (rows, columns)) * (rng.random((rows, columns)) < 0.15)
    X[:, 0] = 0
    return X.astype(np.float64), X[:, 2:6].sum(axis=1) + rng.normal(size=rows)


def assert_same_answers(ours, dense, queries):
    assert (ours.n_neighbors_, ours.q_) == (dense.n_neighbors_, dense.q_)
    pd.testing.assert_frame_equal(ours.loo_results_, dense.loo_results_)
    outputs = "predict_proba" if hasattr(dense, "classes_") else "predict_interval"
    for method in "predict", outputs, "novelty", "kneighbors":
        assert_allclose(getattr(ours, method)(None), getattr(dense, method)(None), atol=1e-12)
        expected = getattr(dense, method)(queries)
        assert_allclose(getattr(ours, method)(csr(queries)), expected, atol=1e-12)
        assert_allclose(getattr(ours, method)(queries), expected, atol=1e-12)
        assert_array_equal(getattr(dense, method)(csr(queries)), expected)
    lines, expected = (m.explain(queries).sort_values(["query", "row"]) for m in (ours, dense))
    assert_allclose(lines, expected.iloc[:, :6])
    assert_allclose(ours.feature_importances_, dense.feature_importances_)
    assert_array_equal(ours.feature_weights_, dense.feature_weights_)
    assert (ours.n_features_in_, ours.column_kinds_) == (dense.n_features_in_, dense.column_kinds_)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", [KNNClassifier, KNNRegressor])
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_dense_input(kind, metric, weighted, rng):
    (X, y), queries = counts(rng), counts(rng, 20)[0]
    queries[::2, 0] = 2
    parameters, extras = {"metric": metric}, {}
    if kind is KNNClassifier:
        y, parameters["cost"] = (y > 1).astype(int), {(1, 0): 3}
    if weighted:
        X[:, 1] = 1
        parameters["feature_weights"] = {2: 3, "x3": 0, -1: 0.5}
        extras = {"sample_weight": rng.integers(0, 3, len(y)), "groups": rng.integers(0, 3, len(y))}
    ours = kind(**parameters).fit(csr(X), y, **extras)
    assert_same_answers(ours, kind(scale=None, **parameters).fit(X, y, **extras), queries)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("values", ["counts", "signs", "unit rows"])
def test_rows_that_share_no_column_vote_as_one_tie(metric, values, rng, monkeypatch):
    monkeypatch.setattr("nearkin.neighbors.disjoint_rows.MIN_TIE", 0)
    present = rng.random((230, 300)) < 0.006
    present[::3, 0] = True
    X = present * rng.choice([-1.0, 1] if values == "signs" else [1.0, 2], present.shape)
    if values == "unit rows":
        X /= np.linalg.norm(X, axis=1, keepdims=True).clip(1)
    (X, queries), y = np.split(X, [200]), rng.normal(size=(200, 2))
    groups = np.where(np.arange(200) < 100, 0, np.arange(200) // 2)
    extras = {"sample_weight": rng.integers(0, 4, 200), "groups": groups}
    for kind, target, parameters in [
        (KNNClassifier, y[:, 0] > 0, {"n_neighbors": [3, 12], "weights": "auto"}),
        (KNNRegressor, y, {"n_neighbors": 6}),
        (KNNRegressor, y[:, 0], {"radius": 1 if metric in ("cosine", "jaccard") else 20}),
    ]:
        ours = kind(metric=metric, **parameters).fit(csr(X), target, **extras)
        dense = kind(metric=metric, scale=None, **parameters).fit(X, target, **extras)
        assert_allclose(ours.loo_results_["score"], dense.loo_results_["score"])
        for rows in queries, None:
            assert_allclose(ours.predict(rows), dense.predict(rows), atol=1e-12)
        assert ours.model_.indexes[0]._merged


def test_updates_equal_those_of_dense_input(rng, tmp_path):
    X, y = counts(rng)
    ours, dense = KNNRegressor(4), KNNRegressor(4, scale=None)
    for at, rows in enumerate(np.array_split(np.arange(len(y)), [100, 110, 111, 130])):
        ours.partial_fit((X, csr(X))[at != 2][rows], y[rows]).predict(X[:1])
        dense.partial_fit((X, csr(X))[at == 2][rows], y[rows])
    for model in ours, dense:
        model.remove([0, 7, 149])
    ours.save(tmp_path / "model.nkn")
    for model in ours, nearkin.load(tmp_path / "model.nkn"), pickle.loads(pickle.dumps(ours)):
        assert_same_answers(model, dense, X[:20])
        assert_array_equal(model.ids_, dense.ids_)


def test_a_large_table_is_tuned_on_the_same_sample(rng):
    X, y = counts(rng, 400)
    models = KNNRegressor(1).fit(csr(X), y), KNNRegressor(1, scale=None).fit(X, y)
    assert_array_equal(*(model.model_.training.sample(50)[0] for model in models))
    assert_array_equal(*(model.model_.training.fold_keys(1) for model in models))


@pytest.mark.parametrize("columns", [3, 12, 200])
def test_the_chance_of_a_duplicate_is_that_of_dense_rows(columns, rng):
    X = counts(rng, 400, columns)[0]
    X[1:, 1] = 2
    rows = np.unique(X, axis=0, return_index=True)[1]
    assert _coverage(SparseCells.of(csr(X)), rows) == pytest.approx(_coverage(X, rows))


def test_rows_that_share_only_a_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(sparse_cells, "scramble", np.zeros_like)
    numbers = SparseCells.of(csr([[1.0, 0], [0, 1], [1, 0], [2, 0]])).factorize()
    assert numbers.tolist() == [0, 1, 0, 2]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "minkowski"])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_equals_scikit_learn(metric, form, rng):
    X, y = form(rng.random((90, 30)) * (rng.random((90, 30)) < 0.5)), rng.normal(size=90)
    queries = form(rng.random((9, 30)) * (rng.random((9, 30)) < 0.5))
    ours, theirs = (
        kind(4, weights="distance", metric=metric).fit(X, y)
        for kind in (KNNRegressor, KNeighborsRegressor)
    )
    assert_allclose(ours.predict(queries), theirs.predict(queries))
    assert_allclose(ours.kneighbors(queries), theirs.kneighbors(queries))


def test_the_callers_matrix_is_neither_changed_nor_kept():
    X = csr(([1.0, 2, 0, 5, 4], [2, 0, 1, 1, 1], [0, 3, 5, 5]), (3, 3))  # unsorted, with repeats
    dense, model = X.toarray(), KNNRegressor(1, metric="jaccard").fit(X, [1, 2, 3])
    assert X.indices.tolist() == [2, 0, 1, 1, 1]
    X.data[:] = 7
    assert model.kneighbors(dense)[0].tolist() == [[0], [0], [0]]


def test_width_costs_nothing(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("nearkin.neighbors.disjoint_rows.MIN_TIE", 0)
    X, y = counts(rng)
    narrow = csr(X)
    wide = csr((narrow.data, narrow.indices.astype(np.int64) << 33, narrow.indptr), (150, 2**40))

    def answers(X):
        KNNRegressor().fit(X, y).partial_fit(X[:5], y[:5]).remove(3).save(tmp_path / "model.nkn")
        model = nearkin.load(tmp_path / "model.nkn")
        assert model.column_kinds_[f"x{X.shape[1] - 1}"] == "number" and len(model.explain(X[:2]))
        return model.predict_interval(X), nearkin.evaluate(model, X, y, 2).predictions

    expected = answers(narrow)
    tracemalloc.start()
    found, peak = answers(wide), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(found[0], expected[0])
    pd.testing.assert_frame_equal(found[1], expected[1])
    assert peak < 20e6 and (tmp_path / "model.nkn").stat().st_size < 100_000


def test_evaluation_equals_that_of_dense_input(rng, tmp_path):
    X, y = counts(rng)
    ours = nearkin.evaluate(KNNClassifier(feature_weights={2: 3}), csr(X), y > 1, 3)
    dense = nearkin.evaluate(KNNClassifier(feature_weights={2: 3}, scale=None), X, y > 1, 3)
    assert ours.scores == pytest.approx(dense.scores)
    assert ours.without_duplicates == pytest.approx(dense.without_duplicates)
    ours.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "12 features" in page and "Confusion matrix" in page and "Worst mistakes" not in page


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda X, y: KNNRegressor(metric="gower").fit(X, y), "gower.*'euclidean'"),
        (lambda X, y: KNNRegressor(metric="minkowski", p=3).fit(X, y), "p=3"),
        (lambda X, y: KNNRegressor(feature_weights="learn").fit(X, y), "cannot be learned"),
        (lambda X, y: KNNRegressor(feature_weights={"x12": 1}).fit(X, y), "not a column"),
        (lambda X, y: KNNRegressor(categorical=[1]).fit(X, y), "`categorical`.*toarray"),
        (lambda X, y: KNNRegressor(id_column=0).fit(X, y), "`id_column`.*toarray"),
        (lambda X, y: KNNRegressor().fit(X * np.nan, y), "NaN"),
        (lambda X, y: KNNRegressor().fit(X * 1e301, y), "too large"),
        (lambda X, y: KNNRegressor().fit(X[:0], y[:0]), "0 sample"),
        (lambda X, y: KNNRegressor().fit(X, y).predict(X[:, :5]), "X has 5 features"),
        (lambda X, y: KNNRegressor().fit(X, y).predict([[np.nan] * 12]), "NaN.*row 0, column 0"),
        (lambda X, y: KNNRegressor().fit(X, y).compare(X), "by column.*toarray"),
        (lambda X, y: KNNRegressor().fit(X, y).explain_columns(X), "by column.*toarray"),
        (lambda X, y: KNNRegressor().fit(X, y).explain_novelty(X), "by column.*toarray"),
        (lambda X, y: nearkin.GreedySelector().fit(X, y), "Selecting.*sparse"),
        (lambda X, y: nearkin.AutoKNNRegressor().fit(X, y), "toarray.*KNNRegressor"),
        (lambda X, y: nearkin.evaluate(nearkin.AutoKNNRegressor(), X, y), "toarray"),
        (lambda X, y: nearkin.KNNImputer().fit(X), "toarray"),
    ],
)
def test_what_cannot_work_says_what_to_do(use, message, rng):
    X, y = counts(rng)
    with pytest.raises((InputError, TypeError), match=message):
        use(csr(X), y)


@pytest.mark.parametrize(
    ("path", "damage"),
    [
        ("training cells indices", lambda old: old + 12),
        ("training cells indices", lambda old: old - 12),
        ("training cells indices", lambda old: old[::-1]),
        ("training cells indices", lambda old: old.astype(np.int64)),
        ("training cells indptr", lambda old: np.r_[old[:1], old[-2:0:-1], old[-1:]]),
        ("training cells indptr", lambda old: old[:-1]),
        ("training cells data", lambda old: old * np.nan),
        ("training cells data", lambda old: old[1:]),
        ("training cells width", lambda old: old + 1),
        ("training cells", lambda old: np.zeros((150, 12))),
        ("schema precomputed", lambda old: True),
        ("predictor metric", lambda old: "gower"),
        ("predictor scaling weights", lambda old: np.ones(3)),
        ("predictor scaling weights", lambda old: np.full(12, np.inf)),
    ],
)
def test_a_damaged_file_is_refused(path, damage, rng, tmp_path):
    X, y = counts(rng)
    KNNRegressor(1).fit(csr(X), y).save(file := tmp_path / "model.nkn")
    with read_archive(file) as archive:
        node, (*parents, key) = archive.state["model"], path.split()
    for parent in parents:
        node = node[parent]
    node[key] = damage(node[key])
    write_archive(file, archive.kind, archive.state)
    with pytest.raises(ModelFileError, match="damaged"):
        nearkin.load(file)
