"""A scale on which a distance reflects how many rows lie between two values, and any empty space.

Ranks alone, as in mass-based dissimilarity (Ting et al., 2016), would hide a value that lies far
beyond the others or in a gap between them. So stretches without rows are added in full.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from nearkin.kernels.learn.interpolate import interpolate
from nearkin.table.scaling import CODE, FARTHEST, NUMBER, Scaling
from nearkin.table.schema import Schema
from nearkin.utils.validation import Float64Array, finite, require

QUANTILES = 32
# Beside ranks of variance 1, the weight of a value's z-score, and that of empty space.
VALUE_WEIGHT, GAP_WEIGHT = 0.5, 1.5
# In standard deviations: how far from any quantile the empty space begins, between and beyond them.
GAP_MARGIN, TAIL_MARGIN = 0.3, 1.0


@dataclass(frozen=True)
class PiecewiseLinear:
    knots: Float64Array
    heights: Float64Array
    first_slope: float  # before the first knot
    last_slope: float  # after the last

    def __post_init__(self) -> None:
        require(self.knots.shape == self.heights.shape == (self.knots.size or 1,), "knots")
        require(finite(self.knots, self.heights, self.first_slope, self.last_slope), "knots")

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values, heights = np.ascontiguousarray(values, np.float64), np.empty(len(values))
        interpolate(self.knots, self.heights, self._slopes, values, heights)
        return heights.clip(-FARTHEST, FARTHEST)

    @cached_property
    def _slopes(self) -> np.ndarray:
        with np.errstate(all="ignore"):  # no value lies between equal knots
            between = np.diff(self.heights) / np.diff(self.knots)
        return np.r_[self.first_slope, between, self.last_slope]


@dataclass(frozen=True)
class QuantileScaling(Scaling):
    """Each coordinate of a `Scaling` then goes through its curve, if it has one."""

    curves: list[PiecewiseLinear | None]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.curves) == len(self.used), "scaling")

    @classmethod
    def of(cls, robust: Scaling, schema: Schema, cells: np.ndarray) -> "QuantileScaling":
        """`robust` has the cells' medians, and their weights."""
        scaling = _with_standardised_levels(robust, schema, cells)
        points = scaling(cells)
        curves = [
            _curve(points[~np.isnan(cells[:, cell]), at], scaling.weights[cell])
            if scaling.form[feature] == NUMBER
            else None
            for at, (feature, cell) in enumerate(zip(scaling.used, scaling.sources, strict=True))
        ]
        return cls(**{f.name: getattr(scaling, f.name) for f in fields(Scaling)}, curves=curves)

    def __call__(self, cells: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        points = super().__call__(cells, n_jobs)
        for at, curve in enumerate(self.curves):
            if curve:
                points[:, at] = curve(points[:, at])
        return points


def quantiles(ordered: np.ndarray) -> np.ndarray:
    """The middles of equal parts of the sorted values. Either end may be an outlier, so is none."""
    places = (2 * np.arange(QUANTILES) + 1) * len(ordered) // (2 * QUANTILES)
    return ordered[places.clip(1, len(ordered) - 2) if len(ordered) > 4 else places]


def _with_standardised_levels(scaling: Scaling, schema: Schema, cells: np.ndarray) -> Scaling:
    """Two levels lie as far apart as the values of a z-scored 0/1 column that varies as much.

    A constant column becomes a category, as if one more row had differed in it.
    """
    has_values = ~np.array([column.empty for column in schema.columns])[schema.owners]
    is_constant = (scaling.spread == 0) & has_values[scaling.column]
    form, weights = np.where(is_constant, CODE, scaling.form), scaling.weights.copy()
    for cell in scaling.column[form == CODE]:
        shares = np.unique(cells[:, cell], return_counts=True)[1] / len(cells)
        weights[cell] *= np.sqrt(2 / max(1 - float(shares @ shares), 2 / (len(cells) + 1)))
    return replace(scaling, form=form, spread=scaling.spread + is_constant, weights=weights)


def _curve(values: np.ndarray, weight: float) -> PiecewiseLinear:
    """Without their tails, the values' heights have `weight` as their standard deviation."""
    ordered = np.sort(values)
    middles = quantiles(ordered)
    knots = np.unique(middles)
    if len(knots) == 1:
        slope = weight / _deviation(ordered)
        return PiecewiseLinear(knots, np.zeros(1), slope, slope)
    unit = _deviation(middles)
    ranks = ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")
    margins = np.minimum(np.diff(knots) / 2, GAP_MARGIN * unit)
    gaps = np.diff(knots) - 2 * margins
    # Each gap has a knot at either end.
    places = np.r_[np.c_[knots[:-1], knots[:-1] + margins, knots[1:] - margins].ravel(), knots[-1]]
    places = np.maximum.accumulate(places)
    heights = np.interp(places, knots, ranks / np.interp(middles, knots, ranks).std())
    empty = np.r_[0, gaps.cumsum()].repeat(3)[1:-1]
    heights += (VALUE_WEIGHT * places + GAP_WEIGHT * empty) / unit
    gain = weight / np.interp(middles, places, heights).std()
    step = VALUE_WEIGHT * TAIL_MARGIN
    slope = (gain * VALUE_WEIGHT + weight * GAP_WEIGHT / (1 + VALUE_WEIGHT)) / unit
    return PiecewiseLinear(
        np.r_[places[0] - TAIL_MARGIN * unit, places, places[-1] + TAIL_MARGIN * unit],
        gain * np.r_[heights[0] - step, heights, heights[-1] + step],
        slope,
        slope,
    )


def _deviation(values: np.ndarray) -> float:
    largest = np.abs(values).max()  # keeps the squares finite
    return float((values / largest).std() * largest)
