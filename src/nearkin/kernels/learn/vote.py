"""The vote over ranks, the decision, and the loss of every k from running sums.

Wherever weights have one row, it serves every query.
"""

from typing import Annotated, Any

import numpy as np
from numba import from_dtype

from nearkin.kernels.jit.compile import TypedKernel, inline, kernel
from nearkin.kernels.jit.spans import Doubles, Out
from nearkin.kernels.jit.vectors import absolute, full, load, maximum, store
from nearkin.kernels.learn.ranks import CANCELLED, ENTRY, RANK, TIE

SQUARED, ABSOLUTE, BRIER = range(3)
LANES = 8
LARGEST = np.finfo(float).max

Ranks = Annotated[Any, from_dtype(RANK)[:, ::1]]
Entries = Annotated[Any, from_dtype(ENTRY)[::1]]

# The listed costs as compressed sparse rows: each true class's start, then the predicted classes,
# ascending, and their costs. The diagonal is listed, and all else costs 1. Empty without costs.
CostRows = tuple[np.ndarray, np.ndarray, np.ndarray]
# The costs that decide (empty for the heaviest class), each class's cost to miss, and its size.
Rule = tuple[CostRows, np.ndarray, np.ndarray]
# For each class: its risk, the share and the number of true classes that list it, and a list.
Scratch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@kernel
def tally(
    ranks: np.ndarray,
    entries: np.ndarray,
    weights: np.ndarray,  # (queries, k)
    outputs: np.ndarray,  # (queries, outputs): class shares, or the mean
    nearest: np.ndarray,  # (queries, outputs): the distance to each class
    spread: np.ndarray,  # (queries,): the standard deviation of a regression's voters
    mean_distance: np.ndarray,  # (queries,): the mean distance
    centre: float,
) -> None:
    n_outputs = outputs.shape[1]
    for query in range(len(ranks)):
        total = square = distance = filled = 0.0
        for output in range(n_outputs):
            outputs[query, output], nearest[query, output] = 0.0, np.inf
        for at in range(weights.shape[1]):
            rank, weight = ranks[query, at], weights[min(query, len(weights) - 1), at]
            total += weight * rank.weight
            if rank.rows:
                distance, filled = distance + rank.distance, filled + 1
            for position in range(rank.first, rank.last):
                entry = entries[position]
                outputs[query, entry.output] += weight * entry.value
                nearest[query, entry.output] = min(nearest[query, entry.output], rank.distance)
                square += weight * entry.square
        for output in range(n_outputs):
            outputs[query, output] /= total
        spread[query] = np.sqrt(max(square / total - (outputs[query, 0] - centre) ** 2, 0.0))
        mean_distance[query] = distance / filled


