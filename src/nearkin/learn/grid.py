"""Leave-one-out scores of every k and weighting, from one search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.kernels.ballots import TIE
from nearkin.kernels.vote import ABSOLUTE, BRIER, LANES, SQUARED, running_costs, running_losses
from nearkin.learn.problem import Problem
from nearkin.learn.settings import Settings
from nearkin.model.ballots import Ballots
from nearkin.model.space import Space
from nearkin.model.training import LEFT_OUT_ROWS
from nearkin.model.vote import Vote
from nearkin.model.weighting import depends_on_k, rank_weights

FIRST_REACH = 64
LONGEST_REACH = 1024
WORTH_GOING_FURTHER = 0.002  # relative gain from the last doubling of k
THIN_GRID = np.unique(np.round(2 ** np.arange(0, 10.01, 0.25)).astype(np.int64))

# Given k and a function of ballots, returns its results on blocks that cover the scorer's rows.
Sweep = Callable[[int, Callable[[Ballots], np.ndarray]], list[np.ndarray]]


class Grid(NamedTuple):
    ks: np.ndarray
    scores: np.ndarray  # (weightings, ks); NaN where a weighting skips a k


@dataclass(frozen=True)
class Scorer:
    """Scores votes on a sample of the training rows, each left out with its group."""

    problem: Problem
    settings: Settings
    rows: np.ndarray
    importance: np.ndarray

    @classmethod
    def of(cls, problem: Problem, settings: Settings, size: int = LEFT_OUT_ROWS) -> "Scorer":
        return cls(problem, settings, *problem.training.sample(size))

    def hasty(self) -> "Scorer":
        """A scorer that never goes beyond its first search."""
        ks = self.settings.ks or list(range(1, self.first_reach + 1))
        return replace(self, settings=replace(self.settings, ks=ks))

    def sweep_of(self, space: Space) -> Sweep:
        training = self.problem.training
        cells, groups = training.cells[self.rows], training.groups[self.rows]
        return lambda k, visit: space.map_ranks(visit, cells, k, groups)

    def grid(self, sweep: Sweep) -> Grid:
        """Score the given ks, or else 1 to 64 and on for as long as that pays."""
        if self.settings.ks is not None:
            ks = np.array(self.settings.ks)
            return self._score(sweep, ks, ks)
        reach, longest = self.first_reach, self._longest_reach
        while True:
            thin = np.union1d(THIN_GRID[reach > THIN_GRID], [reach])
            grid = self._score(sweep, np.arange(1, reach + 1), thin)
            if reach == longest or not self._still_gaining(grid):
                return grid
            reach = min(2 * reach, longest)

    def best(self, scores: np.ndarray) -> int:
        """The first of the lowest scores, counting those that differ by rounding as equal."""
        lowest = np.fmin.reduce(scores)
        return int(np.argmax(scores <= lowest * (1 + TIE) + self._rounding))

    def best_vote(self, grid: Grid) -> tuple[Vote, float]:
        """Of equally good votes, the one with the fewest neighbours."""
        at, weighting = divmod(self.best(grid.scores.T.ravel()), len(grid.scores))
        vote = Vote(int(grid.ks[at]), *self.settings.weightings[weighting])
        return vote, float(grid.scores[weighting, at])

    def _score(self, sweep: Sweep, ks: np.ndarray, thin: np.ndarray) -> Grid:
        weightings = self.settings.weightings
        running = [w for w, (weighting, _) in enumerate(weightings) if not depends_on_k(weighting)]

        def visit(ballots: Ballots) -> np.ndarray:
            if not len(ballots.queries):
                return np.zeros((len(weightings), len(ks)))
            scores = np.full((len(weightings), ks[-1]), np.nan)
            if running:
                weights = [
                    rank_weights(*weightings[w], int(ks[-1]), ballots.ranks) for w in running
                ]
                scores[running] = self._losses(ballots, weights)
            for w in set(range(len(weightings))) - set(running):
                for k in thin:
                    own = rank_weights(*weightings[w], k, ballots.ranks)
                    scores[w, k - 1] = self._losses(ballots, [own])[0, -1]
            return scores[:, ks - 1]

        return Grid(ks, np.sum(sweep(int(ks[-1]), visit), axis=0))

    def _losses(self, ballots: Ballots, weights: list[np.ndarray]) -> np.ndarray:
        """The loss of each weighting after each rank, summed over the ballots."""
        training, decision = self.problem.training, self.problem.decision
        count, k = len(weights), weights[0].shape[1]
        padded = np.zeros(max(map(len, weights)) * k * count + LANES)
        side_by_side = padded[:-LANES].reshape(-1, k, count)
        for weighting, own in enumerate(weights):
            side_by_side[:, :, weighting] = own
        votes = ballots.ranks, ballots.entries
        truth = training.targets[self.rows[ballots.queries]], self.importance[ballots.queries]
        if decision and self.settings.criterion == "error":
            costs = np.zeros((count, k))
            running_costs(*votes, side_by_side, *truth, decision.rule, decision.charges, costs)
            return costs
        criterion = (
            BRIER if decision else {"squared": SQUARED}.get(self.settings.criterion, ABSOLUTE)
        )
        totals, losses = np.zeros((training.slots, LANES)), np.zeros((-(-count // LANES), k, LANES))
        running_losses(*votes, padded, *truth, k, count, criterion, totals, losses)
        return losses.transpose(0, 2, 1).reshape(-1, k)[:count]

    @cached_property
    def first_reach(self) -> int:
        """The largest k of the first search: enough to expect a row of the rarest class."""
        if self.settings.ks:
            return self.settings.ks[-1]
        reach = FIRST_REACH
        if decision := self.problem.decision:
            total = decision.sizes.sum()
            rarest = decision.sizes[decision.sizes > 1].min(initial=total)
            # Hundreds of equal classes are each small, but none is rare.
            if rarest * len(decision.sizes) < total / 2:
                while reach * rarest < total:
                    reach *= 2
        return min(reach, self._longest_reach)

    @cached_property
    def _longest_reach(self) -> int:
        return min(LONGEST_REACH, len(self.problem.training.voters) - 1)

    def _still_gaining(self, grid: Grid) -> bool:
        vote, score = self.best_vote(grid)
        earlier = np.nanmin(grid.scores[:, : len(grid.ks) // 2])
        return vote.k > 0.8 * len(grid.ks) and score < earlier * (1 - WORTH_GOING_FURTHER)

    @cached_property
    def _rounding(self) -> float:
        if self.problem.decision:
            return 1e-13 if self.settings.criterion == "squared" else 0.0  # costs have any unit
        miss = 1e-13 * np.abs(self.problem.training.targets[self.rows]).max()
        return float(miss**2 if self.settings.criterion == "squared" else miss)
