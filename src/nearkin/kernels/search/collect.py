"""What all the searches share: the queries, the lists of rows found so far, and the results."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.primitives import call
from nearkin.kernels.jit.spans import Doubles, Ints, Longs, Out, Reals, part
from nearkin.kernels.jit.vectors import minimum
from nearkin.kernels.search.distances import MetricSpace
from nearkin.kernels.search.top_k import RUN, keep_within, trim, trimmed_size, write_sorted

BLOCK = 256  # rows measured at a time


class Batch(NamedTuple):
    queries: Reals
    embedded: Reals  # the queries in the coordinates that bounds are computed in
    radii: Doubles  # for each query, a distance past which rows are not wanted; may be empty
    k: int
    distances: Out[Doubles]  # (queries, k), padded with inf
    rows: Out[Longs]  # (queries, k), padded with -1; where there are radii, with a single -1
    distribute: int = 0  # that plugin's address, if the lists are long


class Shortlist(NamedTuple):
    """Working memory for the rows that have been measured and may still be among the best."""

    query: Doubles
    distances: Doubles
    rows: Ints
    spare: Doubles
    spare_rows: Ints


@inline
def first_radius(batch: Batch, query: int) -> float:
    return batch.radii[query] if len(batch.radii) else np.inf


@inline
def read_row(table: Reals, row: int, into: Doubles) -> None:
    for j in range(len(into)):
        into[j] = table[row * len(into) + j]


@inline
def admit(space: MetricSpace, found: Shortlist, held: int, count: int, radius: float) -> int:
    """Measure the `count` rows that follow those held, and hold the ones within the radius."""
    rows, distances = part(found.rows, held, count), part(found.distances, held, count)
    call(space.measure, space, found.query, rows, distances)
    return keep_within(found.distances, found.rows, held, held + count, radius)


@inline
def write_result(batch: Batch, query: int, found: Shortlist, held: int) -> None:
    size = minimum(held + 1, batch.k) if len(batch.radii) else batch.k
    distances = part(batch.distances, query * batch.k, size)
    rows = part(batch.rows, query * batch.k, size)
    spare, spare_rows, width = found.spare, found.spare_rows, RUN
    if (batch.distribute != 0) & (held > RUN):
        width = call(batch.distribute, found.distances, found.rows, held, spare, spare_rows, rows)
    write_sorted(found.distances, found.rows, held, spare, spare_rows, distances, rows, width)


@TypedKernel
def search_every_row(
    space: MetricSpace, rows: Ints, batch: Batch, queries: Ints, found: Out[Shortlist]
) -> None:
    """Measure each of the rows, which needs nothing built."""
    k = batch.k
    for i in range(len(queries)):
        query = queries[i]
        read_row(batch.queries, query, found.query)
        held, radius = 0, first_radius(batch, query)
        for start in range(0, len(rows), BLOCK):
            last = start + BLOCK >= len(rows)
            count = len(rows) - start if last else BLOCK
            for j in range(count):
                found.rows[held + j] = rows[start + j]
            held = admit(space, found, held, count, radius)
            if held > trimmed_size(k) * (2 - last):
                held, radius = trim(found.distances, found.rows, held, k, k, found.spare)
        write_result(batch, query, found, held)
