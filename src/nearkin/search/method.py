"""What every way of searching offers, and the simplest one: measure every row."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nearkin.kernels.search.collect import BLOCK, Batch, Shortlist, search_every_row
from nearkin.kernels.search.copying import merge_results
from nearkin.kernels.search.distribute import distribute
from nearkin.kernels.search.top_k import RUN, SPARE_LANES
from nearkin.search.costs import CACHE_BYTES, COSTS
from nearkin.search.geometry import Geometry
from nearkin.utils.threads import WORTH_A_THREAD, run_chunks

Memory = TypeVar("Memory")
LONGEST_KEPT_LIST = 20_000
SHARED_BYTES = 1_000_000  # of earlier working memory that is kept beside the latest


class Method(ABC):
    """An exact search over a geometry's rows. Costs are nanoseconds on one thread."""

    def __init__(self, geometry: Geometry, n_jobs: int | None) -> None:
        self.geometry, self.n_jobs = geometry, n_jobs

    @abstractmethod
    def search(self, batch: Batch, queries: np.ndarray, cost: float) -> float:
        """Write the results for the batch's queries at the given positions.

        `cost` is a guess at what one takes. Returns what one took, judging by the work counted.
        """


class EveryRow(Method):
    def __init__(self, geometry: Geometry, n_jobs: int | None) -> None:
        super().__init__(geometry, n_jobs)
        self._rows = geometry.rows_at(np.arange(geometry.count, dtype=np.int32))

    @staticmethod
    def cost(geometry: Geometry, k: int) -> float:
        ranking = COSTS["every_row_query"] + COSTS["every_row_neighbor"] * k
        return geometry.count * geometry.measuring_cost() + ranking

    def search(self, batch: Batch, queries: np.ndarray, cost: float) -> float:
        space, length = self.geometry.space, list_length(batch.k, self.geometry.count)

        def work(start: int, stop: int) -> None:
            found = per_thread(shortlists, space.columns, length, 1)
            search_every_row(space, self._rows, batch, queries[start:stop], found)

        if len(batch.rows) == 1 and cost > 2 * WORTH_A_THREAD and 64 * batch.k < len(self._rows):
            self._share_the_rows(batch, queries, cost)
        else:
            run_chunks(work, len(queries), cost, self.n_jobs)
        return self.cost(self.geometry, batch.k)

    def _share_the_rows(self, batch: Batch, queries: np.ndarray, cost: float) -> None:
        """Spread a lone query over the threads."""
        space, results = self.geometry.space, {}

        def work(start: int, stop: int) -> None:
            results[start] = distances, rows = np.empty(batch.k), np.empty(batch.k, np.int64)
            own = batch._replace(distances=distances, rows=rows)
            found = per_thread(shortlists, space.columns, list_length(batch.k, len(self._rows)), 1)
            search_every_row(space, self._rows[start:stop], own, queries, found)

        run_chunks(work, len(self._rows), cost / len(self._rows), self.n_jobs)
        batch.distances[:], batch.rows[:] = results.pop(0)
        for start in sorted(results):
            merge_results(batch.distances, batch.rows, *results[start], 0, batch.k)


def batch_of(
    queries: np.ndarray,
    embedded: np.ndarray,
    radii: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
) -> Batch:
    k = rows.shape[1]
    address = distribute.address(0) if k > RUN else 0  # a short search need not compile it
    return Batch(queries, embedded, radii, k, distances, rows, address)


def fetching_cost(geometry: Geometry) -> float:
    """Of measuring a row that a scan or a tree has picked out."""
    from_memory = min(1, geometry.points.nbytes / CACHE_BYTES)
    size = geometry.points.itemsize * geometry.space.columns
    waiting = COSTS["fetch_from_memory"] + COSTS["fetch_byte_from_memory"] * size
    return COSTS["fetch"] + geometry.measuring_cost() + waiting * from_memory


def added_up(counts: list[tuple[int, int]]) -> tuple[int, int]:
    """The totals of what a kernel counted in each chunk."""
    first = second = 0
    for one, other in counts:
        first, second = first + one, second + other
    return first, second


def list_length(k: int, count: int) -> int:
    """Room for the rows that any search holds at once for one query."""
    return min(6 * k + 1100, count) + BLOCK + SPARE_LANES


def shortlists(columns: int, length: int, queries: int) -> Shortlist:
    spare = length + RUN + SPARE_LANES
    return Shortlist(
        np.empty(columns),
        np.empty(queries * length),
        np.empty(queries * length, np.int32),
        np.empty(spare),
        np.empty(spare, np.int32),
    )


class _Kept(threading.local):
    def __init__(self) -> None:
        self.memory: dict[Any, dict[tuple[int, ...], Any]] = {}


_kept = _Kept()


def per_thread(allocate: Callable[..., Memory], *sizes: int) -> Memory:
    """`allocate(*sizes)`, reused while this thread asks for the same, as it is slow to allocate."""
    kept = _kept.memory.setdefault(allocate, {})
    if (memory := kept.get(sizes)) is None:
        memory = allocate(*sizes)
        if max(sizes) <= LONGEST_KEPT_LIST:
            # A model with several searchers takes turns among a few sizes.
            held = sum(getattr(part, "nbytes", 0) for parts in kept.values() for part in parts)
            if held > SHARED_BYTES or len(kept) > 16:
                kept.clear()
            kept[sizes] = memory
    return memory


def aligned_empty(size: int, dtype: Any) -> np.ndarray:
    """An array that starts on a cache line, so that no vector load spans two."""
    raw = np.empty(size + 16, dtype)
    start = -raw.__array_interface__["data"][0] % 64 // raw.itemsize
    return raw[start : start + size]
