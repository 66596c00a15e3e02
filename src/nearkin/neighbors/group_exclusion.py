"""Ranked neighbours of training rows, each without its own group, however large that group is."""

from collections.abc import Callable

import numpy as np

from nearkin.neighbors.merged_rows import MergedRows
from nearkin.neighbors.ranking import Extent, Finder, RankedNeighbors, Result, map_neighbors
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.search.searcher import Searcher

INDEXING_COST = 20  # of one row, in neighbours found


def map_left_out(
    visit: Callable[[RankedNeighbors], Result],
    finder: Searcher | MergedRows,
    uniques: UniqueRows,
    points: np.ndarray,
    k: Extent,
    groups: np.ndarray,
    pooled: bool = True,
) -> list[Result]:
    """As `map_neighbors`.

    A row may have to look past the whole of its group. Where that could cost more than an index,
    the group's rows search one that is built without it.
    """
    searcher = finder.searcher if isinstance(finder, MergedRows) else finder
    searched = finder.searched if isinstance(finder, MergedRows) else uniques
    named, named_of, queries = np.unique(groups, return_inverse=True, return_counts=True)
    sizes = np.bincount(searched.member_groups, minlength=named[-1] + 1)[named]
    large = queries * sizes > INDEXING_COST * len(uniques)
    large &= searcher.metric != "precomputed"  # which has no index

    def map_some(which: np.ndarray, finder: Finder) -> list[Result]:
        asked = points[which], k, groups[which], searcher.n_jobs, pooled
        return map_neighbors(lambda ranked: visit(ranked.among(which)), finder, uniques, *asked)

    results = map_some(np.flatnonzero(~large[named_of]), finder)
    for group in named[large]:
        others: Finder = _OtherGroups(searcher, searched, group)
        if isinstance(finder, MergedRows):
            others = finder.through(others)
        results += map_some(np.flatnonzero(groups == group), others)
    return results


class _OtherGroups:
    """Searches the unique rows that occur in any other group."""

    def __init__(self, searcher: Searcher, uniques: UniqueRows, group: int) -> None:
        ends = (
            uniques.member_groups[uniques.spans["first"]],
            uniques.member_groups[uniques.spans["last"] - 1],
        )
        self._uniques = np.flatnonzero((ends[0] != group) | (ends[1] != group))
        self._searcher = Searcher(searcher.points[self._uniques], *searcher.settings)

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        distances, found = self._searcher.query(queries, min(k, len(self._uniques)))
        padding = (0, 0), (0, k - found.shape[1])
        return np.pad(distances, padding, constant_values=np.inf), np.pad(
            self._uniques[found], padding, constant_values=-1
        )
