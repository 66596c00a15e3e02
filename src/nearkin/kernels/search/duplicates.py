"""Adds to a result the duplicates of its rows, when the search saw only the first of each."""

from nearkin.kernels.jit.compile import TypedKernel
from nearkin.kernels.jit.spans import Ints, Out
from nearkin.kernels.search.collect import Batch, Shortlist, write_result
from nearkin.kernels.search.top_k import trim, trimmed_size


@TypedKernel
def add_duplicates(
    following: Ints, batch: Batch, start: int, stop: int, found: Out[Shortlist]
) -> None:
    """`following` is as `hashing.link_duplicates` gives it."""
    k = batch.k
    for query in range(start, stop):
        held, previous = 0, 0.0
        for at in range(query * k, (query + 1) * k):
            row, distance = batch.rows[at], batch.distances[at]
            if row < 0 or (held >= k and distance > previous):
                break
            previous = distance
            for _ in range(k - (at - query * k)):  # the rows listed before this one come first
                found.distances[held], found.rows[held] = distance, row
                held += 1
                row = following[row]
                if row < 0:
                    break
            if held > trimmed_size(k):
                held, _radius = trim(found.distances, found.rows, held, k, k, found.spare)
        write_result(batch, query, found, held)


@TypedKernel
def copy_to_duplicates(following: Ints, batch: Batch) -> None:
    """Give each query's result to its duplicates, when only the first of them was searched."""
    k = batch.k
    for query in range(len(following)):
        if following[query] >= 0:
            for i in range(k):
                batch.distances[following[query] * k + i] = batch.distances[query * k + i]
                batch.rows[following[query] * k + i] = batch.rows[query * k + i]
