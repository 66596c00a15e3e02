"""One view of an Auto model: a metric, and the kriging of the nearest sites under it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.auto.curves import Curves
from nearkin.kernels.learn.kriging import KrigingScratch, krige
from nearkin.neighbors.ranking import RankedNeighbors, nearest_uniques
from nearkin.utils.validation import require

MAX_NEIGHBOURS = 256


@dataclass(frozen=True)
class View:
    curves: Curves
    smooth: bool  # Euclidean with a smooth curve, or Manhattan with a rough one
    k: int
    signal: float  # the variance of the target's curve, relative to its noise
    typical_distance: float
    share: float = 1.0  # of the prediction

    def __post_init__(self) -> None:
        require(1 <= self.k <= MAX_NEIGHBOURS, "number of neighbours")
        require(
            0 <= self.signal < 1e9 and 0 < self.typical_distance < 1e30 and 0 < self.share <= 1,
            "view",
        )

    @property
    def metric(self) -> str:
        return "euclidean" if self.smooth else "manhattan"

    @property
    def per_distance(self) -> float:
        """Turns the view's distances into its part of the blend's."""
        return self.share / self.typical_distance

    def weights(
        self,
        points: np.ndarray,
        queries: np.ndarray,
        ranked: RankedNeighbors,
        masses: np.ndarray,
        signals: Sequence[float] | None = None,
    ) -> np.ndarray:
        """Rank weights for `tally`, as (signals, queries, k); by default for the view's signal.

        `masses` say how far to trust each neighbour, in rows of mean weight.
        """
        ranks = ranked.ranks[:, : self.k]
        choices = np.array([self.signal] if signals is None else signals, np.float64)
        # Halfway between one scale for the whole table, and one for each neighbourhood.
        scales = np.sqrt(
            (mean_rank_distance(ranked) + 1e-3 * self.typical_distance) * self.typical_distance
        )
        weights = np.empty((len(choices), *ranks.shape))
        scratch = KrigingScratch.of(self.k, points.shape[1])
        own = queries[ranked.queries]
        krige(
            points,
            own,
            nearest_uniques(ranked),
            masses,
            scales,
            self.k,
            self.smooth,
            choices,
            scratch,
            weights,
        )
        return weights / np.where(ranks["rows"] > 0, ranks["mass"], np.inf)


def mean_rank_distance(ranked: RankedNeighbors) -> np.ndarray:
    ranks = ranked.ranks[:, :-1]
    return np.mean(ranks["distance"], axis=1, where=ranks["rows"] > 0)
