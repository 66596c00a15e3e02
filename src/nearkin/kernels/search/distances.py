"""The exact distances: plain float64 on the differences, with the same bits on every CPU."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import Plugin, TypedKernel, inline, routine
from nearkin.kernels.jit.primitives import call, lowest_bit
from nearkin.kernels.jit.spans import Doubles, Ints, Longs, Out, Reals, part, prefetch
from nearkin.kernels.jit.vectors import (
    absolute,
    bits,
    convert,
    full,
    gather,
    greatest,
    load,
    maximum,
    minimum,
    pair_sums,
    reinterpret,
    square_root,
    store,
    total,
    where,
)

# The first three are also the norms that scans and trees work in.
EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, HAMMING, COSINE, HAVERSINE, MASKED, GOWER = range(9)
JACCARD, INNER_PRODUCT = 9, 10

# Outside this range, a sum of powers may have lost terms to underflow or overflow.
SAFE_LOW, SAFE_HIGH = 1e-290, 1e305
# Above this cosine, subtracting from 1 would cancel the digits that tell near rows apart.
NEARLY_PARALLEL = 0.75


class MetricSpace(NamedTuple):
    """The stored rows, and how to measure a distance to them."""

    points: Reals
    lengths: Doubles  # for cosine, what each row is still to be divided by; or empty
    columns: int
    mismatch: Doubles  # as `Searcher` takes it, or empty; for cosine, only the columns of codes
    p: float
    metric: int
    measure: int  # the address of `measure` for that metric


@Plugin
def measure(
    metric: int, space: MetricSpace, query: Doubles, rows: Ints, distances: Out[Doubles]
) -> int:
    """Write the distance from the query to each of the rows. Rows with none get NaN."""
    columns, count = space.columns, len(rows)
    done = 0
    if metric == COSINE and len(space.lengths):
        for i in range(count):
            prefetch(space.lengths, rows[i])
    if columns >= 64 and count > 1:  # no earlier row fetches these, and two arrive as soon as one
        for i in range(minimum(count, 32)):  # finds their pages side by side
            prefetch(space.points, rows[i] * columns)
            prefetch(space.points, rows[i] * columns + columns - 1)
        for j in range(0, columns, 8):
            prefetch(space.points, rows[0] * columns + j)
            prefetch(space.points, rows[1] * columns + j)
    if metric <= CHEBYSHEV and (columns < 8 or metric != CHEBYSHEV) and not len(space.mismatch):
        done = _eight_at_a_time(metric, space, query, rows, distances)
    length = _query_length(query) if metric == INNER_PRODUCT else 1.0
    for i in range(done, count):
        row, upcoming = _and_upcoming(space, rows, i, 8 if columns < 256 else 2)
        # The metric is a constant here, so only its own branch is compiled.
        if metric == COSINE:
            if len(space.mismatch):
                distances[i] = _cosine_with_codes(row, query, len(space.mismatch))
            elif len(space.lengths):
                distances[i] = _cosine_after_dividing(row, space.lengths[rows[i]], query, upcoming)
            else:
                distances[i] = _cosine(row, query, space.mismatch, upcoming)
        elif metric == JACCARD:
            distances[i] = _jaccard(row, query)
        elif metric == INNER_PRODUCT:
            distances[i] = negated_product(_dot(row, query, upcoming)) / length
        elif metric == GOWER:
            distances[i] = _gower(row, query, space.mismatch)
        elif metric == HAVERSINE:
            distances[i] = _haversine(row, query)
        elif metric == MINKOWSKI:
            distances[i] = _minkowski(row, query, space.mismatch, space.p)
        elif metric == MASKED:
            distances[i] = _masked(row, query, space.mismatch, upcoming)
        elif metric == EUCLIDEAN:
            squared = _fold(EUCLIDEAN, row, query, space.mismatch, upcoming, 1.0)
            if squared >= SAFE_LOW and squared <= SAFE_HIGH:
                distances[i] = math.sqrt(squared)
            else:
                distances[i] = _rescaled_euclidean(row, query, space.mismatch, squared)
        elif metric == HAMMING:
            distances[i] = _fold(MANHATTAN, row, query, space.mismatch, upcoming, 1.0) / columns
        else:
            distances[i] = _fold(metric, row, query, space.mismatch, upcoming, 1.0)
    return count


@inline
def _eight_at_a_time(
    norm: int, space: MetricSpace, query: Doubles, rows: Ints, distances: Doubles
) -> int:
    """As `_fold`, with a lane for each row. Returns how many rows are done."""
    whole = space.columns & ~7
    for i in range(0, len(rows) & ~7, 8):
        starts = convert(load(rows, i, 8), np.int64) * space.columns
        sums = full(0.0, 8)
        if whole and norm != CHEBYSHEV:
            sums = pair_sums(
                _fold_four(norm, space, query, rows, i), _fold_four(norm, space, query, rows, i + 4)
            )
        for j in range(whole, space.columns):
            sums = accumulate(norm, sums, gather(space.points, j, starts) - query[j])
        store(distances, i, square_root(sums) if norm == EUCLIDEAN else sums)
        unsafe = bits((sums < SAFE_LOW) | (sums > SAFE_HIGH)) if norm == EUCLIDEAN else 0
        while unsafe:
            at = i + lowest_bit(unsafe)
            unsafe &= unsafe - 1
            row = part(space.points, rows[at] * space.columns, space.columns)
            distances[at] = _rescaled_euclidean(row, query, space.mismatch, distances[at])
    return len(rows) & ~7


@inline
def _fold_four(norm: int, space: MetricSpace, query: Doubles, rows: Ints, i: int) -> Any:
    """The two halves of each of four rows' sums, over the columns that fill vectors."""
    ahead = 8 if space.columns < 256 else 4  # more wide rows would overflow the first cache
    a, b = _and_upcoming(space, rows, i, ahead), _and_upcoming(space, rows, i + 1, ahead)
    c, d = _and_upcoming(space, rows, i + 2, ahead), _and_upcoming(space, rows, i + 3, ahead)
    first = second = third = fourth = full(0.0, 8)
    for j in range(0, space.columns & ~7, 8):
        own = load(query, j, 8)
        first, second = _add(norm, first, a, j, own), _add(norm, second, b, j, own)
        third, fourth = _add(norm, third, c, j, own), _add(norm, fourth, d, j, own)
    return pair_sums(pair_sums(first, second), pair_sums(third, fourth))


