"""Counts the large tie among sparse rows that share no column with a query.

Such a row is as far away as its length makes it, so rows of one length are merged: under cosine or
Jaccard's distance, or if all have length 1, that is nearly every row. A match shares a column.
"""

from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from nearkin.kernels.learn.ranks import TIE
from nearkin.neighbors.merged_rows import MergedRows
from nearkin.neighbors.ranking import Found, cut_at, in_range
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.search.searcher import Searcher
from nearkin.utils.sparse import csr_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SAME_LENGTH = TIE / 1000
PAIRS_AT_A_TIME = 20_000
MIN_TIE = 256  # unique rows
USUAL_SHARE = 0.01  # of the queries, which reach the tie


class DisjointRows(MergedRows):
    """It searches the plain rows, and merges only for a query that has found all its matches."""

    def __init__(self, searcher: Searcher, uniques: UniqueRows, training: Training) -> None:
        self._points = cast("csr_array", searcher.points)
        (count, width), kind = self._points.shape, self._points.indices.dtype
        origin = csr_of(np.empty(0), np.empty(0, kind), np.zeros(2, kind), width)
        [lengths], [rows] = searcher.query(origin, count)
        is_new = np.r_[True, lengths[1:] > lengths[:-1] * (1 + SAME_LENGTH)]
        length_of = np.empty(count, np.int64)
        length_of[rows] = is_new.cumsum() - 1
        merged_of, order = pd.factorize(length_of)
        tie = np.square(np.bincount(merged_of)).sum() / count
        super().__init__(searcher, uniques, training, merged_of, USUAL_SHARE * (tie - MIN_TIE))

        # A merged row has its whole length in a further column, which no query has.
        lengths = lengths[is_new][order]
        filled = lengths > 0
        parts = lengths[filled], np.full(filled.sum(), width), np.r_[0, filled.cumsum()]
        self._merged_searcher = Searcher(csr_of(*parts, width + 1), *searcher.settings)

    @property
    def searched(self) -> UniqueRows:
        return self._plain

    def query(self, queries: "csr_array", k: int) -> Found:
        return self._merge(queries, k, *self._finder.query(queries, min(k, len(self._plain))))

    def query_within(self, queries: "csr_array", k: int, radius: float) -> Found:
        near = in_range(self._finder, queries, min(k, len(self._plain)), radius)
        return self._merge(queries, k, *near, radius)

    def _merge(
        self,
        queries: "csr_array",
        k: int,
        distances: np.ndarray,
        found: np.ndarray,
        radius: float = np.inf,
    ) -> Found:
        if padding := k - found.shape[1]:
            distances = np.pad(distances, [(0, 0), (0, padding)], constant_values=np.inf)
            found = np.pad(found, [(0, 0), (0, padding)], constant_values=-1)
        ends_tied = distances[:, -1] <= distances[:, -2] * (1 + TIE)
        if not len(tied := np.flatnonzero(ends_tied & (found[:, -1] >= 0))):
            return distances, found
        # Most ties are among matches, which one row shows as well as k.
        tied = tied[self._shared(queries, tied, found[tied, -1]) == 0]
        if not len(tied):
            return distances, found
        tied, is_match = self._with_all_matches(queries, tied, found)
        if len(tied):
            matched = np.nonzero(is_match)[0], found[tied][is_match], distances[tied][is_match]
            some = queries[tied]
            some = csr_of(some.data, some.indices, some.indptr, some.shape[1] + 1)
            merged = self._merged_searcher.query(some, min(k, len(self.merged)))
            distances[tied], found[tied] = cut_at(radius, *self._nearest(matched, *merged, k))
        return distances, found

    def _with_all_matches(
        self, queries: "csr_array", chosen: np.ndarray, found: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those of the chosen queries whose every match is `found`, and which rows are matches."""
        some, k = queries[chosen], found.shape[1]
        first, last = (self._columns.searchsorted(some.indices, side) for side in ("left", "right"))
        # How many entries of all the rows lie in each query's columns.
        entries = np.diff(np.r_[0, np.cumsum(last - first)][some.indptr])
        possible = entries <= k * np.diff(some.indptr)
        chosen, entries = chosen[possible], entries[possible]
        shared = np.empty((len(chosen), k), np.int64)
        for start in range(0, len(chosen), step := 1 + PAIRS_AT_A_TIME // k):
            part = chosen[start : start + step]
            pairs = part.repeat(k), found[part].ravel()
            shared[start : start + step] = self._shared(queries, *pairs).reshape(-1, k)
        complete = shared.sum(axis=1) == entries
        return chosen[complete], shared[complete] > 0

    def _shared(self, queries: "csr_array", chosen: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """How many columns each chosen query shares with its row."""
        return np.diff(queries[chosen].multiply(self._points[rows]).indptr)

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.sort(self._points.indices)
