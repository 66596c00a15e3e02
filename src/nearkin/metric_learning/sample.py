"""Training rows set up for learning: some are queries, each predicted without its own group."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.metric_learning.tails import inner_range
from nearkin.neighbors.group_exclusion import map_left_out
from nearkin.neighbors.ranking import RankedNeighbors, Result
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.search.searcher import Searcher

POOL_ROWS = 30_000  # the metric is learned on a sample of a larger table
QUERY_ROWS = 2000
TUNING_CELLS, MIN_TUNING_ROWS = 80_000, 700  # a wide table is tuned on fewer of them
TUNING_OUTPUTS = 500_000
TAIL_SHARE = 0.01  # of each tail of a regression's targets
LIGHTEST_SHARE = 1e-6  # of the heaviest row's weight
SKEWNESS = 0.8
MAX_TARGETS = 32  # more classes are coded in this many random signs


@dataclass(frozen=True)
class LooSample:
    training: Training
    uniques: UniqueRows
    rows: np.ndarray  # the queries, in random order
    importance: np.ndarray  # of each of them, 1 on average
    seed: int
    n_jobs: int | None
    positions: np.ndarray | slice  # of its training rows in the whole table

    @classmethod
    def of(
        cls,
        training: Training,
        seed: int,
        n_jobs: int | None,
        queries: int = QUERY_ROWS,
        tail_share: float = TAIL_SHARE,
    ) -> tuple["LooSample", "LooSample"]:
        """A sample of the table to learn on, and the whole table, both with the same queries.

        `training` is free of copies: see `Copies.distinct`.
        """
        training, columns = _winsorized(training, tail_share), np.arange(training.cells.shape[1])
        uniques = UniqueRows.collapse(training, columns)
        kept, shares = training.sample(POOL_ROWS, seed)
        keeps_all = len(kept) == len(training.cells)
        pool = training if keeps_all else replace(training.take(kept), weights=shares * len(kept))
        rows, importance = pool.sample(queries, seed)
        order = np.random.default_rng(seed).permutation(len(rows))
        if pool.classes:  # a class's only row can never be predicted, so it shows nothing
            has_others = pool.class_sizes()[pool.targets[rows[order]].astype(np.int64)] > 1
            order = order[has_others] if has_others.any() else order
        rows, importance = rows[order], importance[order] / importance[order].mean()
        pool_uniques = uniques if keeps_all else UniqueRows.collapse(pool, columns)
        return (
            cls(
                pool,
                pool_uniques,
                rows,
                importance,
                seed,
                n_jobs,
                slice(None) if keeps_all else kept,
            ),
            cls(training, uniques, kept[rows], importance, seed, n_jobs, slice(None)),
        )

    def with_cells(self, further: np.ndarray) -> "LooSample":
        """With further columns, which are given for the whole table."""
        return self._with(cells=np.hstack([self.training.cells, further[self.positions]]))

    def with_targets(self, transform: Callable[[np.ndarray], np.ndarray]) -> "LooSample":
        return self._with(targets=transform(self.training.targets))

    def _with(self, **changes: Any) -> "LooSample":
        training = replace(self.training, **changes)
        uniques = UniqueRows.collapse(training, np.arange(training.cells.shape[1]))
        return replace(self, training=training, uniques=uniques)

    @property
    def half(self) -> int:
        """The first so many queries tune a metric, and the last so many teach it.

        Tuning is honest if the two are apart, but few queries have to serve both.
        """
        return min(len(self.rows), max(QUERY_ROWS, len(self.rows) // 2))

    def thinned(self) -> "LooSample":
        """With only the queries to tune on: the first, and fewer with many columns or classes."""
        by_columns = max(MIN_TUNING_ROWS, TUNING_CELLS // self.training.cells.shape[1])
        first = slice(min(by_columns, self.half, TUNING_OUTPUTS // self.uniques.n_outputs))
        importance = self.importance[first]
        return replace(self, rows=self.rows[first], importance=importance / importance.mean())

    @cached_property
    def unique_cells(self) -> np.ndarray:
        return self.uniques.cells(self.training)

    @cached_property
    def query_cells(self) -> np.ndarray:
        return self.training.cells[self.rows]

    @cached_property
    def mean_weight(self) -> float:
        return float(self.uniques.members["weight"].mean())

    @cached_property
    def prior(self) -> np.ndarray:
        """The classes' shares, or the mean."""
        totals = self.uniques.totals
        return (
            np.bincount(totals["output"], totals["value"], self.uniques.n_outputs)
            / totals["weight"].sum()
        )

    @cached_property
    def target_coding(self) -> np.ndarray:
        """(outputs, targets): turns outputs into few numbers, whose variances sum to 1."""
        training, n_outputs = self.training, self.uniques.n_outputs
        if not training.classes:
            variance = np.average((training.targets - self.prior) ** 2, weights=training.weights)
            return np.array([[variance**-0.5 if variance else 0.0]])
        if n_outputs == 2:
            code = np.array([[0.0], [1.0]])
        elif n_outputs <= MAX_TARGETS:
            code = np.eye(n_outputs)
        else:
            code = np.random.default_rng(0).choice([-1.0, 1.0], (n_outputs, MAX_TARGETS))
        variance = self.prior @ ((code - self.prior @ code) ** 2).sum(axis=1)
        return code / (variance**0.5 or 1)

    @cached_property
    def is_skewed(self) -> bool:
        """Whether the target is like a price or a count: never negative, with a long upper tail."""
        training = self.training
        if training.classes or not 0 <= training.target_range()[0] < self.prior[0] / 2:
            return False
        z = self.targets(training.voters)[:, 0]
        return bool(np.average(z**3, weights=training.weights[training.voters]) > SKEWNESS)

    def residuals(self, outputs: np.ndarray) -> np.ndarray:
        """From outputs for the queries, their errors in the coded targets."""
        return (outputs - self.prior) @ self.target_coding - self.targets(self.rows)

    def error(self, outputs: np.ndarray) -> float:
        """The squared error of outputs for the queries, relative to the prior's."""
        return float(self.importance @ (self.residuals(outputs) ** 2).sum(axis=1) / len(outputs))

    def targets(self, rows: np.ndarray | slice, axes: np.ndarray | None = None) -> np.ndarray:
        """The rows' coded targets less their mean, along these axes if any are given."""
        values, code = (
            self.training.targets[rows],
            self.target_coding if axes is None else self.target_coding @ axes,
        )
        if self.training.classes:
            return (code - self.prior @ code)[values.astype(np.int64)]
        return (values[:, None] - self.prior) * code

    def within_uniques(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, how many rows have its cells, and its coded target less their mean."""
        sizes = np.ones(len(self.training.cells), np.int64)
        residuals = np.zeros((len(sizes), self.target_coding.shape[1]))
        counts = self.uniques.sizes(np.arange(len(self.uniques)))
        if len(repeated := np.flatnonzero(counts > 1)):
            rows, counts = self.uniques.rows(repeated), counts[repeated]
            targets = self.targets(rows)
            means = np.add.reduceat(targets, np.cumsum(counts) - counts) / counts[:, None]
            sizes[rows], residuals[rows] = counts.repeat(counts), targets - means.repeat(counts, 0)
        return sizes, residuals

    def map_left_out(
        self,
        visit: Callable[[RankedNeighbors], Result],
        searcher: Searcher,
        queries: np.ndarray,
        k: int,
        which: np.ndarray | slice,
    ) -> list[Result]:
        """Visit the k nearest unique rows of `queries`, which are the points of `rows[which]`."""
        groups = self.training.groups[self.rows[which]]
        return map_left_out(visit, searcher, self.uniques, queries, k, groups, pooled=False)


def _winsorized(training: Training, tail_share: float) -> Training:
    """With far outliers among the weights and targets pulled in, or they alone would be learned."""
    weights = training.weights
    lightest = LIGHTEST_SHARE * weights.max()
    if weights[training.voters].min() < lightest:
        training = replace(training, weights=np.where(weights, np.maximum(weights, lightest), 0))
    if training.classes:
        return training
    values = np.sort(training.targets[training.voters])
    low, high = inner_range(values, tail_share)
    low, high = low - 2 * (high - low), high + 2 * (high - low)
    if low == high or (low <= values[0] and values[-1] <= high):
        return training
    return replace(training, targets=np.clip(training.targets, low, high))
