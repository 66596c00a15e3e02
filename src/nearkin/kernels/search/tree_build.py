"""Builds the tree, a level at a time: kd splits, gathered into nodes of up to sixteen children.

Rows are reordered so that each node's are side by side.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.instructions import append
from nearkin.kernels.jit.primitives import lowest_bit
from nearkin.kernels.jit.spans import Doubles, Ints, Out, Reals, Singles, part
from nearkin.kernels.jit.vectors import (
    absolute,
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
    store,
    total,
    where,
)
from nearkin.kernels.search.columns import Columns, is_code
from nearkin.kernels.search.top_k import cutoff

FAN = 16
CHILD_BITS = 5
LEAF = 32
LANES = 16
MIN_LEAF_WIDTH = 1e-5  # for float32, relative to the leaf's distance from the centre
NODE_ROWS = FAN * LEAF  # the rows of a full node of leaves
NEARBY = 4 * NODE_ROWS  # values among which a cut may move
SWAPS = 1024  # rows examined at a time on each side of a split


class Tree(NamedTuple):
    table: Columns
    cuts: Ints  # (nodes, FAN + 1): where each child's rows start, and where the last one's stop
    children: Ints  # (nodes, FAN): the child's node, 0 for a leaf, or -1 for none
    parents: Ints  # each node's parent, and in the last bits which child it is; -1 for the root
    boxes: Out[Reals]  # (nodes, columns, 2, FAN): the lowest and highest value in each child
    single_boxes: Singles  # the same memory if it is float32, or else empty


@TypedKernel
def split_nodes(
    table: Columns,
    cuts: Out[Ints],
    splits: int,
    halve: bool,
    misplaced: Out[Ints],
    nearby: Out[Doubles],
) -> None:
    """Divide nodes among their children. Their cuts come in as [start, stop, stop, ...].

    With `halve`, rows are divided as they lie, which bounds the depth of the tree.
    """
    for node in range(0, len(cuts), FAN + 1):
        own = part(cuts, node, FAN + 1)
        # Short nodes go near the root, where they are few. Cuts are less even there.
        enough, growth = LEAF, FAN
        while enough * growth < own[FAN] - own[0]:
            enough, growth = enough * growth, FAN if enough < NODE_ROWS else 11
        for _ in range(splits):
            starts, stops = load(own, 0, FAN), load(own, 1, FAN)
            largest = lowest_bit(bits(stops - starts == greatest(stops - starts)))
            start, stop = own[largest], own[largest + 1]
            if stop - start <= enough:
                break
            middle = start if halve else _split(table, start, stop, misplaced, nearby)
            store(own, 1, where(lane_numbers(FAN) > largest, starts, stops))
            own[largest + 1] = middle if start < middle < stop else (start + stop) >> 1


@inline
def _split(table: Columns, start: int, stop: int, misplaced: Ints, nearby: Doubles) -> int:
    """Split near the mean of the column that varies most, judging from a sample of rows."""
    size = stop - start
    sample = convert(lane_numbers(LANES), np.int64) * size >> 4
    rounds = minimum(1 + (size >> 9), 16)
    widest, column, threshold = 0.0, 0, 0.0
    for j in range(table.width):
        at = j * table.stride + start
        origin = table.values[at]
        sums = squares = full(0.0, LANES)
        for i in range(rounds):
            gaps = gather(table.values, at + (i * size >> 4) // rounds, sample) - origin
            sums += gaps
            squares += gaps * gaps
        mean = total(sums) / (LANES * rounds)
        variance = total(squares) / (LANES * rounds) - mean * mean
        if is_code(table, j):
            variance = minimum(variance, 0.25) * (table.mismatch[j] * table.scale) ** 2
        better = variance > widest
        widest = variance if better else widest
        column, threshold = (j, origin + mean) if better else (column, threshold)
    if widest == 0:
        column, threshold = _widest_range(table, start, stop)
    keys = part(table.values, column * table.stride, table.stride)
    unit = NODE_ROWS if size > NODE_ROWS else LEAF
    reach = math.sqrt(widest) * minimum(1.0, (3 * unit + 100) / size)
    middle, threshold = _cut(keys, start, stop, threshold, reach, unit, nearby)
    _partition(table, keys, start, middle, stop, threshold, misplaced)
    return middle


@inline
def _cut(
    keys: Reals, start: int, stop: int, threshold: float, reach: float, unit: int, nearby: Doubles
) -> Any:
    """Where the rows at or below a threshold will end, and that threshold.

    It moves by up to `reach` if they then end at a multiple of `unit`, so that nodes and leaves
    are full and start on a cache line. It does not move across a gap, or into a tie.
    """
    middle = first = start
    count = 0
    for at in range(start, stop, LANES):
        values, inside = load(keys, at, LANES), lane_numbers(LANES) < stop - at
        middle += count_bits(bits((values <= threshold) & inside))
        first += count_bits(bits((values < threshold - reach) & inside))
        near = (values >= threshold - reach) & (values <= threshold + reach) & inside
        count = append(nearby, minimum(count, NEARBY), values, near)
    wanted = (middle + (unit >> 1)) & -unit
    wanted += unit * (wanted <= start) - unit * (wanted >= stop)
    if count >= NEARBY or not (first < wanted <= first + count and wanted < stop):
        return middle, threshold
    moved = cutoff(nearby, count, wanted - first, 0, part(nearby, NEARBY, NEARBY + 2 * LANES))
    for at in range(count):
        first += nearby[at] <= moved
    return (wanted, moved) if first == wanted else (middle, threshold)


@inline
def _widest_range(table: Columns, start: int, stop: int) -> Any:
    widest, column, middle = 0.0, 0, 0.0
    for j in range(table.width):
        low, high = _extent(table, j, start, stop)
        if high - low > widest:
            widest, column, middle = high - low, j, low / 2 + high / 2
    return column, middle


@inline
def _extent(table: Columns, column: int, start: int, stop: int) -> Any:
    low = high = full(table.values[column * table.stride + start], FAN)
    for at in range(start, stop, FAN):
        values = load(table.values, column * table.stride + at, FAN)
        inside = lane_numbers(FAN) < stop - at
        low = where(inside, minimum(values, low), low)
        high = where(inside, maximum(values, high), high)
    return least(low), greatest(high)


@inline
def _partition(
    table: Columns,
    keys: Reals,
    start: int,
    middle: int,
    stop: int,
    threshold: float,
    misplaced: Ints,
) -> None:
    """Move the rows at or below the threshold, which are `middle - start`, to the front."""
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
        for j in range(table.width):
            _swap(part(table.values, j * table.stride, table.stride), lefts, rights, count)
        _swap(table.rows, lefts, rights, count)
        listed -= count
        for i in range(listed):
            rights[i] = rights[count + i]


@inline
def _swap(values: Any, lefts: Ints, rights: Ints, count: int) -> None:
    for i in range(count):
        left, right = lefts[i], rights[i]
        values[left], values[right] = values[right], values[left]


@TypedKernel
def fit_boxes(tree: Tree, points: Reals, first: int, last: int) -> int:
    """Find the boxes of the children of some nodes, whose own children's are known.

    Returns how many of their rows are in leaves so small that rounding to float32 blurs them.
    """
    table, blurred = tree.table, 0
    for node in range(first, last):
        for child in range(FAN):
            at = node * (FAN + 1) + child
            start, stop = tree.cuts[at], tree.cuts[at + 1]
            below = tree.children[node * FAN + child]
            widest = length = 0.0
            for j in range(table.width):
                low, high = np.inf, -np.inf
                if below > 0:
                    at = (below * table.width + j) * 2 * FAN
                    low = least(load(tree.boxes, at, FAN))
                    high = greatest(load(tree.boxes, at + FAN, FAN))
                elif start < stop:
                    values = load(table.values, j * table.stride + start, LEAF)
                    inside = lane_numbers(LEAF) < stop - start
                    low, high = least(values, inside), greatest(values, inside)
                    length += absolute(low)
                    gap = high - low
                    widest = maximum(widest, np.inf if gap and is_code(table, j) else gap)
                at = (node * table.width + j) * 2 * FAN + child
                tree.boxes[at], tree.boxes[at + FAN] = low, high
            if widest < MIN_LEAF_WIDTH * length and _differ(points, table, start, stop - 1):
                blurred += stop - start
    return blurred


@inline
def _differ(points: Reals, table: Columns, one: int, other: int) -> bool:
    first, second = table.rows[one] * table.width, table.rows[other] * table.width
    differ = False
    for j in range(table.width):
        differ |= points[first + j] != points[second + j]
    return differ
