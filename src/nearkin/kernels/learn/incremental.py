"""Nearest rows under some chosen features and one candidate column more, for many candidates.

A query's distances over the chosen features are summed once, and a candidate adds a term to each.
A term only lengthens a distance, so a shortlist of the nearest rows so far nearly always holds the
new neighbours. Where that cannot be proved, the candidate goes through every row.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline, routine
from nearkin.kernels.jit.instructions import append
from nearkin.kernels.jit.spans import Doubles, Ints, Longs, Out, part
from nearkin.kernels.jit.vectors import full, lane_numbers, load, minimum, store, where
from nearkin.kernels.search.distances import EUCLIDEAN, accumulate
from nearkin.kernels.search.top_k import LANES, RUN, cutoff, write_sorted

TILE = 32  # rows summed at once


class ColumnFeatures(NamedTuple):
    values: Doubles  # feature by feature, each padded to `stride`
    mismatch: Doubles  # for each feature, what differing codes count as, or 0
    starts: Longs  # column j has the features starts[j] to starts[j + 1]
    stride: int  # a multiple of TILE
    norm: int


class IncrementalScratch(NamedTuple):
    """Each is longer than the stride, by as much as top_k.py needs."""

    empty: Doubles  # 0 for a row, and infinity for the padding
    chosen: Doubles
    listed: Doubles
    listed_rows: Ints
    sums: Doubles
    minima: Doubles
    rows: Ints
    spare: Doubles
    spare_rows: Ints


@TypedKernel
def nearest_with_each(
    features: ColumnFeatures,
    chosen: Longs,
    candidates: Longs,
    queries: Longs,  # rows
    first: int,  # the range of queries to answer
    last: int,
    k: int,
    shortlist: int,  # about how many rows to list, or 0
    scratch: Out[IncrementalScratch],
    distances: Out[Doubles],  # (candidates, queries, k)
    rows: Out[Longs],
) -> None:
    stride, buckets = features.stride, _tiled(shortlist)
    for at in range(first, last):
        query, base = queries[at], part(scratch.empty, 0, stride)
        for i in range(len(chosen)):
            _add_column(features, chosen[i], query, base, scratch.chosen, buckets or TILE, scratch)
            base = part(scratch.chosen, 0, stride)
        listed, bound = base, np.inf
        if shortlist:
            bound = cutoff(scratch.minima, buckets, buckets * 5 >> 3, buckets >> 3, scratch.spare)
            listed = _shortlist(base, bound, scratch)

        for i in range(len(candidates)):
            count = 0
            if len(listed) < stride:
                count = _near_rows(features, candidates[i], query, listed, bound, k, scratch)
                for j in range(count):
                    scratch.rows[j] = scratch.listed_rows[scratch.rows[j]]
            if count < k:
                count = _near_rows(features, candidates[i], query, base, np.inf, k, scratch)
            start = (i * len(queries) + at) * k
            best, best_rows = part(distances, start, k), part(rows, start, k)
            spare, spare_rows = scratch.spare, scratch.spare_rows
            write_sorted(
                scratch.minima, scratch.rows, count, spare, spare_rows, best, best_rows, RUN
            )
            for j in range(k if features.norm == EUCLIDEAN else 0):
                best[j] = math.sqrt(best[j])


@inline
def _shortlist(sums: Doubles, bound: float, scratch: IncrementalScratch) -> Doubles:
    """The sums up to the bound, padded to whole tiles; or all sums, if those are too many."""
    count = _within(sums, bound, scratch.listed_rows, scratch.listed)
    if 2 * count > len(sums):
        return sums
    store(scratch.listed, count, full(np.inf, TILE))
    store(scratch.listed_rows, count, lane_numbers(TILE))
    return part(scratch.listed, 0, _tiled(count))


@routine
def _near_rows(
    features: ColumnFeatures,
    column: int,
    query: int,
    before: Doubles,
    bound: float,
    k: int,
    scratch: IncrementalScratch,
) -> int:
    """Leave the places of a few more than the k nearest in `rows`, and their sums in `minima`.

    Sums above the bound are left out, so there may be fewer. Returns their number.
    """
    # The k-th of the buckets' minima is a radius that holds k rows, and with 3k buckets it holds
    # few more.
    buckets = minimum(_tiled(3 * k), len(before))
    if buckets < k:
        return 0
    _add_column(features, column, query, before, scratch.sums, buckets, scratch)
    radius = minimum(cutoff(scratch.minima, buckets, k, k >> 2, scratch.spare), bound)
    return _within(part(scratch.sums, 0, len(before)), radius, scratch.rows, scratch.minima)


@routine
def _add_column(
    features: ColumnFeatures,
    column: int,
    query: int,
    before: Doubles,  # for every row, or for the shortlist
    after: Doubles,
    buckets: int,
    scratch: IncrementalScratch,
) -> None:
    """Add the column's terms. Row i goes in bucket i % `buckets`, and `minima` gets their least."""
    stride, size = features.stride, len(before)
    for feature in range(features.starts[column], features.starts[column + 1]):
        line, mismatch = part(features.values, feature * stride, stride), features.mismatch[feature]
        own = line[query]
        if size < stride:
            for j in range(size):
                scratch.spare[j] = line[scratch.listed_rows[j]]
            line = scratch.spare
        for bucket in range(0, buckets, TILE):
            lowest, row = full(np.inf, TILE), bucket
            while row < size:
                differences = load(line, row, TILE) - own
                if mismatch:
                    differences = where(differences != 0, mismatch, differences)
                sums = accumulate(features.norm, load(before, row, TILE), differences)
                store(after, row, sums)
                lowest = minimum(lowest, sums)
                row += buckets
            store(scratch.minima, bucket, lowest)
        before = after


@routine
def _within(sums: Doubles, radius: float, places: Ints, kept: Doubles) -> int:
    count, numbers = 0, lane_numbers(LANES)
    for place in range(0, len(sums), LANES):
        count = append(places, count, numbers, load(sums, place, LANES) <= radius)
        numbers += LANES
    for j in range(count):
        kept[j] = sums[places[j]]
    return count


@inline
def _tiled(count: int) -> int:
    return (count + TILE - 1) // TILE * TILE
