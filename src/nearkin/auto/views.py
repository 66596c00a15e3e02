"""Fits one view: its features' weights, and how closely its kriging follows the rows."""

from dataclasses import dataclass, replace

import numpy as np

from nearkin.auto.calibrate import uncalibrated
from nearkin.auto.curves import JITTER_SIZE
from nearkin.auto.features import ViewFeatures
from nearkin.auto.kriging import View, mean_rank_distance
from nearkin.auto.predictor import count
from nearkin.metric_learning.nca import learn_weights
from nearkin.metric_learning.sample import LooSample
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.ranking import RankedNeighbors, rank_totals

K = 48
SIGNALS = (0.1, 0.5, 3, 20, 200)
PROBES = 64


@dataclass(frozen=True)
class FittedView:
    view: View
    raw: RawPrediction  # of the study's rows, left out
    error: float
    column_shares: np.ndarray
    index: EmbeddedIndex | None


def fit_view(
    sample: LooSample, whole: LooSample, features: ViewFeatures, salt: int, keep_index: bool
) -> FittedView:
    """Learn the weights on the study's sample, and tune on the whole table."""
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
    search_options = SearchOptions(n_jobs=whole.n_jobs)
    untuned = View(curves, smooth, min(K, len(whole.uniques)), 1.0, 1.0)
    index = EmbeddedIndex(
        whole.training, curves, untuned.metric, None, search_options, whole.uniques
    )
    return FittedView(
        *_tune(whole, untuned, index, queries), column_shares, index if keep_index else None
    )


def _tune(
    sample: LooSample, view: View, index: EmbeddedIndex, queries: np.ndarray
) -> tuple[View, RawPrediction, float]:
    searcher, uniques = index.searcher, sample.uniques
    probes = sample.ask(mean_rank_distance, searcher, queries[:PROBES], view.k, slice(PROBES))
    view = replace(
        view, typical_distance=max(float(np.concatenate(probes).mean()), 100 * JITTER_SIZE)
    )

    def visit(ranked: RankedNeighbors) -> list[tuple[np.ndarray, RawPrediction]]:
        masses = rank_totals(ranked) / sample.unit_mass
        choices = view.weights(searcher.points, queries, ranked, masses, SIGNALS)
        return [count(ranked, weights, uniques) for weights in choices]

    blocks = sample.ask(visit, searcher, queries, view.k, slice(None))
    raws = [
        RawPrediction.assemble(list(parts), len(queries), uniques.n_outputs)
        for parts in zip(*blocks, strict=True)
    ]
    clipped = uncalibrated(sample).clipped
    errors = [sample.error(clipped(raw.outputs)) for raw in raws]
    best = int(np.argmin(errors))
    return replace(view, signal=SIGNALS[best]), raws[best], errors[best]
