"""Scores a query against the tree's boxes and leaves.

Each loop has three forms: the commonest case, any other in float32, and float64 values.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import inline
from nearkin.kernels.jit.spans import Reals, Singles
from nearkin.kernels.jit.vectors import full, load, maximum, minimum, multiply_add, reinterpret
from nearkin.kernels.search.columns import Columns, add_column
from nearkin.kernels.search.distances import EUCLIDEAN
from nearkin.kernels.search.tree_build import FAN, LEAF, Tree


class Query(NamedTuple):
    values: Reals  # of the tree's type
    singles: Singles  # the same memory if that is float32, or else empty


@inline
def box_scores(tree: Tree, norm: int, node: int, query: Query) -> Any:
    """The least score that a row in each child of the node can have."""
    table, sums = tree.table, full(np.float32(0), FAN)
    first = node * table.width * 2 * FAN
    if _is_plain(table, norm):
        for j in range(table.width):
            gaps = _outside(tree.single_boxes, first + j * 2 * FAN, query.singles[j])
            sums = multiply_add(gaps, gaps, sums)
    elif len(table.singles):
        for j in range(table.width):
            gaps = _outside(tree.single_boxes, first + j * 2 * FAN, query.singles[j])
            sums = add_column(table, norm, j, sums, gaps)
    else:
        for j in range(table.width):
            exact = _outside(tree.boxes, first + j * 2 * FAN, query.values[j])
            sums = add_column(table, norm, j, sums, exact)
    return reinterpret(sums, np.int32)


@inline
def leaf_scores(table: Columns, norm: int, start: int, query: Query) -> Any:
    """The scores of the LEAF rows from `start` on."""
    sums = full(np.float32(0), LEAF)
    if _is_plain(table, norm):
        for j in range(table.width):
            gaps = full(query.singles[j], LEAF) - load(
                table.singles, j * table.stride + start, LEAF
            )
            sums = multiply_add(gaps, gaps, sums)
    elif len(table.singles):
        for j in range(table.width):
            gaps = full(query.singles[j], LEAF) - load(
                table.singles, j * table.stride + start, LEAF
            )
            sums = add_column(table, norm, j, sums, gaps)
    else:
        for j in range(table.width):
            exact = load(table.values, j * table.stride + start, LEAF) - query.values[j]
            sums = add_column(table, norm, j, sums, exact)
    return reinterpret(sums, np.int32)


@inline
def _is_plain(table: Columns, norm: int) -> bool:
    return (norm == EUCLIDEAN) & (len(table.singles) > 0) & (len(table.mismatch) == 0)


@inline
def _outside(boxes: Any, at: int, value: float) -> Any:
    return minimum(maximum(value, load(boxes, at, FAN)), load(boxes, at + FAN, FAN)) - value