@inline
def _and_upcoming(space: MetricSpace, rows: Ints, i: int, ahead: int) -> Any:
    """A row, and one to fetch while it is measured."""
    columns = space.columns
    later = rows[i + ahead if i + ahead < len(rows) else i]
    upcoming = part(space.points, later * columns, columns)
    prefetch(upcoming, 0)
    prefetch(upcoming, columns - 1)
    return part(space.points, rows[i] * columns, columns), upcoming


@inline
def _add(norm: int, sums: Any, row_and_upcoming: Any, j: int, own: Any) -> Any:
    row, upcoming = row_and_upcoming
    prefetch(upcoming, j)
    return accumulate(norm, sums, load(row, j, 8) - own)


@inline
def distance_in_norm(space: MetricSpace, distance: float) -> float:
    """A distance in the units of the metric's norm. Times the stretch, it bounds that norm."""
    if space.metric == COSINE:
        return math.sqrt(2 * distance)
    if space.metric == INNER_PRODUCT:  # `p` is the length of the longest row
        return math.sqrt(maximum(2 + 1e-9 + 2 * distance / space.p, 0.0))
    if space.metric == JACCARD:
        return math.sqrt(2 * distance / maximum(2 - distance, 1.0))
    return distance * space.columns if space.metric == HAMMING else distance


@inline
def accumulate(norm: int, sums: Any, differences: Any) -> Any:
    """Add one more column to sums in a norm, for vectors or numbers. Euclidean ones are squared."""
    if norm == EUCLIDEAN:
        return sums + differences * differences
    if norm == MANHATTAN:
        return sums + absolute(differences)
    if norm == MASKED:
        return sums + maximum(differences * differences, 0.0)
    return maximum(absolute(differences), sums)


@inline
def _difference(row: Reals, query: Doubles, mismatch: Doubles, j: int) -> float:
    difference = row[j] - query[j]
    if len(mismatch) and mismatch[j] > 0 and absolute(difference) > 0:
        return mismatch[j]
    return difference


