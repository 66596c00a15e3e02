"""Quantises wide rows of numbers for the Euclidean norm, sixteen columns at a time."""

from typing import Any

import numpy as np

from nearkin.kernels.jit.compile import Plugin, inline
from nearkin.kernels.jit.spans import Doubles, Ints, Out, Reals, part, prefetch
from nearkin.kernels.jit.target import VNNI
from nearkin.kernels.jit.vectors import (
    convert,
    full,
    gather,
    lane,
    lane_numbers,
    load,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    total,
    where,
)
from nearkin.kernels.search.quantize import EIGHT, ROUNDER, Encoded, Quantizer
from nearkin.kernels.search.sweep_coarse import RUN

LANES = 4 * RUN  # the columns of a run of words


@Plugin
def encode_wide(
    bits: int,
    quantizer: Quantizer,
    table: Reals,
    lengths: Doubles,
    rows: Ints,
    queries: bool,
    stride: int,
    encoded: Out[Encoded],
) -> int:
    """As `encode`, when the numbers are the first columns. Rows are divided by any `lengths`."""
    columns, count, levels = quantizer.columns, len(quantizer.numbers), quantizer.levels
    # Bytes are multiplied as unsigned (a row) by signed (a query).
    sign = -1.0 if queries else 1.0
    bias = 0.0 if bits > 8 else levels if bits == 7 and not VNNI else 128.0
    own_bias = 0.0 if queries else bias
    # The columns whose runs are interleaved in threes. `sweep_coarse` pairs the first two.
    paired = quantizer.words // (3 * RUN) * 3 * LANES if bits == 7 and VNNI else 0
    ahead = 2 + 1024 // columns  # rows
    for i in range(minimum(len(rows), EIGHT)):
        row = part(table, rows[i] * columns, columns)
        upcoming = part(table, rows[minimum(i + ahead, len(rows) - 1)] * columns, columns)
        prefetch(table, rows[minimum(i + 2 * ahead, len(rows) - 1)] * columns)  # finds its page
        shrink = 1 / lengths[rows[i]] if len(lengths) else 1.0
        sums = squares = moved = crossed = before = full(0.0, LANES)
        for j in range(0, count, LANES):
            prefetch(upcoming, j)
            prefetch(upcoming, minimum(j + LANES // 2, count - 1))
            x = _centred(row, shrink, quantizer.centre, j) * quantizer.scale
            x = minimum(levels, maximum(-levels, x))
            w = j // (32 // bits)
            at, apart, left = i + w * stride, stride, quantizer.words - w
            third = j // LANES % 3
            if j < paired:
                at, apart = at - third * (RUN - 1) * stride, 3 * stride
            if bits == 32:
                moved = multiply_add(x, x, moved)
                _write(encoded.words, at, apart, left, convert(x, np.float32))
                continue
            rounded = x + ROUNDER - ROUNDER
            squares = multiply_add(rounded, rounded, squares)
            moved = multiply_add(x - rounded, x - rounded, moved)
            if j < paired and third == 1:  # the signed factor of a pair
                field = rounded * sign
                crossed = multiply_add(before, field, crossed)
            else:
                before = field = multiply_add(rounded, sign, own_bias)
                sums += rounded
            whole = convert(field, np.int32)
            if bits == 16:
                _write(encoded.words, at, apart, left, convert(whole, np.int16))
            else:
                _write(encoded.words, at, apart, left, convert(whole, np.int8))
        if bits == 32:
            encoded.bases[i] = 0
            encoded.moved[i] = np.sqrt(total(moved)) * 2.0**-23 if queries else 0.0
        else:
            others = total(sums * (bias - own_bias) - crossed)
            encoded.bases[i] = int(total(squares) * 0.5) + int(others)
            encoded.moved[i] = np.sqrt(total(moved))
    return 0


@inline
def _centred(row: Reals, shrink: float, centre: Doubles, j: int) -> Any:
    """The coordinates from j on, and zeros past the last."""
    if j + LANES <= len(centre):
        return load(row, j, LANES) * shrink - load(centre, j, LANES)
    places = minimum(lane_numbers(LANES), len(centre) - 1 - j)
    centred = gather(row, j, places) * shrink - gather(centre, j, places)
    return where(lane_numbers(LANES) < len(centre) - j, centred, 0.0)


@inline
def _write(words: Ints, at: int, stride: int, left: int, fields: Any) -> None:
    """Write the fields as words `stride` apart, but no more than `left` of them."""
    packed = reinterpret(fields, np.int32)
    for w in range(len(packed)):
        if w < left:
            words[at + w * stride] = lane(packed, w)
