"""Searches a small table: scores every row in float32, and measures those that score best."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import Plugin, TypedKernel, inline
from nearkin.kernels.jit.instructions import append
from nearkin.kernels.jit.primitives import call
from nearkin.kernels.jit.spans import Doubles, Ints, Out, Reals, Singles, part
from nearkin.kernels.jit.target import AVX2, REGISTER_BYTES
from nearkin.kernels.jit.vectors import (
    bits,
    full,
    lane_numbers,
    load,
    minimum,
    multiply_add,
    reinterpret,
    store,
)
from nearkin.kernels.search.collect import Batch, Shortlist, first_radius, read_row, write_result
from nearkin.kernels.search.columns import (
    UNBOUNDED,
    Bounds,
    Columns,
    add_column,
    admit_places,
    length_limit,
    length_of,
    radius_limit,
    read_query,
)
from nearkin.kernels.search.distances import EUCLIDEAN, MetricSpace, accumulate
from nearkin.kernels.search.top_k import LANES, cutoff, trimmed_size

TILE = 4  # queries that are scored together
PANEL = REGISTER_BYTES // 2  # rows that are: two registers
WITH_CODES = 4  # added to a norm, for the variant of `score_tile`


class Tile(NamedTuple):
    """Working memory for TILE queries."""

    queries: Reals
    singles: Singles  # the same memory
    margins: Doubles  # what `read_query` returns for each
    scores: Ints  # (TILE, stride)
    places: Ints
    spare: Ints


@TypedKernel
def scan_small(
    space: MetricSpace,
    table: Columns,
    bounds: Bounds,
    score: int,
    batch: Batch,
    queries: Ints,
    tile: Out[Tile],
    found: Out[Shortlist],
) -> int:
    """`score` is the address of `score_tile`. Returns how many rows were measured."""
    k, count, measured = batch.k, len(table.rows), 0
    for i in range(len(queries)):
        member, query = i & TILE - 1, queries[i]
        if not member:
            for other in range(minimum(TILE, len(queries) - i)):
                into = part(tile.queries, other * table.width, table.width)
                margins = read_query(table, bounds, batch.embedded, queries[i + other], into)
                tile.margins[2 * other], tile.margins[2 * other + 1] = margins
            call(score, table, tile.singles, tile.scores)
        slack, reliable = tile.margins[2 * member], tile.margins[2 * member + 1]
        scores = part(tile.scores, member * table.stride, table.stride)
        store(scores, count, full(np.int32(UNBOUNDED + 1), LANES))
        read_row(batch.queries, query, found.query)

        held, radius = 0, first_radius(batch, query)
        limit = radius_limit(space, bounds, radius, slack)
        low, high = -1, _above_kth(scores, count, k, tile)
        length = length_of(bounds, high)
        if length < reliable:
            limit = high = minimum(limit, length_limit(bounds, length + 2 * slack))
        # Otherwise the best scores only give a radius, and a second pass takes the rest within it.
        while low < limit:
            listed, high = 0, minimum(high, limit)
            for at in range(0, count, LANES):
                block = load(scores, at, LANES)
                within = (block > low) & (block <= high)
                if AVX2 or bits(within):  # without it, lanes are appended one by one
                    listed = append(tile.places, listed, lane_numbers(LANES) + at, within)
            places = part(tile.places, 0, listed)
            trim_at = k if high < limit else trimmed_size(k) + LANES
            held, radius = admit_places(space, table, places, found, held, radius, k, trim_at)
            limit = minimum(limit, radius_limit(space, bounds, radius, slack))
            low, high, measured = high, limit, measured + listed
        write_result(batch, query, found, held)
    return measured


@inline
def _above_kth(scores: Ints, count: int, k: int, tile: Tile) -> int:
    """A score that k rows do not exceed: the k-th among the best of some 2k groups of rows."""
    if k >= count:
        return UNBOUNDED
    groups = minimum(count, 2 * k + LANES - 1 & -LANES)
    for first in range(0, groups, LANES):
        best = load(scores, first, LANES)
        for at in range(first + groups, count, groups):
            best = minimum(best, load(scores, at, LANES))
        store(tile.places, first, best)
    return cutoff(tile.places, groups, k, (k >> 2) + 1, tile.spare)


@Plugin
def score_tile(form: int, table: Columns, queries: Singles, scores: Out[Ints]) -> int:
    width, stride = table.width, table.stride
    for at in range(0, len(table.rows), PANEL):
        a = b = c = d = full(np.float32(0), PANEL)
        for j in range(width):
            rows = load(table.singles, j * stride + at, PANEL)
            a = _add(form, table, j, a, rows - queries[j])
            b = _add(form, table, j, b, rows - queries[width + j])
            c = _add(form, table, j, c, rows - queries[2 * width + j])
            d = _add(form, table, j, d, rows - queries[3 * width + j])
        store(scores, at, reinterpret(a, np.int32))
        store(scores, stride + at, reinterpret(b, np.int32))
        store(scores, 2 * stride + at, reinterpret(c, np.int32))
        store(scores, 3 * stride + at, reinterpret(d, np.int32))
    return 0


@inline
def _add(form: int, table: Columns, column: int, sums: Any, gaps: Any) -> Any:
    if form >= WITH_CODES:
        return add_column(table, form, column, sums, gaps)
    return multiply_add(gaps, gaps, sums) if form == EUCLIDEAN else accumulate(form, sums, gaps)
