"""What training rows look like when left out, to measure a query's novelty and interval by."""

from dataclasses import dataclass

import numpy as np

from nearkin.kernels.ballots import TIE
from nearkin.model.poll import Poll
from nearkin.model.training import Training
from nearkin.storage.records import Floats, finite, require


@dataclass(frozen=True)
class Distribution:
    values: Floats  # ascending
    below: Floats  # the share of rows before each value, and a final 1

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
class Yardstick:
    reach: Distribution
    misses: Distribution | None  # a regression's errors, in units of spread + floor
    floor: float = 0.0
    never_negative: bool = False

    @classmethod
    def of(
        cls,
        poll: Poll,
        training: Training,
        rows: np.ndarray,
        importance: np.ndarray,
        floor_factor: float = 1.0,
    ) -> "Yardstick":
        """From a poll of a sample of rows, each left out."""
        importance = importance / training.weights[rows]  # shares of rows, whatever they weigh
        reach = Distribution.of(poll.reach, importance)
        if training.classes:
            return cls(reach, None)
        misses = np.abs(poll.outputs[:, 0] - training.targets[rows])
        # Neighbours that happen to agree must not give an interval of no width.
        floor = max(
            0.5 * floor_factor * np.average(misses, weights=importance), np.finfo(float).tiny
        )
        relative = Distribution.of(misses / (poll.spread + floor), importance)
        return cls(reach, relative, float(floor), bool(training.target_range()[0] >= 0))

    def novelty(self, poll: Poll) -> np.ndarray:
        return self.reach.share_below(poll.reach)

    def half_widths(self, spreads: np.ndarray, coverage: float) -> np.ndarray:
        assert self.misses is not None
        return self.misses.covering(coverage) * (spreads + self.floor)

    def interval(self, poll: Poll, coverage: float) -> np.ndarray:
        bounds = poll.outputs + self.half_widths(poll.spread, coverage)[:, None] * [-1, 1]
        return np.maximum(bounds, 0) if self.never_negative else bounds
