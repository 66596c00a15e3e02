"""Counts the large ties that rare levels make, without visiting each row in them.

With a postcode column, all rows with another postcode are as far away as their other columns make
them. So a column's rare levels are merged into one, and unique rows that are then identical form
one *merged* row. A query searches those, and looks up the few rows that match it on a rare level.
Each match is listed twice: at its true distance, and with a negative sign after the merged row that
includes it, which takes it out of that row's totals.
"""

import copy
import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from nearkin.kernels.hashing import factorize_rows
from nearkin.kernels.learn.ranks import CANCELLED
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


class RareLevels:
    """A `Finder` of `uniques`, which are the plain rows, the merged and the negative ones."""

    def __init__(self, searcher: Searcher, uniques: UniqueRows, training: Training) -> None:
        self._plain, self._training, self._searcher = uniques, training, searcher
        points = searcher.points
        merged, self._rare_rows = merge_rare_levels(points, searcher.mismatch)
        self._levels = {j: points[rows, j] for j, rows in self._rare_rows.items()}
        self._merged_of = np.arange(len(points))
        if self._rare_rows:
            factorize_rows(merged, np.arange(points.shape[1]), self._merged_of)
        _, first, sizes = np.unique(self._merged_of, return_index=True, return_counts=True)
        self.searcher = Searcher(merged[first], *searcher.settings)
        self._finder: Finder = self.searcher

        # Both are means over the unique rows, taken as queries.
        tie = np.square(sizes).sum() / len(points)
        matches = sum(
            np.square(np.unique(levels, return_counts=True)[1] - 1).sum() / len(points)
            for levels in self._levels.values()
        )
        self.saving = float(tie - matches - SMALL_TIE)  # in rows that a query need not visit
        weights = uniques.members["weight"]
        # Subtracting a few heavy rows would leave nothing of the others.
        if not self._levels or np.median(weights) < CANCELLED**2 * weights.max():
            self.saving = 0.0
        self._spare = 8 + 2 * int(matches)

    @cached_property
    def merged(self) -> UniqueRows:
        plain, training = self._plain, self._training
        unique_of = np.empty(len(training.cells), np.int64)
        unique_of[plain.member_rows] = np.repeat(
            self._merged_of, plain.sizes(np.arange(len(plain)))
        )
        return UniqueRows.of(training, unique_of[training.voters], plain.centre)

    @cached_property
    def uniques(self) -> UniqueRows:
        both = self._plain.extended(self.merged, 0)
        spans = np.concatenate([both.spans, self._plain.spans])
        return replace(both, spans=spans, negatives=len(self._plain))

    @cached_property
    def _geometry(self) -> Geometry:
        plain = self._searcher
        return Geometry(plain.points, plain.metric, plain.p, plain.mismatch)

    def through(self, finder: Finder) -> "RareLevels":
        """The same, with another way to find the merged rows."""
        self._geometry  # noqa: B018 (built first, so that the copies share it)
        other = copy.copy(self)
        other._finder = finder
        return other

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        k += min(self._spare, k + 16)  # negative rows take room, but fill no rank
        distances, found = np.full((len(queries), k), np.inf), np.full((len(queries), k), -1)
        most_matches = len(self._levels) * math.isqrt(len(self._plain))
        step = max(1, BATCH_CELLS // (k + most_matches))
        for start in range(0, len(queries), step):
            owners, uniques, lengths = self._lines(queries[start : start + step], k)
            keys = owners.astype(complex)  # complex numbers sort by both parts
            keys.imag = lengths
            order = np.argsort(keys, kind="stable")
            places = count_within(np.bincount(owners))
            order, places = order[places < k], places[places < k]
            cells = start + owners[order], places
            distances[cells], found[cells] = lengths[order], uniques[order]
        return distances, found

    def _lines(self, queries: np.ndarray, k: int) -> list[np.ndarray]:
        """Queries, rows and distances, with each negative row just after its merged one."""
        plain, merged = len(self._plain), len(self.searcher.points)
        unmatched, pairs = queries.copy(), []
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

        distances, found = self._finder.query(unmatched, min(k, merged))
        query_of, _ = cells = np.nonzero(found >= 0)
        distances, found = distances[cells], found[cells]
        keys = owners * merged + self._merged_of[matches]
        order, wanted = np.argsort(keys, kind="stable"), query_of * merged + found
        first = keys[order].searchsorted(wanted)
        runs = 1 + keys[order].searchsorted(wanted, side="right") - first
        steps, uniques = count_within(runs), np.repeat(plain + found, runs)
        taken = order[(np.repeat(first, runs) + steps - 1)[steps > 0]]
        uniques[steps > 0] = plain + merged + matches[taken]
        searched = np.repeat(query_of, runs), uniques, np.repeat(distances, runs)
        return [np.concatenate(pair) for pair in zip(matched, searched, strict=True)]