@inline
def _fold(
    norm: int, row: Reals, query: Doubles, mismatch: Doubles, upcoming: Reals, factor: float
) -> float:
    """Eight running sums, then the columns left over: the order in which NumPy adds short rows."""
    whole = len(row) & ~7
    result = 0.0
    if whole:
        sums = full(0.0, 8)
        for j in range(0, whole, 8):
            prefetch(upcoming, j)
            differences = load(row, j, 8) - load(query, j, 8)
            if len(mismatch):
                costs = load(mismatch, j, 8)
                differences = where((costs > 0) & (differences != 0), costs, differences)
            sums = accumulate(norm, sums, differences * factor)
        result = greatest(sums) if norm == CHEBYSHEV else total(sums)
    for j in range(whole, whole + (len(row) & 7)):
        result = accumulate(norm, result, _difference(row, query, mismatch, j) * factor)
    return result


@inline
def rescaling(rough: float) -> float:
    """A power of two that brings squares into range, when their sum came out too small or large."""
    return 2.0**600 if rough < 1 else 2.0**-600


@routine
def _rescaled_euclidean(row: Reals, query: Doubles, mismatch: Doubles, rough: float) -> float:
    factor = rescaling(rough)
    return math.sqrt(_fold(EUCLIDEAN, row, query, mismatch, row, factor)) / factor


@inline
def _minkowski(row: Reals, query: Doubles, mismatch: Doubles, p: float) -> float:
    unit = 1.0
    for _ in range(2):
        powers = largest = 0.0
        for j in range(len(row)):
            difference = absolute(_difference(row, query, mismatch, j))
            largest = maximum(largest, difference)
            powers += (difference / unit) ** p
        if largest == 0 or largest == np.inf:
            return largest
        if powers >= SAFE_LOW and powers <= SAFE_HIGH:
            break
        unit = largest
    return unit * powers ** (1 / p)


@inline
def _cosine(row: Reals, query: Doubles, mismatch: Doubles, upcoming: Reals) -> float:
    """Rows and queries have length 1, or are zero."""
    product = _dot(row, query, upcoming)
    if product > NEARLY_PARALLEL:
        return _fold(EUCLIDEAN, row, query, mismatch, row, 1.0) / 2
    return 1 - maximum(product, -1.0)


@inline
def _cosine_after_dividing(row: Reals, length: float, query: Doubles, upcoming: Reals) -> float:
    """The bits that `_cosine` gives for the row at length 1."""
    whole = len(row) & ~7
    products = squares = full(0.0, 8)
    for j in range(0, whole, 8):
        prefetch(upcoming, j)
        unit, own = load(row, j, 8) / length, load(query, j, 8)
        products, squares = products + unit * own, accumulate(EUCLIDEAN, squares, unit - own)
    product, squared = total(products), total(squares)
    for j in range(whole, len(row)):
        product += row[j] / length * query[j]
        squared = accumulate(EUCLIDEAN, squared, row[j] / length - query[j])
    return squared / 2 if product > NEARLY_PARALLEL else 1 - maximum(product, -1.0)


@inline
def _cosine_with_codes(row: Reals, query: Doubles, codes: int) -> float:
    """As `_cosine`. A row ends with its codes, and then its coordinate on the axis of each."""
    numbers = len(row) - 2 * codes
    product = squared = 0.0
    for j in range(numbers + codes):
        at = j if j < numbers else j + codes
        a, b = row[at], query[at]
        same_axis = j < numbers or row[j] == query[j]
        product += a * b if same_axis else 0.0
        squared += (a - b) * (a - b) if same_axis else a * a + b * b
    return squared / 2 if product > NEARLY_PARALLEL else 1 - maximum(product, -1.0)


@TypedKernel
def measure_pairs(
    space: MetricSpace,
    queries: Reals,
    starts: Longs,
    rows: Ints,
    query: Out[Doubles],
    distances: Out[Doubles],
) -> None:
    """Measure from each query to its own run of the rows. `query` is room for one."""
    for i in range(len(starts) - 1):
        for j in range(space.columns):
            query[j] = queries[i * space.columns + j]
        start, count = starts[i], starts[i + 1] - starts[i]
        call(space.measure, space, query, part(rows, start, count), part(distances, start, count))


@TypedKernel
def normalise(rows: Reals, columns: int, units: Out[Doubles]) -> None:
    """Write the rows at length 1, or as they are if they are zero."""
    for start in range(0, len(rows), columns):
        unit = part(units, start, columns)
        for j in range(columns):
            unit[j] = rows[start + j]
        squared = _dot(unit, unit, unit)
        if squared < SAFE_LOW or squared > SAFE_HIGH:
            _divide(unit, 1 / rescaling(squared))
            squared = _dot(unit, unit, unit)
        _divide(unit, math.sqrt(squared) if squared else 1.0)


