"""Search by kd-tree, for rows with few dimensions, or that lie as if they had few."""

import math

import numpy as np

from nearkin.kernels.search.collect import Batch
from nearkin.kernels.search.columns import Bounds, Columns
from nearkin.kernels.search.distances import EUCLIDEAN
from nearkin.kernels.search.tree_build import (
    CHILD_BITS,
    FAN,
    LANES,
    LEAF,
    NEARBY,
    SWAPS,
    Tree,
    fit_boxes,
    split_nodes,
)
from nearkin.kernels.search.tree_scores import Query
from nearkin.kernels.search.tree_search import (
    GROUP,
    WINDOW,
    Stack,
    Walk,
    locate,
    search_tree,
    sort_by_first_node,
)
from nearkin.search.columns import as_singles, store_columns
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
LARGE_ROOT = 50_000  # rows, from which on its two halves are split side by side


class KdTree(Method):
    def __init__(self, geometry: Geometry, n_jobs: int | None) -> None:
        super().__init__(geometry := geometry.divided(), n_jobs)
        rounded = geometry.embedded.dtype == np.float64
        self._tree, self._bounds, blurred = _build(geometry, n_jobs, rounded)
        # At worst, each query among the blurred rows would measure them all.
        if rounded and blurred**2 > 64 * geometry.count:
            del self._tree
            self._tree, self._bounds, _ = _build(geometry, n_jobs, rounded=False)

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
        # A short walk finds in the cache what the walk before it left there.
        walked = 4 * LEAF * columns * min(visits, geometry.count / LEAF)
        from_memory = min(1, 8 * walked / CACHE_BYTES)
        column = COSTS["tree_visit_column"] + COSTS["tree_visit_column_from_memory"] * from_memory
        column += COSTS["tree_visit_other_column"] * (
            geometry.norm != EUCLIDEAN or geometry.codes > 0
        )
        codes = COSTS["tree_visit_code"] * geometry.codes
        walking = visits * (COSTS["tree_visit"] + column * columns + codes)
        return COSTS["tree_query"] + COSTS["tree_neighbor"] * k + walking

    def search(self, batch: Batch, queries: np.ndarray, cost: float) -> float:
        visits, measured = self.walk(batch, queries, cost)
        return self.cost(self.geometry, batch.k, visits) + measured * fetching_cost(self.geometry)

    def walk(self, batch: Batch, queries: np.ndarray, cost: float) -> tuple[float, float]:
        """Search, and return the nodes and leaves scored and the rows measured for each query.

        This may reorder `queries`.
        """
        space, tree = self.geometry.space, self._tree
        length, counts = list_length(batch.k, self.geometry.count), []
        first_nodes = self._first_nodes(batch.embedded)
        if len(queries) == len(batch.embedded) > 256:
            # In this order, each query finds in the cache what the one before it needed.
            sort_by_first_node(first_nodes, queries, np.zeros(len(tree.parents), np.int32))
        fixed = space, tree, self._bounds, batch
        sizes = tree.table.width, tree.boxes.itemsize, len(tree.parents), length

        def work(start: int, stop: int) -> None:
            memory = per_thread(_walk, *sizes), per_thread(shortlists, space.columns, length, 2)
            counts.append(search_tree(*fixed, queries[start:stop], first_nodes, *memory))

        run_chunks(work, len(queries), cost, self.n_jobs)
        visits, measured = added_up(counts)
        return visits / len(queries), measured / len(queries)

    def _first_nodes(self, queries: np.ndarray) -> np.ndarray:
        tree, first_nodes = self._tree, np.zeros(len(queries), np.int32)
        if len(queries) < 16:  # starting at the root takes less time than a call
            return first_nodes

        def work(start: int, stop: int) -> None:
            group = per_thread(_query, GROUP * tree.table.width, tree.boxes.itemsize)
            locate(tree, self._bounds, queries[start:stop], first_nodes[start:stop], group)

        run_chunks(work, len(queries), 30 + 6 * tree.table.width, self.n_jobs)
        return first_nodes


