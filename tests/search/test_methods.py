"""Every way of searching, forced in turn, against the oracle. test_builds.py repeats this file."""

import naive_search
import numpy as np
import pytest
from awkward_points import KINDS, points_and_queries

from nearkin.kernels.search.top_k import RUN
from nearkin.kernels.search.tree_build import LEAF
from nearkin.search import scan
from nearkin.search.geometry import NOTHING, Geometry
from nearkin.search.method import EveryRow, batch_of
from nearkin.search.packed_rows import WORTH_SORTING, is_wide
from nearkin.search.projection import ProjectedScan
from nearkin.search.scan import Scan
from nearkin.search.small_scan import SmallScan
from nearkin.search.tree import LARGE_ROOT, KdTree

NORMS = ["euclidean", "manhattan", "chebyshev"]


def every_method(geometry):
    yield EveryRow(geometry, 1)
    if geometry.metric.name != "masked":
        yield KdTree(geometry, 1)
        yield SmallScan(geometry, 1)
    # Seven bits pay on some CPUs only, but are right on all.
    for bits in {*Scan.forms(geometry), *[7] * is_wide(geometry)}:
        yield Scan(geometry, 1, bits)


def search(method, queries, k, radii=NOTHING):
    shape = len(queries), k
    results = np.full(shape, np.inf), np.full(shape, -1)
    batch = batch_of(*method.geometry.prepare(queries), radii, *results)
    method.search(batch, np.arange(len(queries), dtype=np.int32), 0)
    return results


def assert_exact(points, queries, ks, metric, mismatch=None):
    distances, rows = naive_search.nearest(
        points, queries, max(ks), metric=metric, mismatch=mismatch
    )
    for method in every_method(Geometry(points, metric, None, mismatch)):
        for k in ks:
            found = search(method, queries, k)
            np.testing.assert_array_equal(found[1], rows[:, :k], err_msg=f"{method}, k={k}")
            np.testing.assert_array_equal(found[0], distances[:, :k], err_msg=f"{method}, k={k}")