@TypedKernel
def row_lengths(rows: Reals, columns: int, lengths: Out[Doubles]) -> None:
    """Write what `normalise` divides each row by, or 0 for zeros, or NaN if it rescales first."""
    for i in range(len(lengths)):
        row = part(rows, i * columns, columns)
        squared = _dot(row, row, part(rows, minimum(i + 2, len(lengths) - 1) * columns, columns))
        lengths[i] = math.sqrt(squared)
        if squared < SAFE_LOW or squared > SAFE_HIGH:
            for j in range(columns):
                if row[j]:
                    lengths[i] = np.nan


@inline
def _divide(values: Doubles, divisor: float) -> None:
    for j in range(len(values)):
        values[j] /= divisor


@inline
def _dot(row: Reals, query: Doubles, upcoming: Reals) -> float:
    whole = len(row) & ~7
    sums = full(0.0, 8)
    for j in range(0, whole, 8):
        prefetch(upcoming, j)
        sums += load(row, j, 8) * load(query, j, 8)
    product = total(sums)
    for j in range(whole, len(row)):
        product += row[j] * query[j]
    return product


@inline
def _jaccard(row: Reals, query: Doubles) -> float:
    shared = entries = 0
    for j in range(len(row)):
        left, right = row[j] != 0, query[j] != 0
        shared += left & right
        entries += int(left) + int(right)
    return jaccard(shared, entries)


@inline
def jaccard(shared: int, entries: int) -> float:
    """Of two rows with so many non-zero entries in all, and so many columns in common."""
    return (entries - 2 * shared) / maximum(entries - shared, 1)


@inline
def negated_product(product: float) -> float:
    """Minus the product, rounded to 50 bits so that dividing by a length can be undone exactly."""
    return 0.0 - reinterpret(reinterpret(product, np.int64) + 4 & ~7, np.float64)


@inline
def _query_length(query: Doubles) -> float:
    squared = _dot(query, query, query)
    return math.sqrt(squared) if squared else 1.0


@TypedKernel
def restore_products(queries: Doubles, columns: int, distances: Out[Doubles]) -> None:
    """Undo `measure`'s division by each query's length, which the search needs for its bound."""
    k = len(distances) // (len(queries) // columns)
    for query in range(len(queries) // columns):
        length = _query_length(part(queries, query * columns, columns))
        for at in range(query * k, (query + 1) * k):
            distances[at] = negated_product(-distances[at] * length)


@inline
def _haversine(row: Reals, query: Doubles) -> float:
    north, east = math.sin((row[0] - query[0]) / 2), math.sin((row[1] - query[1]) / 2)
    half_chord_squared = north * north + math.cos(row[0]) * math.cos(query[0]) * east * east
    if half_chord_squared >= 1:
        return math.pi
    return 2 * math.asin(math.sqrt(maximum(half_chord_squared, 0.0)))


@inline
def _masked(row: Reals, query: Doubles, mismatch: Doubles, upcoming: Reals) -> float:
    """Euclidean distance over the columns that both have, scaled up to all the columns."""
    shared = 0
    for j in range(len(row)):
        shared += absolute(row[j] - query[j]) >= 0
    for j in range(len(mismatch)):  # a negative one marks a further coordinate of a column
        shared -= (mismatch[j] < 0) & (absolute(row[j] - query[j]) >= 0)
    return math.sqrt(len(row) / shared * _fold(MASKED, row, query, mismatch, upcoming, 1.0))


@inline
def _gower(row: Reals, query: Doubles, weights: Doubles) -> float:
    """Manhattan distance over the columns that both have, scaled up to the weight of them all."""
    whole = len(row) & ~7
    sums = kept = every = full(0.0, 8)
    for j in range(0, whole, 8):
        gaps, signed = absolute(load(row, j, 8) - load(query, j, 8)), load(weights, j, 8)
        sums += where((signed > 0) & (gaps > 0), signed, maximum(gaps, 0.0))
        kept += where(gaps >= 0, absolute(signed), 0.0)
        every += absolute(signed)
    distance, shared, weight = total(sums), total(kept), total(every)
    for j in range(whole, len(row)):
        gap = absolute(_difference(row, query, weights, j))
        distance += maximum(gap, 0.0)
        shared += absolute(weights[j]) * (gap >= 0)
        weight += absolute(weights[j])
    return distance * (weight / shared) if shared else weight
