"""The vote over ranks, the decision, and the loss of every k from running sums.

Wherever weights have one row, it serves every query.
"""

from typing import Annotated, Any

import numpy as np
from numba import from_dtype

from nearkin.kernels.ballots import ENTRY, RANK, TIE
from nearkin.kernels.compile import TypedKernel, inline, kernel
from nearkin.kernels.spans import Doubles, Out
from nearkin.kernels.vectors import absolute, full, load, maximum, store

SQUARED, ABSOLUTE, BRIER = range(3)
LANES = 8

Ranks = Annotated[Any, from_dtype(RANK)[:, ::1]]
Entries = Annotated[Any, from_dtype(ENTRY)[::1]]

# The costs that decide (empty for the heaviest class), each class's cost to miss, and its size.
Rule = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def tally(
    ranks: np.ndarray,
    entries: np.ndarray,
    weights: np.ndarray,  # (queries, k)
    outputs: np.ndarray,  # (queries, slots): class shares, or the mean
    nearest: np.ndarray,  # (queries, slots): the distance to each class
    spread: np.ndarray,  # (queries,): the standard deviation of a regression's voters
    reach: np.ndarray,  # (queries,): the mean distance
    centre: float,
) -> None:
    slots = outputs.shape[1]
    for query in range(len(ranks)):
        mass = square = distance = filled = 0.0
        for slot in range(slots):
            outputs[query, slot], nearest[query, slot] = 0.0, np.inf
        for at in range(weights.shape[1]):
            rank, weight = ranks[query, at], weights[min(query, len(weights) - 1), at]
            mass += weight * rank.mass
            if rank.rows:
                distance, filled = distance + rank.distance, filled + 1
            for position in range(rank.first, rank.last):
                entry = entries[position]
                outputs[query, entry.slot] += weight * entry.value
                nearest[query, entry.slot] = min(nearest[query, entry.slot], rank.distance)
                square += weight * entry.square
        for slot in range(slots):
            outputs[query, slot] /= mass
        spread[query] = np.sqrt(max(square / mass - (outputs[query, 0] - centre) ** 2, 0.0))
        reach[query] = distance / filled


@kernel
def share_out(ranks: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> None:
    """Add to `shares` the part of the vote that a row of weight 1 has at each site found."""
    for query in range(len(ranks)):
        own = weights[min(query, len(weights) - 1)]
        mass = 0.0
        for at in range(len(own)):
            mass += own[at] * ranks[query, at].mass
        for at in range(len(own)):
            rank = ranks[query, at]
            for found in range(rank.first_found, rank.last_found):
                shares[query, found] += own[at] / (rank.rows * mass)


@kernel
def decide(
    shares: np.ndarray, nearest: np.ndarray, rule: Rule, own: np.ndarray, chosen: np.ndarray
) -> None:
    """`own` is empty, or gives each query's class, which is then one row smaller."""
    risks = np.empty(shares.shape[1])
    for query in range(len(shares)):
        absent = own[query] if len(own) else -1
        chosen[query] = _choose(shares[query], nearest[query], rule, absent, risks)


@inline
def _choose(
    shares: np.ndarray, nearest: np.ndarray, rule: Rule, own: int, risks: np.ndarray
) -> int:
    cost, miss, sizes = rule
    classes = len(shares)
    for c in range(classes):
        risks[c] = 0.0 if len(cost) else -shares[c]
    for true in range(len(cost)):
        if shares[true]:
            for c in range(classes):
                risks[c] += shares[true] * cost[true, c]
    best = 0
    for c in range(classes):
        if risks[c] < risks[best]:
            best = c
    tied = risks[best] + TIE * abs(risks[best])
    for c in range(classes):
        if risks[c] <= tied:
            order = _order(miss[best], miss[c]) or _order(nearest[c], nearest[best])
            order = order or (sizes[best] - (best == own)) - (sizes[c] - (c == own)) or c - best
            if order < 0:
                best = c
    return best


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
    totals: Out[Doubles],  # (slots, LANES) zeros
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
            mass = squares = right = full(0.0, LANES)
            for at in range(k):
                rank = ranks[query, at]
                weight = load(weights, query * stride + at * weightings + lane, LANES)
                mass += weight * rank.mass
                for position in range(rank.first, rank.last):
                    slot, gain = entries[position].slot, weight * entries[position].value
                    before = load(totals, slot * LANES, LANES)
                    squares += gain * (before + before + gain)
                    store(totals, slot * LANES, before + gain)
                    right += gain * (slot == own)
                if criterion == BRIER:
                    loss = maximum((squares - right * 2 * mass) / (mass * mass) + 1, 0.0)
                else:
                    miss = right / mass - target
                    loss = miss * miss if criterion == SQUARED else absolute(miss)
                cell = lane * k + at * LANES
                store(losses, cell, load(losses, cell, LANES) + loss * importance[query])
            for at in range(k):
                for position in range(ranks[query, at].first, ranks[query, at].last):
                    store(totals, entries[position].slot * LANES, full(0.0, LANES))


@kernel
def running_costs(
    ranks: np.ndarray,
    entries: np.ndarray,
    weights: np.ndarray,  # (queries, k, weightings)
    targets: np.ndarray,
    importance: np.ndarray,
    rule: Rule,
    charged: np.ndarray,  # the cost matrix, or empty to count mistakes
    losses: np.ndarray,  # (weightings, k), added to
) -> None:
    """As `running_losses`, for the cost of the decision."""
    totals, nearest, risks = np.empty((3, len(rule[1])))
    for query in range(len(ranks)):
        true = int(targets[query])
        for weighting in range(weights.shape[2]):
            own_weights = weights[min(query, len(weights) - 1), :, weighting]
            totals[:], nearest[:] = 0.0, np.inf
            for at in range(len(own_weights)):
                rank = ranks[query, at]
                for position in range(rank.first, rank.last):
                    entry = entries[position]
                    totals[entry.slot] += own_weights[at] * entry.value
                    nearest[entry.slot] = min(nearest[entry.slot], rank.distance)
                chosen = _choose(totals, nearest, rule, true, risks)
                loss = charged[true, chosen] if len(charged) else 1.0 * (chosen != true)
                losses[weighting, at] += importance[query] * loss
