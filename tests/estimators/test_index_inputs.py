"""`NeighborIndex` on sparse input, with `max_distance`, and under the metrics that need more."""

import pickle

import naive_search
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

import nearkin
from nearkin import NeighborIndex
from nearkin.persistence.archive import write_archive
from nearkin.utils.errors import InputError, ModelFileError

SPARSE_METRICS = ["euclidean", "manhattan", "cosine", "jaccard", "inner_product"]
ALGORITHMS = ["auto", "brute", "kd_tree"]


def counts(seed, rows=120, columns=21):
    return np.random.default_rng(seed).poisson(0.15, (rows, columns))


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def saved_and_loaded(index, folder):
    index.save(folder / "index.nkn")
    return nearkin.load(folder / "index.nkn")


class TestSparse:
    @pytest.mark.parametrize("metric", SPARSE_METRICS)
    @pytest.mark.parametrize("kind", [np.int32, np.int64])
    def test_untidy_rows_equal_the_oracle_and_are_not_changed(self, metric, kind):
        rng = np.random.default_rng(0)
        starts = np.r_[0, np.cumsum(rng.integers(0, 7, 150))].astype(kind)  # some rows are empty
        columns = rng.integers(0, 19, starts[-1]).astype(kind)  # unsorted, and some repeat
        values = rng.integers(-2, 3, starts[-1]).astype(float)  # some are zero, or add up to it
        given = sparse.csr_array((values.copy(), columns.copy(), starts.copy()), shape=(150, 19))
        assert given.indices.dtype == kind
        table = naive_search.dense_from_csr(values, columns, starts, 19)
        distances, rows = NeighborIndex(given, metric).query(given, 12)
        expected = naive_search.nearest(table, table, 12, metric=metric)
        if metric == "cosine":  # the oracle rounds differently, so it breaks ties differently
            assert_allclose(distances, expected[0], atol=1e-15)
            assert_array_equal((distances, rows), NeighborIndex(table, metric).query(table, 12))
        else:
            sign = -1 if metric == "inner_product" else 1
            assert_array_equal((sign * distances, rows), expected)
        assert_array_equal((given.data, given.indices), (values, columns))
        assert_array_equal(given.indptr, starts)

    @pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
    @pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
    @pytest.mark.parametrize("flavour", ["array", "matrix"])
    def test_every_format_and_type(self, layout, flavour):
        for dtype in bool, np.uint8, np.int64, np.float32, np.longdouble:
            table = counts(0, 30).astype(dtype)
            given = getattr(sparse, f"{layout}_{flavour}")(table)
            assert_array_equal(NeighborIndex(given).query(k=4), NeighborIndex(table).query(k=4))

    @pytest.mark.parametrize("metric", SPARSE_METRICS)
    def test_any_number_of_columns(self, metric, tmp_path):
        narrow = sparse.csr_array(counts(1))
        columns = narrow.indices.astype(np.int64) * (2**56 + 1)
        wide = sparse.csr_array((narrow.data, columns, narrow.indptr), shape=(120, 2**62))
        index = NeighborIndex(wide[:100], metric)
        index.add(wide[100:])
        index.remove([3])
        expected = NeighborIndex(narrow, metric)
        expected.remove([3])
        found = saved_and_loaded(index, tmp_path).query(wide, 5)
        assert_allclose(found[0], expected.query(narrow, 5)[0], atol=1e-15)

    @pytest.mark.parametrize("metric", SPARSE_METRICS)
    def test_no_entries_at_all(self, metric):
        found = NeighborIndex(sparse.csr_array((6, 3)), metric).query(np.eye(4, 3), 2)
        assert_array_equal(found, NeighborIndex(np.zeros((6, 3)), metric).query(np.eye(4, 3), 2))
        index = NeighborIndex(sparse.eye_array(3), metric)
        assert index.query(sparse.csr_array((0, 3)), 2)[1].shape == (0, 2)

    def test_updates_and_saving(self, tmp_path):
        table = counts(2)
        given = sparse.csr_array(table[:80].astype(float))
        index, dense = NeighborIndex(given, "cosine"), NeighborIndex(table[:80], "cosine")
        given.data[:] = 7  # the index has a copy
        for each in index, dense:
            each.add(sparse.coo_array(table[80:100]))
            each.remove([0, 90])
            each.add(table[100:])
        for each in index, saved_and_loaded(index, tmp_path), pickle.loads(pickle.dumps(index)):
            assert len(each) == 118
            assert_array_equal(each.points.toarray(), dense.points)
            assert_array_equal(each.query(k=6), dense.query(k=6))
            within = each.query_radius(None, 0.4)[1], dense.query_radius(None, 0.4)[1]
            for ours, theirs in zip(*within, strict=True):
                assert_array_equal(ours, theirs)
        with pytest.raises(ValueError, match="read-only"):
            index.points.data[0] = 1

    def test_dense_queries_may_be_as_wide_as_the_points(self):
        points = sparse.eye_array(3, 100_001, format="csr")
        assert NeighborIndex(points).query(points[[2]].toarray())[1] == 2

    def test_sparse_queries_suit_any_metric_of_dense_points(self):
        places = counts(4, 50, 2) / 3
        for metric in "haversine", "mahalanobis", "hamming":
            index = NeighborIndex(places, metric)
            assert_array_equal(index.query(sparse.csr_array(places), 3), index.query(places, 3))

    @pytest.mark.parametrize("metric", SPARSE_METRICS)
    def test_large_ties(self, metric):
        """Measuring every tied pair would take minutes."""
        size = 40_000
        unique, repeated = sparse.eye_array(size, size + 1), sparse.csr_array((size, size + 1))
        rows = NeighborIndex(sparse.vstack([unique, repeated]), metric).query(k=2)[1]
        empty_is_nearest = metric in ("euclidean", "manhattan")
        assert (rows[2:size] == np.array([0, 1]) + size * empty_is_nearest).all()
        assert (NeighborIndex(unique, metric).query(k=2)[1][2:] == [0, 1]).all()

    def test_minkowski_where_it_is_another_metric(self):
        given = sparse.csr_array(counts(3))
        for p, metric in (1, "manhattan"), (None, "euclidean"):
            found = NeighborIndex(given, "minkowski", p).query(k=3)
            assert_array_equal(found, NeighborIndex(given, metric).query(k=3))
        with pytest.raises(InputError, match="'minkowski' with p=3"):
            NeighborIndex(given, "minkowski", 3)

    @pytest.mark.parametrize(("value", "words"), [(np.nan, "missing"), (-np.inf, "infinite")])
    def test_the_cell_that_is_not_finite_is_named(self, value, words):
        with pytest.raises(InputError, match=f"{words} value.* in row 2, column 1"):
            NeighborIndex(sparse.csc_array([[1, 0], [0, 0], [0, value]]))

    @pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix])
    @pytest.mark.parametrize(
        ("part", "at", "value"),
        [
            ("indices", 1, 3),
            ("indices", 0, -1),
            ("indptr", 1, 9),
            ("indptr", 3, 9),
            ("indptr", 0, 1),
        ],
    )
    def test_a_malformed_matrix_is_refused(self, layout, part, at, value):
        given = layout(np.eye(3))
        getattr(given, part)[at] = value
        with pytest.raises(InputError, match="not a valid sparse matrix"):
            NeighborIndex(given)

    def test_a_damaged_file_is_refused(self, tmp_path):
        state = NeighborIndex(sparse.eye_array(3))._to_state()
        state["points"]["indices"] = np.array([0, 1, 3], np.int32)
        write_archive(tmp_path / "bad.nkn", "NeighborIndex", state)
        with pytest.raises(ModelFileError, match="damaged"):
            nearkin.load(tmp_path / "bad.nkn")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
