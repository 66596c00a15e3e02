"""Ballots for training rows, each without its own group, however large that group is."""

from collections.abc import Callable

import numpy as np

from nearkin.model.ballots import Ballots, Result, map_ballots
from nearkin.model.sites import Sites
from nearkin.search.searcher import Searcher

INDEXING_COST = 20  # of one site, in neighbours found


def map_left_out(
    visit: Callable[[Ballots], Result],
    searcher: Searcher,
    sites: Sites,
    points: np.ndarray,
    k: int,
    groups: np.ndarray,
    pooled: bool = True,
) -> list[Result]:
    """As `map_ballots`.

    A row may have to look past the whole of its group. Where that could cost more than an index,
    the group's rows search one that is built without it.
    """
    named, named_of, queries = np.unique(groups, return_inverse=True, return_counts=True)
    sizes = np.bincount(sites.member_groups, minlength=named[-1] + 1)[named]
    large = queries * sizes > INDEXING_COST * len(sites)

    def map_some(which: np.ndarray, finder: "Searcher | _Outsiders") -> list[Result]:
        def renumbered(ballots: Ballots) -> Result:
            return visit(ballots._replace(queries=which[ballots.queries]))

        return map_ballots(
            renumbered, finder, sites, points[which], k, groups[which], searcher.n_jobs, pooled
        )

    results = map_some(np.flatnonzero(~large[named_of]), searcher)
    for group in named[large]:
        results += map_some(np.flatnonzero(groups == group), _Outsiders(searcher, sites, group))
    return results


class _Outsiders:
    """Finds the sites that hold a row of any other group."""

    def __init__(self, searcher: Searcher, sites: Sites, group: int) -> None:
        ends = (
            sites.member_groups[sites.spans["first"]],
            sites.member_groups[sites.spans["last"] - 1],
        )
        self._sites = np.flatnonzero((ends[0] != group) | (ends[1] != group))
        self._searcher = Searcher(searcher.points[self._sites], *searcher.settings)

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        distances, found = self._searcher.query(queries, min(k, len(self._sites)))
        padding = (0, 0), (0, k - found.shape[1])
        return np.pad(distances, padding, constant_values=np.inf), np.pad(
            self._sites[found], padding, constant_values=-1
        )
