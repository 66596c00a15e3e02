"""The adjustment that follows the weighted sum of rows."""

from dataclasses import dataclass

import numpy as np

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

    def clipped(self, outputs: np.ndarray) -> np.ndarray:
        if self.bounds is not None:
            return np.clip(outputs, *self.bounds)
        return _normalised(np.maximum(outputs, 0))

    def __call__(self, outputs: np.ndarray, doubt: np.ndarray | float = 1.0) -> np.ndarray:
        """`doubt` is the part of the shrinking that applies to each query."""
        outputs = self.clipped(outputs)
        outputs += doubt * self.shrink * (self.prior - outputs)
        return outputs if self.bounds is not None else _normalised(outputs**self.sharpen)


def _normalised(shares: np.ndarray) -> np.ndarray:
    return shares / shares.sum(axis=1, keepdims=True)
