"""Fits an imputation: the scales, the centres, and each column's vote, by hiding known cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from nearkin.impute.gaussian_fit import fit_gaussian
from nearkin.impute.predictor import (
    BATCH_CELLS,
    ColumnDonors,
    ColumnVotes,
    DonorPool,
    Found,
    ImputationModel,
    own_cells,
    target_cells,
)
from nearkin.kernels.hashing import hash_rows, scramble
from nearkin.kernels.learn.ranks import TIE
from nearkin.neighbors.loo import FIRST_MAX_K, THIN_GRID, LooScorer, ScoreGrid, Sweep
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.ranking import Extent, Finder, RankedNeighbors, map_neighbors
from nearkin.neighbors.settings import Settings
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.neighbors.vote import Vote
from nearkin.table.scaling import CODE, NUMBER, Scaling, measure
from nearkin.table.schema import Schema

HIDDEN_CELLS = 10_000
HIDDEN_IN_A_COLUMN = 10, 1_000  # at least and at most
# A few hundred cells tell votes apart only roughly, and columns tend to agree. So a column's losses
# are shrunk toward the mean over all columns, which counts as this many cells of its own.
PRIOR_CELLS = 200
SHARES = np.linspace(0, 1, 6)
MIN_GUIDED_GAIN = 0.015  # relative; for less, a second search is not worth its time
# The share of rows whose text occurs once estimates the chance that a missing text is one that no
# donor has (Good and Turing). Above this share, gaps in a text column stay.
MAX_SINGLETON_SHARE = 0.25

# The rows in which to hide a column, and the share of the whole that each stands for.
Sample = tuple[np.ndarray, np.ndarray]


def fit_imputation(
    schema: Schema, cells: np.ndarray, settings: Settings, guided: bool
) -> ImputationModel:
    scaling = _fit_scaling(schema, cells, settings.scale)
    centres = np.array([_centre(schema, cells, scaling, j) for j in range(len(schema.columns))])
    pool = DonorPool(schema, cells, scaling, centres, settings.search_options.n_jobs)
    ks = np.minimum(settings.ks or THIN_GRID[THIN_GRID <= FIRST_MAX_K], len(cells))
    settings = replace(settings, ks=np.unique(ks).tolist())
    columns = pool.voted_columns.tolist()
    if not columns or pool.is_first.sum() < 2 or not (settings.leaves_a_choice or guided):
        vote = Vote(int(ks[0]), *settings.weightings[0])
        return ImputationModel(pool, dict.fromkeys(columns, ColumnVotes(vote, vote)))
    if guided:
        used = scaling.sources
        pool.gaussian = fit_gaussian(
            pool.points, schema.is_category[used], pool.owners, schema.weights[used]
        )
    return ImputationModel(pool, _choose_column_votes(pool, settings, int(ks[-1])))


def _fit_scaling(schema: Schema, cells: np.ndarray, scale: str | None) -> Scaling:
    """Unlike the classic estimators' scaling, it has no level or indicator for a gap."""
    features: list[tuple[float, ...]] = []
    for j, is_category in enumerate(schema.is_category):
        values = cells[:, j].astype(np.float64)
        values = values[~np.isnan(values)]
        if is_category and len(values):
            commonest = np.bincount(values.astype(np.int64)).argmax()
            features.append((j, CODE, 0.0, float(np.ptp(values) > 0), float(commonest)))
        else:
            features.append((j, NUMBER, *measure(values, scale)))
    return Scaling._of(features, schema.weights)


def _centre(schema: Schema, cells: np.ndarray, scaling: Scaling, j: int) -> float:
    """The column's own cell for a gap with no donor; NaN if its gaps are not to be filled."""
    column = schema.columns[j]
    if column.empty or column.kind == "ignored":
        return np.nan
    if column.kind == "text":
        codes = cells[:, schema.own[j]]
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64))
        if np.count_nonzero(counts == 1) > MAX_SINGLETON_SHARE * counts.sum():
            return np.nan
    return own_cells(column, scaling.centre[None, target_cells(schema, j)])[0]


