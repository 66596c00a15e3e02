"""Radius search: ask for the k nearest within the radius, and for more wherever all k are."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearkin.kernels.search.copying import copy_runs, count_found
from nearkin.search.geometry import scattered
from nearkin.utils.limits import check_result_size
from nearkin.utils.sparse import Matrix
from nearkin.utils.threads import run_chunks

BLOCK_CELLS = 2_000_000
# (queries, k, radii) -> distances and rows, each (queries, k)
Nearest = Callable[[Matrix, int, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Hits(NamedTuple):
    """Those of query i are at offsets[i]:offsets[i + 1]."""

    distances: np.ndarray
    rows: np.ndarray
    offsets: np.ndarray

    def without_own_rows(self) -> "Hits":
        """Where query i was row i."""
        distances, rows, offsets = self
        others = rows != np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        return Hits(distances[others], rows[others], np.r_[0, np.cumsum(others)][offsets])

    def by_query(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        spans = list(pairwise(self.offsets.tolist()))  # far quicker than np.split
        distances, rows = ([values[start:stop] for start, stop in spans] for values in self[:2])
        return distances, rows


def search_radius(
    nearest: Nearest, stored: int, queries: Matrix, radii: np.ndarray, n_jobs: int | None
) -> Hits:
    counts, pending = np.zeros(len(radii), np.int64), np.arange(len(radii))
    k = _likely_enough(nearest, stored, queries, radii)
    parts, total = [], 0
    while len(pending):
        k = min(k, stored)
        step = max(24, BLOCK_CELLS // k)
        for chosen in (pending[start : start + step] for start in range(0, len(pending), step)):
            distances, rows = nearest(queries[chosen], k, radii[chosen])
            found = counts[chosen] = _count(rows, n_jobs)
            done = np.flatnonzero((found < k) | (k == stored))
            part = _room_for(found[done])
            _copy(Hits(distances, rows, done * k), found[done], part, n_jobs)
            parts.append((chosen[done], part))
            total += len(part.rows)
            check_result_size(len(radii), total // len(radii))
        pending = pending[(counts[pending] == k) & (k < stored)]
        k *= 4
    if len(parts) == 1:
        return parts[0][1]
    hits = _room_for(counts)
    while parts:
        chosen, part = parts.pop()
        _copy(part, counts[chosen], hits._replace(offsets=hits.offsets[chosen]), n_jobs)
    return hits


def _likely_enough(nearest: Nearest, stored: int, queries: Matrix, radii: np.ndarray) -> int:
    """A k that few queries will fill, judging by a sample. Also refuses a huge result early."""
    k = min(256, stored)
    if len(radii) < 500:
        return k
    some = scattered(len(radii), 32)
    while True:
        found = _count(nearest(queries[some], k, radii[some])[1], 1)
        check_result_size(len(radii), int(np.median(found)))
        if k == stored or np.median(found) < k:
            return int(1.3 * found.max()) + 16
        k = min(8 * k, stored)


def _count(rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
    counts = np.empty(len(rows), np.int64)

    def work(start: int, stop: int) -> None:
        count_found(rows[start:stop], rows.shape[1], counts[start:stop])

    run_chunks(work, len(rows), 20 + rows.shape[1] / 2, n_jobs)
    return counts


def _room_for(counts: np.ndarray) -> Hits:
    offsets = np.concatenate([[0], np.cumsum(counts)])
    return Hits(np.empty(offsets[-1]), np.empty(offsets[-1], np.int64), offsets)


def _copy(source: Hits, counts: np.ndarray, target: Hits, n_jobs: int | None) -> None:
    def work(start: int, stop: int) -> None:
        runs = source.offsets[start:stop], counts[start:stop]
        copy_runs(*source[:2], *runs, *target[:2], target.offsets[start:stop])

    run_chunks(work, len(counts), 20 + 2 * int(counts.sum()) / max(1, len(counts)), n_jobs)
