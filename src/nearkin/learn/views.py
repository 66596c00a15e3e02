"""Fits one view: its features' weights, and how closely its kriging follows the rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.learn.features import Features
from nearkin.learn.relevance import learn_weights
from nearkin.learn.study import Study
from nearkin.model.ballots import Ballots
from nearkin.model.blend import count
from nearkin.model.kriging import View, mean_distance, metric_of, site_masses
from nearkin.model.poll import Poll
from nearkin.model.space import Engine, Space
from nearkin.schema.curves import LOT_SIZE

K = 48
SIGNALS = (0.1, 0.5, 3, 20, 200)
PROBES = 64


class Fitted(NamedTuple):
    view: View
    poll: Poll  # of the study's rows, left out
    error: float
    column_shares: np.ndarray
    space: Space | None


def fit_view(study: Study, whole: Study, features: Features, salt: int, keep_space: bool) -> Fitted:
    """Learn the weights on the study's sample, and tune on the whole table."""
    curves, smooth = features.curves(), features.smooth
    points = curves(study.site_cells, study.n_jobs)
    queries = curves(study.query_cells) - features.drift
    weights = learn_weights(
        study, points, queries, features.start, smooth, idle=features.idle, columns=features.columns
    )
    column_shares = features.column_shares(weights * points.std(axis=0))

    curves = replace(features.weighted_curves(weights), salt=salt)
    queries = curves(whole.query_cells)
    queries[:, :-1] -= (features.drift[: len(queries)] * weights)[:, weights > 0]
    engine = Engine(n_jobs=whole.n_jobs)
    space = Space(whole.training, curves, metric_of(smooth), None, engine, whole.sites)
    untuned = View(curves, smooth, min(K, len(whole.sites)), 1.0, 1.0)
    return Fitted(
        *_tune(whole, untuned, space, queries), column_shares, space if keep_space else None
    )


def _tune(study: Study, view: View, space: Space, queries: np.ndarray) -> tuple[View, Poll, float]:
    searcher, sites = space.searcher, study.sites
    probes = study.ask(mean_distance, searcher, queries[:PROBES], view.k, slice(PROBES))
    view = replace(view, typical_distance=max(float(np.concatenate(probes).mean()), 100 * LOT_SIZE))

    def visit(ballots: Ballots) -> list[tuple[np.ndarray, Poll]]:
        masses = site_masses(ballots) / study.unit_mass
        choices = view.weights(searcher.points, queries, ballots, masses, SIGNALS)
        return [count(ballots, weights, sites) for weights in choices]

    blocks = study.ask(visit, searcher, queries, view.k, slice(None))
    polls = [
        Poll.assemble(list(parts), len(queries), sites.slots) for parts in zip(*blocks, strict=True)
    ]
    errors = [study.error(study.uncalibrated.clipped(poll.outputs)) for poll in polls]
    best = int(np.argmin(errors))
    return replace(view, signal=SIGNALS[best]), polls[best], errors[best]
