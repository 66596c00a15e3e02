"""Exact search on arrays that are already checked. `NeighborIndex` is its public face."""

from functools import partial
from typing import Any, Literal, cast, get_args

import numpy as np

from nearkin.kernels.search.copying import drop_own_rows, merge_results
from nearkin.search.geometry import NOTHING, Geometry
from nearkin.search.gower import GowerSegment
from nearkin.search.inner_product import InnerProductSegment
from nearkin.search.mahalanobis import WhitenedSegment, Whitening
from nearkin.search.metrics import METRICS, check_sparse_metric
from nearkin.search.precomputed import PrecomputedSegment
from nearkin.search.radius import Hits, search_radius
from nearkin.search.segment import Segment
from nearkin.search.sparse import SparseSegment
from nearkin.utils.errors import InputError
from nearkin.utils.sparse import Matrix, stored_like, values_of, with_rows

Algorithm = Literal["auto", "brute", "kd_tree"]
ALGORITHMS = get_args(Algorithm)
MAX_ROWS = 2_000_000_000  # kernels number rows in 32 bits
SLAB_CELLS = 250_000
AnySegment = Segment | SparseSegment | PrecomputedSegment


def checked_algorithm(algorithm: Any) -> Algorithm:
    if isinstance(algorithm, str) and algorithm == "ball_tree":  # scikit-learn's, and also exact
        return "auto"
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        choices = ", ".join(map(repr, ALGORITHMS))
        raise InputError(f"algorithm must be one of {choices}, not {algorithm!r}.")
    return cast(Algorithm, algorithm)


