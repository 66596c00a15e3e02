"""Finds, for each missing cell, the nearest rows that could fill it."""

from collections.abc import Iterator

import numpy as np

from nearkin.kernels.hashing import factorize_rows
from nearkin.search.searcher import SLAB_CELLS, Searcher

# Costs, in units of one column of one distance.
PICK_COST = 100  # of a neighbour that is listed and looked at
SETUP_COST = 2_000_000  # of a search among one column's rows, beside copying them
COPY_COST = 50  # of each of their cells
LENGTH_STEP = 4  # lists whose lengths are within this ratio come from one search


class DonorSearch:
    """Search among float64 rows that have NaN for missing cells. `mismatch` is as for `Searcher`.

    A distance is sqrt(columns / shared × the sum of squared differences over the shared columns).
    """

    def __init__(
        self, points: np.ndarray, mismatch: np.ndarray | None = None, n_jobs: int | None = None
    ) -> None:
        self._points, self._mismatch, self._n_jobs = np.ascontiguousarray(points), mismatch, n_jobs
        self._known = ~np.isnan(points)
        self._counts = self._known.sum(axis=0)
        self._all_rows = self._searcher(self._points)

    def query(
        self, queries: np.ndarray, k: int, wanted: np.ndarray | bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The k nearest rows that have each missing cell's column, and share one with its query.

        Returns (distances, rows), each (cells, k), with the cells in the order of
        `np.nonzero(np.isnan(queries))`. Each is by distance and then row, padded with inf and -1.
        `wanted` is a mask that leaves out some of those cells.
        """
        owners, columns = np.nonzero(np.isnan(queries) & wanted)
        distances = np.full((len(owners), k), np.inf)
        rows = np.full((len(owners), k), -1, np.int64)
        pending = self._counts[columns] > 0
        if not pending.any():
            return distances, rows
        queries, owners = _distinct(queries, owners)

        # One list of a query's neighbours can serve all its cells. Rare columns need longer ones.
        lengths, listed = self._list_lengths(k)[columns], pending.copy()
        while listed.any():
            cells = np.flatnonzero(listed & (lengths <= LENGTH_STEP * lengths[listed].min()))
            cells, length = cells[np.argsort(owners[cells], kind="stable")], lengths[cells].max()
            if not self._lists_are_cheaper(owners[cells], columns[cells], length):
                listed[cells] = False
                continue
            step = max(1, 4 * SLAB_CELLS // length)
            for some in (cells[start : start + step] for start in range(0, len(cells), step)):
                asked, owner = np.unique(owners[some], return_inverse=True)
                near, found = self._all_rows.query(queries[asked], length)
                near, found = near[owner], found[owner]
                pending[some] = self._pick(near, found, columns[some], distances, rows, some)
            listed &= pending
            lengths[cells] = min(LENGTH_STEP * length, len(self._points))

        # The other cells search just the rows that have their column.
        cells = np.flatnonzero(pending)
        for column, own in positions_by_value(columns[cells]):
            some, donors = cells[own], np.flatnonzero(self._known[:, column])
            asked, owner = np.unique(owners[some], return_inverse=True)
            size = min(k, len(donors))
            near, found = self._searcher(self._points[donors]).query(queries[asked], size)
            distances[some, :size] = near[owner]
            rows[some, :size] = np.where(found >= 0, donors[found], -1)[owner]
        return distances, rows

    def _searcher(self, points: np.ndarray) -> Searcher:
        return Searcher(points, "masked", None, self._mismatch, "auto", self._n_jobs)

    def _list_lengths(self, k: int) -> np.ndarray:
        """For each column, how many neighbours will nearly always include k that have it."""
        # Near rows have more gaps than most: a distance over few columns is more often small.
        share = 0.9 * np.maximum(self._counts, 1) / len(self._points)
        lengths = np.ceil((k + 4 * np.sqrt(k * (1 - share)) + 3) / share)
        return np.minimum(lengths, len(self._points)).astype(np.int64)

    def _lists_are_cheaper(self, owners: np.ndarray, columns: np.ndarray, length: int) -> bool:
        """Whether a search for each query costs less than one for each of these cells."""
        width, distinct = float(self._points.shape[1]), np.unique(columns)
        by_query = len(np.unique(owners)) * len(self._points) * width
        by_cell = (self._counts[columns].sum() + COPY_COST * self._counts[distinct].sum()) * width
        return by_query + PICK_COST * length * len(columns) < by_cell + SETUP_COST * len(distinct)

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


def positions_by_value(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct value, in order, with the positions that hold it."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts)[1:], strict=True)


def _distinct(queries: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct queries, and each cell's. Queries of few known categories often repeat."""
    asked, owners = np.unique(owners, return_inverse=True)
    queries, unique_of = queries[asked], np.empty(len(asked), np.int64)
    factorize_rows(queries, np.arange(queries.shape[1]), unique_of)
    return queries[np.unique(unique_of, return_index=True)[1]], unique_of[owners]
