"""Searches the tree: nearest child first, skipping the boxes that lie beyond the k-th row so far.

A score is the float64 norm of the differences, squared if it is Euclidean.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.instructions import append
from nearkin.kernels.jit.primitives import call, lowest_bit
from nearkin.kernels.jit.spans import Doubles, Ints, Longs, Out, Reals, part, prefetch
from nearkin.kernels.jit.vectors import (
    bits,
    convert,
    full,
    lane_numbers,
    least,
    load,
    maximum,
    minimum,
    reinterpret,
    square_root,
    store,
    where,
)
from nearkin.kernels.search.collect import (
    Batch,
    Shortlist,
    admit,
    first_radius,
    read_row,
    write_result,
)
from nearkin.kernels.search.distances import (
    EUCLIDEAN,
    SAFE_HIGH,
    SAFE_LOW,
    MetricSpace,
    accumulate,
    distance_in_norm,
)
from nearkin.kernels.search.top_k import LANES, cutoff, keep_within, trim, trimmed_size
from nearkin.kernels.search.tree_build import FAN, LEAF, Tree

WIDENING = 1 + 4e-9  # far more than two orders of summing can differ by
VISITED = np.inf
LOWEST_KEY, HIGHEST_KEY, HIGHEST_BOUND = 1e-305, 1e308, 1.1e308
AHEAD = 4  # queries whose memory is fetched in advance


class Scoring(NamedTuple):
    """How the tree's scores relate to the metric's distances."""

    norm: int
    stretch: float  # a row at some distance has a norm of at most stretch × distance
    floor: float  # added to every bound on a score, for rounding near zero
    ranks_alike: bool  # whether scores put rows in the order of their distances, up to rounding
    is_distance: bool  # whether the norm is the distance, to the last bit


class WalkStack(NamedTuple):
    """Working memory for one query's walk."""

    query: Doubles  # embedded
    nodes: Longs  # from the root down
    keys: Doubles  # for each of those, its children's scores with the child in the last three bits
    scores: Doubles  # of the rows that may be among the best
    rows: Ints


@TypedKernel
def search_tree(
    space: MetricSpace,
    tree: Tree,
    scoring: Scoring,
    batch: Batch,
    queries: Ints,
    first_nodes: Ints,
    stack: Out[WalkStack],
    found: Out[Shortlist],
) -> tuple[int, int]:
    """Returns how many nodes and leaves were scored, and how many rows were measured.

    `first_nodes`, unless it is empty, gives for each query a node to start from.
    """
    k, norm = batch.k, scoring.norm
    visits = measured = 0
    for i in range(len(queries)):
        query = queries[i]
        _fetch(batch, queries[minimum(i + AHEAD, len(queries) - 1)], tree.columns, first_nodes)
        read_row(batch.embedded, query, stack.query)
        radius = first_radius(batch, query)
        bound = _bound(space, scoring, radius)
        node = first_nodes[query] if len(first_nodes) else 0
        depth = _descend_to(norm, tree, node, stack)
        visits += depth
        waiting = held = 0
        trim_at, has_bound = k, False
        while depth >= 0:
            if node >= 0:
                stack.nodes[depth] = node
                store(stack.keys, depth * FAN, _child_keys(norm, tree, node, stack.query))
                visits += 1
            keys = load(stack.keys, depth * FAN, FAN)
            node = -1
            near = keys <= minimum(bound, HIGHEST_BOUND)
            if bits(near):
                parent = stack.nodes[depth]
                chosen = near & (load(tree.children, parent * FAN, FAN) == 0)
                # Once the bound is about right, it costs more to order leaves than to score them.
                if not (has_bound and bits(chosen)):
                    chosen = keys == least(keys)
                store(stack.keys, depth * FAN, where(chosen, VISITED, keys))
                lanes = bits(chosen)
                if tree.children[parent * FAN + lowest_bit(lanes)]:
                    node = tree.children[parent * FAN + lowest_bit(lanes)]
                    depth += 1
                    continue
                while lanes:
                    cut = parent * (FAN + 1) + lowest_bit(lanes)
                    lanes &= lanes - 1
                    waiting = _score_leaf(norm, tree, cut, stack, waiting, bound)
                    visits += 1
                if waiting < trim_at:
                    continue
            else:
                has_bound = bound < np.inf
                depth -= 1
                if depth >= 0:
                    continue
            # The list is due to be trimmed, or the walk has ended.
            if scoring.ranks_alike and waiting >= (k if depth >= 0 else trimmed_size(k)):
                kth = cutoff(stack.scores, waiting, k, (k >> 2) + 1, found.spare)
                bound = minimum(bound, kth * WIDENING + scoring.floor)
                waiting = keep_within(stack.scores, stack.rows, 0, waiting, bound)
            trim_at = waiting + (k >> 1) + 2
            if depth < 0 or not scoring.ranks_alike or waiting > 2 * trimmed_size(k):
                measured += 0 if scoring.is_distance else waiting
                held = _measure_waiting(
                    space, scoring, batch, query, stack, waiting, found, held, radius
                )
                waiting, trim_at = 0, (k >> 1) + 2
                if held >= (k if depth >= 0 else trimmed_size(k) + LANES):
                    held, radius = trim(found.distances, found.rows, held, k, k, found.spare)
                    bound = minimum(bound, _bound(space, scoring, radius))
        write_result(batch, query, found, held)
    return visits, measured


