"""Several targets as their kernels take them, so that one set of ranks serves them all."""

from functools import cached_property

import numpy as np

from nearkin.kernels.learn.ranks import ENTRY
from nearkin.kernels.learn.targets import (
    FEW_MEMBERS,
    Block,
    Pool,
    Targets,
    Uniques,
    pool_target,
    sum_members,
)
from nearkin.neighbors.decision import Decision, Decisions
from nearkin.neighbors.ranking import RankedNeighbors
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows

CENTRING_ROWS = 256
NO_VALUES, NO_CODES = np.empty(0), np.empty(0, np.int32)


class TargetSums:
    """The targets of a training set that has several."""

    def __init__(self, training: Training, decision: Decision | None) -> None:
        self.training, self.count = training, training.targets.shape[1]
        self.first_outputs = (
            decision.first_outputs if isinstance(decision, Decisions) else np.arange(self.count + 1)
        )
        self.n_outputs = int(self.first_outputs[-1])

    def arguments(self, ranked: RankedNeighbors) -> tuple[Uniques, Targets, Block]:
        """The first three of each kernel."""
        uniques = ranked.uniques
        if uniques.target_sums is None:
            uniques.target_sums = self._summed(uniques)
        found = np.ascontiguousarray(ranked.found, np.int64)
        block = Block(ranked.ranks, found, found.shape[1], ranked.left_out)
        return Uniques(*uniques.arrays), uniques.target_sums, block

    def pool(self, room: int = 0) -> Pool:
        """Space for one tie of all the targets, and for so many further entries."""
        size = self.n_outputs + 1
        (rows, *listing), sums = np.zeros((3, size), np.int64), np.zeros((2, size))
        return Pool(np.empty(room + size, ENTRY), rows, sums[0], sums[1], listing[0], listing[1])

    def of_target(self, ranked: RankedNeighbors, target: int) -> RankedNeighbors:
        """The ranked neighbours that a model of just this target would have."""
        ranks = ranked.ranks
        starts_a_tie = np.diff(ranks["last_found"], prepend=0) > 0
        pool = self.pool(int(np.minimum(ranks["rows"][starts_a_tie], self.widths[target]).sum()))
        ranked = ranked._replace(ranks=ranks.copy(), entries=pool.entries)
        pool_target(*self.arguments(ranked), target, pool)
        return ranked

    @cached_property
    def widths(self) -> list[int]:
        """Each target's number of outputs."""
        return np.diff(self.first_outputs).tolist()

    @cached_property
    def centres(self) -> np.ndarray:
        """Near enough to the targets' means that squares about them keep their digits."""
        voters = self.training.voters
        return self.training.targets[voters[:: 1 + len(voters) // CENTRING_ROWS]].mean(axis=0)

    def _summed(self, uniques: UniqueRows) -> Targets:
        """With the sums of each unique row that has many members."""
        training, spans = self.training, uniques.spans[: len(uniques) - uniques.negatives]
        in_order = len(uniques) == len(uniques.members) == len(training.targets)
        table = np.ascontiguousarray(training.targets)
        targets = Targets(
            self.count,
            NO_VALUES if training.classes else table,
            table if training.classes else NO_CODES,
            self.first_outputs,
            self.centres,
            uniques.member_rows,
            in_order,
            np.zeros(1 if in_order else len(spans) + 1, np.int64),
            np.empty(0, ENTRY),
        )
        if in_order:
            return targets
        sizes = spans["last"] - spans["first"]
        large = np.flatnonzero(sizes > FEW_MEMBERS)
        pool = self.pool(int(np.minimum(sizes[large] * self.count, self.n_outputs).sum()))
        ends, starts = np.empty(len(large), np.int64), targets.starts
        sum_members(Uniques(*uniques.arrays), targets, large, pool, ends)
        starts[large + 1] = ends
        return targets._replace(starts=np.maximum.accumulate(starts), sums=pool.entries)