def _choose_column_votes(pool: DonorPool, settings: Settings, max_k: int) -> dict[int, ColumnVotes]:
    hidden = _hide(pool, _samples(pool), max_k)
    grids = [own.grids(settings) for own in hidden]
    *plain, common = _choose_votes(hidden, [own[0] for own in grids], settings)
    votes = dict.fromkeys(pool.voted_columns.tolist(), ColumnVotes(common, common))
    for own, vote in zip(hidden, plain, strict=True):
        votes[own.column] = ColumnVotes(vote, vote)
    if both := [j for j, own in enumerate(grids) if len(own) > 1]:
        hidden = [hidden[j] for j in both]
        guided = _choose_votes(hidden, [grids[j][1] for j in both], settings)[:-1]
        losses = [h.blend_losses(plain[j], v) for j, h, v in zip(both, hidden, guided, strict=True)]
        shares = _choose(hidden, losses)[:-1]
        for j, own, vote, (share,) in zip(both, hidden, guided, shares, strict=True):
            votes[own.column] = ColumnVotes(plain[j], vote, float(SHARES[share]))
    return votes


def _choose_votes(
    hidden: list["_HiddenCells"], grids: list[ScoreGrid], settings: Settings
) -> list[Vote]:
    best = _choose(hidden, [grid.scores.T for grid in grids])
    return [Vote(int(grids[0].ks[at]), *settings.weightings[weighting]) for at, weighting in best]


def _choose(hidden: list["_HiddenCells"], losses: list[np.ndarray]) -> list[np.ndarray]:
    """The index of each column's first lowest loss, after shrinkage toward the other columns'.

    The index that is best for all columns together follows, for those with no hidden cells.
    """
    # Targets are about 1 in size, so the offset outweighs errors that are only rounding.
    relative = [(own + 1e-20) / (np.nanmean(own) + 1e-20) for own in losses]
    prior = PRIOR_CELLS * np.mean(relative, axis=0)
    shrunk = [len(h.rows) * own + prior for h, own in zip(hidden, relative, strict=True)]
    return [np.argwhere(own <= np.nanmin(own) * (1 + TIE))[0] for own in [*shrunk, prior]]


