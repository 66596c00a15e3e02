"""Search by kd-tree, for rows with few dimensions, or that lie as if they had few."""

import math

import numpy as np

from nearkin.kernels.search.collect import Batch
from nearkin.kernels.search.distances import EUCLIDEAN
from nearkin.kernels.search.tree_build import (
    FAN,
    LANES,
    LEAF,
    SWAPS,
    Tree,
    fit_boxes,
    split_nodes,
    transpose,
)
from nearkin.kernels.search.tree_search import (
    Scoring,
    WalkStack,
    locate,
    search_tree,
    sort_by_first_node,
)
from nearkin.search.costs import CACHE_BYTES, COSTS
from nearkin.search.geometry import Geometry
from nearkin.search.method import (
    Method,
    added_up,
    aligned_empty,
    fetching_cost,
    list_length,
    per_thread,
    shortlists,
)
from nearkin.utils.threads import run_chunks

FREE_LEVELS = 24  # below these, rows are halved as they lie
DEEPEST = FREE_LEVELS + 32


class KdTree(Method):
    def __init__(self, geometry: Geometry, n_jobs: int | None) -> None:
        super().__init__(geometry := geometry.divided(), n_jobs)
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
        each = COSTS["tree_build_cell"] + COSTS["tree_build_cell_level"] * levels
        return COSTS["tree_build"] + count * (geometry.embedded.shape[1] + 1) * each

    @staticmethod
    def cost(geometry: Geometry, k: int, visits: float) -> float:
        """Of a query that scores so many nodes and leaves."""
        columns = geometry.embedded.shape[1]
        from_memory = geometry.embedded.nbytes > CACHE_BYTES and visits * columns > 10_000
        column = COSTS["tree_visit_column"] + COSTS["tree_visit_column_from_memory"] * from_memory
        walking = visits * (COSTS["tree_visit"] + column * columns)
        return COSTS["tree_query"] + COSTS["tree_neighbor"] * k + walking

    def search(self, batch: Batch, queries: np.ndarray, cost: float) -> float:
        visits, measured = self.walk(batch, queries, cost)
        return self.cost(self.geometry, batch.k, visits) + measured * fetching_cost(self.geometry)

    def walk(self, batch: Batch, queries: np.ndarray, cost: float) -> tuple[float, float]:
        """Search, and return the nodes and leaves scored and the rows measured for each query.

        This may reorder `queries`.
        """
        space, tree, length = (
            self.geometry.space,
            self._tree,
            list_length(batch.k, self.geometry.count),
        )
        first_nodes = queries[:0]
        if len(queries) == len(batch.embedded) > 256:
            # In this order, each query finds in the cache what the one before it needed.
            first_nodes = self._first_nodes(batch.embedded)
            sort_by_first_node(first_nodes, queries, np.zeros(len(tree.depths), np.int32))
        scoring, counts = self._scoring, []

        def work(start: int, stop: int) -> None:
            stack = per_thread(_walk_stack, tree.columns, length)
            found = per_thread(shortlists, space.columns, length, 1)
            chunk = queries[start:stop]
            counts.append(
                search_tree(space, tree, scoring, batch, chunk, first_nodes, stack, found)
            )

        run_chunks(work, len(queries), cost, self.n_jobs)
        visits, measured = added_up(counts)
        return visits / len(queries), measured / len(queries)

    def _first_nodes(self, queries: np.ndarray) -> np.ndarray:
        tree, norm = self._tree, self.geometry.norm
        first_nodes = np.zeros(len(queries), np.int32)

        def work(start: int, stop: int) -> None:
            locate(tree, norm, queries[start:stop], first_nodes[start:stop], np.empty(tree.columns))

        run_chunks(work, len(queries), 30 + 3 * tree.columns, self.n_jobs)
        return first_nodes


def spatial_order(points: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """An order of the rows in which most follow a near one."""
    return _build(Geometry(points, "euclidean", None, None), n_jobs).rows[: len(points)]


def _walk_stack(columns: int, length: int) -> WalkStack:
    nodes, keys = np.empty(DEEPEST, np.int64), aligned_empty(DEEPEST * FAN, np.float64)
    return WalkStack(np.empty(columns), nodes, keys, np.empty(length), np.empty(length, np.int32))


def _build(geometry: Geometry, n_jobs: int | None) -> Tree:
    points, count = geometry.embedded, geometry.count
    columns = points.shape[1]
    stride = (count + LEAF + 15) // 16 * 16 | 16  # columns must not share the cache's sets
    values = aligned_empty(columns * stride, points.dtype)
    values.reshape(columns, stride)[:, count:] = 0
    order, unset = np.arange(count + LEAF, dtype=np.int32), np.empty(0, np.int32)
    order[:count] = geometry.rows_at(order[:count])
    tree = Tree(
        columns, stride, values, order, geometry.mismatch, unset, unset, unset, unset, values
    )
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
    parents = np.concatenate([[0], np.flatnonzero(inner)], dtype=np.int32)
    depths = np.arange(len(levels), dtype=np.int32).repeat([len(level) for level in levels])
    tree = tree._replace(cuts=cuts, children=children, parents=parents, depths=depths, boxes=boxes)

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
