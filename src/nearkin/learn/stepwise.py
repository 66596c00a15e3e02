"""One search for many candidate columns, in place of an index for each."""

from dataclasses import dataclass

import numpy as np

from nearkin.kernels.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from nearkin.kernels.hashing import number_sites
from nearkin.kernels.ranking import RUN, SPARE_LANES
from nearkin.kernels.stepwise import TILE, Features, Scratch, nearest_with_each
from nearkin.learn.grid import Scorer, Sweep
from nearkin.model.ballots import map_ballots
from nearkin.model.rare_levels import merge_rare_levels
from nearkin.model.sites import Sites
from nearkin.model.training import Training
from nearkin.schema.scaling import Scaling
from nearkin.search.method import aligned_empty
from nearkin.search.threads import run_chunks

NORMS = {"euclidean": EUCLIDEAN, "manhattan": MANHATTAN, "chebyshev": CHEBYSHEV}
FEW_ROWS = 5_000
MANY_TWINS = 6  # for the average row, from which on it pays to collapse them
SAFE_RANGE = 1e-100, 1e100  # of values whose differences can be squared as they are
SHARED_CELLS = 1 << 22  # neighbours found ahead of their candidate's turn


class Stepwise:
    """The voting rows' points, laid out column by column, with each row as a site of its own."""

    def __init__(
        self,
        training: Training,
        scaling: Scaling,
        points: np.ndarray,
        norm: int,
        n_jobs: int | None,
    ) -> None:
        self.rows, self.n_jobs = len(points), n_jobs
        self.voters, self._sources = training.voters, scaling.sources
        # Rows that differ only in rare levels tie as twins do.
        self._merged = merge_rare_levels(points, scaling.mismatch)[0]
        self.sites = Sites.of(training, np.arange(self.rows))
        # A column that takes no part gets a feature of zeros, so that each has at least one.
        counts = np.bincount(scaling.sources, minlength=len(scaling.weights))
        lines = np.repeat(counts > 0, np.maximum(counts, 1))
        stride = -(-self.rows // TILE) * TILE
        values = aligned_empty(len(lines) * stride, np.float64).reshape(-1, stride)
        values[:] = 0
        values[lines, : self.rows] = points.T
        mismatch = np.zeros(len(lines))
        mismatch[lines] = 0 if scaling.mismatch is None else scaling.mismatch
        starts = np.r_[0, np.cumsum(np.maximum(counts, 1))]
        self.features = Features(values, mismatch, starts, stride, norm)
        self._few_twins = [self._has_few_twins([j]) for j in range(len(counts))]

    @classmethod
    def of(
        cls, training: Training, scaling: Scaling, metric: str, n_jobs: int | None
    ) -> "Stepwise | None":
        if metric not in NORMS or not len(scaling.used):
            return None
        points = scaling(training.voting_cells)
        for sizes in map(np.abs, (points, scaling.weights)):
            if sizes.max() > SAFE_RANGE[1] or ((sizes > 0) & (sizes < SAFE_RANGE[0])).any():
                return None
        return cls(training, scaling, points, NORMS[metric], n_jobs)

    def batches(self, scorer: Scorer, chosen: list[int], candidates: list[int]) -> list[list[int]]:
        """The candidates that are quicker to search here than with an index, in batches."""
        if not any(self._few_twins[j] for j in chosen):
            candidates = [
                j for j in candidates if self._few_twins[j] or self._has_few_twins([*chosen, j])
            ]
        most = max(1, SHARED_CELLS // (len(scorer.rows) * self._first_width(scorer)))
        size, dimensions = min(most, len(candidates)), len(chosen)
        # Enough candidates must share the cost of the chosen columns, and a tree is hard to beat
        # on many rows of few dimensions.
        pays = dimensions <= 3 * size if self.rows <= FEW_ROWS else 2 <= dimensions <= size / 2
        if not size or not pays:
            return []
        return [batch.tolist() for batch in np.array_split(candidates, -(-len(candidates) // most))]

    def sweeps(self, scorer: Scorer, chosen: list[int], batch: list[int]) -> dict[int, Sweep]:
        """A sweep for each candidate, whose first search is done already."""
        rows = np.searchsorted(self.voters, scorer.rows)
        groups, queries = scorer.problem.training.groups[scorer.rows], np.arange(len(rows))

        def sweep_of(finder: _Finder) -> Sweep:
            return lambda k, visit: map_ballots(
                visit, finder, self.sites, queries, k, groups, self.n_jobs
            )

        found = self.search(chosen, batch, rows, self._first_width(scorer))
        return {
            column: sweep_of(_Finder(self, chosen, column, rows, distances, sites))
            for column, distances, sites in zip(batch, *found, strict=True)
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

    def _first_width(self, scorer: Scorer) -> int:
        return min(scorer.first_reach + 2, self.rows)  # with the row itself, and one beyond

    def _scratch(self) -> Scratch:
        size = self.features.stride + RUN + SPARE_LANES
        kinds = [np.int32 if "rows" in name else np.float64 for name in Scratch._fields]
        scratch = Scratch(*(aligned_empty(size, kind) for kind in kinds))
        scratch.empty[: self.rows], scratch.empty[self.rows :] = 0, np.inf
        return scratch

    def _has_few_twins(self, columns: list[int]) -> bool:
        site_of = np.empty(self.rows, np.int64)
        number_sites(self._merged, np.flatnonzero(np.isin(self._sources, columns)), site_of)
        return bool(np.square(np.bincount(site_of)).sum() < MANY_TWINS * self.rows)


@dataclass(frozen=True)
class _Finder:
    stepwise: Stepwise
    chosen: list[int]
    column: int
    rows: np.ndarray
    distances: np.ndarray
    sites: np.ndarray

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        if k <= self.sites.shape[1]:
            every = len(queries) == len(self.rows)
            return (
                (self.distances, self.sites)
                if every
                else (self.distances[queries], self.sites[queries])
            )
        distances, sites = self.stepwise.search(self.chosen, [self.column], self.rows[queries], k)
        return distances[0], sites[0]
