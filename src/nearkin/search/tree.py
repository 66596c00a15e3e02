"""Search by kd-tree, for rows with few dimensions, or that lie as if they had few."""

import math

import numpy as np

from nearkin.kernels.collect import Batch
from nearkin.kernels.distances import EUCLIDEAN
from nearkin.kernels.tree_build import (
    FAN,
    LANES,
    LEAF,
    SWAPS,
    Tree,
    fit_boxes,
    split_nodes,
    transpose,
)
from nearkin.kernels.tree_search import PLACES, Scoring, Trail, locate, search_tree, sort_by_place
from nearkin.search.method import Method, aligned_empty, found_lists, list_length, per_thread
from nearkin.search.metrics import Geometry
from nearkin.search.threads import run_chunks

FREE_LEVELS = 24  # below these, rows are halved as they lie
DEEPEST = FREE_LEVELS + 32
FITS_IN_CACHE = 500_000  # bytes


class KdTree(Method):
    def __init__(self, geometry: Geometry, n_jobs: int | None) -> None:
        super().__init__(geometry, n_jobs)
        self._tree = _build(geometry, n_jobs)
        # (a + s)² ≤ a² (1 + 1e-9) + s² (1 + 1e9), and squares below 1e-300 may have lost digits.
        floor = 1e-300 + 1e10 * geometry.slack**2 if geometry.norm == EUCLIDEAN else 1e-300
        self._scoring = Scoring(
            geometry.norm, geometry.stretch, floor, geometry.ranks_alike, geometry.is_distance
        )

    @staticmethod
    def building_cost(geometry: Geometry) -> float:
        count = geometry.count
        levels = math.log2(2 + count / LEAF)
        return 100_000 + count * (geometry.embedded.shape[1] + 3) * (1.2 + 0.22 * levels)

    @staticmethod
    def cost(geometry: Geometry, k: int, visits: float) -> float:
        """Of a query that scores so many nodes and leaves."""
        return 60 + 14 * k + visits * (12 + 1.5 * geometry.embedded.shape[1])

    def search(self, batch: Batch, queries: np.ndarray, cost: float) -> float:
        visits, measured = self.walk(batch, queries, cost)
        return self.cost(self.geometry, batch.k, visits) + measured * self.geometry.measuring_cost()

    def walk(self, batch: Batch, queries: np.ndarray, cost: float) -> tuple[float, float]:
        """Search, and return the nodes and leaves scored and the rows measured for each query."""
        space, tree, length = (
            self.geometry.space,
            self._tree,
            list_length(batch.k, self.geometry.count),
        )
        if tree.values.nbytes > FITS_IN_CACHE and len(queries) == len(batch.embedded) > 256:
            self._sort_by_place(batch.embedded, queries)
        counts = []

        def work(start: int, stop: int) -> None:
            trail = per_thread(_trail, tree.columns, length)
            found = per_thread(found_lists, space.columns, length, 1)
            chunk = queries[start:stop]
            counts.append(search_tree(space, tree, self._scoring, batch, chunk, trail, found))

        run_chunks(work, len(queries), cost, self.n_jobs)
        visits, measured = map(sum, zip(*counts, strict=True))
        return visits / len(queries), measured / len(queries)

    def _sort_by_place(self, queries: np.ndarray, order: np.ndarray) -> None:
        """Make it an order in which each query finds in the cache what the one before needed."""
        tree, norm = self._tree, self.geometry.norm
        places = np.empty(len(queries), np.int16)

        def work(start: int, stop: int) -> None:
            locate(tree, norm, queries[start:stop], places[start:stop], np.empty(tree.columns))

        run_chunks(work, len(queries), 30 + 3 * tree.columns, self.n_jobs)
        sort_by_place(places, order, np.zeros(PLACES, np.int32))


def _trail(columns: int, length: int) -> Trail:
    nodes, keys = np.empty(DEEPEST, np.int64), aligned_empty(DEEPEST * FAN, np.int64)
    return Trail(np.empty(columns), nodes, keys, np.empty(length), np.empty(length, np.int32))


def _build(geometry: Geometry, n_jobs: int | None) -> Tree:
    points, count = geometry.embedded, geometry.count
    columns = points.shape[1]
    stride = (count + LEAF + 15) // 16 * 16 | 16  # columns must not share the cache's sets
    values = aligned_empty(columns * stride, points.dtype)
    values.reshape(columns, stride)[:, count:] = 0
    order, unset = np.arange(count + LEAF, dtype=np.int32), np.empty(0, np.int32)
    order[:count] = geometry.rows_at(order[:count])
    tree = Tree(columns, stride, values, order, geometry.mismatch, unset, unset, values)
    run_chunks(lambda start, stop: transpose(tree, points, start, stop), count, columns, n_jobs)

    levels: list[np.ndarray] = []
    starts, stops = np.array([0]), np.array([count])
    while len(starts):
        cuts = _split_level(tree, starts, stops, len(levels) >= FREE_LEVELS, n_jobs)
        levels.append(cuts)
        inner = cuts[:, 1:] - cuts[:, :-1] > LEAF
        starts, stops = cuts[:, :-1][inner], cuts[:, 1:][inner]
    cuts = np.concatenate(levels)
    inner = cuts[:, 1:] - cuts[:, :-1] > LEAF
    children = np.cumsum(inner, dtype=np.int32) * inner.ravel()  # nodes are numbered level by level
    boxes = aligned_empty(len(cuts) * columns * 2 * FAN, points.dtype)
    tree = tree._replace(cuts=cuts, children=children, boxes=boxes)

    first = len(cuts)
    for level in reversed(levels):
        first -= len(level)
        _fit_level(tree, first, len(level), n_jobs)
    return tree


def _split_level(
    tree: Tree, starts: np.ndarray, stops: np.ndarray, halve: bool, n_jobs: int | None
) -> np.ndarray:
    cuts = np.empty((len(starts), FAN + 1), np.int32)
    cuts[:, 0], cuts[:, 1:] = starts, stops[:, None]

    def work(start: int, stop: int) -> None:
        split_nodes(tree, cuts[start:stop], halve, np.empty(2 * (SWAPS + LANES), np.int32))

    size = int((stops - starts).sum()) / len(cuts)
    run_chunks(work, len(cuts), 0.6 * size * (tree.columns + 3), n_jobs)
    return cuts


def _fit_level(tree: Tree, first: int, nodes: int, n_jobs: int | None) -> None:
    def work(start: int, stop: int) -> None:
        fit_boxes(tree, first + start, first + stop)

    run_chunks(work, nodes, 50 * tree.columns, n_jobs)
