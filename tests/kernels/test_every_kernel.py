"""Small jobs that between them run every kernel. test_builds.py repeats them for other CPUs."""

import importlib
import pkgutil
from functools import cache

import naive
import naive_search
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import kernels
from nearkin.kernels.jit.cache import KernelCache
from nearkin.kernels.search.collect import Batch
from nearkin.outliers.scaling import PiecewiseLinear
from nearkin.search.geometry import NOTHING, Geometry
from nearkin.search.projection import ProjectedScan
from nearkin.search.scan import Scan

JOBS = []


def job(function):
    JOBS.append(cache(function))


@job
def an_index_with_duplicates_and_added_rows():
    points = np.random.default_rng(0).integers(0, 6, (3000, 3)).astype(float)
    index = nearkin.NeighborIndex(points[:2980], algorithm="kd_tree")
    index.add(points[2980:2990])  # which makes room, so that the next rows are searched apart
    assert_array_equal(index.query(k=1)[0], 0)
    index.add(points[2990:] + 0.5)
    points, queries = index.points, points[:20] + 0.4
    assert_array_equal(index.query(queries, 25), naive_search.nearest(points, queries, 25))
    for query, rows in zip(queries, index.query_radius(queries, 1.2)[1], strict=True):
        assert_array_equal(rows, naive_search.within(points, query, 1.2)[1])


@job
def a_search_for_many_rows():
    points = np.random.default_rng(0).normal(size=(400, 3))
    found = nearkin.NeighborIndex(points).query(points[:3], 300)
    assert_array_equal(found, naive_search.nearest(points, points[:3], 300))


@job
def a_curve_with_sloping_ends():
    values = np.r_[np.arange(-2, 12, 0.25), np.nan]
    for knots in np.array([3.0]), np.array([0.0, 1]), np.array([0.0, 1, 1, 2.5, 7, 9, 9]):
        heights, inside = np.sin(knots), values.clip(knots[0], knots[-1])
        ends = np.where(values < inside, -2, 3) * (values - inside)
        curve = PiecewiseLinear(knots, heights, -2.0, 3.0)
        assert_allclose(curve(values), np.interp(inside, knots, heights) + ends, atol=1e-14)


@job
def a_projected_scan_by_cosine():
    rng = np.random.default_rng(0)
    points, queries = np.split(rng.normal(size=(720, 5)) @ rng.normal(size=(5, 80)), [700])
    geometry, found = Geometry(points, "cosine", None, None), np.empty((20, 4), np.int64)
    batch = Batch(*geometry.prepare(queries), NOTHING, 4, np.empty((20, 4)), found)
    ProjectedScan(geometry, 1, 64).search(batch, np.arange(20, dtype=np.int32), 0)
    assert_array_equal(found, naive_search.nearest(points, queries, 4, metric="cosine")[1])


@job
def sparse_rows_with_duplicates():
    points = np.random.default_rng(0).poisson(0.3, (300, 11))
    for metric in "jaccard", "cosine":
        index = nearkin.NeighborIndex(scipy.sparse.csr_array(points), metric)
        expected = naive_search.nearest(points, points, 5, metric=metric)
        assert_allclose(index.query(points, 5)[0], expected[0], atol=1e-15)


@job
def inner_products_whitened_rows_and_given_distances():
    points = np.random.default_rng(0).integers(-9, 10, (300, 19))
    products, rows = nearkin.NeighborIndex(points, "inner_product").query(points, 5)
    expected = naive_search.nearest(points, points, 5, metric="inner_product")
    assert_array_equal((-products, rows), expected)
    expected = naive_search.nearest(points, points, 5)
    index = nearkin.NeighborIndex(points, "mahalanobis", metric_params={"VI": np.eye(19)})
    assert_allclose(index.query(points, 5), expected)
    given = np.array([naive_search.distances_to(points, row) for row in points])
    assert_array_equal(nearkin.NeighborIndex(given, "precomputed").query(given, 5), expected)


@job
def a_coarse_scan_of_many_rows_by_cosine():
    points, queries = np.split(np.random.default_rng(0).normal(size=(4007, 70)), [4000])
    geometry, found = Geometry(points, "cosine", None, None), np.empty((7, 4), np.int64)
    batch = Batch(*geometry.prepare(queries), NOTHING, 4, np.empty((7, 4)), found)
    Scan(geometry, 1, 7).search(batch, np.arange(7, dtype=np.int32), 0)
    assert_array_equal(found, naive_search.nearest(points, queries, 4, metric="cosine")[1])


