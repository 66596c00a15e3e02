"""The classic predictor: one metric, and a vote of the k nearest rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import Contributions, RawPrediction
from nearkin.neighbors.training import Training
from nearkin.neighbors.vote import Vote
from nearkin.search.metrics import ESTIMATOR_METRICS, METRICS, check_metric
from nearkin.table.scaling import Scaling
from nearkin.table.schema import Schema
from nearkin.utils.validation import require


@dataclass(frozen=True)
class ClassicPredictor:
    """A `Predictor` with one index."""

    scaling: Scaling
    metric: str
    p: float | None
    vote: Vote

    method = "classic"
    is_calibrated = False

    def check(self, model: Model) -> None:
        require(len(self.scaling.weights) == model.schema.width, "columns")
        require(self.vote.k <= len(model.training.voters), "number of neighbours")
        require(self.metric in ESTIMATOR_METRICS, "metric")
        if METRICS[self.metric].takes_p:
            check_metric(self.metric, self.p, ESTIMATOR_METRICS)
        self.scaling(model.training.extremes())

    def indexes(self, training: Training, options: SearchOptions) -> list[EmbeddedIndex]:
        return [EmbeddedIndex.classic(training, self.scaling, self.metric, self.p, options)]

    def predict_raw(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, left_out: np.ndarray | None = None
    ) -> RawPrediction:
        index, vote = indexes[0], self.vote
        parts = index.map_ranks(lambda r: vote.count(r, index.uniques), cells, vote.k, left_out)
        return RawPrediction.assemble(parts, len(cells), index.uniques.n_outputs)

    def contributions(self, indexes: list[EmbeddedIndex], cells: np.ndarray) -> Contributions:
        vote = self.vote
        return Contributions.join(indexes[0].map_neighbors(vote.contributions, cells, vote.k))

    def importances(self, schema: Schema, training: Training) -> np.ndarray:
        """Each column's weight, as if it had been z-scored."""
        standard = Scaling.fit(schema, training.voting_cells, "standard")
        units = np.where(self.scaling.column_spreads, self.scaling.column_spreads, np.inf)
        return self.scaling.weights * standard.column_spreads / units

    def tuned_parameters(self) -> dict[str, Any]:
        vote = self.vote
        q = vote.q if vote.weighting == "geometric" else None
        chosen = {"n_neighbors": vote.k, "weights": vote.weighting, "q": q}
        return chosen | {"metric": self.metric, "p": self.p}
