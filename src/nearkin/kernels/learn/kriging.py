"""Local kriging: the weights of a query's neighbours that best cancel their differences from it.

The model is a constant, a slope and a curve through noisy targets. Each query solves one small
linear system. The lanes of a vector hold different queries, so each step of the Cholesky
factorisation serves all of them.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline, routine
from nearkin.kernels.jit.spans import Doubles, Longs, Out, Singles
from nearkin.kernels.jit.vectors import (
    absolute,
    full,
    load,
    maximum,
    multiply_add,
    square_root,
    store,
)

LANES = 16
BLOCK = 4  # rows worked on together, so that their sums do not wait for each other
JITTER = 1e-5  # keeps a system positive definite in float32
SLOPE = 0.5  # the slope's variance, relative to the curve's
ROUGH_DECAY, SMOOTH_DECAY = 0.5, 0.4  # of the covariance, over the neighbours' typical distance


class KrigingScratch(NamedTuple):
    """Vectors, with some spare rows for the last block to run into."""

    offsets: Singles  # (k, features): each neighbour less the query
    lines: Singles  # (4, k): see below
    covariances: Singles  # (k + 1, k): among neighbours, then with the query
    factor: Singles  # (k + 2, k): the system, then its two right-hand sides

    @classmethod
    def of(cls, k: int, features: int) -> "KrigingScratch":
        shapes = (k + BLOCK, features), (4, k), (k + 1, k), (k + 2 + BLOCK, k)
        return cls(*(np.zeros((*shape, LANES), np.float32) for shape in shapes))


NOISE, SQUARE, LENGTH, SOLUTION = range(4)


@TypedKernel
def krige(
    points: Singles,  # (unique rows, features)
    queries: Singles,  # (queries, features)
    found: Longs,  # (queries, k)
    precisions: Doubles,  # (queries, k): the inverse of each neighbour's noise variance
    scales: Doubles,  # (queries,): the neighbours' typical distance
    k: int,
    smooth: bool,  # by squared Euclidean distance, or else rough, by Manhattan distance
    signals: Doubles,  # the curve's variances to solve for, relative to the noise
    scratch: Out[KrigingScratch],
    weights: Out[Doubles],  # (signals, queries, k); each line sums to 1
) -> None:
    count = len(scales)
    features = len(queries) // count
    for first in range(0, count, LANES):
        for lane in range(LANES):
            query = min(first + lane, count - 1)
            unit = np.float32(1 / scales[query])
            for i in range(k):
                scratch.lines[(NOISE * k + i) * LANES + lane] = 1 / max(
                    precisions[query * k + i], 1e-20
                )
                unique = found[query * k + i] * features
                for j in range(features):
                    offset = points[unique + j] - queries[query * features + j]
                    scratch.offsets[(i * features + j) * LANES + lane] = offset * unit
        _compare(scratch, features, k, smooth)
        for choice in range(len(signals)):
            _solve(scratch, k, signals[choice])
            for lane in range(min(LANES, count - first)):
                for i in range(k):
                    solution = scratch.lines[(SOLUTION * k + i) * LANES + lane]
                    weights[(choice * count + first + lane) * k + i] = solution


@inline
def _at(span: Singles, position: int) -> Any:
    return load(span, position * LANES, LANES)


@inline
def _put(span: Singles, position: int, vector: Any) -> None:
    store(span, position * LANES, vector)


@inline
def _covariance(distance: Any) -> Any:
    """(1 + x/4)^-4, which falls like exp(-x) and is as valid a covariance."""
    near = full(np.float32(1), LANES) / (distance * 0.25 + 1)
    near *= near
    return near * near


@routine
def _compare(scratch: KrigingScratch, features: int, k: int, smooth: bool) -> None:
    offsets, lines, covariances = scratch.offsets, scratch.lines, scratch.covariances
    zero = full(np.float32(0), LANES)
    extent = zero + 1e-20
    for i in range(k):
        square = length = zero
        for j in range(features):
            offset = _at(offsets, i * features + j)
            square, length = multiply_add(offset, offset, square), length + absolute(offset)
        _put(lines, SQUARE * k + i, square)
        _put(lines, LENGTH * k + i, length)
        extent += square
    per_square = (zero + k) / extent
    for i in range(k):
        own_square = _at(lines, SQUARE * k + i)
        away = own_square * SMOOTH_DECAY if smooth else _at(lines, LENGTH * k + i) * ROUGH_DECAY
        _put(covariances, k * k + i, _covariance(away))
        for pair in range(0, i + 1, 2):
            length0 = length1 = square0 = square1 = zero
            for j in range(features):
                own = _at(offsets, i * features + j)
                gap0 = own - _at(offsets, pair * features + j)
                gap1 = own - _at(offsets, (pair + 1) * features + j)
                length0, square0 = length0 + absolute(gap0), multiply_add(gap0, gap0, square0)
                length1, square1 = length1 + absolute(gap1), multiply_add(gap1, gap1, square1)
            for other in range(pair, min(pair + 2, i + 1)):
                length, square = (length0, square0) if other == pair else (length1, square1)
                curve = _covariance(square * SMOOTH_DECAY if smooth else length * ROUGH_DECAY)
                product = (own_square + _at(lines, SQUARE * k + other) - square) * per_square
                _put(covariances, i * k + other, multiply_add(product, SLOPE / 2, curve))


@routine
def _solve(scratch: KrigingScratch, k: int, signal: float) -> None:
    lines, factor = scratch.lines, scratch.factor
    zero = full(np.float32(0), LANES)
    for i in range(k + 1):
        for j in range(min(i + 1, k)):
            _put(factor, i * k + j, _at(scratch.covariances, i * k + j) * signal)
    for i in range(k):
        _put(
            factor,
            i * k + i,
            multiply_add(_at(factor, i * k + i), 1 + JITTER, _at(lines, NOISE * k + i)),
        )
        _put(factor, (k + 1) * k + i, zero + 1)
    _factorise(factor, k)

    # The constant is free, so the weights must sum to 1: add what is missing of that.
    reached = room = zero
    for i in range(k):
        covariance, one = _at(factor, k * k + i), _at(factor, (k + 1) * k + i)
        reached, room = multiply_add(covariance, one, reached), multiply_add(one, one, room)
    missing = (zero + 1 - reached) / room
    for i in range(k):
        covariance, one = _at(factor, k * k + i), _at(factor, (k + 1) * k + i)
        _put(lines, SOLUTION * k + i, multiply_add(one, missing, covariance))
    for i in range(k - 1, -1, -1):
        weight = _at(lines, SOLUTION * k + i) * _at(factor, i * k + i)
        _put(lines, SOLUTION * k + i, weight)
        for j in range(i):
            _put(
                lines,
                SOLUTION * k + j,
                _at(lines, SOLUTION * k + j) - _at(factor, i * k + j) * weight,
            )


@routine
def _factorise(factor: Singles, k: int) -> None:
    """Cholesky in place, with the diagonal inverted. The rows past k come out solved forwards."""
    zero = full(np.float32(0), LANES)
    for j in range(k):
        inverse = zero
        for i in range(j, k + 2, BLOCK):
            sum0 = sum1 = sum2 = sum3 = zero
            for t in range(j):
                pivot = _at(factor, j * k + t)
                sum0 = multiply_add(_at(factor, i * k + t), pivot, sum0)
                sum1 = multiply_add(_at(factor, (i + 1) * k + t), pivot, sum1)
                sum2 = multiply_add(_at(factor, (i + 2) * k + t), pivot, sum2)
                sum3 = multiply_add(_at(factor, (i + 3) * k + t), pivot, sum3)
            own = _at(factor, i * k + j)
            if i == j:
                inverse = (zero + 1) / square_root(maximum(own - sum0, own * JITTER))
            _put(factor, i * k + j, inverse if i == j else (own - sum0) * inverse)
            _put(factor, (i + 1) * k + j, (_at(factor, (i + 1) * k + j) - sum1) * inverse)
            _put(factor, (i + 2) * k + j, (_at(factor, (i + 2) * k + j) - sum2) * inverse)
            _put(factor, (i + 3) * k + j, (_at(factor, (i + 3) * k + j) - sum3) * inverse)
