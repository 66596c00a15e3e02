"""The scan's inner loop for 7-bit coordinates, whose spare bit saves multiplications.

With VNNI, two products take one multiplication and two additions, which other units of the CPU can
do meanwhile (S. Winograd, "A New Algorithm for Inner Product", IEEE Trans. Computers 17, 1968):

    (a + y)(b + x) = ax + by + ab + xy

for a row's a and b and a query's x and y. The last two terms are taken out of their bases.
Without VNNI, several products of bytes are added up in 16 bits before they are widened.
"""

from typing import Any

import numpy as np

from nearkin.kernels.jit.compile import Plugin, inline
from nearkin.kernels.jit.instructions import add_byte_products, add_pair_products, byte_products
from nearkin.kernels.jit.primitives import opaque
from nearkin.kernels.jit.spans import Ints, Out, part, prefetch
from nearkin.kernels.jit.target import VNNI
from nearkin.kernels.jit.vectors import full, half, joined, load, reinterpret
from nearkin.kernels.search.distances import EUCLIDEAN
from nearkin.kernels.search.quantize import EIGHT, PANEL, Quantizer
from nearkin.kernels.search.sweep import NUMBERS, Log, Panels, record_all, start_all, step_all

RUN = 4  # words
# Two coordinates must add up within a byte, or else a run's 8 products of 90 × 45 within 16 bits.
LEVELS = 63 if VNNI else 45
HALF = PANEL // 2
_BYTES = 8 * EUCLIDEAN + 4  # the form of the words that are left over


@Plugin
def sweep_coarse(
    _: int,
    quantizer: Quantizer,
    panels: Panels,
    first: int,
    last: int,
    tile: Ints,
    limits: Ints,
    upcoming: Ints,
    log: Out[Log],
) -> int:
    """As `sweep`."""
    if len(limits) == 1:
        return _sweep(True, quantizer, panels, first, last, tile, limits, upcoming, log)
    return _sweep(False, quantizer, panels, first, last, tile, limits, upcoming, log)


@inline
def _sweep(
    alone: bool,
    quantizer: Quantizer,
    panels: Panels,
    first: int,
    last: int,
    tile: Ints,
    limits: Ints,
    upcoming: Ints,
    log: Log,
) -> int:
    logged, count = 0, quantizer.words
    pace = (len(upcoming) - 1) // ((last - first) * count)
    for panel in range(first, last):
        words = part(panels.words, panel * count * PANEL, count * PANEL)
        later = part(upcoming, (panel - first) * count * pace, count * pace + 1)
        sums = _add_products(start_all(panels, panel), words, tile, later, pace)
        logged = record_all(_BYTES, alone, quantizer, sums, words, tile, limits, log, logged, panel)
    return logged


@inline
def _add_in_pairs(sums: Any, words: Ints, tile: Ints, upcoming: Ints, pace: int) -> Any:
    """Of three words, the first two are paired. That keeps adders and multipliers equally busy."""
    count = len(words) // PANEL
    paired = count // (3 * RUN) * 3 * RUN
    for w in range(0, paired, 3):
        prefetch(upcoming, w * pace)
        # Half a panel at a time, or the words and their sums would not fit in the registers.
        low, high = _pair_all(sums, 0, words, tile, w), _pair_all(sums, 1, words, tile, w)
        sums = (
            joined(low[0], high[0]),
            joined(low[1], high[1]),
            joined(low[2], high[2]),
            joined(low[3], high[3]),
            joined(low[4], high[4]),
            joined(low[5], high[5]),
        )
        sums = step_all(_BYTES, NUMBERS, sums, load(words, (w + 2) * PANEL, PANEL), tile, w + 2, 0)
    for w in range(paired, count):
        prefetch(upcoming, w * pace)
        sums = step_all(_BYTES, NUMBERS, sums, load(words, w * PANEL, PANEL), tile, w, 0)
    return sums


@inline
def _pair_all(sums: Any, side: int, words: Ints, tile: Ints, w: int) -> Any:
    at = w * PANEL + side * HALF
    rows = load(words, at, HALF), load(words, at + PANEL, HALF)
    # Or LLVM would keep the queries' words in registers from one half to the other.
    at = opaque(w * EIGHT)
    return (
        _pair(half(sums[0], side), rows, tile, at),
        _pair(half(sums[1], side), rows, tile, at + 1),
        _pair(half(sums[2], side), rows, tile, at + 2),
        _pair(half(sums[3], side), rows, tile, at + 3),
        _pair(half(sums[4], side), rows, tile, at + 4),
        _pair(half(sums[5], side), rows, tile, at + 5),
    )


@inline
def _pair(sums: Any, rows: Any, tile: Ints, at: int) -> Any:
    unsigned, signed = _add_bytes(rows[0], tile[at + EIGHT]), _add_bytes(rows[1], tile[at])
    return add_byte_products(sums, unsigned, signed)


@inline
def _add_bytes(rows: Any, word: int) -> Any:
    query = full(np.int32(word), HALF)
    return reinterpret(reinterpret(rows, np.int8) + reinterpret(query, np.int8), np.int32)


@inline
def _add_in_runs(sums: Any, words: Ints, tile: Ints, upcoming: Ints, pace: int) -> Any:
    """Rows are padded to whole runs."""
    for w in range(0, len(words) // PANEL, RUN):
        prefetch(upcoming, w * pace)
        rows = (
            load(words, w * PANEL, PANEL),
            load(words, (w + 1) * PANEL, PANEL),
            load(words, (w + 2) * PANEL, PANEL),
            load(words, (w + 3) * PANEL, PANEL),
        )
        sums = (
            _run(sums[0], rows, tile, w * EIGHT),
            _run(sums[1], rows, tile, w * EIGHT + 1),
            _run(sums[2], rows, tile, w * EIGHT + 2),
            _run(sums[3], rows, tile, w * EIGHT + 3),
            _run(sums[4], rows, tile, w * EIGHT + 4),
            _run(sums[5], rows, tile, w * EIGHT + 5),
        )
    return sums


@inline
def _run(sums: Any, rows: Any, tile: Ints, at: int) -> Any:
    shorts = byte_products(rows[0], full(np.int32(tile[at]), PANEL))
    shorts += byte_products(rows[1], full(np.int32(tile[at + EIGHT]), PANEL))
    shorts += byte_products(rows[2], full(np.int32(tile[at + 2 * EIGHT]), PANEL))
    shorts += byte_products(rows[3], full(np.int32(tile[at + 3 * EIGHT]), PANEL))
    return add_pair_products(sums, reinterpret(shorts, np.int32), full(np.int32(0x10001), PANEL))


_add_products = _add_in_pairs if VNNI else _add_in_runs
