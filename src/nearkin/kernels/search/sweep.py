"""The scan's inner loop: scores a tile of queries against panels of rows, in registers.

Each norm and precision is this loop with another step. Sums are kept as 32-bit words, whatever
they hold, and a lower word is always a nearer row.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import Plugin, inline
from nearkin.kernels.jit.instructions import add_byte_products, add_pair_products, byte_maximum
from nearkin.kernels.jit.primitives import opaque
from nearkin.kernels.jit.spans import Ints, Out, part, prefetch
from nearkin.kernels.jit.target import REGISTER_BYTES
from nearkin.kernels.jit.vectors import (
    absolute,
    any_at_most,
    convert,
    count_bits,
    full,
    load,
    maximum,
    multiply_add,
    reinterpret,
    store,
    where,
)
from nearkin.kernels.search.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN, MASKED, accumulate
from nearkin.kernels.search.quantize import EIGHT, PANEL, Quantizer

REGISTER_LANES = REGISTER_BYTES // 4
NEVER = 2**31 - 1  # a score above every limit
NUMBERS, CODES = range(2)


class Panels(NamedTuple):
    """Rows in groups of PANEL, each stored word by word."""

    words: Ints  # (panels, quantizer.words, PANEL)
    bases: Ints  # each row's own term in a score
    penalties: Ints  # what a mismatch adds to a score, for each of quantizer.codes


class Log(NamedTuple):
    """The scores of each panel in which a query has a row within its limit."""

    scores: Ints  # (entries, PANEL)
    tags: Ints  # 8 × panel + the query's place in the tile


def form_of(quantizer: Quantizer) -> int:
    return 8 * quantizer.norm + quantizer.parts


@Plugin
def sweep(
    form: int,
    quantizer: Quantizer,
    panels: Panels,
    first: int,
    last: int,
    tile: Ints,
    limits: Ints,
    upcoming: Ints,
    log: Out[Log],
) -> int:
    """Log the panels from `first` to `last` that the queries must look at. Returns how many.

    Meanwhile `upcoming`, which is not empty, is brought into the cache at an even pace.
    """
    if len(limits) == 1:
        return _sweep(form, True, quantizer, panels, first, last, tile, limits, upcoming, log)
    return _sweep(form, False, quantizer, panels, first, last, tile, limits, upcoming, log)


@inline
def _sweep(
    form: int,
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
    # `form` and `alone` are constants once this is inlined, and the unused sums then vanish.
    logged = ahead = 0
    pace = (len(upcoming) - 1) // maximum((last - first) * quantizer.words, 1)
    for panel in range(first, last):
        words = part(panels.words, panel * quantizer.words * PANEL, quantizer.words * PANEL)
        sums = start_all(panels, panel)
        for w in range(quantizer.number_words):
            prefetch(upcoming, ahead)
            ahead += pace
            sums = step_all(form, NUMBERS, sums, load(words, w * PANEL, PANEL), tile, w, 0)
        for w in range(quantizer.number_words, quantizer.number_words + len(panels.penalties)):
            penalty = panels.penalties[w - quantizer.number_words]
            sums = step_all(form, CODES, sums, load(words, w * PANEL, PANEL), tile, w, penalty)
        logged = record_all(form, alone, quantizer, sums, words, tile, limits, log, logged, panel)
    return logged


@inline
def start_all(panels: Panels, panel: int) -> Any:
    return (
        _start(panels, panel),
        _start(panels, panel),
        _start(panels, panel),
        _start(panels, panel),
        _start(panels, panel),
        _start(panels, panel),
    )


@inline
def _start(panels: Panels, panel: int) -> Any:
    # If LLVM sees that the sums start out equal, it copies them between registers at every step.
    return load(panels.bases, opaque(panel * PANEL), PANEL)


@inline
def step_all(form: int, kind: int, sums: Any, rows: Any, tile: Ints, w: int, penalty: int) -> Any:
    at = w * EIGHT
    return (
        _step(form, kind, sums[0], rows, tile[at], penalty),
        _step(form, kind, sums[1], rows, tile[at + 1], penalty),
        _step(form, kind, sums[2], rows, tile[at + 2], penalty),
        _step(form, kind, sums[3], rows, tile[at + 3], penalty),
        _step(form, kind, sums[4], rows, tile[at + 4], penalty),
        _step(form, kind, sums[5], rows, tile[at + 5], penalty),
    )


@inline
def _step(form: int, kind: int, sums: Any, rows: Any, word: int, penalty: int) -> Any:
    """Add one word of one query to its sums."""
    norm, parts, query = form >> 3, form & 7, full(np.int32(word), PANEL)
    if kind == CODES:
        differs = reinterpret(rows, np.float32) != reinterpret(query, np.float32)
        if norm == CHEBYSHEV:
            return where(differs, _larger(parts, sums, full(np.int32(penalty), PANEL)), sums)
        if parts > 1:
            return where(differs, sums + penalty, sums)
        more = reinterpret(sums, np.float32) + reinterpret(np.int32(penalty), np.float32)
        return where(differs, reinterpret(more, np.int32), sums)
    if parts == 1:
        so_far = reinterpret(sums, np.float32)
        theirs, own = reinterpret(rows, np.float32), reinterpret(query, np.float32)
        gaps = theirs - own
        if norm == EUCLIDEAN:
            return reinterpret(multiply_add(gaps, gaps, so_far), np.int32)
        if norm == MASKED:
            return reinterpret(
                where(gaps == gaps, multiply_add(gaps, gaps, so_far), so_far), np.int32
            )
        return reinterpret(accumulate(norm, so_far, gaps), np.int32)
    if norm == EUCLIDEAN:  # |a - b|² / 2 = |a|² / 2 + |b|² / 2 - a·b
        if parts == 4:
            return add_byte_products(sums, rows, query)
        return add_pair_products(sums, rows, query)
    if norm == MANHATTAN:  # |a - b| = 2 max(a, b) - a - b
        if parts == 4:
            return add_byte_products(
                sums, byte_maximum(rows, query), full(np.int32(0x02020202), PANEL)
            )
        return add_pair_products(sums, _larger(parts, rows, query), full(np.int32(0x20002), PANEL))
    pairs = absolute(reinterpret(rows, np.int16) - reinterpret(query, np.int16))
    return _larger(parts, sums, reinterpret(pairs, np.int32))


@inline
def _larger(parts: int, left: Any, right: Any) -> Any:
    if parts == 1:
        return maximum(left, right)
    return reinterpret(maximum(reinterpret(left, np.int16), reinterpret(right, np.int16)), np.int32)


@inline
def record_all(
    form: int,
    alone: bool,
    quantizer: Quantizer,
    sums: Any,
    words: Ints,
    tile: Ints,
    limits: Ints,
    log: Log,
    logged: int,
    panel: int,
) -> int:
    tag = 8 * panel
    logged = _record(form, quantizer, sums[0], words, tile, limits, log, logged, tag)
    if not alone:
        logged = _record(form, quantizer, sums[1], words, tile, limits, log, logged, tag + 1)
        logged = _record(form, quantizer, sums[2], words, tile, limits, log, logged, tag + 2)
        logged = _record(form, quantizer, sums[3], words, tile, limits, log, logged, tag + 3)
        logged = _record(form, quantizer, sums[4], words, tile, limits, log, logged, tag + 4)
        logged = _record(form, quantizer, sums[5], words, tile, limits, log, logged, tag + 5)
    return logged


@inline
def _record(
    form: int,
    quantizer: Quantizer,
    scores: Any,
    words: Ints,
    tile: Ints,
    limits: Ints,
    log: Log,
    logged: int,
    tag: int,
) -> int:
    """Write an entry, and keep it if it has a row within the limit: no branch to mispredict."""
    member = tag & 7
    if form == 8 * CHEBYSHEV + 2:
        scores = maximum(scores & 0xFFFF, scores >> 16)
    if form >> 3 == MASKED:
        shared = full(np.int32(0), PANEL)
        for w in range(quantizer.columns, quantizer.words):
            shared += count_bits(load(words, w * PANEL, PANEL) & tile[w * EIGHT + member])
        mean = reinterpret(scores, np.float32) / convert(shared, np.float32)
        scores = where(shared > 0, reinterpret(mean, np.int32), NEVER)
    store(log.scores, logged * PANEL, scores)
    log.tags[logged] = tag
    return logged + any_at_most(scores, limits[member], REGISTER_LANES)
