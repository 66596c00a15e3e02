"""The classic way from cells to points: each column scaled and weighted on its own."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearkin.kernels.learn.embed import scale_cells
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.threads import run_chunks
from nearkin.utils.validation import Float64Array, Int64Array, finite, require, within

SCALES = ("standard", "minmax", "robust", None)
FLAGGED_SHARE = 0.02  # a column with more missing cells gets a 0/1 feature for them
MISSING_LEVEL = 2.0**31 - 1  # a code that no real level has
NUMBER, CODE, FLAG = range(3)
FARTHEST = 1e300  # leaves room for differences and their sums


@dataclass(frozen=True)
class Scaling:
    """One entry a feature: (cell - offset) / spread × its column's weight.

    A CODE passes its cell on, and differs from another by the weight or not at all. A FLAG marks
    a missing cell. A constant column has spread 0 if it is scaled, and is left out of the points.
    """

    column: Int64Array
    form: Int64Array
    offset: Float64Array
    spread: Float64Array
    centre: Float64Array  # stands in for a missing cell
    weights: Float64Array  # one for each cell of a row

    def __post_init__(self) -> None:
        arrays = self.form, self.offset, self.spread, self.centre
        require(all(array.shape == self.column.shape for array in arrays), "scaling")
        require(self.column.ndim == self.weights.ndim == 1, "scaling")
        require(finite(*arrays, self.weights) and (self.weights >= 0).all(), "scaling")
        require((self.spread >= 0).all() and (self.weights <= FARTHEST).all(), "scaling")
        require(within(self.column, len(self.weights)) and within(self.form, 3), "scaling")

    @classmethod
    def fit(cls, schema: Schema, cells: np.ndarray, scale: str | None) -> "Scaling":
        features: list[tuple[float, ...]] = []
        for j, is_category in enumerate(schema.is_category):
            values = cells[:, j].astype(np.float64)
            missing = np.isnan(values)
            if is_category:
                values[missing] = MISSING_LEVEL
                features.append((j, CODE, 0, float(np.ptp(values) > 0), MISSING_LEVEL))
                continue
            features.append(
                (j, NUMBER, *measure(values[~missing] if missing.any() else values, scale))
            )
            if FLAGGED_SHARE < np.count_nonzero(missing) / len(values) < 1:
                features.append((j, FLAG, 0, 1, 0))
        return cls._of(features, np.ones(schema.width))

    @classmethod
    def _of(cls, features: list[tuple[float, ...]], weights: np.ndarray) -> "Scaling":
        column, form, offset, spread, centre = (
            np.array(features, np.float64).reshape(-1, 5).T.copy()
        )
        return cls(column.astype(np.int64), form.astype(np.int64), offset, spread, centre, weights)

    def weighted(self, weights: np.ndarray) -> "Scaling":
        if (largest := np.max(weights)) > FARTHEST:
            raise InputError(f"The feature weight {largest:g} is too large to measure distances.")
        return replace(self, weights=np.asarray(weights, np.float64))

    def as_codes(self) -> "Scaling":
        """Treat numbers as levels too, which are equal or not."""
        return replace(self, form=np.where(self.form == NUMBER, CODE, self.form))

    def revived(self, later: "Scaling") -> "Scaling":
        """These scales, but with the later ones for columns that were constant."""
        own, new = self.form != FLAG, later.form != FLAG
        fields = {name: getattr(self, name).copy() for name in ("offset", "spread", "centre")}
        for name, values in fields.items():
            values[own] = np.where(self.spread[own] == 0, getattr(later, name)[new], values[own])
        return replace(self, **fields)

    @property
    def column_spreads(self) -> np.ndarray:
        return self.spread[self.form != FLAG]

    @cached_property
    def used(self) -> np.ndarray:
        """The features that the points hold."""
        return np.flatnonzero((self.spread != 0) & (self.weights[self.column] > 0))

    @cached_property
    def sources(self) -> np.ndarray:
        """The input column behind each of the points' coordinates."""
        return self.column[self.used]

    @cached_property
    def mismatch(self) -> np.ndarray | None:
        is_code = self.form[self.used] == CODE
        return is_code * self.weights[self.sources] if is_code.any() else None

    def __call__(self, cells: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """The points of these cells. With no feature in use, all rows are the same point."""
        if not len(self.used):
            return np.zeros((len(cells), 1))
        points = np.empty((len(cells), len(self.used)))
        how = cells.shape[1], self.sources, self._coefficients, FARTHEST

        def work(start: int, stop: int) -> None:
            if not scale_cells(cells[start:stop], *how, points[start:stop]):
                row, feature = np.argwhere(~(np.abs(points[start:stop]) <= FARTHEST))[0]
                value = cells[start + row, self.sources[feature]]
                raise InputError(f"The value {value:g} is too large to measure distances with.")

        run_chunks(work, len(cells), len(self.used), n_jobs)
        return points

    @cached_property
    def _coefficients(self) -> np.ndarray:
        """Each feature's offset, gain, and coordinate for a missing cell."""
        form, offset, centre = self.form[self.used], self.offset[self.used], self.centre[self.used]
        unit = self.weights[self.sources] / self.spread[self.used]
        gain = np.choose(form, [unit, 1, 0])
        if_missing = np.choose(form, [(centre - offset) * unit, centre, unit])
        return np.column_stack([np.where(form == NUMBER, offset, 0), gain, if_missing])


@dataclass(frozen=True)
class GowerScaling:
    """Points for the "gower" search: a coordinate for each column that has weight, NaN in a gap.

    A constant column is 0 wherever it is present, and so counts toward the mean. A last coordinate
    of 0 gives any two rows one in common.
    """

    scaling: Scaling

    @cached_property
    def sources(self) -> np.ndarray:
        return np.flatnonzero(self.scaling.weights)

    @cached_property
    def mismatch(self) -> np.ndarray:
        own, weights = self.scaling.form != FLAG, self.scaling.weights
        is_code = (self.scaling.form[own] == CODE) & (self.scaling.spread[own] != 0)
        # With no weight anywhere, the last coordinate puts all rows at distance 0.
        return np.r_[np.where(is_code, weights, -weights)[self.sources], -float(not weights.any())]

    def __call__(self, cells: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        scaling = self.scaling
        own = np.flatnonzero(scaling.form[scaling.used] != FLAG)
        points = np.zeros((len(cells), len(self.sources) + 1))
        points[:, self.sources.searchsorted(scaling.sources[own])] = scaling(cells, n_jobs)[:, own]
        points[:, :-1][np.isnan(cells)[:, self.sources]] = np.nan
        return points


def measure(values: np.ndarray, scale: str | None) -> tuple[float, float, float]:
    """The offset, spread and centre of a column's observed numbers."""
    if not len(values):
        return 0, 0, 0
    low, high = values.min(), values.max()
    if high / 2 - low / 2 > np.finfo(float).max / 2:
        raise InputError(f"The values {low:g} and {high:g} are too far apart to measure distances.")
    if high - low < np.finfo(float).tiny:
        return 0, float(scale is None), low  # unscaled, a query can still differ from it
    # A power of two rescales exactly, and keeps the squares from overflowing or vanishing.
    unit = np.ldexp(1.0, np.frexp(max(-low, high))[1] - 1)
    shrunk = values / unit
    mean = shrunk.mean() * unit
    if scale is None:
        return 0, 1, mean
    if scale == "minmax":
        return low, high - low, mean
    if scale == "standard":
        return mean, shrunk.std() * unit, mean
    first, median, third = np.quantile(values, [0.25, 0.5, 0.75])
    return median, third - first or shrunk.std() * unit, median
