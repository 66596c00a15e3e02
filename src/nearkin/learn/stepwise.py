"""Searches a small table once for many candidate columns. On a large one, an index is quicker."""

from dataclasses import dataclass

import numpy as np

from nearkin.kernels.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from nearkin.kernels.hashing import number_sites
from nearkin.kernels.ranking import RUN, SPARE_LANES
from nearkin.kernels.stepwise import TILE, Features, Scratch, nearest_with_each
from nearkin.learn.grid import Scorer, Sweep
from nearkin.model.ballots import map_ballots
from nearkin.model.sites import Sites
from nearkin.model.training import Training
from nearkin.schema.scaling import Scaling
from nearkin.search.method import aligned_empty
from nearkin.search.threads import run_chunks

NORMS = {"euclidean": EUCLIDEAN, "manhattan": MANHATTAN, "chebyshev": CHEBYSHEV}
MOST_ROWS = 20_000
MANY_TWINS = 6  # for the average row, from which on it pays to collapse them
SAFE_RANGE = 1e-100, 1e100  # of values whose differences can be squared as they are
SHARED_CELLS = 1 << 20  # neighbours found ahead of their candidate's turn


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
        self.voters, self.cells = training.voters, training.voting_cells
        self.sites = Sites.of(training, np.arange(self.rows))
        # A column that takes no part gets a feature of zeros, so that each has at least one.
        counts = np.bincount(scaling.sources, minlength=len(scaling.weights))
        self.in_use = counts > 0
        lines = np.repeat(self.in_use, np.maximum(counts, 1))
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
        if metric not in NORMS or len(training.voters) > MOST_ROWS or not len(scaling.used):
            return None
        points = scaling(training.voting_cells)
        sizes = np.abs(np.r_[points.ravel(), scaling.weights])
        if sizes.max() > SAFE_RANGE[1] or ((sizes > 0) & (sizes < SAFE_RANGE[0])).any():
            return None
        return cls(training, scaling, points, NORMS[metric], n_jobs)

    def sweeps(self, scorer: Scorer, chosen: list[int], candidates: list[int]) -> dict[int, Sweep]:
        """A sweep for each candidate that leaves few rows alike. Use them in this order."""
        if not any(self._few_twins[j] for j in chosen):
            candidates = [
                j for j in candidates if self._few_twins[j] or self._has_few_twins([*chosen, j])
            ]
        shared = _SharedSearch(self, chosen, candidates, len(scorer.rows))
        queries = np.searchsorted(self.voters, scorer.rows)
        groups = scorer.problem.training.groups[scorer.rows]

        def sweep_of(finder: _Candidate) -> Sweep:
            return lambda k, visit: map_ballots(
                visit, finder, self.sites, queries, k, groups, self.n_jobs
            )

        return {j: sweep_of(_Candidate(shared, j)) for j in candidates}

    def search(
        self, chosen: list[int], candidates: list[int], queries: np.ndarray, k: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each candidate, the distances and rows of the k nearest to these rows."""
        columns = np.array(chosen, np.int64), np.array(candidates, np.int64)
        pieces = {}

        def work(start: int, stop: int) -> None:
            shape = len(candidates), stop - start, k
            found = pieces[start] = np.empty(shape), np.empty(shape, np.int64)
            nearest_with_each(
                self.features, *columns, queries[start:stop], k, self._scratch(), *found
            )

        run_chunks(work, len(queries), len(candidates) * (0.1 * self.rows + 10 * k), self.n_jobs)
        if len(pieces) > 1:
            in_order = zip(*(pieces[start] for start in sorted(pieces)), strict=True)
            return list(zip(*(np.concatenate(parts, axis=1) for parts in in_order), strict=True))
        return list(zip(*pieces[0], strict=True))

    def _scratch(self) -> Scratch:
        size = self.features.stride + RUN + SPARE_LANES
        kinds = [np.int32 if "rows" in name else np.float64 for name in Scratch._fields]
        scratch = Scratch(*(aligned_empty(size, kind) for kind in kinds))
        scratch.empty[: self.rows], scratch.empty[self.rows :] = 0, np.inf
        return scratch

    def _has_few_twins(self, columns: list[int]) -> bool:
        site_of = np.empty(self.rows, np.int64)
        number_sites(self.cells, np.array(columns)[self.in_use[columns]], site_of)
        return bool(np.square(np.bincount(site_of)).sum() < MANY_TWINS * self.rows)


class _SharedSearch:
    """Every candidate begins with the same search, so the first does it for the next few too."""

    def __init__(
        self, stepwise: Stepwise, chosen: list[int], candidates: list[int], queries: int
    ) -> None:
        self._stepwise, self._chosen, self._queries = stepwise, chosen, queries
        self._waiting = list(candidates)
        self._ready: dict[tuple[int, int, int], tuple[np.ndarray, np.ndarray]] = {}

    def query(self, candidate: int, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        if (candidate, len(queries), k) not in self._ready:
            batch = [candidate]
            if self._waiting[:1] == batch:
                whole = len(queries) == self._queries
                batch = self._waiting[: 1 + whole * SHARED_CELLS // (len(queries) * k)]
                del self._waiting[: len(batch)]
            found = self._stepwise.search(self._chosen, batch, queries, k)
            self._ready |= {(j, len(queries), k): own for j, own in zip(batch, found, strict=True)}
        return self._ready.pop((candidate, len(queries), k))


@dataclass(frozen=True)
class _Candidate:
    shared: _SharedSearch
    column: int

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self.shared.query(self.column, queries, k)
