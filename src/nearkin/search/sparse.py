"""Exact search of sparse rows, by an inverted index."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from nearkin.kernels.search.distances import COSINE, EUCLIDEAN, JACCARD, MANHATTAN
from nearkin.kernels.search.duplicates import copy_to_duplicates
from nearkin.kernels.search.sparse_build import (
    Postings,
    count_postings,
    fill_postings,
    link_sparse_rows,
)
from nearkin.kernels.search.sparse_distances import SparseRows, find_lengths
from nearkin.kernels.search.sparse_search import (
    LANES,
    ROWS_AN_ENTRY,
    WINDOW,
    InvertedIndex,
    Workspace,
    search_inverted,
)
from nearkin.search.geometry import NOTHING
from nearkin.search.method import batch_of, per_thread, shortlists
from nearkin.search.metrics import Metric
from nearkin.search.segment import include_duplicates
from nearkin.utils.threads import run_chunks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ENTRIES_A_CALL = 2_000_000  # short calls let Ctrl-C through
COMMON = 1 / 8  # the share of rows from which a column is quicker to sum if it is dense
# What dense columns may add to the size of the postings: this share, or else so many bytes.
SPARE_SHARE, SPARE_BYTES = 0.3, 2_000_000


class SparseSegment:
    """A fixed set of sparse rows. Only the first of each set of duplicates is indexed."""

    def __init__(self, points: "csr_array", metric: Metric, n_jobs: int | None) -> None:
        self.count, self._points, self._n_jobs = points.shape[0], points, n_jobs
        code = metric.code
        rows = _as_measured(points, code, n_jobs)
        self._following, distinct = _link(rows, code)
        self._index = _invert(rows, code, distinct)
        # Nanoseconds to sum the postings for a query like the stored rows.
        counts = np.diff(self._index.postings.starts).astype(np.float64)
        dense = len(self._index.postings.dense_values)
        self._cost = float(np.square(counts, out=counts).sum()) / len(distinct) + dense / 32

    def expect(self, queries: int) -> None:
        """There is nothing to plan: building costs about as much as one query would without it."""

    def search(
        self, queries: "csr_array", radii: np.ndarray, distances: np.ndarray, rows: np.ndarray
    ) -> None:
        """Fill the results with each query's nearest rows, within its radius if there are any."""
        index, (count, k) = self._index, rows.shape
        if queries is self._points:
            measured, following, chosen = index.rows, self._following, index.distinct
        else:
            measured = _as_measured(queries, index.metric, self._n_jobs)
            following, chosen = _link(measured, index.metric)
        if len(radii) and radii.min() < radii.max():
            chosen = np.arange(count, dtype=np.int32)
        batch = batch_of(NOTHING, NOTHING, radii, distances, rows)
        terms = 1 << int(np.diff(queries.indptr).max()).bit_length()
        length = 3 * min(k, self.count) + 8 * LANES

        def work(start: int, stop: int) -> None:
            memory = per_thread(_workspace, terms, length, len(index.distinct) // ROWS_AN_ENTRY)
            found = per_thread(shortlists, 0, length, 1)
            search_inverted(index, measured, chosen[start:stop], batch, memory, found)

        run_chunks(work, len(chosen), 2000 + 200 * k + self._cost, self._n_jobs)
        if len(chosen) < count:
            copy_to_duplicates(following, batch)
        if len(index.distinct) < self.count:
            include_duplicates(self._following, batch, self._n_jobs)


def _as_measured(matrix: "csr_array", metric: int, n_jobs: int | None) -> SparseRows:
    count, width = matrix.shape
    rows = SparseRows(matrix.indptr, matrix.indices, matrix.data, width, NOTHING)
    if metric != COSINE:
        return rows
    units = np.empty(2 * count)

    def work(start: int, stop: int) -> None:
        find_lengths(rows, start, stop, units)

    run_chunks(work, count, 10 + 3 * len(rows.values) / count, n_jobs)
    return rows._replace(units=units)


def _link(rows: SparseRows, metric: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's next duplicate or -1, and the rows that are the first of their kind."""
    count = len(rows.starts) - 1
    table, following = np.full(_slots(count), -1, np.int32), np.empty(count, np.int32)
    for start, stop in _backwards(count, len(rows.values)):
        link_sparse_rows(metric, rows, start, stop, table, following)
    return following, np.sort(table[table >= 0])


def _invert(rows: SparseRows, metric: int, distinct: np.ndarray) -> InvertedIndex:
    lengths = np.diff(rows.starts)[distinct]
    entries, longest = int(lengths.sum()), int(lengths.max())
    postings = _empty_postings(rows, metric, distinct, entries)
    sizes, all_round = np.zeros(len(distinct) + LANES), True
    for start, stop in _backwards(len(distinct), entries):
        all_round &= fill_postings(metric, rows, distinct, start, stop, postings, sizes)
    own = sizes[: len(distinct)]
    order = own if metric in (EUCLIDEAN, MANHATTAN) else (own > 0) & (metric == JACCARD)
    by_size = np.argsort(order, kind="stable").astype(np.int32)
    return InvertedIndex(
        metric, rows, distinct, postings, sizes, by_size, float(own.max()), longest, all_round
    )


def _empty_postings(rows: SparseRows, metric: int, distinct: np.ndarray, entries: int) -> Postings:
    """Room for the entries of the distinct rows, as `fill_postings` takes it."""
    slots = _slots(_columns_in_use(rows))
    # Dense columns have up to 1 / COMMON cells for each entry.
    kind: np.dtype = np.dtype("int32" if max(rows.width, entries / COMMON) < 2**31 else "int64")
    columns, counts = np.full(slots, -1, kind), np.zeros(slots + 1, kind)
    for start, stop in _backwards(len(distinct), entries):
        count_postings(rows, distinct[start:stop], columns, counts)

    dtype = np.dtype(np.float32) if metric in (COSINE, JACCARD) else rows.values.dtype
    stride, entry_bytes = len(distinct) + LANES, 4 + dtype.itemsize
    common = np.flatnonzero(counts > COMMON * stride)
    common = common[np.argsort(-counts[common], kind="stable")]
    extra_bytes = np.cumsum(stride * dtype.itemsize - counts[common] * float(entry_bytes))
    common = common[extra_bytes <= max(SPARE_SHARE * entries * entry_bytes, SPARE_BYTES)]
    dense_starts = np.full(slots, -1, kind)
    dense_starts[common], counts[common] = np.arange(len(common)) * stride, 0

    ends = np.cumsum(counts, dtype=kind, out=counts)
    places, values = np.empty(ends[-1], np.int32), np.empty(ends[-1], dtype)
    dense_values = np.full(len(common) * stride, np.nan, dtype)
    dense_roots = np.zeros(stride if len(common) else 0)
    return Postings(columns, ends, places, values, dense_starts, dense_values, dense_roots)


def _columns_in_use(rows: SparseRows) -> int:
    """Their number, or a bound on it where that is small beside the entries."""
    if rows.width <= len(rows.columns) // 64:
        return rows.width
    ordered = np.sort(rows.columns)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _slots(keys: int) -> int:
    """The size of a hash table that is at most two thirds full."""
    return 1 << (keys + keys // 2).bit_length()


def _backwards(rows: int, entries: int) -> Iterator[tuple[int, int]]:
    step = 1 + ENTRIES_A_CALL * rows // (entries + rows)
    return ((max(0, stop - step), stop) for stop in range(rows, 0, -step))


def _workspace(terms: int, waiting: int, hashed: int) -> Workspace:
    length = max(waiting, hashed + 2 * LANES)
    return Workspace(
        sums=np.full(WINDOW + LANES, -0.0),
        weights=np.empty(terms),
        cursors=np.empty(terms, np.int64),
        ends=np.empty(terms, np.int64),
        dense_starts=np.empty(terms, np.int64),
        dense_weights=np.empty(terms),
        estimates=np.empty(length),
        places=np.empty(length, np.int32),
        spare=np.empty(length),
        table=np.empty(LANES + (1 << (4 * hashed).bit_length()), np.int32),
    )
