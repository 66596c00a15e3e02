"""Rows stored column by column for float32 arithmetic, and the bounds on that arithmetic.

A score is the norm of the differences, squared if it is Euclidean. It is kept as the bits of a
float32, which are in the same order. docs/search.md derives the bounds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.spans import Doubles, Ints, Out, Reals, Singles
from nearkin.kernels.jit.vectors import (
    absolute,
    bits,
    convert,
    gather,
    lane_numbers,
    load,
    maximum,
    minimum,
    reinterpret,
    store,
    where,
)
from nearkin.kernels.search.collect import BLOCK, Shortlist, admit
from nearkin.kernels.search.distances import EUCLIDEAN, MetricSpace, accumulate, distance_in_norm
from nearkin.kernels.search.top_k import LANES, cutoff, trim

UNBOUNDED = 0x7F800000  # the score of infinity


class Columns(NamedTuple):
    """A number x is stored as (x / 2 - centre) × 2 × scale, and a code as it is."""

    width: int
    stride: int  # between two columns; the last row is repeated to fill it
    values: Out[Reals]
    singles: Singles  # the same memory if it is float32, or else empty
    rows: Out[Ints]
    mismatch: Doubles
    centres: Doubles
    scale: float
    highest: float  # values are clipped to plus or minus this


class Bounds(NamedTuple):
    """How lengths among the stored values relate to the metric's distances."""

    norm: int
    stretch: float  # a row at some distance is within stretch × distance + slack
    slack: float
    rounding: float  # more slack, for each unit of the query's own length
    widening: float  # a factor for the rounding of a score
    reliable: float  # up to this length from the centre, scores rank rows as distances do


@TypedKernel
def find_centres(
    points: Reals, rows: Ints, mismatch: Doubles, centres: Out[Doubles], gaps: Out[Doubles]
) -> float:
    """Write half the median of three rows, and return half of a typical difference."""
    width, count = len(centres), 0
    first, second, third = rows[len(rows) // 6], rows[len(rows) >> 1], rows[5 * len(rows) // 6]
    for j in range(width):
        a, b = points[first * width + j] / 2, points[second * width + j] / 2
        c = points[third * width + j] / 2
        low, high = minimum(a, b), maximum(a, b)
        centres[j] = minimum(maximum(c, low), high)
        below, above = centres[j] - minimum(low, c), maximum(high, c) - centres[j]
        if len(mismatch) and mismatch[j] > 0:
            below = above = mismatch[j]
        gaps[count] = below
        count += below > 0
        gaps[count] = above
        count += above > 0
    return cutoff(gaps, count, (count + 1) >> 1, count >> 3, gaps) if count else 1.0


@TypedKernel
def transpose(table: Columns, points: Reals, start: int, stop: int) -> bool:
    """Fill in the values at some places, and return whether every code is stored unchanged."""
    changed = 0
    for at in range(start, stop, LANES):
        rows = gather(table.rows, 0, minimum(lane_numbers(LANES) + at, len(table.rows) - 1))
        starts = convert(rows, np.int64) * table.width
        for j in range(table.width):
            given = gather(points, j, starts)
            store(table.values, j * table.stride + at, _placed(table, j, given))
            if is_code(table, j):
                changed |= bits(load(table.values, j * table.stride + at, LANES) != given)
    return not changed


@inline
def is_code(table: Columns, column: int) -> bool:
    return len(table.mismatch) > 0 and table.mismatch[column] > 0


@inline
def _placed(table: Columns, column: int, values: Any) -> Any:
    if not is_code(table, column):
        values = (values * 0.5 - table.centres[column]) * (2 * table.scale)
    return minimum(maximum(values, -table.highest), table.highest)


@inline
def read_query(table: Columns, bounds: Bounds, queries: Reals, row: int, into: Reals) -> Any:
    """Store a query as the rows are. Returns its slack, and the length its scores are good for."""
    length, moved, reliable = 0.0, 0.0, bounds.reliable
    for j in range(table.width):
        given = queries[row * table.width + j]
        into[j] = placed = _placed(table, j, given)
        if not is_code(table, j):
            length += absolute(placed)
            moved += absolute(placed - into[j])
        elif into[j] != given:  # it may now match a code that it is not
            reliable = 0.0
    return bounds.slack + moved + bounds.rounding * length, reliable - length


@inline
def add_column(table: Columns, norm: int, column: int, sums: Any, differences: Any) -> Any:
    gaps = convert(differences, np.float32)
    if is_code(table, column):
        gaps = where(differences != 0, np.float32(table.mismatch[column] * table.scale), gaps)
    return accumulate(norm & 3, sums, gaps)


@inline
def length_of(bounds: Bounds, score: int) -> float:
    value = np.float64(reinterpret(np.int32(score), np.float32))
    return math.sqrt(value) if bounds.norm == EUCLIDEAN else value


@inline
def length_limit(bounds: Bounds, length: float) -> Any:
    """The highest score that a row within this length can have."""
    length *= bounds.widening
    score = np.float32(length * length if bounds.norm == EUCLIDEAN else length)
    return np.int64(reinterpret(score, np.int32))


@inline
def radius_limit(space: MetricSpace, bounds: Bounds, radius: float, slack: float) -> int:
    """The highest score that a row within this distance can have."""
    return length_limit(bounds, bounds.stretch * distance_in_norm(space, radius) + slack)


@inline
def admit_places(
    space: MetricSpace,
    table: Columns,
    places: Ints,
    found: Shortlist,
    held: int,
    radius: float,
    k: int,
    trim_at: int,
) -> Any:
    """Measure any number of rows, given by their places. Returns the new `held` and radius."""
    for start in range(0, len(places), BLOCK):
        count = minimum(BLOCK, len(places) - start)
        for at in range(count):
            found.rows[held + at] = table.rows[places[start + at]]
        held = admit(space, found, held, count, radius)
        if held >= trim_at:
            held, radius = trim(found.distances, found.rows, held, k, k, found.spare)
    return held, radius
