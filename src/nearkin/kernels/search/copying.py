"""Moves rows and results about, where NumPy would need temporary arrays as large as they are."""

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.spans import Doubles, Ints, Longs, Out, Reals, part
from nearkin.kernels.jit.vectors import full, load, store, total

LANES = 32


@TypedKernel
def copy_finite(source: Reals, target: Out[Reals]) -> bool:
    """Copy the values unless the target is empty, and return whether all are finite."""
    whole = len(source) & -LANES
    zeros = full(0.0, LANES)  # infinity times zero is NaN
    for i in range(0, whole, LANES):
        values = load(source, i, LANES)
        zeros += values * 0
        if len(target):
            store(target, i, values)
    zero = total(zeros)
    for i in range(whole, len(source)):
        zero += source[i] * 0
        if len(target):
            target[i] = source[i]
    return zero == 0


@TypedKernel
def drop_own_rows(distances: Out[Doubles], rows: Out[Longs], queries: int, k: int) -> None:
    """Turn results of k + 1 for the stored rows into results of k without themselves, in place."""
    for query in range(queries):
        source = query * (k + 1)
        for at in range(query * k, (query + 1) * k):
            source += rows[source] == query
            distances[at], rows[at] = distances[source], rows[source]
            source += 1


@TypedKernel
def copy_runs(
    distances: Doubles,
    rows: Longs,
    starts: Longs,
    counts: Longs,
    to_distances: Out[Doubles],
    to_rows: Out[Longs],
    to_starts: Longs,
) -> None:
    for run in range(len(counts)):
        for i in range(counts[run]):
            to_distances[to_starts[run] + i] = distances[starts[run] + i]
            to_rows[to_starts[run] + i] = rows[starts[run] + i]


@TypedKernel
def count_found(rows: Longs, k: int, counts: Out[Longs]) -> None:
    for query in range(len(counts)):
        counts[query] = _found(part(rows, query * k, k))


@inline
def _found(rows: Longs) -> int:
    count = 0
    while count < len(rows) and rows[count] >= 0:
        count += 1
    return count


@TypedKernel
def merge_results(
    distances: Out[Doubles],
    rows: Out[Longs],
    later_distances: Doubles,
    later_rows: Longs,
    shift: int,
    k: int,
) -> None:
    """Merge into each query's best k those from later rows, which are numbered from `shift`."""
    for start in range(0, len(rows), k):
        own = start + _found(part(rows, start, k))
        later = start + _found(part(later_rows, start, k))
        if own + later - start < start + k:
            rows[own + later - start] = -1
        while later > start:  # from the back, so that nothing is overwritten before it has moved
            if own > start and distances[own - 1] > later_distances[later - 1]:
                own -= 1
                distance, row = distances[own], rows[own]
            else:
                later -= 1
                distance, row = later_distances[later], later_rows[later] + shift
            if own + later - start < start + k:
                distances[own + later - start], rows[own + later - start] = distance, row


@TypedKernel
def scatter(order: Out[Ints], step: int, total: int) -> None:
    """Fill with the multiples of `step`, modulo `total`."""
    value = 0
    for i in range(len(order)):
        order[i] = value
        value += step if value + step < total else step - total