@inline
def _fetch(batch: Batch, query: int, columns: int, first_nodes: Ints) -> None:
    prefetch(batch.embedded, query * columns)
    prefetch(batch.embedded, (query + 1) * columns - 1)
    if len(first_nodes):
        prefetch(first_nodes, query)
    for at in range(query * batch.k, query * batch.k + minimum(batch.k, 32), 8):
        prefetch(batch.distances, at)
        prefetch(batch.rows, at)
    prefetch(batch.distances, (query + 1) * batch.k - 1)
    prefetch(batch.rows, (query + 1) * batch.k - 1)


@inline
def _descend_to(norm: int, tree: Tree, first_node: int, stack: WalkStack) -> int:
    """Fill the stack as if the walk had gone straight to a node, and return that node's depth.

    Unlike a real descent, no step waits for the one before it.
    """
    node = first_node
    for depth in range(tree.depths[first_node] - 1, -1, -1):
        node, child = tree.parents[node] >> 3, tree.parents[node] & 7
        keys = _child_keys(norm, tree, node, stack.query)
        stack.nodes[depth] = node
        store(stack.keys, depth * FAN, where(lane_numbers(FAN) == child, VISITED, keys))
    return tree.depths[first_node]


@inline
def _bound(space: MetricSpace, scoring: Scoring, radius: float) -> float:
    length = scoring.stretch * distance_in_norm(space, radius)
    return (length * length if scoring.norm == EUCLIDEAN else length) * WIDENING + scoring.floor


@inline
def _add_column(norm: int, tree: Tree, column: int, sums: Any, gaps: Any) -> Any:
    if len(tree.mismatch) and tree.mismatch[column] > 0:
        gaps = where(gaps != 0, tree.mismatch[column], gaps)
    return accumulate(norm & 3, sums, gaps)


@inline
def _child_keys(norm: int, tree: Tree, node: int, query: Doubles) -> Any:
    sums = full(0.0, FAN)
    for j in range(tree.columns):
        at = (node * tree.columns + j) * 2 * FAN
        below = load(tree.boxes, at, FAN) - query[j]
        above = full(query[j], FAN) - load(tree.boxes, at + FAN, FAN)
        sums = _add_column(norm, tree, j, sums, maximum(maximum(below, above), 0.0))
    sums = minimum(maximum(sums, LOWEST_KEY), HIGHEST_KEY)
    numbered = reinterpret(sums, np.int64) & ~7 | convert(lane_numbers(FAN), np.int64)
    keys = reinterpret(numbered, np.float64)
    at = node * (FAN + 1)
    return where(load(tree.cuts, at, FAN) < load(tree.cuts, at + 1, FAN), keys, VISITED)


@inline
def _score_leaf(
    norm: int, tree: Tree, cut: int, stack: WalkStack, waiting: int, bound: float
) -> int:
    start = tree.cuts[cut]
    sums = full(0.0, LEAF)
    for j in range(tree.columns):
        gaps = load(tree.values, j * tree.stride + start, LEAF) - stack.query[j]
        sums = _add_column(norm, tree, j, sums, gaps)
    within = (sums <= bound) & (lane_numbers(LEAF) < tree.cuts[cut + 1] - start)
    if not bits(within):
        return waiting
    append(stack.rows, waiting, load(tree.rows, start, LEAF), within)
    return append(stack.scores, waiting, sums, within)


@inline
def _measure_waiting(
    space: MetricSpace,
    scoring: Scoring,
    batch: Batch,
    query: int,
    stack: WalkStack,
    waiting: int,
    found: Shortlist,
    held: int,
    radius: float,
) -> int:
    """Give the waiting rows their distances, and hold the ones within the radius."""
    read_row(batch.queries, query, found.query)
    for i in range(0, waiting, LANES):
        store(found.rows, held + i, load(stack.rows, i, LANES))
    if not scoring.is_distance:
        return admit(space, found, held, waiting, radius)
    for i in range(0, waiting, LANES):
        scores = load(stack.scores, i, LANES)
        unsafe = 0
        if scoring.norm == EUCLIDEAN:
            listed = lane_numbers(LANES) < waiting - i
            unsafe = bits(((scores < SAFE_LOW) | (scores > SAFE_HIGH)) & listed)
            scores = square_root(scores)
        store(found.distances, held + i, scores)
        while unsafe:
            at = held + i + lowest_bit(unsafe)
            unsafe &= unsafe - 1
            call(
                space.measure,
                space,
                found.query,
                part(found.rows, at, 1),
                part(found.distances, at, 1),
            )
    return keep_within(found.distances, found.rows, held, held + waiting, radius)


@TypedKernel
def locate(
    tree: Tree, norm: int, queries: Reals, first_nodes: Out[Ints], query: Out[Doubles]
) -> None:
    """Find for each query the node that holds its nearest leaf, as far as boxes tell."""
    for start in range(0, len(first_nodes), 32):
        # A level at a time, so that the CPU can work on several queries at once.
        moving = (1 << minimum(32, len(first_nodes) - start)) - 1
        while moving:
            left = moving
            while left:
                lane = lowest_bit(left)
                left &= left - 1
                i = start + lane
                read_row(queries, i, query)
                child = (
                    reinterpret(least(_child_keys(norm, tree, first_nodes[i], query)), np.int64) & 7
                )
                below = tree.children[first_nodes[i] * FAN + child]
                first_nodes[i] = maximum(first_nodes[i], below)
                moving ^= (below == 0) << lane


@TypedKernel
def sort_by_first_node(first_nodes: Ints, order: Out[Ints], counts: Out[Ints]) -> None:
    for i in range(len(first_nodes)):
        counts[first_nodes[i]] += 1
    before = 0
    for node in range(len(counts)):
        counts[node], before = before, before + counts[node]
    for i in range(len(first_nodes)):
        order[counts[first_nodes[i]]] = i
        counts[first_nodes[i]] += 1
