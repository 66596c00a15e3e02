"""The vote and its losses for several targets, from ranks that were collected once.

A rank of one row reads that row's targets where they are. Only a tie is pooled into entries.
Outputs are a regression's targets, or the classes of one target after those of another.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import from_dtype, int64

from nearkin.kernels.jit.compile import TypedKernel, inline, uncounted
from nearkin.kernels.jit.spans import Doubles, Ints, Longs, Out, prefetch
from nearkin.kernels.jit.vectors import absolute, full, load, maximum, multiply_add, store
from nearkin.kernels.learn.ranks import (
    TIE,
    UNIQUE_ROW,
    group_range,
    outweighs,
)
from nearkin.kernels.learn.vote import LANES, SQUARED, Entries, Ranks, settle_tie

FEW_MEMBERS = 4  # of a unique row, which are as quick to add one by one
LOOK_AHEAD = 16  # neighbours, whose targets are fetched while earlier ones are counted


class Uniques(NamedTuple):
    """As `UniqueRowArrays`. Each unique row has one total, of which only the weight is used."""

    spans: Annotated[Any, from_dtype(UNIQUE_ROW)[::1]]
    totals: Entries
    members: Entries
    member_groups: Annotated[Any, int64[::1]]
    negative: int


class Targets(NamedTuple):
    n_targets: int
    values: Doubles  # (rows, n_targets) for a regression, or else empty
    codes: Ints  # (rows, n_targets): each label's output, or else empty
    first_outputs: Longs  # of each target, and then the number of outputs
    centres: Doubles  # what each target's squares are measured from
    member_rows: Longs
    in_order: bool  # whether each unique row is just the training row of that number
    # By a unique row's total: where its sums start. One of few members has none.
    starts: Longs
    sums: Entries


class Block(NamedTuple):
    ranks: Ranks
    found: Longs  # (queries, width)
    width: int
    left_out: Longs


class Pool(NamedTuple):
    """Room for entries, and by output the sums of the tie at hand, which are 0 between ties."""

    entries: Entries
    rows: Out[Longs]
    values: Out[Doubles]
    squares: Out[Doubles]
    is_listed: Out[Longs]
    listed: Out[Longs]  # the classes met so far, with one place to spare


@TypedKernel
@uncounted
def sum_members(
    uniques: Uniques, targets: Targets, large: Longs, pool: Pool, ends: Out[Longs]
) -> None:
    """Pool the members of each of the `large` unique rows, and say where its entries end."""
    used, count = 0, targets.n_targets
    for at in range(len(large)):
        unique, listed = uniques.spans[large[at]], 0
        for member in range(unique.first, unique.last):
            row, weight = targets.member_rows[member], uniques.members[member].weight
            listed = _add_row(targets, pool, listed, 0, count, row, weight, 1)
        used = ends[at] = _write_entries(targets, pool, listed, 0, count, 1.0, used)


@TypedKernel
@uncounted
def pool_target(uniques: Uniques, targets: Targets, block: Block, target: int, pool: Pool) -> None:
    """Point the ranks at entries of this one target, as `collect` would have made them."""
    ranks, used = block.ranks, 0
    for query in range(len(ranks)):
        first, tie = used, -1
        for at in range(ranks.shape[1] - 1):
            rank = ranks[query, at]
            if rank.rows and rank.first_found != tie:
                first, tie = used, rank.first_found
                used = _pool(uniques, targets, block, query, at, target, target + 1, pool, used)
            rank.first, rank.last = first, used if rank.rows else first
    for position in range(used):
        pool.entries[position].output -= targets.first_outputs[target]


@TypedKernel
@uncounted
def tally_targets(
    uniques: Uniques,
    targets: Targets,
    block: Block,
    weights: Doubles,  # (queries, k), or one row for all
    queries: Longs,  # the lines of the result that the block's queries fill
    sizes: Longs,  # of the classes
    own: Ints,  # empty, or each query's classes, which are then one row smaller
    pool: Pool,
    shares: Out[Doubles],  # (outputs,) to work in
    nearest: Out[Doubles],  # the same
    outputs: Out[Doubles],  # (all queries, outputs), or empty to choose classes instead
    chosen: Out[Ints],  # (all queries, targets), or empty
) -> None:
    """A query whose ranks are all empty gets outputs of NaN, and the class -1."""
    ranks, entries, count, width = block.ranks, pool.entries, targets.n_targets, len(shares)
    values, codes, first_outputs = targets.values, targets.codes, targets.first_outputs
    k = ranks.shape[1] - 1
    stride = k if len(weights) > k else 0
    for query in range(len(ranks)):
        _prefetch_rows(targets, block, query + (LOOK_AHEAD + k - 1) // k)
        for output in range(width):
            shares[output], nearest[output] = 0.0, np.inf
        total = weight = 0.0
        for at in range(k):
            rank = ranks[query, at]
            if not rank.rows:
                break
            weight += weights[query * stride + at]
            if ranks[query, at + 1].last_found == rank.last_found:
                continue  # the tie takes the next rank too
            gain, distance = weight * rank.weight, rank.distance
            total += gain
            row = _only_row(uniques, targets, block, query, rank)
            if row < 0:
                for position in range(_pool(uniques, targets, block, query, at, 0, count, pool, 0)):
                    output = entries[position].output
                    shares[output] += weight * entries[position].value
                    nearest[output] = min(nearest[output], distance)
            elif len(codes):
                for target in range(count):
                    output = codes[row * count + target]
                    shares[output] += gain
                    nearest[output] = min(nearest[output], distance)
            else:
                for target in range(count):
                    shares[target] += gain * values[row * count + target]
            weight = 0.0

        line = queries[query]
        for output in range(width if len(outputs) else 0):
            outputs[line * width + output] = shares[output] / total
        for target in range(count if len(chosen) else 0):
            first, last = first_outputs[target], first_outputs[target + 1]
            best, most, second = first, 0.0, 0.0
            for output in range(first, last):
                share = shares[output]
                best = output if share > most else best
                most, second = max(most, share), max(second, min(most, share))
            if second >= most - TIE * most and total:
                absent = own[line * count + target] if len(own) else -1
                for output in range(first, last):
                    if shares[output] >= most - TIE * most:
                        best = settle_tie(best, output, nearest, sizes, absent)
            chosen[line * count + target] = best if total else -1


@TypedKernel
@uncounted
def running_target_losses(
    uniques: Uniques,
    targets: Targets,
    block: Block,
    weights: Doubles,  # (queries, k, weightings), and LANES more
    rows: Longs,  # the training row that each query is
    importance: Doubles,
    scales: Doubles,  # what multiplies each target's errors in a regression
    weightings: int,
    criterion: int,
    pool: Pool,
    truth: Out[Doubles],  # (outputs,) zeros; it marks the true classes, or holds a tie's errors
    totals: Out[Doubles],  # (outputs, LANES) to work in
    losses: Out[Doubles],  # (groups of LANES weightings, k, LANES), added to
) -> None:
    """As `running_losses`, summed over the targets too."""
    ranks, entries, count = block.ranks, pool.entries, targets.n_targets
    values, codes, k = targets.values, targets.codes, ranks.shape[1] - 1
    stride = k * weightings if len(weights) > k * weightings + LANES else 0
    for query in range(len(ranks)):
        _prefetch_rows(targets, block, query + 1)
        own = rows[query] * count
        for target in range(count if len(codes) else 0):
            truth[codes[own + target]] = 1.0
        for lane in range(0, weightings, LANES):
            total = squares = right = zeros = full(0.0, LANES)
            for output in range(0, len(totals), LANES):
                store(totals, output, zeros)
            # The tie at hand: its place, its number of entries, and the weight of its ranks so far.
            tie, pooled, pending = -1, 0, zeros
            # Its entries' products with the totals, with the truth and with themselves.
            overlap, hits, square = zeros, 0.0, 0.0
            for at in range(k):
                rank = ranks[query, at]
                weight = load(weights, query * stride + at * weightings + lane, LANES)
                gain, loss = weight * rank.weight, zeros
                total += gain
                row = _only_row(uniques, targets, block, query, rank) * count
                if rank.last_found != tie:
                    for position in range(pooled if len(codes) else 0):
                        cell, value = entries[position].output * LANES, entries[position].value
                        store(totals, cell, load(totals, cell, LANES) + pending * value)
                    tie, pooled, pending = rank.last_found, 0, zeros
                    overlap, hits, square = zeros, 0.0, 0.0
                    if row < 0:
                        pooled = _pool(uniques, targets, block, query, at, 0, count, pool, 0)
                    for position in range(pooled if len(codes) else 0):
                        output, value = entries[position].output, entries[position].value
                        overlap += load(totals, output * LANES, LANES) * value
                        hits, square = hits + value * truth[output], square + value * value
                    if not len(codes):
                        if row >= 0:
                            for target in range(count):
                                error = values[row + target] - values[own + target]
                                truth[target] = error * scales[target] * rank.weight
                        else:
                            for target in range(count):
                                error = entries[target].value - rank.weight * values[own + target]
                                truth[target] = error * scales[target] if pooled else 0.0
                if len(codes):
                    if row < 0:
                        gain, pending = weight, pending + weight
                    else:
                        square = 1.0 * count
                        for target in range(count):
                            output = codes[row + target]
                            before = load(totals, output * LANES, LANES)
                            store(totals, output * LANES, before + gain)
                            overlap, hits = overlap + before, hits + truth[output]
                    squares += gain * (overlap + overlap + gain * square)
                    overlap, right = overlap + gain * square, right + gain * hits
                    loss = maximum((squares - right * 2 * total) / (total * total) + count, 0.0)
                elif criterion == SQUARED:
                    for target in range(count):
                        errors = _add_error(totals, target, weight, truth[target])
                        loss = multiply_add(errors, errors, loss)
                    loss = loss / (total * total)
                else:
                    for target in range(count):
                        loss += absolute(_add_error(totals, target, weight, truth[target]))
                    loss = loss / total
                cell = lane * k + at * LANES
                store(losses, cell, load(losses, cell, LANES) + loss * importance[query])
        for target in range(count if len(codes) else 0):
            truth[codes[own + target]] = 0.0


@inline
@uncounted
def _add_error(totals: Out[Doubles], target: int, weight: Any, error: float) -> Any:
    errors = multiply_add(weight, full(error, LANES), load(totals, target * LANES, LANES))
    store(totals, target * LANES, errors)
    return errors


@inline
@uncounted
def _prefetch_rows(targets: Targets, block: Block, query: int) -> None:
    if targets.in_order and query < len(block.ranks):
        for place in range(query * block.width, (query + 1) * block.width):
            first = max(block.found[place], 0) * targets.n_targets
            if len(targets.codes):
                prefetch(targets.codes, first)
                prefetch(targets.codes, first + targets.n_targets - 1)
            else:
                prefetch(targets.values, first)
                prefetch(targets.values, first + targets.n_targets - 1)


@inline
@uncounted
def _only_row(uniques: Uniques, targets: Targets, block: Block, query: int, rank: np.record) -> int:
    """The training row that has this rank to itself, or -1."""
    if rank.rows != 1 or rank.last_found != rank.first_found + 1:
        return -1
    number = block.found[query * block.width + rank.first_found]
    if targets.in_order:
        return number
    unique = uniques.spans[number]
    return targets.member_rows[unique.first] if unique.last == unique.first + 1 else -1


@inline
@uncounted
def _pool(
    uniques: Uniques,
    targets: Targets,
    block: Block,
    query: int,
    at: int,
    first: int,
    last: int,
    pool: Pool,
    used: int,
) -> int:
    """Append the means of a rank's tie for this range of targets, and say where they end."""
    rank, listed, line = block.ranks[query, at], 0, query * block.width
    if not rank.rows:
        return used
    lowest, highest = targets.first_outputs[first], targets.first_outputs[last]
    for place in range(line + rank.first_found, line + rank.last_found):
        unique = uniques.spans[block.found[place]]
        sign = 1 if block.found[place] < uniques.negative else -1
        members = range(unique.first, unique.last)
        group, few = block.left_out[query], unique.last - unique.first <= FEW_MEMBERS
        if not few:
            skip_from, skip_to = group_range(uniques.member_groups, unique, group)
            if not outweighs(uniques, unique, skip_from, skip_to):
                number = unique.first_total
                for position in range(targets.starts[number], targets.starts[number + 1]):
                    part = targets.sums[position]
                    if lowest <= part.output < highest:
                        listed = _add(
                            pool, listed, part.output, sign * part.rows, sign * part.value
                        )
                        pool.squares[part.output] += sign * part.square
                members, group, sign = range(skip_from, skip_to), -1, -sign
        for member in members:
            if group < 0 or uniques.member_groups[member] != group:
                row, weight = targets.member_rows[member], uniques.members[member].weight
                listed = _add_row(targets, pool, listed, first, last, row, weight, sign)
    return _write_entries(targets, pool, listed, first, last, 1 / rank.rows, used)