def _samples(pool: DonorPool) -> dict[int, Sample]:
    """By column. In a very wide table, only some columns are drawn."""
    columns, rows = pool.voted_columns, len(pool.cells)
    own_cell = pool.schema.own[columns]
    size = int(np.clip(HIDDEN_CELLS // len(columns), *HIDDEN_IN_A_COLUMN))
    # Rows and columns are drawn by their ranks, which neither units nor the table's order change.
    varying = pool.owners[pool.is_first]
    ranks = np.empty((rows, len(varying)), np.float32)
    for j, cell in enumerate(pool.schema.own[varying]):
        ranks[:, j] = np.unique(pool.cells[:, cell], return_inverse=True)[1]
    keys = np.empty(rows, np.uint64)
    hash_rows(ranks, np.arange(len(varying)), keys)
    voted_ranks = [ranks[:, j] for j in varying.searchsorted(columns)]
    column_keys = [scramble(keys ^ own.astype(np.uint64)).sum() for own in voted_ranks]
    content = (keys >> np.uint64(11)).astype(np.float64)[:, None]
    samples = {}
    for j in np.sort(np.argsort(column_keys)[: HIDDEN_CELLS // size]).tolist():
        known = 1.0 - np.isnan(pool.cells[:, own_cell[j]])
        training = Training(content, voted_ranks[j].astype(float), known, np.arange(rows), 0)
        samples[int(columns[j])] = training.sample(size)
    return samples


def _hide(pool: DonorPool, samples: dict[int, Sample], max_k: int) -> list["_HiddenCells"]:
    sizes = [len(rows) for rows, _ in samples.values()]
    columns = np.repeat(list(samples), sizes)
    rows = np.concatenate([rows for rows, _ in samples.values()])
    step = max(1, BATCH_CELLS // max(pool.points.shape[1], max_k))
    batches = []
    for at in (slice(start, start + step) for start in range(0, len(rows), step)):
        points = _without(pool, rows[at], columns[at])
        batches.append((*pool.search(points, max_k, columns[at]), *_complete(pool, points)))
    parts = (
        np.split(np.concatenate(own), np.cumsum(sizes)[:-1]) for own in zip(*batches, strict=True)
    )
    return [
        _HiddenCells(pool, column, *samples[column], (distances, uniques), completed, leverage)
        for column, distances, uniques, completed, leverage in zip(samples, *parts, strict=True)
    ]


def _complete(pool: DonorPool, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points' terms with conditional means in the gaps, and their leverage on the Gaussian."""
    if not pool.gaussian:
        return np.empty((len(points), 0)), np.zeros(len(points))
    completed = pool.gaussian.conditional_mean(points)
    mahalanobis = np.sum(pool.gaussian.times_precision(completed) * completed, axis=1)
    return completed, mahalanobis / len(pool.points)


def _without(pool: DonorPool, rows: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
    """The points of these rows, each without any coordinate of its column."""
    points = pool.points[pool.unique_of[rows]]
    np.copyto(points, np.nan, where=pool.owners == np.reshape(columns, (-1, 1)))
    return points


@dataclass
class _HiddenCells:
    """Some rows with one column hidden, each to be restored from the other rows."""

    pool: DonorPool
    column: int
    rows: np.ndarray
    importance: np.ndarray
    found: Found
    completed: np.ndarray
    leverage: np.ndarray

    def grids(self, settings: Settings) -> list[ScoreGrid]:
        """The plain votes' scores, and the guided votes' if the column can have them."""
        donors, grids = ColumnDonors(self.pool, self.column), []
        problems = [Problem(self.pool.schema, own, donors.decision) for own in donors.trainings]
        scorers = [LooScorer(problem, settings, self.rows, self.importance) for problem in problems]
        for search in self._searches(donors):
            by_target = [
                scorer.grid(self._sweep(uniques, *search))
                for scorer, uniques in zip(scorers, donors.uniques, strict=True)
            ]
            grids.append(ScoreGrid(by_target[0].ks, np.sum([g.scores for g in by_target], axis=0)))
        return grids

    def blend_losses(self, plain: Vote, guided: Vote) -> np.ndarray:
        """The squared error for each share of the guided vote."""
        donors = ColumnDonors(self.pool, self.column)
        searches, losses = list(self._searches(donors)), np.zeros(len(SHARES))
        for chunk in donors.chunks(len(self.rows)):
            first, second = (
                donors.predict_raw(finder, queries[chunk], vote, self.rows[chunk]).outputs
                for (finder, queries), vote in zip(searches, (plain, guided), strict=True)
            )
            blends = first + SHARES[:, None, None] * (second - first)
            residuals = blends - donors.true_outputs(self.rows[chunk])
            losses += np.nansum(residuals**2, axis=2) @ self.importance[chunk]
        return losses * (1 + MIN_GUIDED_GAIN * (SHARES > 0))

    def _searches(self, donors: ColumnDonors) -> Iterator[tuple[Finder, np.ndarray]]:
        positions, gaussian = np.arange(len(self.rows)), self.pool.gaussian
        points = _without(self.pool, self.rows, self.column)
        yield donors.finder(points, positions, self.found), positions
        if gaussian and self.column in gaussian.column:
            metric, completed = gaussian.guided_metric(self.column), self.completed
            # The Gaussian was fitted to these cells too, so use its leave-one-out residuals.
            truth = self.pool.completed[np.ix_(self.pool.unique_of[self.rows], metric.own)]
            residuals = completed @ metric.slopes - truth
            residuals /= 1 - self.leverage.clip(max=0.9)[:, None]
            queries = metric.queries(completed, positions, truth + residuals)
            yield donors.guided_finder(metric), queries

    def _sweep(self, uniques: UniqueRows, finder: Finder, queries: np.ndarray) -> Sweep:
        def sweep(k: Extent, visit: Callable[[RankedNeighbors], np.ndarray]) -> list[np.ndarray]:
            def visit_answered(ranked: RankedNeighbors) -> np.ndarray:
                answered = ranked.ranks["rows"][:, 0] > 0
                return visit(ranked if answered.all() else ranked.only(answered))

            n_jobs = self.pool.n_jobs
            return map_neighbors(visit_answered, finder, uniques, queries, k, self.rows, n_jobs)

        return sweep
