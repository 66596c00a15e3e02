"""Builds the tree, a level at a time: kd splits, gathered into nodes of up to eight children.

Rows are stored column by column, and reordered so that each node's are side by side.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.instructions import append
from nearkin.kernels.jit.spans import Doubles, Ints, Out, Reals, part
from nearkin.kernels.jit.vectors import (
    bits,
    convert,
    count_bits,
    full,
    gather,
    greatest,
    lane_numbers,
    least,
    load,
    maximum,
    minimum,
    total,
    where,
)

FAN = 8
LEAF = 32
LANES = 16
SWAPS = 1024  # rows examined at a time on each side of a split


class Tree(NamedTuple):
    columns: int
    stride: int  # between two columns of `values`; at least LEAF more than there are rows
    values: Out[Reals]
    rows: Out[Ints]
    mismatch: Doubles
    cuts: Ints  # (nodes, FAN + 1): where each child's rows start, and where the last one's stop
    children: Ints  # (nodes, FAN): the child's node, or 0 for a leaf
    parents: Ints  # of each node, its place in `children`
    depths: Ints
    boxes: Out[Reals]  # (nodes, columns, 2, FAN): the lowest and highest value in each child


@TypedKernel
def transpose(tree: Tree, points: Reals, start: int, stop: int) -> None:
    for first in range(start, stop, 64):
        for j in range(tree.columns):
            for at in range(first, minimum(first + 64, stop)):
                tree.values[j * tree.stride + at] = points[tree.rows[at] * tree.columns + j]


@TypedKernel
def split_nodes(tree: Tree, cuts: Out[Ints], halve: bool, misplaced: Out[Ints]) -> None:
    """Divide nodes among their children. Their cuts come in as [start, stop, stop, ...].

    With `halve`, rows are divided as they lie, which bounds the depth of the tree.
    """
    for node in range(0, len(cuts), FAN + 1):
        own = part(cuts, node, FAN + 1)
        # Short nodes go near the root, where they are few.
        enough = LEAF
        while enough * 6 < own[FAN] - own[0]:
            enough *= 6
        for _ in range(FAN - 1):
            largest = 0
            for child in range(1, FAN):
                bigger = own[child + 1] - own[child] > own[largest + 1] - own[largest]
                largest = child if bigger else largest
            start, stop = own[largest], own[largest + 1]
            if stop - start <= enough:
                break
            middle = start if halve else _split(tree, start, stop, misplaced)
            for child in range(FAN, 0, -1):
                own[child] = own[child - 1] if child > largest else own[child]
            own[largest + 1] = middle if start < middle < stop else (start + stop) >> 1


@inline
def _split(tree: Tree, start: int, stop: int, misplaced: Ints) -> int:
    """Split at the mean of the column that varies most, judging from a sample of rows."""
    size = stop - start
    sample = convert(lane_numbers(LANES), np.int64) * size >> 4
    rounds = minimum(1 + (size >> 9), 16)
    widest, column, threshold = 0.0, 0, 0.0
    for j in range(tree.columns):
        at = j * tree.stride + start
        origin = tree.values[at]
        sums = squares = full(0.0, LANES)
        for i in range(rounds):
            gaps = gather(tree.values, at + (i * size >> 4) // rounds, sample) - origin
            sums += gaps
            squares += gaps * gaps
        mean = total(sums) / (LANES * rounds)
        variance = total(squares) / (LANES * rounds) - mean * mean
        if len(tree.mismatch):
            variance = _of_codes(variance, tree.mismatch[j])
        better = variance > widest
        widest = variance if better else widest
        column, threshold = (j, origin + mean) if better else (column, threshold)
    if widest == 0:
        column, threshold = _widest_range(tree, start, stop)
    return _partition(tree, start, stop, column, threshold, misplaced)


@inline
def _of_codes(variance: float, mismatch: float) -> float:
    return minimum(variance, 0.25) * mismatch * mismatch if mismatch > 0 else variance


@inline
def _widest_range(tree: Tree, start: int, stop: int) -> Any:
    widest, column, middle = 0.0, 0, 0.0
    for j in range(tree.columns):
        low, high = _extent(tree, j, start, stop)
        if high - low > widest:
            widest, column, middle = high - low, j, low / 2 + high / 2
    return column, middle


@inline
def _extent(tree: Tree, column: int, start: int, stop: int) -> Any:
    low = high = full(tree.values[column * tree.stride + start], FAN)
    for at in range(start, stop, FAN):
        values = load(tree.values, column * tree.stride + at, FAN)
        inside = lane_numbers(FAN) < stop - at
        low = where(inside, minimum(values, low), low)
        high = where(inside, maximum(values, high), high)
    return least(low), greatest(high)


@inline
def _partition(
    tree: Tree, start: int, stop: int, column: int, threshold: float, misplaced: Ints
) -> int:
    """Move the rows at or below the threshold to the front, and return where they end."""
    keys = part(tree.values, column * tree.stride, tree.stride)
    middle = start
    for at in range(start, stop, LANES):
        below = (load(keys, at, LANES) <= threshold) & (lane_numbers(LANES) < stop - at)
        middle += count_bits(bits(below))
    # Each side has as many misplaced rows as the other. List some of each, and swap them.
    lefts, rights = part(misplaced, 0, SWAPS + LANES), part(misplaced, SWAPS + LANES, SWAPS + LANES)
    left, right, listed = start, middle, 0
    while left < middle:
        count = 0
        while left < middle and count <= SWAPS - 2 * LANES:
            places = lane_numbers(LANES) + left
            wrong = (load(keys, left, LANES) > threshold) & (places < middle)
            count = append(lefts, count, places, wrong)
            left += LANES
        while listed < count:
            places = lane_numbers(LANES) + right
            wrong = (load(keys, right, LANES) <= threshold) & (places < stop)
            listed = append(rights, listed, places, wrong)
            right += LANES
        for j in range(tree.columns):
            _swap(part(tree.values, j * tree.stride, tree.stride), lefts, rights, count)
        _swap(tree.rows, lefts, rights, count)
        listed -= count
        for i in range(listed):
            rights[i] = rights[count + i]
    return middle


@inline
def _swap(values: Any, lefts: Ints, rights: Ints, count: int) -> None:
    for i in range(count):
        left, right = lefts[i], rights[i]
        values[left], values[right] = values[right], values[left]


@TypedKernel
def fit_boxes(tree: Tree, first: int, last: int) -> None:
    """Find the boxes of the children of some nodes, whose own children's are known."""
    for node in range(first, last):
        for child in range(FAN):
            at = node * (FAN + 1) + child
            start, stop = tree.cuts[at], tree.cuts[at + 1]
            below = tree.children[node * FAN + child]
            for j in range(tree.columns):
                low, high = np.inf, -np.inf
                if below:
                    at = (below * tree.columns + j) * 2 * FAN
                    low = least(load(tree.boxes, at, FAN))
                    high = greatest(load(tree.boxes, at + FAN, FAN))
                elif start < stop:
                    values = load(tree.values, j * tree.stride + start, LEAF)
                    inside = lane_numbers(LEAF) < stop - start
                    low, high = least(values, inside), greatest(values, inside)
                at = (node * tree.columns + j) * 2 * FAN + child
                tree.boxes[at], tree.boxes[at + FAN] = low, high
