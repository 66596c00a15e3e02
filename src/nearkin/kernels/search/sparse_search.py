"""Searches an inverted index, a column at a time, for one window of rows after another.

The sums over the shared columns give an estimate of each distance, which only rules rows out.
Rows that share no column with the query are then taken in order of size. docs/search.md has the
bounds.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline, routine
from nearkin.kernels.jit.instructions import append
from nearkin.kernels.jit.spans import Doubles, Ints, Longs, Out, prefetch
from nearkin.kernels.jit.vectors import (
    absolute,
    bits,
    full,
    lane_numbers,
    load,
    maximum,
    minimum,
    reinterpret,
    store,
    where,
)
from nearkin.kernels.search.collect import Batch, Shortlist, first_radius, write_result
from nearkin.kernels.search.distances import COSINE, EUCLIDEAN, INNER_PRODUCT, JACCARD, MANHATTAN
from nearkin.kernels.search.sparse_build import (
    Postings,
    first_slot,
    overlap,
    root_bound,
    slot_of,
    weight_at,
)
from nearkin.kernels.search.sparse_distances import (
    SparseRow,
    SparseRows,
    is_round,
    row_of,
    shared_columns,
    size_of,
    sparse_distance,
)
from nearkin.kernels.search.top_k import cutoff, keep_within, trim, trimmed_size

WINDOW = 4096  # rows whose sums fit in the first cache
LANES = 16
ROWS_AN_ENTRY = 32  # from which on hashing a query's entries is quicker than passing every row
# A sum starts as -0.0, which it can never become again, since no term is -0.0.
UNTOUCHED = -(2**63)
LARGEST_SIZE = 1e300  # beyond which an estimate might overflow


class InvertedIndex(NamedTuple):
    metric: int
    rows: SparseRows
    distinct: Ints  # the row at each place
    postings: Postings
    sizes: Doubles  # by place, with LANES of padding
    by_size: Ints  # the places, nearest first for a query with which they share no column
    largest: float  # of the sizes
    longest: int  # the most entries in a row
    all_round: bool


class Workspace(NamedTuple):
    sums: Doubles  # WINDOW + LANES of -0.0, as every search leaves them
    weights: Doubles  # this and the next two have a value for each entry of the query
    cursors: Longs
    ends: Longs
    dense_starts: Longs  # this and the next, for each of its entries in a dense column
    dense_weights: Doubles
    estimates: Doubles  # of the rows that wait to be measured
    places: Ints
    spare: Doubles
    table: Ints  # for hashing: the position of each place among those


class Query(NamedTuple):
    row: SparseRow
    k: int
    size: float
    relative: float  # twice the error of an estimate e is below relative × |e| + margin
    margin: float
    entries: int  # in the postings of its columns
    dense_terms: int  # how many of its columns are dense
    dense_root: float  # as `Postings.dense_roots`


@TypedKernel
def search_inverted(
    index: InvertedIndex,
    queries: SparseRows,
    chosen: Ints,
    batch: Batch,
    work: Out[Workspace],
    found: Out[Shortlist],
) -> None:
    """Write the results of the chosen queries, among the distinct rows."""
    for i in range(len(chosen)):
        query = _prepare(index, row_of(queries, chosen[i]), batch.k, work)
        held, radius = 0, first_radius(batch, chosen[i])
        if query.margin < np.inf:
            if query.dense_terms or query.entries * ROWS_AN_ENTRY > len(index.distinct):
                held, radius = _search_by_windows(index, query, radius, work, found)
            else:
                held, radius = _search_by_hashing(index, query, radius, work, found)
        held = _search_others(index, query, held, radius, found)
        write_result(batch, chosen[i], found, held)


@inline
def _prepare(index: InvertedIndex, row: SparseRow, k: int, work: Workspace) -> Query:
    postings, entries, dense_terms, dense_size = index.postings, 0, 0, 0.0
    for term in range(len(row.columns)):
        slot = slot_of(postings.columns, row.columns[term])
        work.weights[term] = weight = weight_at(index.metric, row, term)
        work.cursors[term], work.ends[term] = postings.starts[slot], postings.starts[slot + 1]
        entries += work.ends[term] - work.cursors[term]
        if work.cursors[term] < work.ends[term]:
            prefetch(postings.places, work.cursors[term])
            prefetch(postings.values, work.cursors[term])
        if postings.dense_starts[slot] >= 0:
            work.dense_starts[dense_terms] = postings.dense_starts[slot]
            work.dense_weights[dense_terms] = weight
            dense_terms += 1
            dense_size += overlap(index.metric, weight, weight)
    size = size_of(index.metric, row)
    relative = (index.longest + len(row.columns) + 8) * 2.0**-48
    if index.metric == COSINE:
        margin = relative + 2.0**-22
    elif maximum(size, index.largest) > LARGEST_SIZE:
        margin = np.inf
    else:
        margin = relative * size * (index.largest if index.metric == INNER_PRODUCT else 1) + 1e-300
    return Query(row, k, size, relative, margin, entries, dense_terms, root_bound(dense_size))


@inline
def _estimate(metric: int, sums: Any, sizes: Any, own_size: float) -> Any:
    """The distance, squared if Euclidean, from the sums over shared columns. Vectors or numbers."""
    if metric == COSINE:
        return sums * -1.0 + 1.0
    if metric == INNER_PRODUCT:
        return sums * -1.0
    unshared = sizes + own_size - sums * 2.0
    return unshared / maximum(unshared + sums, 1.0) if metric == JACCARD else unshared


@inline
def _widened(query: Query, estimate: float) -> float:
    return estimate + query.relative * absolute(estimate) + query.margin


@inline
def _limit(metric: int, query: Query, radius: float) -> float:
    """The largest estimate that a row within the radius can have."""
    return _widened(query, radius * radius if metric == EUCLIDEAN else radius)


@inline
def _search_by_hashing(
    index: InvertedIndex, query: Query, radius: float, work: Workspace, found: Shortlist
) -> Any:
    """As `_search_by_windows`, for a query with so few entries that most rows have none."""
    metric, postings, slots, waiting = index.metric, index.postings, LANES, 0
    while slots < 4 * query.entries:
        slots *= 2
    for slot in range(slots):
        work.table[slot] = -1
    for term in range(len(query.row.columns)):
        for at in range(work.cursors[term], work.ends[term]):
            place = postings.places[at]
            slot = first_slot(place, slots)
            while work.table[slot] >= 0 and work.places[work.table[slot]] != place:
                slot = slot + 1 & slots - 1
            if work.table[slot] < 0:
                work.table[slot], work.places[waiting], work.estimates[waiting] = waiting, place, 0
                waiting += 1
            added = overlap(metric, postings.values[at], work.weights[term])
            work.estimates[work.table[slot]] += added
    for i in range(waiting):
        size = 0.0 if metric == COSINE else index.sizes[work.places[i]]
        work.estimates[i] = _estimate(metric, work.estimates[i], size, query.size)
    waiting = _tighten(query, _limit(metric, query, radius), waiting, work)[1]
    return _measure(index, query, work, waiting, 0, radius, found)


@inline
def _search_by_windows(
    index: InvertedIndex, query: Query, radius: float, work: Workspace, found: Shortlist
) -> Any:
    """Search the rows that share a column with the query. Returns `held` and the new radius."""
    metric, count, terms = index.metric, len(index.distinct), len(query.row.columns)
    held = waiting = 0
    limit, room = _limit(metric, query, radius), 2 * trimmed_size(query.k)
    for start in range(0, count, WINDOW):
        at, stop = start, minimum(start + WINDOW, count)
        if metric == MANHATTAN:  # with a constant, the inner loops have no branch
            _accumulate(MANHATTAN, index.postings, terms, start, stop, work)
        else:
            _accumulate(EUCLIDEAN, index.postings, terms, start, stop, work)
        while at < stop:
            at, waiting = _sweep(index, query, start, at, stop, limit, waiting, room, work)
            if waiting >= room:
                limit, waiting = _tighten(query, limit, waiting, work)
                if waiting > trimmed_size(query.k):  # too many ties for estimates to settle
                    held, radius = _measure(index, query, work, waiting, held, radius, found)
                    limit, waiting = minimum(limit, _limit(metric, query, radius)), 0
    waiting = _tighten(query, limit, waiting, work)[1]
    return _measure(index, query, work, waiting, held, radius, found)


@inline
def _accumulate(
    metric: int, postings: Postings, terms: int, start: int, stop: int, work: Workspace
) -> None:
    """Add a window's entries to its sums."""
    places, values, sums = postings.places, postings.values, work.sums
    for term in range(terms):
        at, end, weight = work.cursors[term], work.ends[term], work.weights[term]
        while at + 4 <= end and places[at + 3] < stop:
            for i in range(4):
                sums[places[at + i] - start] += overlap(metric, values[at + i], weight)
            at += 4
        while at < end and places[at] < stop:
            sums[places[at] - start] += overlap(metric, values[at], weight)
            at += 1
        work.cursors[term] = at