class TestDenseMethods:
    def test_jaccard(self, algorithm):
        points, queries = np.split(counts(0, 3300, 30) * -0.5, [3000])
        expected = naive_search.nearest(points, queries, 8, metric="jaccard")
        found = NeighborIndex(points, "jaccard", algorithm=algorithm).query(queries, 8)
        assert_array_equal(found, expected)

    @pytest.mark.parametrize("unit", [1, 2.0**400, 2.0**-500])
    def test_inner_product(self, algorithm, unit):
        rng = np.random.default_rng(0)
        table = rng.integers(-20, 30, (3300, 12)) * rng.integers(0, 40, (3300, 1)) * unit
        points, queries = table[:3000], np.r_[table[3000:], -np.abs(table[:20])]
        index = NeighborIndex(points[:2900], "inner_product", algorithm=algorithm)
        index.add(points[2900:2950])
        index.query(queries[:1])
        index.add(points[2950:])
        products, rows = index.query(queries, 8)
        expected = naive_search.nearest(points, queries, 8, metric="inner_product")
        assert_array_equal((-products, rows), expected)

    @pytest.mark.parametrize("columns", [3, 24])
    def test_max_distance(self, algorithm, columns):
        table = np.random.default_rng(0).integers(0, 12 if columns == 3 else 3, (2400, columns))
        index = NeighborIndex(table[:2000], algorithm=algorithm)
        index.remove(np.arange(0, 2000, 7))
        index.add(table[2000:2050])
        index.query(table[:1])
        index.add(table[2050:2100])
        for queries in table[2100:], None:
            distances, rows = index.query(queries, 6)
            for bound in 0, np.sort(distances, axis=None)[900], distances[:, 2], np.inf:
                within = distances <= np.reshape(bound, (-1, 1))
                expected = np.where(within, distances, np.inf), np.where(within, rows, -1)
                assert_array_equal(index.query(queries, 6, max_distance=bound), expected)


