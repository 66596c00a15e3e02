"""Counts a large tie without visiting each row in it.

Unique rows that are equally far from most queries form one *merged* row. The few of them that a
query *matches* are nearer or farther, and are listed twice: at their true distance, and with a
negative sign after the merged row that includes them, which takes them out of that row's totals.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from nearkin.kernels.learn.ranks import CANCELLED
from nearkin.neighbors.ranking import Finder, Lines
from nearkin.neighbors.training import Training, count_within
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.search.searcher import Searcher


class MergedRows(ABC):
    """A `Finder` of `uniques`, which are the plain rows, the merged and the negative ones."""

    def __init__(
        self,
        searcher: Searcher,
        uniques: UniqueRows,
        training: Training,
        merged_of: np.ndarray,  # numbered in order of first appearance
        saving: float,  # in rows that a query need not visit
    ) -> None:
        self.searcher, self._plain, self._training = searcher, uniques, training
        self._finder: Finder = searcher
        self._merged_of, weights = merged_of, uniques.members["weight"]
        # Subtracting a few heavy rows would leave nothing of the others.
        self.saving = 0.0 if np.median(weights) < CANCELLED**2 * weights.max() else saving

    @abstractmethod
    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]: ...

    @property
    @abstractmethod
    def searched(self) -> UniqueRows:
        """The rows that `searcher` finds."""

    @cached_property
    def merged(self) -> UniqueRows:
        plain, training = self._plain, self._training
        unique_of = np.empty(len(training.cells), np.int64)
        unique_of[plain.member_rows] = np.repeat(
            self._merged_of, plain.sizes(np.arange(len(plain)))
        )
        return UniqueRows.of(training, unique_of[training.voters], plain.centre)

    @cached_property
    def uniques(self) -> UniqueRows:
        both = self._plain.extended(self.merged, 0)
        spans = np.concatenate([both.spans, self._plain.spans])
        return replace(both, spans=spans, negatives=len(self._plain))

    def through(self, finder: Finder) -> Self:
        """The same, with another way to find the `searched` rows."""
        other = copy.copy(self)
        other._finder = finder
        return other

    def _nearest(
        self, matched: Lines, distances: np.ndarray, found: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each query's first k lines, from its matches and the merged rows that it has found."""
        shape = len(found), k
        owners, uniques, lengths = map(
            np.concatenate, zip(matched, self._signed(matched, distances, found), strict=True)
        )
        keys = owners.astype(complex)  # complex numbers sort by both parts
        keys.imag = lengths
        order = np.argsort(keys, kind="stable")
        places = count_within(np.bincount(owners))
        order, places = order[places < k], places[places < k]
        distances, found = np.full(shape, np.inf), np.full(shape, -1)
        cells = owners[order], places
        distances[cells], found[cells] = lengths[order], uniques[order]
        return distances, found

    def _signed(self, matched: Lines, distances: np.ndarray, found: np.ndarray) -> Lines:
        """The merged rows, each followed by its negative ones."""
        (owners, matches, _), plain, merged = matched, len(self._plain), len(self.merged)
        query_of, _ = cells = np.nonzero(found >= 0)
        distances, found = distances[cells], found[cells]
        keys = owners * merged + self._merged_of[matches]
        order, wanted = np.argsort(keys, kind="stable"), query_of * merged + found
        first = keys[order].searchsorted(wanted)
        runs = 1 + keys[order].searchsorted(wanted, side="right") - first
        steps, uniques = count_within(runs), np.repeat(plain + found, runs)
        taken = order[(np.repeat(first, runs) + steps - 1)[steps > 0]]
        uniques[steps > 0] = plain + merged + matches[taken]
        return np.repeat(query_of, runs), uniques, np.repeat(distances, runs)
