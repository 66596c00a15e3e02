"""Nearest rows under some chosen features and one candidate column more, for many candidates.

A query's distances over the chosen features are summed once. A candidate adds one term to each.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compile import TypedKernel, inline, routine
from nearkin.kernels.distances import EUCLIDEAN, accumulate
from nearkin.kernels.instructions import append
from nearkin.kernels.ranking import LANES, cutoff, write_sorted
from nearkin.kernels.spans import Doubles, Ints, Longs, part
from nearkin.kernels.vectors import full, lane_numbers, load, minimum, store, where

TILE = 32  # rows summed at once


class Features(NamedTuple):
    values: Doubles  # feature by feature, each padded to `stride`
    mismatch: Doubles  # for each feature, what differing codes count as, or 0
    starts: Longs  # column j has the features starts[j] to starts[j + 1]
    stride: int  # a multiple of TILE
    norm: int


class Scratch(NamedTuple):
    """Each is longer than the stride, by as much as ranking.py needs."""

    empty: Doubles  # 0 for a row, and infinity for the padding
    chosen: Doubles
    sums: Doubles
    minima: Doubles
    rows: Ints
    spare: Doubles
    spare_rows: Ints


@TypedKernel
def nearest_with_each(
    features: Features,
    chosen: Longs,
    candidates: Longs,
    queries: Longs,  # rows
    k: int,
    scratch: Scratch,
    distances: Doubles,  # (candidates, queries, k)
    rows: Longs,
) -> None:
    # Rows are dealt into piles. The k-th of the piles' minima is a radius that holds k rows, and
    # with thrice as many piles it holds few more.
    piles = minimum((3 * k + TILE - 1) // TILE * TILE, features.stride)
    for at in range(len(queries)):
        query, base = queries[at], scratch.empty
        for i in range(len(chosen)):
            _add_column(features, chosen[i], query, base, scratch.chosen, scratch.minima, TILE)
            base = scratch.chosen
        for i in range(len(candidates)):
            _add_column(features, candidates[i], query, base, scratch.sums, scratch.minima, piles)
            radius = cutoff(scratch.minima, piles, k, k >> 3, scratch.spare)
            count = _rows_within(scratch.sums, features.stride, radius, scratch.rows)
            near = scratch.minima
            for j in range(count):
                near[j] = scratch.sums[scratch.rows[j]]
            start = (i * len(queries) + at) * k
            best, best_rows = part(distances, start, k), part(rows, start, k)
            write_sorted(
                near, scratch.rows, count, scratch.spare, scratch.spare_rows, best, best_rows
            )
            for j in range(k if features.norm == EUCLIDEAN else 0):
                best[j] = math.sqrt(best[j])


@routine
def _add_column(
    features: Features,
    column: int,
    query: int,
    before: Doubles,
    after: Doubles,
    minima: Doubles,
    piles: int,
) -> None:
    values, stride = features.values, features.stride
    for feature in range(features.starts[column], features.starts[column + 1]):
        line, mismatch = part(values, feature * stride, stride), features.mismatch[feature]
        own = line[query]
        for pile in range(0, piles, TILE):
            lowest, row = full(np.inf, TILE), pile
            while row < stride:
                differences = load(line, row, TILE) - own
                if mismatch:
                    differences = where(differences != 0, mismatch, differences)
                sums = accumulate(features.norm, load(before, row, TILE), differences)
                store(after, row, sums)
                lowest = minimum(lowest, sums)
                row += piles
            store(minima, pile, lowest)
        before = after


@inline
def _rows_within(sums: Doubles, stride: int, radius: float, rows: Ints) -> int:
    count, numbers = 0, lane_numbers(LANES)
    for row in range(0, stride, LANES):
        count = append(rows, count, numbers, load(sums, row, LANES) <= radius)
        numbers += LANES
    return count