@job
def a_classic_vote_with_rare_levels():
    rng = np.random.default_rng(0)
    X, y = np.c_[rng.integers(0, 2, 200), rng.integers(0, 90, 200)], rng.integers(0, 3, 200)
    distance = naive.distance_function(X.tolist(), [1])
    matrix = np.array([[distance(a, b) for b in X.tolist()] for a in X.tolist()])
    vote = {"k": 7, "weighting": "geometric", "q": 0.8, "classes": np.arange(3)}
    chances, labels = zip(*(naive.predict(line, y, **vote) for line in matrix[:30]), strict=True)
    for criterion in "squared", "error":
        model = nearkin.KNNClassifier(7, q=0.8, categorical=[1], criterion=criterion).fit(X, y)
        assert_allclose(model.loo_score_, naive.leave_one_out(matrix, y, criterion, **vote))
    assert_allclose(model.predict_proba(X[:30]), chances, atol=1e-12)
    assert_array_equal(model.predict(X[:30]), labels)
    assert_allclose(model.explain(X[:1]).groupby("target")["weight"].sum(), chances[0])


@job
def a_name_with_a_typo():
    names = pd.DataFrame({"name": ["Ada Byron", "Åda Bryon", "Bea  Myron"]})
    model = nearkin.KNNRegressor(1, text="name").fit(names, [0, 1, 2])
    assert model.predict(pd.DataFrame({"name": ["bea miron"]})) == 2


@job
def several_targets_with_duplicates():
    rng = np.random.default_rng(0)
    X, y = rng.geometric(0.3, (150, 2)), rng.integers(0, 3, (150, 2))
    for model in nearkin.KNNRegressor(9, q=0.8), nearkin.KNNClassifier(9, q=0.8):
        predictions, novelty = model.fit(X, y).predict(None), model.novelty(X)
        units = y.var(axis=0) if isinstance(model, nearkin.KNNRegressor) else 1
        each = [model.for_target(j) for j in range(2)]
        assert_allclose(predictions.T, [one.predict(None) for one in each])
        assert_allclose(novelty, each[0].novelty(X))
        assert_allclose(model.loo_score_, np.mean(np.r_[[m.loo_score_ for m in each]] / units))


@job
def a_selection():
    X = np.random.default_rng(0).normal(size=(700, 6))
    selector = nearkin.GreedySelector(nearkin.KNNRegressor(5), max_features=2)
    assert selector.fit(X, X[:, 4] + X[:, 1] / 2).order_.tolist() == [4, 1]
    alone = nearkin.KNNRegressor(5).fit(X[:, [1, 4]], X[:, 4] + X[:, 1] / 2)
    assert_allclose(selector.scores_[1], alone.loo_score_)


@job
def an_imputation():
    truth = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 0, 1], [0, 1, 1]]
    gaps = np.arange(900).reshape(300, 3) % 10 == 0
    filled = nearkin.KNNImputer().fit_transform(np.where(gaps, np.nan, truth))
    assert np.abs(filled - truth)[gaps].mean() < 0.25  # a column's mean would miss by 0.9


@job
def auto_fits_on_numbers_and_text():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-2, 2, (800, 3)), columns=["a", "b", "noise"])
    words = rng.choice(["amber", "birch", "cedar", "delta", "ember", "fjord"], (800, 4))
    frame["notes"] = list(map(" ".join, words))
    y = frame["a"] * frame["b"] + 2 * (words == "cedar").any(axis=1)
    for kind, target in (nearkin.AutoKNNRegressor, y), (nearkin.AutoKNNClassifier, y > 1):
        model = kind(text=["notes"]).fit(frame[:600], target[:600])
        assert model.score(frame[600:], target[600:]) > 0.85


@job
def an_auto_fit_with_enough_rows_to_sort():
    X = np.random.default_rng(0).uniform(-2, 2, (1900, 4))
    y = np.sign(X[:, 0]) * np.sign(X[:, 1]) + np.floor(X[:, 2])
    assert nearkin.AutoKNNRegressor().fit(X[:1700], y[:1700]).score(X[1700:], y[1700:]) > 0.9


@pytest.mark.parametrize("run", JOBS, ids=lambda run: run.__name__)
def test_job(run):
    run()


def test_no_kernel_is_left_out():
    for run in JOBS:
        run()
    every = {
        dispatcher
        for module in pkgutil.walk_packages(kernels.__path__, "nearkin.kernels.")
        for value in vars(importlib.import_module(module.name)).values()
        for dispatcher in [getattr(value, "_dispatcher", value)]
        if isinstance(getattr(dispatcher, "_cache", None), KernelCache)
    }
    assert len(every) > 40
    ran = {kernel.py_func for kernel in every if kernel.overloads}
    # A kernel that comes from the cache includes those that it calls.
    called = {(f.__module__, name) for f in ran for name in f.__code__.co_names}
    others = {(f.__module__, f.__name__) for f in {kernel.py_func for kernel in every} - ran}
    assert not others - called, "Add a job above that runs these kernels."
