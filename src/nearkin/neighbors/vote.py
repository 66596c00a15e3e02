"""The weighted vote of the k nearest rows, or of all those within a radius."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.neighbors.prediction import Contributions, Outputs, RawPrediction
from nearkin.neighbors.ranking import Extent, RankedNeighbors, Within
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.neighbors.weighting import WEIGHTINGS, radius_weights, rank_weights
from nearkin.utils.validation import require


@dataclass(frozen=True)
class Vote:
    k: int
    weighting: Any  # a `Weighting`; a model file holds only a name
    q: float = 1.0
    radius: float | None = None  # if given it picks the voters, and k only measures distances

    def __post_init__(self) -> None:
        require(callable(self.weighting) or self.weighting in WEIGHTINGS, "weighting")
        require(self.k >= 1 and 0 < self.q <= 1, "vote")
        require(self.radius is None or self.radius >= 0, "radius")

    @property
    def extent(self) -> Extent:
        return self.k if self.radius is None else Within(self.radius)

    def weights(self, ranked: RankedNeighbors) -> np.ndarray:
        if self.radius is not None:
            return radius_weights(self.weighting, self.q, self.radius, ranked.ranks)
        return rank_weights(self.weighting, self.q, self.k, ranked.ranks)

    def count(
        self, ranked: RankedNeighbors, uniques: UniqueRows | Outputs
    ) -> tuple[np.ndarray, RawPrediction]:
        """The queries' positions, and their raw predictions."""
        raw = RawPrediction.of(ranked, self.weights(ranked), uniques)
        if self.radius is not None:
            raw = raw._replace(mean_distance=_mean_distance(ranked.ranks, self.k, self.radius))
        return ranked.queries, raw

    def contributions(self, ranked: RankedNeighbors) -> Contributions:
        return Contributions.of(ranked, self.weights(ranked))


def _mean_distance(ties: np.ndarray, k: int, radius: float) -> np.ndarray:
    """Of the k nearest rows, with those out of range at the radius. Infinite if all of them are."""
    ties = ties[:, :k]
    taken = np.diff(np.minimum(ties["rows"].cumsum(axis=1), k), prepend=0)
    near, count = (taken * np.where(taken, ties["distance"], 0)).sum(axis=1), taken.sum(axis=1)
    with np.errstate(invalid="ignore"):
        mean = near / count if radius == np.inf else near / k + (1 - count / k) * radius
    return np.where(count, mean, np.inf)
