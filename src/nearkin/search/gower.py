"""Search by Gower's distance, one pattern of gaps at a time.

Given the gaps of a query and of a row, it is a fixed multiple of the Manhattan distance over the
columns that they share, which trees and integer scans can search. Rare patterns get a masked scan.
"""

import numpy as np

from nearkin.kernels.hashing import factorize_rows
from nearkin.kernels.search.distances import MANHATTAN
from nearkin.search.geometry import Geometry
from nearkin.search.segment import Segment

MAX_PATTERNS = 16
MIN_ROWS = 256  # with one pattern, for it to be searched apart
MIN_QUERIES = 64


def common_gaps(table: np.ndarray, fewest: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The rows of each pattern of NaN that `fewest` or more have, commonest first; the rest."""
    gaps, pattern_of = np.isnan(table), np.empty(len(table), np.int64)
    factorize_rows(gaps.astype(np.float32), np.flatnonzero(gaps.any(axis=0)), pattern_of)
    sizes = np.bincount(pattern_of)
    common = np.argsort(-sizes, kind="stable")[:MAX_PATTERNS]
    common = common[sizes[common] >= fewest]
    rest = np.flatnonzero(~np.isin(pattern_of, common))
    return [np.flatnonzero(pattern_of == pattern) for pattern in common], rest


class GowerSegment(Segment):
    def __init__(self, geometry: Geometry, algorithm: str, n_jobs: int | None) -> None:
        super().__init__(geometry, algorithm, n_jobs)
        common, rest = common_gaps(geometry.points, MIN_ROWS)
        # Each serves the queries that have every column which its rows have.
        self._parts = [(rows, self._part(rows, geometry.points[rows[0]])) for rows in common]
        if common and len(rest):
            others = Geometry(geometry.points[rest], "gower", None, geometry.mismatch, n_jobs)
            self._parts.append((rest, Segment(others, algorithm, n_jobs)))

    def search(
        self, queries: np.ndarray, radii: np.ndarray, distances: np.ndarray, rows: np.ndarray
    ) -> None:
        if len(radii) or not self._parts:
            return super().search(queries, radii, distances, rows)
        common, rest = common_gaps(queries, MIN_QUERIES)
        has_gaps = np.isnan(queries[rest]).any(axis=1)
        for which in filter(len, [*common, rest[~has_gaps]]):
            distances[which], rows[which] = self._search_parts(queries[which], rows.shape[1])
        if len(which := rest[has_gaps]):
            found = distances[which], rows[which]
            super().search(queries[which], radii, *found)
            distances[which], rows[which] = found

    def _search_parts(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """For queries that all have the same gaps."""
        distances, rows = np.full((len(queries), 2 * k), np.inf), np.full((len(queries), 2 * k), -1)
        for at, (members, part) in enumerate(self._parts):
            geometry = part.geometry
            if isinstance(geometry, _Shared) and np.isnan(queries[0, geometry.shared]).any():
                part = self._part(members, geometry.points[0] + queries[0])
            part.expect(len(queries))
            radii = distances[:, k - 1].copy() if at else np.empty(0)
            more, found = np.full((len(queries), k), np.inf), np.full((len(queries), k), -1)
            part.search(queries, radii, more, found)
            side = slice(k, None) if at else slice(k)
            distances[:, side], rows[:, side] = more, np.where(found < 0, -1, members[found])
            hit = np.flatnonzero(rows[:, k] >= 0)
            order = np.lexsort((rows[hit], distances[hit]))
            for table in distances, rows:
                table[hit] = np.take_along_axis(table[hit], order, axis=1)
        return distances[:, :k], rows[:, :k]

    def _part(self, rows: np.ndarray, example: np.ndarray) -> Segment:
        """These rows, on the columns that the example has."""
        points = self.geometry.points[rows]
        points[:, np.isnan(example)] = np.nan
        geometry = _Shared(points, self.geometry.mismatch, self._n_jobs)
        return Segment(geometry, self._algorithm, self._n_jobs)


class _Shared(Geometry):
    """Rows with one pattern of gaps, for queries that have all their other columns."""

    def __init__(self, points: np.ndarray, weights: np.ndarray, n_jobs: int | None) -> None:
        self.shared = np.flatnonzero(~np.isnan(points[0]))
        super().__init__(points, "gower", None, weights, n_jobs)
        own = weights[self.shared]
        self.mismatch = np.maximum(own, 0) if (own > 0).any() else np.empty(0)
        self.codes = int(np.count_nonzero(self.mismatch))
        self.norm, self.stretch = MANHATTAN, np.abs(own).sum() / np.abs(weights).sum() or 1.0

    def prepare(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole = len(self.shared) == rows.shape[1]
        return rows, rows if whole else rows.take(self.shared, axis=1)
