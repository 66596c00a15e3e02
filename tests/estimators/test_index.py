import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import naive_search
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from awkward_points import points_and_queries

from nearkin.estimators.index import NeighborIndex
from nearkin.persistence.archive import read_archive
from nearkin.utils.errors import InputError

ALGORITHMS = ["auto", "brute", "kd_tree"]
assert_equal = np.testing.assert_array_equal


def column(*values):
    return [[value] for value in values]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
class TestKnownTraps:
    def test_large_offset(self, algorithm):
        index = NeighborIndex(column(1700000008, 1700000004, 1700000001), algorithm=algorithm)
        assert_equal(index.query([[1700000000]], 3), [[[1, 4, 8]], [[2, 1, 0]]])

    def test_distance_to_itself(self, algorithm):
        index = NeighborIndex([(6.2, 5.8, 8.9), (20, 20, 20)], algorithm=algorithm)
        assert_equal(index.query([(6.2, 5.8, 8.9)]), [[[0]], [[0]]])
        assert_equal(index.query_radius([(6.2, 5.8, 8.9)], 0), [[[0]], [[0]]])

    @pytest.mark.parametrize("unit", [1, 1e-9])
    def test_a_high_power_stays_in_range(self, algorithm, unit):
        points = np.array([(30000, 0), (20000, 0)]) * unit
        index = NeighborIndex(points, "minkowski", 100, algorithm)
        assert_equal(index.query([(0, 0)]), [[[20000 * unit]], [[1]]])

    def test_leaving_a_row_out(self, algorithm):
        distances, rows = NeighborIndex(column(2, 2, 2, 7), algorithm=algorithm).query()
        assert_equal(rows, column(1, 0, 0, 0))
        assert_equal(distances, column(0, 0, 0, 5))


def test_cosine_of_zero_parallel_and_opposite_rows():
    index = NeighborIndex([(0, 0), (-2, 0), (0, 3), (1e-200, 0), (1e200, 0)], "cosine")
    assert_equal(index.query([(5, 0)], 5), [[[0, 0, 1, 1, 2]], [[3, 4, 0, 2, 1]]])
    assert_equal(index.query([(0, 0)], 5), [[[1] * 5], [range(5)]])


def test_hamming_and_haversine_by_hand():
    assert_equal(NeighborIndex([(1, 2, 3, 4)], "hamming").query([(1, 0, 3, 4)])[0], [[0.25]])
    distances, _ = NeighborIndex([(0, 0)], "haversine").query([(np.pi / 2, 1), (0, -np.pi)])
    np.testing.assert_allclose(distances, column(np.pi / 2, np.pi))


@pytest.mark.parametrize(
    ("p", "metric"), [(1, "manhattan"), (None, "euclidean"), (np.inf, "chebyshev")]
)
def test_minkowski_includes_the_named_metrics(p, metric):
    points, queries = points_and_queries("normal", 50, 4)
    expected = naive_search.nearest(points, queries, 3, metric=metric)
    assert_equal(NeighborIndex(points, "minkowski", p).query(queries, 3), expected)


@pytest.mark.parametrize("kind", ["normal", "duplicates"])
def test_each_row_against_the_rest(kind):
    points, _ = points_and_queries(kind, 600, 5)
    distances, rows = NeighborIndex(points).query(k=4)
    neighbours = NeighborIndex(points).query_radius(None, distances[:, -1])
    for own in range(0, 600, 7):
        others = np.delete(np.arange(600), own)
        expected, found = naive_search.nearest(points[others], points[[own]], 4)
        assert_equal((distances[own], rows[own]), (expected[0], others[found[0]]))
        assert_equal(neighbours[1][own][:4], rows[own])


@pytest.mark.parametrize(
    "convert",
    [
        *(
            pytest.param(lambda table, dtype=dtype: table.astype(dtype), id=dtype)
            for dtype in ["i1", "u2", "i8", "f2", "f4", ">f8", ">i4", "g", "O"]
        ),
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        pl.DataFrame,
        lambda table: pd.DataFrame(table).astype("Int64"),
        lambda table: np.repeat(table, 2, axis=1)[:, ::2],
        lambda table: np.broadcast_to(table, table.shape),  # read-only
    ],
)
def test_any_container_or_dtype(convert):
    points, queries = points_and_queries("ties", 40, 3)
    found = NeighborIndex(convert(points)).query(convert(queries), 5)
    assert_equal(found, naive_search.nearest(points, queries, 5))
    assert (found[0].dtype, found[1].dtype) == (np.float64, np.int64)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(frame):
    index = NeighborIndex(frame({"a": [0, 10], "b": [True, False]}))
    assert_equal(index.query(frame({"note": ["x"], "b": [False], "a": [9]})), [[[1]], [[1]]])
    with pytest.raises(InputError, match="lacks these columns: 'a'"):
        index.query(frame({"b": [1], "c": [1]}))
    with pytest.raises(InputError, match="Column 'a' of the queries holds"):
        index.query(frame({"a": ["1"], "b": [1]}))
    with pytest.raises(InputError, match=r"missing value .* row 1, column a"):
        index.query(frame({"b": [1, 1], "a": [1, None]}))


