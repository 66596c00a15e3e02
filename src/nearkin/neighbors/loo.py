"""Leave-one-out scores of every k and weighting, from one search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nearkin.kernels.learn.ranks import TIE
from nearkin.kernels.learn.targets import running_target_losses
from nearkin.kernels.learn.vote import (
    ABSOLUTE,
    BRIER,
    LANES,
    SQUARED,
    running_costs,
    running_losses,
)
from nearkin.neighbors.decision import Decision, Decisions
from nearkin.neighbors.index import EmbeddedIndex
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.ranking import Extent, RankedNeighbors
from nearkin.neighbors.settings import Settings
from nearkin.neighbors.target_sums import TargetSums
from nearkin.neighbors.training import LEFT_OUT_ROWS
from nearkin.neighbors.vote import Vote
from nearkin.neighbors.weighting import depends_on_k, rank_weights

FIRST_MAX_K = 64
MAX_K = 1024
WORTH_GOING_FURTHER = 0.002  # relative gain from the last doubling of k
THIN_GRID = np.unique(np.round(2 ** np.arange(0, 10.01, 0.25)).astype(np.int64))

# Given k and a function of ranked neighbours, returns its results on blocks of the scorer's rows.
Sweep = Callable[[Extent, Callable[[RankedNeighbors], np.ndarray]], list[np.ndarray]]


class ScoreGrid(NamedTuple):
    ks: np.ndarray  # or radii
    scores: np.ndarray  # (weightings, ks); NaN where a weighting skips a k


@dataclass(frozen=True)
class LooScorer:
    """Scores votes on a sample of the training rows, each left out with its group."""

    problem: Problem
    settings: Settings
    rows: np.ndarray
    importance: np.ndarray

    @classmethod
    def of(cls, problem: Problem, settings: Settings, size: int = LEFT_OUT_ROWS) -> Self:
        return cls(problem, settings, *problem.training.sample(size))

    def with_first_ks(self) -> "LooScorer":
        """A scorer that tries only the values of k that its first search covers."""
        ks = self.settings.ks or list(range(1, self.first_max_k + 1))
        return replace(self, settings=replace(self.settings, ks=ks))

    def sweep_of(self, index: EmbeddedIndex) -> Sweep:
        training = self.problem.training
        cells, groups = training.cells[self.rows], training.groups[self.rows]
        return lambda k, visit: index.map_ranks(visit, cells, k, groups)

    def grid(self, sweep: Sweep) -> ScoreGrid:
        """Score the given ks, or else 1 to 64 and on for as long as that pays."""
        if self.settings.ks is not None:
            ks = np.array(self.settings.ks)
            return self._score(sweep, ks, ks)
        max_k, longest = self.first_max_k, self._last_max_k
        while True:
            thin = np.union1d(THIN_GRID[max_k > THIN_GRID], [max_k])
            grid = self._score(sweep, np.arange(1, max_k + 1), thin)
            if max_k == longest or not self._still_gaining(grid):
                return grid
            max_k = min(2 * max_k, longest)

    def best(self, scores: np.ndarray) -> int:
        """The first of the lowest scores, counting those that differ by rounding as equal."""
        lowest = np.fmin.reduce(scores)
        return int(np.argmax(scores <= lowest * (1 + TIE) + self._rounding))

    def best_vote(self, grid: ScoreGrid) -> tuple[Vote, float]:
        """Of equally good votes, the one with the fewest neighbours."""
        at, weighting = divmod(self.best(grid.scores.T.ravel()), len(grid.scores))
        return self._vote(grid.ks[at], weighting), float(grid.scores[weighting, at])

    def _vote(self, extent: float, weighting: int) -> Vote:
        return Vote(int(extent), *self.settings.weightings[weighting])

    def _score(self, sweep: Sweep, ks: np.ndarray, thin: np.ndarray) -> ScoreGrid:
        weightings = self.settings.weightings
        running = [w for w, (weighting, _) in enumerate(weightings) if not depends_on_k(weighting)]

        def visit(ranked: RankedNeighbors) -> np.ndarray:
            if not len(ranked.queries):
                return np.zeros((len(weightings), len(ks)))
            scores = np.full((len(weightings), ks[-1]), np.nan)
            if running:
                weights = [rank_weights(*weightings[w], int(ks[-1]), ranked.ranks) for w in running]
                scores[running] = self._losses(ranked, weights)
            for w in set(range(len(weightings))) - set(running):
                for k in thin:
                    own = rank_weights(*weightings[w], k, ranked.ranks)
                    scores[w, k - 1] = self._losses(ranked, [own])[0, -1]
            return scores[:, ks - 1]

        return ScoreGrid(ks, np.sum(sweep(int(ks[-1]), visit), axis=0))

    def _losses(self, ranked: RankedNeighbors, weights: list[np.ndarray]) -> np.ndarray:
        """The loss of each weighting after each rank, summed over the queries."""
        training, decision = self.problem.training, self.problem.decision
        count, k = len(weights), weights[0].shape[1]
        padded = np.zeros(max(map(len, weights)) * k * count + LANES)
        side_by_side = padded[:-LANES].reshape(-1, k, count)
        for weighting, own in enumerate(weights):
            side_by_side[:, :, weighting] = own
        rows, importance = self.rows[ranked.queries], self.importance[ranked.queries]
        if decision and self.settings.criterion == "error":
            costs = np.zeros((count, k))
            for target, (codes, rule) in enumerate(self._each_target):
                one = self._sums.of_target(ranked, target) if self._sums else ranked
                votes = one.ranks, one.entries, side_by_side, codes[rows], importance
                running_costs(*votes, rule.rule, rule.cost_rows, costs)
            return costs / training.n_targets
        for_values = SQUARED if self.settings.criterion == "squared" else ABSOLUTE
        criterion = BRIER if decision else for_values
        losses = np.zeros((-(-count // LANES), k, LANES))
        if sums := self._sums:
            if ranked.ranks.shape[1] > k + 1:
                ranked = ranked._replace(ranks=np.ascontiguousarray(ranked.ranks[:, : k + 1]))
            asked = padded, rows, importance / sums.count, self._scales, count, criterion
            scratch = sums.pool(), np.zeros(sums.n_outputs), np.empty((sums.n_outputs, LANES))
            running_target_losses(*sums.arguments(ranked), *asked, *scratch, losses)
        else:
            asked = padded, training.targets[rows], importance, k, count, criterion
            totals = np.zeros((training.n_outputs, LANES))
            running_losses(ranked.ranks, ranked.entries, *asked, totals, losses)
        return losses.transpose(0, 2, 1).reshape(-1, k)[:count]

    @cached_property
    def _sums(self) -> TargetSums | None:
        training = self.problem.training
        return TargetSums(training, self.problem.decision) if training.n_targets > 1 else None

    @cached_property
    def _each_target(self) -> list[tuple[np.ndarray, Decision]]:
        """A classifier's targets, each with its decision."""
        training, decision = self.problem.training, self.problem.decision
        if isinstance(decision, Decisions):
            return [(own.targets, rule) for own, rule in decision.split(training)]
        return [(training.targets, decision)] if decision else []

    @cached_property
    def _scales(self) -> np.ndarray:
        """What makes the errors of several targets comparable: their means would each score 1."""
        training = self.problem.training
        if self.problem.decision or training.n_targets == 1:
            return np.ones(1)
        voters = training.voters
        weights = training.weights[voters] / training.weights.sum()
        gaps = training.targets[voters] - training.targets[voters[0]]  # exactly 0 if constant
        gaps -= np.einsum("i,ij->j", weights, gaps)
        if self.settings.criterion == "squared":
            spreads = np.sqrt(np.einsum("i,ij,ij->j", weights, gaps, gaps))
        else:
            spreads = np.einsum("i,ij->j", weights, np.abs(gaps))
        return 1 / np.where(spreads, spreads, np.inf)

    @cached_property
    def first_max_k(self) -> int:
        """The largest k of the first search: enough to expect a row of the rarest class."""
        if self.settings.ks:
            return self.settings.ks[-1]
        max_k = FIRST_MAX_K
        # Among several targets, one rare class has too little say to be worth a wider search.
        if (decision := self.problem.decision) and not self._sums:
            total = decision.sizes.sum()
            rarest = decision.sizes[decision.sizes > 1].min(initial=total)
            # Hundreds of equal classes are each small, but none is rare.
            if rarest * len(decision.sizes) < total / 2:
                while max_k * rarest < total:
                    max_k *= 2
        return min(max_k, self._last_max_k)

    @cached_property
    def _last_max_k(self) -> int:
        return min(MAX_K, len(self.problem.training.voters) - 1)

    def _still_gaining(self, grid: ScoreGrid) -> bool:
        vote, score = self.best_vote(grid)
        earlier = np.nanmin(grid.scores[:, : len(grid.ks) // 2])
        return vote.k > 0.8 * len(grid.ks) and score < earlier * (1 - WORTH_GOING_FURTHER)

    @cached_property
    def _rounding(self) -> float:
        if self.problem.decision:
            return 1e-13 if self.settings.criterion == "squared" else 0.0  # costs have any unit
        residual = 1e-13 * np.abs(self.problem.training.targets[self.rows] * self._scales).max()
        return float(residual**2 if self.settings.criterion == "squared" else residual)