@inline
def _sweep(
    index: InvertedIndex,
    query: Query,
    start: int,
    at: int,
    stop: int,
    limit: float,
    waiting: int,
    room: int,
    work: Workspace,
) -> Any:
    """Queue the rows within the limit and reset their sums, until `stop` or until out of room."""
    metric, postings = index.metric, index.postings
    while at < stop and waiting < room:
        sums = load(work.sums, at - start, LANES)
        store(work.sums, at - start, full(-0.0, LANES))
        sizes = full(0.0, LANES) if metric == COSINE else load(index.sizes, at, LANES)
        most = sums
        if query.dense_terms:  # by the Cauchy-Schwarz inequality
            most = sums + load(postings.dense_roots, at, LANES) * query.dense_root
        if bits(_estimate(metric, most, sizes, query.size) <= limit):
            for term in range(query.dense_terms):
                values = load(postings.dense_values, work.dense_starts[term] + at, LANES)
                added = sums + overlap(metric, values, work.dense_weights[term])
                sums = where(values == values, added, sums)
            estimates = _estimate(metric, sums, sizes, query.size)
            passed = (estimates <= limit) & (reinterpret(sums, np.int64) != UNTOUCHED)
            if bits(passed):
                append(work.places, waiting, lane_numbers(LANES) + at, passed)
                waiting = append(work.estimates, waiting, estimates, passed)
        at += LANES
    return at, waiting


