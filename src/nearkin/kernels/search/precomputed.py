"""Selects each query's nearest rows from distances that are given."""

from nearkin.kernels.jit.compile import TypedKernel
from nearkin.kernels.jit.spans import Indices, Out, Reals
from nearkin.kernels.search.collect import Batch, Shortlist, first_radius, write_result
from nearkin.kernels.search.top_k import trim, trimmed_size


@TypedKernel
def select_nearest(
    starts: Indices,
    rows: Indices,
    distances: Reals,
    batch: Batch,
    start: int,
    stop: int,
    found: Out[Shortlist],
) -> None:
    """The first three make a CSR matrix with a line for each query. Without `rows`, it is dense."""
    k = batch.k
    for query in range(start, stop):
        held, radius = 0, first_radius(batch, query)
        for at in range(starts[query], starts[query + 1]):
            if distances[at] <= radius:
                found.distances[held] = distances[at] + 0.0  # never -0.0
                found.rows[held] = rows[at] if len(rows) else at - starts[query]
                held += 1
                if held > 2 * trimmed_size(k):
                    held, radius = trim(found.distances, found.rows, held, k, k, found.spare)
        write_result(batch, query, found, held)
