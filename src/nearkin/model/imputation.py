"""Fills each missing cell by a vote of the nearest rows that have it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from nearkin.kernels.ballots import TIE
from nearkin.kernels.hashing import number_sites
from nearkin.model.ballots import Finder, map_ballots
from nearkin.model.decision import Decision
from nearkin.model.guide import Guide, Lens
from nearkin.model.poll import Poll
from nearkin.model.sites import Sites
from nearkin.model.training import Training
from nearkin.model.vote import Vote
from nearkin.schema.scaling import Scaling
from nearkin.schema.schema import Schema
from nearkin.search.donors import LENGTH_STEP, PICK_COST, Donors, positions_by_value
from nearkin.search.searcher import Searcher

BATCH_CELLS = 1 << 20  # donors, or shares of levels, held at once
BATCH_CELLS_A_COLUMN = 512  # at least, as each batch spends a fixed time on every column

Found = tuple[np.ndarray, np.ndarray]  # distances and sites, with a row for each cell


@dataclass
class Pool:
    """The rows that lend their cells. Identical ones are searched as one site."""

    schema: Schema
    cells: np.ndarray
    scaling: Scaling  # with one feature for each column
    n_jobs: int | None
    guide: Guide | None = None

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
    def drafted(self) -> np.ndarray:
        assert self.guide
        return self.guide.draft(self.points)

    @cached_property
    def _donors(self) -> Donors:
        return Donors(self.points, self.scaling.mismatch, self.n_jobs)

    def search(self, points: np.ndarray, k: int, features: np.ndarray) -> Found:
        """The sites nearest to one missing cell of each point."""
        return self._donors.query(points, self._width(k), features)

    def batches(self, points: np.ndarray, k: int) -> Iterator[tuple[slice, Found]]:
        """Runs of the points, with the sites nearest to each of their missing cells."""
        room = max(BATCH_CELLS, BATCH_CELLS_A_COLUMN * points.shape[1])
        cells_before = np.r_[0, np.cumsum(np.isnan(points).sum(axis=1))]
        start, width = 0, self._width(k)
        while start < len(points):
            last = np.searchsorted(cells_before, cells_before[start] + room // width, "right") - 1
            batch = slice(start, max(int(last), start + 1))
            distances, sites = self._donors.query(points[batch], width)
            if width < len(self.points):
                # A cell whose last tie is cut short is searched again alone, unless so many are
                # that it is cheaper to search their rows again.
                cut = (sites[:, -1] >= 0) & (distances[:, -1] <= distances[:, k - 1] * (1 + TIE))
                saved = (np.count_nonzero(cut) - (batch.stop - start)) * self.points.size
                if saved > PICK_COST * LENGTH_STEP * sites.size:
                    width = min(LENGTH_STEP * width, len(self.points))
                    continue
            yield batch, (distances, sites)
            start = batch.stop

    def _width(self, k: int) -> int:
        """Enough sites for most votes of k, ties included."""
        return min(k + 3 + k // 4, len(self.points))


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

    def guided_finder(self, lens: Lens) -> Searcher:
        points = lens.donors(self.pool.drafted, np.flatnonzero(self._lending))
        return Searcher(points, n_jobs=self.pool.n_jobs)

    def pieces(self, cells: int) -> list[np.ndarray]:
        """Runs of positions, each with few enough shares of levels to poll at once."""
        count = min(1 + cells * self.sites.slots // BATCH_CELLS, cells)
        return np.array_split(np.arange(cells), count)

    def poll(
        self, finder: Finder, queries: np.ndarray, vote: Vote, left_out: np.ndarray | None = None
    ) -> Poll:
        """The outputs are NaN for a query with no donor."""
        sites, n_jobs = self.sites, self.pool.n_jobs
        parts = map_ballots(
            lambda b: vote.count(b, sites), finder, sites, queries, vote.k, left_out, n_jobs
        )
        return Poll.assemble(parts, len(queries), sites.slots)

    def conclude(self, poll: Poll) -> np.ndarray:
        mean = poll.outputs[:, 0]
        if not self.decision:
            return mean.clip(*self._range) * self.unit  # rounding may overshoot
        return np.where(np.isnan(mean), np.nan, self.decision.choose(poll.outputs, poll.nearest))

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
class Recipe:
    """How to fill one column."""

    plain: Vote
    guided: Vote
    share: float = 0.0  # of the guided vote

    @property
    def k(self) -> int:
        return (self.guided if self.share > 0.5 else self.plain).k


@dataclass(frozen=True)
class Imputation:
    pool: Pool
    recipes: list[Recipe]  # one for each coordinate of the pool's points
    centres: np.ndarray  # one for each column; NaN if it is empty

    def fill(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells with their gaps filled, and for each column how many took its centre."""
        varying = self.pool.scaling.sources
        needy = np.flatnonzero(np.isnan(cells)[:, varying].any(axis=1))
        kind = _number_rows(cells[needy])
        voted = self._vote(self.pool.embed(cells[_one_of_each(needy, kind)])) if len(needy) else {}
        filled, centred = cells.astype(np.float64), np.zeros(len(self.centres), np.int64)
        for feature, values in voted.items():
            column = varying[feature]
            gaps = np.isnan(cells[needy, column])
            own = values[np.unique(kind[gaps], return_inverse=True)[1]]
            filled[needy[gaps], column], centred[column] = own, np.isnan(own).sum()
        np.copyto(filled, self.centres, where=np.isnan(filled))
        return filled, centred

    def _vote(self, points: np.ndarray) -> dict[int, np.ndarray]:
        """For each feature with gaps, their values from top to bottom; NaN if there is no donor."""
        pool, gaps = self.pool, np.isnan(points)
        gappy = np.flatnonzero(gaps.any(axis=0)).tolist()
        guided = self._guided_outputs(points, [j for j in gappy if self.recipes[j].share])
        values: dict[int, list[np.ndarray]] = {feature: [] for feature in gappy}
        done = dict.fromkeys(guided, 0)
        k = max(self.recipes[feature].plain.k for feature in gappy)
        for batch, (distances, sites) in pool.batches(points, k):
            rows, features = np.nonzero(gaps[batch])
            for feature, own in positions_by_value(features):
                lenders = Lenders(pool, feature)
                finder = lenders.finder(points[batch], rows[own], (distances[own], sites[own]))
                recipe = self.recipes[feature]
                for cells in lenders.pieces(len(own)):
                    poll = lenders.poll(finder, cells, recipe.plain)
                    if recipe.share:
                        other = guided[feature][
                            done[feature] : done[feature] + len(cells)
                        ].toarray()
                        done[feature] += len(cells)
                        poll.outputs[:] = (1 - recipe.share) * poll.outputs + recipe.share * other
                    values[feature].append(lenders.conclude(poll))
        return {feature: np.concatenate(parts) for feature, parts in values.items()}

    def _guided_outputs(self, points: np.ndarray, features: list[int]) -> dict[int, Any]:
        """Sparse, because a vote goes to few of a column's levels."""
        guide, outputs = self.pool.guide, {}
        if guide and features:
            drafted = guide.draft(points)
            for feature in features:
                lenders, lens = Lenders(self.pool, feature), guide.lens(feature)
                queries = lens.queries(drafted, np.flatnonzero(np.isnan(points[:, feature])))
                finder, vote = lenders.guided_finder(lens), self.recipes[feature].guided
                polls = (
                    lenders.poll(finder, queries[at], vote) for at in lenders.pieces(len(queries))
                )
                outputs[feature] = sparse.vstack([sparse.csr_array(p.outputs) for p in polls])
        return outputs


def _number_rows(cells: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(cells), np.int64)
    number_sites(cells, np.arange(cells.shape[1]), numbers)
    return numbers


def _one_of_each(cells: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    first = np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0
    return cells if first.all() else cells[first]
