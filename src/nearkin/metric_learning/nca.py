"""Learns each feature's weight in the distance, by neighbourhood components analysis (NCA).

After Goldberger, Roweis, Hinton and Salakhutdinov (2004), with a diagonal metric and squared error.
"""

import numpy as np

from nearkin.kernels.learn.nca import (
    NEIGHBOURS,
    AdamState,
    NcaBatch,
    descend,
    lay_out_gaps,
    lay_out_targets,
)
from nearkin.metric_learning.sample import LooSample
from nearkin.neighbors.ranking import RankedNeighbors, nearest_uniques, rank_totals
from nearkin.search.searcher import Searcher

ROUNDS = 3  # each finds the neighbours anew, under the weights so far
ROUND_QUERIES = 1000
ROUND_GAPS = 200_000  # queries × features; wide tables get fewer queries
STEPS, BATCH, RATE = 24, 256, 0.3
PENALTY = 4.0
# A feature is dropped below these shares of a typical one's strength. Gradients are too noisy to
# take many idle features all the way to zero, and together they would blur every distance.
NEGLIGIBLE, WEAK = 0.01, 0.4
MIN_DROPPED = 6  # fewer weak features do no harm, and may matter in combination
FIRST_CONTRAST = 2.5  # between the nearest and the farthest neighbour's log vote


def learn_weights(
    sample: LooSample,
    points: np.ndarray,
    queries: np.ndarray,
    start: np.ndarray,
    squared: bool,
    is_code: np.ndarray | None = None,
    idle: np.ndarray | bool = False,
    columns: np.ndarray | None = None,
) -> np.ndarray:
    """A weight for each feature. `points` are the sample's unique rows, and `queries` its queries.

    Under the weights, a vote by softmax(-distance) predicts the left-out rows well. Distance is
    Euclidean if `squared`, else Manhattan. Codes are only equal or not. An `idle` feature shows
    no sign of mattering by itself, and is dropped unless it earns a fair weight. Features that
    share a number in `columns`, as a category's levels do, are judged together.
    """
    is_code = np.zeros(len(start), np.int64) if is_code is None else is_code.astype(np.int64)
    columns = np.arange(len(start)) if columns is None else columns
    taught_by = np.arange(len(queries) - sample.half, len(queries))
    wanted = max(ROUND_QUERIES, len(taught_by) // ROUNDS)
    count = min(len(taught_by), wanted, max(BATCH, ROUND_GAPS // len(start)))
    batch = min(count, max(BATCH, count // 4))
    weights, spreads = start.copy(), np.where(is_code, 1, points.std(axis=0))
    for turn in range(ROUNDS):
        which = taught_by[np.arange(turn * count, (turn + 1) * count) % len(taught_by)]
        live = np.flatnonzero(weights)
        parts = points.take(live, axis=1), queries[which].take(live, axis=1)
        nca_batch, contrast = _nca_batch(
            sample, *parts, which, weights[live], squared, is_code[live]
        )
        logs = np.log(weights[live] * (1 if turn else FIRST_CONTRAST / max(contrast, 1e-3)))
        penalty = PENALTY / min(len(taught_by), ROUNDS * count)
        descend(nca_batch, AdamState.starting_at(logs), STEPS, batch, RATE, penalty)
        weights[live] = np.exp(logs)
        strengths = weights * spreads
        typical = strengths @ strengths / (strengths.sum() or 1)
        weak = idle & (np.sqrt(np.bincount(columns, strengths**2))[columns] < WEAK * typical)
        if len(np.unique(columns[weak])) >= MIN_DROPPED:
            weights[weak] = 0
    return weights * (strengths >= NEGLIGIBLE * typical)


def _nca_batch(
    sample: LooSample,
    points: np.ndarray,
    queries: np.ndarray,
    which: np.ndarray,
    weights: np.ndarray,
    squared: bool,
    is_code: np.ndarray,
) -> tuple[NcaBatch, float]:
    """The queries' neighbours, and the mean range of their distances."""
    gaps = np.empty((*queries.shape, NEIGHBOURS), np.float32)
    row_weights = np.empty((len(queries), NEIGHBOURS), np.float32)
    own = sample.targets(sample.rows[which])
    residuals = np.zeros((*own.shape, NEIGHBOURS), np.float32)

    def visit(ranked: RankedNeighbors) -> float:
        lay_out_gaps(
            points, queries, nearest_uniques(ranked), ranked.queries, is_code, squared, gaps
        )
        lay_out_targets(
            ranked.ranks,
            ranked.entries,
            ranked.queries,
            sample.target_coding,
            sample.prior @ sample.target_coding,
            residuals,
        )
        totals = rank_totals(ranked)  # only their ratios count, and float32 must hold them
        row_weights[ranked.queries] = totals / totals.max(axis=1, keepdims=True)
        ranks = ranked.ranks[:, :-1]
        farthest = ranks["distance"].max(axis=1, where=ranks["rows"] > 0, initial=0)
        return float(np.sum(farthest - ranks["distance"][:, 0]))

    factors = np.where(is_code, 1, weights).astype(np.float32)
    searcher = Searcher(
        points * factors,
        "euclidean" if squared else "manhattan",
        None,
        weights * is_code,
        n_jobs=sample.n_jobs,
    )
    contrast = sum(
        sample.map_left_out(visit, searcher, queries * factors, NEIGHBOURS, which)
    ) / len(queries)
    residuals -= own[:, :, None].astype(np.float32)
    return NcaBatch(gaps, residuals, row_weights, sample.importance[which], squared), contrast
