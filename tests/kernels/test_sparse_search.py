"""Sparse search gives what dense search does, to the last bit."""

import pickle

import numpy as np
import pytest
from scipy import sparse

from nearkin.search.searcher import Searcher
from nearkin.table.sparse import as_csr

METRICS = ["euclidean", "manhattan", "cosine", "jaccard", "inner_product"]


def table(rng, rows, columns, density, values="normal"):
    """Dense rows with a few common columns, some duplicates and some empty rows."""
    present = rng.random((rows, columns)) < density * (0.5 + 4 / rng.permutation(columns).clip(1))
    drawn = {
        "normal": lambda: rng.normal(size=present.shape),
        "counts": lambda: rng.integers(1, 4, present.shape).astype(np.float32),
        "signs": lambda: rng.choice([-1.0, 1.0], present.shape),
        "offset": lambda: 1e8 + rng.normal(size=present.shape),
        "tiny": lambda: rng.normal(size=present.shape) * 10.0 ** rng.integers(-320, 0, (rows, 1)),
        "huge": lambda: rng.normal(size=present.shape) * 10.0 ** rng.integers(0, 305, (rows, 1)),
    }[values]()
    cells = np.where(present, drawn, 0)
    cells[rng.integers(rows, size=rows // 5)] = cells[rng.integers(rows, size=rows // 5)]
    cells[rng.integers(rows, size=rows // 20)] = 0
    return cells


def csr(cells):
    return as_csr(sparse.csr_array(cells), "points")


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("values", ["normal", "counts", "signs", "offset", "tiny", "huge"])
@pytest.mark.parametrize(("columns", "density"), [(5, 0.2), (43, 0.1), (203, 0.005)])
def test_equals_dense_search(metric, values, columns, density):
    rng = np.random.default_rng(columns)
    points, queries = np.split(table(rng, 330, columns, density, values), [300])
    if metric == "inner_product" and values in ("tiny", "huge"):  # keep the products in range
        points, queries = (np.sign(cells) * np.abs(cells) ** 0.4 for cells in (points, queries))
    dense, searcher = Searcher(points, metric), Searcher(csr(points), metric)
    for k in (1, 7, 300):
        assert_same(searcher.query(csr(queries), k), dense.query(queries, k))
    assert_same(searcher.query(searcher.points, 4), dense.query(points, 4))
    if metric == "inner_product":
        return
    radii = dense.query(queries, 9)[0][:, -1]
    for r in (radii, radii[0]):
        assert_same(searcher.query_radius(csr(queries), r), dense.query_radius(queries, r))
        assert_same(searcher.query_within(csr(queries), 5, r), dense.query_within(queries, 5, r))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("values", "density"), [("normal", 0.05), ("counts", 0.003)])
def test_equals_dense_search_over_several_windows(metric, values, density):
    cells = table(np.random.default_rng(0), 14_040, 90, density, values)
    cells[:, 0] = np.arange(len(cells)) % 7001 / 7001 * (cells[:, 1:].sum(axis=1) == 0)
    points, queries = np.split(cells, [14_000])
    for k in (3, 150):
        expected = Searcher(points, metric).query(queries, k)
        assert_same(Searcher(csr(points), metric, n_jobs=2).query(csr(queries), k), expected)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("values", ["normal", "signs"])
def test_equals_dense_search_where_few_rows_share_a_column(metric, values):
    """Some queries have few enough entries for hashing, and the others a few more."""
    points = table(np.random.default_rng(0), 4000, 300, 0.02, values)
    dense, searcher = Searcher(points, metric), Searcher(csr(points), metric)
    assert_same(searcher.query(points[:60], 5), dense.query(points[:60], 5))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("unit", [1 / 256, 0.1, 2.0**10, 2.0**40 / 3])
def test_rounding_decides_among_rows_that_share_nothing(metric, unit):
    """These all tie on paper. Only where their sums are exact may the search stop at the first."""
    rng = np.random.default_rng(0)
    points = rng.permuted(np.tile(np.r_[np.arange(1, 8) * unit, np.zeros(893)], (200, 1)), axis=1)
    expected = Searcher(points, metric).query(points, 40)
    assert_same(Searcher(csr(points), metric).query(points, 40), expected)


@pytest.mark.parametrize("metric", METRICS)
def test_dense_and_sparse_rows_mix_and_survive_pickling(metric):
    points = table(np.random.default_rng(1), 900, 20, 0.2)
    expected = Searcher(points, metric).query(points[:40], 5)
    for first in (points[:800], csr(points[:800])):
        searcher = Searcher(first, metric)
        for start in range(800, 900, 20):
            searcher.query(points[:1], 1)
            more = points[start : start + 20]
            searcher = searcher.extended(csr(more) if start % 40 else more)
        assert sparse.issparse(searcher.points) == sparse.issparse(first)
        assert_same(searcher.query(points[:40], 5), expected)
        assert_same(searcher.query(csr(points[:40]), 5), expected)
        assert_same(pickle.loads(pickle.dumps(searcher)).query(points[:40], 5), expected)
