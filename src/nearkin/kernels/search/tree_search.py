"""Searches the tree, skipping the boxes that lie beyond the k-th row so far.

A query starts at its nearest leaves and works outwards. Nodes and leaves wait on two stacks, and
are visited many at a time, the nearest first, so that no branch depends on a single box.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.instructions import append
from nearkin.kernels.jit.primitives import lowest_bit
from nearkin.kernels.jit.spans import Ints, Out, Reals, part, prefetch
from nearkin.kernels.jit.target import AVX2, AVX512
from nearkin.kernels.jit.vectors import (
    bits,
    counters,
    full,
    lane_numbers,
    least,
    load,
    maximum,
    minimum,
    store,
    tally,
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
from nearkin.kernels.search.columns import (
    UNBOUNDED,
    Bounds,
    admit_places,
    length_limit,
    length_of,
    radius_limit,
    read_query,
)
from nearkin.kernels.search.distances import MetricSpace
from nearkin.kernels.search.top_k import LANES, cutoff, keep_within, trim, trimmed_size
from nearkin.kernels.search.tree_build import CHILD_BITS, FAN, LEAF, Tree
from nearkin.kernels.search.tree_scores import Query, box_scores, leaf_scores

WINDOW = 256  # of a stack's top entries, among which the nearest are taken
NODES_AT_ONCE, LEAVES_AT_ONCE = 16, 48
MAX_PENDING = 200  # leaves; with more, they are scored before any node
GROUP = 32  # queries that are located together
AHEAD = 4  # queries whose memory is fetched in advance


class Stack(NamedTuple):
    scores: Ints
    items: Ints


class Walk(NamedTuple):
    """Working memory for one query."""

    query: Query
    nodes: Stack  # to visit, each with a child to skip (FAN for none), as in `Tree.parents`
    leaves: Stack  # to visit, by their places in `Tree.cuts`
    taken: Stack  # from one of those two
    rows: Stack  # that may be among the best, by their places in the tree
    spare: Ints


@TypedKernel
def search_tree(
    space: MetricSpace,
    tree: Tree,
    bounds: Bounds,
    batch: Batch,
    queries: Ints,
    first_nodes: Ints,
    walk: Out[Walk],
    found: Out[Shortlist],
) -> tuple[int, int]:
    """Returns how many nodes and leaves were scored, and how many rows were measured.

    `found` has room for two queries: one's rows come from memory during the next one's walk.
    """
    k, width = batch.k, tree.table.width
    visits = measured = held = listed = 0
    radius = 0.0
    for i in range(len(queries) + 1):
        earlier = held, listed, radius
        if i < len(queries):
            _fetch(batch, queries[minimum(i + AHEAD, len(queries) - 1)], width, first_nodes)
            query, own = queries[i], _half(found, i)
            held, listed, radius, scored, admitted = _walk(
                space, tree, bounds, batch, query, first_nodes[query], walk, own
            )
            for at in range(listed):
                own.rows[held + at] = row = tree.table.rows[walk.rows.items[at]]
                prefetch(space.points, row * space.columns)
                prefetch(space.points, (row + 1) * space.columns - 1)
            visits, measured = visits + scored, measured + admitted + listed
        if i:
            query, own = queries[i - 1], _half(found, i - 1)
            read_row(batch.queries, query, own.query)
            count = admit(space, own, earlier[0], earlier[1], earlier[2])
            if count >= trimmed_size(k) + LANES:
                count, _ = trim(own.distances, own.rows, count, k, k, own.spare)
            write_result(batch, query, own, count)
    return visits, measured


@inline
def _walk(
    space: MetricSpace,
    tree: Tree,
    bounds: Bounds,
    batch: Batch,
    query: int,
    first_node: int,
    walk: Walk,
    found: Shortlist,
) -> Any:
    """Returns how many rows are held and still waiting, the radius, and the counts of work."""
    k, table = batch.k, tree.table
    slack, reliable = read_query(table, bounds, batch.embedded, query, walk.query.values)
    radius = first_radius(batch, query)
    limit = radius_limit(space, bounds, radius, slack)
    above = first_node << CHILD_BITS | FAN
    nodes = leaves = waiting = held = visits = measured = 0
    at_once, trim_at = minimum(1 + (k * minimum(table.width, 6) >> 4), LEAVES_AT_ONCE), k
    while above >= 0 or nodes or leaves:
        # Until there is a limit, only the nearest is worth a visit.
        bounded, taken = limit < UNBOUNDED, 0
        if above >= 0 and (bounded or nodes + leaves == 0):
            while above >= 0 and (bounded or not taken):
                walk.taken.items[taken] = above
                taken, above = taken + 1, tree.parents[above >> CHILD_BITS]
        elif nodes and leaves < (MAX_PENDING if bounded else at_once):
            nodes, taken = _take(walk.nodes, nodes, NODES_AT_ONCE if bounded else 1, limit, walk)
        else:
            leaves, count = _take(walk.leaves, leaves, at_once, limit, walk)
            waiting = _visit_leaves(tree, bounds.norm, walk, count, waiting, limit)
            visits, at_once = visits + count, minimum(3 * at_once, LEAVES_AT_ONCE)
            if reliable > 0 and waiting >= trim_at:
                score = _kth(walk.rows.scores, waiting, k, (k >> 2) + 1, walk.spare)
                length = length_of(bounds, score)
                if length < reliable:
                    limit = minimum(limit, length_limit(bounds, length + 2 * slack))
                    waiting = keep_within(walk.rows.scores, walk.rows.items, 0, waiting, limit)
                else:
                    reliable = 0.0
                trim_at = waiting + (k >> 1) + 1
            if reliable <= 0 or waiting > 2 * trimmed_size(k):
                read_row(batch.queries, query, found.query)
                wanted, trim_at = k, k  # the best first, as they may rule out the others
                while waiting:
                    waiting, count = _take(walk.rows, waiting, wanted, limit, walk)
                    places = part(walk.taken.items, 0, count)
                    held, radius = admit_places(space, table, places, found, held, radius, k, k)
                    limit = minimum(limit, radius_limit(space, bounds, radius, slack))
                    measured, wanted = measured + count, WINDOW
        nodes, leaves = _visit_nodes(tree, bounds.norm, walk, taken, nodes, leaves, limit)
        visits += taken
    return held, waiting, radius, visits, measured


@inline
def _half(found: Shortlist, turn: int) -> Shortlist:
    size = len(found.rows) >> 1
    start = size * (turn & 1)
    distances, rows = part(found.distances, start, size), part(found.rows, start, size)
    return Shortlist(found.query, distances, rows, found.spare, found.spare_rows)


@inline
def _fetch(batch: Batch, query: int, columns: int, first_nodes: Ints) -> None:
    prefetch(batch.embedded, query * columns)
    prefetch(batch.embedded, (query + 1) * columns - 1)
    prefetch(first_nodes, query)
    for at in range(query * batch.k, query * batch.k + minimum(batch.k, 32), 8):
        prefetch(batch.distances, at)
        prefetch(batch.rows, at)
    prefetch(batch.distances, (query + 1) * batch.k - 1)
    prefetch(batch.rows, (query + 1) * batch.k - 1)


@inline
def _kth(scores: Ints, count: int, k: int, excess: int, spare: Ints) -> int:
    """As `cutoff`. For a small k it is the k-th among the lanes' least, which is quicker."""
    if k > LANES // 2:
        return cutoff(scores, count, k, excess, spare)
    lowest = full(np.int32(UNBOUNDED), LANES)
    for at in range(0, count, LANES):
        listed = lane_numbers(LANES) < count - at
        lowest = where(listed, minimum(load(scores, at, LANES), lowest), lowest)
    if k == 1:
        return least(lowest)
    store(spare, 0, lowest)
    ranks = others = counters(lowest)
    for lane in range(0, LANES, 2):  # two sums, so that neither waits for the other
        ranks = tally(ranks, lowest >= spare[lane])
        others = tally(others, lowest >= spare[lane + 1])
    return least(lowest, ranks + others >= k)


