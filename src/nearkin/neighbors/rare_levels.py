"""Counts the large ties that rare levels make, without visiting each row in them.

With a postcode column, all rows with another postcode are as far away as their other columns make
them. So a column's rare levels are merged into one, and unique rows that are then identical form
one merged row. A query searches those, and looks up the few rows that match it on a rare level.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np

from nearkin.kernels.hashing import factorize_rows
from nearkin.neighbors.merged_rows import MergedRows
from nearkin.neighbors.ranking import BATCH_CELLS, Finder
from nearkin.neighbors.training import Training, count_within
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.search.geometry import Geometry
from nearkin.search.searcher import Searcher

SMALL_TIE = 32  # unique rows, which are as quick to list one by one


def merge_rare_levels(
    points: np.ndarray, mismatch: np.ndarray | None
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The points with each column's rare levels set to its lowest, and by column their rows.

    The rows are in order of level. A level is rare if it has at most √n rows, so there are at most
    √n matches to look up, and at most √n other levels to tie.
    """
    rare_rows = {}
    for j in [] if mismatch is None else np.flatnonzero(mismatch > 0).tolist():
        levels, level_of, sizes = np.unique(points[:, j], return_inverse=True, return_counts=True)
        rare = (sizes <= math.isqrt(len(points))) & ~np.isnan(levels)
        if np.count_nonzero(rare) > 1:
            rows = np.flatnonzero(rare[level_of])
            rare_rows[j] = rows[np.argsort(level_of[rows], kind="stable")]
    merged = points.copy() if rare_rows else points
    for j, rows in rare_rows.items():
        merged[rows, j] = points[rows[0], j]
    return merged, rare_rows


class RareLevels(MergedRows):
    def __init__(self, searcher: Searcher, uniques: UniqueRows, training: Training) -> None:
        self._plain_searcher, points = searcher, searcher.points
        merged, self._rare_rows = merge_rare_levels(points, searcher.mismatch)
        self._levels = {j: points[rows, j] for j, rows in self._rare_rows.items()}
        merged_of = np.arange(len(points))
        if self._rare_rows:
            factorize_rows(merged, np.arange(points.shape[1]), merged_of)
        _, first, sizes = np.unique(merged_of, return_index=True, return_counts=True)

        # Both are means over the unique rows, taken as queries.
        tie = np.square(sizes).sum() / len(points)
        matches = sum(
            np.square(np.unique(levels, return_counts=True)[1] - 1).sum() / len(points)
            for levels in self._levels.values()
        )
        saving = float(tie - matches - SMALL_TIE) if self._levels else 0.0
        searcher = Searcher(merged[first], *searcher.settings)
        super().__init__(searcher, uniques, training, merged_of, saving)
        self._spare = 8 + 2 * int(matches)

    @property
    def searched(self) -> UniqueRows:
        return self.merged

    @cached_property
    def _geometry(self) -> Geometry:
        plain = self._plain_searcher
        return Geometry(plain.points, plain.metric, plain.p, plain.mismatch)

    def through(self, finder: Finder) -> Self:
        self._geometry  # noqa: B018 (built first, so that the copies share it)
        return super().through(finder)

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        k += min(self._spare, k + 16)  # negative rows take room, but fill no rank
        distances, found = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
        most_matches = len(self._levels) * math.isqrt(len(self._plain))
        step = max(1, BATCH_CELLS // (k + most_matches))
        for start in range(0, len(queries), step):
            batch = slice(start, start + step)
            distances[batch], found[batch] = self._query_batch(queries[batch], k)
        return distances, found

    def _query_batch(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        plain, unmatched, pairs = len(self._plain), queries.copy(), []
        for j, levels in self._levels.items():
            own = queries[:, j]
            unmatched[own == levels[0], j] = levels[-1]  # so that none matches the merged level
            first = levels.searchsorted(own)
            counts = levels.searchsorted(own, side="right") - first
            uniques = self._rare_rows[j][np.repeat(first, counts) + count_within(counts)]
            pairs.append(np.repeat(np.arange(len(queries)), counts) * plain + uniques)
        keys = np.sort(np.concatenate(pairs))
        owners, matches = np.divmod(keys[np.diff(keys, prepend=-1) > 0], plain)
        starts = owners.searchsorted(np.arange(len(queries) + 1))
        matched = owners, matches, self._geometry.measure(queries, starts, matches)
        return self._nearest(matched, *self._finder.query(unmatched, min(k, len(self.merged))), k)
