"""Each query's ranks, from a search that is widened until the last tie is whole."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from nearkin.kernels.learn.ranks import BY_ROW, BY_TIE, BY_UNIQUE_ROW, ENTRY, RANK, collect
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.utils.threads import run_chunks

BATCH_CELLS = 1 << 21  # neighbours held at once
BLOCK_CELLS = 1 << 15  # neighbours that one thread works through at a time
NANOSECONDS_PER_CELL = 20
FIRST_RADIUS_WIDTH = 32
PILOT_QUERIES = 16

Result = TypeVar("Result")
Found = tuple[np.ndarray, np.ndarray]  # distances and unique rows
Lines = tuple[np.ndarray, np.ndarray, np.ndarray]  # queries, unique rows and distances


class Finder(Protocol):
    """Gives the distances and unique rows of at least the k nearest, padded with inf and -1."""

    def query(self, queries: np.ndarray, k: int) -> Found: ...


class Within(NamedTuple):
    """In place of k: every row up to this distance. Each tie then takes just one rank."""

    radius: float


Extent = int | Within


class RankedNeighbors(NamedTuple):
    queries: np.ndarray  # positions among the points asked about
    ranks: np.ndarray  # (queries, k + 1), as `collect` fills them
    entries: np.ndarray
    found: np.ndarray  # (queries, width) unique rows
    distances: np.ndarray  # (queries, width)
    left_out: np.ndarray  # each query's group, or -1
    uniques: UniqueRows  # those that `found` numbers

    def only(self, kept: np.ndarray) -> "RankedNeighbors":
        names = "queries", "ranks", "found", "distances", "left_out"
        return self._replace(**{name: getattr(self, name)[kept] for name in names})

    def among(self, positions: np.ndarray) -> "RankedNeighbors":
        """The same, where the points asked about were these of a longer list."""
        return self._replace(queries=positions[self.queries])


def map_neighbors(
    visit: Callable[[RankedNeighbors], Result],
    finder: Finder,
    uniques: UniqueRows,
    points: np.ndarray,
    k: Extent,
    left_out: np.ndarray | None = None,
    n_jobs: int | None = None,
    pooled: bool = True,
) -> list[Result]:
    """Call `visit` on blocks that hold each point once. `left_out` gives a group for each.

    Unless `pooled`, the ranks are the k nearest unique rows, and not k rows with their ties.
    Neither the blocks nor the order of the results depend on the number of threads.
    """
    count = points.shape[0]
    groups = np.full(count, -1) if left_out is None else left_out
    if isinstance(k, Within):
        unit, width, growth = BY_TIE, _likely_width(finder, points, k.radius, len(uniques)), 4
    else:
        unit, width, growth = BY_ROW if pooled else BY_UNIQUE_ROW, k + 1 + (left_out is not None), 2
    results: list[Result] = []
    pending = np.arange(count)
    while len(pending):
        width = min(width, len(uniques))
        step = max(1, BATCH_CELLS // width)
        unfinished = []
        for start in range(0, len(pending), step):
            queries = pending[start : start + step]
            asked = points if len(queries) == count else points[queries]
            if isinstance(k, Within):
                blocks = []
                for lines in _by_length(queries, *in_range(finder, asked, width, k.radius)):
                    ranks = lines[1].shape[1]
                    blocks += _visit_blocks(visit, uniques, *lines, groups, ranks, unit, n_jobs)
            else:
                distances, found = finder.query(asked, width)
                lines = queries, found, distances
                blocks = _visit_blocks(visit, uniques, *lines, groups, k, unit, n_jobs)
            results += [result for visited, _ in blocks for result in visited]
            unfinished += [rest for _, rest in blocks if rest is not None]
        if not unfinished:
            break
        pending, width = np.concatenate(unfinished), growth * width + 16
    return results


def in_range(finder: Finder, points: np.ndarray, width: int, radius: float) -> Found:
    """As `finder.query`, with padding in place of the farther rows."""
    if hasattr(finder, "query_within"):
        return finder.query_within(points, width, radius)
    return cut_at(radius, *finder.query(points, width))


def cut_at(radius: float, distances: np.ndarray, found: np.ndarray) -> Found:
    near = distances <= radius
    return np.where(near, distances, np.inf), np.where(near, found, -1)


def _likely_width(finder: Finder, points: np.ndarray, radius: float, widest: int) -> int:
    """One that holds all the rows in range of most points, judging by a few."""
    if (count := points.shape[0]) < 8 * PILOT_QUERIES:
        return FIRST_RADIUS_WIDTH
    some, width = points[np.arange(0, count, count // PILOT_QUERIES)], FIRST_RADIUS_WIDTH
    while True:
        width = min(8 * width, widest)
        counts = np.count_nonzero(in_range(finder, some, width, radius)[1] >= 0, axis=1)
        if (usual := np.quantile(counts, 0.9)) < width or width == widest:
            return int(1.3 * usual) + 8


def _by_length(queries: np.ndarray, distances: np.ndarray, found: np.ndarray) -> Iterator[Lines]:
    """Padded lines in sets of like length, each with just enough padding to show where it ends."""
    lengths = np.count_nonzero(found >= 0, axis=1)
    sets = np.frexp(lengths)[1] * (found.size > BLOCK_CELLS)
    for own in np.unique(sets):
        lines = np.flatnonzero(sets == own)
        kept = lines, slice(lengths[lines].max() + 1)
        yield queries[lines], found[kept], distances[kept]


def _visit_blocks(
    visit: Callable[[RankedNeighbors], Result],
    uniques: UniqueRows,
    queries: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
    groups: np.ndarray,
    k: int,
    unit: int,
    n_jobs: int | None,
) -> list[tuple[list[Result], np.ndarray | None]]:
    size = max(1, BLOCK_CELLS // max(_room(uniques, k, found.shape[1], unit), found.shape[1]))
    if len(queries) <= size + size // 2:
        return [_visit_block(visit, uniques, queries, found, distances, groups, k, unit)]
    blocks = {}

    def work(start: int, stop: int) -> None:
        for first in range(start, stop, size):
            at = slice(first, first + size)
            blocks[first] = _visit_block(
                visit, uniques, queries[at], found[at], distances[at], groups, k, unit
            )

    run_chunks(work, len(queries), NANOSECONDS_PER_CELL * found.shape[1], n_jobs, grain=size)
    return [blocks[first] for first in sorted(blocks)]


def _visit_block(
    visit: Callable[[RankedNeighbors], Result],
    uniques: UniqueRows,
    queries: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
    groups: np.ndarray,
    k: int,
    unit: int,
) -> tuple[list[Result], np.ndarray | None]:
    """The result for the finished queries, if any, and the queries that need a wider search."""
    ranks = np.empty((len(queries), k + 1), RANK)
    entries = np.empty(len(queries) * _room(uniques, k, found.shape[1], unit), ENTRY)
    left_out = groups[queries]
    ranked = RankedNeighbors(queries, ranks, entries, found, distances, left_out, uniques)
    if not collect(
        uniques.arrays, found, distances, left_out, uniques.n_outputs, unit, ranks, entries
    ):
        return [visit(ranked)], None
    done = ~np.isnan(ranks["distance"][:, k])
    return [visit(ranked.only(done))] if done.any() else [], queries[~done]


def _room(uniques: UniqueRows, k: int, width: int, unit: int) -> int:
    """The most entries that one query can need."""
    if unit != BY_ROW:
        return min(k * uniques.most_classes, max(k, len(uniques.totals)))
    # With thousands of classes, the rows found hold only a few of them.
    in_a_tie = (
        uniques.n_outputs
        if uniques.n_outputs <= width
        else min(uniques.n_outputs, width * uniques.most_classes)
    )
    return k + 2 * in_a_tie


def nearest_uniques(ranked: RankedNeighbors) -> np.ndarray:
    """The unique row at each rank. A rank that none fills has an arbitrary one, and no weight."""
    return np.take_along_axis(ranked.found, ranked.ranks["first_found"][:, :-1], axis=1)


def rank_totals(ranked: RankedNeighbors) -> np.ndarray:
    """The summed weight of the rows at each rank."""
    ranks = ranked.ranks[:, :-1]
    return ranks["weight"] * ranks["rows"]
