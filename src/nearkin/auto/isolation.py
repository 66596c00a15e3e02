"""Gives a query the class of a small, isolated cluster that it lies beside.

A few rows cannot shape a learned metric, and kriging takes them for noise among its many
neighbours. So they are looked for under a plain metric, in a view that is not kriged.
"""

from typing import NamedTuple

import numpy as np

from nearkin.auto.kriging import View
from nearkin.neighbors.index import EmbeddedIndex
from nearkin.neighbors.prediction import Contributions, RawPrediction
from nearkin.neighbors.ranking import RankedNeighbors, nearest_uniques
from nearkin.neighbors.unique_rows import UniqueRows

# The next class's distance over a reference: where isolation begins, and where it is full.
ISOLATION = 1.25, 2.0
MARGIN = 1.25  # the reference is at least this multiple of the nearest class's distance


class Isolated(NamedTuple):
    uniques: np.ndarray  # each query's nearest
    classes: np.ndarray  # that row's class
    shares: np.ndarray  # of the prediction that the class takes; 0 for most queries


def isolated(
    view: View, index: EmbeddedIndex, cells: np.ndarray, left_out: np.ndarray | None = None
) -> Isolated:
    """A class is small if it has fewer unique rows than the view has neighbours."""
    uniques, n_jobs = index.uniques, index.search_options.n_jobs
    sizes = np.bincount(uniques.totals["output"], minlength=uniques.n_outputs)
    found = Isolated(*(np.zeros(len(cells), kind) for kind in (np.int64, np.int64, np.float64)))

    def visit(ranked: RankedNeighbors) -> None:
        nearest = RawPrediction.of(ranked, np.ones((1, view.k)), uniques).nearest
        first, second = np.partition(nearest, 1, axis=1)[:, :2].T
        classes = nearest.argmin(axis=1)
        cluster = np.count_nonzero(ranked.ranks["distance"][:, :-1] < second[:, None], axis=1)
        # A small part of a class may be only noise, so it must lie further out.
        usual = view.typical_distance / 2 * sizes[classes] / np.maximum(cluster, 1)
        ratio = second / np.maximum(MARGIN * first, usual)
        trust = np.where(sizes[classes] < view.k, (cluster + 2) / (cluster + 3), 0)
        found.uniques[ranked.queries] = nearest_uniques(ranked)[:, 0]
        found.classes[ranked.queries] = classes
        found.shares[ranked.queries] = trust * np.interp(ratio, ISOLATION, (0, 1))

    view.search(visit, index, view.curves(cells, n_jobs), left_out)
    return found


def with_isolated_rows(
    others: Contributions, apart: Isolated, uniques: UniqueRows
) -> Contributions:
    """The contributions, after each query's isolated neighbour has taken its share."""
    queries = np.flatnonzero(apart.shares)
    found = apart.uniques[queries]
    weights = np.add.reduceat(uniques.members["weight"], uniques.spans["first"])[found]
    own = Contributions(queries, found, np.zeros(len(queries)), apart.shares[queries] / weights)
    rest = others._replace(shares=others.shares * (1 - apart.shares[others.queries]))
    return Contributions.join([rest, own])
