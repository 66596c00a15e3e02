"""Scalar quantisation: rounds rows onto a grid, and packs them into 32-bit words for the scan.

A word holds four 7- or 8-bit coordinates, two 16-bit ones, or one float32. A row is its words of
numbers, then a word for each category code, then (if cells may be missing) a bit for each column
that it has. docs/search.md derives the bounds that go with each form.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import Plugin, TypedKernel, inline
from nearkin.kernels.jit.primitives import call
from nearkin.kernels.jit.spans import Doubles, Ints, Out, Reals, part, prefetch
from nearkin.kernels.jit.target import REGISTER_BYTES, REGISTERS
from nearkin.kernels.jit.vectors import (
    convert,
    full,
    gather,
    greatest,
    lane_numbers,
    load,
    maximum,
    minimum,
    reinterpret,
    square_root,
    store,
    where,
)
from nearkin.kernels.search.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN, MASKED, accumulate

# A tile of sums, TILE queries by PANEL rows, takes up three quarters of the registers.
TILE = 6
PANEL = REGISTERS // 8 * REGISTER_BYTES // 4
EIGHT = 8  # rows encoded at once, and so the distance between the words of one query
ROUNDER = 1.5 * 2**52  # adding this leaves no bits for a fraction


class Quantizer(NamedTuple):
    norm: int
    parts: int  # coordinates in a word: 4, 2 or 1
    columns: int
    numbers: Ints  # the columns that hold numbers
    codes: Ints  # the columns that hold category codes
    counted: Ints  # the columns that get a bit for being present
    centre: Doubles  # of each of `numbers`
    scale: float  # grid steps in one unit
    levels: float  # coordinates are clipped this many steps from the centre
    number_words: int
    words: int
    encode: int  # the address of `encode`, or of a quicker plugin that suits these rows


class Encoded(NamedTuple):
    """Room for up to eight rows on the grid."""

    words: Ints  # row i starts at i
    bases: Ints  # each row's own term in a score
    moved: Doubles  # a bound on how far rounding moved it


@TypedKernel
def pack(
    quantizer: Quantizer,
    points: Reals,
    lengths: Doubles,
    rows: Ints,
    encoded: Out[Encoded],
    first: int,
    last: int,
) -> float:
    """Fill the panels from `first` to `last`, and return the farthest that rounding moved a row."""
    farthest = 0.0
    for at in range(first * PANEL, last * PANEL, EIGHT):
        start = (at & -PANEL) * quantizer.words + (at & PANEL - 1)
        words = part(encoded.words, start, len(encoded.words) - start)
        room = Encoded(words, part(encoded.bases, at, EIGHT), encoded.moved)
        coming = part(rows, at, len(rows) - at)
        call(quantizer.encode, quantizer, points, lengths, coming, False, PANEL, room)
        farthest = maximum(farthest, greatest(load(encoded.moved, 0, EIGHT)))
    return farthest


@Plugin
def encode(
    _: int,
    quantizer: Quantizer,
    table: Reals,
    lengths: Doubles,
    rows: Ints,
    queries: bool,
    stride: int,
    encoded: Out[Encoded],
) -> int:
    """Write the words of the first eight rows, `stride` apart, and start to fetch later ones.

    `lengths` must be empty.
    """
    for later in range(2 * EIGHT, minimum(3 * EIGHT, len(rows))):
        row = part(table, rows[later] * quantizer.columns, quantizer.columns)
        for j in range(0, minimum(quantizer.columns, 128), 8):
            prefetch(row, j)
        prefetch(row, quantizer.columns - 1)
    words, eight = encoded.words, gather(rows, 0, minimum(lane_numbers(EIGHT), len(rows) - 1))
    starts = convert(eight, np.int64) * quantizer.columns
    # Bytes are multiplied as unsigned (a row) by signed (a query), and compared as unsigned.
    sign = -1.0 if queries and quantizer.norm == EUCLIDEAN else 1.0
    bias = 128.0 if quantizer.parts == 4 and sign > 0 else 0.0
    width = 32 // quantizer.parts
    sums = squares = moved = full(0.0, EIGHT)
    for w in range(quantizer.number_words):
        word = full(np.int32(0), EIGHT)
        for j in range(
            w * quantizer.parts, minimum((w + 1) * quantizer.parts, len(quantizer.numbers))
        ):
            x = (
                gather(table, quantizer.numbers[j], starts) - quantizer.centre[j]
            ) * quantizer.scale
            x = minimum(quantizer.levels, maximum(-quantizer.levels, x))  # NaN stays
            if quantizer.parts == 1:
                word = reinterpret(convert(x, np.float32), np.int32)
                moved = accumulate(quantizer.norm, moved, x)
            else:
                rounded = x + ROUNDER - ROUNDER
                sums += rounded
                squares += rounded * rounded
                moved = accumulate(quantizer.norm, moved, x - rounded)
                field = convert(rounded * sign + bias, np.int32) & (1 << width) - 1
                word |= field << (j - w * quantizer.parts) * width
        store(words, w * stride, word)
    for j in range(len(quantizer.codes)):
        code = convert(gather(table, quantizer.codes[j], starts), np.float32)
        store(words, (quantizer.number_words + j) * stride, reinterpret(code, np.int32))
    first = quantizer.number_words + len(quantizer.codes)
    for w in range(quantizer.words - first):
        store(words, (first + w) * stride, _presence(quantizer, table, starts, 32 * w))

    if quantizer.norm != MANHATTAN and quantizer.norm != CHEBYSHEV:
        moved = square_root(moved)
    base = full(np.int32(0), EIGHT)
    if quantizer.parts == 1:
        moved *= 2.0**-23 if queries else 0.0  # the query's bound covers the rows near it too
    elif quantizer.norm == EUCLIDEAN:
        base = convert(squares * 0.5, np.int32)
        if queries and quantizer.parts == 4:
            base += convert(sums * 128, np.int32)
    elif quantizer.norm == MANHATTAN:
        base = convert(sums * -1 - bias * len(quantizer.numbers), np.int32)
    store(encoded.bases, 0, base)
    store(encoded.moved, 0, moved)
    return 0


@inline
def _presence(quantizer: Quantizer, table: Reals, starts: Any, first: int) -> Any:
    word = full(np.int32(0), EIGHT)
    for j in range(first, minimum(first + 32, len(quantizer.counted))):
        x = gather(table, quantizer.counted[j], starts)
        word = where(x == x, word | 1 << j - first, word)
    return word


@inline
def score_limit(quantizer: Quantizer, radius: float, base: int) -> int:
    """The highest score that a row within `radius` grid steps of the query can have."""
    if quantizer.norm == EUCLIDEAN or quantizer.norm == MASKED:
        radius *= radius if quantizer.parts == 1 else radius / 2
    if quantizer.parts == 1:  # floats that are not negative have the order of their bits
        return int(reinterpret(np.float32(radius), np.int32)) + 1
    return int(minimum(radius - base + 1, 2.0**31 - 2))
