"""Selects and sorts short lists of (value, row) with vectors, and almost without branches.

Every list needs SPARE_LANES of room past its end.
"""

from typing import Any

import numpy as np

from nearkin.kernels.jit.compile import inline, routine
from nearkin.kernels.jit.instructions import append
from nearkin.kernels.jit.spans import Doubles, Ints, Longs, part
from nearkin.kernels.jit.vectors import (
    convert,
    counters,
    full,
    gather,
    greatest,
    lane_numbers,
    least,
    load,
    maximum,
    minimum,
    reinterpret,
    store,
    tally,
    where,
)

LANES = 16
SPARE_LANES = 2 * LANES
RUN = 128  # lists up to this long are sorted by counting; longer ones are merged from such runs
ROW_BITS = 2**31 - 1


@routine
def cutoff(values: Any, count: int, k: int, excess: int, spare: Any) -> Any:
    """A value that at least k of the `count` values do not exceed.

    It is the k-th smallest, or up to `excess` places later. This is quickselect with a vector of
    pivots: one pass ranks them all, and leaves only the values between two of them.
    """
    found = least(load(values, 0, LANES), lane_numbers(LANES) < 0)
    while True:
        places = convert(lane_numbers(LANES), np.int64) * count >> 4
        pivots = gather(values, 0, places)
        ranks = others = counters(pivots)
        for i in range(0, count - 1, 2):  # two sums, so that neither waits for the other
            ranks = tally(ranks, pivots >= values[i])
            others = tally(others, pivots >= values[i + 1])
        ranks = where(pivots >= values[count - 1], ranks + (count & 1), ranks) + others
        high = least(pivots, ranks >= k)
        found = minimum(found, high)
        if count <= LANES or least(ranks, ranks >= k) <= k + excess:
            return found
        low = greatest(pivots, ranks < k)
        k -= maximum(greatest(ranks, ranks < k), 0)
        between = 0
        for i in range(0, count, LANES):
            block = load(values, i, LANES)
            inside = (block > low) & (block < high) & (lane_numbers(LANES) < count - i)
            between = append(spare, between, block, inside)
        if between < k:
            return found
        values, count = spare, between


@inline
def keep_within(values: Any, rows: Ints, start: int, stop: int, limit: Any) -> int:
    """Drop the entries from `start` on whose value is not at most `limit`. Returns the new end."""
    kept = start
    for i in range(start, stop, LANES):
        block = load(values, i, LANES)
        within = (block <= limit) & (lane_numbers(LANES) < stop - i)
        append(rows, kept, load(rows, i, LANES), within)
        kept = append(values, kept, block, within)
    return kept


@routine
def trim(distances: Doubles, rows: Ints, count: int, rank: int, k: int, spare: Doubles) -> Any:
    """Keep the entries up to about the given rank, with its ties as far as the best k need them.

    Returns how many are left, at most `trimmed_size(k)`, and a distance that none exceeds.
    """
    radius = cutoff(distances, count, rank, rank >> 3, spare)
    count = keep_within(distances, rows, 0, count, radius)
    if count > trimmed_size(k):  # so many are tied that only their rows can tell them apart
        for i in range(count):
            spare[i] = rows[i] if distances[i] == radius else -1
        last_row = cutoff(spare, count, k, 0, spare)
        kept = 0
        for i in range(count):
            distance, row = distances[i], rows[i]
            distances[kept], rows[kept] = distance, row
            kept += (distance < radius) | (row <= last_row)
        count = kept
    return count, radius


@inline
def trimmed_size(k: int) -> int:
    return k + (k >> 2) + LANES


@routine
def write_sorted(
    distances: Doubles,
    rows: Ints,
    count: int,
    spare: Doubles,
    spare_rows: Ints,
    nearest_distances: Doubles,
    nearest_rows: Longs,
    width: int,  # of the runs that are sorted by counting and then merged; at most RUN
) -> None:
    """Fill the result with the best entries by distance and then row, and pad with inf and -1."""
    for start in range(0, count, width):
        _sort_run(distances, rows, start, minimum(start + width, count), spare, spare_rows)
    while width < count:
        for middle in range(width, count, 2 * width):
            stop = minimum(middle + width, count)
            _merge(spare, spare_rows, middle - width, middle, stop, distances, rows)
        width *= 2
    count = minimum(count, len(nearest_rows))
    for at in range(count):
        nearest_distances[at], nearest_rows[at] = spare[at], spare_rows[at]
    for at in range(count, len(nearest_rows)):
        nearest_distances[at], nearest_rows[at] = np.inf, -1


@inline
def _merge(
    distances: Doubles, rows: Ints, start: int, middle: int, stop: int, spare: Doubles, taken: Ints
) -> None:
    """Merge two sorted runs in place, in time that grows only with their overlap."""
    left = right = middle
    while left > start and _precedes(
        distances[middle], rows[middle], distances[left - 1], rows[left - 1]
    ):
        left -= 1
        spare[left], taken[left] = distances[left], rows[left]
    while left < middle:
        mine, other = (spare[left], taken[left]), (distances[right], rows[right])
        second = (right < stop) & _precedes(other[0], other[1], mine[0], mine[1])
        at = left + right - middle
        distances[at], rows[at] = other if second else mine
        right += second
        left += 1 - second


@inline
def _precedes(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | (distance == other_distance) & (row < other_row)


@inline
def _sort_run(
    distances: Doubles, rows: Ints, start: int, stop: int, ordered: Doubles, ordered_rows: Ints
) -> None:
    """Put each entry at its rank, which is the number of smaller keys.

    A key is the leading bits of a distance followed by the row, so that no two are equal.
    """
    keys = part(ordered, stop, stop - start + LANES)
    ranks = part(ordered_rows, stop, LANES)
    count = stop - start
    for i in range(0, count, LANES):
        leading = reinterpret(load(distances, start + i, LANES), np.int64) & ~ROW_BITS
        key = leading | convert(load(rows, start + i, LANES), np.int64)
        store(keys, i, reinterpret(key, np.float64))
    for i in range(0, count, LANES):
        mine = reinterpret(load(keys, i, LANES), np.int64)
        smaller = full(start, LANES)
        for j in range(count):
            smaller = tally(smaller, mine > reinterpret(keys[j], np.int64))
        store(ranks, 0, convert(smaller, np.int32))
        for j in range(minimum(count - i, LANES)):
            ordered[ranks[j]], ordered_rows[ranks[j]] = (
                distances[start + i + j],
                rows[start + i + j],
            )
    # Distances that share their leading bits may still be out of order.
    for i in range(start + 1, stop):
        while i > start and ordered[i] < ordered[i - 1]:
            ordered[i], ordered[i - 1] = ordered[i - 1], ordered[i]
            ordered_rows[i], ordered_rows[i - 1] = ordered_rows[i - 1], ordered_rows[i]
            i -= 1
