"""The weighted vote of the k nearest rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.neighbors.prediction import Contributions, RawPrediction
from nearkin.neighbors.ranking import RankedNeighbors
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.neighbors.weighting import WEIGHTINGS, rank_weights
from nearkin.utils.validation import require


@dataclass(frozen=True)
class Vote:
    k: int
    weighting: Any  # a `Weighting`; a model file holds only a name
    q: float = 1.0

    def __post_init__(self) -> None:
        require(callable(self.weighting) or self.weighting in WEIGHTINGS, "weighting")
        require(self.k >= 1 and 0 < self.q <= 1, "vote")

    def weights(self, ranked: RankedNeighbors) -> np.ndarray:
        return rank_weights(self.weighting, self.q, self.k, ranked.ranks)

    def count(
        self, ranked: RankedNeighbors, uniques: UniqueRows
    ) -> tuple[np.ndarray, RawPrediction]:
        """The queries' positions, and their raw predictions."""
        return ranked.queries, RawPrediction.of(ranked, self.weights(ranked), uniques)

    def contributions(self, ranked: RankedNeighbors) -> Contributions:
        return Contributions.of(ranked, self.weights(ranked))
