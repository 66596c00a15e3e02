"""Search by a float32 scan that takes microseconds to set up, for small tables."""

import numpy as np

from nearkin.kernels.search.collect import Batch
from nearkin.kernels.search.distances import MASKED
from nearkin.kernels.search.small_scan import TILE, WITH_CODES, Tile, scan_small, score_tile
from nearkin.search.columns import store_columns
from nearkin.search.costs import COSTS
from nearkin.search.geometry import Geometry
from nearkin.search.method import Method, aligned_empty, list_length, per_thread, shortlists
from nearkin.utils.threads import run_chunks

MAX_CELLS = 250_000  # so that the rows stay in the second cache


class SmallScan(Method):
    def __init__(self, geometry: Geometry, n_jobs: int | None) -> None:
        super().__init__(geometry := geometry.divided(), n_jobs)
        self._table, self._bounds = store_columns(geometry, n_jobs, rounded=True)
        self._score = score_tile.address(geometry.norm + (WITH_CODES if geometry.codes else 0))

    @staticmethod
    def suits(geometry: Geometry) -> bool:
        cells = geometry.count * (geometry.embedded.shape[1] + TILE)
        return cells <= MAX_CELLS and geometry.norm != MASKED

    @staticmethod
    def building_cost(geometry: Geometry) -> float:
        cells = geometry.count * geometry.embedded.shape[1]
        return COSTS["small_build"] + COSTS["small_build_cell"] * cells

    @staticmethod
    def sweeping_cost(geometry: Geometry) -> float:
        """The part of a query's cost that another method could save."""
        each = COSTS["small_row"] + COSTS["small_cell"] * geometry.embedded.shape[1]
        return geometry.count * each

    @staticmethod
    def cost(geometry: Geometry, k: int, measured: float | None = None) -> float:
        """Of a query that measures so many rows, or else as many as is usual."""
        measured = min(1.3 * k, geometry.count) if measured is None else measured
        ranking = COSTS["small_query"] + COSTS["small_neighbor"] * k
        return SmallScan.sweeping_cost(geometry) + ranking + measured * geometry.measuring_cost()

    def search(self, batch: Batch, queries: np.ndarray, cost: float) -> float:
        space, table, counts = self.geometry.space, self._table, []
        length = list_length(batch.k, self.geometry.count)
        fixed = space, table, self._bounds, self._score, batch

        def work(start: int, stop: int) -> None:
            tile = per_thread(_tile, table.width, table.stride)
            found = per_thread(shortlists, space.columns, length, 1)
            counts.append(scan_small(*fixed, queries[start:stop], tile, found))

        run_chunks(work, len(queries), cost, self.n_jobs, grain=TILE)
        return self.cost(self.geometry, batch.k, sum(counts) / len(queries))


def _tile(width: int, stride: int) -> Tile:
    queries = np.zeros(TILE * width, np.float32)
    scores = aligned_empty(TILE * stride, np.int32)
    places, spare = np.empty((2, stride), np.int32)
    return Tile(queries, queries, np.empty(2 * TILE), scores, places, spare)
