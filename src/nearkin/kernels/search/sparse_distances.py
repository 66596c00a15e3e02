"""The exact distances between sparse rows.

Each sum is taken in the order of its dense counterpart in distances.py. The terms that are left
out are zeros, so the result has the same bits.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline, routine
from nearkin.kernels.jit.spans import Doubles, Indices, Out, Reals, part
from nearkin.kernels.jit.vectors import absolute, full, lane_numbers, maximum, minimum, total, where
from nearkin.kernels.search.distances import (
    EUCLIDEAN,
    INNER_PRODUCT,
    JACCARD,
    MANHATTAN,
    NEARLY_PARALLEL,
    SAFE_HIGH,
    SAFE_LOW,
    jaccard,
    negated_product,
    rescaling,
)

PAST_THE_END = 2**63 - 1


class SparseRows(NamedTuple):
    """A CSR matrix whose rows have ascending columns and no stored zeros."""

    starts: Indices
    columns: Indices
    values: Reals
    width: int
    units: Doubles  # for cosine, each row's `factor` and `length`; otherwise empty


class SparseRow(NamedTuple):
    columns: Indices
    values: Reals
    width: int
    factor: float  # a value is measured as value × factor / length
    length: float


@inline
def row_of(rows: SparseRows, row: int) -> SparseRow:
    start = rows.starts[row]
    count = rows.starts[row + 1] - start
    factor = length = 1.0
    if len(rows.units):
        factor, length = rows.units[2 * row], rows.units[2 * row + 1]
    columns, values = part(rows.columns, start, count), part(rows.values, start, count)
    return SparseRow(columns, values, rows.width, factor, length)


@inline
def value_at(row: SparseRow, i: int) -> float:
    return row.values[i] * row.factor / row.length


@routine
def sparse_distance(metric: int, row: SparseRow, query: SparseRow) -> float:
    if metric == JACCARD:
        return jaccard(shared_columns(row, query), len(row.columns) + len(query.columns))
    if metric == MANHATTAN:
        return _fold_differences(MANHATTAN, row, query, 1.0)
    if metric == EUCLIDEAN:
        squared = _fold_differences(EUCLIDEAN, row, query, 1.0)
        if squared >= SAFE_LOW and squared <= SAFE_HIGH:
            return math.sqrt(squared)
        factor = rescaling(squared)
        return math.sqrt(_fold_differences(EUCLIDEAN, row, query, factor)) / factor
    product = _dot(row, query)
    if metric == INNER_PRODUCT:
        return negated_product(product)
    if product > NEARLY_PARALLEL:
        return _fold_differences(EUCLIDEAN, row, query, 1.0) / 2
    return 1 - maximum(product, -1.0)


@routine
def shared_columns(row: SparseRow, query: SparseRow) -> int:
    i = j = shared = 0
    while i < len(row.columns) and j < len(query.columns):
        left, right = row.columns[i], query.columns[j]
        shared += left == right
        i += left <= right
        j += right <= left
    return shared


@routine
def _dot(row: SparseRow, query: SparseRow) -> float:
    """Eight running sums, by column, and then the columns left over."""
    sums, whole = full(0.0, 8), row.width & ~7
    i = j = 0
    while i < len(row.columns) and j < len(query.columns):
        left, right = row.columns[i], query.columns[j]
        if left == right:
            sums = _add(sums, left, whole, value_at(row, i) * value_at(query, j))
        i += left <= right
        j += right <= left
    return total(sums)


@routine
def _fold_differences(norm: int, row: SparseRow, query: SparseRow, factor: float) -> float:
    sums, whole = full(0.0, 8), row.width & ~7
    i = j = 0
    while i < len(row.columns) or j < len(query.columns):
        left = row.columns[i] if i < len(row.columns) else PAST_THE_END
        right = query.columns[j] if j < len(query.columns) else PAST_THE_END
        own = value_at(row, i) if left <= right else 0.0
        difference = (own - (value_at(query, j) if right <= left else 0.0)) * factor
        term = difference * difference if norm == EUCLIDEAN else absolute(difference)
        sums = _add(sums, minimum(left, right), whole, term)
        i += left <= right
        j += right <= left
    return total(sums)


@inline
def _add(sums: Any, column: int, whole: int, term: float) -> Any:
    """Add a term to its column's lane, or to the total if the column is past the last vector."""
    if column < whole:
        return sums + where(lane_numbers(8) == column & 7, term, 0.0)
    return where(lane_numbers(8) == 0, total(sums) + term, 0.0)


@TypedKernel
def find_lengths(rows: SparseRows, start: int, stop: int, units: Out[Doubles]) -> None:
    """Write the `units` that bring rows to length 1, as `distances.normalise` does."""
    for at in range(start, stop):
        row, factor = row_of(rows, at), 1.0
        squared = _dot(row, row)
        if squared < SAFE_LOW or squared > SAFE_HIGH:
            factor = rescaling(squared)
            row = SparseRow(row.columns, row.values, row.width, factor, 1.0)
            squared = _dot(row, row)
        units[2 * at], units[2 * at + 1] = factor, math.sqrt(squared) if squared else 1.0


@inline
def is_round(row: SparseRow) -> bool:
    """Whether its values have so few bits that sums of them, or of their squares, are exact."""
    squared, rest = 0.0, 0.0
    for i in range(len(row.values)):
        value = row.values[i]
        squared += value * value
        rest += 256 * value - np.floor(256 * value)
    return squared < 2.0**30 and rest == 0


@inline
def size_of(metric: int, row: SparseRow) -> float:
    """The row's squared length for Euclid, its count for Jaccard, or else its sum of magnitudes."""
    if metric == JACCARD:
        return float(len(row.values))
    size = 0.0
    for i in range(len(row.values)):
        value = row.values[i]
        size += value * value if metric == EUCLIDEAN else absolute(value)
    return size