def test_what_has_no_meaning_is_refused():
    index = NeighborIndex(np.eye(3), "inner_product")
    with pytest.raises(InputError, match="max_distance does not apply"):
        index.query(k=1, max_distance=1)
    with pytest.raises(InputError, match="r does not apply"):
        index.query_radius(None, 1)
    assert index.query([[0, 1e140, 0]])[1] == 1
    with pytest.raises(InputError, match=r"-1.1e\+140 in row 0, column 1"):
        index.query(sparse.csr_array([[0, -1.1e140, 0]]))
    with pytest.raises(InputError, match="max_distance must be a number of at least 0"):
        NeighborIndex(np.eye(3)).query(max_distance=np.nan)
    with pytest.raises(InputError, match="only for metric='mahalanobis'"):
        NeighborIndex(np.eye(3), metric_params={"V": np.eye(3)})


def test_haversine_takes_a_rounded_pole():
    assert NeighborIndex([(1.571, 6.284)], "haversine").query([(-1.571, 0)])[0] > 3.14
    with pytest.raises(InputError, match="radians"):
        NeighborIndex([(1.573, 0)], "haversine")


class TestMahalanobis:
    points, queries = np.split(normal(0, 230, 18) @ normal(1, 18, 18) + 100, [200])

    def assert_measures_by(self, index, points, queries, inverse):
        every = cdist(queries, points, "mahalanobis", VI=inverse)
        distances, rows = index.query(queries, 5)
        assert_array_equal(rows, every.argsort(axis=1)[:, :5])
        assert_allclose(distances, np.sort(every)[:, :5], rtol=1e-7)

    def test_the_covariance_is_given_or_that_of_the_points(self):
        own, other = np.cov(self.points.T), np.cov(normal(2, 18, 50))
        for params, covariance in (
            (None, own),
            ({"V": other}, other),
            ({"VI": np.linalg.inv(other)}, other),
        ):
            index = NeighborIndex(self.points, "mahalanobis", metric_params=params)
            self.assert_measures_by(index, self.points, self.queries, np.linalg.inv(covariance))

    def test_units_do_not_matter(self):
        units = 10.0 ** np.linspace(-200, 200, 18)
        index = NeighborIndex(self.points * units, "mahalanobis")
        expected = NeighborIndex(self.points, "mahalanobis").query(self.queries, 5)
        assert_allclose(index.query(self.queries * units, 5), expected, rtol=1e-7)

    def test_a_singular_covariance_has_its_pseudo_inverse(self):
        points = self.points.copy()
        points[:, 0], points[:, 1] = 0.1, 3 * points[:, 2] - points[:, 3]
        inverse = np.linalg.pinv(np.cov(points.T), 1e-12)
        for params in None, {"V": np.cov(points.T) * (np.arange(18) > 0)}, {"VI": inverse}:
            index = NeighborIndex(points, "mahalanobis", metric_params=params)
            self.assert_measures_by(index, points, self.queries, inverse)
        assert NeighborIndex([[1, 2]], "mahalanobis").query([[5, 5]])[0] == 0

    def test_updates_saving_and_batches_change_no_distance(self, tmp_path):
        index = NeighborIndex(self.points, "mahalanobis")
        before = index.query(self.queries, 3)
        index.add(1000 * self.queries)
        index.remove(np.setdiff1d(np.arange(200), before[1]))
        for each in index, saved_and_loaded(index, tmp_path), pickle.loads(pickle.dumps(index)):
            assert_array_equal(each.query(self.queries, 3), before)
            assert_array_equal(each.query(self.queries[7:8], 3)[0], before[0][7:8])
            assert not each.query(each.points)[0].any()

    @pytest.mark.parametrize(
        ("params", "words"),
        [
            ({"V": np.eye(2), "VI": np.eye(2)}, "must be"),
            ({"w": [1, 2]}, "must be"),
            (np.eye(2), "must be"),
            ({"V": np.eye(3)}, r"shape \(3, 3\), but there are 2"),
            ({"VI": [[1, 0], [0, np.nan]]}, "finite"),
            ({"VI": [[1, 2], [2, 1]]}, "positive semi-definite"),
            ({"V": -np.eye(2)}, "positive semi-definite"),
        ],
    )
    def test_bad_matrices(self, params, words):
        with pytest.raises(InputError, match=words):
            NeighborIndex(np.eye(2), "mahalanobis", metric_params=params)


