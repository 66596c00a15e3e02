"""Exact search of any rows under an Auto model's distance, which is a sum over its views."""

import numpy as np

from nearkin.auto.predictor import KrigingEnsemble
from nearkin.neighbors.column_distances import batches
from nearkin.search.geometry import Geometry
from nearkin.search.searcher import Searcher


class LearnedMetricIndex:
    """By the threshold algorithm (Fagin, Lotem and Naor, 2001).

    A row that no view has found is at least as far as the sum of the views' last distances.
    """

    def __init__(self, predictor: KrigingEnsemble, cells: np.ndarray, n_jobs: int | None) -> None:
        self._predictor, blend = predictor, predictor.blend
        self._views = [predictor.views[at] for at in blend.measuring]
        typical = [view.typical_distance for view in self._views]
        self._shares = blend.distance_shares[blend.measuring] / typical
        self._searchers = [
            Searcher(points, view.metric, n_jobs=n_jobs)
            for view, points in zip(self._views, self._points(cells), strict=True)
        ]
        self._geometries = [Geometry(s.points, s.metric, None, None) for s in self._searchers]

    def nearest_rows(self, cells: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """By distance, and then by row."""
        distances, rows = np.empty((len(cells), k)), np.empty((len(cells), k), np.int64)
        points, stored = self._points(cells), len(self._searchers[0].points)
        pending, width = np.arange(len(cells)), 2 * k
        while len(pending):
            width, unsure = min(width, stored), []
            for batch in batches(len(pending), width):
                at = pending[batch]
                lengths, found, bound = self._candidates([own[at] for own in points], width)
                order = np.argsort(lengths, axis=1, kind="stable")[:, :k]
                distances[at] = np.take_along_axis(lengths, order, 1)
                rows[at] = np.take_along_axis(found, order, 1)
                # Where the bound is 0, every view has listed the first rows of one tie.
                unsure.append(at[(distances[at, -1] >= bound) & (bound > 0) & (width < stored)])
            pending, width = np.concatenate(unsure), 4 * width
        return distances, rows

    def _points(self, cells: np.ndarray) -> list[np.ndarray]:
        cells = self._predictor.as_fitted(cells)
        return [view.curves(cells) for view in self._views]

    def _candidates(
        self, points: list[np.ndarray], width: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distances to each view's nearest rows, those rows in order, and the bound."""
        results = [s.query(own, width) for s, own in zip(self._searchers, points, strict=True)]
        found = np.sort(np.hstack([rows for _, rows in results]), axis=1)
        starts = np.arange(len(found) + 1) * found.shape[1]
        lengths, bound = np.zeros(found.size), np.zeros(len(found))
        for share, geometry, own, (nearest, _) in zip(
            self._shares, self._geometries, points, results, strict=True
        ):
            lengths += share * geometry.measure(own, starts, found.ravel())
            bound += share * nearest[:, -1]
        lengths[np.diff(found, prepend=-1).ravel() == 0] = np.inf  # another view found it too
        return lengths.reshape(found.shape), found, bound
