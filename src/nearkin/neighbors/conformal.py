"""Intervals and novelty by conformal prediction (Vovk, Gammerman and Shafer, 2005).

A query is ranked among training rows that were predicted without themselves.
"""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from nearkin.kernels.learn.ranks import TIE
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.training import Training
from nearkin.utils.errors import InputError
from nearkin.utils.validation import Float64Array, finite, require

BAND_ROWS, MAX_BANDS = 80, 8  # ranges of the prediction, in each of which errors are scaled apart
BAND_QUANTILE = 0.85
USUAL_COVERAGE = 0.9  # of the intervals that are tuned, scored and shown


@dataclass(frozen=True)
class Distribution:
    values: Float64Array  # ascending
    below: Float64Array  # the share of rows before each value, and a final 1

    def __post_init__(self) -> None:
        require(self.values.ndim == 1 and len(self.values) and finite(self.below), "distribution")
        require(self.below.shape == (len(self.values) + 1,), "distribution")

    @classmethod
    def of(cls, values: np.ndarray, importance: np.ndarray) -> "Distribution":
        order = np.argsort(values, kind="stable")
        below = np.r_[0.0, np.cumsum(importance[order])]
        return cls(values[order], below / below[-1])

    def share_below(self, values: np.ndarray) -> np.ndarray:
        return self.below[np.searchsorted(self.values, values / (1 + TIE))]

    def covering(self, share: float) -> float:
        """The value that a new draw stays within with this probability."""
        count = len(self.values)
        at = int(np.searchsorted(self.below[1:], share * (count + 1) / count - TIE))
        return float(self.values[min(at, count - 1)])


@dataclass(frozen=True)
class ConformalScores:
    mean_distance: Distribution
    residuals: Distribution | None  # a regression's errors, in units of (spread + floor) × factor
    floor: float = 0.0
    never_negative: bool = False
    # The factor is interpolated by the prediction, so that cheap and dear rows are covered alike.
    predictions: Float64Array = field(default_factory=lambda: np.zeros(1))
    factors: Float64Array = field(default_factory=lambda: np.ones(1))
    later: "ConformalScores | None" = None  # those for forecasts

    @classmethod
    def of(
        cls,
        raw: RawPrediction,
        training: Training,
        rows: np.ndarray,
        importance: np.ndarray,
        banded: bool = False,
        floor_factor: float = 1.0,
    ) -> "ConformalScores":
        """From held-out predictions for a sample of rows."""
        importance = importance / training.weights[rows]  # shares of rows, whatever they weigh
        mean_distance = Distribution.of(raw.mean_distance, importance)
        if training.classes:
            return cls(mean_distance, None)
        predicted = raw.outputs[:, 0]
        residuals = np.abs(predicted - training.targets[rows])
        # Neighbours that happen to agree must not give an interval of no width.
        floor = max(
            0.5 * floor_factor * np.average(residuals, weights=importance), np.finfo(float).tiny
        )
        scores = residuals / (raw.spread + floor)
        bands = _bands(predicted, scores, min(len(rows) // BAND_ROWS, MAX_BANDS) if banded else 1)
        relative = Distribution.of(scores / np.interp(predicted, *bands), importance)
        never_negative = bool(training.target_range()[0] >= 0)
        return cls(mean_distance, relative, float(floor), never_negative, *bands)

    def check(self, training: Training) -> None:
        require(training.classes or self.residuals, "intervals")
        require(self.predictions.ndim == 1 and finite(self.predictions), "intervals")
        require(
            self.factors.shape == self.predictions.shape and self.factors.min() > 0, "intervals"
        )
        for known in filter(None, [self.mean_distance, self.residuals]):
            for line in known.values, known.below:
                require(finite(line) and (np.diff(line, prepend=0) >= 0).all(), "distribution")
            require(known.below[-1] == 1, "distribution")
        if self.residuals:
            unit = self.factors.max() * (self.floor + np.ptp(training.targets))
            require(self.floor >= 0 and finite(2 * self.residuals.values[-1] * unit), "intervals")
        if self.later:
            self.later.check(training)

    def novelty(self, raw: RawPrediction) -> np.ndarray:
        shares = self.mean_distance.share_below(raw.mean_distance)
        return np.where(raw.later, self.later.novelty(raw), shares) if self.later else shares

    def half_widths(self, raw: RawPrediction, coverage: float) -> np.ndarray:
        assert self.residuals is not None
        factors = np.interp(raw.outputs[:, 0], self.predictions, self.factors)
        widths = self.residuals.covering(coverage) * factors * (raw.spread + self.floor)
        if self.later:
            return np.where(raw.later, self.later.half_widths(raw, coverage), widths)
        return widths

    def interval(self, raw: RawPrediction, coverage: float) -> np.ndarray:
        bounds = raw.outputs + self.half_widths(raw, coverage)[:, None] * [-1, 1]
        return np.maximum(bounds, 0) if self.never_negative else bounds


def check_coverage(coverage: float) -> None:
    if not isinstance(coverage, Real) or not 0 < coverage < 1:
        raise InputError(f"The coverage must be above 0 and below 1, not {coverage!r}.")


def _bands(predicted: np.ndarray, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The middles of `count` ranges of the prediction, and the relative size of scores in each."""
    usual = np.quantile(scores, BAND_QUANTILE)
    if count < 2 or not usual:
        return np.zeros(1), np.ones(1)
    edges = np.quantile(predicted, np.arange(1, count) / count)
    band_of = np.searchsorted(edges, predicted)
    bands = [band_of == band for band in np.unique(band_of)]
    sizes = np.array([np.quantile(scores[band], BAND_QUANTILE) for band in bands])
    middles = np.array([np.median(predicted[band]) for band in bands])
    return middles, np.clip(sizes / usual, 0.05, 20)