@pytest.mark.parametrize(
    "wrap", [lambda table: table, lambda table: pd.DataFrame(table, copy=False)]
)
def test_the_index_owns_its_data(wrap):
    points, more = np.array([[0.0], [10.0]]), np.array([[20.0]])
    index = NeighborIndex(wrap(points))
    index.add(wrap(more))
    points[:] = more[:] = 7
    assert_equal(index.query([[0]], 3)[0], [[0, 10, 20]])
    assert not index.points.flags.writeable


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((column(np.nan, *range(1, 20)),), r"missing value \(NaN\) in row 0, column 0"),
        (([[1, 2]] * 99_999 + [[1, -np.inf]],), "infinite value in row 99999, column 1"),
        (([[1, None]],), "missing value"),
        ((np.ma.masked_equal([[1, 2]], 2),), "missing value"),
        (([1, 2, 3],), "table of rows and columns"),
        ((None,), "table of rows and columns"),
        (([[1, 2], [3]],), "one length"),
        ((np.empty((0, 3)),), "empty"),
        ((np.empty((3, 0)),), "empty"),
        (([["a"]],), "real numbers, not text"),
        (([[1j]],), "real numbers, not complex"),
        ((scipy.sparse.eye_array(3), "hamming"), "sparse matrix cannot be searched by"),
        ((scipy.sparse.eye_array(3), "mahalanobis"), "sparse matrix cannot be searched by"),
        ((pd.DataFrame([[1, 2]], columns=["a", "a"]),), "both named 'a'"),
        ((np.zeros((1, 100_001)),), "limit is 100,000"),
        (([[1]], "gower"), "metric must be one of"),
        (([[1]], "minkowski", 0.5), "p must be a number of at least 1"),
        (([[1]], "minkowski", np.nan), "p must be a number of at least 1"),
        (([[1]], "euclidean", 1), "no effect"),
        (([[1]], "euclidean", None, "cover_tree"), "algorithm must be one of"),
        (([[1]], "correlation"), "Subtract each row's mean"),
        (([[1]], "euclidean", None, "auto", 0), "n_jobs"),
        (([[1, 2, 3]], "haversine"), "two columns"),
        (([[48.9, 2.4]], "haversine"), "latitude 48.9.*radians"),
    ],
)
def test_bad_points_and_settings(arguments, message):
    with pytest.raises(InputError, match=message):
        NeighborIndex(*arguments)


def test_scikit_learns_other_names_are_taken():
    index = NeighborIndex([[0, 0], [3, 4]], "cityblock", algorithm="ball_tree")
    assert index.query([[0, 0]], k=2)[0].tolist() == [[0, 7]]


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("query", ([[0]], 5), "k = 5 is more than the 3 rows"),
        ("query", (None, 3), "k = 3 is more than the 2 rows"),
        ("query", ([[0]], 0), "k must be a whole number"),
        ("query", ([[0]], 1.5), "k must be a whole number"),
        ("query", ([[0, 1]],), "have 2 columns, but the index has 1"),
        ("query", ([[0], [np.inf]],), "queries have an infinite value in row 1"),
        ("query_radius", ([[0]], -1), "r must be a number"),
        ("query_radius", ([[0]], np.nan), "r must be a number"),
        ("query_radius", ([[0]], "1"), "r must be a number"),
        ("query_radius", ([[0]], [1, 2]), "there are 1 queries"),
        ("add", ([[np.nan]],), "new points have a missing value"),
    ],
)
def test_bad_calls_change_nothing(method, arguments, message):
    index = NeighborIndex(column(1, 2, 3))
    with pytest.raises(InputError, match=message):
        getattr(index, method)(*arguments)
    assert_equal(index.query([[0]], 3), [[[1, 2, 3]], [[0, 1, 2]]])


def test_a_huge_result_is_refused_at_once():
    with pytest.raises(InputError, match="The result would hold"):
        NeighborIndex(np.zeros((100_000, 1))).query(k=50_000)
    with pytest.raises(InputError, match="The result would hold"):
        NeighborIndex(np.zeros((100_000, 1))).query_radius(None, 1)


def test_no_queries():
    index = NeighborIndex(column(1, 2))
    assert index.query(np.empty((0, 1)), 2)[1].shape == (0, 2)
    assert index.query_radius(np.empty((0, 1)), 1) == ([], [])


def test_saving_and_pickling(tmp_path):
    index = NeighborIndex(pd.DataFrame({"a": [0, 1], "b": [5, 7]}), "minkowski", np.int64(3))
    index.add([[2, 2]])
    query = pd.DataFrame({"b": [2], "a": [1]})
    expected = index.query(query, 3)
    index.save(tmp_path / "index.nkn")
    with read_archive(tmp_path / "index.nkn") as (kind, state, _):
        assert kind == "NeighborIndex"
    for copy in (NeighborIndex._from_state(state), pickle.loads(pickle.dumps(index))):
        assert_equal(copy.query(query, 3), expected)
    for damage, message in [
        ({"names": ["a"]}, "names do not match"),
        ({"points": np.zeros(3)}, "rows and columns"),
        ({"metric": "masked"}, "metric must be one of"),
        ({"p": "3"}, "p must be a number"),
    ]:
        with pytest.raises(InputError, match=message):
            NeighborIndex._from_state(state | damage)


def test_many_threads_share_a_fresh_index():
    points, queries = points_and_queries("normal", 5000, 12, queries=600)
    expected, index = NeighborIndex(points, n_jobs=1).query(queries, 5), NeighborIndex(points)
    with ThreadPoolExecutor(6) as pool:
        for found in pool.map(lambda _: index.query(queries, 5), range(12)):
            assert_equal(found, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_search():
    points, queries = points_and_queries("normal", 5000, 12, queries=2000)
    index = NeighborIndex(points, n_jobs=2)
    expected = index.query(queries, 5)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_equal(index.query(queries, 5), expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
