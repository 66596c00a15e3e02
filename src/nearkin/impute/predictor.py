"""Fills each missing cell by a vote of the nearest rows that have it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property, partial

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
from nearkin.table.column import InputColumn
from nearkin.table.scaling import Scaling
from nearkin.table.schema import Schema
from nearkin.table.time import TimeColumn

BATCH_CELLS = 1 << 20  # donors, or shares of levels, held at once
BATCH_CELLS_A_COLUMN = 512  # at least, as each batch spends a fixed time on every column

Found = tuple[np.ndarray, np.ndarray]  # distances and unique rows, with a line for each gap


@dataclass
class DonorPool:
    """The rows whose values fill gaps. Identical rows are searched as one."""

    schema: Schema
    cells: np.ndarray
    scaling: Scaling  # with one feature for each cell
    centres: np.ndarray  # each column's value for a gap with no donor; NaN if its gaps stay
    n_jobs: int | None
    gaussian: GaussianModel | None = None

    def __getstate__(self) -> dict[str, object]:
        return {f.name: getattr(self, f.name) for f in fields(self)}

    def embed(self, cells: np.ndarray) -> np.ndarray:
        """Points with the columns that vary, in which missing cells stay missing."""
        points = self.scaling(cells)
        points[np.isnan(cells)[:, self.scaling.sources]] = np.nan
        return points

    @cached_property
    def owners(self) -> np.ndarray:
        """The column behind each coordinate of the points."""
        return self.schema.owners[self.scaling.sources]

    @cached_property
    def is_first(self) -> np.ndarray:
        """For each coordinate, whether it is the first of its column."""
        return np.diff(self.owners, prepend=-1) > 0

    def first(self, column: int) -> int:
        """The position of the column's first coordinate."""
        return int(self.owners.searchsorted(column))

    @cached_property
    def _is_voted(self) -> np.ndarray:
        return self.is_first & ~np.isnan(self.centres[self.owners])

    @cached_property
    def voted_columns(self) -> np.ndarray:
        """The columns that vary, and whose gaps are filled."""
        return self.owners[self._is_voted]

    @cached_property
    def mismatch(self) -> np.ndarray:
        """As `Searcher` takes it: a column counts as shared once, however many coordinates."""
        codes = 0.0 if self.scaling.mismatch is None else self.scaling.mismatch
        return np.where(self.is_first, codes, -1.0)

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
        return DonorSearch(self.points, self.mismatch, self.n_jobs)

    def gaps(self, points: np.ndarray) -> np.ndarray:
        """A mask of the points' missing values, over `voted_columns`."""
        return np.isnan(points)[:, self._is_voted]

    def search(self, points: np.ndarray, k: int, columns: np.ndarray) -> Found:
        """The donors nearest to each point, for one column that it lacks."""
        wanted = self.is_first & (self.owners == columns[:, None])
        return self._donors.query(points, self._width(k), wanted)

    def batches(self, points: np.ndarray, k: int) -> Iterator[tuple[slice, Found]]:
        """Slices of the points, with the donors nearest to each of their `gaps`."""
        room = max(BATCH_CELLS, BATCH_CELLS_A_COLUMN * len(self.voted_columns))
        cells_before = np.r_[0, np.cumsum(self.gaps(points).sum(axis=1))]
        start, width = 0, self._width(k)
        while start < len(points):
            last = np.searchsorted(cells_before, cells_before[start] + room // width, "right") - 1
            batch = slice(start, max(int(last), start + 1))
            distances, uniques = self._donors.query(points[batch], width, self._is_voted)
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
        """Enough unique rows for most votes of k, ties included."""
        return min(k + 3 + k // 4, len(self.points))


def target_cells(schema: Schema, column: int) -> np.ndarray:
    """The cells that donors vote on: the column's own, or a time of day's sine and cosine."""
    cells = schema.cells_of([column])
    return cells[1:] if isinstance(schema.columns[column], TimeColumn) else cells[:1]


def own_cells(column: InputColumn, means: np.ndarray) -> np.ndarray:
    """From the means of `target_cells`, with a line for each gap, to the column's own cells."""
    return column.from_circle(means) if isinstance(column, TimeColumn) else means[:, 0]


class ColumnDonors:
    """The rows that have one column, with each of its `target_cells` as a target."""

    def __init__(self, pool: DonorPool, column: int) -> None:
        self.pool, self.column = pool, column
        cells = target_cells(pool.schema, column)
        values = pool.cells[:, cells].T.astype(np.float64)
        known = ~np.isnan(values[0])
        values[:, ~known] = 0
        classes = max(int(pool.schema.level_counts[cells[0]]), 0)
        # A power of two rescales exactly, and keeps squared errors in range.
        self.unit = 1.0 if classes else np.ldexp(1.0, np.frexp(np.abs(values).max())[1] - 1)
        weights, groups = known.astype(float), np.arange(len(known))
        self.trainings = [
            Training(pool.cells, np.ascontiguousarray(own / self.unit), weights, groups, classes)
            for own in values
        ]
        self.decision = None
        if classes:
            self.decision = Decision(np.arange(classes), self.trainings[0].class_sizes())
        self._is_donor = np.zeros(len(pool.points), bool)
        self._is_donor[pool.unique_of[known]] = True
        self._donor_number = np.r_[np.cumsum(self._is_donor) - 1, -1]
        unique_of = self._donor_number[pool.unique_of[known]]
        self.uniques = [UniqueRows.of(training, unique_of) for training in self.trainings]

    def finder(self, points: np.ndarray, rows: np.ndarray, found: Found) -> "_PrefetchedDonors":
        """Its queries are positions in `rows`. It searches only if `found` has too few donors."""
        return _PrefetchedDonors(self, points, rows, found[0], self._donor_number[found[1]])

    @cached_property
    def searcher(self) -> Searcher:
        pool = self.pool
        points = pool.points[self._is_donor]
        return Searcher(points, "masked", None, pool.mismatch, "auto", pool.n_jobs)

    def guided_finder(self, metric: GuidedMetric) -> Searcher:
        points = metric.donors(self.pool.completed, np.flatnonzero(self._is_donor))
        return Searcher(points, n_jobs=self.pool.n_jobs)

    def chunks(self, gaps: int) -> list[np.ndarray]:
        """Consecutive positions, few enough in each chunk to hold a share for every level."""
        count = min(1 + gaps * self.trainings[0].n_outputs // BATCH_CELLS, gaps)
        return np.array_split(np.arange(gaps), count)

    def predict_raw(
        self, finder: Finder, queries: np.ndarray, vote: Vote, left_out: np.ndarray | None = None
    ) -> RawPrediction:
        """The outputs are each level's share or each target's mean, and NaN with no donor."""

        def predict(uniques: UniqueRows) -> RawPrediction:
            count, n_jobs = partial(vote.count, uniques=uniques), self.pool.n_jobs
            parts = map_neighbors(count, finder, uniques, queries, vote.k, left_out, n_jobs)
            return RawPrediction.assemble(parts, len(queries), uniques.n_outputs)

        raws = [predict(uniques) for uniques in self.uniques]
        return raws[0]._replace(outputs=np.hstack([raw.outputs for raw in raws]))

    def true_outputs(self, rows: np.ndarray) -> np.ndarray:
        """The outputs that would restore these rows' values exactly."""
        targets = np.column_stack([training.targets[rows] for training in self.trainings])
        return targets == self.decision.classes if self.decision else targets

    def decide(self, raw: RawPrediction) -> np.ndarray:
        """The column's own cells."""
        if self.decision:
            levels = self.decision.choose(raw.outputs, raw.nearest)
            return np.where(np.isnan(raw.outputs[:, 0]), np.nan, levels)
        low, high = np.transpose([training.target_range() for training in self.trainings])
        means = raw.outputs.clip(low, high) * self.unit  # rounding may overshoot
        return own_cells(self.pool.schema.columns[self.column], means)


@dataclass(frozen=True)
class _PrefetchedDonors:
    donors: ColumnDonors
    points: np.ndarray
    rows: np.ndarray
    distances: np.ndarray
    uniques: np.ndarray

    def query(self, queries: np.ndarray, k: int) -> Found:
        if k <= self.uniques.shape[1]:
            return self.distances[queries], self.uniques[queries]
        return self.donors.searcher.query(self.points[self.rows[queries]], k)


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
    votes: dict[int, ColumnVotes]  # for each of the pool's `voted_columns`

    def fill(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's own cells with the gaps filled, and how many of those took its centre."""
        pool = self.pool
        filled = cells[:, pool.schema.own].astype(np.float64, copy=False)
        centred = np.zeros(len(pool.centres), np.int64)
        rows = np.flatnonzero(np.isnan(filled)[:, pool.voted_columns].any(axis=1))
        unique_of = _number_rows(cells[rows])
        voted = self._vote(pool.embed(cells[_one_of_each(rows, unique_of)])) if len(rows) else {}
        for column, values in voted.items():
            is_voted = np.isnan(cells[rows, pool.scaling.sources[pool.first(column)]])
            own = values[np.unique(unique_of[is_voted], return_inverse=True)[1]]
            # A level that an ordered category lacks has no coordinate, and yet is no gap.
            is_gap = np.isnan(filled[rows[is_voted], column])
            filled[rows[is_voted][is_gap], column] = own[is_gap]
            centred[column] = np.isnan(own[is_gap]).sum()
        np.copyto(filled, pool.centres, where=np.isnan(filled))
        return filled, centred

    def _vote(self, points: np.ndarray) -> dict[int, np.ndarray]:
        """For each column with gaps, their values from top to bottom; NaN if there is no donor."""
        pool, gaps = self.pool, self.pool.gaps(points)
        columns = pool.voted_columns[gaps.any(axis=0)].tolist()
        guided = self._guided_outputs(points, [j for j in columns if self.votes[j].share])
        values: dict[int, list[np.ndarray]] = {column: [] for column in columns}
        done = dict.fromkeys(guided, 0)
        k = max(self.votes[column].plain.k for column in columns)
        for batch, (distances, uniques) in pool.batches(points, k):
            rows, positions = np.nonzero(gaps[batch])
            for column, own in positions_by_value(pool.voted_columns[positions]):
                donors, votes = ColumnDonors(pool, column), self.votes[column]
                finder = donors.finder(points[batch], rows[own], (distances[own], uniques[own]))
                for chunk in donors.chunks(len(own)):
                    raw = donors.predict_raw(finder, chunk, votes.plain)
                    if votes.share:
                        other = guided[column][done[column] : done[column] + len(chunk)].toarray()
                        done[column] += len(chunk)
                        raw.outputs[:] = (1 - votes.share) * raw.outputs + votes.share * other
                    values[column].append(donors.decide(raw))
        return {column: np.concatenate(parts) for column, parts in values.items()}

    def _guided_outputs(
        self, points: np.ndarray, columns: list[int]
    ) -> dict[int, sparse.csr_array]:
        """Sparse, because a vote goes to few of a column's levels."""
        pool, outputs = self.pool, {}
        if pool.gaussian and columns:
            completed = pool.gaussian.conditional_mean(points)
            for column in columns:
                donors, metric = ColumnDonors(pool, column), pool.gaussian.guided_metric(column)
                rows = np.flatnonzero(np.isnan(points[:, pool.first(column)]))
                finder, queries = donors.guided_finder(metric), metric.queries(completed, rows)
                raws = (
                    donors.predict_raw(finder, queries[chunk], self.votes[column].guided)
                    for chunk in donors.chunks(len(queries))
                )
                outputs[column] = sparse.vstack([sparse.csr_array(raw.outputs) for raw in raws])
        return outputs


def _number_rows(cells: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(cells), np.int64)
    factorize_rows(cells, np.arange(cells.shape[1]), numbers)
    return numbers


def _one_of_each(cells: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    first = np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0
    return cells if first.all() else cells[first]
