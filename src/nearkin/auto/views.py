"""Fits one view: its features' weights, and how closely its kriging follows the rows."""

from dataclasses import dataclass, replace

import numpy as np

from nearkin.auto.calibration_fit import uncalibrated
from nearkin.auto.curves import MIN_TYPICAL_DISTANCE, Curves, Knots
from nearkin.auto.features import Axes, ViewFeatures
from nearkin.auto.kriging import MAX_NEIGHBOURS, View, mean_rank_distance
from nearkin.auto.linear_view import LinearView
from nearkin.metric_learning.nca import learn_weights
from nearkin.metric_learning.sample import POOL_ROWS, LooSample
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.ranking import RankedNeighbors

LINEAR_SHARE = 1 / 6  # of the rows, at most, are the neighbours in a linear view
SIGNALS = (0.1, 0.5, 3, 20, 200)
LINEAR_SIGNALS = (1, 10)
PROBES = 64  # queries that measure the typical distance


@dataclass(frozen=True)
class FittedView:
    view: View
    raw: RawPrediction  # for the sample's queries, each left out
    error: float
    column_shares: np.ndarray
    index: EmbeddedIndex | None  # a large one is not kept, so that one is in memory at a time


def fit_view(
    sample: LooSample, whole: LooSample, features: ViewFeatures, k: int, salt: int
) -> FittedView:
    """Learn the weights on the sample, and tune on the whole table."""
    curves, smooth = features.curves(), features.smooth
    points = curves(sample.unique_cells, sample.n_jobs)
    queries = curves(sample.query_cells) - features.loo_correction
    weights = learn_weights(
        sample,
        points,
        queries,
        features.start,
        smooth,
        idle=features.idle,
        columns=features.columns,
    )
    column_shares = features.column_shares(weights * points.std(axis=0))

    curves = replace(features.weighted_curves(weights), salt=salt)
    queries = curves(whole.query_cells)
    queries[:, :-1] -= (features.loo_correction[: len(queries)] * weights)[:, weights > 0]
    view = View(curves, smooth, min(k, len(whole.uniques)), 1.0, 1.0)
    return _tuned(whole, view, queries, SIGNALS, column_shares)


def fit_linear_view(whole: LooSample, knots: Knots, axes: Axes, salt: int) -> FittedView:
    """The view whose only coordinates are these axes."""
    curves = replace(Curves.of(knots, axes.blocks), salt=salt)
    count = len(whole.uniques)
    k = int(np.clip(LINEAR_SHARE * count, min(8, count), MAX_NEIGHBOURS))
    view = LinearView(curves, True, k, 1.0, 1.0)
    return _tuned(whole, view, curves(whole.query_cells), LINEAR_SIGNALS, axes.column_shares)


def _tuned(
    sample: LooSample,
    view: View,
    queries: np.ndarray,
    signals: tuple[float, ...],
    column_shares: np.ndarray,
) -> FittedView:
    index = view.index(sample.training, sample.uniques, SearchOptions(n_jobs=sample.n_jobs))
    searcher, uniques = index.searcher, sample.uniques
    probes = sample.map_left_out(
        mean_rank_distance, searcher, queries[:PROBES], view.k, slice(PROBES)
    )
    typical_distance = max(float(np.concatenate(probes).mean()), MIN_TYPICAL_DISTANCE)
    view = replace(view, typical_distance=typical_distance)

    def visit(ranked: RankedNeighbors) -> list[tuple[np.ndarray, RawPrediction]]:
        choices = view.weights(
            searcher.points, queries, ranked, view.kriging(sample.mean_weight), signals
        )
        return [(ranked.queries, view.tally(ranked, weights, uniques)) for weights in choices]

    blocks = sample.map_left_out(visit, searcher, queries, view.k, slice(None))
    raws = [
        RawPrediction.assemble(list(parts), len(queries), uniques.n_outputs)
        for parts in zip(*blocks, strict=True)
    ]
    clipped = uncalibrated(sample).clipped
    errors = [sample.error(clipped(raw.outputs)) for raw in raws]
    best = int(np.argmin(errors))
    kept = index if len(uniques) <= POOL_ROWS else None
    return FittedView(
        replace(view, signal=signals[best]), raws[best], errors[best], column_shares, kept
    )
