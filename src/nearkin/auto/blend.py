"""How an Auto model puts its views together, for usual queries and for forecasts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearkin.auto.calibration import Calibration
from nearkin.neighbors.prediction import RawPrediction
from nearkin.utils.validation import Float64Array, Int64Array, require


@dataclass(frozen=True)
class Blend:
    shares: Float64Array  # of each view in the prediction
    distance_shares: Float64Array  # of each view in distances; those that use trees have none
    calibration: Calibration
    duplicate_share: float = 0.0  # of the prediction that a query's duplicates should decide

    def __post_init__(self) -> None:
        for shares in self.shares, self.distance_shares:
            require(
                shares.ndim == 1 and shares.min() >= 0 and np.isclose(shares.sum(), 1), "shares"
            )
        require(0 <= self.duplicate_share < 1, "shares")

    @cached_property
    def used(self) -> list[int]:
        return np.flatnonzero(self.shares).tolist()

    @cached_property
    def measuring(self) -> list[int]:
        return np.flatnonzero(self.distance_shares).tolist()

    @cached_property
    def consulted(self) -> list[int]:
        """The views with a share in the prediction or in distances."""
        return sorted({*self.used, *self.measuring})

    def share(self, view: int, has_duplicate: np.ndarray | np.bool_) -> np.ndarray:
        """The view's share for each query. Only views without trees can see a duplicate."""
        change = self.duplicate_share * (self.distance_shares[view] - self.shares[view])
        return self.shares[view] + change * has_duplicate

    def mean(self, raws: dict[int, RawPrediction], forecast: bool = False) -> RawPrediction:
        """The uncalibrated mean of the views' predictions.

        Distances and spreads are whole only if every consulted view is among them.
        """
        count, n_outputs = raws[self.used[0]].outputs.shape
        outputs, nearest = np.zeros((2, count, n_outputs))
        spread, distance = np.zeros((2, count))
        mean = RawPrediction(outputs, nearest, spread, distance, np.full(count, forecast))
        for view in self.measuring:
            if view in raws:
                nearest += self.distance_shares[view] * raws[view].nearest
                distance += self.distance_shares[view] * raws[view].mean_distance
        # Rows that only the trees liken to a query may be far noisier or steadier than it is.
        # But a forecast's other neighbours differ mostly by their time.
        spread_shares = self.shares if forecast else self.distance_shares
        for view in self.consulted:
            if view in raws:
                outputs += self.shares[view] * raws[view].outputs
                if spread_shares[view]:
                    spread += spread_shares[view] * raws[view].spread
        if self.duplicate_share and not nearest.all():
            repeated = mean.has_duplicate
            outputs[repeated] = sum(
                self.share(view, np.True_) * raws[view].outputs[repeated] for view in self.consulted
            )
        return mean


@dataclass(frozen=True)
class Forecast:
    """The blend for queries that are later than every training row."""

    time: int  # the position of its cell
    latest: float
    trending: Int64Array  # the cells that move on with time, in which no value is novel
    blend: Blend
