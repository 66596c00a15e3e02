"""The adjustment that follows the weighted sum of rows."""

from dataclasses import dataclass, replace

import numpy as np

from nearkin.neighbors.training import Training
from nearkin.utils.validation import Float64Array, finite, require


@dataclass(frozen=True)
class Calibration:
    """Clip the outputs to what training saw, shrink them toward the prior, and sharpen them."""

    prior: Float64Array  # the classes' shares, or the mean
    bounds: Float64Array | None  # a regression's lowest and highest target
    shrink: float
    sharpen: float = 1.0

    def __post_init__(self) -> None:
        require(self.prior.ndim == 1 and finite(self.prior), "prior")
        require(
            self.bounds is None or (self.bounds.shape == (2,) and finite(self.bounds)), "bounds"
        )
        require(0 <= self.shrink <= 1 and 0 < self.sharpen < 10, "calibration")

    def check(self, training: Training) -> None:
        prior, classify = self.prior, bool(training.classes)
        require(len(prior) == training.n_outputs and (self.bounds is None) == classify, "prior")
        require(not classify or (prior.min() >= 0 and np.isclose(prior.sum(), 1)), "prior")

    def toward(self, other: "Calibration", share: float) -> "Calibration":
        return replace(
            self,
            shrink=float(self.shrink + share * (other.shrink - self.shrink)),
            sharpen=float(self.sharpen + share * (other.sharpen - self.sharpen)),
        )

    def clipped(self, outputs: np.ndarray) -> np.ndarray:
        if self.bounds is not None:
            return np.minimum(np.maximum(outputs, self.bounds[0]), self.bounds[1])
        return _normalised(np.maximum(outputs, 0))

    def __call__(self, outputs: np.ndarray, shrink_share: np.ndarray | float = 1.0) -> np.ndarray:
        """`shrink_share` is the part of the shrinking that applies to each query."""
        outputs = self.clipped(outputs)
        outputs += shrink_share * self.shrink * (self.prior - outputs)
        return outputs if self.bounds is not None else _normalised(outputs**self.sharpen)


def _normalised(shares: np.ndarray) -> np.ndarray:
    return shares / shares.sum(axis=1, keepdims=True)
