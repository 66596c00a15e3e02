"""Local linear regression along one coordinate. Once sorted, a query's neighbours are adjacent.

The jitter that breaks ties is a second, tiny coordinate, so a few more rows are candidates.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.spans import Doubles, Out, Singles
from nearkin.kernels.jit.vectors import (
    absolute,
    full,
    lane_numbers,
    load,
    maximum,
    store,
    total,
    where,
)
from nearkin.kernels.learn.kriging import Kriging
from nearkin.kernels.search.top_k import cutoff

LANES = 8
MAX_TIED = 4096  # further candidates on each side


class SortedRows(NamedTuple):
    """Unique rows by their coordinate, and then LANES of padding."""

    jitter_size: float  # no two jitters differ by more
    coordinates: Doubles
    jitters: Doubles
    weights: Doubles
    firsts: Doubles  # two values to take means of
    seconds: Doubles


@TypedKernel
def regress_on_line(
    kriging: Kriging,
    signal: float,
    rows: SortedRows,
    queries: Singles,  # (queries, 2): coordinate and jitter
    squares: Out[Doubles],  # (k + 2 MAX_TIED + SPARE_LANES,)
    spare: Out[Doubles],  # as long
    means: Out[Doubles],  # (queries, 4): of both values, then the same under absolute weights
) -> None:
    """The means are NaN where too many rows are tied, or the k-th is tied with the next."""
    k, line, count = kriging.k, rows.coordinates, len(rows.coordinates) - LANES
    zero = full(0.0, LANES)
    for query in range(len(queries) // 2):
        x, jitter = np.float64(queries[2 * query]), np.float64(queries[2 * query + 1])
        store(means, 4 * query, full(np.nan, 4))
        start = _nearest_run(line, count, k, x)
        stop = start + k
        bound = maximum(x - line[start], line[stop - 1] - x)
        bound = bound * bound + rows.jitter_size * rows.jitter_size
        before, after = start - MAX_TIED, stop + MAX_TIED
        if before >= 0 and _square(line[before] - x) <= bound:
            continue
        if after < count and _square(line[after] - x) <= bound:
            continue
        while start and _square(line[start - 1] - x) <= bound:
            start -= 1
        while stop < count and _square(line[stop] - x) <= bound:
            stop += 1
        for at in range(start, stop, LANES):
            square = _square(load(line, at, LANES) - x)
            square += _square(load(rows.jitters, at, LANES) - jitter)
            store(squares, at - start, where(lane_numbers(LANES) < stop - at, square, np.inf))
        limit = bound if stop - start == k else cutoff(squares, stop - start, k, 0, spare)

        found = weights = moment = scatter = zero
        for at in range(start, stop, LANES):
            square, offset = load(squares, at - start, LANES), load(line, at, LANES) - x
            weight = where(square <= limit, load(rows.weights, at, LANES), 0.0)
            weight = where(square == 0, weight * (1 + kriging.duplicate_gain), weight)
            store(spare, at - start, weight)
            found += where(square <= limit, 1.0, 0.0)
            weights, moment = weights + weight, moment + weight * offset
        if total(found) != k:
            continue
        level = 1 / total(weights)
        centre = total(moment) * level
        for at in range(start, stop, LANES):
            scatter += load(spare, at - start, LANES) * _square(load(line, at, LANES) - x - centre)
        slope = -centre / (total(scatter) + kriging.mean_weight / signal)

        first = second = size = first_size = second_size = zero
        for at in range(start, stop, LANES):
            offset = load(line, at, LANES) - x - centre
            share = load(spare, at - start, LANES) * (offset * slope + level)
            firsts, seconds = load(rows.firsts, at, LANES), load(rows.seconds, at, LANES)
            first, second = first + share * firsts, second + share * seconds
            share = absolute(share)
            first_size, second_size = first_size + share * firsts, second_size + share * seconds
            size += share
        means[4 * query], means[4 * query + 1] = total(first), total(second)
        means[4 * query + 2] = total(first_size) / total(size)
        means[4 * query + 3] = total(second_size) / total(size)


@inline
def _square(value: float) -> float:
    return value * value


@inline
def _nearest_run(line: Doubles, count: int, k: int, x: float) -> int:
    """Where the k values that are nearest to x start."""
    low, high = 0, count - k
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if x - line[middle] > line[middle + k] - x else (low, middle)
    return low
