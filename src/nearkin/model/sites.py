"""Identical training rows collapsed into sites, so that a thousand copies cost one neighbour."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearkin.kernels.ballots import ENTRY, SITE, Ledger
from nearkin.kernels.hashing import number_sites
from nearkin.model.training import Training, count_within
from nearkin.storage.growth import appended


@dataclass
class Sites:
    spans: np.ndarray  # a SITE each, in order of their first rows
    totals: np.ndarray  # an ENTRY for each site and class
    members: np.ndarray  # an ENTRY for each row, by site and then by group
    member_groups: np.ndarray
    member_rows: np.ndarray
    slots: int
    centre: float  # what the entries' squares are measured from
    negatives: int = 0  # how many of the last sites count negatively

    @classmethod
    def collapse(
        cls, training: Training, columns: np.ndarray, centre: float | None = None
    ) -> "Sites":
        """Collapse the voting rows that agree on these columns."""
        site_of = np.empty(len(training.voters), np.int64)
        number_sites(training.voting_cells, columns, site_of)
        return cls.of(training, site_of, centre)

    @classmethod
    def of(cls, training: Training, site_of: np.ndarray, centre: float | None = None) -> "Sites":
        """`site_of` numbers the site of each voting row, in order of first appearance."""
        rows = training.voters
        sizes = np.bincount(site_of)
        if len(sizes) < len(rows):
            order = np.lexsort((training.groups[rows], site_of))
            rows, site_of = rows[order], site_of[order]
        targets, weights = training.targets[rows], training.weights[rows]
        centre = float(targets.mean()) if centre is None else centre

        members = np.zeros(len(rows), ENTRY)
        members["rows"], members["mass"] = 1, weights
        if training.classes:
            members["slot"], members["value"] = targets, weights
        else:
            members["value"], members["square"] = (
                weights * targets,
                weights * (targets - centre) ** 2,
            )

        totals, kinds = members, sizes
        if len(sizes) < len(rows):
            keys, total_of = np.unique(
                site_of * training.slots + members["slot"], return_inverse=True
            )
            totals, kinds = np.zeros(len(keys), ENTRY), np.bincount(keys // training.slots)
            totals["slot"] = keys % training.slots
            for field in "rows", "mass", "value", "square":
                totals[field] = np.bincount(total_of, members[field])

        spans = np.empty(len(sizes), SITE)
        spans["last"], spans["last_total"] = np.cumsum(sizes), np.cumsum(kinds)
        spans["first"], spans["first_total"] = spans["last"] - sizes, spans["last_total"] - kinds
        return cls(spans, totals, members, training.groups[rows], rows, training.slots, centre)

    def extended(self, later: "Sites", first_row: int) -> "Sites":
        """These sites, then those of rows appended from `first_row` on. Twins across them tie."""
        spans = later.spans.copy()
        for field in spans.dtype.names or ():
            spans[field] += len(self.totals if field.endswith("total") else self.members)
        grown = replace(
            self,
            spans=appended(self.spans, spans),
            totals=appended(self.totals, later.totals),
            members=appended(self.members, later.members),
            member_groups=appended(self.member_groups, later.member_groups),
            member_rows=appended(self.member_rows, later.member_rows + first_row),
        )
        grown.most_classes = max(self.most_classes, later.most_classes)  # with no pass over all
        return grown

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def ledger(self) -> Ledger:
        return self.spans, self.totals, self.members, self.member_groups, len(self) - self.negatives

    @cached_property
    def most_classes(self) -> int:
        """The most classes at any one site."""
        return int((self.spans["last_total"] - self.spans["first_total"]).max())

    @property
    def examples(self) -> np.ndarray:
        """One training row of each site."""
        return self.member_rows[self.spans["first"]]

    def cells(self, training: Training) -> np.ndarray:
        """Each site's cells, without a copy where every row is its own site."""
        return training.cells if len(self) == len(training.cells) else training.cells[self.examples]

    def twin_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Two training rows from each site that has more than one."""
        first = self.spans["first"][self.spans["last"] - self.spans["first"] > 1]
        return self.member_rows[first], self.member_rows[first + 1]

    def sizes(self, sites: np.ndarray) -> np.ndarray:
        return self.spans["last"][sites] - self.spans["first"][sites]

    def rows(self, sites: np.ndarray) -> np.ndarray:
        """The training rows of these sites, one site after another."""
        sizes = self.sizes(sites)
        return self.member_rows[np.repeat(self.spans["first"][sites], sizes) + count_within(sizes)]