@routine
def _tighten(query: Query, limit: float, waiting: int, work: Workspace) -> Any:
    """Drop the waiting rows that k others are sure to beat. Returns the limit and their number."""
    if waiting > query.k:
        kth = cutoff(work.estimates, waiting, query.k, query.k >> 3, work.spare)
        limit = minimum(limit, _widened(query, kth))
    return limit, keep_within(work.estimates, work.places, 0, waiting, limit)


@routine
def _measure(
    index: InvertedIndex,
    query: Query,
    work: Workspace,
    waiting: int,
    held: int,
    radius: float,
    found: Shortlist,
) -> Any:
    rows = index.rows
    for i in range(waiting):  # none is empty, as each shares a column
        row = row_of(rows, index.distinct[work.places[i]])
        for at in (0, len(row.columns) - 1):
            prefetch(row.columns, at)
            prefetch(row.values, at)
        if len(rows.units):
            prefetch(rows.units, 2 * index.distinct[work.places[i]])
    for i in range(waiting):
        held, radius = _offer(index, query, index.distinct[work.places[i]], held, radius, found)
    if held >= query.k:
        return trim(found.distances, found.rows, held, query.k, query.k, found.spare)
    return held, radius


@routine
def _offer(
    index: InvertedIndex, query: Query, row: int, held: int, radius: float, found: Shortlist
) -> Any:
    distance = sparse_distance(index.metric, row_of(index.rows, row), query.row)
    found.distances[held], found.rows[held] = distance, row
    held += distance <= radius
    if held >= 2 * trimmed_size(query.k):
        return trim(found.distances, found.rows, held, query.k, query.k, found.spare)
    return held, radius


@inline
def _search_others(
    index: InvertedIndex, query: Query, held: int, radius: float, found: Shortlist
) -> int:
    """Search the rows that share no column with the query, or all if estimates might overflow."""
    metric, bounded = index.metric, query.margin < np.inf
    # Unless rounding can change their order, only the first k matter, and Jaccard's empty row.
    in_order = metric not in (EUCLIDEAN, MANHATTAN) or (index.all_round and is_round(query.row))
    wanted = query.k + 1 if bounded and in_order else len(index.by_size)
    for i in range(len(index.by_size)):
        place = index.by_size[i]
        estimate = _estimate(metric, 0.0, index.sizes[place], query.size)
        if not wanted or estimate > _limit(metric, query, radius):
            break
        row = index.distinct[place]
        if not bounded or not shared_columns(row_of(index.rows, row), query.row):
            held, radius = _offer(index, query, row, held, radius, found)
            wanted -= 1
    return held
