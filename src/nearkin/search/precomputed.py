"""Search among distances that the user has computed."""

import numpy as np

from nearkin.kernels.search.precomputed import select_nearest
from nearkin.search.geometry import NOTHING
from nearkin.search.method import batch_of, list_length, per_thread, shortlists
from nearkin.utils.errors import InputError
from nearkin.utils.sparse import Matrix
from nearkin.utils.threads import run_chunks


class PrecomputedSegment:
    """A query holds its distance to each row. If it is sparse, only its entries are candidates."""

    def __init__(self, count: int, n_jobs: int | None) -> None:
        self.count, self._n_jobs = count, n_jobs

    def expect(self, queries: int) -> None:
        """There is nothing to build."""

    def search(
        self, queries: Matrix, radii: np.ndarray, distances: np.ndarray, rows: np.ndarray
    ) -> None:
        """Fill the results with each query's nearest rows, within its radius if there are any."""
        (count, k), width = rows.shape, queries.shape[1]
        if isinstance(queries, np.ndarray):
            given = np.arange(count + 1) * width, np.empty(0, np.int64), queries
        else:
            given = queries.indptr, queries.indices, queries.data
        batch, length = batch_of(NOTHING, NOTHING, radii, distances, rows), list_length(k, width)

        def work(start: int, stop: int) -> None:
            select_nearest(*given, batch, start, stop, per_thread(shortlists, 0, length, 1))

        run_chunks(work, count, 100 + 30 * k + queries.size / count, self._n_jobs)


def check_enough_entries(rows: np.ndarray) -> None:
    """Refuse a result that a sparse graph had too few distances to fill."""
    if len(short := np.flatnonzero(rows[:, -1] < 0)):
        raise InputError(
            f"Row {short[0]} of the sparse graph has only {np.sum(rows[short[0]] >= 0)} of the "
            f"{rows.shape[1]} neighbours that are needed. Ask for fewer, or store more distances."
        )
