"""Boosted trees, whose predictions are coordinates of the rows. See boosting.py for their fit."""

from dataclasses import dataclass
from functools import cached_property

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

MAX_DEPTH = 8
BATCH_ROWS = 32 * BLOCK_ROWS  # binned at a time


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
        return _mean_of([self], self.binning, cells, n_jobs)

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
        first = self.folds[0]
        alike = (
            f.loss == first.loss and f.binning.knots.equals(first.binning.knots) for f in self.folds
        )
        require(all(alike) and not any(fold.binning.salt for fold in self.folds), "trees")

    def __call__(self, cells: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """The coordinates of new rows."""
        return _mean_of(self.folds, self._binning, cells, n_jobs)

    @cached_property
    def _binning(self) -> Curves:
        """The features of all the folds, so that a cell is placed among its knots only once."""
        blocks, before = [], 0
        for fold in self.folds:
            blocks += [b._replace(first=before + b.first) for b in fold.binning.curve_blocks()]
            before += fold.binning.features
        return Curves.of(self.folds[0].binning.knots, blocks)


def _mean_of(
    models: list[BoostedTrees], binning: Curves, cells: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """`binning` gives one model's features after another's."""
    intercepts = np.array([model.intercepts for model in models])[:, :, None]
    means = np.empty((len(cells), intercepts.shape[1]), np.float32)

    def work(start: int, stop: int) -> None:
        for first in range(start, stop, BATCH_ROWS):
            rows = slice(first, min(stop, first + BATCH_ROWS))
            count, leaves = rows.stop - first, np.empty(BLOCK_ROWS, np.int8)
            bins, scores = _padded(to_bins(binning(cells[rows]))), intercepts.repeat(count, axis=2)
            for model, own in zip(models, scores, strict=True):
                depth = model.splits.shape[1]
                add_trees(bins, model.splits, model.values, depth, len(own), leaves, own)
                bins = bins[model.binning.features * count :]
            means[rows] = inverse_link(scores, models[0].loss).sum(axis=0).T / len(models)

    trees = len(models) * len(models[0].splits)
    run_chunks(work, len(cells), trees * intercepts.shape[1] / 2, n_jobs, grain=BLOCK_ROWS)
    return means


def to_bins(features: np.ndarray) -> np.ndarray:
    """From (rows, features) of numbers to (features, rows) of bytes."""
    clipped = np.minimum(np.maximum(np.rint(features), 0), MAX_BINS - 1)
    return np.ascontiguousarray(clipped.astype(np.uint8).T)


def add_to_scores(
    bins: np.ndarray, splits: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> None:
    leaves = np.empty(BLOCK_ROWS, np.int8)
    add_trees(_padded(bins), splits, values, splits.shape[1], len(scores), leaves, scores)


def _padded(bins: np.ndarray) -> np.ndarray:
    return np.concatenate([bins.ravel(), np.zeros(BLOCK_ROWS, np.uint8)]).view(np.int8)


def inverse_link(scores: np.ndarray, loss: int) -> np.ndarray:
    """The expected targets, from scores as (..., outputs, rows)."""
    if loss == SQUARED:
        return scores
    powers = np.exp(np.minimum(np.maximum(scores, -16), 16))
    if loss == POISSON:
        return powers
    if loss == LOGISTIC:
        return powers / (1 + powers)
    # NumPy's own sum would add up a lone row's classes in another order, and so round differently.
    return powers / np.expand_dims(sum(powers.swapaxes(0, -2)), -2)
