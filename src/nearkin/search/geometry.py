"""Rows under a metric: as they are measured, and as they are embedded to rule rows out."""

import copy
import math

import numpy as np

from nearkin.kernels.search import distances
from nearkin.kernels.search.copying import scatter
from nearkin.kernels.search.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN, MetricSpace
from nearkin.search.costs import COSTS
from nearkin.search.metrics import METRICS, equivalent_metric
from nearkin.utils.errors import InputError
from nearkin.utils.threads import run_chunks

NOTHING = np.empty(0)
LEVEL_AXES = 16  # that a category's levels share in the embedding for a cosine search
WIDE = 32  # columns, from which on rows are quantised one at a time
LARGEST_UNIT_COPY = 250_000  # cells of wide rows; more are divided by their lengths when needed


class Geometry:
    """Some rows under a metric.

    `space` measures distances. To rule rows out, a search works on `embedded` in `norm`, where two
    rows lie no farther apart than `stretch` × their `distance_in_norm` + `slack`. With `box_axes`,
    that holds for so many last columns, and separately for the others.

    If there are `lengths`, the rows of `points` and `embedded` are yet to be divided by them, as
    `embedded_rows` does.
    """

    def __init__(
        self,
        points: np.ndarray,
        metric: str,
        p: float | None,
        mismatch: np.ndarray | None,
        n_jobs: int | None = 1,
    ) -> None:
        self.count, columns = points.shape
        self._n_jobs = n_jobs
        self._rows: np.ndarray | None = None
        p = 2.0 if p is None else float(p)
        self.metric = kind = equivalent_metric(METRICS[metric], p)
        if kind.all_codes:
            mismatch = np.ones(columns)
        elif mismatch is None or not mismatch.any():
            mismatch = NOTHING
        elif kind.embed:
            raise InputError(f"The {metric} metric cannot compare categories.")
        self.mismatch = mismatch = np.ascontiguousarray(mismatch, np.float64)
        self._levels: dict[int, tuple[np.ndarray, float]] = {}
        if kind.unit_length:  # its embedding has axes in place of codes
            for j in np.flatnonzero(mismatch):
                self._levels[int(j)] = np.unique(points[:, j]), mismatch[j] / math.sqrt(2)
            self.mismatch, mismatch = NOTHING, mismatch[mismatch > 0]
        self.codes = int(np.count_nonzero(self.mismatch > 0))  # how many columns hold codes
        self.lengths, has_zero_row = NOTHING, False
        if kind.unit_length and not self._levels and columns >= WIDE:
            self.lengths, has_zero_row = _divisors(points, n_jobs)
        self.points, self.embedded = (points, points) if len(self.lengths) else self.prepare(points)

        code = kind.code
        self.counted = np.arange(columns, dtype=np.int32)  # toward the columns that two rows share
        if code == distances.MASKED and len(mismatch):
            self.counted = self.counted[mismatch >= 0]
        self.space = MetricSpace(
            self.points,
            self.lengths,
            self.points.shape[1],
            mismatch,
            p,
            code,
            distances.measure.address(code),
        )
        self.norm, self.stretch, self.slack, self.ranks_alike = kind.bound(columns, p, mismatch)
        self.box_axes = 0
        if len(self.lengths):
            self.slack += 1e-15  # packing multiplies by the reciprocal, which rounds differently
        elif kind.unit_length:
            has_zero_row = not np.einsum("ij,ij->i", self.embedded, self.embedded).all()
        if has_zero_row or self._levels:  # a zero row is nearer on the sphere than it is by cosine
            self.ranks_alike = False
        # Whether a column-by-column sum in the norm is the distance, to the last bit.
        self.is_distance = code == self.norm and (columns < 8 or code == CHEBYSHEV)

    def prepare(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows or queries as they are measured, and as they are embedded."""
        if self._levels:
            return self._with_level_axes(rows)
        if self.metric.unit_length:
            rows = _unit_length(rows, self._n_jobs)
        return rows, self.metric.embed(rows) if self.metric.embed else rows

    def embedded_rows(self, rows: np.ndarray | slice) -> np.ndarray:
        embedded = self.embedded[rows]
        return embedded / self.lengths[rows, None] if len(self.lengths) else embedded

    def divided(self) -> "Geometry":
        """The same, with no `lengths` left to divide the embedded rows by."""
        if not len(self.lengths):
            return self
        other = copy.copy(self)
        other.embedded, other.lengths = self.prepare(self.points)[1], NOTHING
        return other

    def _with_level_axes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Unit rows in which each level has an axis, without a column for each.

        They are measured by their codes. In the embedding levels share a few axes, which can only
        bring rows nearer.
        """
        codes = rows[:, list(self._levels)]
        heights = (codes >= 0) * [height for _, height in self._levels.values()]
        numbers = np.delete(rows, list(self._levels), axis=1)
        units = _unit_length(np.ascontiguousarray(np.hstack([numbers, heights])), self._n_jobs)
        numbers, heights = np.hsplit(units, [numbers.shape[1]])
        blocks = [numbers]
        for j, (levels, _) in enumerate(self._levels.values()):
            shared, at = min(len(levels), LEVEL_AXES), levels.searchsorted(codes[:, j])
            # One more axis is for a query's level that no row has.
            axis = np.where(levels[at % len(levels)] == codes[:, j], at % shared, shared)
            blocks.append(np.eye(shared + 1)[axis] * heights[:, [j]])
        measured, embedded = np.hstack([numbers, codes, heights]), np.hstack(blocks)
        return np.ascontiguousarray(measured), np.ascontiguousarray(embedded)

    def measure(self, queries: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The distances from each query i to rows[starts[i]:starts[i + 1]]."""
        found, room = np.empty(len(rows)), np.empty(self.space.columns)
        prepared = self.prepare(queries)[0]
        distances.measure_pairs(self.space, prepared, starts, rows.astype(np.int32), room, found)
        return found

    def only(self, rows: np.ndarray) -> "Geometry":
        """The same, but with only these rows to search. They keep their numbers."""
        narrowed = copy.copy(self)
        narrowed._rows, narrowed.count = rows, len(rows)
        return narrowed

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        """The numbers of some of the `count` rows to search."""
        return places if self._rows is None else self._rows[places]

    def sample(self, count: int) -> np.ndarray:
        return self.rows_at(scattered(self.count, count))

    def sampled(self, count: int) -> "Geometry":
        """A sample of the rows, to try a method on. They may have other numbers."""
        if len(self.lengths):  # dividing all the rows would cost more than the trial
            return Geometry(self.points[self.sample(count)], self.metric.name, None, None)
        return self.only(self.sample(count))

    def embedded_as(
        self, embedded: np.ndarray, box_axes: int, stretch: float, slack: float
    ) -> "Geometry":
        """The same, but ruling rows out in a further embedding that has the given bound."""
        other = copy.copy(self)
        other.embedded, other.ranks_alike, other.is_distance = embedded, False, False
        other.box_axes, other.lengths = box_axes, NOTHING
        other.stretch, other.slack = self.stretch * stretch, self.slack * stretch + slack
        return other

    def measuring_cost(self) -> float:
        """Nanoseconds to measure one row that is in the cache."""
        columns = self.space.columns
        if self.is_distance and columns < 8 and not len(self.mismatch):
            return COSTS["narrow_row"] + COSTS["narrow_column"] * columns
        if self.space.metric in (EUCLIDEAN, MANHATTAN) and not len(self.mismatch):
            return COSTS["plain_row"] + COSTS["plain_column"] * columns
        each = COSTS.get(f"{self.metric.name}_column", COSTS["other_column"])
        return COSTS["other_row"] + columns * each


def scattered(total: int, count: int) -> np.ndarray:
    """`count` steps around range(total), in an order whose every start is spread evenly."""
    step = int(total * (math.sqrt(5) - 1) / 2)
    while math.gcd(step, total) != 1:
        step += 1
    order = np.empty(count, np.int32)
    scatter(order, step, total)
    return order


def _divisors(rows: np.ndarray, n_jobs: int | None) -> tuple[np.ndarray, bool]:
    """What brings each row to length 1, and whether any is zero. Nothing, if a copy is better."""
    if rows.size <= LARGEST_UNIT_COPY:
        return NOTHING, False
    lengths, columns = np.empty(len(rows)), rows.shape[1]

    def work(start: int, stop: int) -> None:
        distances.row_lengths(rows[start:stop], columns, lengths[start:stop])

    run_chunks(work, len(rows), 5 + 0.15 * columns, n_jobs)
    if np.isnan(lengths).any():
        return NOTHING, False
    return np.where(lengths > 0, lengths, 1), not lengths.all()


def _unit_length(rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
    units, columns = np.empty(rows.shape), rows.shape[1]

    def work(start: int, stop: int) -> None:
        distances.normalise(rows[start:stop], columns, units[start:stop])

    run_chunks(work, len(rows), 5 + columns, n_jobs)
    return units
