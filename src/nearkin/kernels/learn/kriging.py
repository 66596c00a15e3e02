"""Local kriging: the weights of a query's neighbours that best cancel their differences from it.

The model is a constant, a slope and a curve through noisy targets. Each query solves one small
linear system, which stays in the first-level cache. The lanes of a vector hold its neighbours.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import from_dtype

from nearkin.kernels.jit.compile import TypedKernel, inline, routine
from nearkin.kernels.jit.spans import Doubles, Longs, Out, Singles, prefetch
from nearkin.kernels.jit.vectors import (
    absolute,
    bits,
    full,
    lane_numbers,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    total,
    where,
)
from nearkin.kernels.learn.ranks import UNIQUE_ROW
from nearkin.kernels.learn.vote import Entries, Ranks

Spans = Annotated[Any, from_dtype(UNIQUE_ROW)[::1]]

LANES = 16
JITTER = 1e-5  # keeps a system positive definite in float32
SLOPE = 0.5  # the slope's variance, relative to the curve's
ROUGH_DECAY, SMOOTH_DECAY = 0.5, 0.4  # of the covariance, over the neighbours' typical distance
MAX_NOISE = 1e20

# The lines of `KrigingScratch.lines`. The first three are sums over the features.
SUM, SQUARE, TOWARD, DISTANCE, VARIANCE, COVARIANCE, NOISE, INVERSE, LINES = range(9)


class Kriging(NamedTuple):
    k: int
    features: int
    smooth: bool  # by squared Euclidean distance, or else rough, by Manhattan distance
    typical_distance: float
    mean_weight: float  # the weight of a row whose noise has variance 1
    duplicate_gain: float  # a row at distance 0 is trusted this much more


class KrigingScratch(NamedTuple):
    """Lines of `stride` values, one for each neighbour."""

    stride: int
    offsets: Singles  # (features, stride): each neighbour less the nearest
    lines: Singles  # (LINES, stride)
    covariances: Singles  # (stride, stride), in the lower triangle
    system: Singles  # (stride + 2, stride): the same once eliminated, then two right-hand sides
    factors: Singles  # (stride, stride): each eliminated row over its pivot, negated

    @classmethod
    def of(cls, k: int, features: int) -> "KrigingScratch":
        stride = -(-k // LANES) * LANES
        ends = stride * np.cumsum([features, LINES, stride, stride + 2, stride])
        memory = np.zeros(ends[-1] + LANES, np.float32)
        aligned = memory[-memory.ctypes.data % 64 // 4 :]
        return cls(stride, *np.split(aligned, ends)[:-1])


@TypedKernel
def rank_uniques(
    spans: Spans, totals: Entries, found: Longs, distances: Doubles, ranks: Ranks
) -> None:
    """Give each unique row found a rank, whose entries are its own totals and need no copy."""
    width = len(found) // len(ranks)
    for query in range(len(ranks)):
        for at in range(ranks.shape[1]):
            rank, place = ranks[query, at], query * width + at
            rank.distance, rank.weight = np.inf, 0.0
            rank.rows = rank.first = rank.last = rank.first_found = rank.last_found = 0
            if at < width:
                span = spans[found[place]]
                rank.distance, rank.rows = distances[place], 1
                rank.first, rank.last = span.first_total, span.last_total
                rank.first_found, rank.last_found = at, at + 1
        # Apart, so that many fetches from memory are under way at once.
        for at in range(width):
            rank = ranks[query, at]
            rank.weight = totals[rank.first].weight
            for entry in range(rank.first + 1, rank.last):
                rank.weight += totals[entry].weight


@TypedKernel
def krige(
    kriging: Kriging,
    points: Singles,  # (unique rows, features)
    queries: Singles,  # (queries, features)
    found: Longs,  # (queries, width)
    ranks: Ranks,  # (queries, k + 1)
    signals: Doubles,  # the curve's variances to solve for, relative to the noise
    scratch: Out[KrigingScratch],
    weights: Out[Doubles],  # (signals, queries, k); times the ranks' weights, a line sums to 1
) -> None:
    count, k, features, stride = len(ranks), kriging.k, kriging.features, scratch.stride
    width = len(found) // count
    for query in range(count):
        distance = filled = 0.0
        for i in range(k):
            rank = ranks[query, i]
            if rank.rows:
                distance, filled = distance + rank.distance, filled + 1
            trust = 1 + kriging.duplicate_gain * (rank.distance == 0)
            noise = kriging.mean_weight / (rank.weight * rank.rows * trust)
            scratch.lines[NOISE * stride + i] = minimum(noise, MAX_NOISE)
            point = found[query * width + rank.first_found] * features
            for j in range(features):
                scratch.offsets[j * stride + i] = points[point + j]
            following = found[minimum((query + 1) * width + i, len(found) - 1)]
            following = maximum(following, 0) * features
            for j in range(0, features, LANES):
                prefetch(points, following + j)
            prefetch(points, following + features - 1)
        # The length scale is halfway between one for the table and one for each neighbourhood.
        typical = kriging.typical_distance
        unit = np.float32(((distance / filled + 1e-3 * typical) * typical) ** -0.5)
        _compare(kriging, scratch, _centre(kriging, scratch, queries, query * features, unit))
        for choice in range(len(signals)):
            _solve(scratch, k, signals[choice])
            for i in range(k):
                rank = ranks[query, i]
                weight = scratch.system[stride * stride + i] / rank.weight
                weights[(choice * count + query) * k + i] = weight if rank.rows else 0.0


@inline
def _at(span: Singles, position: int) -> Any:
    return load(span, position, LANES)


@inline
def _add(span: Singles, position: int, vector: Any) -> None:
    store(span, position, load(span, position, LANES) + vector)


@inline
def _covariance(distance: Any) -> Any:
    """(1 + x/4)^-4, which falls like exp(-x) and is as valid a covariance."""
    near = full(np.float32(1), LANES) / (maximum(distance, 0) * 0.25 + 1)
    near *= near
    return near * near


@routine
def _centre(
    kriging: Kriging, scratch: KrigingScratch, queries: Singles, first: int, unit: np.float32
) -> int:
    """Turn points into offsets, and keep only the features that vary. Returns how many do."""
    offsets, lines, stride = scratch.offsets, scratch.lines, scratch.stride
    for at in range(0, COVARIANCE * stride, LANES):
        store(lines, at, full(np.float32(0), LANES))
    kept = 0
    for j in range(kriging.features):
        nearest, varies = offsets[j * stride], 0
        query = (queries[first + j] - nearest) * unit
        for at in range(0, stride, LANES):
            listed = lane_numbers(LANES) < kriging.k - at
            offset = where(listed, (_at(offsets, j * stride + at) - nearest) * unit, 0)
            gap = where(listed, offset - query, 0)
            store(offsets, kept * stride + at, offset)
            _add(lines, SUM * stride + at, offset)
            _add(lines, SQUARE * stride + at, offset * offset)
            _add(lines, TOWARD * stride + at, offset * query)
            _add(lines, DISTANCE * stride + at, absolute(gap))
            _add(lines, VARIANCE * stride + at, gap * gap)
            varies |= bits(offset != 0)
        kept += varies != 0
    return kept


@routine
def _compare(kriging: Kriging, scratch: KrigingScratch, features: int) -> None:
    """Set the covariances among the neighbours and with the query, and the jitter's variance."""
    offsets, lines, stride = scratch.offsets, scratch.lines, scratch.stride
    zero = full(np.float32(0), LANES)
    extent = zero + 1e-21
    for at in range(0, stride, LANES):
        extent += _at(lines, VARIANCE * stride + at)
    slope = np.float32(SLOPE * kriging.k / total(extent))
    own = SQUARE * stride if kriging.smooth else SUM * stride
    decay = np.float32(SMOOTH_DECAY if kriging.smooth else ROUGH_DECAY)
    for at in range(0, stride, LANES):
        square = _at(lines, VARIANCE * stride + at)
        away = square if kriging.smooth else _at(lines, DISTANCE * stride + at)
        toward = _at(lines, TOWARD * stride + at) * slope
        store(lines, COVARIANCE * stride + at, _covariance(away * decay) + toward)
        store(lines, VARIANCE * stride + at, (square * slope + 1) * JITTER)
        # (a - b)² = a² + b² - 2ab, and |a - b| = a + b - 2 min(a, b).
        for i in range(at, kriging.k, 4):
            products, overlaps = (zero, zero, zero, zero), (zero, zero, zero, zero)
            for j in range(0, features * stride, stride):
                line = _at(offsets, j + at)
                a, b, c, d = (
                    offsets[j + i],
                    offsets[j + i + 1],
                    offsets[j + i + 2],
                    offsets[j + i + 3],
                )
                products = (
                    multiply_add(line, a, products[0]),
                    multiply_add(line, b, products[1]),
                    multiply_add(line, c, products[2]),
                    multiply_add(line, d, products[3]),
                )
                if not kriging.smooth:
                    overlaps = (
                        overlaps[0] + minimum(line, a),
                        overlaps[1] + minimum(line, b),
                        overlaps[2] + minimum(line, c),
                        overlaps[3] + minimum(line, d),
                    )
            shared = products if kriging.smooth else overlaps
            for row in range(4):
                away = _at(lines, own + at) + lines[own + i + row] - shared[row] * 2
                covariance = multiply_add(products[row], slope, _covariance(away * decay))
                store(scratch.covariances, (i + row) * stride + at, covariance)


