"""The public index."""

from collections.abc import Set
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.persistence.archive import write_archive
from nearkin.search.metrics import METRICS, check_metric
from nearkin.search.searcher import Searcher, check_algorithm, without_own_rows
from nearkin.table.arrays import as_rows, column_names
from nearkin.utils.atomic import StrPath
from nearkin.utils.errors import InputError
from nearkin.utils.growth import appended
from nearkin.utils.limits import check_result_size
from nearkin.utils.locks import write_lock
from nearkin.utils.threads import thread_count
from nearkin.utils.typing import TableLike
from nearkin.utils.validation import check_k, require, within


class _Stored(NamedTuple):
    """All that `add` and `remove` change, so that one assignment replaces it."""

    searcher: Searcher
    next_row: int
    numbers: np.ndarray | None = None  # of the rows, once they are no longer their positions

    def numbered(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.numbers is None else self.numbers[positions]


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
    rows : ndarray of shape (n_samples,)
        Their numbers, which are their positions until a row is removed.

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
        self._stored = _Stored(Searcher(rows, metric, p, None, algorithm, n_jobs), len(rows))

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

    @property
    def rows(self) -> np.ndarray:
        """The numbers of the stored rows."""
        stored = self._stored
        return stored.numbered(np.arange(len(stored.searcher.points)))

    @property
    def _searcher(self) -> Searcher:
        return self._stored.searcher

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
            Their numbers in the index.
        """
        stored = self._stored  # read once, as another thread may replace it
        searcher, count = stored.searcher, len(stored.searcher.points)
        k = check_k(k, count - (queries is None))
        if queries is not None:
            queries = self._checked(queries, "queries")
            check_result_size(len(queries), k)
            distances, rows = searcher.query(queries, k)
        else:
            check_result_size(count, k)
            distances, rows = without_own_rows(*searcher.query(searcher.points, k + 1))
        return distances, stored.numbered(rows)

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
            For each query, their numbers in the index.
        """
        stored = self._stored
        searcher, own = stored.searcher, queries is None
        queries = searcher.points if queries is None else self._checked(queries, "queries")
        distances, rows, offsets = searcher.query_radius(queries, _radii(r, len(queries)))
        if own:
            others = rows != np.repeat(np.arange(len(queries)), np.diff(offsets))
            distances, rows = distances[others], rows[others]
            offsets = np.concatenate([[0], np.cumsum(others)])[offsets]
        ends = offsets.tolist()
        return _split(distances, ends), _split(stored.numbered(rows), ends)

    def add(self, points: TableLike) -> None:
        """Append rows. A call in another thread sees all of them, or none.

        Parameters
        ----------
        points : frame, array or list of rows, of shape (n_samples, n_features)
            The new rows, which are numbered after all that the index has ever had.
        """
        rows = self._checked(points, "new points")
        with write_lock(self):
            searcher, first, numbers = self._stored
            if numbers is not None:
                numbers = appended(numbers, np.arange(first, first + len(rows)))
            self._stored = _Stored(searcher.extended(rows), first + len(rows), numbers)

    def remove(self, rows: ArrayLike) -> None:
        """Delete rows. The others keep their numbers, and no number is used again.

        Parameters
        ----------
        rows : int or array-like of int
            Their numbers, as `query` gives them. If any is unknown, nothing is deleted.
        """
        wanted = np.array(list(rows) if isinstance(rows, Set) else rows).ravel()
        if not wanted.size:
            return
        if wanted.dtype.kind not in "iu":
            raise InputError(
                f"The rows to remove must be whole numbers, not {wanted.dtype} values."
            )
        with write_lock(self):
            searcher, numbers = self._searcher, self.rows
            if len(unknown := wanted[~np.isin(wanted, numbers)]):
                raise InputError(f"The index has no row {unknown[0]}. Nothing was removed.")
            if not (kept := ~np.isin(numbers, wanted)).any():
                raise InputError("That would leave the index empty. Nothing was removed.")
            searcher = Searcher(searcher.points.compress(kept, axis=0), *searcher.settings)
            self._stored = _Stored(searcher, self._stored.next_row, numbers[kept])

    def save(self, path: StrPath) -> None:
        """Write the index, rows included, for `nearkin.load`.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        write_archive(path, "NeighborIndex", self._to_state())

    def _to_state(self) -> dict[str, Any]:
        searcher, next_row, numbers = self._stored
        return {
            "points": searcher.points,
            "rows": numbers,
            "next_row": next_row,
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
        if (numbers := state.get("rows")) is not None:
            next_row = int(state["next_row"])
            require(numbers.dtype == np.int64 and numbers.shape == (len(index),), "row numbers")
            require(within(numbers, next_row) and (np.diff(numbers) > 0).all(), "row numbers")
            index._stored = _Stored(index._searcher, next_row, numbers)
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
