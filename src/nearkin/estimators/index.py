"""The public index."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.persistence.archive import write_archive
from nearkin.search.mahalanobis import Whitening
from nearkin.search.metrics import (
    METRICS,
    check_metric,
    check_metric_params,
    check_sparse_metric,
    metric_name,
)
from nearkin.search.precomputed import check_enough_entries
from nearkin.search.searcher import Searcher, checked_algorithm, without_own_rows
from nearkin.table.adapter import is_sparse
from nearkin.table.arrays import as_rows, column_names
from nearkin.table.sparse import as_csr
from nearkin.utils.atomic import StrPath
from nearkin.utils.errors import InputError
from nearkin.utils.growth import appended
from nearkin.utils.limits import check_result_size
from nearkin.utils.locks import write_lock
from nearkin.utils.sparse import Matrix, csr_of
from nearkin.utils.threads import thread_count
from nearkin.utils.typing import TableLike
from nearkin.utils.validation import check_k, checked_radii, require, within

_CSR_KEYS = "data", "indices", "indptr", "width"


class _Stored(NamedTuple):
    """All that `add` and `remove` change, so that one assignment replaces it."""

    searcher: Searcher
    next_row: int
    numbers: np.ndarray | None = None  # of the rows, once they are no longer their positions

    def numbered(self, positions: np.ndarray) -> np.ndarray:
        if self.numbers is None:
            return positions
        return np.where(positions < 0, -1, self.numbers[positions])


class NeighborIndex:
    """Exact nearest-neighbour search over a table of numbers, as given: nothing is scaled.

    It chooses between a kd-tree [1]_ and a scan of quantised rows [2]_. Both only rule rows out,
    and the rest are measured in float64. Sparse points are searched by an inverted index, with the
    results that they would give if they were dense.

    Parameters
    ----------
    points : frame, array, sparse matrix or list of rows, of shape (n_samples, n_features)
        The rows to search. The index keeps a copy. A frame's columns are later matched by name.
    metric : str, default="euclidean"
        For dense or sparse points: "euclidean", "manhattan", "cosine" (1 - cos), "jaccard" (a row
        is the set of its non-zero columns), "inner_product" (largest first, and returned as the
        product) or "precomputed" (the points are a square matrix of distances, and a query holds
        its distance to each of them; in a sparse one, only stored entries are candidates).
        For dense points: "chebyshev", "minkowski", "mahalanobis", "hamming" (the share of columns
        that differ) or "haversine" (rows are latitude and longitude, in radians).
    p : float, default=None
        The power of "minkowski", at least 1. None is 2.
    algorithm : {"auto", "brute", "kd_tree"}, default="auto"
        How to search dense points. It changes the speed and never the result.
    n_jobs : int, default=None
        The number of threads. None is every core that the process may use.
    metric_params : dict, default=None
        For "mahalanobis": the covariance as ``{"V": ...}``, or its inverse as ``{"VI": ...}``.
        None is the covariance of the points. Adding or removing rows does not change it.

    Attributes
    ----------
    points : ndarray or CSR array of shape (n_samples, n_features)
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
        metric_params: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        check_metric(metric := metric_name(metric), p)
        check_metric_params([metric], metric_params)
        algorithm = checked_algorithm(algorithm)
        if n_jobs is not None:
            thread_count(n_jobs)
        if is_sparse(points):
            check_sparse_metric(metric, p)
        self._names = column_names(points)
        rows = _as_matrix(points, "points", None, metric, n_jobs, own=True)
        if not all(rows.shape):
            raise InputError(f"The points are empty: their shape is {rows.shape}.")
        if check_rows := METRICS[metric].check_rows:
            check_rows(rows, "points")
        if metric == "precomputed" and rows.shape[0] != rows.shape[1]:
            raise InputError(
                f"Precomputed distances among the points must be a square matrix, not {rows.shape}."
            )
        whitening = Whitening.fit(rows, metric_params) if METRICS[metric].whitens else None
        searcher = Searcher(rows, metric, p, None, algorithm, n_jobs, whitening)
        self._stored = _Stored(searcher, rows.shape[0])

    def __len__(self) -> int:
        return self._searcher.points.shape[0]

    def __repr__(self) -> str:
        rows, columns = self._searcher.points.shape
        return f"<NeighborIndex of {rows:,} × {columns:,} points, {self._searcher.metric}>"

    @property
    def points(self) -> Matrix:
        """The stored rows, read-only."""
        points = self._searcher.points
        if isinstance(points, np.ndarray):
            return _read_only(points)
        values, columns, starts = map(_read_only, (points.data, points.indices, points.indptr))
        return csr_of(values, columns, starts, points.shape[1])

    @property
    def rows(self) -> np.ndarray:
        """The numbers of the stored rows."""
        stored = self._stored
        return stored.numbered(np.arange(stored.searcher.points.shape[0]))

    @property
    def _searcher(self) -> Searcher:
        return self._stored.searcher

    def query(
        self, queries: TableLike | None = None, k: int = 1, max_distance: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find each query's k nearest rows, in order of distance and then of position.

        Parameters
        ----------
        queries : frame, array, sparse matrix or list of rows, default=None
            With None, each stored row is a query, and is not its own neighbour.
        k : int, default=1
            How many rows to find for each query.
        max_distance : float or array-like of shape (n_queries,), default=None
            Look no farther than this. A row at exactly this distance is included. Places that no
            row fills have the distance inf and the row -1.

        Returns
        -------
        distances : ndarray of shape (n_queries, k)
            The distances to those rows, or for "inner_product" the products.
        rows : ndarray of shape (n_queries, k)
            Their numbers in the index.
        """
        stored = self._stored  # read once, as another thread may replace it
        searcher, count = stored.searcher, stored.searcher.points.shape[0]
        own = queries is None
        k = check_k(k, count - own)
        asked = searcher.points if queries is None else self._checked(queries, "queries", stored)
        check_result_size(asked.shape[0], k)
        if max_distance is None:
            distances, rows = searcher.query(asked, k + own)
        else:
            radii = _radii(max_distance, "max_distance", asked.shape[0], searcher.metric)
            distances, rows = searcher.query_within(asked, k + own, radii)
        if own:
            distances, rows = without_own_rows(distances, rows)
        if searcher.metric == "inner_product":
            np.subtract(0.0, distances, out=distances)
        elif searcher.metric == "precomputed" and max_distance is None:
            check_enough_entries(rows)
        return distances, stored.numbered(rows)

    def query_radius(
        self, queries: TableLike | None, r: ArrayLike
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Find the rows within r of each query, in order of distance and then of position.

        Parameters
        ----------
        queries : frame, array, sparse matrix or list of rows, or None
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
        asked = searcher.points if queries is None else self._checked(queries, "queries", stored)
        radii = _radii(r, "r", asked.shape[0], searcher.metric)
        hits = searcher.query_radius(asked, radii)
        hits = hits.without_own_rows() if own else hits
        return hits._replace(rows=stored.numbered(hits.rows)).by_query()

    def add(self, points: TableLike) -> None:
        """Append rows. A call in another thread sees all of them, or none.

        Parameters
        ----------
        points : frame, array, sparse matrix or list of rows, of shape (n_samples, n_features)
            The new rows, which are numbered after all that the index has ever had.
        """
        if self._searcher.metric == "precomputed":
            raise InputError("Rows cannot be added to precomputed distances. Build a new index.")
        rows = self._checked(points, "new points", self._stored)
        with write_lock(self):
            searcher, first, numbers = self._stored
            if numbers is not None:
                numbers = appended(numbers, np.arange(first, first + rows.shape[0]))
            self._stored = _Stored(searcher.extended(rows), first + rows.shape[0], numbers)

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
            points = searcher.points[np.flatnonzero(kept)]
            if searcher.metric == "precomputed":
                points = _columns_of(points, np.flatnonzero(kept))
            searcher = Searcher(points, *searcher.settings)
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
        points, whitening = searcher.points, searcher.whitening
        if not isinstance(points, np.ndarray):
            parts = points.data, points.indices, points.indptr, int(points.shape[1])
            points = dict(zip(_CSR_KEYS, parts, strict=True))
        return {
            "points": points,
            "whitening": whitening and {"centre": whitening.centre, "matrix": whitening.matrix},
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
        points, whitening = state["points"], state.get("whitening")
        if isinstance(points, dict):
            points = csr_of(*(points[key] for key in _CSR_KEYS))
        require((whitening is not None) == (state["metric"] == "mahalanobis"), "metric")
        metric = "euclidean" if whitening else state["metric"]  # which fits no covariance anew
        index = cls(points, metric, state["p"], state["algorithm"], state["n_jobs"])
        if whitening:
            centre, matrix = (np.array(whitening[key], np.float64) for key in ("centre", "matrix"))
            points, how = index._searcher.points, (state["algorithm"], state["n_jobs"])
            require(centre.shape == points.shape[1:], "whitening")
            searcher = Searcher(points, "mahalanobis", None, None, *how, Whitening(centre, matrix))
            index._stored = index._stored._replace(searcher=searcher)
        names, columns = state["names"], index.points.shape[1]
        if state["metric"] == "precomputed":  # removed rows keep their names
            columns = state["next_row"]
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

    def _checked(self, table: TableLike, what: str, stored: _Stored) -> Matrix:
        searcher, next_row, numbers = stored
        rows = _as_matrix(table, what, self._names, searcher.metric, searcher.n_jobs, own=False)
        if searcher.metric == "precomputed" and numbers is not None and rows.shape[1] == next_row:
            rows = _columns_of(rows, numbers)  # it has distances to the removed rows too
        if rows.shape[1] != searcher.points.shape[1]:
            raise InputError(
                f"The {what} have {rows.shape[1]:,} columns, "
                f"but the index has {searcher.points.shape[1]:,}."
            )
        if check_rows := METRICS[searcher.metric].check_rows:
            check_rows(rows, what)
        return rows


def _as_matrix(
    table: TableLike, what: str, names: list[str] | None, metric: str, n_jobs: int | None, own: bool
) -> Matrix:
    if type(table) is not np.ndarray and is_sparse(table):
        return as_csr(table, what, own, keep_zeros=metric == "precomputed")
    return as_rows(table, what, names, n_jobs, own)


def _columns_of(matrix: Matrix, columns: np.ndarray) -> Matrix:
    return matrix.take(columns, axis=1) if isinstance(matrix, np.ndarray) else matrix[:, columns]


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _radii(r: ArrayLike, name: str, queries: int, metric: str) -> np.ndarray:
    if metric == "inner_product":
        raise InputError(
            f"An inner product is no distance, so {name} does not apply. Ask for k rows."
        )
    return checked_radii(r, name, queries)
