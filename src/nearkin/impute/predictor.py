"""Fills each missing cell by a vote of the nearest rows that have it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from nearkin.impute.donor_search import LENGTH_STEP, PICK_COST, DonorSearch, positions_by_value
from nearkin.impute.gaussian import GaussianModel, GuidedMetric
from nearkin.kernels.hashing import factorize_rows
from nearkin.kernels.learn.ranks import TIE
from nearkin.neighbors.decision import Decision
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.ranking import Finder, map_neighbors
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.neighbors.vote import Vote
from nearkin.search.searcher import Searcher
from nearkin.table.scaling import Scaling
from nearkin.table.schema import Schema

BATCH_CELLS = 1 << 20  # donors, or shares of levels, held at once
BATCH_CELLS_A_COLUMN = 512  # at least, as each batch spends a fixed time on every column

Found = tuple[np.ndarray, np.ndarray]  # distances and sites, with a row for each cell


@dataclass
class DonorPool:
    """The rows that lend their cells. Identical ones are searched as one site."""

    schema: Schema
    cells: np.ndarray
    scaling: Scaling  # with one feature for each column
    n_jobs: int | None
    gaussian: GaussianModel | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}

    def embed(self, cells: np.ndarray) -> np.ndarray:
        """Points with the columns that vary, in which missing cells stay missing."""
        points = self.scaling(cells)
        points[np.isnan(cells)[:, self.scaling.sources]] = np.nan
        return points

    @cached_property
    def unique_of(self) -> np.ndarray:
        return _number_rows(self.cells)

    @cached_property
    def points(self) -> np.ndarray:
        return self.embed(_one_of_each(self.cells, self.unique_of))

    @cached_property
    def completed(self) -> np.ndarray:
        assert self.gaussian
        return self.gaussian.conditional_mean(self.points)

    @cached_property
    def _donors(self) -> DonorSearch:
        return DonorSearch(self.points, self.scaling.mismatch, self.n_jobs)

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
            distances, uniques = self._donors.query(points[batch], width)
            if width < len(self.points):
                # A cell whose last tie is cut short is searched again alone, unless so many are
                # that it is cheaper to search their rows again.
                cut = (uniques[:, -1] >= 0) & (distances[:, -1] <= distances[:, k - 1] * (1 + TIE))
                saved = (np.count_nonzero(cut) - (batch.stop - start)) * self.points.size
                if saved > PICK_COST * LENGTH_STEP * uniques.size:
                    width = min(LENGTH_STEP * width, len(self.points))
                    continue
            yield batch, (distances, uniques)
            start = batch.stop

    def _width(self, k: int) -> int:
        """Enough sites for most votes of k, ties included."""
        return min(k + 3 + k // 4, len(self.points))


class ColumnDonors:
    """The rows that have one coordinate of the points, with that column as their target."""

    def __init__(self, pool: DonorPool, feature: int) -> None:
        self.pool, self.feature = pool, feature
        column = pool.scaling.sources[feature]
        values = pool.cells[:, column].astype(np.float64)
        known = ~np.isnan(values)
        values[~known] = 0
        classes = max(int(pool.schema.level_counts[column]), 0)
        # A power of two rescales exactly, and keeps squared errors in range.
        self.unit = 1.0 if classes else np.ldexp(1.0, np.frexp(np.abs(values).max())[1] - 1)
        self.training = Training(
            pool.cells, values / self.unit, known.astype(float), np.arange(len(known)), classes
        )
        self.decision = None
        if classes:
            self.decision = Decision(np.arange(classes), self.training.class_sizes())
        self._lending = np.zeros(len(pool.points), bool)
        self._lending[pool.unique_of[known]] = True
        self._own_number = np.r_[np.cumsum(self._lending) - 1, -1]
        self.uniques = UniqueRows.of(self.training, self._own_number[pool.unique_of[known]])

    def finder(self, points: np.ndarray, rows: np.ndarray, found: Found) -> "_PrefetchedDonors":
        """Serves positions in `rows`, from what the pool found for them while that is enough."""
        return _PrefetchedDonors(self, points, rows, found[0], self._own_number[found[1]])

    @cached_property
    def searcher(self) -> Searcher:
        pool = self.pool
        points = pool.points[self._lending]
        return Searcher(points, "masked", None, pool.scaling.mismatch, "auto", pool.n_jobs)

    def guided_finder(self, guided_metric: GuidedMetric) -> Searcher:
        points = guided_metric.donors(self.pool.completed, np.flatnonzero(self._lending))
        return Searcher(points, n_jobs=self.pool.n_jobs)

    def pieces(self, cells: int) -> list[np.ndarray]:
        """Runs of positions, each with few enough shares of levels to poll at once."""
        count = min(1 + cells * self.uniques.n_outputs // BATCH_CELLS, cells)
        return np.array_split(np.arange(cells), count)

    def predict_raw(
        self, finder: Finder, queries: np.ndarray, vote: Vote, left_out: np.ndarray | None = None
    ) -> RawPrediction:
        """The outputs are NaN for a query with no donor."""
        uniques, n_jobs = self.uniques, self.pool.n_jobs
        parts = map_neighbors(
            lambda b: vote.count(b, uniques), finder, uniques, queries, vote.k, left_out, n_jobs
        )
        return RawPrediction.assemble(parts, len(queries), uniques.n_outputs)

    def decide(self, raw: RawPrediction) -> np.ndarray:
        mean = raw.outputs[:, 0]
        if not self.decision:
            return mean.clip(*self._range) * self.unit  # rounding may overshoot
        return np.where(np.isnan(mean), np.nan, self.decision.choose(raw.outputs, raw.nearest))

    @cached_property
    def _range(self) -> tuple[float, float]:
        targets = self.training.targets[self.training.weights > 0]
        return targets.min(), targets.max()


@dataclass(frozen=True)
class _PrefetchedDonors:
    column_donors: ColumnDonors
    points: np.ndarray
    rows: np.ndarray
    distances: np.ndarray
    uniques: np.ndarray

    def query(self, queries: np.ndarray, k: int) -> Found:
        if k <= self.uniques.shape[1]:
            return self.distances[queries], self.uniques[queries]
        return self.column_donors.searcher.query(self.points[self.rows[queries]], k)


@dataclass(frozen=True)
class ColumnVotes:
    """How to fill one column."""

    plain: Vote
    guided: Vote
    share: float = 0.0  # of the guided vote

    @property
    def k(self) -> int:
        return (self.guided if self.share > 0.5 else self.plain).k


@dataclass(frozen=True)
class ImputationModel:
    pool: DonorPool
    column_votes: list[ColumnVotes]  # one for each coordinate of the pool's points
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
        guided = self._guided_outputs(points, [j for j in gappy if self.column_votes[j].share])
        values: dict[int, list[np.ndarray]] = {feature: [] for feature in gappy}
        done = dict.fromkeys(guided, 0)
        k = max(self.column_votes[feature].plain.k for feature in gappy)
        for batch, (distances, uniques) in pool.batches(points, k):
            rows, features = np.nonzero(gaps[batch])
            for feature, own in positions_by_value(features):
                column_donors = ColumnDonors(pool, feature)
                finder = column_donors.finder(
                    points[batch], rows[own], (distances[own], uniques[own])
                )
                votes = self.column_votes[feature]
                for cells in column_donors.pieces(len(own)):
                    raw = column_donors.predict_raw(finder, cells, votes.plain)
                    if votes.share:
                        other = guided[feature][
                            done[feature] : done[feature] + len(cells)
                        ].toarray()
                        done[feature] += len(cells)
                        raw.outputs[:] = (1 - votes.share) * raw.outputs + votes.share * other
                    values[feature].append(column_donors.decide(raw))
        return {feature: np.concatenate(parts) for feature, parts in values.items()}

    def _guided_outputs(self, points: np.ndarray, features: list[int]) -> dict[int, Any]:
        """Sparse, because a vote goes to few of a column's levels."""
        gaussian, outputs = self.pool.gaussian, {}
        if gaussian and features:
            completed = gaussian.conditional_mean(points)
            for feature in features:
                column_donors, guided_metric = (
                    ColumnDonors(self.pool, feature),
                    gaussian.guided_metric(feature),
                )
                queries = guided_metric.queries(
                    completed, np.flatnonzero(np.isnan(points[:, feature]))
                )
                finder, vote = (
                    column_donors.guided_finder(guided_metric),
                    self.column_votes[feature].guided,
                )
                raws = (
                    column_donors.predict_raw(finder, queries[at], vote)
                    for at in column_donors.pieces(len(queries))
                )
                outputs[feature] = sparse.vstack([sparse.csr_array(p.outputs) for p in raws])
        return outputs


def _number_rows(cells: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(cells), np.int64)
    factorize_rows(cells, np.arange(cells.shape[1]), numbers)
    return numbers


def _one_of_each(cells: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    first = np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0
    return cells if first.all() else cells[first]
