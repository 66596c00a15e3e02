"""Fits an imputation: the scales, the centres, and each column's vote, by hiding known cells."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearkin.kernels.ballots import TIE
from nearkin.kernels.hashing import hash_rows
from nearkin.learn.grid import FIRST_REACH, THIN_GRID, Grid, Scorer
from nearkin.learn.problem import Problem
from nearkin.learn.settings import Settings
from nearkin.model.ballots import Ballots, map_ballots
from nearkin.model.imputation import Found, Imputation, Lenders, Pool
from nearkin.model.training import Training
from nearkin.model.vote import Vote
from nearkin.schema.scaling import CODE, NUMBER, Scaling, measure
from nearkin.schema.schema import Schema

HIDDEN_CELLS = 10_000
HIDDEN_IN_A_COLUMN = 10, 1_000  # at least and at most
BORROWED_CELLS = 200  # the other columns' scores count as this many of a column's own


def fit_imputation(schema: Schema, cells: np.ndarray, settings: Settings) -> Imputation:
    scaling, centres = _measure(schema, cells, settings.scale)
    pool = Pool(schema, cells, scaling, settings.engine.n_jobs)
    ks = np.minimum(settings.ks or THIN_GRID[THIN_GRID <= FIRST_REACH], len(cells))
    settings = replace(settings, ks=np.unique(ks).tolist())
    if settings.leaves_a_choice and len(scaling.used) > 1:
        return Imputation(pool, _choose_votes(pool, settings, int(ks[-1])), centres)
    return Imputation(
        pool, [Vote(int(ks[0]), *settings.weightings[0])] * len(scaling.used), centres
    )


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
    return Scaling._of(list(features), np.ones(len(features))), centres


def _choose_votes(pool: Pool, settings: Settings, reach: int) -> list[Vote]:
    samples = _samples(pool)
    hidden = _search_hidden(pool, [rows for rows, _ in samples], reach)
    grids = [
        _score(Lenders(pool, feature), settings, *samples[feature], *hidden[feature])
        for feature in range(len(samples))
    ]
    # A few hundred cells tell good votes apart only roughly, and columns tend to agree.
    # Targets are about 1 in size, so the offset drowns errors that are only rounding.
    relative = [(grid.scores + 1e-20) / (np.nanmean(grid.scores) + 1e-20) for grid in grids]
    borrowed = BORROWED_CELLS * np.mean(relative, axis=0)
    votes = []
    for (rows, _), own in zip(samples, relative, strict=True):
        scores = len(rows) * own + borrowed
        at, weighting = np.argwhere(np.nanmin(scores) * (1 + TIE) >= scores.T)[0]
        votes.append(Vote(int(grids[0].ks[at]), *settings.weightings[weighting]))
    return votes


def _samples(pool: Pool) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each feature, the rows in which to hide it, and the share of the whole that each is."""
    sources, rows = pool.scaling.sources, len(pool.cells)
    size = int(np.clip(HIDDEN_CELLS // len(sources), *HIDDEN_IN_A_COLUMN))
    # Rows are drawn by their ranks, which neither units nor the order of the table change.
    ranks = np.empty((rows, len(sources)), np.float32)
    for feature, column in enumerate(sources):
        ranks[:, feature] = np.unique(pool.cells[:, column], return_inverse=True)[1]
    keys = np.empty(rows, np.uint64)
    hash_rows(ranks, np.arange(len(sources)), keys)
    content = (keys >> np.uint64(11)).astype(np.float64)[:, None]
    return [
        Training(content, own.astype(float), 1.0 - np.isnan(values), np.arange(rows), 0).sample(
            size
        )
        for own, values in zip(ranks.T, (pool.cells[:, j] for j in sources), strict=True)
    ]


def _search_hidden(
    pool: Pool, samples: list[np.ndarray], reach: int
) -> list[tuple[np.ndarray, Found]]:
    """For each feature, its sample's points with that feature hidden, and their donors."""
    sizes = [len(rows) for rows in samples]
    hidden = np.repeat(np.arange(len(samples)), sizes)
    points = pool.points[pool.site_of[np.concatenate(samples)]]
    points[np.arange(len(points)), hidden] = np.nan
    pieces = []
    for batch in pool.batches(points, reach):
        rows, features = np.nonzero(np.isnan(points[batch]))
        wanted = features == hidden[batch][rows]
        pieces.append([part[wanted] for part in pool.search(points[batch], reach)])
    whole = points, *map(np.concatenate, zip(*pieces, strict=True))
    by_feature = zip(*(np.split(part, np.cumsum(sizes)[:-1]) for part in whole), strict=True)
    return [(own, (distances, sites)) for own, distances, sites in by_feature]


def _score(
    lenders: Lenders,
    settings: Settings,
    rows: np.ndarray,
    importance: np.ndarray,
    points: np.ndarray,
    found: Found,
) -> Grid:
    pool, cells = lenders.pool, np.arange(len(rows))
    finder = lenders.finder(points, cells, found)
    problem = Problem(pool.schema, lenders.training, lenders.decision)

    def sweep(k: int, visit: Callable[[Ballots], np.ndarray]) -> list[np.ndarray]:
        def visit_answered(ballots: Ballots) -> np.ndarray:
            return visit(ballots.only(ballots.ranks["rows"][:, 0] > 0))

        return map_ballots(visit_answered, finder, lenders.sites, cells, k, rows, pool.n_jobs)

    return Scorer(problem, settings, rows, importance).grid(sweep)