@kernel
def share_out(ranks: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> None:
    """Add to `shares` the part of the vote that a row of weight 1 has at each unique row."""
    for query in range(len(ranks)):
        own = weights[min(query, len(weights) - 1)]
        total = 0.0
        for at in range(len(own)):
            total += own[at] * ranks[query, at].weight
        for at in range(len(own)):
            rank = ranks[query, at]
            for found in range(rank.first_found, rank.last_found):
                shares[query, found] += own[at] / (rank.rows * total)


@kernel
def decide(
    shares: np.ndarray, nearest: np.ndarray, rule: Rule, own: np.ndarray, chosen: np.ndarray
) -> None:
    """`own` is empty, or gives each query's class, which is then one row smaller."""
    scratch, voted = _scratch(shares.shape[1]), np.empty(shares.shape[1], np.int64)
    for query in range(len(shares)):
        count = 0
        for c in range(len(voted)):
            voted[count] = c
            count += shares[query, c] != 0
        absent = own[query] if len(own) else -1
        chosen[query] = _choose(shares[query], nearest[query], voted, count, rule, absent, scratch)


@inline
def _scratch(classes: int) -> Scratch:
    listed = np.zeros(classes, np.int64)
    return np.zeros(classes), np.zeros(classes), listed, listed.copy()


@inline
def _choose(
    shares: np.ndarray,
    nearest: np.ndarray,
    voted: np.ndarray,  # begins with the `count` classes that may have a share
    count: int,
    rule: Rule,
    own: int,
    scratch: Scratch,
) -> int:
    costs, miss_costs, sizes = rule
    risks, _, _, candidates = scratch
    if len(costs[0]):
        count = _expected_costs(shares, voted, count, costs, scratch)
    else:
        for at in range(count):
            candidates[at], risks[voted[at]] = voted[at], -shares[voted[at]]
    best = candidates[0]
    for at in range(count):
        if risks[candidates[at]] < risks[best]:
            best = candidates[at]
    tied = risks[best] + TIE * abs(risks[best])
    for at in range(count):
        c = candidates[at]
        if c != best and risks[c] <= tied:
            order = _order(miss_costs[best], miss_costs[c])
            if order <= 0:
                best = c if order else settle_tie(best, c, nearest, sizes, own)
    return best


@inline
def settle_tie(a: int, b: int, nearest: np.ndarray, sizes: np.ndarray, own: int) -> int:
    """Of two classes, the one with the nearer row, or else the larger, or else the first."""
    order = _order(nearest[b], nearest[a])
    order = order or (sizes[a] - (a == own)) - (sizes[b] - (b == own)) or b - a
    return b if order < 0 else a


@inline
def _expected_costs(
    shares: np.ndarray, voted: np.ndarray, count: int, costs: CostRows, scratch: Scratch
) -> int:
    """List the classes that could be chosen, with their expected costs. Returns their number."""
    starts, predicted, values = costs
    risks, covered, listed, candidates = scratch
    found, total, lowest = 0, 0.0, np.inf
    for i in range(count):
        true = voted[i]
        total += shares[true]
        for at in range(starts[true], starts[true + 1]):
            c = predicted[at]
            if not listed[c]:
                candidates[found], risks[c], covered[c] = c, 0.0, 0.0
                found += 1
            listed[c] += 1
            covered[c] += shares[true]
            risks[c] += shares[true] * values[at]
    for at in range(found):
        c = candidates[at]
        if listed[c] < count:  # the other true classes cost 1
            rest = total - covered[c]
            if rest < CANCELLED * total:
                rest = 0.0
                for i in range(count):
                    rest += shares[voted[i]] * (_place(costs, voted[i], c) < 0)
            risks[c] += rest
        lowest = min(lowest, risks[c])
    if lowest * (1 + 2 * TIE) >= total:  # a class with no vote and no listed cost could win
        for c in range(len(risks)):
            if not listed[c]:
                candidates[found], risks[c] = c, total
                found += 1
    for at in range(found):
        listed[candidates[at]] = 0
    return found


@inline
def _place(costs: CostRows, true: int, chosen: int) -> int:
    """Where this cost is listed, or -1."""
    starts, predicted, _ = costs
    if not len(starts):
        return -1
    low, high = starts[true], starts[true + 1]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if predicted[middle] <= chosen else (low, middle)
    return low if predicted[low] == chosen else -1


@inline
def _order(a: float, b: float) -> int:
    return (a > b * (1 + TIE)) - (b > a * (1 + TIE))


@TypedKernel
def running_losses(
    ranks: Ranks,
    entries: Entries,
    weights: Doubles,  # (queries, k, weightings), and LANES more
    targets: Doubles,
    importance: Doubles,
    k: int,
    weightings: int,
    criterion: int,
    totals: Out[Doubles],  # (outputs, LANES) zeros
    losses: Out[Doubles],  # (groups of LANES weightings, k, LANES), added to
) -> None:
    """Sum the queries' losses after each rank, in time that does not grow with the classes.

    Each weighting has a lane. Lanes past the last read other weights, and mean nothing.
    """
    stride = k * weightings if len(weights) > k * weightings + LANES else 0
    for query in range(len(targets)):
        target = targets[query]
        own = int(target) if criterion == BRIER else 0
        for lane in range(0, weightings, LANES):
            total = squares = right = full(0.0, LANES)
            for at in range(k):
                rank = ranks[query, at]
                weight = load(weights, query * stride + at * weightings + lane, LANES)
                total += weight * rank.weight
                for position in range(rank.first, rank.last):
                    output, gain = entries[position].output, weight * entries[position].value
                    before = load(totals, output * LANES, LANES)
                    squares += gain * (before + before + gain)
                    store(totals, output * LANES, before + gain)
                    right += gain * (output == own)
                if criterion == BRIER:
                    loss = maximum((squares - right * 2 * total) / (total * total) + 1, 0.0)
                else:
                    residual = right / total - target
                    loss = residual * residual if criterion == SQUARED else absolute(residual)
                cell = lane * k + at * LANES
                store(losses, cell, load(losses, cell, LANES) + loss * importance[query])
            for at in range(k):
                for position in range(ranks[query, at].first, ranks[query, at].last):
                    store(totals, entries[position].output * LANES, full(0.0, LANES))


@kernel
def running_costs(
    ranks: np.ndarray,
    entries: np.ndarray,
    weights: np.ndarray,  # (queries, k, weightings)
    targets: np.ndarray,
    importance: np.ndarray,
    rule: Rule,
    cost_rows: CostRows,  # empty to count mistakes
    losses: np.ndarray,  # (weightings, k), added to
) -> None:
    """As `running_losses`, for the cost of the decision."""
    classes = len(rule[1])
    totals, nearest = np.zeros(classes), np.full(classes, np.inf)
    scratch, voted = _scratch(classes), np.empty(classes, np.int64)
    for query in range(len(ranks)):
        true = int(targets[query])
        for weighting in range(weights.shape[2]):
            own_weights = weights[min(query, len(weights) - 1), :, weighting]
            count = 0
            for at in range(len(own_weights)):
                rank = ranks[query, at]
                for position in range(rank.first, rank.last):
                    entry = entries[position]
                    totals[entry.output] += own_weights[at] * entry.value
                    if nearest[entry.output] == np.inf:
                        nearest[entry.output], voted[count] = (
                            min(rank.distance, LARGEST),
                            entry.output,
                        )
                        count += 1
                chosen = _choose(totals, nearest, voted, count, rule, true, scratch)
                place = _place(cost_rows, true, chosen)
                loss = cost_rows[2][place] if place >= 0 else 1.0 * (chosen != true)
                losses[weighting, at] += importance[query] * loss
            for at in range(count):
                totals[voted[at]], nearest[voted[at]] = 0.0, np.inf
