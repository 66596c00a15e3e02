"""The leave-one-out scores behind a classic model."""

from dataclasses import dataclass

import numpy as np

from nearkin.utils.validation import Float64Array, Int64Array, require


@dataclass(frozen=True)
class Tuning:
    """The score of the chosen candidate, and a line for every candidate."""

    score: float
    metric: np.ndarray
    weights: np.ndarray
    q: Float64Array  # NaN unless the weights are geometric
    n_neighbors: Int64Array
    scores: Float64Array
    radius: Float64Array | None = None

    def __post_init__(self) -> None:
        lines = self.metric, self.weights, self.q, self.n_neighbors
        require(self.radius is None or self.radius.shape == self.scores.shape, "radii")
        require(all(line.shape == (len(self.scores),) for line in lines), "leave-one-out results")
