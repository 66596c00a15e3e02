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
)
from nearkin.kernels.hashing import hash_rows, scramble
from nearkin.kernels.learn.ranks import TIE
from nearkin.neighbors.loo import FIRST_MAX_K, THIN_GRID, LooScorer, ScoreGrid, Sweep
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.ranking import Finder, RankedNeighbors, map_neighbors
from nearkin.neighbors.settings import Settings
from nearkin.neighbors.training import Training
from nearkin.neighbors.vote import Vote
from nearkin.table.scaling import CODE, NUMBER, Scaling, measure
from nearkin.table.schema import Schema

HIDDEN_CELLS = 10_000
HIDDEN_IN_A_COLUMN = 10, 1_000  # at least and at most
# A few hundred cells tell recipes apart only roughly, and columns tend to agree. So all the
# columns' losses count as this many more of a column's own cells.
BORROWED_CELLS = 200
SHARES = np.linspace(0, 1, 6)
WORTH_A_SEARCH = 0.015  # the least relative gain for which the guided vote joins in

# The rows in which to hide a feature, and the share of the whole that each stands for.
Sample = tuple[np.ndarray, np.ndarray]


def fit_imputation(
    schema: Schema, cells: np.ndarray, settings: Settings, guided: bool
) -> ImputationModel:
    scaling, centres = _measure(schema, cells, settings.scale)
    pool = DonorPool(schema, cells, scaling, settings.search_options.n_jobs)
    ks = np.minimum(settings.ks or THIN_GRID[THIN_GRID <= FIRST_MAX_K], len(cells))
    settings = replace(settings, ks=np.unique(ks).tolist())
    if len(scaling.used) < 2 or not (settings.leaves_a_choice or guided):
        vote = Vote(int(ks[0]), *settings.weightings[0])
        return ImputationModel(pool, [ColumnVotes(vote, vote)] * len(scaling.used), centres)
    if guided:
        pool.gaussian = fit_gaussian(pool.points, schema.is_category[scaling.sources])
    return ImputationModel(pool, _choose_column_votes(pool, settings, int(ks[-1])), centres)


def _measure(schema: Schema, cells: np.ndarray, scale: str | None) -> tuple[Scaling, np.ndarray]:
    features, centres = [], np.full(cells.shape[1], np.nan)
    for j, is_category in enumerate(schema.is_category):
        values = cells[:, j].astype(np.float64)
        values = values[~np.isnan(values)]
        if is_category and len(values):
            commonest = np.bincount(values.astype(np.int64)).argmax()
            features.append((j, CODE, 0.0, float(np.ptp(values) > 0), float(commonest)))
        else:
            features.append((j, NUMBER, *measure(values, scale)))
        if len(values):
            centres[j] = features[-1][-1]
    return Scaling._of(list(features), schema.weights), centres


def _choose_column_votes(pool: DonorPool, settings: Settings, max_k: int) -> list[ColumnVotes]:
    trials = _trials(pool, _samples(pool), max_k)
    grids = [trial.grids(settings) for trial in trials]
    *plain, common = _choose_votes(trials, [own[0] for own in grids], settings)
    column_votes = [ColumnVotes(common, common)] * len(pool.scaling.sources)
    for trial, vote in zip(trials, plain, strict=True):
        column_votes[trial.feature] = ColumnVotes(vote, vote)
    if able := [j for j, own in enumerate(grids) if len(own) > 1]:
        trials = [trials[j] for j in able]
        guided = _choose_votes(trials, [grids[j][1] for j in able], settings)[:-1]
        losses = [t.blends(plain[j], v) for j, t, v in zip(able, trials, guided, strict=True)]
        shares = _choose(trials, losses)[:-1]
        for j, trial, vote, (share,) in zip(able, trials, guided, shares, strict=True):
            column_votes[trial.feature] = ColumnVotes(plain[j], vote, float(SHARES[share]))
    return column_votes


def _choose_votes(trials: list["_Trial"], grids: list[ScoreGrid], settings: Settings) -> list[Vote]:
    best = _choose(trials, [grid.scores.T for grid in grids])
    return [Vote(int(grids[0].ks[at]), *settings.weightings[weighting]) for at, weighting in best]


def _choose(trials: list["_Trial"], losses: list[np.ndarray]) -> list[np.ndarray]:
    """The place of each column's first lowest loss, with some regard for the other columns'.

    One more place follows, for a column with no trial of its own.
    """
    # Targets are about 1 in size, so the offset drowns errors that are only rounding.
    relative = [(own + 1e-20) / (np.nanmean(own) + 1e-20) for own in losses]
    borrowed = BORROWED_CELLS * np.mean(relative, axis=0)
    blended = [len(t.rows) * own + borrowed for t, own in zip(trials, relative, strict=True)]
    return [np.argwhere(own <= np.nanmin(own) * (1 + TIE))[0] for own in [*blended, borrowed]]


