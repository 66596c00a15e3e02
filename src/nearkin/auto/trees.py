"""Boosted trees, whose predictions are coordinates of the rows. See boosting.py for their fit."""

from dataclasses import dataclass

import numpy as np

from nearkin.auto.curves import Curves
from nearkin.kernels.learn.trees import (
    BLOCK_ROWS,
    LOGISTIC,
    MAX_BINS,
    POISSON,
    SOFTMAX,
    SQUARED,
    add_trees,
)
from nearkin.utils.threads import run_chunks
from nearkin.utils.validation import Float32Array, Int64Array, finite, require, within

MAX_DEPTH = 10
BATCH_ROWS = 8 * BLOCK_ROWS  # binned at a time


@dataclass(frozen=True)
class BoostedTrees:
    binning: Curves  # each feature's bin, to be rounded
    splits: Int64Array  # (trees, depth, 2): a feature, and its last bin on the lower side
    values: Float32Array  # (trees, outputs, leaves)
    intercepts: Float32Array  # (outputs,)
    loss: int

    def __post_init__(self) -> None:
        trees, depth, pair = self.splits.shape
        require(trees and pair == 2 and 0 < depth <= MAX_DEPTH, "trees")
        require(self.intercepts.ndim == 1 and len(self.intercepts), "trees")
        require(self.values.shape == (trees, len(self.intercepts), 2**depth), "trees")
        require(within(self.splits[..., 0], self.binning.features), "trees")
        require(within(self.splits[..., 1], MAX_BINS) and SQUARED <= self.loss <= SOFTMAX, "trees")
        require(finite(np.abs(self.values).sum() + np.abs(self.intercepts)), "trees")

    def __call__(self, cells: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """The expected targets, as (rows, outputs), on the scale of the fit."""
        means = np.empty((len(cells), len(self.intercepts)), np.float32)

        def work(start: int, stop: int) -> None:
            for first in range(start, stop, BATCH_ROWS):
                rows = slice(first, min(stop, first + BATCH_ROWS))
                means[rows] = self.from_bins(to_bins(self.binning(cells[rows])))

        run_chunks(work, len(cells), 2 * len(self.splits) * len(self.intercepts), n_jobs)
        return means

    def from_bins(self, bins: np.ndarray) -> np.ndarray:
        scores = np.repeat(self.intercepts[:, None], bins.shape[1], axis=1)
        add_to_scores(bins, self.splits, self.values, scores)
        return inverse_link(scores, self.loss).T


@dataclass(frozen=True)
class CrossFittedTrees:
    """A training row's coordinates come from the one model that did not see it."""

    folds: list[BoostedTrees]
    out_of_fold: Float32Array  # (training rows, outputs)

    def __post_init__(self) -> None:
        widths = {fold.intercepts.shape for fold in self.folds}
        require(widths == {self.out_of_fold.shape[1:]} and finite(self.out_of_fold), "trees")

    def __call__(self, cells: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """The coordinates of new rows."""
        return np.mean([fold(cells, n_jobs) for fold in self.folds], axis=0)


def to_bins(features: np.ndarray) -> np.ndarray:
    """From (rows, features) of numbers to (features, rows) of bytes."""
    return np.ascontiguousarray(np.rint(features).clip(0, MAX_BINS - 1).astype(np.uint8).T)


def add_to_scores(
    bins: np.ndarray, splits: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> None:
    leaves = np.empty(BLOCK_ROWS, np.int32)
    add_trees(bins.view(np.int8), splits, values, splits.shape[1], len(scores), leaves, scores)


def inverse_link(scores: np.ndarray, loss: int) -> np.ndarray:
    """The expected targets, from scores as (outputs, rows)."""
    if loss == SQUARED:
        return scores
    powers = np.exp(np.clip(scores, -16, 16))
    if loss == POISSON:
        return powers
    return powers / (1 + powers if loss == LOGISTIC else powers.sum(axis=0))
