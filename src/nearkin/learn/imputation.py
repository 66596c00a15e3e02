"""Fits an imputation: the scales, the centres, and each column's vote, by hiding known cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from nearkin.kernels.ballots import TIE
from nearkin.kernels.hashing import hash_rows
from nearkin.learn.grid import FIRST_REACH, THIN_GRID, Grid, Scorer, Sweep
from nearkin.learn.guide import fit_guide
from nearkin.learn.problem import Problem
from nearkin.learn.settings import Settings
from nearkin.model.ballots import Ballots, Finder, map_ballots
from nearkin.model.imputation import Found, Imputation, Lenders, Pool, Recipe
from nearkin.model.training import Training
from nearkin.model.vote import Vote
from nearkin.schema.scaling import CODE, NUMBER, Scaling, measure
from nearkin.schema.schema import Schema

HIDDEN_CELLS = 10_000
HIDDEN_IN_A_COLUMN = 10, 1_000  # at least and at most
# A few hundred cells tell recipes apart only roughly, and columns tend to agree. So all the
# columns' losses count as this many more of a column's own cells.
BORROWED_CELLS = 200
SHARES = np.linspace(0, 1, 6)
WORTH_A_SEARCH = 0.015  # the least relative gain for which the guided vote joins in
MOST_GUIDED_LEVELS = 64


def fit_imputation(
    schema: Schema, cells: np.ndarray, settings: Settings, guided: bool
) -> Imputation:
    scaling, centres = _measure(schema, cells, settings.scale)
    pool = Pool(schema, cells, scaling, settings.engine.n_jobs)
    ks = np.minimum(settings.ks or THIN_GRID[THIN_GRID <= FIRST_REACH], len(cells))
    settings = replace(settings, ks=np.unique(ks).tolist())
    if len(scaling.used) < 2 or not (settings.leaves_a_choice or guided):
        vote = Vote(int(ks[0]), *settings.weightings[0])
        return Imputation(pool, [Recipe(vote, vote)] * len(scaling.used), centres)
    if guided:
        pool.guide = fit_guide(pool.points, schema.is_category[scaling.sources])
    return Imputation(pool, _choose_recipes(pool, settings, int(ks[-1])), centres)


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


def _choose_recipes(pool: Pool, settings: Settings, reach: int) -> list[Recipe]:
    samples = _samples(pool)
    hidden = _search_hidden(pool, [rows for rows, _ in samples], reach)
    trials = [_Trial(pool, j, *samples[j], *hidden[j]) for j in range(len(samples))]
    grids = [trial.grids(settings) for trial in trials]
    plain = _choose_votes(trials, [own[0] for own in grids], settings)
    recipes = [Recipe(vote, vote) for vote in plain]
    if able := [j for j, own in enumerate(grids) if len(own) > 1]:
        trials = [trials[j] for j in able]
        guided = _choose_votes(trials, [grids[j][1] for j in able], settings)
        losses = [t.blends(plain[t.feature], vote) for t, vote in zip(trials, guided, strict=True)]
        for j, vote, (share,) in zip(able, guided, _choose(trials, losses), strict=True):
            recipes[j] = Recipe(plain[j], vote, float(SHARES[share]))
    return recipes


def _choose_votes(trials: list["_Trial"], grids: list[Grid], settings: Settings) -> list[Vote]:
    best = _choose(trials, [grid.scores.T for grid in grids])
    return [Vote(int(grids[0].ks[at]), *settings.weightings[weighting]) for at, weighting in best]


def _choose(trials: list["_Trial"], losses: list[np.ndarray]) -> list[np.ndarray]:
    """The place of each column's first lowest loss, with some regard for the other columns'."""
    # Targets are about 1 in size, so the offset drowns errors that are only rounding.
    relative = [(own + 1e-20) / (np.nanmean(own) + 1e-20) for own in losses]
    borrowed = BORROWED_CELLS * np.mean(relative, axis=0)
    blended = (len(t.rows) * own + borrowed for t, own in zip(trials, relative, strict=True))
    return [np.argwhere(own <= np.nanmin(own) * (1 + TIE))[0] for own in blended]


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


@dataclass
class _Trial:
    """Some rows with one feature hidden, each to be restored from the other rows."""

    pool: Pool
    feature: int
    rows: np.ndarray
    importance: np.ndarray
    points: np.ndarray
    found: Found

    def grids(self, settings: Settings) -> list[Grid]:
        """The plain votes' scores, and the guided votes' if the column can have them."""
        lenders = Lenders(self.pool, self.feature)
        problem = Problem(self.pool.schema, lenders.training, lenders.decision)
        scorer = Scorer(problem, settings, self.rows, self.importance)
        return [scorer.grid(self._sweep(lenders, *search)) for search in self._searches(lenders)]

    def blends(self, plain: Vote, guided: Vote) -> np.ndarray:
        """The squared error for each share of the guided vote."""
        lenders = Lenders(self.pool, self.feature)
        first, second = (
            lenders.poll(*search, vote, self.rows).outputs
            for search, vote in zip(self._searches(lenders), (plain, guided), strict=True)
        )
        truth = lenders.training.targets[self.rows, None]
        if lenders.decision:
            truth = truth == lenders.decision.classes
        misses = first + SHARES[:, None, None] * (second - first) - truth
        return np.nansum(misses**2, axis=2) @ self.importance * (1 + WORTH_A_SEARCH * (SHARES > 0))

    def _searches(self, lenders: Lenders) -> Iterator[tuple[Finder, np.ndarray]]:
        cells, guide = np.arange(len(self.rows)), self.pool.guide
        yield lenders.finder(self.points, cells, self.found), cells
        if guide and self.feature in guide.feature and lenders.sites.slots <= MOST_GUIDED_LEVELS:
            lens, drafted = guide.lens(self.feature), guide.draft(self.points)
            # The guide has seen these cells. Their rows' leverage takes that out of its guesses.
            leverage = np.sum(drafted @ guide.precision * drafted, axis=1) / len(self.pool.points)
            truth = self.pool.drafted[np.ix_(self.pool.site_of[self.rows], lens.own)]
            misses = (drafted @ lens.slopes - truth) / (1 - leverage.clip(max=0.9)[:, None])
            yield lenders.guided_finder(lens), lens.queries(drafted, cells, truth + misses)

    def _sweep(self, lenders: Lenders, finder: Finder, queries: np.ndarray) -> Sweep:
        def sweep(k: int, visit: Callable[[Ballots], np.ndarray]) -> list[np.ndarray]:
            def visit_answered(ballots: Ballots) -> np.ndarray:
                answered = ballots.ranks["rows"][:, 0] > 0
                return visit(ballots if answered.all() else ballots.only(answered))

            sites, n_jobs = lenders.sites, self.pool.n_jobs
            return map_ballots(visit_answered, finder, sites, queries, k, self.rows, n_jobs)

        return sweep
