"""Identical training rows collapsed into one, so that a thousand duplicates cost one neighbour."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from nearkin.kernels.learn.ranks import ENTRY, UNIQUE_ROW, UniqueRowArrays
from nearkin.neighbors.training import Training, count_within
from nearkin.utils.growth import appended

if TYPE_CHECKING:
    from nearkin.kernels.learn.targets import Targets


@dataclass
class UniqueRows:
    spans: np.ndarray  # a UNIQUE_ROW each, in order of their first rows
    totals: np.ndarray  # an ENTRY for each unique row and class
    members: np.ndarray  # an ENTRY for each training row, by unique row and then by group
    member_groups: np.ndarray
    member_rows: np.ndarray
    n_outputs: int
    centre: float  # what the entries' squares are measured from
    most_classes: int  # of any one unique row
    negatives: int = 0  # how many of the last unique rows count negatively
    # With several targets the entries hold only weights, and `TargetSums` keeps the rest here.
    target_sums: "Targets | None" = field(default=None, init=False)

    @classmethod
    def collapse(
        cls, training: Training, columns: np.ndarray | None, centre: float | None = None
    ) -> "UniqueRows":
        """Collapse the voting rows that agree on these columns, or on all."""
        return cls.of(training, training.unique_numbers(columns), centre)

    @classmethod
    def of(
        cls, training: Training, unique_of: np.ndarray, centre: float | None = None
    ) -> "UniqueRows":
        """`unique_of` numbers the unique row of each voting row, in order of first appearance."""
        if training.targets.ndim == 2:
            training = replace(training, targets=np.zeros(len(training.weights)), classes=0)
        rows = training.voters
        sizes = np.bincount(unique_of)
        if len(sizes) < len(rows):
            order = np.lexsort((training.groups[rows], unique_of))
            rows, unique_of = rows[order], unique_of[order]
        targets, weights = training.targets[rows], training.weights[rows]
        centre = float(targets.mean()) if centre is None else centre

        members = np.zeros(len(rows), ENTRY)
        members["rows"], members["weight"] = 1, weights
        if training.classes:
            members["output"], members["value"] = targets, weights
        else:
            members["value"], members["square"] = (
                weights * targets,
                weights * (targets - centre) ** 2,
            )

        totals, class_counts = members, sizes
        if len(sizes) < len(rows):
            keys, total_of = np.unique(
                unique_of * training.n_outputs + members["output"], return_inverse=True
            )
            totals, class_counts = (
                np.zeros(len(keys), ENTRY),
                np.bincount(keys // training.n_outputs),
            )
            totals["output"] = keys % training.n_outputs
            for name in "rows", "weight", "value", "square":
                totals[name] = np.bincount(total_of, members[name])

        spans = np.empty(len(sizes), UNIQUE_ROW)
        spans["last"], spans["last_total"] = np.cumsum(sizes), np.cumsum(class_counts)
        spans["first"], spans["first_total"] = (
            spans["last"] - sizes,
            spans["last_total"] - class_counts,
        )
        groups, n_outputs = training.groups[rows], training.n_outputs
        return cls(spans, totals, members, groups, rows, n_outputs, centre, int(class_counts.max()))

    def extended(self, later: "UniqueRows", first_row: int) -> "UniqueRows":
        """These unique rows, then those appended from `first_row` on, which may repeat them."""
        spans = later.spans.copy()
        for name in spans.dtype.names or ():
            spans[name] += len(self.totals if name.endswith("total") else self.members)
        return replace(
            self,
            spans=appended(self.spans, spans),
            totals=appended(self.totals, later.totals),
            members=appended(self.members, later.members),
            member_groups=appended(self.member_groups, later.member_groups),
            member_rows=appended(self.member_rows, later.member_rows + first_row),
            most_classes=max(self.most_classes, later.most_classes),
        )

    def numbers(self, rows: int) -> np.ndarray:
        """The unique row of each of the training rows, or -1 if it has no vote."""
        numbers, sizes = np.full(rows, -1), self.spans["last"] - self.spans["first"]
        numbers[self.member_rows] = np.arange(len(self)).repeat(sizes)
        return numbers

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def arrays(self) -> UniqueRowArrays:
        """As `ranks.collect` takes them."""
        return self.spans, self.totals, self.members, self.member_groups, len(self) - self.negatives

    @property
    def examples(self) -> np.ndarray:
        """One training row for each unique row."""
        return self.member_rows[self.spans["first"]]

    def cells(self, training: Training) -> np.ndarray:
        """Each unique row's cells, without a copy if there are no duplicates."""
        return training.cells if len(self) == len(training.cells) else training.cells[self.examples]

    def sizes(self, uniques: np.ndarray) -> np.ndarray:
        return self.spans["last"][uniques] - self.spans["first"][uniques]

    def rows(self, uniques: np.ndarray) -> np.ndarray:
        """The training rows behind these unique rows, in their order."""
        sizes = self.sizes(uniques)
        return self.member_rows[
            np.repeat(self.spans["first"][uniques], sizes) + count_within(sizes)
        ]

    def first_rows(self, uniques: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each line of unique rows, the first `count` training rows behind it.

        Returns the place in the line that each comes from, and the rows.
        """
        ends = np.minimum(self.sizes(uniques).cumsum(axis=1), count)
        taken = np.diff(ends, prepend=0).ravel()
        members = np.repeat(self.spans["first"][uniques.ravel()], taken) + count_within(taken)
        places = np.repeat(np.arange(uniques.size) % uniques.shape[1], taken)
        return places.reshape(-1, count), self.member_rows[members].reshape(-1, count)
