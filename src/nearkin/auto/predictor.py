"""The Auto predictor: the calibrated mean of a few views."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nearkin.auto.calibration import Calibration
from nearkin.auto.isolation import isolated
from nearkin.auto.kriging import View
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import Contributions, RawPrediction
from nearkin.neighbors.ranking import RankedNeighbors, Result, map_neighbors, rank_totals
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.validation import Float64Array, finite, require

OVERSHOOT_DISTANCE = 4  # a column's width outside its range counts as this many typical distances
DUPLICATE_GAIN = 10  # kriging gives a row about a tenth of the weight that it would have alone


@dataclass(frozen=True)
class KrigingEnsemble:
    views: list[View]  # a last one of signal 0 is not kriged, and finds isolated classes
    calibration: Calibration
    unit_mass: float  # the mean weight of a row
    duplicate_share: float  # of the prediction that an exact twin of the query should decide
    column_shares: Float64Array

    method = "auto"
    is_calibrated = True

    def check(self, model: Model) -> None:
        width, training, prior = model.schema.width, model.training, self.calibration.prior
        require(model.conformal, "conformal scores")
        require(finite([view.per_distance for view in self.views]), "views")
        require(not training.classes or (prior.min() >= 0 and np.isclose(prior.sum(), 1)), "prior")
        require(self.views and all(len(v.curves.knots) == width for v in self.views), "views")
        require(self.column_shares.shape == (width,) and finite(self.column_shares), "importances")
        require(len(self.calibration.prior) == training.n_outputs, "prior")
        require((self.calibration.bounds is None) == bool(training.classes), "calibration")
        require(0 < self.unit_mass < np.inf and 0 <= self.duplicate_share < 1, "masses")
        require(self.kriged and all(view.signal for view in self.kriged), "views")
        require(self.views[-1].signal or training.classes > 1, "views")

    @property
    def kriged(self) -> list[View]:
        return self.views if self.views[-1].signal else self.views[:-1]

    def tuned_parameters(self) -> dict[str, Any]:
        return {}

    def indexes(self, training: Training, search_options: SearchOptions) -> list[EmbeddedIndex]:
        uniques = UniqueRows.collapse(training, np.arange(training.cells.shape[1]))
        return [
            EmbeddedIndex(training, view.curves, view.metric, None, search_options, uniques)
            for view in self.views
        ]

    def importances(self, schema: Schema, training: Training) -> np.ndarray:
        return self.column_shares

    def predict_raw(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, left_out: np.ndarray | None = None
    ) -> RawPrediction:
        if left_out is not None:
            raise InputError("Only the classic estimators predict their own rows. Pass a table.")
        uniques = indexes[0].uniques
        raws = [
            RawPrediction.assemble(parts, len(cells), uniques.n_outputs)
            for parts in self._map(partial(count, uniques=uniques), indexes, cells)
        ]
        raw = mean_prediction(self.kriged, raws)
        mean_distance = raw.mean_distance + OVERSHOOT_DISTANCE * self.views[
            0
        ].curves.knots.overshoot(cells)
        doubt = 1 - self.duplicate_share * (raw.nearest.min(axis=1, keepdims=True) == 0)
        outputs = self.calibration(raw.outputs, doubt)
        if not self.views[-1].signal:
            apart = isolated(self.views[-1], indexes[-1], cells)
            outputs *= 1 - apart.shares[:, None]
            outputs[np.arange(len(cells)), apart.classes] += apart.shares
        return raw._replace(outputs=outputs, mean_distance=mean_distance)

    def contributions(self, indexes: list[EmbeddedIndex], cells: np.ndarray) -> Contributions:
        """Each site's total over the views, with its mean distance in typical distances."""
        every = Contributions.join(
            [
                part._replace(shares=view.share * part.shares)
                for view, parts in zip(
                    self.kriged, self._map(Contributions.of, indexes, cells), strict=True
                )
                for part in parts
            ]
        )
        uniques = indexes[0].uniques
        if not self.views[-1].signal:
            apart = isolated(self.views[-1], indexes[-1], cells)
            near = np.flatnonzero(apart.shares)
            masses = np.add.reduceat(uniques.members["mass"], uniques.spans["first"])[
                apart.uniques[near]
            ]
            every = Contributions.join(
                [
                    every._replace(shares=every.shares * (1 - apart.shares[every.queries])),
                    Contributions(
                        near, apart.uniques[near], np.zeros(len(near)), apart.shares[near] / masses
                    ),
                ]
            )
        pairs, pair_of = np.unique(
            every.queries * len(uniques) + every.uniques, return_inverse=True
        )
        queries, found = np.divmod(pairs, len(uniques))
        distances = np.zeros(len(pairs))
        for view, index in zip(self.kriged, indexes, strict=False):
            gaps = index.searcher.points[found] - view.curves(cells)[queries]
            distances += np.linalg.norm(gaps, 1 + view.smooth, axis=1) * view.per_distance
        return Contributions(
            queries, found, distances, np.bincount(pair_of, every.shares, len(pairs))
        )

    def _map(
        self,
        visit: Callable[[RankedNeighbors, np.ndarray], Result],
        indexes: list[EmbeddedIndex],
        cells: np.ndarray,
    ) -> list[list[Result]]:
        """For each view, the results of `visit` on blocks of ballots and their rank weights."""

        duplicate_mass = (
            1 + DUPLICATE_GAIN * self.duplicate_share / (1 - self.duplicate_share)
        ) / self.unit_mass

        def map_view(view: View, index: EmbeddedIndex) -> list[Result]:
            n_jobs = index.search_options.n_jobs
            queries = view.curves(cells, n_jobs)

            def weigh(ranked: RankedNeighbors) -> Result:
                is_duplicate = ranked.ranks["distance"][:, :-1] == 0
                masses = rank_totals(ranked) * np.where(
                    is_duplicate, duplicate_mass, 1 / self.unit_mass
                )
                return visit(
                    ranked, view.weights(index.searcher.points, queries, ranked, masses)[0]
                )

            return map_neighbors(
                weigh, index.searcher, index.uniques, queries, view.k, None, n_jobs, pooled=False
            )

        return list(map(map_view, self.kriged, indexes))


def count(
    ranked: RankedNeighbors, weights: np.ndarray, uniques: UniqueRows
) -> tuple[np.ndarray, RawPrediction]:
    """The ballots' query positions and their poll."""
    raw = RawPrediction.of(ranked, weights, uniques)
    if uniques.n_outputs == 1:  # negative weights would make nonsense of a spread
        raw = raw._replace(spread=RawPrediction.of(ranked, np.abs(weights), uniques).spread)
    return ranked.queries, raw


def mean_prediction(views: list[View], raws: list[RawPrediction]) -> RawPrediction:
    """The views' weighted mean, with distances measured in each view's typical distance."""
    mean = RawPrediction(*map(np.zeros_like, raws[0]))
    for view, raw in zip(views, raws, strict=True):
        factors = view.share, view.per_distance, view.share, view.per_distance
        for total, part, factor in zip(mean, raw, factors, strict=True):
            total += factor * part
    return mean
