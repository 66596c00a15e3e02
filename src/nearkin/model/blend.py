"""The Auto predictor: the calibrated mean of a few views."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nearkin.model.ballots import Ballots, Result, map_ballots
from nearkin.model.calibration import Calibration
from nearkin.model.isolation import isolated
from nearkin.model.kriging import View, site_masses
from nearkin.model.poll import Poll, Shares
from nearkin.model.sites import Sites
from nearkin.model.space import Engine, Space
from nearkin.model.training import Training
from nearkin.schema.schema import Schema
from nearkin.storage.records import Floats, finite, require

OVERSHOOT_REACH = 4  # a column's width outside its range counts as this many typical distances
TWIN_GAIN = 10  # kriging gives a row about a tenth of the weight that it would have alone


@dataclass(frozen=True)
class Blend:
    views: list[View]  # a last one of signal 0 is not kriged, and finds isolated classes
    calibration: Calibration
    unit_mass: float  # the mean weight of a row
    twin_share: float  # of the prediction that an exact twin of the query should decide
    column_shares: Floats

    def check(self, schema: Schema, training: Training) -> None:
        width = len(schema.columns)
        require(self.views and all(len(v.curves.knots) == width for v in self.views), "views")
        require(self.column_shares.shape == (width,) and finite(self.column_shares), "importances")
        require(len(self.calibration.prior) == training.slots, "prior")
        require((self.calibration.bounds is None) == bool(training.classes), "calibration")
        require(0 < self.unit_mass < np.inf and 0 <= self.twin_share < 1, "masses")
        require(self.kriged and all(view.signal for view in self.kriged), "views")
        require(self.views[-1].signal or training.classes > 1, "views")

    @property
    def kriged(self) -> list[View]:
        return self.views if self.views[-1].signal else self.views[:-1]

    def spaces(self, schema: Schema, training: Training, engine: Engine) -> list[Space]:
        sites = Sites.collapse(training, np.arange(len(schema.columns)))
        return [
            Space(training, view.curves, view.metric, None, engine, sites) for view in self.views
        ]

    def importances(self, schema: Schema, training: Training) -> np.ndarray:
        return self.column_shares

    def poll(self, spaces: list[Space], cells: np.ndarray) -> Poll:
        sites = spaces[0].sites
        polls = [
            Poll.assemble(parts, len(cells), sites.slots)
            for parts in self._map(partial(count, sites=sites), spaces, cells)
        ]
        poll = mean_poll(self.kriged, polls)
        reach = poll.reach + OVERSHOOT_REACH * self.views[0].curves.knots.overshoot(cells)
        doubt = 1 - self.twin_share * (poll.nearest.min(axis=1, keepdims=True) == 0)
        outputs = self.calibration(poll.outputs, doubt)
        if not self.views[-1].signal:
            apart = isolated(self.views[-1], spaces[-1], cells)
            outputs *= 1 - apart.shares[:, None]
            outputs[np.arange(len(cells)), apart.classes] += apart.shares
        return poll._replace(outputs=outputs, reach=reach)

    def shares(self, spaces: list[Space], cells: np.ndarray) -> Shares:
        """Each site's total over the views, with its mean distance in typical distances."""
        every = Shares.join(
            [
                part._replace(shares=view.share * part.shares)
                for view, parts in zip(
                    self.kriged, self._map(Shares.of, spaces, cells), strict=True
                )
                for part in parts
            ]
        )
        sites = spaces[0].sites
        if not self.views[-1].signal:
            apart = isolated(self.views[-1], spaces[-1], cells)
            near = np.flatnonzero(apart.shares)
            masses = np.add.reduceat(sites.members["mass"], sites.spans["first"])[apart.sites[near]]
            every = Shares.join(
                [
                    every._replace(shares=every.shares * (1 - apart.shares[every.queries])),
                    Shares(
                        near, apart.sites[near], np.zeros(len(near)), apart.shares[near] / masses
                    ),
                ]
            )
        pairs, pair_of = np.unique(every.queries * len(sites) + every.sites, return_inverse=True)
        queries, found = np.divmod(pairs, len(sites))
        distances = np.zeros(len(pairs))
        for view, space in zip(self.kriged, spaces, strict=False):
            gaps = space.searcher.points[found] - view.curves(cells)[queries]
            distances += np.linalg.norm(gaps, 1 + view.smooth, axis=1) * view.per_distance
        return Shares(queries, found, distances, np.bincount(pair_of, every.shares, len(pairs)))

    def _map(
        self, visit: Callable[[Ballots, np.ndarray], Result], spaces: list[Space], cells: np.ndarray
    ) -> list[list[Result]]:
        """For each view, the results of `visit` on blocks of ballots and their rank weights."""

        twin_mass = (1 + TWIN_GAIN * self.twin_share / (1 - self.twin_share)) / self.unit_mass

        def map_view(view: View, space: Space) -> list[Result]:
            n_jobs = space.engine.n_jobs
            queries = view.curves(cells, n_jobs)

            def weigh(ballots: Ballots) -> Result:
                is_twin = ballots.ranks["distance"][:, :-1] == 0
                masses = site_masses(ballots) * np.where(is_twin, twin_mass, 1 / self.unit_mass)
                return visit(
                    ballots, view.weights(space.searcher.points, queries, ballots, masses)[0]
                )

            return map_ballots(
                weigh, space.searcher, space.sites, queries, view.k, None, n_jobs, pooled=False
            )

        return list(map(map_view, self.kriged, spaces))


def count(ballots: Ballots, weights: np.ndarray, sites: Sites) -> tuple[np.ndarray, Poll]:
    """The ballots' query positions and their poll."""
    poll = Poll.of(ballots, weights, sites)
    if sites.slots == 1:  # negative weights would make nonsense of a spread
        poll = poll._replace(spread=Poll.of(ballots, np.abs(weights), sites).spread)
    return ballots.queries, poll


def mean_poll(views: list[View], polls: list[Poll]) -> Poll:
    """The views' weighted mean, with distances measured in each view's typical distance."""
    mean = Poll(*map(np.zeros_like, polls[0]))
    for view, poll in zip(views, polls, strict=True):
        factors = view.share, view.per_distance, view.share, view.per_distance
        for total, part, factor in zip(mean, poll, factors, strict=True):
            total += factor * part
    return mean
