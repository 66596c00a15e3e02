"""Learns how much each feature should weigh in the distance."""

import numpy as np

from nearkin.kernels.relevance import (
    NEIGHBOURS,
    Descent,
    Lessons,
    descend,
    lay_out_gaps,
    lay_out_targets,
)
from nearkin.learn.study import Study
from nearkin.model.ballots import Ballots
from nearkin.model.kriging import metric_of, nearest_sites, site_masses
from nearkin.search.searcher import Searcher

ROUNDS = 3  # each finds the neighbours anew, under the weights so far
ROUND_QUERIES = 1000
ROUND_GAPS = 200_000  # queries × features; wide tables get fewer queries
STEPS, BATCH, RATE = 24, 256, 0.3
PENALTY = 4.0
# A feature is dropped below these shares of a typical one's strength. Gradients are too noisy to
# take many idle features all the way to zero, and together they would blur every distance.
NEGLIGIBLE, WEAK = 0.01, 0.4
CROWD = 6  # fewer weak features do no harm, and may matter in combination
FIRST_CONTRAST = 2.5  # between the nearest and the farthest neighbour's log vote


def learn_weights(
    study: Study,
    points: np.ndarray,
    queries: np.ndarray,
    start: np.ndarray,
    squared: bool,
    is_code: np.ndarray | None = None,
    idle: np.ndarray | bool = False,
    columns: np.ndarray | None = None,
) -> np.ndarray:
    """A weight for each feature of `points`, the study's sites, and `queries`, its rows.

    Under the weights, a vote by softmax(-distance) predicts the left-out rows well. Distance is
    Euclidean if `squared`, else Manhattan. Codes are only equal or not. An `idle` feature shows
    no sign of mattering by itself, and is dropped unless it earns a fair weight. Features that
    share a number in `columns`, as a category's levels do, are judged together.
    """
    is_code = np.zeros(len(start), np.int64) if is_code is None else is_code.astype(np.int64)
    columns = np.arange(len(start)) if columns is None else columns
    count = min(len(queries), ROUND_QUERIES, max(BATCH, ROUND_GAPS // len(start)))
    weights, spreads = start.copy(), np.where(is_code, 1, points.std(axis=0))
    for turn in range(ROUNDS):
        which = np.arange(turn * count, (turn + 1) * count) % len(queries)
        live = np.flatnonzero(weights)
        parts = points.take(live, axis=1), queries[which].take(live, axis=1)
        lessons, contrast = _lessons(study, *parts, which, weights[live], squared, is_code[live])
        logs = np.log(weights[live] * (1 if turn else FIRST_CONTRAST / max(contrast, 1e-3)))
        penalty = PENALTY / min(len(queries), ROUNDS * count)
        descend(lessons, Descent.starting_at(logs), STEPS, min(BATCH, count), RATE, penalty)
        weights[live] = np.exp(logs)
        strengths = weights * spreads
        typical = strengths @ strengths / (strengths.sum() or 1)
        weak = idle & (np.sqrt(np.bincount(columns, strengths**2))[columns] < WEAK * typical)
        if len(np.unique(columns[weak])) >= CROWD:
            weights[weak] = 0
    return weights * (strengths >= NEGLIGIBLE * typical)


def _lessons(
    study: Study,
    points: np.ndarray,
    queries: np.ndarray,
    which: np.ndarray,
    weights: np.ndarray,
    squared: bool,
    is_code: np.ndarray,
) -> tuple[Lessons, float]:
    """The queries' neighbours, and the mean range of their distances."""
    gaps = np.empty((*queries.shape, NEIGHBOURS), np.float32)
    masses = np.empty((len(queries), NEIGHBOURS), np.float32)
    own = study.targets(study.rows[which])
    misses = np.zeros((*own.shape, NEIGHBOURS), np.float32)

    def visit(ballots: Ballots) -> float:
        lay_out_gaps(
            points, queries, nearest_sites(ballots), ballots.queries, is_code, squared, gaps
        )
        lay_out_targets(
            ballots.ranks,
            ballots.entries,
            ballots.queries,
            study.code,
            study.prior @ study.code,
            misses,
        )
        own_masses = site_masses(ballots)  # only their ratios count, and float32 must hold them
        masses[ballots.queries] = own_masses / own_masses.max(axis=1, keepdims=True)
        ranks = ballots.ranks[:, :-1]
        farthest = ranks["distance"].max(axis=1, where=ranks["rows"] > 0, initial=0)
        return float(np.sum(farthest - ranks["distance"][:, 0]))

    factors = np.where(is_code, 1, weights).astype(np.float32)
    searcher = Searcher(
        points * factors, metric_of(squared), None, weights * is_code, n_jobs=study.n_jobs
    )
    contrast = sum(study.ask(visit, searcher, queries * factors, NEIGHBOURS, which)) / len(queries)
    misses -= own[:, :, None].astype(np.float32)
    return Lessons(gaps, misses, masses, study.importance[which], squared), contrast
