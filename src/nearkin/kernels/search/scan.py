"""The scan, by filter and refine: a lower bound rules out most rows, and the rest are measured.

Rows are stored in a scattered order, so the first few are a sample of all. After each stage of the
scan, a query guesses its final radius from the rows seen so far, and collects what lies within it.
A guess that holds k rows in the end gives the exact answer; the rare other ones are reported.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline, routine
from nearkin.kernels.jit.instructions import append
from nearkin.kernels.jit.primitives import call, lowest_bit
from nearkin.kernels.jit.spans import Doubles, Ints, Longs, Out, part
from nearkin.kernels.jit.vectors import bits, count_bits, full, lane_numbers, load, minimum, store
from nearkin.kernels.search.boxes import Boxes, QueryTile
from nearkin.kernels.search.collect import (
    Batch,
    Shortlist,
    admit,
    first_radius,
    read_row,
    write_result,
)
from nearkin.kernels.search.distances import MetricSpace, distance_in_norm
from nearkin.kernels.search.quantize import EIGHT, PANEL, TILE, Encoded, Quantizer, score_limit
from nearkin.kernels.search.sweep import NEVER, Log, Panels
from nearkin.kernels.search.top_k import LANES, cutoff, keep_within, trim

# Written in place of a query's first row, when it has to be searched again.
GUESSED_SHORT, GAVE_UP = -2, -3
FEW = 5  # rows of a panel that are quicker to copy one by one than as vectors
LINE = 16  # words in a line of the cache
CLOSED = -(2**31)  # a limit below every score


class PackedRows(NamedTuple):
    quantizer: Quantizer
    panels: Panels
    rows: Ints  # the row at each place in the panels
    filled: int  # places that are not padding
    # A row at some distance is within (stretch × distance + slack + the query's own slack) steps.
    stretch: float
    slack: float
    widening: float  # allows for the rounding of the score itself
    sweep: int  # the address of `sweep` for the quantizer's form
    boxes: Boxes


class Stages(NamedTuple):
    ends: Longs  # in panels
    ranks: Longs  # the rank, among the rows up to that end, whose distance is the next radius
    block: int  # panels that fit in the cache together
    max_measured: int  # rows that a query may measure before it gives up on this quantizer


class QueryGroup(NamedTuple):
    """Working memory for the queries that pass over the panels together."""

    stride: int  # between two queries' lists, here and in `Shortlist`
    room: int  # how many rows may wait in a list
    scores: Ints  # of the rows that wait to be measured
    places: Ints
    # For each query
    waiting: Longs
    held: Longs
    measured: Longs
    radii: Doubles
    slacks: Doubles
    bases: Ints
    limits: Ints
    tiles: Ints
    log: Log


@TypedKernel
def scan(
    space: MetricSpace,
    packed: PackedRows,
    stages: Stages,
    batch: Batch,
    queries: Ints,
    group: Out[QueryGroup],
    found: Out[Shortlist],
) -> tuple[int, int]:
    """Returns how many rows were measured, and how many queries are marked for another search."""
    measured = marked = 0
    groups = (len(queries) - 1) // len(group.held) + 1
    step = ((len(queries) - 1) // (groups * TILE) + 1) * TILE  # so that none is left small
    for start in range(0, len(queries), step):
        members = part(queries, start, minimum(step, len(queries) - start))
        _begin(space, packed, batch, members, group)
        first = 0
        for stage in range(len(stages.ends)):
            end, rank = stages.ends[stage], stages.ranks[stage]
            while first < end:
                last = minimum(first + stages.block, end)
                for leader in range(0, len(members), TILE):
                    size = minimum(len(members) - leader, TILE)
                    words = packed.quantizer.words * EIGHT
                    tile = part(group.tiles, leader // TILE * words, words)
                    limits, log = part(group.limits, leader, 1 if size == 1 else TILE), group.log
                    quantizer, panels, boxes = packed.quantizer, packed.panels, packed.boxes
                    if boxes.box_axes:
                        own, radii = part(members, leader, size), part(group.radii, leader, size)
                        query_tile = QueryTile(space, batch.embedded, own, radii, tile, limits)
                        logged = call(
                            boxes.sweep,
                            boxes,
                            packed.sweep,
                            quantizer,
                            panels,
                            first,
                            last,
                            query_tile,
                            log,
                        )
                    else:
                        later = _upcoming(packed, first, last, leader, len(members))
                        logged = call(
                            packed.sweep, quantizer, panels, first, last, tile, limits, later, log
                        )
                    for entry in range(logged):
                        member = leader + (log.tags[entry] & 7)
                        if member < len(members) and _add_waiting(packed, group, member, entry):
                            _refine(
                                space, packed, batch, members, group, found, member, rank, False
                            )
                            if group.measured[member] > stages.max_measured:
                                group.limits[member], group.waiting[member] = CLOSED, 0
                first = last
            final = stage == len(stages.ends) - 1
            for member in range(len(members)):
                _refine(space, packed, batch, members, group, found, member, rank, final)
                if final:
                    measured += group.measured[member]
                    marked += _finish(batch, members[member], group, found, member)
    return measured, marked


@inline
def _upcoming(packed: PackedRows, first: int, last: int, leader: int, members: int) -> Ints:
    """A tile's share of the next block of panels, which it fetches while it sweeps this one."""
    words, size = packed.panels.words, packed.quantizer.words
    share = (last - first) * size * minimum((PANEL * TILE + members - 1) // members, LINE)
    start = last * size * PANEL + leader // TILE * share
    fits = start + share < len(words)
    return part(words, start * fits, share * fits + 1)


@inline
def _begin(
    space: MetricSpace, packed: PackedRows, batch: Batch, members: Ints, group: QueryGroup
) -> None:
    for leader in range(0, len(members), TILE):
        quantizer, words = packed.quantizer, packed.quantizer.words * EIGHT
        room = Encoded(
            part(group.tiles, leader // TILE * words, words),
            part(group.bases, leader, EIGHT),
            part(group.slacks, leader, EIGHT),
        )
        queries = part(members, leader, minimum(len(members) - leader, TILE))
        no_lengths = part(group.radii, 0, 0)
        call(quantizer.encode, quantizer, batch.embedded, no_lengths, queries, True, EIGHT, room)
        store(group.limits, leader, full(np.int32(CLOSED), EIGHT))
    for member in range(len(members)):
        group.waiting[member] = group.held[member] = group.measured[member] = 0
        _set_radius(space, packed, group, member, first_radius(batch, members[member]))


@inline
def _set_radius(
    space: MetricSpace, packed: PackedRows, group: QueryGroup, member: int, radius: float
) -> None:
    steps = packed.stretch * distance_in_norm(space, radius) + group.slacks[member] + packed.slack
    base = group.bases[member]
    group.radii[member] = radius
    group.limits[member] = score_limit(packed.quantizer, steps * packed.widening, base)


@inline
def _add_waiting(packed: PackedRows, group: QueryGroup, member: int, entry: int) -> bool:
    """Add the rows of a log entry that pass to the query's list. Returns whether it is full."""
    scores = load(group.log.scores, entry * PANEL, PANEL)
    first = (group.log.tags[entry] >> 3) * PANEL
    places = lane_numbers(PANEL) + first
    passed = (scores <= group.limits[member]) & (places < packed.filled)
    at, lanes = member * group.stride + group.waiting[member], bits(passed)
    count = count_bits(lanes)
    if count > FEW:
        append(group.places, at, places, passed)
        append(group.scores, at, scores, passed)
    else:
        for i in range(FEW):  # writing too many is cheaper than guessing when to stop
            lane = lowest_bit(lanes) & PANEL - 1
            lanes &= lanes - 1
            group.places[at + i] = first + lane
            group.scores[at + i] = group.log.scores[entry * PANEL + lane]
    waiting = group.waiting[member] + count
    group.waiting[member] = waiting
    return waiting > group.room - PANEL


@inline
def _own(found: Shortlist, group: QueryGroup, member: int) -> Shortlist:
    distances = part(found.distances, member * group.stride, group.stride)
    rows = part(found.rows, member * group.stride, group.stride)
    return Shortlist(found.query, distances, rows, found.spare, found.spare_rows)


@routine
def _refine(
    space: MetricSpace,
    packed: PackedRows,
    batch: Batch,
    members: Ints,
    group: QueryGroup,
    found: Shortlist,
    member: int,
    rank: int,
    final: bool,
) -> None:
    """Measure the waiting rows with the best scores, and shrink the radius to the given rank.

    This goes on until the list is half empty, or after the final stage until it is empty.
    """
    found = _own(found, group, member)
    scores = part(group.scores, member * group.stride, group.stride)
    places = part(group.places, member * group.stride, group.stride)
    waiting, held = group.waiting[member], group.held[member]
    read_row(batch.queries, members[member], found.query)
    wanted = rank - (held >> 1 if held <= rank else rank >> 1)
    wanted = rank - (held >> 3) if final and held < rank else wanted
    while waiting:
        best = NEVER
        if waiting > wanted + (wanted >> 1) + 2:
            best = cutoff(scores, waiting, wanted, (wanted >> 2) + 2, found.spare_rows)
        stop, left = held, 0
        for i in range(0, waiting, LANES):
            block, their_places = load(scores, i, LANES), load(places, i, LANES)
            listed = lane_numbers(LANES) < waiting - i
            stop = append(found.rows, stop, their_places, listed & (block <= best))
            append(places, left, their_places, listed & (block > best))
            left = append(scores, left, block, listed & (block > best))
        for i in range(held, stop):
            found.rows[i] = packed.rows[found.rows[i]]
        group.measured[member] += stop - held
        held = admit(space, found, held, stop - held, group.radii[member])
        if held >= rank:
            held, radius = trim(found.distances, found.rows, held, rank, batch.k, found.spare)
            _set_radius(space, packed, group, member, radius)
        waiting = keep_within(scores, places, 0, left, group.limits[member])
        if not final and held >= rank and 2 * waiting < group.room:
            break
        wanted = 2 * wanted + LANES
    group.waiting[member], group.held[member] = waiting, held


@inline
def _finish(batch: Batch, query: int, group: QueryGroup, found: Shortlist, member: int) -> bool:
    held = group.held[member]
    if group.limits[member] == CLOSED:
        batch.rows[query * batch.k] = GAVE_UP
    elif held < batch.k and group.radii[member] < first_radius(batch, query):
        batch.rows[query * batch.k] = GUESSED_SHORT
    else:
        write_result(batch, query, _own(found, group, member), held)
        return False
    return True
