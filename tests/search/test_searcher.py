import tracemalloc

import naive_search
import numpy as np
import pytest
from awkward_points import KINDS, points_and_queries

from nearkin.search import searcher as searcher_module
from nearkin.search.geometry import Geometry
from nearkin.search.projection import axis_count
from nearkin.search.scan import Scan
from nearkin.search.searcher import Searcher

assert_equal = np.testing.assert_array_equal


def plans(searcher):
    return {plan.name for segment in searcher._segments for plan, _ in segment._plans.values()}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("columns", [2, 14])
def test_results_ignore_algorithm_batch_and_threads(kind, columns):
    points, queries = points_and_queries(kind, 3000, columns, queries=400)
    distances, rows = Searcher(points, n_jobs=1).query(queries, 20)
    assert_equal((distances[:30], rows[:30]), naive_search.nearest(points, queries[:30], 20))
    for algorithm, n_jobs in [("auto", 3), ("brute", 2), ("kd_tree", 2)]:
        searcher = Searcher(points, algorithm=algorithm, n_jobs=n_jobs)
        for part in (slice(1), slice(1, 8), slice(None), slice(9, 10)):
            assert_equal(searcher.query(queries[part], 20), (distances[part], rows[part]))


@pytest.mark.parametrize("kind", ["normal", "ties", "duplicates", "constant"])
@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree"])
def test_radius(kind, algorithm):
    points, queries = points_and_queries(kind, 2500, 4, queries=600)
    radii = np.resize([0, 0.3, 1, 1, 2, np.inf, 0.5], len(queries))
    distances, rows, offsets = Searcher(points, algorithm=algorithm).query_radius(queries, radii)
    for i in range(0, len(queries), 3):
        run = slice(offsets[i], offsets[i + 1])
        assert_equal((distances[run], rows[run]), naive_search.within(points, queries[i], radii[i]))


@pytest.mark.parametrize("kind", ["normal", "ties"])
def test_adding_equals_building_afresh(kind):
    points, queries = points_and_queries(kind, 9000, 3, queries=40)
    points[:5000] = points[:5000].astype(np.float32)
    searcher, count = Searcher(points[:5000].astype(np.float32)), 5000
    for more in [0, 1, 1, 300, 2, 5, 40, 1, 3000, 1, 649]:
        searcher = searcher.extended(points[count : count + more])
        count += more
        assert_equal(searcher.query(queries, 70), naive_search.nearest(points[:count], queries, 70))
        distances, rows, _ = searcher.query_radius(queries[:1], 1.0)
        assert_equal((distances, rows), naive_search.within(points[:count], queries[0], 1.0))


def test_adding_one_row_at_a_time_seldom_rebuilds(monkeypatch):
    indexed, geometry = [], searcher_module.Geometry
    monkeypatch.setattr(
        searcher_module,
        "Geometry",
        lambda *given: indexed.append(len(given[0])) or geometry(*given),
    )
    points, queries = points_and_queries("normal", 22_000, 3, queries=1)
    searcher = Searcher(points[:20_000])
    for row in range(20_000, 22_000):
        searcher = searcher.extended(points[row : row + 1])
        searcher.query(queries, 1)
    assert sum(size >= 20_000 for size in indexed) == 1
    assert sum(indexed) < 300 * 2000


@pytest.mark.parametrize(
    ("kind", "columns", "expected"),
    [("normal", 2, "tree"), ("normal", 30, "scan"), ("low rank", 16, "tree")],
)
def test_the_choice_follows_the_data_and_the_load(kind, columns, expected):
    points, queries = points_and_queries(kind, 150_000, columns, queries=6000)
    searcher = Searcher(points)
    searcher.query(queries[:1], 5)
    assert plans(searcher) == {"every row"}
    searcher.query(queries, 5)
    assert plans(searcher).pop().startswith(expected)


