"""The tree kernels against a booster that tries every split, one row at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin.kernels.learn.trees import (
    BLOCK_ROWS,
    LOGISTIC,
    POISSON,
    SOFTMAX,
    SQUARED,
    TreeScratch,
    TreeSettings,
    add_trees,
    grow_trees,
)

RATE, PENALTY, DEPTH = 0.3, 2.0, 3


def derivatives(loss, scores, targets, weights):
    means, hessians = scores, np.ones_like(scores)
    if loss == POISSON:
        means = hessians = np.exp(scores)
    elif loss != SQUARED:
        means = np.exp(scores) / (1 + np.exp(scores) if loss == LOGISTIC else np.exp(scores).sum(0))
        hessians = means * (1 - means)
    return (targets - means) * weights, hessians * weights


def naive_tree(bins, gradients, hessians):
    """Each level's best split, and the leaves' Newton steps."""
    penalty, leaves, splits = PENALTY * hessians[:, ::4].mean(), np.zeros(bins.shape[1], int), []

    def sums(leaves, values):
        return np.array([np.bincount(leaves, line, 2**DEPTH) for line in values])

    for level in range(DEPTH):
        options = {
            (feature, last): leaves + 2**level * (column > last)
            for feature, column in enumerate(bins)
            for last in range(column.max())
        }
        gains = {
            split: np.sum(sums(new, gradients) ** 2 / (sums(new, hessians) + penalty))
            for split, new in options.items()
        }
        splits.append(max(gains, key=gains.get))
        leaves = options[splits[-1]]
    return splits, RATE * sums(leaves, gradients) / (sums(leaves, hessians) + penalty), leaves


@pytest.mark.parametrize("loss", [SQUARED, POISSON, LOGISTIC, SOFTMAX])
def test_grown_trees_are_the_best_ones(loss, rng):
    rows, trees, outputs = 400, 3, 3 if loss == SOFTMAX else 1
    bins = np.array([rng.integers(0, count, rows) for count in (2, 7, 30, 12)], np.uint8)
    signal = bins[0] * (bins[1] > 2) + np.sin(bins[2] / 5) + rng.normal(0, 0.3, rows)
    targets = {
        SQUARED: [signal],
        POISSON: [np.exp(signal / 2)],
        LOGISTIC: [signal > 0.5],
        SOFTMAX: np.digitize(signal, [0, 1]) == np.arange(3)[:, None],
    }[loss]
    targets, weights = np.array(targets, np.float32), rng.uniform(0.5, 1.5, rows).astype(np.float32)
    settings = TreeSettings(loss, outputs, DEPTH, RATE, PENALTY, 1e9, len(bins), 0.0)
    scratch, scores = TreeScratch.of(settings, rows, len(bins), 30), np.zeros_like(targets)
    splits = np.empty((trees, DEPTH, 2), np.int64)
    values = np.empty((trees, outputs, 2**DEPTH), np.float32)
    counts = bins.max(axis=1).astype(np.int32) + 1
    grow_trees(
        bins.view(np.int8), counts, targets, weights, settings, 0, scratch, scores, splits, values
    )

    expected = np.zeros(targets.shape)
    for tree in range(trees):
        best, steps, leaves = naive_tree(bins, *derivatives(loss, expected, targets, weights))
        assert splits[tree].tolist() == list(map(list, best))
        assert_allclose(values[tree], steps, atol=1e-3)
        expected += steps[:, leaves]
    assert_allclose(scores, expected, atol=2e-3)


@pytest.mark.parametrize(("rows", "depth"), [(1, 1), (BLOCK_ROWS, 3), (BLOCK_ROWS + 1, 8)])
def test_scores_are_the_sums_of_leaves(rows, depth, rng):
    bins = rng.integers(0, 256, (5, rows)).astype(np.uint8)
    splits = np.stack([rng.integers(0, 5, (9, depth)), rng.integers(0, 256, (9, depth))], axis=2)
    values = rng.normal(size=(9, 2, 2**depth)).astype(np.float32)
    scores = np.zeros((2, rows), np.float32)
    padded = np.pad(bins.ravel(), (0, BLOCK_ROWS)).view(np.int8)
    add_trees(padded, splits, values, depth, 2, np.empty(BLOCK_ROWS, np.int8), scores)
    leaves = [
        sum(2**level * (bins[feature] > last) for level, (feature, last) in enumerate(tree))
        for tree in splits
    ]
    expected = sum(own[:, at] for own, at in zip(values, leaves, strict=True))
    assert_allclose(scores, expected, atol=1e-5)
