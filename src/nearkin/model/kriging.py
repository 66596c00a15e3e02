"""One view of an Auto model: a metric, and the kriging of the nearest sites under it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.kernels.kriging import Scratch, krige
from nearkin.model.ballots import Ballots
from nearkin.schema.curves import Curves
from nearkin.storage.records import require

MOST_NEIGHBOURS = 256


@dataclass(frozen=True)
class View:
    curves: Curves
    smooth: bool  # Euclidean with a smooth curve, or Manhattan with a rough one
    k: int
    signal: float  # the variance of the target's curve, relative to its noise
    typical_distance: float
    share: float = 1.0  # of the prediction

    def __post_init__(self) -> None:
        require(1 <= self.k <= MOST_NEIGHBOURS, "number of neighbours")
        require(
            0 <= self.signal < 1e9 and 0 < self.typical_distance < 1e30 and 0 < self.share <= 1,
            "view",
        )

    @property
    def metric(self) -> str:
        return metric_of(self.smooth)

    @property
    def per_distance(self) -> float:
        """Turns the view's distances into its part of the blend's."""
        return self.share / self.typical_distance

    def weights(
        self,
        points: np.ndarray,
        queries: np.ndarray,
        ballots: Ballots,
        masses: np.ndarray,
        signals: Sequence[float] | None = None,
    ) -> np.ndarray:
        """Rank weights for `tally`, as (signals, queries, k); by default for the view's signal.

        `masses` say how far to trust each neighbour, in rows of mean weight.
        """
        ranks = ballots.ranks[:, : self.k]
        choices = np.array([self.signal] if signals is None else signals, np.float64)
        # Halfway between one scale for the whole table, and one for each neighbourhood.
        scales = np.sqrt(
            (mean_distance(ballots) + 1e-3 * self.typical_distance) * self.typical_distance
        )
        weights = np.empty((len(choices), *ranks.shape))
        scratch = Scratch.of(self.k, points.shape[1])
        own = queries[ballots.queries]
        krige(
            points,
            own,
            nearest_sites(ballots),
            masses,
            scales,
            self.k,
            self.smooth,
            choices,
            scratch,
            weights,
        )
        return weights / np.where(ranks["rows"] > 0, ranks["mass"], np.inf)


def metric_of(smooth: bool) -> str:
    return "euclidean" if smooth else "manhattan"


def nearest_sites(ballots: Ballots) -> np.ndarray:
    """The site at each rank. A rank that none fills has some site, and no mass."""
    return np.take_along_axis(ballots.found, ballots.ranks["first_found"][:, :-1], axis=1)


def site_masses(ballots: Ballots) -> np.ndarray:
    ranks = ballots.ranks[:, :-1]
    return ranks["mass"] * ranks["rows"]


def mean_distance(ballots: Ballots) -> np.ndarray:
    ranks = ballots.ranks[:, :-1]
    return np.mean(ranks["distance"], axis=1, where=ranks["rows"] > 0)
