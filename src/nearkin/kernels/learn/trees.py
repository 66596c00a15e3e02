"""Gradient boosting (Friedman, 2001) of oblivious trees, which ask one question at each level.

Cells are binned, and splits are found from cumulative histograms of gradients and hessians. Arrays
are laid out by feature or by output, so that the loops over rows run in vector registers.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.hashing import scramble
from nearkin.kernels.jit.compile import TypedKernel, inline, routine
from nearkin.kernels.jit.spans import Bytes, Ints, Longs, Out, Singles, part
from nearkin.kernels.jit.vectors import full, load, maximum, minimum, store, where

SQUARED, POISSON, LOGISTIC, SOFTMAX = range(4)
MAX_BINS = 256
MAX_STEP = 3.0  # of a leaf, under a log or logit link, where a Newton step can overshoot
BLOCK_ROWS = 128

_scramble = inline(scramble)


class TreeSettings(NamedTuple):
    loss: int
    outputs: int
    depth: int
    rate: float
    penalty: float  # on a leaf's value, in rows of mean hessian
    sampled_rows: float  # how many the splits of a tree are chosen on
    sampled_features: int
    noise: float  # added to each split's gain, in units of what one leaf gains by chance


class TreeScratch(NamedTuple):
    derivatives: Singles  # (outputs, rows, 2): gradient and hessian
    sizes: Singles  # (rows,): of the gradients
    leaves: Ints  # (rows,)
    sample: Ints  # (rows,)
    side: Ints  # (2, rows): the sample's rows on one side of a split, and their leaves before it
    side_derivatives: Singles  # (rows, 2)
    features: Ints  # (features,): the sampled ones come first
    histograms: Singles  # (sampled features, outputs, leaves / 2, bins, 2), cumulative over bins
    gains: Singles  # (bins,)
    totals: Singles  # (leaves, 2)

    @classmethod
    def of(cls, settings: TreeSettings, rows: int, features: int, bins: int) -> "TreeScratch":
        leaves = 2**settings.depth
        return cls(
            np.empty((settings.outputs, rows, 2), np.float32),
            np.empty(rows, np.float32),
            np.empty(rows, np.int32),
            np.empty(rows, np.int32),
            np.empty((2, rows), np.int32),
            np.empty((rows, 2), np.float32),
            np.arange(features, dtype=np.int32),
            np.empty((settings.sampled_features, settings.outputs, leaves, bins), np.float32),
            np.empty(bins, np.float32),
            np.empty((leaves, 2), np.float32),
        )


@TypedKernel
def grow_trees(
    bins: Bytes,  # (features, rows)
    bin_counts: Ints,  # (features,)
    targets: Singles,  # (outputs, rows)
    weights: Singles,  # (rows,), 1 on average
    settings: TreeSettings,
    seed: int,
    scratch: Out[TreeScratch],
    scores: Out[Singles],  # (outputs, rows), added to
    splits: Out[Longs],  # (trees, depth, 2): a feature, and its last bin on the lower side
    values: Out[Singles],  # (trees, outputs, leaves)
) -> None:
    rows, depth, leaf_count = len(weights), settings.depth, 1 << settings.depth
    for tree in range(len(splits) // (2 * depth)):
        salt = _scramble(_scramble(np.uint64(seed)) + np.uint64(tree))
        hessian, variance = _differentiate(targets, weights, scores, settings, scratch)
        penalty = np.float32(settings.penalty * hessian)
        sampled = _draw(settings, scratch, salt)
        for row in range(rows):
            scratch.leaves[row] = 0
        for level in range(depth):
            _update_histograms(bins, bin_counts, settings, scratch, sampled, level)
            noise = np.float32(settings.noise * variance / hessian)
            feature, last = _best_split(bin_counts, settings, scratch, level, penalty, noise, salt)
            at = 2 * (tree * depth + level)
            splits[at], splits[at + 1] = feature, last
            column, bit = part(bins, feature * rows, rows), np.int32(1 << level)
            for row in range(rows):
                scratch.leaves[row] |= (
                    bit if np.uint8(column[row]) > np.uint8(last) else np.int32(0)
                )
        for output in range(settings.outputs):
            own = part(values, (tree * settings.outputs + output) * leaf_count, leaf_count)
            _newton_step(settings, scratch, output, penalty, own)
            for row in range(rows):
                scores[output * rows + row] += own[scratch.leaves[row]]


@TypedKernel
def add_trees(
    bins: Bytes,  # (features, rows), and then BLOCK_ROWS of padding
    splits: Longs,
    values: Singles,
    depth: int,  # at most 8, so that a leaf's number is a byte
    outputs: int,
    leaves: Out[Bytes],  # (BLOCK_ROWS,), scratch
    scores: Out[Singles],  # (outputs, rows), added to
) -> None:
    rows, leaf_count = len(scores) // outputs, 1 << depth
    for first in range(0, rows, BLOCK_ROWS):
        count = minimum(BLOCK_ROWS, rows - first)
        for tree in range(len(splits) // (2 * depth)):
            found = full(np.int8(0), BLOCK_ROWS)
            for at in range(2 * (tree + 1) * depth - 2, 2 * tree * depth - 2, -2):
                # Bytes are compared as signed, so both sides are moved down by 128.
                above = (load(bins, splits[at] * rows + first, BLOCK_ROWS) ^ -128) > splits[
                    at + 1
                ] - 128
                found = where(above, found + found + 1, found + found)
            store(leaves, 0, found)
            for output in range(outputs):
                own = part(values, (tree * outputs + output) * leaf_count, leaf_count)
                sums = part(scores, output * rows + first, count)
                for row in range(count):
                    sums[row] += own[leaves[row] & 255]


@inline
def _uniform(bits: Any) -> np.float32:
    return np.float32(np.int32(_scramble(bits) >> np.uint64(40))) * np.float32(2.0**-24)


@inline
def _exp(power: np.float32) -> np.float32:
    """To about four digits, as the 32nd power of a series. Unlike a call, it is vectorised."""
    x = minimum(maximum(power, np.float32(-16)), np.float32(16)) * np.float32(1 / 32)
    y = np.float32(1 / 6) + x * (np.float32(1 / 24) + x * np.float32(1 / 120))
    y = np.float32(1) + x * (np.float32(1) + x * (np.float32(1 / 2) + x * y))
    for _ in range(5):
        y *= y
    return y


@routine
def _differentiate(
    targets: Singles,
    weights: Singles,
    scores: Singles,
    settings: TreeSettings,
    scratch: TreeScratch,
) -> tuple[float, float]:
    """Set the derivatives and their sizes. Returns the mean hessian and mean squared gradient."""
    rows, one, loss = len(weights), np.float32(1), settings.loss
    sizes, sums = scratch.sizes, scratch.side_derivatives
    for row in range(rows):
        sizes[row] = 0
    if loss == SOFTMAX:
        for row in range(rows):
            sums[row] = 0
        for output in range(settings.outputs):
            for row in range(rows):
                sums[row] += _exp(scores[output * rows + row])
    hessians = squares = 0.0
    for output in range(settings.outputs):
        own = part(scratch.derivatives, 2 * output * rows, 2 * rows)
        for row in range(rows):
            mean, hessian = scores[output * rows + row], one
            if loss != SQUARED:
                mean = hessian = _exp(mean)
            if loss >= LOGISTIC:
                mean /= sums[row] if loss == SOFTMAX else one + mean
                hessian = mean * (one - mean)
            gradient = (targets[output * rows + row] - mean) * weights[row]
            own[2 * row], own[2 * row + 1] = gradient, hessian * weights[row]
            sizes[row] += abs(gradient)
        for row in range(0, rows, 4):  # a scale needs no more
            hessians, squares = hessians + own[2 * row + 1], squares + own[2 * row] ** 2
    count = settings.outputs * ((rows + 3) // 4)
    return hessians / count + 1e-6, squares / count


@routine
def _draw(settings: TreeSettings, scratch: TreeScratch, salt: Any) -> int:
    """Sample the features, and the rows by the size of their gradients. Returns how many rows.

    `sizes` become the factors that keep the sample's sums unbiased.
    """
    features, sizes, rows = scratch.features, scratch.sizes, len(scratch.sizes)
    for at in range(settings.sampled_features):
        other = at + np.int64(_uniform(salt - np.uint64(at + 1)) * (len(features) - at))
        features[at], features[other] = features[other], features[at]
    total = 1e-20
    for row in range(0, rows, 4):
        total += 4 * sizes[row]
    base = np.float32(0.5 * settings.sampled_rows / rows)
    gain, one = np.float32(0.5 * settings.sampled_rows / total), np.float32(1)
    for row in range(rows):
        chance = minimum(base + gain * sizes[row], one)
        sizes[row] = one / chance if _uniform(salt + np.uint64(row)) < chance else np.float32(0)
    count = 0
    for row in range(rows):
        scratch.sample[count] = row
        count += sizes[row] > 0
    return count


@inline
def _histograms(settings: TreeSettings, scratch: TreeScratch, at: int, output: int) -> Singles:
    """Those of one sampled feature and output, a leaf's after another's."""
    room = len(scratch.gains) << settings.depth
    return part(scratch.histograms, (at * settings.outputs + output) * room, room)


@routine
def _update_histograms(
    bins: Bytes,
    bin_counts: Ints,
    settings: TreeSettings,
    scratch: TreeScratch,
    sampled: int,
    level: int,
) -> None:
    """Count the rows on the smaller side of the last split, and subtract for the other side."""
    rows, parents, upper = len(scratch.sizes), (1 << level) >> 1, 0
    for at in range(sampled):
        upper += (scratch.leaves[scratch.sample[at]] & parents) > 0
    wanted, count = parents * (2 * upper <= sampled), 0
    side, side_leaves = part(scratch.side, 0, rows), part(scratch.side, rows, rows)
    for at in range(sampled):
        row = scratch.sample[at]
        side[count], side_leaves[count] = row, scratch.leaves[row] & (parents - 1)
        count += (scratch.leaves[row] & parents) == wanted

    for output in range(settings.outputs):
        for at in range(count):
            pair = load(scratch.derivatives, 2 * (output * rows + side[at]), 2)
            store(scratch.side_derivatives, 2 * at, pair * scratch.sizes[side[at]])
        for position in range(settings.sampled_features):
            feature = scratch.features[position]
            column, size = part(bins, feature * rows, rows), 2 * bin_counts[feature]
            whole = _histograms(settings, scratch, position, output)
            old, new = whole, part(whole, parents * size, maximum(parents, 1) * size)
            for at in range(len(new)):
                new[at] = 0
            for at in range(count):
                cell = side_leaves[at] * size + 2 * (column[side[at]] & 255)
                store(new, cell, load(new, cell, 2) + load(scratch.side_derivatives, 2 * at, 2))
            for first in range(0, len(new), size):
                below = full(np.float32(0), 2)
                for cell in range(first, first + size, 2):
                    below += load(new, cell, 2)
                    store(new, cell, below)
            if wanted:
                for at in range(parents * size):
                    old[at] -= new[at]
            else:
                for at in range(parents * size):
                    old[at], new[at] = new[at], old[at] - new[at]


@routine
def _best_split(
    bin_counts: Ints,
    settings: TreeSettings,
    scratch: TreeScratch,
    level: int,
    penalty: np.float32,
    noise: np.float32,
    salt: Any,
) -> tuple[int, int]:
    gains, zero = scratch.gains, np.float32(0)
    best, best_feature, best_last = np.float32(-1), 0, MAX_BINS - 1
    for position in range(settings.sampled_features):
        feature = scratch.features[position]
        count = bin_counts[feature]
        own_salt = _scramble(salt ^ np.uint64(feature * settings.depth + level))
        for last in range(count):
            gains[last] = noise * _uniform(own_salt + np.uint64(last))
        for output in range(settings.outputs):
            whole = _histograms(settings, scratch, position, output)
            for leaf in range(1 << level):
                sums = part(whole, 2 * leaf * count, 2 * count)
                gradient, hessian = sums[2 * count - 2], sums[2 * count - 1]
                for last in range(count):
                    low, high = sums[2 * last], gradient - sums[2 * last]
                    low_hessian = maximum(sums[2 * last + 1], zero) + penalty
                    high_hessian = maximum(hessian - sums[2 * last + 1], zero) + penalty
                    gains[last] += (low * low * high_hessian + high * high * low_hessian) / (
                        low_hessian * high_hessian
                    )
        for last in range(count - 1):
            if gains[last] > best:
                best, best_feature, best_last = gains[last], feature, last
    return best_feature, best_last


@routine
def _newton_step(
    settings: TreeSettings, scratch: TreeScratch, output: int, penalty: np.float32, values: Singles
) -> None:
    rows, totals = len(scratch.leaves), scratch.totals
    for at in range(len(totals)):
        totals[at] = 0
    for row in range(rows):
        at, pair = 2 * scratch.leaves[row], load(scratch.derivatives, 2 * (output * rows + row), 2)
        store(totals, at, load(totals, at, 2) + pair)
    limit = np.float32(np.inf if settings.loss == SQUARED else MAX_STEP)
    for leaf in range(len(values)):
        step = totals[2 * leaf] / (totals[2 * leaf + 1] + penalty)
        values[leaf] = settings.rate * minimum(maximum(step, -limit), limit)
