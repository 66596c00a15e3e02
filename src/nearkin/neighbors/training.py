"""The training rows, and samples of them."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.hashing import factorize_rows, hash_rows, scramble
from nearkin.table.sparse_cells import SparseCells, stored_values
from nearkin.utils.validation import (
    Float64Array,
    Int64Array,
    TargetArray,
    finite,
    require,
    within,
)

LEFT_OUT_ROWS = 20_000  # leave-one-out scores a sample of a larger table
VALUE_STRATA = 10


def strata_of(targets: np.ndarray, classify: bool) -> np.ndarray:
    """Each row's stratum for sampling: its class, or its target's decile."""
    if classify:
        return targets.astype(np.int64)
    return np.searchsorted(np.quantile(targets, np.arange(1, VALUE_STRATA) / VALUE_STRATA), targets)


@dataclass(frozen=True)
class Training:
    # (rows, columns). Under a `MatrixSchema`, `SparseCells` may stand in for the array.
    cells: Annotated[NDArray[Any], "float64", "float32", SparseCells]
    # Values, or positions among the classes. Several targets have a column each. Their classes are
    # then numbered one target after another, in int32.
    targets: TargetArray
    weights: Float64Array  # a row of weight zero keeps its position, and takes no other part
    groups: Int64Array  # rows that share a number are left out together
    classes: int  # 0 for a regression

    def __post_init__(self) -> None:
        rows = (len(self.cells),)
        require(self.cells.ndim == 2 and self.classes >= 0, "cells")
        require(
            self.targets.shape[:1] == self.weights.shape == self.groups.shape == rows, "row counts"
        )

    def check_values(self) -> None:
        """The checks that read every row, for rows that come from a file."""
        if isinstance(self.cells, SparseCells):
            self.cells.check_values()
        infinite = np.isinf(stored_values(self.cells)).any()
        require(finite(self.targets, self.weights) and not infinite, "values")
        require(self.weights.min() >= 0 and self.weights.max() > 0, "row weights")
        require(within(self.groups, len(self.groups)), "groups")
        require(not self.classes or within(self.targets, self.classes), "classes")

    @property
    def n_outputs(self) -> int:
        """The width of a vote's output."""
        return max(self.classes, 1)

    @property
    def n_targets(self) -> int:
        return 1 if self.targets.ndim == 1 else self.targets.shape[1]

    @property
    def voters(self) -> np.ndarray:
        return np.flatnonzero(self.weights)

    @property
    def voting_cells(self) -> np.ndarray:
        return self.cells if self.weights.all() else self.cells[self.voters]

    @property
    def can_leave_out(self) -> bool:
        groups = self.groups[self.voters]
        return bool((groups != groups[:1]).any())

    def target_range(self) -> np.ndarray:
        values = self.targets[self.voters]
        return np.array([values.min(), values.max()])

    def unique_numbers(self, columns: np.ndarray | None = None) -> np.ndarray:
        """A number for each voting row, shared by those that agree on these columns, or on all."""
        cells, numbers = self.voting_cells, np.empty(len(self.voters), np.int64)
        if isinstance(cells, SparseCells):
            assert columns is None
            return cells.factorize()
        factorize_rows(cells, np.arange(cells.shape[1]) if columns is None else columns, numbers)
        return numbers

    def extremes(self) -> np.ndarray:
        """Three rows: each column's lowest cell, its highest, and a gap."""
        cells = self.voting_cells
        if isinstance(cells, SparseCells):  # its schema lists no columns
            return np.empty((3, 0))
        return np.array([np.fmin.reduce(cells), np.fmax.reduce(cells), cells[0] * np.nan])

    def class_sizes(self) -> np.ndarray:
        targets = self.targets if self.weights.all() else self.targets[self.voters]
        return np.bincount(targets.astype(np.int64).ravel(), minlength=self.classes)

    def take(self, rows: np.ndarray) -> "Training":
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return Training(
            self.cells[rows], self.targets[rows], self.weights[rows], groups, self.classes
        )

    def only(self, kept: np.ndarray) -> "Training":
        """As `take` for a mask, in linear time."""
        groups, used = self.groups[kept], np.zeros(len(kept), bool)
        used[groups] = True
        is_dense = isinstance(self.cells, np.ndarray)
        cells = self.cells.compress(kept, axis=0) if is_dense else self.cells[kept]
        rows = cells, self.targets[kept], self.weights[kept]
        return Training(*rows, used.cumsum()[groups] - 1, self.classes)

    def with_columns(self, columns: np.ndarray | list[int]) -> "Training":
        return replace(self, cells=np.ascontiguousarray(self.cells[:, columns]))

    def sample(self, size: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """About `size` rows, stratified, and the share of the whole that each stands for.

        They are drawn by a hash of their content, so the order of the table does not matter.
        """
        rows = self.voters
        weights = self.weights[rows]
        if len(rows) > size:
            strata = strata_of(self.targets.reshape(-1, self.n_targets)[rows, 0], self.classes > 0)
            counts = np.bincount(strata)
            # Small classes get more than their share: they decide rare, costly mistakes.
            fair = np.maximum(counts * size / len(rows), size / (4 * len(counts)))
            quotas = np.minimum(counts, np.ceil(fair)).astype(np.int64)
            order = self._shuffled(rows, seed)
            order = order[np.argsort(strata[order].astype(np.int16), kind="stable")]
            starts = np.cumsum(counts) - counts
            drawn = np.sort(order[np.repeat(starts, quotas) + count_within(quotas)])
            rows, weights = (
                rows[drawn],
                weights[drawn] * counts[strata[drawn]] / quotas[strata[drawn]],
            )
        return rows, weights / weights.sum()

    def fold_keys(self, seed: int) -> np.ndarray:
        """A random number for each row, which its group shares, and so do ungrouped duplicates."""
        least = np.full(self.groups.max() + 1, np.iinfo(np.uint64).max)
        np.minimum.at(least, self.groups[self.voters], self._hashes())
        return scramble(least[self.groups] + np.uint64(seed << 32))

    def _hashes(self) -> np.ndarray:
        cells, keys = self.voting_cells, np.empty(len(self.voters), np.uint64)
        if isinstance(cells, SparseCells):
            return cells.hashes()
        hash_rows(cells, np.arange(cells.shape[1]), keys)
        return keys

    def _shuffled(self, rows: np.ndarray, seed: int) -> np.ndarray:
        keys = self._hashes()
        shared = np.bincount(self.groups)[self.groups] > 1
        targets = self.targets
        if targets.ndim == 2:
            targets = np.empty(len(targets), np.uint64)
            hash_rows(
                self.targets.astype(np.float64, copy=False), np.arange(self.n_targets), targets
            )
        for part in targets, self.weights, np.where(shared, self.groups, -1):
            keys = scramble(keys ^ part[rows].view(np.uint64))
        # Copies of a row are numbered, or all of them would be drawn together.
        order = np.argsort(keys)
        keys = keys[order]
        copy = count_within(np.diff(np.flatnonzero(np.r_[True, keys[1:] != keys[:-1], True])))
        salted = keys + copy.astype(np.uint64) + np.uint64(seed << 32)
        return order[np.argsort(scramble(salted))]


def count_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... up to each length in turn."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
