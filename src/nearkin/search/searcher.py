"""Exact search on arrays that are already checked. `NeighborIndex` is its public face."""

from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from nearkin.kernels.search.copying import drop_own_rows, merge_results
from nearkin.search.geometry import NOTHING, Geometry
from nearkin.search.gower import GowerSegment
from nearkin.search.radius import Hits, search_radius
from nearkin.search.segment import Segment
from nearkin.utils.errors import InputError
from nearkin.utils.growth import appended

Algorithm = Literal["auto", "brute", "kd_tree"]
ALGORITHMS = get_args(Algorithm)
MAX_ROWS = 2_000_000_000  # kernels number rows in 32 bits
SLAB_CELLS = 250_000


def check_algorithm(algorithm: Any) -> None:
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        choices = ", ".join(map(repr, ALGORITHMS))
        raise InputError(f"algorithm must be one of {choices}, not {algorithm!r}.")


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

    Structures are built when queries need them, and are not pickled.
    """

    def __init__(
        self,
        points: np.ndarray,
        metric: str = "euclidean",
        p: float | None = None,
        mismatch: np.ndarray | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        _check_rows(len(points))
        self.points, self.metric, self.p, self.mismatch = points, metric, p, mismatch
        self.algorithm, self.n_jobs = algorithm, n_jobs
        self._segments: list[Segment] = []  # of consecutive rows, each shorter than the one before

    def __reduce__(self) -> tuple[Any, ...]:
        return Searcher, (self.points, *self.settings)

    @property
    def settings(self) -> tuple[Any, ...]:
        """The arguments that make a like searcher of other points."""
        return self.metric, self.p, self.mismatch, self.algorithm, self.n_jobs

    def extended(self, points: np.ndarray) -> "Searcher":
        """A searcher with these rows too. Copying and indexing are amortised over the calls."""
        _check_rows(len(self.points) + len(points))
        grown = Searcher(appended(self.points, points), *self.settings)
        if grown.points.base is self.points.base:  # or else they would keep the old copy alive
            grown._segments = self._segments
        return grown

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The distances and rows of the k nearest, each (queries, k)."""
        return self._nearest(self._segments_for(queries), queries, int(k), NOTHING)

    def query_radius(self, queries: np.ndarray, r: float | np.ndarray) -> Hits:
        """Flat (distances, rows, offsets) of the rows within r, which may differ by query."""
        radii = np.broadcast_to(np.asarray(r, np.float64), len(queries))
        nearest = partial(self._nearest, self._segments_for(queries))
        return search_radius(nearest, len(self.points), queries, radii, self.n_jobs)

    def _nearest(
        self, segments: list[Segment], queries: np.ndarray, k: int, radii: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        count, columns = queries.shape
        if columns != self.points.shape[1] or k < 1 or not len(self.points):
            raise ValueError(f"cannot search {self.points.shape} for {k} of {queries.shape}")
        if not columns:
            rows = np.tile(np.arange(k), (count, 1))
            return np.zeros((count, k)), rows
        first, *others = segments
        distances, rows = np.empty((count, k)), np.empty((count, k), np.int64)
        # Working memory grows with the queries, so take them in slabs.
        step = max(len(self.points) // 3, SLAB_CELLS // columns)
        if count <= step and not others:
            if count:
                first.search(queries, radii, distances, rows)
            return distances, rows
        for start in range(0, count, step):
            slab = slice(start, start + step)
            first.search(queries[slab], radii[slab], distances[slab], rows[slab])
            shift = first.geometry.count
            for segment in others:
                later = np.empty_like(distances[slab]), np.empty_like(rows[slab])
                segment.search(queries[slab], radii[slab], *later)
                merge_results(distances[slab], rows[slab], *later, shift, k)
                shift += segment.geometry.count
        return distances, rows

    def _segments_for(self, queries: np.ndarray) -> list[Segment]:
        """Cover any rows added since the last search, and tell each segment what is coming."""
        segments, points = self._segments, self.points
        start = 0
        for segment in segments:
            start += segment.geometry.count
        if start < len(points) and points.size:
            segments = segments.copy()
            while segments and segments[-1].geometry.count < 8 * (len(points) - start) + 256:
                start -= segments.pop().geometry.count
            geometry = Geometry(points[start:], self.metric, self.p, self.mismatch, self.n_jobs)
            kind = GowerSegment if geometry.metric.by_gap_pattern else Segment
            segments.append(kind(geometry, self.algorithm, self.n_jobs))
            self._segments = segments
        for segment in segments:
            segment.expect(len(queries))
        return segments


def _check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"There are {count:,} rows to search, and the limit is {MAX_ROWS:,}.")