def _samples(pool: DonorPool) -> dict[int, Sample]:
    """By feature. In a very wide table, only some features are drawn."""
    sources, rows = pool.scaling.sources, len(pool.cells)
    size = int(np.clip(HIDDEN_CELLS // len(sources), *HIDDEN_IN_A_COLUMN))
    # Rows and columns are drawn by their ranks, which neither units nor the table's order change.
    ranks = np.empty((rows, len(sources)), np.float32)
    for feature, column in enumerate(sources):
        ranks[:, feature] = np.unique(pool.cells[:, column], return_inverse=True)[1]
    keys = np.empty(rows, np.uint64)
    hash_rows(ranks, np.arange(len(sources)), keys)
    column_keys = [scramble(keys ^ own.astype(np.uint64)).sum() for own in ranks.T]
    content = (keys >> np.uint64(11)).astype(np.float64)[:, None]
    samples = {}
    for feature in np.sort(np.argsort(column_keys)[: HIDDEN_CELLS // size]).tolist():
        known = 1.0 - np.isnan(pool.cells[:, sources[feature]])
        training = Training(content, ranks[:, feature].astype(float), known, np.arange(rows), 0)
        samples[feature] = training.sample(size)
    return samples


def _trials(pool: DonorPool, samples: dict[int, Sample], max_k: int) -> list["_Trial"]:
    sizes = [len(rows) for rows, _ in samples.values()]
    features = np.repeat(list(samples), sizes)
    rows = np.concatenate([rows for rows, _ in samples.values()])
    step = max(1, BATCH_CELLS // max(pool.points.shape[1], max_k))
    pieces = []
    for at in (slice(start, start + step) for start in range(0, len(rows), step)):
        points = _hidden(pool, rows[at], features[at])
        pieces.append((*pool.search(points, max_k, features[at]), *_drafts(pool, points)))
    parts = (
        np.split(np.concatenate(own), np.cumsum(sizes)[:-1]) for own in zip(*pieces, strict=True)
    )
    return [
        _Trial(pool, feature, *samples[feature], (distances, uniques), completed, leverage)
        for feature, distances, uniques, completed, leverage in zip(samples, *parts, strict=True)
    ]


def _drafts(pool: DonorPool, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points' drafted terms, and their leverage on the guide."""
    if not pool.gaussian:
        return np.empty((len(points), 0)), np.zeros(len(points))
    completed = pool.gaussian.conditional_mean(points)
    return completed, np.sum(pool.gaussian.times_precision(completed) * completed, axis=1) / len(
        pool.points
    )


def _hidden(pool: DonorPool, rows: np.ndarray, features: np.ndarray | int) -> np.ndarray:
    """The points of these rows, each without its feature."""
    points = pool.points[pool.unique_of[rows]]
    points[np.arange(len(rows)), features] = np.nan
    return points


@dataclass
class _Trial:
    """Some rows with one feature hidden, each to be restored from the other rows."""

    pool: DonorPool
    feature: int
    rows: np.ndarray
    importance: np.ndarray
    found: Found
    completed: np.ndarray
    leverage: np.ndarray

    def grids(self, settings: Settings) -> list[ScoreGrid]:
        """The plain votes' scores, and the guided votes' if the column can have them."""
        column_donors = ColumnDonors(self.pool, self.feature)
        problem = Problem(self.pool.schema, column_donors.training, column_donors.decision)
        scorer = LooScorer(problem, settings, self.rows, self.importance)
        return [
            scorer.grid(self._sweep(column_donors, *search))
            for search in self._searches(column_donors)
        ]

    def blends(self, plain: Vote, guided: Vote) -> np.ndarray:
        """The squared error for each share of the guided vote."""
        column_donors = ColumnDonors(self.pool, self.feature)
        searches, losses = list(self._searches(column_donors)), np.zeros(len(SHARES))
        for cells in column_donors.pieces(len(self.rows)):
            first, second = (
                column_donors.predict_raw(finder, queries[cells], vote, self.rows[cells]).outputs
                for (finder, queries), vote in zip(searches, (plain, guided), strict=True)
            )
            truth = column_donors.training.targets[self.rows[cells], None]
            if column_donors.decision:
                truth = truth == column_donors.decision.classes
            residuals = first + SHARES[:, None, None] * (second - first) - truth
            losses += np.nansum(residuals**2, axis=2) @ self.importance[cells]
        return losses * (1 + WORTH_A_SEARCH * (SHARES > 0))

    def _searches(self, column_donors: ColumnDonors) -> Iterator[tuple[Finder, np.ndarray]]:
        cells, gaussian = np.arange(len(self.rows)), self.pool.gaussian
        points = _hidden(self.pool, self.rows, self.feature)
        yield column_donors.finder(points, cells, self.found), cells
        if gaussian and self.feature in gaussian.feature:
            guided_metric, completed = gaussian.guided_metric(self.feature), self.completed
            # The guide has seen these cells. Their rows' leverage takes that out of its guesses.
            truth = self.pool.completed[np.ix_(self.pool.unique_of[self.rows], guided_metric.own)]
            residuals = (completed @ guided_metric.slopes - truth) / (
                1 - self.leverage.clip(max=0.9)[:, None]
            )
            yield (
                column_donors.guided_finder(guided_metric),
                guided_metric.queries(completed, cells, truth + residuals),
            )

    def _sweep(self, column_donors: ColumnDonors, finder: Finder, queries: np.ndarray) -> Sweep:
        def sweep(k: int, visit: Callable[[RankedNeighbors], np.ndarray]) -> list[np.ndarray]:
            def visit_answered(ranked: RankedNeighbors) -> np.ndarray:
                answered = ranked.ranks["rows"][:, 0] > 0
                return visit(ranked if answered.all() else ranked.only(answered))

            uniques, n_jobs = column_donors.uniques, self.pool.n_jobs
            return map_neighbors(visit_answered, finder, uniques, queries, k, self.rows, n_jobs)

        return sweep
