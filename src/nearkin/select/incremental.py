"""One search for many candidate columns, in place of an index for each."""

from dataclasses import dataclass

import numpy as np

from nearkin.kernels.hashing import factorize_rows
from nearkin.kernels.learn.incremental import (
    TILE,
    ColumnFeatures,
    IncrementalScratch,
    nearest_with_each,
)
from nearkin.kernels.search.top_k import RUN, SPARE_LANES
from nearkin.neighbors.loo import LooScorer, Sweep
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.ranking import map_neighbors
from nearkin.neighbors.rare_levels import merge_rare_levels
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.search.method import aligned_empty
from nearkin.search.metrics import METRICS
from nearkin.table.scaling import Scaling
from nearkin.utils.threads import run_chunks

FEW_ROWS = 5_000
MANY_DUPLICATES = 6  # for the average row, from which on it pays to collapse them
SAFE_RANGE = 1e-100, 1e100  # of values whose differences can be squared as they are
SHARED_CELLS = 1 << 22  # neighbours found ahead of their candidate's turn


class IncrementalSearch:
    """The voting rows' points, laid out column by column, with duplicates kept apart."""

    def __init__(
        self,
        problem: Problem,
        scaling: Scaling,
        points: np.ndarray,
        norm: int,
        n_jobs: int | None,
    ) -> None:
        self.rows, self.n_jobs = len(points), n_jobs
        training, schema = problem.training, problem.schema
        self.voters, self._sources = training.voters, schema.owners[scaling.sources]
        # Rows that differ only in rare levels tie as duplicates do.
        self._merged = merge_rare_levels(points, scaling.mismatch)[0]
        self.uniques = UniqueRows.of(training, np.arange(self.rows))
        # A column that takes no part gets a feature of zeros, so that each has at least one.
        counts = np.bincount(self._sources, minlength=len(schema.columns))
        lines = np.repeat(counts > 0, np.maximum(counts, 1))
        stride = -(-self.rows // TILE) * TILE
        values = aligned_empty(len(lines) * stride, np.float64).reshape(-1, stride)
        values[:] = 0
        values[lines, : self.rows] = points.T
        mismatch = np.zeros(len(lines))
        mismatch[lines] = 0 if scaling.mismatch is None else scaling.mismatch
        starts = np.r_[0, np.cumsum(np.maximum(counts, 1))]
        self.features = ColumnFeatures(values, mismatch, starts, stride, norm)
        self._few_duplicates = [self._has_few_duplicates([j]) for j in range(len(counts))]

    @classmethod
    def of(
        cls, problem: Problem, scaling: Scaling, metric: str, n_jobs: int | None
    ) -> "IncrementalSearch | None":
        norm = METRICS[metric].norm
        if norm is None or not len(scaling.used):
            return None
        points = scaling(problem.training.voting_cells)
        for sizes in map(np.abs, (points, scaling.weights)):
            if sizes.max() > SAFE_RANGE[1] or ((sizes > 0) & (sizes < SAFE_RANGE[0])).any():
                return None
        return cls(problem, scaling, points, norm, n_jobs)

    def batches(
        self, scorer: LooScorer, chosen: list[int], candidates: list[int]
    ) -> list[list[int]]:
        """The candidates that are quicker to search here than with an index, in batches."""
        if not any(self._few_duplicates[j] for j in chosen):
            candidates = [
                j
                for j in candidates
                if self._few_duplicates[j] or self._has_few_duplicates([*chosen, j])
            ]
        most = max(1, SHARED_CELLS // (len(scorer.rows) * self._first_width(scorer)))
        size, dimensions = min(most, len(candidates)), len(chosen)
        # Enough candidates must share the cost of the chosen columns, and a tree is hard to beat
        # on many rows of few dimensions.
        pays = dimensions <= 3 * size if self.rows <= FEW_ROWS else 2 <= dimensions <= size / 2
        if not size or not pays:
            return []
        return [batch.tolist() for batch in np.array_split(candidates, -(-len(candidates) // most))]

    def sweeps(self, scorer: LooScorer, chosen: list[int], batch: list[int]) -> dict[int, Sweep]:
        """A sweep for each candidate, whose first search is done already."""
        rows = np.searchsorted(self.voters, scorer.rows)
        groups, queries = scorer.problem.training.groups[scorer.rows], np.arange(len(rows))

        def sweep_of(finder: _PrefetchedCandidate) -> Sweep:
            return lambda k, visit: map_neighbors(
                visit, finder, self.uniques, queries, k, groups, self.n_jobs
            )

        found = self.search(chosen, batch, rows, self._first_width(scorer))
        return {
            column: sweep_of(_PrefetchedCandidate(self, chosen, column, rows, distances, uniques))
            for column, distances, uniques in zip(batch, *found, strict=True)
        }

    def search(
        self, chosen: list[int], candidates: list[int], rows: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distances and rows of the k nearest to these rows, each (candidates, rows, k)."""
        columns = np.array(chosen, np.int64), np.array(candidates, np.int64)
        # With evenly spread rows, one more dimension widens the radius to hold so many times more.
        growth = (self.rows / k) ** (1 / (len(chosen) + 1))
        shortlist = int(k * (2 * growth + 4))
        sizes = k, shortlist if 3 * shortlist < self.rows else 0
        shape = len(candidates), len(rows), k
        found = np.empty(shape), np.empty(shape, np.int64)

        def work(start: int, stop: int) -> None:
            scratch = self._scratch()
            nearest_with_each(self.features, *columns, rows, start, stop, *sizes, scratch, *found)

        run_chunks(work, len(rows), len(candidates) * (0.1 * self.rows + 10 * k), self.n_jobs)
        return found

    def _first_width(self, scorer: LooScorer) -> int:
        return min(scorer.first_max_k + 2, self.rows)  # with the row itself, and one beyond

    def _scratch(self) -> IncrementalScratch:
        size = self.features.stride + RUN + SPARE_LANES
        kinds = [np.int32 if "rows" in name else np.float64 for name in IncrementalScratch._fields]
        scratch = IncrementalScratch(*(aligned_empty(size, kind) for kind in kinds))
        scratch.empty[: self.rows], scratch.empty[self.rows :] = 0, np.inf
        return scratch

    def _has_few_duplicates(self, columns: list[int]) -> bool:
        unique_of = np.empty(self.rows, np.int64)
        factorize_rows(self._merged, np.flatnonzero(np.isin(self._sources, columns)), unique_of)
        return bool(np.square(np.bincount(unique_of)).sum() < MANY_DUPLICATES * self.rows)


@dataclass(frozen=True)
class _PrefetchedCandidate:
    incremental: IncrementalSearch
    chosen: list[int]
    column: int
    rows: np.ndarray
    distances: np.ndarray
    uniques: np.ndarray

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        if k <= self.uniques.shape[1]:
            every = len(queries) == len(self.rows)
            return (
                (self.distances, self.uniques)
                if every
                else (self.distances[queries], self.uniques[queries])
            )
        distances, uniques = self.incremental.search(
            self.chosen, [self.column], self.rows[queries], k
        )
        return distances[0], uniques[0]
