"""The distance of the guided vote, which depends on the column that is being filled.

A multivariate Gaussian gives the conditional mean of every gap, and says which columns bear on
which. It only chooses donors, as in predictive mean matching: a filled cell is still a weighted
mean of observed ones.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from nearkin.kernels.learn.ranks import TIE

BLOCK_CELLS = 1 << 15
SOLVER_STEPS = 8
MAX_COLUMNS = 40  # that one column's distance looks at
MEAN_WEIGHT = 0.7  # of the conditional mean, beside 1 for all the other columns together
# The least distance, in conditional standard deviations. Without it, a donor that matches by chance
# would take the whole vote.
DISTANCE_FLOOR = 0.15


@dataclass(frozen=True)
class GaussianModel:
    """Its terms are the standardised numbers, and indicators of the commoner levels."""

    column: np.ndarray  # the input column behind each term
    feature: np.ndarray  # and the coordinate of the points
    level: np.ndarray  # NaN for a number
    offset: np.ndarray
    spread: np.ndarray
    covariance: np.ndarray
    # With far fewer rows than terms: the covariance is diagonal but for `rows.T @ rows`.
    rows: np.ndarray | None = None

    @cached_property
    def precision(self) -> np.ndarray:
        return np.linalg.inv(self.covariance)

    def times_precision(self, terms: np.ndarray) -> np.ndarray:
        if self.rows is None:
            return terms @ self.precision
        diagonal, scaled, solved = self._woodbury
        return terms / diagonal - terms @ scaled.T @ solved

    @cached_property
    def _woodbury(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The precision's parts by the Woodbury identity, which are linear in the terms."""
        assert self.rows is not None
        diagonal = np.diag(self.covariance) - np.sum(self.rows**2, axis=0)
        scaled = self.rows / diagonal
        inner = np.eye(len(self.rows)) + scaled @ self.rows.T
        return diagonal, scaled, np.linalg.solve(inner, scaled)

    def terms(self, points: np.ndarray) -> np.ndarray:
        """Missing where the points are."""
        values = points[:, self.feature]
        coded = ~np.isnan(self.level)
        values[:, coded] = 1 - np.abs(np.sign(values[:, coded] - self.level[coded]))
        values -= self.offset
        values /= self.spread
        return values

    def conditional_mean(self, points: np.ndarray) -> np.ndarray:
        """The terms, with each gap at its expected value given the rest of its row."""
        completed = np.empty((len(points), len(self.feature)))
        for at in _blocks(*completed.shape):
            block = completed[at]
            block[:] = self.terms(points[at])
            gappy = np.isnan(block).any(axis=1)
            block[gappy] = self._solve(block[gappy])
        return completed

    def _solve(self, terms: np.ndarray) -> np.ndarray:
        """Conjugate gradients on every row at once, each over its own gaps."""
        gaps = np.isnan(terms)
        values, free = np.where(gaps, 0, terms), gaps / np.diag(self.precision)
        residual, direction, before = -self.times_precision(values), np.zeros_like(values), np.inf
        for _ in range(SOLVER_STEPS):
            scaled = residual * free
            size = _dots(residual, scaled) + 1e-40
            direction = scaled + size / before * direction
            change = self.times_precision(direction)
            stride = size / (_dots(direction, change) + 1e-40)
            values += stride * direction
            residual -= stride * change
            before = size
        return values

    def guided_metric(self, column: int) -> "GuidedMetric":
        own = self.column == column
        error = np.linalg.inv(self.precision[np.ix_(own, own)])
        slopes = -self.precision[:, own] @ error
        slopes[own] = 0
        # A column weighs as the fourth root of the variance that it adds to the conditional mean.
        added = np.bincount(self.column, _dots(slopes, self._within_columns @ slopes)[:, 0])
        floor = np.sort(added)[-MAX_COLUMNS - 1] if len(added) > MAX_COLUMNS else 0
        squares = np.sqrt(np.where(added > floor * (1 + TIE) + 1e-12, added, 0))
        weights = np.sqrt(squares / (squares.sum() or 1))[self.column]
        return GuidedMetric(own, weights, slopes, DISTANCE_FLOOR * np.sqrt(np.trace(error)))

    @cached_property
    def _within_columns(self) -> sparse.csr_array:
        return sparse.csr_array(self.covariance * (self.column[:, None] == self.column))


@dataclass(frozen=True)
class GuidedMetric:
    """From completed terms to the points among which one column's donors are found."""

    own: np.ndarray  # which terms are that column's
    weights: np.ndarray
    slopes: np.ndarray  # from the other terms to its own
    floor: float  # a coordinate in which every query differs from every donor

    def donors(self, completed: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return replace(self, floor=0.0).queries(completed, rows)

    def queries(
        self, completed: np.ndarray, rows: np.ndarray, means: np.ndarray | None = None
    ) -> np.ndarray:
        """The points of these rows. `means` replaces the column's own conditional means."""
        used = np.flatnonzero(self.weights)
        points = np.empty((len(rows), len(used) + self.slopes.shape[1] + 1))
        for at in _blocks(len(rows), completed.shape[1]):
            block = completed[rows[at]]
            mean = block @ self.slopes if means is None else means[at]
            points[at, : len(used)] = block[:, used] * self.weights[used]
            points[at, len(used) : -1], points[at, -1] = MEAN_WEIGHT * mean, self.floor
        return points


def _blocks(rows: int, columns: int) -> list[slice]:
    step = max(64, BLOCK_CELLS // columns)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)[:, None]
