"""Exact search on arrays that are already checked. `NeighborIndex` is its public face."""

from typing import Any

import numpy as np

from nearkin.errors import InputError
from nearkin.kernels.copying import copy_runs, count_found, merge_results
from nearkin.limits import check_result_size
from nearkin.search.metrics import NOTHING, Geometry, scattered
from nearkin.search.segment import Segment

ALGORITHMS = ("auto", "brute", "kd_tree")
MOST_ROWS = 2_000_000_000  # kernels number rows in 32 bits
SLAB_CELLS = 250_000


def check_algorithm(algorithm: Any) -> None:
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        choices = ", ".join(map(repr, ALGORITHMS))
        raise InputError(f"algorithm must be one of {choices}, not {algorithm!r}.")


class Searcher:
    """Nearest rows by distance and then by position, whatever the algorithm, batch or threads.

    Points and queries are finite, C-contiguous and float64 or float32. The points are not copied.
    Where `mismatch` is above 0, the column holds category codes, and two codes that differ count
    as that difference. Structures are built when queries need them, and are not pickled.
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
        self._store = points  # the points, and after `add` some room for more
        self._segments: list[Segment] = []  # of consecutive rows, each shorter than the one before

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.metric, self.p, self.mismatch, self.algorithm, self.n_jobs
        return Searcher, (self.points, *settings)

    def add(self, points: np.ndarray) -> None:
        """Append rows. Over many calls, each row is copied and indexed only a few times."""
        count, total = len(self.points), len(self.points) + len(points)
        _check_rows(total)
        dtype = np.result_type(self._store, points)
        if total > len(self._store) or dtype != self._store.dtype:
            self._store = np.empty((total + count // 4, points.shape[1]), dtype)
            self._store[:count] = self.points
            self._segments = []
        if total > count:
            self._store[count:total] = points
        self.points = self._store[:total]

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The distances and rows of the k nearest, each (queries, k)."""
        return self._nearest(queries, int(k), NOTHING)

    def query_radius(
        self, queries: np.ndarray, r: float | np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Flat distances and rows: those within r of query i are at offsets[i]:offsets[i + 1]."""
        radii = np.broadcast_to(np.asarray(r, np.float64), len(queries))
        counts = np.zeros(len(queries), np.int64)
        pieces = []
        # Ask for the k nearest within the radius, and ask for more wherever all k are.
        k, pending = self._likely_hits(queries, radii), np.arange(len(queries))
        while len(pending):
            k = min(k, len(self.points))
            step = max(24, 8 * SLAB_CELLS // k)
            for start in range(0, len(pending), step):
                chosen = pending[start : start + step]
                distances, rows = self._nearest(queries[chosen], k, radii[chosen])
                hits = counts[chosen] = _hits(rows)
                check_result_size(len(queries), int(counts.sum()) // len(queries))
                done = np.flatnonzero((hits < k) | (k == len(self.points)))
                offsets = _offsets(hits[done])
                flat = np.empty(offsets[-1]), np.empty(offsets[-1], np.int64)
                copy_runs(distances, rows, done * k, hits[done], *flat, offsets)
                pieces.append((chosen[done], flat, offsets))
            pending = pending[(counts[pending] == k) & (k < len(self.points))]
            k *= 4
        offsets = _offsets(counts)
        if len(pieces) == 1:
            return *pieces[0][1], offsets
        distances, rows = np.empty(offsets[-1]), np.empty(offsets[-1], np.int64)
        while pieces:
            chosen, flat, starts = pieces.pop()
            copy_runs(*flat, starts, counts[chosen], distances, rows, offsets[chosen])
        return distances, rows, offsets

    def _likely_hits(self, queries: np.ndarray, radii: np.ndarray) -> int:
        """A k that few queries will fill, judging by a sample of them."""
        k = min(256, len(self.points))
        if len(queries) < 2000:
            return k
        some = scattered(len(queries), 64)
        while (most := _hits(self._nearest(queries[some], k, radii[some])[1]).max()) == k:
            if k == len(self.points) or k > 10_000:
                break
            k = min(4 * k, len(self.points))
        return int(1.25 * most) + 16

    def _nearest(
        self, queries: np.ndarray, k: int, radii: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        count, columns = queries.shape
        if columns != self.points.shape[1] or k < 1:
            raise ValueError(f"cannot search {self.points.shape} for {k} of {queries.shape}")
        if not columns:
            rows = np.tile(np.arange(k), (count, 1))
            return np.full((count, k), float(self.metric == "cosine")), rows
        first, *others = self._current_segments()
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

    def _current_segments(self) -> list[Segment]:
        """Cover the rows added since the last search, merging segments of like size."""
        segments, points = self._segments, self.points
        start = 0
        for segment in segments:
            start += segment.geometry.count
        if start < len(points):
            segments = segments.copy()
            while segments and segments[-1].geometry.count < 8 * (len(points) - start) + 256:
                start -= segments.pop().geometry.count
            geometry = Geometry(points[start:], self.metric, self.p, self.mismatch)
            segments.append(Segment(geometry, self.algorithm, self.n_jobs))
            self._segments = segments
        return segments


def _hits(rows: np.ndarray) -> np.ndarray:
    counts = np.empty(len(rows), np.int64)
    count_found(rows, rows.shape[1], counts)
    return counts


def _offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)])


def _check_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise InputError(f"There are {count:,} rows to search, and the limit is {MOST_ROWS:,}.")