@pytest.mark.parametrize("metric", NORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_data(kind, metric):
    for rows, columns in [(4500, 3), (2500, 21)]:
        assert_exact(*points_and_queries(kind, rows, columns), (1, 10, 65), metric)


@pytest.mark.parametrize("metric", [*NORMS, "hamming"])
@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_types_and_categories(seed, metric):
    rng = np.random.default_rng(seed)
    rows, columns = int(rng.choice([1, 2, 33, 64, 65, 700, 3000])), int(rng.integers(1, 70))
    kind = str(rng.choice(["normal", "ties", "heavy tails", "offset", "unequal spread"]))
    points, queries = points_and_queries(kind, rows, columns, int(rng.integers(1, 15)), seed)
    mismatch = None
    if seed % 2 and metric != "hamming":
        mismatch = (rng.random(columns) < seed / 11) * 10.0 ** rng.uniform(-2, 2, columns)
        codes, levels = mismatch > 0, int(rng.choice([2, 10, 5000]))
        points[:, codes] = rng.integers(levels, size=(rows, codes.sum()))
        queries[:, codes] = rng.integers(-1, levels, size=(len(queries), codes.sum()))
    points = points.astype(rng.choice(["f4", "f8"]))
    queries = queries.astype(rng.choice(["f4", "f8"]))
    assert_exact(points, queries, (1, int(rng.integers(rows)) + 1, rows), metric, mismatch)


@pytest.mark.parametrize("metric", NORMS)
def test_queries_far_outside_the_rows(metric):
    points, queries = points_and_queries("normal", 3000, 12, queries=60)
    assert_exact(points, queries * np.logspace(0, 40, 60)[:, None], (5,), metric)


@pytest.mark.parametrize("metric", NORMS)
def test_rows_that_all_round_toward_the_query(metric):
    # Corners of the box put every rounding error and every sum at its extreme.
    rng = np.random.default_rng(0)
    table = rng.choice([-1.0, 1.0], size=(2020, 120)) * (1 - 0.008 * rng.random((2020, 1)))
    assert_exact(table[:2000], np.vstack([table[2000:], -table[:5]]), (3, 2000), metric)


@pytest.mark.parametrize("metric", NORMS)
@pytest.mark.parametrize("kind", ["normal", "ties", "tight clusters", "offset"])
def test_a_radius_includes_its_boundary(kind, metric):
    points, queries = points_and_queries(kind, 2000, 6)
    distances, rows = naive_search.nearest(points, queries, 30, metric=metric)
    radii = distances[:, 7].copy()
    inside = distances <= radii[:, None]
    for method in every_method(Geometry(points, metric, None, None)):
        found = search(method, queries, 30, radii)
        np.testing.assert_array_equal(found[1], np.where(inside, rows, -1))
        np.testing.assert_array_equal(found[0], np.where(inside, distances, np.inf))


def test_a_guess_that_falls_short_is_searched_again(monkeypatch):
    monkeypatch.setattr(scan, "RISK", 0.95)
    assert_exact(*points_and_queries("normal", 6000, 10, queries=50), (40,), "euclidean")


@pytest.mark.parametrize(
    ("metric", "p"),
    [("minkowski", 1.2), ("minkowski", 1.7), ("minkowski", 3), ("minkowski", 40), ("cosine", None)],
)
@pytest.mark.parametrize("kind", ["normal", "heavy tails", "tiny", "huge", "ties"])
def test_metrics_that_are_bounded_by_another_norm(kind, metric, p):
    for columns in (3, 11):
        points, queries = points_and_queries(kind, 1500, columns)
        if kind == "heavy tails":
            points[5] = queries[3] = 0
        assert_close_to_oracle(points, queries, 12, metric, p)


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_wide_rows(kind):
    assert_exact(*points_and_queries(kind, 700, 53), (10,), "euclidean")


@pytest.mark.parametrize("columns", [WORTH_SORTING - 1, WORTH_SORTING])
def test_sorted_rows_that_are_packed_in_their_own_order(columns):
    assert_close_to_oracle(*points_and_queries("sorted", 700, columns), 40, "euclidean", None)


@pytest.mark.parametrize("columns", [31, 32, 44, 45, 48, 49, 95, 96, 125])
def test_wide_rows_that_end_anywhere_in_a_run_of_words(columns):
    # Corners, and their opposites, put every sum of bytes at its extreme.
    rng = np.random.default_rng(columns)
    table = rng.choice([-1.0, 1.0], size=(300, columns)) * (1 - 0.02 * rng.random((300, 1)))
    table[:2] = [[9], [-9]]
    queries = np.vstack([table[:4], -table[2:4], rng.normal(size=(1, columns))])
    distances, rows = naive_search.nearest(table, queries, 300)
    for method in every_method(Geometry(table, "euclidean", None, None)):
        for rank in (0, 5, 299):
            radii = distances[:, rank].copy()
            expected = np.where(distances <= radii[:, None], rows, -1)
            np.testing.assert_array_equal(search(method, queries, 300, radii)[1], expected)


@pytest.mark.parametrize("kind", ["normal", "ties", "offset", "tiny", "huge", "tight clusters"])
def test_cosine_has_the_same_bits_without_a_copy_of_the_rows(kind, monkeypatch):
    points, queries = points_and_queries(kind, 600, 67)
    if kind in ("normal", "ties"):
        points = points.astype(np.float32)
        points[5] = queries[3] = 0
    if kind == "offset":
        points[7] *= 1e200  # its length is out of range, so the rows are copied after all
    queries[:2] = points[:2]
    expected = search(EveryRow(Geometry(points, "cosine", None, None), 1), queries, 12)
    assert not expected[0][:2, 0].any()
    monkeypatch.setattr("nearkin.search.geometry.LARGEST_UNIT_COPY", 0)
    uncopied = Geometry(points, "cosine", None, None)
    assert (uncopied.points is points) == (kind not in ("tiny", "offset"))
    for method in [*every_method(uncopied), ProjectedScan(uncopied, 1, 64)]:
        np.testing.assert_array_equal(search(method, queries, 12), expected)


@pytest.mark.parametrize("spread", [1, 1e-7])
def test_haversine(spread):
    places = np.random.default_rng(0).uniform(-1, 1, (2020, 2)) * [np.pi / 2, np.pi] * spread
    places[:2] = [np.pi / 2, 0], [0, np.pi]
    for k in (4, 2000):
        assert_close_to_oracle(places[:2000], places[1995:], k, "haversine", None)


def assert_close_to_oracle(points, queries, k, metric, p):
    """The oracle rounds these metrics in its own way, but all methods must agree to the bit."""
    expected, _ = naive_search.nearest(points, queries, k, metric=metric, p=p)
    first, *others = (
        search(m, queries, k) for m in every_method(Geometry(points, metric, p, None))
    )
    tolerance = {"rtol": 1e-11, "atol": 1e-15 * (metric == "cosine")}
    np.testing.assert_allclose(first[0], expected, **tolerance)
    for query, distances, rows in zip(queries, *first, strict=True):
        actual = naive_search.distances_to(points[rows], query, metric, p)
        np.testing.assert_allclose(distances, actual, **tolerance)
        assert len(set(rows)) == k
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("kind", ["normal", "ties", "offset", "outliers", "tight clusters"])
@pytest.mark.parametrize("columns", [2, 9, 40])
def test_missing_cells(kind, columns):
    rng = np.random.default_rng(1)
    points, queries = points_and_queries(kind, 2000, columns)
    mismatch = np.where(np.arange(columns) % 3 == 1, 0.8, 0) if kind == "ties" else None
    for table in (points, queries):
        table[rng.random(table.shape) < 0.3] = np.nan
    if kind == "outliers":  # the second half are further coordinates of one column
        last = columns // 2 - 1
        mismatch = np.where(np.arange(columns) > last, -1.0, 0)
        for table in (points, queries):
            table[:, last:] = np.nan_to_num(table[:, last:]) + 0 * table[:, [last]]
    distances, rows = naive_search.nearest(points, queries, 9, metric="masked", mismatch=mismatch)
    for method in every_method(Geometry(points, "masked", None, mismatch)):
        found = search(method, queries, 9)
        np.testing.assert_array_equal(found[1], np.where(np.isnan(distances), -1, rows))
        np.testing.assert_array_equal(found[0], np.where(np.isnan(distances), np.inf, distances))


@pytest.mark.parametrize("kind", KINDS)
def test_scanning_on_principal_axes(kind):
    points, queries = points_and_queries(kind, 900, 100)
    found = search(ProjectedScan(Geometry(points, "euclidean", None, None), 1, 64), queries, 7)
    np.testing.assert_array_equal(found, naive_search.nearest(points, queries, 7))


@pytest.mark.parametrize("columns", [70, 101])
@pytest.mark.parametrize("rank", [1, 3, 12])
def test_skipping_panels_of_rows_that_lie_in_a_few_dimensions(rank, columns):
    # The box axes then hold the whole distance, so a box has no room to spare.
    rng = np.random.default_rng(rank)
    table = rng.normal(size=(5061, rank)) @ rng.normal(size=(rank, columns))
    table[:, ::3] = 5
    points, queries = table[:4940], table[4940:] * rng.choice([1, 1, 1, 1.5, 1e4], (121, 1))
    distances, rows = naive_search.nearest(points, queries, 200)
    method = ProjectedScan(Geometry(points, "euclidean", None, None), 1, 64)
    for k in (1, 20):
        np.testing.assert_array_equal(search(method, queries, k), (distances[:, :k], rows[:, :k]))
    for query, near, their_rows in zip(queries, distances, rows, strict=True):
        # Alone and with an exact radius, it sees no panel thanks to a neighbour or a loose guess.
        found = search(method, query[None], 200, near[150:151])
        np.testing.assert_array_equal(found[1][0], np.where(near <= near[150], their_rows, -1))


@pytest.mark.parametrize("kind", ["spread", "tied", "equal", "bunched"])
def test_long_lists_are_sorted(kind):
    rng = np.random.default_rng(0)
    points = {
        "spread": rng.normal(size=(1500, 3)),
        "tied": rng.integers(0, 3, (1500, 3)) * 1.0,
        "equal": np.ones((1500, 3)),
        "bunched": rng.normal(size=(1500, 3)) * 1e-7 + (np.arange(1500) > 2)[:, None],
    }[kind]
    assert_exact(points, points[:5], [RUN, RUN + 1, 1025, 1500], "euclidean")


def test_the_tree_stays_shallow_on_rows_that_double():
    points = np.repeat(2.0 ** np.arange(-1000, 1000), 3)[:, None]
    assert_exact(points, points[::301] * 1.1, (4,), "manhattan")


@pytest.mark.parametrize("metric", NORMS)
@pytest.mark.parametrize("offset", [0, 1e3, 1e6])
def test_rows_that_float32_puts_in_the_wrong_order(offset, metric):
    # Most rows are about the origin. The others are almost equally far from the query.
    rng = np.random.default_rng(0)
    shell, query = rng.normal(size=(60, 3)), rng.normal(size=(1, 3)) + offset
    shell /= naive_search.distances_to(shell, np.zeros(3), metric)[:, None]
    points = rng.normal(size=(3000, 3)) * 100
    points[1:61] = query + shell * (1 + 1e-8 * rng.random((60, 1)))
    assert_exact(points, query, (1, 5, 20), metric)


@pytest.mark.parametrize("metric", NORMS)
def test_values_and_codes_that_float32_cannot_hold(metric):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1540, 3))
    table[:, 0] = 2**24 + rng.integers(4, size=1540)
    table[::7, 1] *= 10.0 ** rng.integers(15, 25, size=220)
    mismatch = np.array([3.0, 0, 0])
    assert_exact(table[:1500], table[1500:], (1, 300), metric, mismatch)
    assert_exact(table[:1500].astype("f4"), table[1500:], (1, 300), metric, mismatch)


@pytest.mark.parametrize(
    ("kind", "itemsize"), [("offset", 4), ("duplicates", 4), ("outliers", 4), ("tight clusters", 8)]
)
def test_the_tree_keeps_float64_only_where_float32_would_blur_its_leaves(kind, itemsize):
    points, _ = points_and_queries(kind, 5000, 3)
    tree = KdTree(Geometry(points, "euclidean", None, None), 1)
    assert tree._tree.boxes.itemsize == itemsize


@pytest.mark.parametrize("rows", [LARGE_ROOT - 1, LARGE_ROOT])
def test_a_large_tree_has_full_leaves(rows):
    points, queries = points_and_queries("normal", rows, 4, queries=300)
    tree = KdTree(Geometry(points, "euclidean", None, None), 2)
    assert np.count_nonzero(tree._tree.children == 0) < 1.02 * rows / LEAF
    expected = naive_search.nearest(points, queries[:20], 600)
    for k in (3, 600):
        found = np.array(search(tree, queries, k))
        np.testing.assert_array_equal(found[:, :20], np.array(expected)[:, :, :k])
