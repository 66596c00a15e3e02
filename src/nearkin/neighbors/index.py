"""The unique training rows as points under one metric, ready to search."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from nearkin.neighbors.disjoint_rows import DisjointRows
from nearkin.neighbors.group_exclusion import map_left_out
from nearkin.neighbors.merged_rows import MergedRows
from nearkin.neighbors.ranking import Extent, RankedNeighbors, Result, Within, map_neighbors
from nearkin.neighbors.rare_levels import RareLevels
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.search.gower import common_gaps
from nearkin.search.metrics import METRICS
from nearkin.search.precomputed import check_enough_entries
from nearkin.search.radius import Hits
from nearkin.search.searcher import Algorithm, Searcher, without_own_rows
from nearkin.table.scaling import GowerScaling, Scaling
from nearkin.table.unscaled import Unscaled
from nearkin.utils.errors import InputError

SHARED_GAPS = 64  # so many queries with the same gaps repay an index of their own


class Embedding(Protocol):
    @property
    def sources(self) -> np.ndarray: ...

    @property
    def mismatch(self) -> np.ndarray | None: ...

    def __call__(self, cells: np.ndarray, n_jobs: int | None = 1) -> np.ndarray: ...


@dataclass(frozen=True)
class SearchOptions:
    """How to search. It never changes a result."""

    algorithm: Algorithm = "auto"
    n_jobs: int | None = None


class EmbeddedIndex:
    def __init__(
        self,
        training: Training,
        embed: Embedding,
        metric: str,
        p: float | None,
        search_options: SearchOptions,
        uniques: UniqueRows | None = None,
        points: np.ndarray | None = None,  # those of the unique rows, if they are known
        lazy: bool = False,  # whether to wait for the first search before embedding the rows
    ) -> None:
        self.embed, self.metric, self.p, self.search_options = embed, metric, p, search_options
        self.uniques = uniques or self._collapse(training)
        self._training = training
        if points is not None or not lazy:
            self.searcher = self._index(self._unique_points() if points is None else points)
        self._collapsed = len(self.uniques)
        self._by_row: Searcher | None = None
        self._merged: MergedRows | None = None
        self._saving = np.inf  # that of the last `MergedRows` built, here or before an update

    @cached_property
    def searcher(self) -> Searcher:
        return self._index(self._unique_points())

    def _unique_points(self) -> np.ndarray:
        return self.embed(self.uniques.cells(self._training), self.search_options.n_jobs)

    @classmethod
    def classic(
        cls,
        training: Training,
        scaling: Scaling | Unscaled,
        metric: str,
        p: float | None,
        search_options: SearchOptions,
    ) -> "EmbeddedIndex":
        embed, searched = (
            (scaling, metric)
            if isinstance(scaling, Unscaled)
            else classic_embedding(scaling, metric)
        )
        return cls(
            training, embed, searched, p if METRICS[metric].takes_p else None, search_options
        )

    def extended(self, training: Training, batch: Training) -> "EmbeddedIndex | None":
        """The index of `training`, which ends in `batch`; None once it is time to build afresh."""
        later = self._collapse(batch, self.uniques.centre)
        if len(self.uniques) + len(later) > 2 * self._collapsed:
            return None
        grown = copy.copy(self)
        grown.searcher = self.searcher.extended(self.embed(later.cells(batch)))
        grown.uniques = self.uniques.extended(later, len(self._training.cells))
        grown._training, grown._by_row, grown._merged = training, None, None
        return grown

    @property
    def training(self) -> Training:
        return self._training

    def only(self, training: Training, kept: np.ndarray) -> "EmbeddedIndex":
        """The index of `training`, which is this mask of its rows, without comparing them again."""
        numbers = self.uniques.numbers(len(kept))[kept]
        uniques = UniqueRows.of(training, pd.factorize(numbers[numbers >= 0])[0])
        how = self.embed, self.metric, self.p, self.search_options
        index = EmbeddedIndex(training, *how, uniques)
        index._saving = self._saving
        return index

    def nearest_rows(self, cells: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Exactly k rows for each query, by distance and then by row."""
        distances, found = self._row_searcher().query(self._points(cells), k)
        if self.metric == "precomputed":
            check_enough_entries(found)
        return distances, self._rows(found)

    def nearest_others(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """As `nearest_rows`, for each training row without itself, which a graph need not store."""
        distances, found = self._row_searcher().query(self._points(self._training.cells), k + 1)
        rows = self._rows(found)
        rows[found < 0] = -1
        distances, rows = without_own_rows(distances, rows)
        if self.metric == "precomputed":
            check_enough_entries(rows)
        return distances, rows

    def rows_within(self, cells: np.ndarray, radius: float | np.ndarray) -> Hits:
        hits = self._row_searcher().query_radius(self._points(cells), radius)
        return hits._replace(rows=self._rows(hits.rows))

    def _points(self, cells: np.ndarray) -> np.ndarray:
        """Those of the training rows are at hand already."""
        if cells is self._training.cells and len(self.uniques.members) == len(cells):
            return self._row_searcher().points
        return self.embed(cells, self.search_options.n_jobs)

    def _row_searcher(self) -> Searcher:
        """It has every voting row, duplicates included."""
        if self._by_row is None:
            distinct = len(self.uniques) == len(self.uniques.members)
            cells, n_jobs = self._training.voting_cells, self.search_options.n_jobs
            self._by_row = self.searcher if distinct else self._index(self.embed(cells, n_jobs))
        return self._by_row

    def _rows(self, found: np.ndarray) -> np.ndarray:
        every = len(self.uniques.members) == len(self._training.cells)
        return found if every else self._training.voters[found]

    def _collapse(self, training: Training, centre: float | None = None) -> UniqueRows:
        if self.metric == "precomputed":  # each row has a column of its own in the queries
            return UniqueRows.of(training, np.arange(len(training.voters)), centre)
        columns = None if isinstance(self.embed, Unscaled) else np.unique(self.embed.sources)
        return UniqueRows.collapse(training, columns, centre)

    def _index(self, points: np.ndarray) -> Searcher:
        algorithm, n_jobs = self.search_options.algorithm, self.search_options.n_jobs
        return Searcher(points, self.metric, self.p, self.embed.mismatch, algorithm, n_jobs)

    def map_neighbors(
        self, visit: Callable[[RankedNeighbors], Result], cells: np.ndarray, k: Extent
    ) -> list[Result]:
        """Visit ranked neighbours that list every unique row in the vote."""
        points, visit = self.embed(cells, self.search_options.n_jobs), self._needing(k, visit)
        return map_neighbors(
            visit, self.searcher, self.uniques, points, k, None, self.search_options.n_jobs
        )

    def map_ranks(
        self,
        visit: Callable[[RankedNeighbors], Result],
        cells: np.ndarray,
        k: Extent,
        left_out: np.ndarray | None = None,
    ) -> list[Result]:
        """As `map_neighbors`, but only ranks and entries are valid: a large tie is not listed."""
        if not METRICS[self.metric].by_gap_pattern or len(cells) < SHARED_GAPS:
            return self._map_ranks(visit, cells, k, left_out)

        def map_some(index: EmbeddedIndex, which: np.ndarray) -> list[Result]:
            groups = None if left_out is None else left_out[which]
            return index._map_ranks(lambda r: visit(r.among(which)), cells[which], k, groups)

        # Rows that differ only where a query has gaps are identical to that query.
        common, rest = common_gaps(cells, SHARED_GAPS)
        results = []
        for which in common:
            index, gaps = self, np.isnan(cells[which[0]])
            if gaps[self.embed.sources].any():
                training = replace(
                    self._training, cells=np.where(gaps, np.nan, self._training.cells)
                )
                uniques = UniqueRows.collapse(training, self.embed.sources, self.uniques.centre)
                index = EmbeddedIndex(
                    training, self.embed, self.metric, self.p, self.search_options, uniques
                )
            results += map_some(index, which)
        return results + map_some(self, rest) if len(rest) else results

    def _map_ranks(
        self,
        visit: Callable[[RankedNeighbors], Result],
        cells: np.ndarray,
        k: Extent,
        left_out: np.ndarray | None,
    ) -> list[Result]:
        points, rare = self.embed(cells, self.search_options.n_jobs), self._merging(len(cells))
        finder, uniques = (rare, rare.uniques) if rare else (self.searcher, self.uniques)
        visit = self._needing(k if left_out is None or isinstance(k, Within) else 1, visit)
        if left_out is not None:
            return map_left_out(visit, finder, uniques, points, k, left_out)
        return map_neighbors(visit, finder, uniques, points, k, None, self.search_options.n_jobs)

    def _needing(
        self, k: Extent, visit: Callable[[RankedNeighbors], Result]
    ) -> Callable[[RankedNeighbors], Result]:
        """`visit`, but only if k rows are found, as in a sparse graph they may not be."""
        if self.metric != "precomputed" or isinstance(k, Within):
            return visit

        def checked(ranked: RankedNeighbors) -> Result:
            if not ranked.ranks["rows"][:, k - 1].all():
                raise InputError(
                    f"A row of the sparse graph has too few neighbours that may vote: it needs "
                    f"{k}. Ask for fewer, or store more distances."
                )
            return visit(ranked)

        return checked

    def _merging(self, queries: int) -> MergedRows | None:
        """The merged rows, if they pay. After an update, they must pay in this one call."""
        searcher = self.searcher
        is_sparse = not isinstance(searcher.points, np.ndarray) and self.metric != "precomputed"
        if self._merged or (searcher.mismatch is None and not is_sparse):
            return self._merged
        if max(queries, 1) * self._saving >= len(self.uniques):
            kind = DisjointRows if is_sparse else RareLevels
            merged = kind(searcher, self.uniques, self._training)
            self._merged, self._saving = merged if merged.saving > 0 else None, merged.saving
        return self._merged


def classic_embedding(scaling: Scaling, metric: str) -> tuple[Scaling | GowerScaling, str]:
    """The points and the plain metric that together make one of the classic metrics."""
    kind = METRICS[metric]
    if kind.averaged:
        scaling = scaling.weighted(scaling.weights / len(scaling.weights))
    if kind.all_codes:  # as a sum of mismatches, in which each column has its own weight
        return scaling.as_codes(), "manhattan"
    if kind.whitens:  # which its scaling does
        return scaling, "euclidean"
    return GowerScaling(scaling) if kind.by_gap_pattern else scaling, metric