def test_wide_rows_with_a_few_strong_axes_are_projected():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((34_000, 30), "f4") @ rng.standard_normal((30, 400), "f4")
    points, queries = table[:20_000], table[20_000:]
    searcher = Searcher(points)
    distances, rows = searcher.query(queries, 3)
    assert plans(searcher) == {"projected scan"}
    expected = naive_search.nearest(points, queries[::2000], 3)
    assert_equal(rows[::2000], expected[1])
    np.testing.assert_allclose(distances[::2000], expected[0], rtol=1e-14)


@pytest.mark.parametrize(("power", "projects"), [(1, False), (2, True)])
def test_axes_are_only_sought_if_they_would_hold_most_of_the_variance(power, projects):
    points = np.random.default_rng(0).normal(size=(500, 384)) / np.arange(1, 385) ** (power / 2)
    assert bool(axis_count(Geometry(points, "cosine", None, None))) == projects


def test_a_coarse_grid_is_expected_to_let_more_of_wide_noise_through(monkeypatch):
    monkeypatch.setattr(Scan, "forms", lambda _: (7, 8, 16))
    noise = np.random.default_rng(0).standard_normal((3000, 700), "f4")
    alike, unlike = (
        Scan.fewest_measured(Geometry(points, "euclidean", None, None), 10, 3000)
        for points in (noise, noise / np.arange(1, 701) ** 0.5)
    )
    assert alike[7] > 2 * alike[8] > 4 * alike[16]
    assert unlike[16] < unlike[7] < alike[7] / 3


def test_a_lone_query_is_shared_among_threads():
    points, queries = points_and_queries("ties", 200_000, 9, queries=1)
    found = Searcher(points, n_jobs=3).query(queries, 50)
    assert_equal(found, naive_search.nearest(points, queries, 50))


def test_cosine_makes_no_copy_of_embeddings():
    table = np.random.default_rng(0).standard_normal((20_100, 200), "f4")
    points, queries = table[:20_000], table[20_000:]
    Searcher(points, "cosine", n_jobs=1).query(queries, 3)  # compiling is not counted
    tracemalloc.start()
    try:
        rows = Searcher(points, "cosine", n_jobs=1).query(queries, 3)[1]
        assert tracemalloc.get_traced_memory()[1] < points.nbytes
    finally:
        tracemalloc.stop()
    assert_equal(rows[:3], naive_search.nearest(points, queries[:3], 3, metric="cosine")[1])


def test_no_columns_means_all_rows_tie():
    assert_equal(Searcher(np.empty((4, 0))).query(np.empty((1, 0)), 2), [[[0, 0]], [[0, 1]]])


@pytest.mark.parametrize(
    ("kind", "shape", "dtype", "queries"),
    [
        ("normal", (400_000, 3), "f8", 1_000_000),
        ("normal", (100_000, 32), "f4", 3000),
        ("heavy tails", (100_000, 32), "f4", 600),
        ("duplicates", (100_000, 32), "f4", 3000),
    ],
)
def test_memory_stays_within_one_and_a_half_times_the_data(kind, shape, dtype, queries):
    points, queries = (t.astype(dtype) for t in points_and_queries(kind, *shape, queries=queries))
    Searcher(points, n_jobs=2).query(queries[:3000], 2)  # compiling is not counted
    tracemalloc.start()
    try:
        distances, rows = Searcher(points, n_jobs=2).query(queries, 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - distances.nbytes - rows.nbytes < 1.5 * points.nbytes


@pytest.mark.parametrize(
    ("rows", "queries", "expected"),
    [(1000, 1, "every row"), (1000, 200, "small scan"), (30_000, 200, "scan")],
)
def test_a_small_job_gets_a_method_that_is_quick_to_set_up(rows, queries, expected):
    points, queries = points_and_queries("normal", rows, 20, queries=queries)
    searcher = Searcher(points)
    searcher.query(queries, 5)
    assert plans(searcher).pop().startswith(expected)