@inline
def _take(stack: Stack, count: int, wanted: int, limit: int, walk: Walk) -> Any:
    """Move about `wanted` of the nearest to `walk.taken`. Returns how many are left, and moved."""
    taken, left, moved = walk.taken, maximum(count - WINDOW, 0), 0
    for at in range(left, count, LANES):
        scores = load(stack.scores, at, LANES)
        within = (scores <= limit) & (lane_numbers(LANES) < count - at)
        moved = _push(taken, moved, scores, load(stack.items, at, LANES), within)
    if moved <= wanted + (wanted >> 1):
        return left, moved
    highest = _kth(taken.scores, moved, wanted, wanted >> 1, walk.spare)
    count, moved = moved, 0
    for at in range(0, count, LANES):
        scores, items = load(taken.scores, at, LANES), load(taken.items, at, LANES)
        listed = lane_numbers(LANES) < count - at
        left = _push(stack, left, scores, items, (scores > highest) & listed)
        moved = append(taken.items, moved, items, (scores <= highest) & listed)
    return left, moved


@inline
def _push(stack: Stack, count: int, scores: Any, items: Any, chosen: Any) -> int:
    append(stack.items, count, items, chosen)
    return append(stack.scores, count, scores, chosen)


@inline
def _visit_nodes(
    tree: Tree, norm: int, walk: Walk, count: int, nodes: int, leaves: int, limit: int
) -> Any:
    lanes = lane_numbers(FAN)
    for at in range(count):
        node, skipped = walk.taken.items[at] >> CHILD_BITS, walk.taken.items[at] & 2 * FAN - 1
        scores = box_scores(tree, norm, node, walk.query)
        children, cuts = load(tree.children, node * FAN, FAN), lanes + node * (FAN + 1)
        near = (scores <= limit) & (lanes != skipped)
        is_leaf, is_node = near & (children == 0), near & (children > 0)
        if AVX2 or bits(is_leaf):
            leaves = _push(walk.leaves, leaves, scores, cuts, is_leaf)
        if AVX512 or bits(is_node):
            nodes = _push(walk.nodes, nodes, scores, children << CHILD_BITS | FAN, is_node)
    return nodes, leaves


