"""Leave-one-out scores of every radius and weighting, from one search."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nearkin.neighbors.index import EmbeddedIndex
from nearkin.neighbors.loo import LooScorer, ScoreGrid, Sweep
from nearkin.neighbors.ranking import RankedNeighbors, Within
from nearkin.neighbors.vote import Vote
from nearkin.neighbors.weighting import radius_weights

MAX_PAIRS = 4_000_000  # of a row and a neighbour. A wide radius is scored on fewer rows
PILOT_ROWS, MIN_ROWS = 30, 200


class RadiusScorer(LooScorer):
    """A row with no other in range is scored as if the whole table had voted, with equal ranks."""

    def affordable(self, index: EmbeddedIndex) -> "RadiusScorer":
        """The scorer of as many rows as `MAX_PAIRS` allows."""
        training = self.problem.training
        if len(self.rows) * len(index.uniques) <= MAX_PAIRS:
            return self
        pilot = replace(self, rows=training.sample(PILOT_ROWS)[0])
        counts = pilot.sweep_of(index)(self._widest, lambda r: r.ranks["last_found"].max(axis=1))
        size = max(MIN_ROWS, int(MAX_PAIRS / (1 + np.concatenate(counts).mean())))
        if size >= len(self.rows):
            return self
        return RadiusScorer(self.problem, self.settings, *training.sample(size))

    def grid(self, sweep: Sweep) -> ScoreGrid:
        radii, weightings = self.settings.radii, self.settings.weightings

        def visit(ranked: RankedNeighbors) -> np.ndarray:
            scores = np.zeros((len(weightings), len(radii)))
            for at, radius in enumerate(radii):
                near = ranked.ranks["distance"] <= radius
                near &= ranked.ranks["rows"] > 0
                alone = ranked.queries[~near[:, 0]]
                scores[:, at] = self.importance[alone] @ self._baseline[alone]
                if width := np.count_nonzero(near.any(axis=0)):
                    ranks = np.ascontiguousarray(ranked.ranks[:, : width + 1])
                    some = ranked._replace(ranks=ranks).only(near[:, 0])
                    weights = [radius_weights(*w, radius, some.ranks) for w in weightings]
                    scores[:, at] += self._losses(some, weights)[:, -1]
            return scores

        return ScoreGrid(np.array(radii), np.sum(sweep(self._widest, visit), axis=0))

    def _vote(self, extent: float, weighting: int) -> Vote:
        k = self.settings.first_k(len(self.problem.training.voters))
        return Vote(k, *self.settings.weightings[weighting], float(extent))

    @property
    def _widest(self) -> Within:
        return Within(self.settings.radii[-1])

    @cached_property
    def _baseline(self) -> np.ndarray:
        """Each scored row's loss from the weighted mean, or from the classes' shares."""
        training, decision = self.problem.training, self.problem.decision
        weights = training.weights / training.weights.sum()
        if decision is None:
            targets = training.targets.reshape(len(weights), -1)
            errors = np.abs(targets[self.rows] - weights @ targets) * self._scales
            return np.mean(errors ** (2 if self.settings.criterion == "squared" else 1), axis=1)
        losses = np.zeros(len(self.rows))
        for targets, rule in self._each_target:
            codes = targets.astype(np.int64)
            shares, true = np.bincount(codes, weights, len(rule.classes)), codes[self.rows]
            if self.settings.criterion == "squared":
                losses += shares @ shares - 2 * shares[true] + 1
            else:
                chosen = rule.positions(shares[None], np.zeros((1, len(shares)))).repeat(len(true))
                losses += rule.cost[true, chosen] if rule.cost else true != chosen
        return losses / training.n_targets
