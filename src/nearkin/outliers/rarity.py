"""Scores the cells that are rare in their own column, as slips of entry are.

A distance misses them: a misspelt label is no farther than any other, a gap stands for the median,
and -999 is close to 0 in a column of prices.
"""

from dataclasses import dataclass

import numpy as np

from nearkin.outliers.scaling import PiecewiseLinear
from nearkin.table.category import UNSEEN
from nearkin.table.scaling import FARTHEST
from nearkin.table.schema import Schema
from nearkin.utils.validation import Float64Array, Int64Array, finite, require

RARE_SHARE = 0.1  # of the rows, divided among the columns, so that a wide table has no more
# As in Dixon's test, a gap is measured against the span of the next values.
NEXT_VALUES, GAP_RATIO = 10, 3.0
MIN_GAP = 0.1  # of the distinct values' interquartile range


@dataclass(frozen=True)
class Rarity:
    """The log of how many times rarer a cell is than `RARE_SHARE` allows, or 0."""

    sources: Int64Array  # the cells that count
    curves: list[PiecewiseLinear]
    if_missing: Float64Array  # divided by the number of columns, so one gap counts for little
    weights: Float64Array

    def __post_init__(self) -> None:
        shape = (len(self.curves),)
        require(
            self.sources.shape == self.if_missing.shape == self.weights.shape == shape, "rarity"
        )
        require(finite(self.if_missing, self.weights), "rarity")

    @classmethod
    def fit(cls, schema: Schema, cells: np.ndarray, weights: np.ndarray) -> "Rarity":
        """`weights` has one for each cell."""
        used = [j for j, c in enumerate(schema.columns) if weights[schema.own[j]] and not c.empty]
        sources, curves = schema.own[used], []
        limit = RARE_SHARE * len(cells) / max(len(used), 1)
        for j, values in zip(used, cells.T[sources], strict=True):
            distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            distinct = distinct.astype(np.float64)
            if schema.is_category[schema.own[j]]:
                curves.append(_level_curve(distinct, counts, limit))
            elif schema.columns[j].kind == "number" and _has_measurable_gaps(distinct):
                curves.append(_stray_curve(distinct, counts, limit))
            else:
                curves.append(PiecewiseLinear(np.zeros(1), np.zeros(1), 0.0, 0.0))
        gaps = np.isnan(cells).sum(axis=0)[sources]
        return cls(sources, curves, _rarity(gaps, limit) / len(used), weights[sources])

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        """A part for each cell."""
        parts = np.zeros(cells.shape)
        for cell, curve, if_missing, weight in zip(
            self.sources, self.curves, self.if_missing, self.weights, strict=True
        ):
            values = np.ascontiguousarray(cells[:, cell], np.float64)
            parts[:, cell] = weight * np.where(np.isnan(values), if_missing, curve(values))
        return parts


def _rarity(counts: np.ndarray, limit: float) -> np.ndarray:
    """What no row has counts as what one row has, as that row would be left out."""
    return np.log(np.maximum(limit / np.maximum(counts, 1), 1))


def _level_curve(levels: np.ndarray, counts: np.ndarray, limit: float) -> PiecewiseLinear:
    """All levels that are as rare count together, so a new name among many is not rare."""
    ordered = np.r_[0, np.sort(counts)]
    as_rare = ordered.cumsum()[ordered.searchsorted(np.r_[1, counts], "right") - 1]
    return PiecewiseLinear(np.r_[UNSEEN, levels], _rarity(as_rare, limit), 0.0, 0.0)


def _has_measurable_gaps(distinct: np.ndarray) -> bool:
    return len(distinct) > 2 * NEXT_VALUES and np.abs(distinct).max() <= FARTHEST


def _stray_curve(values: np.ndarray, counts: np.ndarray, limit: float) -> PiecewiseLinear:
    """A step at either end, beyond which the values stand apart from the rest."""
    low, high = _fence(values), -_fence(-values[::-1])
    amounts = values
    if values[0] % 1 == 0 and values[0] < 0 <= values[1]:  # a code for a gap, such as -999
        low, amounts = max(low, values[0] / 2), values[1:]
    if amounts[0] > 0:  # a wrong unit leaves a gap on the log scale
        low = max(low, np.exp(_fence(np.log(amounts))))
    beyond = np.array([counts[values < low].sum(), counts[values > high].sum()])
    below, above = _rarity(beyond, limit)
    knots = np.array([np.nextafter(low, -np.inf), low, high, np.nextafter(high, np.inf)])
    return PiecewiseLinear(knots, np.array([below, 0, 0, above]), 0.0, 0.0)


def _fence(values: np.ndarray) -> float:
    """Within the last wide gap among the lowest values, or else as far below them all."""
    lowest, quarter = values[: NEXT_VALUES // 2], len(values) // 4
    spans = values[NEXT_VALUES:][: len(lowest)] - lowest
    fences = lowest - np.maximum(GAP_RATIO * spans, MIN_GAP * (values[-quarter] - values[quarter]))
    return float(fences[np.r_[True, lowest[:-1] < fences[1:]]][-1])