@inline
def _visit_leaves(tree: Tree, norm: int, walk: Walk, count: int, waiting: int, limit: int) -> int:
    for at in range(count):
        cut = walk.taken.items[at]
        scores = leaf_scores(tree.table, norm, tree.cuts[cut], walk.query)
        places = lane_numbers(LEAF) + tree.cuts[cut]
        within = (scores <= limit) & (places < tree.cuts[cut + 1])
        if AVX512 or bits(within):  # elsewhere, a push costs more than a wrong guess
            waiting = _push(walk.rows, waiting, scores, places, within)
    return waiting


@TypedKernel
def locate(
    tree: Tree, bounds: Bounds, queries: Reals, first_nodes: Out[Ints], group: Out[Query]
) -> None:
    """Find for each query the node that holds its nearest leaf, as far as boxes tell."""
    width = tree.table.width
    for start in range(0, len(first_nodes), GROUP):
        count = minimum(GROUP, len(first_nodes) - start)
        for member in range(count):
            into = _member(group, width, member).values
            read_query(tree.table, bounds, queries, start + member, into)
            first_nodes[start + member] = 0
        # A level at a time, so that the CPU can work on several queries at once.
        moving = (1 << count) - 1
        while moving:
            left = moving
            while left:
                member = lowest_bit(left)
                left &= left - 1
                node = below = first_nodes[start + member]
                children = load(tree.children, node * FAN, FAN)
                if bits(children > 0):
                    scores = box_scores(tree, bounds.norm, node, _member(group, width, member))
                    nearest = lowest_bit(bits(scores == least(scores, children >= 0)))
                    below = maximum(node, tree.children[node * FAN + nearest])
                first_nodes[start + member] = below
                moving ^= (below == node) << member


@inline
def _member(group: Query, width: int, member: int) -> Query:
    size = minimum(len(group.singles), width)
    values = part(group.values, member * width, width)
    return Query(values, part(group.singles, member * size, size))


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