@inline
@uncounted
def _add_row(
    targets: Targets,
    pool: Pool,
    listed: int,
    first: int,
    last: int,
    row: int,
    weight: float,
    sign: int,
) -> int:
    """Add a row to the pool's sums, or take it away. Returns the number of classes listed."""
    start, weight = row * targets.n_targets, sign * weight
    if len(targets.codes):
        for target in range(first, last):
            listed = _add(pool, listed, targets.codes[start + target], sign, weight)
    else:
        for target in range(first, last):
            value = targets.values[start + target]
            pool.values[target] += weight * value
            pool.squares[target] += weight * (value - targets.centres[target]) ** 2
    return listed


@inline
@uncounted
def _add(pool: Pool, listed: int, output: int, rows: int, value: float) -> int:
    """Without a branch, which labels would make hard to predict."""
    is_new = 1 - pool.is_listed[output]
    pool.listed[listed], pool.is_listed[output] = output, 1
    pool.rows[output] += rows
    pool.values[output] += value
    return listed + is_new


@inline
@uncounted
def _write_entries(
    targets: Targets, pool: Pool, listed: int, first: int, last: int, share: float, used: int
) -> int:
    """Move the pool's sums, times `share`, to its entries. A class with no row left gets none."""
    classify = len(targets.codes) > 0
    for at in range(listed if classify else last - first):
        output, entry = pool.listed[at] if classify else first + at, pool.entries[used]
        entry.output, entry.rows = output, pool.rows[output]
        entry.value, entry.square = pool.values[output] * share, pool.squares[output] * share
        used += (pool.rows[output] != 0) | (not classify)
        pool.rows[output], pool.is_listed[output] = 0, 0
        pool.values[output], pool.squares[output] = 0.0, 0.0
    return used
