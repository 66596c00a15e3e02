"""The training rows behind an Auto prediction, and those most like its query, over all views."""

from dataclasses import dataclass

import numpy as np

from nearkin.auto.blend import Blend
from nearkin.auto.isolation import Isolated, with_isolated_rows
from nearkin.auto.kriging import View
from nearkin.neighbors.index import EmbeddedIndex
from nearkin.neighbors.prediction import Contributions, RawPrediction
from nearkin.search.geometry import Geometry


@dataclass(frozen=True)
class BlendedViews:
    """Its methods take cells as the views see them. Distances are in typical distances."""

    views: list[View]
    indexes: list[EmbeddedIndex]
    blend: Blend

    def contributions(
        self, cells: np.ndarray, mean_weight: float, apart: Isolated | None
    ) -> tuple[Contributions, dict[int, RawPrediction]]:
        """Each unique row's total weight over the views, and each view's own prediction."""
        blend, uniques = self.blend, self.indexes[0].uniques
        parts, raws = {}, {}
        for at in blend.consulted:
            parts[at], raws[at] = self.views[at].contributions(
                self.indexes[at], cells, mean_weight, blend.duplicate_share
            )
        has_duplicate = raws[blend.measuring[0]].has_duplicate
        every = Contributions.join(
            [
                part._replace(shares=blend.share(at, has_duplicate)[part.queries] * part.shares)
                for at, part in parts.items()
            ]
        )
        every = Contributions(*(line[every.shares != 0] for line in every))
        if apart:
            every = with_isolated_rows(every, apart, uniques)
        queries, found, shares = every.totals(len(cells), len(uniques))
        return Contributions(queries, found, self._distances(cells, queries, found), shares), raws

    def nearest_rows(self, cells: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The k rows that are nearest by the blended distance, among the nearest in each view."""
        uniques = self.indexes[0].uniques
        count = min(k, len(uniques))
        by_view = [
            self.indexes[at].searcher.query(self.views[at].curves(cells), count)[1]
            for at in self.blend.measuring
        ]
        found = np.sort(np.hstack(by_view), axis=1)
        queries = np.arange(len(cells)).repeat(found.shape[1])
        distances = self._distances(cells, queries, found.ravel()).reshape(found.shape)
        distances[np.diff(found, prepend=-1) == 0] = np.inf  # another view found the row too
        order = np.argsort(distances, axis=1, kind="stable")[:, :count]
        places, rows = uniques.first_rows(np.take_along_axis(found, order, 1), k)
        return np.take_along_axis(distances, np.take_along_axis(order, places, 1), 1), rows

    def _distances(self, cells: np.ndarray, queries: np.ndarray, found: np.ndarray) -> np.ndarray:
        """The blended distances between these queries, which ascend, and these unique rows."""
        starts, distances = queries.searchsorted(np.arange(len(cells) + 1)), np.zeros(len(found))
        for at in self.blend.measuring:
            view, searcher = self.views[at], self.indexes[at].searcher
            geometry = Geometry(searcher.points, searcher.metric, None, None)
            lengths = geometry.measure(view.curves(cells), starts, found)
            distances += self.blend.distance_shares[at] / view.typical_distance * lengths
        return distances
