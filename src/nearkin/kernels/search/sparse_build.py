"""Builds the inverted index of sparse rows: for each column, the rows that have a value there."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.spans import Doubles, Indices, Ints, Out, Reals
from nearkin.kernels.jit.vectors import absolute, maximum, minimum, reinterpret
from nearkin.kernels.search.distances import JACCARD, MANHATTAN
from nearkin.kernels.search.sparse_distances import (
    SparseRow,
    SparseRows,
    is_round,
    row_of,
    size_of,
    value_at,
)

MULTIPLIER = -0x61C8864680B583EB  # 2⁶⁴ over the golden ratio, as a signed integer


class Postings(NamedTuple):
    """A hash table of the columns in use, so that the unused ones cost nothing."""

    columns: Indices  # of each slot, or -1; the length is a power of two
    starts: Indices  # slot i has the entries from starts[i] to starts[i + 1]
    places: Ints  # of each entry's row among the distinct rows; ascending within a column
    values: Reals
    # A common column is quicker to sum with a value for every place, and NaN where it has none.
    dense_starts: Indices  # by slot, or -1
    dense_values: Reals
    dense_roots: Doubles  # by place: at least the root of the row's `overlap` with itself there


@inline
def first_slot(key: int, slots: int) -> int:
    return (key ^ key >> 32) * MULTIPLIER >> 32 & slots - 1


@inline
def slot_of(columns: Indices, column: int) -> int:
    """The column's slot, or the free one in which it belongs."""
    slot = first_slot(column, len(columns))
    while columns[slot] != column and columns[slot] >= 0:
        slot = slot + 1 & len(columns) - 1
    return slot


@inline
def weight_at(metric: int, row: SparseRow, i: int) -> float:
    return 1.0 if metric == JACCARD else value_at(row, i)


@inline
def overlap(metric: int, values: Any, weight: float) -> Any:
    """What a shared column adds to a sum: for Manhattan, the part of two values that cancels."""
    if metric == MANHATTAN:
        return minimum(maximum(values * math.copysign(1.0, weight), 0.0), absolute(weight))
    return values * weight + 0.0


@inline
def root_bound(total: float) -> float:
    """The root, with room for underflow and for values that are rounded to float32."""
    return math.sqrt(total) * (1 + 1e-6) + 1e-150


@TypedKernel
def count_postings(
    rows: SparseRows, distinct: Ints, columns: Out[Indices], counts: Out[Indices]
) -> None:
    """Give each column of these rows a slot, and count their entries in it."""
    for place in range(len(distinct)):
        for at in range(rows.starts[distinct[place]], rows.starts[distinct[place] + 1]):
            slot = slot_of(columns, rows.columns[at])
            columns[slot] = rows.columns[at]
            counts[slot] += 1


@TypedKernel
def fill_postings(
    metric: int,
    rows: SparseRows,
    distinct: Ints,
    start: int,
    stop: int,
    postings: Out[Postings],
    sizes: Out[Doubles],
) -> bool:
    """Enter rows, last first, and say whether all are round.

    `starts` begins as each column's end, and moves down.
    """
    all_round = True
    for place in range(stop - 1, start - 1, -1):
        row = row_of(rows, distinct[place])
        sizes[place] = size_of(metric, row)
        all_round = all_round and is_round(row)
        dense_size = 0.0
        for i in range(len(row.columns)):
            slot = slot_of(postings.columns, row.columns[i])
            weight = weight_at(metric, row, i)
            if postings.dense_starts[slot] >= 0:
                postings.dense_values[postings.dense_starts[slot] + place] = weight
                dense_size += overlap(metric, weight, weight)
            else:
                at = postings.starts[slot] - 1
                postings.starts[slot] = at
                postings.places[at], postings.values[at] = place, weight
        if len(postings.dense_roots):
            postings.dense_roots[place] = root_bound(dense_size)
    return all_round


@TypedKernel
def link_sparse_rows(
    metric: int,
    rows: SparseRows,
    start: int,
    stop: int,
    table: Out[Ints],
    following: Out[Ints],
) -> None:
    """As `hashing.link_duplicates`, for rows that the metric cannot tell apart."""
    for at in range(stop - 1, start - 1, -1):
        row, key = row_of(rows, at), 0
        for i in range(len(row.columns)):
            key = (key ^ key >> 29) * MULTIPLIER + row.columns[i] + 1
            key = key * MULTIPLIER + reinterpret(weight_at(metric, row, i), np.int64)
        slot = first_slot(key, len(table))
        while table[slot] >= 0 and not _same(metric, row, row_of(rows, table[slot])):
            slot = slot + 1 & len(table) - 1
        following[at], table[slot] = table[slot], at


@inline
def _same(metric: int, row: SparseRow, other: SparseRow) -> bool:
    if len(row.columns) != len(other.columns):
        return False
    for i in range(len(row.columns)):
        if row.columns[i] != other.columns[i]:
            return False
        if weight_at(metric, row, i) != weight_at(metric, other, i):
            return False
    return True
