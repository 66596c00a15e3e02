"""Finds, for each missing cell, the nearest rows that could fill it."""

import math

import numpy as np

from nearkin.search.searcher import SLAB_CELLS, Searcher

# A column that fewer rows have than this would need too long a list of neighbours.
COMMON = 0.25


class Donors:
    """Search among float64 rows that have NaN for missing cells. `mismatch` is as for `Searcher`.

    A distance is sqrt(columns / shared × the sum of squared differences over the shared columns).
    """

    def __init__(
        self, points: np.ndarray, mismatch: np.ndarray | None = None, n_jobs: int | None = None
    ) -> None:
        self._points, self._mismatch, self._n_jobs = np.ascontiguousarray(points), mismatch, n_jobs
        self._known = ~np.isnan(points)
        self._counts = self._known.sum(axis=0)
        self._everyone = self._searcher(self._points)

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The k nearest rows that have each missing cell's column, and share one with its query.

        Returns (distances, rows), each (cells, k), with the cells in the order of
        `np.nonzero(np.isnan(queries))`. Each is by distance and then row, padded with inf and -1.
        """
        owners, columns = np.nonzero(np.isnan(queries))
        distances = np.full((len(owners), k), np.inf)
        rows = np.full((len(owners), k), -1, np.int64)
        pending = self._counts[columns] > 0
        if not pending.any():
            return distances, rows
        queries, owners = _distinct(queries, owners)

        # One search for each query serves nearly all of its cells.
        cells = np.flatnonzero(self._counts[columns] >= COMMON * len(self._points))
        cells = cells[np.argsort(owners[cells], kind="stable")]
        length = self._list_length(columns[cells], k)
        step = max(1, 4 * SLAB_CELLS // length)
        for some in (cells[start : start + step] for start in range(0, len(cells), step)):
            asked, owner = np.unique(owners[some], return_inverse=True)
            near, found = self._everyone.query(queries[asked], length)
            near, found = near[owner], found[owner]
            pending[some] = self._pick(near, found, columns[some], distances, rows, some)

        # The other cells search just the rows that have their column.
        cells = np.flatnonzero(pending)
        for column in np.unique(columns[cells]):
            some, able = cells[columns[cells] == column], np.flatnonzero(self._known[:, column])
            asked, owner = np.unique(owners[some], return_inverse=True)
            size = min(k, len(able))
            near, found = self._searcher(self._points[able]).query(queries[asked], size)
            distances[some, :size] = near[owner]
            rows[some, :size] = np.where(found >= 0, able[found], -1)[owner]
        return distances, rows

    def _searcher(self, points: np.ndarray) -> Searcher:
        return Searcher(points, "masked", None, self._mismatch, "auto", self._n_jobs)

    def _list_length(self, columns: np.ndarray, k: int) -> int:
        """How many neighbours will nearly always include k that have any one of the columns."""
        # Near rows have more gaps than most: a distance over few columns is more often small.
        share = 0.9 * self._counts[columns].min(initial=len(self._points)) / len(self._points)
        return min(len(self._points), math.ceil((k + 4 * math.sqrt(k * (1 - share)) + 3) / share))

    def _pick(
        self,
        near: np.ndarray,
        found: np.ndarray,
        columns: np.ndarray,
        distances: np.ndarray,
        rows: np.ndarray,
        cells: np.ndarray,
    ) -> np.ndarray:
        """Give the cells their donors from lists of neighbours. Returns which may have more."""
        usable = (found >= 0) & self._known[found, columns[:, None]]
        ranks = np.cumsum(usable, axis=1, dtype=np.int32)
        cell, place = np.nonzero(usable & (ranks <= rows.shape[1]))
        target = cells[cell], ranks[cell, place] - 1
        distances[target], rows[target] = near[cell, place], found[cell, place]
        exhausted = (found[:, -1] < 0) | (found.shape[1] == len(self._points))
        return (ranks[:, -1] < rows.shape[1]) & ~exhausted


def _distinct(queries: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep one of each kind of query: those with little but categories repeat, and tie widely."""
    asked, owners = np.unique(owners, return_inverse=True)
    queries = np.ascontiguousarray(queries[asked])
    as_bytes = queries.view(f"V{queries[0].nbytes}").ravel()
    _, first, kind = np.unique(as_bytes, return_index=True, return_inverse=True)
    return queries[first], kind[owners]