@routine
def _solve(scratch: KrigingScratch, k: int, signal: float) -> None:
    """Gaussian elimination, from the farthest neighbour in. Line `stride` gets the weights."""
    lines, system, factors, stride = scratch.lines, scratch.system, scratch.factors, scratch.stride
    wanted, ones = stride * stride, (stride + 1) * stride
    for at in range(0, stride, LANES):
        store(system, wanted + at, _at(lines, COVARIANCE * stride + at))
        store(system, ones + at, full(np.float32(1), LANES))
    reached = room = 0.0
    for first in range((k - 1) & ~3, -1, -4):
        # Four rows at a time take all the steps so far, in registers.
        for at in range(0, first + 4, LANES):
            place, given = first * stride + at, scratch.covariances
            a, b = _at(given, place), _at(given, place + stride)
            c, d = _at(given, place + 2 * stride), _at(given, place + 3 * stride)
            for line in range((k - 1) * stride, (first + 3) * stride, -stride):
                step = _at(factors, line + at)
                a = multiply_add(step, system[line + first], a)
                b = multiply_add(step, system[line + first + 1], b)
                c = multiply_add(step, system[line + first + 2], c)
                d = multiply_add(step, system[line + first + 3], d)
            store(system, place, a)
            store(system, place + stride, b)
            store(system, place + 2 * stride, c)
            store(system, place + 3 * stride, d)
        for j in range(minimum(first + 3, k - 1), first - 1, -1):
            line, jitter = j * stride, lines[VARIANCE * stride + j]
            noise = np.float32(minimum(lines[NOISE * stride + j] / signal, MAX_NOISE) + jitter)
            inverse = np.float32(1) / (maximum(system[line + j], 0) + noise)
            covariance, one = system[wanted + j], system[ones + j]
            for at in range(0, first + 4, LANES):
                step = _at(system, line + at) * -inverse
                store(factors, line + at, step)
                for i in range(j - 1, first - 1, -1):
                    place = i * stride + at
                    store(system, place, multiply_add(step, system[line + i], _at(system, place)))
                _add(system, wanted + at, step * covariance)
                _add(system, ones + at, step * one)
            lines[INVERSE * stride + j] = inverse
            lines[SUM * stride + j], lines[SQUARE * stride + j] = covariance, one
            reached, room = reached + covariance * one * inverse, room + one * one * inverse

    # The constant is free, so the weights must sum to 1: add what is missing of that.
    missing = (1 - reached) / room
    for at in range(0, stride, LANES):
        covariances = _at(lines, SUM * stride + at)
        store(
            system,
            wanted + at,
            multiply_add(_at(lines, SQUARE * stride + at), missing, covariances),
        )
    for i in range(k):
        weight = system[wanted + i] * lines[INVERSE * stride + i]
        system[wanted + i] = weight
        for j in range(i + 1, k):
            system[wanted + j] -= system[j * stride + i] * weight
