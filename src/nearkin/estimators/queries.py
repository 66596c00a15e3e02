"""The searches that every estimator with one classic metric offers."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix

from nearkin.estimators.base import ModelEstimator
from nearkin.neighbors.model import Model
from nearkin.neighbors.settings import one_of
from nearkin.search.radius import Hits
from nearkin.utils.errors import InputError
from nearkin.utils.typing import TableLike
from nearkin.utils.validation import checked_radii

GRAPH_MODES = ("connectivity", "distance")


class NeighborQueries(ModelEstimator):
    def kneighbors(
        self,
        X: TableLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        """Find the nearest training rows, in order of distance and then of position.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), default=None
            The queries. With None, each training row is one, and is not its own neighbour.
        n_neighbors : int, default=None
            How many rows to find for each query. None is the estimator's own number.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Between the scaled and weighted rows. Only if `return_distance` is true.
        rows : ndarray of shape (n_queries, n_neighbors)
            Positions in the training data.
        """
        distances, rows = self._nearest(self._model, X, n_neighbors)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: TableLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> csr_matrix:
        """Find the nearest training rows, as a sparse matrix.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), default=None
            The queries. With None, each training row is one, and is not its own neighbour.
        n_neighbors : int, default=None
            How many rows to find for each query. None is the estimator's own number.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an entry is 1 or the distance.

        Returns
        -------
        graph : scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            An entry for each query and each of its neighbours, nearest first.
        """
        one_of("mode", mode, GRAPH_MODES)
        model = self._model
        distances, rows = self._nearest(model, X, n_neighbors)
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        return _graph(model, Hits(distances.ravel(), rows.ravel(), starts), mode)

    def radius_neighbors(
        self,
        X: TableLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        """Find the training rows within a radius, in order of distance and then of position.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), default=None
            The queries. With None, each training row is one, and is not its own neighbour.
        radius : float or array-like of shape (n_queries,), default=None
            A row at exactly this distance is included. None is the estimator's own radius.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Has no effect, as the results are always sorted.

        Returns
        -------
        distances : ndarray of shape (n_queries,)
            An array of distances for each query. Only if `return_distance` is true.
        rows : ndarray of shape (n_queries,)
            An array of positions in the training data for each query.
        """
        hits = self._within(self._model, X, radius)
        distances, rows = (np.fromiter(lines, object, len(lines)) for lines in hits.by_query())
        return (distances, rows) if return_distance else rows

    def radius_neighbors_graph(
        self,
        X: TableLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> csr_matrix:
        """Find the training rows within a radius, as a sparse matrix.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), default=None
            The queries. With None, each training row is one, and is not its own neighbour.
        radius : float or array-like of shape (n_queries,), default=None
            A row at exactly this distance is included. None is the estimator's own radius.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether an entry is 1 or the distance.
        sort_results : bool, default=False
            Has no effect, as the results are always sorted.

        Returns
        -------
        graph : scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            An entry for each query and each row in its range, nearest first.
        """
        one_of("mode", mode, GRAPH_MODES)
        model = self._model
        return _graph(model, self._within(model, X, radius), mode)

    def _own_k(self, model: Model) -> int:
        raise NotImplementedError

    def _own_radius(self, model: Model) -> float | None:
        raise NotImplementedError

    def _nearest(
        self, model: Model, X: TableLike | None, k: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        k = self._own_k(model) if k is None else k
        return model.neighbors(self._cells_or_none(model, X), k)

    def _within(self, model: Model, X: TableLike | None, radius: ArrayLike | None) -> Hits:
        cells = self._cells_or_none(model, X)
        if radius is None:
            radius = checked_radius(self._own_radius(model))
        count = len(model.training.cells if cells is None else cells)
        return model.neighbors_within(cells, checked_radii(radius, "`radius`", count))


def checked_radius(radius: object) -> float:
    if isinstance(radius, bool) or not isinstance(radius, Real) or not float(radius) >= 0:
        raise InputError(f"`radius` must be a number of at least 0, not {radius!r}.")
    return float(radius)


def _graph(model: Model, hits: Hits, mode: str) -> csr_matrix:
    """Zero distances stay as entries, which is how scikit-learn tells them from absent ones."""
    distances, rows, starts = hits
    values = distances if mode == "distance" else np.ones(len(rows))
    return csr_matrix((values, rows, starts), (len(starts) - 1, len(model.training.cells)))
