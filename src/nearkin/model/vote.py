"""The classic predictor: one metric, and a vote of the k nearest rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.model.ballots import Ballots
from nearkin.model.poll import Poll, Shares
from nearkin.model.sites import Sites
from nearkin.model.space import Engine, Metric, Space
from nearkin.model.training import Training
from nearkin.model.weighting import WEIGHTINGS, rank_weights
from nearkin.schema.scaling import Scaling
from nearkin.schema.schema import Schema
from nearkin.search.metrics import check_metric
from nearkin.storage.records import require


@dataclass(frozen=True)
class Vote:
    k: int
    weighting: Any  # a name, or a function of the distances
    q: float = 1.0

    def __post_init__(self) -> None:
        require(callable(self.weighting) or self.weighting in WEIGHTINGS, "weighting")
        require(self.k >= 1 and 0 < self.q <= 1, "vote")

    def weights(self, ballots: Ballots) -> np.ndarray:
        return rank_weights(self.weighting, self.q, self.k, ballots.ranks)

    def count(self, ballots: Ballots, sites: Sites) -> tuple[np.ndarray, Poll]:
        """The ballots' query positions and their poll."""
        return ballots.queries, Poll.of(ballots, self.weights(ballots), sites)

    def shares(self, ballots: Ballots) -> Shares:
        return Shares.of(ballots, self.weights(ballots))


@dataclass(frozen=True)
class Classic:
    scaling: Scaling
    metric: Metric
    p: float | None
    vote: Vote

    def check(self, schema: Schema, training: Training) -> None:
        require(len(self.scaling.weights) == len(schema.columns), "columns")
        require(self.vote.k <= len(training.voters), "number of neighbours")
        if self.metric == "minkowski":
            check_metric(self.metric, self.p)

    def spaces(self, schema: Schema, training: Training, engine: Engine) -> list[Space]:
        return [Space.classic(training, self.scaling, self.metric, self.p, engine)]

    def poll(
        self, spaces: list[Space], cells: np.ndarray, left_out: np.ndarray | None = None
    ) -> Poll:
        space, vote = spaces[0], self.vote
        parts = space.map_ranks(lambda b: vote.count(b, space.sites), cells, vote.k, left_out)
        return Poll.assemble(parts, len(cells), space.sites.slots)

    def importances(self, schema: Schema, training: Training) -> np.ndarray:
        """Each column's weight, as if it had been z-scored."""
        standard = Scaling.fit(schema, training.voting_cells, "standard")
        units = np.where(self.scaling.column_spreads, self.scaling.column_spreads, np.inf)
        return self.scaling.weights * standard.column_spreads / units

    def shares(self, spaces: list[Space], cells: np.ndarray) -> Shares:
        return Shares.join(spaces[0].map_ballots(self.vote.shares, cells, self.vote.k))
