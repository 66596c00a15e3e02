"""What training rows look like when left out, to measure a query's novelty and interval by."""

from dataclasses import dataclass

import numpy as np

from nearkin.kernels.learn.ranks import TIE
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.training import Training
from nearkin.utils.validation import Float64Array, finite, require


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
    residuals: Distribution | None  # a regression's errors, in units of spread + floor
    floor: float = 0.0
    never_negative: bool = False

    @classmethod
    def of(
        cls,
        raw: RawPrediction,
        training: Training,
        rows: np.ndarray,
        importance: np.ndarray,
        floor_factor: float = 1.0,
    ) -> "ConformalScores":
        """From a poll of a sample of rows, each left out."""
        importance = importance / training.weights[rows]  # shares of rows, whatever they weigh
        mean_distance = Distribution.of(raw.mean_distance, importance)
        if training.classes:
            return cls(mean_distance, None)
        residuals = np.abs(raw.outputs[:, 0] - training.targets[rows])
        # Neighbours that happen to agree must not give an interval of no width.
        floor = max(
            0.5 * floor_factor * np.average(residuals, weights=importance), np.finfo(float).tiny
        )
        relative = Distribution.of(residuals / (raw.spread + floor), importance)
        return cls(mean_distance, relative, float(floor), bool(training.target_range()[0] >= 0))

    def novelty(self, raw: RawPrediction) -> np.ndarray:
        return self.mean_distance.share_below(raw.mean_distance)

    def half_widths(self, spreads: np.ndarray, coverage: float) -> np.ndarray:
        assert self.residuals is not None
        return self.residuals.covering(coverage) * (spreads + self.floor)

    def interval(self, raw: RawPrediction, coverage: float) -> np.ndarray:
        bounds = raw.outputs + self.half_widths(raw.spread, coverage)[:, None] * [-1, 1]
        return np.maximum(bounds, 0) if self.never_negative else bounds
