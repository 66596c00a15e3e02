"""The public index."""

from itertools import pairwise
from typing import Any, Self

import numpy as np

from nearkin.persistence.archive import write_archive
from nearkin.search.metrics import METRICS, check_metric
from nearkin.search.searcher import Searcher, check_algorithm, without_own_rows
from nearkin.table.arrays import as_rows, column_names
from nearkin.utils.atomic import StrPath
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_result_size
from nearkin.utils.locks import write_lock
from nearkin.utils.threads import thread_count
from nearkin.utils.validation import check_k


class NeighborIndex:
    """Exact nearest-neighbour search over a table of numbers, as given: nothing is scaled.

    Parameters
    ----------
    points : array, list of rows or frame
        The rows to search. The index keeps a copy. A frame's columns are later matched by name.
    metric : str
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine" (1 - cos), "hamming" (the share
        of columns that differ) or "haversine" (rows are latitude and longitude, in radians).
    p : float, optional
        The power of "minkowski", at least 1. The default is 2.
    algorithm : str
        "auto", "brute" or "kd_tree". It changes the speed and never the result.
    n_jobs : int, optional
        Threads. The default is every core that the process may use, within OMP_NUM_THREADS.

    Examples
    --------
    >>> index = NeighborIndex([[0, 0], [3, 4], [6, 8]])
    >>> index.query([[3, 0]], k=2)
    (array([[3., 4.]]), array([[0, 1]]))
    """

    def __init__(
        self,
        points: Any,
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

    def query(self, queries: Any = None, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The distances and rows of each query's k nearest, ordered by distance and then by row.

        Both are (queries, k). With None, each stored row is a query but not its own neighbour.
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

    def query_radius(self, queries: Any, r: Any) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The distances and rows within r of each query, the boundary included, nearest first.

        Both are lists with one array for each query. `r` is a number, or one for each query. With
        None for the queries, each stored row is one, and is not its own neighbour.
        """
        searcher, own = self._searcher, queries is None
        queries = searcher.points if own else self._checked(queries, "queries")
        distances, rows, offsets = searcher.query_radius(queries, _radii(r, len(queries)))
        if own:
            others = rows != np.repeat(np.arange(len(queries)), np.diff(offsets))
            distances, rows = distances[others], rows[others]
            offsets = np.concatenate([[0], np.cumsum(others)])[offsets]
        ends = offsets.tolist()
        return _split(distances, ends), _split(rows, ends)

    def add(self, points: Any) -> None:
        """Append rows, which are numbered after those that the index has.

        A call in another thread sees all of the new rows, or none.
        """
        rows = self._checked(points, "new points")
        with write_lock(self):
            self._searcher = self._searcher.extended(rows)

    def save(self, path: StrPath) -> None:
        """Write the index, rows included, for `nearkin.load`."""
        write_archive(path, "NeighborIndex", self.to_state())

    def to_state(self) -> dict[str, Any]:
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
    def from_state(cls, state: dict[str, Any]) -> Self:
        index = cls(*(state[key] for key in ("points", "metric", "p", "algorithm", "n_jobs")))
        names, columns = state["names"], index.points.shape[1]
        if names is not None:
            are_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
            if not are_text or not len(names) == len(set(names)) == columns:
                raise InputError("The column names do not match the points.")
        index._names = names
        return index

    def _checked(self, table: Any, what: str) -> np.ndarray:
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


def _radii(r: Any, queries: int) -> np.ndarray:
    radii = np.asarray(r)
    if radii.dtype.kind not in "iuf" or not (radii >= 0).all():
        raise InputError(f"r must be a number of at least 0, or one for each query, not {r!r}.")
    if radii.shape not in ((), (queries,)):
        raise InputError(f"r has the shape {radii.shape}, but there are {queries:,} queries.")
    return radii