def spatial_order(points: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """An order of the rows in which most follow a near one."""
    table, _ = store_columns(Geometry(points, "euclidean", None, None), n_jobs, rounded=True)
    _split_levels(table, n_jobs)
    return table.rows


def _query(size: int, itemsize: int) -> Query:
    values = np.empty(size, f"f{itemsize}")
    return Query(values, as_singles(values))


def _walk(width: int, itemsize: int, nodes: int, length: int) -> Walk:
    def stack(size: int) -> Stack:
        return Stack(np.empty(size, np.int32), np.empty(size, np.int32))

    rows = length + (WINDOW + 1) * LEAF
    return Walk(
        _query(width, itemsize),
        nodes=stack(nodes + FAN),
        leaves=stack(2 * WINDOW * FAN),
        taken=stack(WINDOW + LANES),
        rows=stack(rows),
        spare=np.empty(rows, np.int32),
    )


def _build(geometry: Geometry, n_jobs: int | None, rounded: bool) -> tuple[Tree, Bounds, int]:
    """The tree, its bounds, and how many rows float32 would blur."""
    table, bounds = store_columns(geometry, n_jobs, rounded)
    levels = _split_levels(table, n_jobs)
    cuts = np.concatenate(levels)
    sizes = cuts[:, 1:] - cuts[:, :-1]
    above, lanes = np.nonzero(sizes > LEAF)
    children = -(sizes == 0).astype(np.int32)
    children[above, lanes] = np.arange(1, len(cuts))  # nodes are numbered level by level
    parents = np.concatenate([[-1], above << CHILD_BITS | lanes], dtype=np.int32)
    boxes = aligned_empty(len(cuts) * table.width * 2 * FAN, table.values.dtype)
    tree = Tree(table, cuts, children, parents, boxes, as_singles(boxes))

    first, blurred = len(cuts), 0
    for level in reversed(levels):
        first -= len(level)
        blurred += _fit_level(tree, geometry.embedded, first, len(level), n_jobs)
    return tree, bounds, blurred


def _split_levels(table: Columns, n_jobs: int | None) -> list[np.ndarray]:
    """Reorder the rows, and return the cuts of each level's nodes."""
    levels = [_split_root(table, n_jobs)]
    while (inner := (cuts := levels[-1])[:, 1:] - cuts[:, :-1] > LEAF).any():
        starts, stops = cuts[:, :-1][inner], cuts[:, 1:][inner]
        levels.append(_split(table, starts, stops, FAN - 1, len(levels) >= FREE_LEVELS, n_jobs))
    return levels


def _split_root(table: Columns, n_jobs: int | None) -> np.ndarray:
    count = len(table.rows)
    splits = FAN - 1 if count < LARGE_ROOT else 1
    cuts = _split(table, np.array([0]), np.array([count]), splits, False, n_jobs)
    if count >= LARGE_ROOT:
        halves = np.unique(_split(table, cuts[0, :2], cuts[0, 1:3], FAN // 2 - 1, False, n_jobs))
        cuts[0, : len(halves)] = halves
    return cuts


def _split(
    table: Columns,
    starts: np.ndarray,
    stops: np.ndarray,
    splits: int,
    halve: bool,
    n_jobs: int | None,
) -> np.ndarray:
    cuts = np.empty((len(starts), FAN + 1), np.int32)
    cuts[:, 0], cuts[:, 1:] = starts, stops[:, None]

    def work(start: int, stop: int) -> None:
        scratch = np.empty(2 * (SWAPS + LANES), np.int32), np.empty(2 * (NEARBY + LANES))
        split_nodes(table, cuts[start:stop], splits, halve, *scratch)

    size = int((stops - starts).sum()) / len(cuts)
    run_chunks(work, len(cuts), 0.8 * size * (table.width + 3), n_jobs)
    return cuts


def _fit_level(tree: Tree, points: np.ndarray, first: int, nodes: int, n_jobs: int | None) -> int:
    blurred = []

    def work(start: int, stop: int) -> None:
        blurred.append(fit_boxes(tree, points, first + start, first + stop))

    run_chunks(work, nodes, 100 * tree.table.width, n_jobs)
    return sum(blurred)