class TestPrecomputed:
    points, queries = np.split(counts(0, 330, 9), [300])
    among, toward = cdist(points, points), cdist(queries, points)

    def test_equals_the_search_of_the_rows(self, tmp_path):
        index, plain = NeighborIndex(self.among, "precomputed"), NeighborIndex(self.points)
        for removed in [], [0, 5, 299]:
            index.remove(removed)
            plain.remove(removed)
            index = saved_and_loaded(index, tmp_path)
            assert_array_equal(index.query(k=7), plain.query(k=7))
            expected = plain.query(self.queries, 7, max_distance=1)
            for toward in self.toward, self.toward[:, index.rows]:
                assert_array_equal(index.query(toward, 7, max_distance=1), expected)
            found = index.query_radius(self.toward, 1.5)[1]
            assert_array_equal(
                *map(np.concatenate, (found, plain.query_radius(self.queries, 1.5)[1]))
            )

    def test_a_frame_keeps_the_names_of_removed_rows(self, tmp_path):
        frame = pd.DataFrame(self.among[:3, :3], columns=["a", "b", "c"])
        index = NeighborIndex(frame, "precomputed")
        index.remove(0)
        query = pd.DataFrame({"c": [1], "a": [0], "b": [2]})
        assert saved_and_loaded(index, tmp_path).query(query)[1] == 2

    def test_only_a_graphs_entries_are_candidates(self):
        entries = [3.0, 0.0, 0.0, 2.0, 1.0], [2, 1, 0, 0, 3], [0, 2, 3, 5, 5]
        index = NeighborIndex(sparse.csr_array(entries, shape=(4, 4)), "precomputed")
        distances, rows = index.query(k=2, max_distance=np.inf)
        assert_array_equal(rows, [[1, 2], [0, -1], [3, 0], [-1, -1]])
        assert_array_equal(distances, [[0, 3], [0, np.inf], [1, 2], [np.inf, np.inf]])
        with pytest.raises(InputError, match="Row 1 of the sparse graph has only 1 of the 2"):
            index.query(k=2)
        assert index.query([[5, 4, 0, 1]])[1] == 2
        index.remove(3)
        assert_array_equal(index.query()[1], [[1], [0], [0]])

    def test_bad_matrices(self):
        with pytest.raises(InputError, match="square"):
            NeighborIndex(self.toward, "precomputed")
        with pytest.raises(InputError, match="-1 in row 1, column 0"):
            NeighborIndex([[0, 1], [-1, 0]], "precomputed")
        with pytest.raises(InputError, match="cannot be added"):
            NeighborIndex(self.among, "precomputed").add(self.toward)


class TestEqualsScikitLearn:
    def assert_equal(self, points, queries, metric, **params):
        theirs = NearestNeighbors(metric=metric, algorithm="brute", **params).fit(points)
        ours = NeighborIndex(points, metric, **params)
        for asked in queries, None:
            distances, rows = theirs.kneighbors(asked, 5)
            found = ours.query(asked, 4)
            assert_allclose(found[0], distances[:, :4], rtol=1e-7)
            untied = (np.diff(distances) > 1e-9).all(axis=1)
            assert untied.mean() > 0.5
            assert_array_equal(found[1][untied], rows[untied, :4])

    @pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
    def test_sparse(self, metric):
        table = sparse.csr_array(normal(0, 150, 40) * (normal(1, 150, 40) > 0.7))
        self.assert_equal(table[:120], table[120:], metric)

    def test_jaccard(self):
        self.assert_equal(*np.split(normal(0, 80, 900) > 0, [60]), "jaccard")

    def test_mahalanobis(self):
        params = {"VI": np.cov(normal(1, 4, 30))}
        self.assert_equal(*np.split(normal(0, 80, 4), [60]), "mahalanobis", metric_params=params)

    def test_precomputed(self):
        points, queries = np.split(normal(0, 80, 4), [60])
        self.assert_equal(cdist(points, points), cdist(queries, points), "precomputed")
        graph = kneighbors_graph(points, 8, mode="distance", include_self=True)
        toward = NearestNeighbors().fit(points).kneighbors_graph(queries, 8, mode="distance")
        self.assert_equal(graph, toward, "precomputed")
