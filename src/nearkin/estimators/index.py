"""The public index."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.persistence.archive import write_archive
from nearkin.search.metrics import METRICS, check_metric
from nearkin.search.searcher import Searcher, check_algorithm, without_own_rows
from nearkin.table.arrays import as_rows, column_names
from nearkin.utils.atomic import StrPath
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_result_size
from nearkin.utils.locks import write_lock
from nearkin.utils.threads import thread_count
from nearkin.utils.typing import TableLike
from nearkin.utils.validation import check_k


class NeighborIndex:
    """Exact nearest-neighbour search over a table of numbers, as given: nothing is scaled.

    It chooses between a kd-tree [1]_ and a scan of quantised rows [2]_. Both only rule rows out,
    and the rest are measured in float64.

    Parameters
    ----------
    points : frame, array or list of rows, of shape (n_samples, n_features)
        The rows to search. The index keeps a copy. A frame's columns are later matched by name.
    metric : str, default="euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine" (1 - cos), "hamming" (the share
        of columns that differ) or "haversine" (rows are latitude and longitude, in radians).
    p : float, default=None
        The power of "minkowski", at least 1. None is 2.
    algorithm : {"auto", "brute", "kd_tree"}, default="auto"
        How to search. It changes the speed and never the result.
    n_jobs : int, default=None
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    points : ndarray of shape (n_samples, n_features)
        The stored rows, read-only.

    References
    ----------
    .. [1] J. L. Bentley, "Multidimensional Binary Search Trees Used for Associative Searching",
       Communications of the ACM 18(9), 1975.
    .. [2] R. Weber, H.-J. Schek and S. Blott, "A Quantitative Analysis and Performance Study for
       Similarity-Search Methods in High-Dimensional Spaces", VLDB, 1998.

    Examples
    --------
    >>> from nearkin import NeighborIndex
    >>> index = NeighborIndex([[0, 0], [3, 4], [6, 8]])
    >>> index.query([[3, 0]], k=2)
    (array([[3., 4.]]), array([[0, 1]]))
    """

    def __init__(
        self,
        points: TableLike,
        metric: str = "euclidean",
        p: float | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        check_metric(metric, p)
        check_algorithm(algorithm)
        if n_jobs is not None:
            thread_count(n_jobs)
        self._names = column_names(points)
        rows = as_rows(points, "points", None, n_jobs, own=True)
        if not rows.size:
            raise InputError(f"The points are empty: their shape is {rows.shape}.")
        if check_rows := METRICS[metric].check_rows:
            check_rows(rows, "points")
        self._searcher = Searcher(rows, metric, p, None, algorithm, n_jobs)

    def __len__(self) -> int:
        return len(self._searcher.points)

    def __repr__(self) -> str:
        rows, columns = self._searcher.points.shape
        return f"<NeighborIndex of {rows:,} × {columns:,} points, {self._searcher.metric}>"

    @property
    def points(self) -> np.ndarray:
        """The stored rows, read-only."""
        view = self._searcher.points.view()
        view.flags.writeable = False
        return view

    def query(self, queries: TableLike | None = None, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Find each query's k nearest rows, in order of distance and then of position.

        Parameters
        ----------
        queries : frame, array or list of rows, of shape (n_queries, n_features), default=None
            With None, each stored row is a query, and is not its own neighbour.
        k : int, default=1
            How many rows to find for each query.

        Returns
        -------
        distances : ndarray of shape (n_queries, k)
            The distances to those rows.
        rows : ndarray of shape (n_queries, k)
            Their positions in the index.
        """
        searcher = self._searcher  # read once, as `add` may replace it
        count = len(searcher.points)
        k = check_k(k, count - (queries is None))
        if queries is not None:
            queries = self._checked(queries, "queries")
            check_result_size(len(queries), k)
            return searcher.query(queries, k)
        check_result_size(count, k)
        return without_own_rows(*searcher.query(searcher.points, k + 1))

    def query_radius(
        self, queries: TableLike | None, r: ArrayLike
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Find the rows within r of each query, in order of distance and then of position.

        Parameters
        ----------
        queries : frame, array or list of rows, of shape (n_queries, n_features), or None
            With None, each stored row is a query, and is not its own neighbour.
        r : float or array-like of shape (n_queries,)
            The radius. A row at exactly this distance is included.

        Returns
        -------
        distances : list of ndarray
            For each query, the distances to those rows.
        rows : list of ndarray
            For each query, their positions in the index.
        """
        searcher, own = self._searcher, queries is None
        queries = searcher.points if queries is None else self._checked(queries, "queries")
        distances, rows, offsets = searcher.query_radius(queries, _radii(r, len(queries)))
        if own:
            others = rows != np.repeat(np.arange(len(queries)), np.diff(offsets))
            distances, rows = distances[others], rows[others]
            offsets = np.concatenate([[0], np.cumsum(others)])[offsets]
        ends = offsets.tolist()
        return _split(distances, ends), _split(rows, ends)

    def add(self, points: TableLike) -> None:
        """Append rows. A call in another thread sees all of them, or none.

        Parameters
        ----------
        points : frame, array or list of rows, of shape (n_samples, n_features)
            The new rows, which are numbered after those that the index has.
        """
        rows = self._checked(points, "new points")
        with write_lock(self):
            self._searcher = self._searcher.extended(rows)

    def save(self, path: StrPath) -> None:
        """Write the index, rows included, for `nearkin.load`.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        write_archive(path, "NeighborIndex", self._to_state())

    def _to_state(self) -> dict[str, Any]:
        searcher = self._searcher
        return {
            "points": searcher.points,
            "names": self._names,
            "metric": searcher.metric,
            "p": searcher.p,
            "algorithm": searcher.algorithm,
            "n_jobs": searcher.n_jobs,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        index = cls(*(state[key] for key in ("points", "metric", "p", "algorithm", "n_jobs")))
        names, columns = state["names"], index.points.shape[1]
        if names is not None:
            are_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
            if not are_text or not len(names) == len(set(names)) == columns:
                raise InputError("The column names do not match the points.")
        index._names = names
        return index

    def _checked(self, table: TableLike, what: str) -> np.ndarray:
        searcher = self._searcher
        rows = as_rows(table, what, self._names, searcher.n_jobs, own=False)
        if rows.shape[1] != searcher.points.shape[1]:
            raise InputError(
                f"The {what} have {rows.shape[1]:,} columns, "
                f"but the index has {searcher.points.shape[1]:,}."
            )
        if check_rows := METRICS[searcher.metric].check_rows:
            check_rows(rows, what)
        return rows


def _split(values: np.ndarray, ends: list[int]) -> list[np.ndarray]:
    return [values[start:stop] for start, stop in pairwise(ends)]  # far quicker than np.split


def _radii(r: ArrayLike, queries: int) -> np.ndarray:
    radii = np.asarray(r)
    if radii.dtype.kind not in "iuf" or not (radii >= 0).all():
        raise InputError(f"r must be a number of at least 0, or one for each query, not {r!r}.")
    if radii.shape not in ((), (queries,)):
        raise InputError(f"r has the shape {radii.shape}, but there are {queries:,} queries.")
    return radii