def without_own_rows(distances: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the k + 1 nearest of each stored row to its k nearest others, in the same memory."""
    count, k = len(rows), rows.shape[1] - 1
    drop_own_rows(distances, rows, count, k)
    size, shape = count * k, (count, k)
    return distances.ravel()[:size].reshape(shape), rows.ravel()[:size].reshape(shape)


class Searcher:
    """Nearest rows by distance and then by position, whatever the algorithm, batch or threads.

    Points and queries are finite, C-contiguous and float64 or float32. The points are not copied.
    Where `mismatch` is above 0, the column holds category codes, and two codes that differ count
    as that difference. Under cosine, a negative code is on no level's axis.

    "masked" and "gower" take NaN for a gap. For "gower", `mismatch` also holds minus the weight of
    each column of numbers, and one column must have no gaps. For "masked", a negative `mismatch`
    marks a further coordinate of the column before it, which is not counted as shared again.

    Either may instead be a CSR array as `table.sparse.as_csr` gives it, with the same results.
    Sparse points have no `mismatch`, and `algorithm` does not apply to them.

    For "inner_product", the distance is minus the product, and there are no radii. "mahalanobis"
    takes a `whitening`, by default that of the points. For "precomputed", a query holds its
    distance to each row, and a sparse one with too few entries is padded with inf and -1.

    Structures are built when queries need them, and are not pickled.
    """

    def __init__(
        self,
        points: Matrix,
        metric: str = "euclidean",
        p: float | None = None,
        mismatch: np.ndarray | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        whitening: Whitening | None = None,
    ) -> None:
        _check_rows(points.shape[0])
        if not isinstance(points, np.ndarray):
            check_sparse_metric(metric, p)
        self.points, self.metric, self.p, self.mismatch = points, metric, p, mismatch
        self.algorithm, self.n_jobs = algorithm, n_jobs
        self.whitening = whitening or (Whitening.fit(points) if METRICS[metric].whitens else None)
        # Of consecutive rows, each shorter than the one before.
        self._segments: list[AnySegment] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Searcher, (self.points, *self.settings)

    @property
    def settings(self) -> tuple[Any, ...]:
        """The arguments that make a like searcher of other points."""
        return self.metric, self.p, self.mismatch, self.algorithm, self.n_jobs, self.whitening

    def extended(self, points: Matrix) -> "Searcher":
        """A searcher with these rows too. Copying and indexing are amortised over the calls."""
        _check_rows(self.points.shape[0] + points.shape[0])
        grown = Searcher(with_rows(self.points, points), *self.settings)
        if values_of(grown.points).base is values_of(self.points).base:
            # Otherwise they would keep the old copy alive.
            grown._segments = self._segments
        return grown

    def query(self, queries: Matrix, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The distances and rows of the k nearest, each (queries, k)."""
        return self._nearest(self._segments_for(queries), queries, int(k), NOTHING)

    def query_within(
        self, queries: Matrix, k: int, r: float | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `query`, but only rows within r. The places left over hold inf and -1."""
        radii = np.broadcast_to(np.asarray(r, np.float64), queries.shape[0]).copy()
        distances, rows = self._nearest(self._segments_for(queries), queries, int(k), radii)
        missing = np.logical_or.accumulate(rows < 0, axis=1)  # a search marks only the first
        distances[missing], rows[missing] = np.inf, -1
        return distances, rows

    def query_radius(self, queries: Matrix, r: float | np.ndarray) -> Hits:
        """Flat (distances, rows, offsets) of the rows within r, which may differ by query."""
        radii = np.broadcast_to(np.asarray(r, np.float64), queries.shape[0])
        nearest = partial(self._nearest, self._segments_for(queries))
        return search_radius(nearest, self.points.shape[0], queries, radii, self.n_jobs)

    def _nearest(
        self, segments: list[AnySegment], queries: Matrix, k: int, radii: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        count, columns = queries.shape
        if columns != self.points.shape[1] or k < 1 or not self.points.shape[0]:
            raise ValueError(f"cannot search {self.points.shape} for {k} of {queries.shape}")
        if not columns:
            rows = np.tile(np.arange(k), (count, 1))
            return np.zeros((count, k)), rows
        first, *others = segments
        distances, rows = np.empty((count, k)), np.empty((count, k), np.int64)
        # Working memory grows with the queries, so take them in slabs.
        step = max(self.points.shape[0] // 3, SLAB_CELLS // columns)
        if not isinstance(first, Segment):  # which copies no queries
            step = max(count, 1)
        if count <= step and not others:
            if count:
                first.search(self._as_stored(queries), radii, distances, rows)
            return distances, rows
        for start in range(0, count, step):
            slab = slice(start, start + step)
            some = self._as_stored(queries[slab])
            first.search(some, radii[slab], distances[slab], rows[slab])
            shift = first.count
            for segment in others:
                later = np.empty_like(distances[slab]), np.empty_like(rows[slab])
                segment.search(some, radii[slab], *later)
                merge_results(distances[slab], rows[slab], *later, shift, k)
                shift += segment.count
        return distances, rows

    def _as_stored(self, queries: Matrix) -> Matrix:
        return queries if self.metric == "precomputed" else stored_like(queries, self.points)

    def _segments_for(self, queries: Matrix) -> list[AnySegment]:
        """Cover any rows added since the last search, and tell each segment what is coming."""
        segments, points = self._segments, self.points
        start = 0
        for segment in segments:
            start += segment.count
        count, columns = points.shape
        if start < count and columns:
            segments = segments.copy()
            while segments and segments[-1].count < 8 * (count - start) + 256:
                start -= segments.pop().count
            segments.append(self._segment_of(points[start:] if start else points))
            self._segments = segments
        for segment in segments:
            segment.expect(queries.shape[0])
        return segments

    def _segment_of(self, points: Matrix) -> AnySegment:
        if self.metric == "precomputed":
            return PrecomputedSegment(points.shape[0], self.n_jobs)
        if not isinstance(points, np.ndarray):
            return SparseSegment(points, check_sparse_metric(self.metric, self.p), self.n_jobs)
        if self.whitening:
            return WhitenedSegment(points, self.whitening, self.algorithm, self.n_jobs)
        if self.metric == "inner_product":
            return InnerProductSegment(points, self.algorithm, self.n_jobs)
        geometry = Geometry(points, self.metric, self.p, self.mismatch, self.n_jobs)
        kind = GowerSegment if geometry.metric.by_gap_pattern else Segment
        return kind(geometry, self.algorithm, self.n_jobs)


def _check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"There are {count:,} rows to search, and the limit is {MAX_ROWS:,}.")
