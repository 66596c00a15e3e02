"""Fills each missing cell by a vote of the nearest rows that have it."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.kernels.hashing import number_sites
from nearkin.model.ballots import BATCH_CELLS, Ballots, map_ballots
from nearkin.model.decision import Decision
from nearkin.model.sites import Sites
from nearkin.model.training import Training
from nearkin.model.vote import Vote
from nearkin.schema.scaling import Scaling
from nearkin.schema.schema import Schema
from nearkin.search.donors import Donors
from nearkin.search.searcher import Searcher

Found = tuple[np.ndarray, np.ndarray]  # distances and sites, with a row for each cell


@dataclass
class Pool:
    """The rows that lend their cells. Identical ones are searched as one site."""

    schema: Schema
    cells: np.ndarray
    scaling: Scaling  # with one feature for each column
    n_jobs: int | None

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}

    def embed(self, cells: np.ndarray) -> np.ndarray:
        """Points with the columns that vary, in which missing cells stay missing."""
        points = self.scaling(cells)
        points[np.isnan(cells)[:, self.scaling.sources]] = np.nan
        return points

    @cached_property
    def site_of(self) -> np.ndarray:
        return _number_rows(self.cells)

    @cached_property
    def points(self) -> np.ndarray:
        return self.embed(_one_of_each(self.cells, self.site_of))

    @cached_property
    def _donors(self) -> Donors:
        return Donors(self.points, self.scaling.mismatch, self.n_jobs)

    def search(self, points: np.ndarray, k: int) -> Found:
        """The sites nearest to each missing cell: enough for most votes of k, ties included."""
        return self._donors.query(points, self.width(k))

    def width(self, k: int) -> int:
        return min(k + 3 + k // 4, len(self.points))

    def batches(self, points: np.ndarray, k: int) -> list[slice]:
        """Runs of the points whose missing cells can be searched at once."""
        batch = np.cumsum(np.isnan(points).sum(axis=1)) * self.width(k) // BATCH_CELLS
        starts = np.flatnonzero(np.diff(batch, prepend=-1)).tolist()
        return list(map(slice, starts, [*starts[1:], len(points)]))


class Lenders:
    """The rows that have one coordinate of the points, with that column as their target."""

    def __init__(self, pool: Pool, feature: int) -> None:
        self.pool, self.feature = pool, feature
        column = pool.scaling.sources[feature]
        values = pool.cells[:, column].astype(np.float64)
        known = ~np.isnan(values)
        values[~known] = 0
        classes = len(pool.schema.columns[column].levels)
        # A power of two rescales exactly, and keeps squared errors in range.
        self.unit = 1.0 if classes else np.ldexp(1.0, np.frexp(np.abs(values).max())[1] - 1)
        self.training = Training(
            pool.cells, values / self.unit, known.astype(float), np.arange(len(known)), classes
        )
        self.decision = None
        if classes:
            self.decision = Decision(np.arange(classes), self.training.class_sizes())
        self._lending = np.zeros(len(pool.points), bool)
        self._lending[pool.site_of[known]] = True
        self._own_number = np.r_[np.cumsum(self._lending) - 1, -1]
        self.sites = Sites.of(self.training, self._own_number[pool.site_of[known]])

    def finder(self, points: np.ndarray, rows: np.ndarray, found: Found) -> "_Finder":
        """Serves positions in `rows`, from what the pool found for them while that is enough."""
        return _Finder(self, points, rows, found[0], self._own_number[found[1]])

    @cached_property
    def searcher(self) -> Searcher:
        pool = self.pool
        points = pool.points[self._lending]
        return Searcher(points, "masked", None, pool.scaling.mismatch, "auto", pool.n_jobs)

    def values(self, finder: "_Finder", vote: Vote) -> np.ndarray:
        """What the vote gives each of the finder's cells, or NaN if no row can lend one."""
        values = np.empty(len(finder.rows))

        def visit(ballots: Ballots) -> None:
            at, poll = vote.count(ballots, self.sites)
            mean = poll.outputs[:, 0]
            if self.decision:
                chosen = self.decision.choose(poll.outputs, poll.nearest)
                values[at] = np.where(np.isnan(mean), np.nan, chosen)
            else:
                values[at] = mean.clip(*self._range) * self.unit  # rounding may overshoot

        cells = np.arange(len(values))
        map_ballots(visit, finder, self.sites, cells, vote.k, n_jobs=self.pool.n_jobs)
        return values

    @cached_property
    def _range(self) -> tuple[float, float]:
        targets = self.training.targets[self.training.weights > 0]
        return targets.min(), targets.max()


@dataclass(frozen=True)
class _Finder:
    lenders: Lenders
    points: np.ndarray
    rows: np.ndarray
    distances: np.ndarray
    sites: np.ndarray

    def query(self, queries: np.ndarray, k: int) -> Found:
        if k <= self.sites.shape[1]:
            return self.distances[queries], self.sites[queries]
        return self.lenders.searcher.query(self.points[self.rows[queries]], k)


@dataclass(frozen=True)
class Imputation:
    pool: Pool
    votes: list[Vote]  # one for each coordinate of the pool's points
    centres: np.ndarray  # one for each column; NaN if it is empty

    def fill(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells with their gaps filled, and for each column how many took its centre."""
        filled, varying = cells.astype(np.float64), self.pool.scaling.sources
        needy = np.flatnonzero(np.isnan(cells)[:, varying].any(axis=1))
        if len(needy):
            kind = _number_rows(queries := cells[needy])
            queries = _one_of_each(queries, kind).astype(np.float64, copy=False)
            self._vote(queries)
            filled[needy] = queries[kind]
        left = np.isnan(filled)
        np.copyto(filled, self.centres, where=left)
        centred = np.zeros(len(self.centres), np.int64)
        centred[varying] = left.sum(axis=0)[varying]
        return filled, centred

    def _vote(self, cells: np.ndarray) -> None:
        pool, points = self.pool, self.pool.embed(cells)
        k = max(self.votes[j].k for j in np.flatnonzero(np.isnan(points).any(axis=0)))
        for batch in pool.batches(points, k):
            distances, sites = pool.search(points[batch], k)
            rows, features = np.nonzero(np.isnan(points[batch]))
            rows += batch.start
            for feature in np.flatnonzero(np.bincount(features)).tolist():
                own, lenders = np.flatnonzero(features == feature), Lenders(pool, feature)
                finder = lenders.finder(points, rows[own], (distances[own], sites[own]))
                values = lenders.values(finder, self.votes[feature])
                cells[rows[own], pool.scaling.sources[feature]] = values


def _number_rows(cells: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(cells), np.int64)
    number_sites(cells, np.arange(cells.shape[1]), numbers)
    return numbers


def _one_of_each(cells: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    first = np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0
    return cells if first.all() else cells[first]
