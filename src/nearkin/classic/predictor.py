"""The classic predictor: one metric, and a vote of the k nearest rows or of those in range."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.neighbors.column_distances import column_distances
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import Contributions, RawPrediction
from nearkin.neighbors.training import Training
from nearkin.neighbors.vote import Vote
from nearkin.search.metrics import ESTIMATOR_METRICS, METRICS, check_metric
from nearkin.table.scaling import Scaling
from nearkin.table.schema import Schema
from nearkin.table.unscaled import Unscaled, deviations
from nearkin.table.whitened import WhitenedScaling
from nearkin.utils.validation import require


def cell_weights(schema: Schema, metric: str, p: float | None) -> np.ndarray:
    """Each cell's weight in a column of weight 1. A column of many cells counts as one column."""
    kind, weights, owners = METRICS[metric], schema.weights, schema.owners
    largest = np.maximum.reduceat(weights, schema.own)
    if kind.all_codes:  # a column's own cell tells whether two values are equal
        weights = np.zeros(schema.width)
        weights[schema.own] = largest > 0
    else:
        # The schema's weights are meant for a sum of squares: keep that length in this norm.
        relative, power = weights / np.where(largest, largest, 1)[owners], kind.exponent(p)
        meant, actual = (schema.per_column(relative**e) ** (1 / e) for e in (2, power))
        weights = weights * (meant / np.where(actual, actual, 1))[owners]
    if kind.averaged:  # the index divides by the number of cells, but the mean is over columns
        weights = weights * (schema.width / (np.count_nonzero(largest) or 1))
    return weights


@dataclass(frozen=True)
class ClassicPredictor:
    """A `Predictor` with one index."""

    scaling: Scaling | Unscaled
    metric: str
    p: float | None
    vote: Vote

    method = "classic"

    def check(self, model: Model) -> None:
        require(self.vote.k <= len(model.training.voters), "number of neighbours")
        require((self.vote.radius is None) == (model.out_of_range is None), "radius")
        require(self.metric in ESTIMATOR_METRICS, "metric")
        if (kind := METRICS[self.metric]).takes_p:
            check_metric(self.metric, self.p, ESTIMATOR_METRICS)
        if isinstance(self.scaling, Unscaled):
            require(self.scaling.metric == self.metric, "metric")
            if self.metric == "precomputed":
                voting = np.sign(model.training.weights)
                require(np.array_equal(self._column_shares(model.schema), voting), "voters")
            self.scaling.check(model.schema, model.training.cells, self.p)
            return
        require(model.schema.columns and not kind.unscaled, "scaling")
        require(kind.whitens or not isinstance(self.scaling, WhitenedScaling), "scaling")
        require(len(self.scaling.weights) == model.schema.width, "columns")
        self.scaling(model.training.extremes())

    def indexes(self, training: Training, options: SearchOptions) -> list[EmbeddedIndex]:
        return [EmbeddedIndex.classic(training, self.scaling, self.metric, self.p, options)]

    def predict_raw(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, left_out: np.ndarray | None = None
    ) -> RawPrediction:
        index, vote = indexes[0], self.vote
        parts = index.map_ranks(
            lambda r: vote.count(r, index.uniques), cells, vote.extent, left_out
        )
        return RawPrediction.assemble(parts, len(cells), index.uniques.n_outputs)

    def predict_rows(
        self, indexes: list[EmbeddedIndex], training: Training, rows: np.ndarray
    ) -> RawPrediction:
        return self._predict_all(indexes, training.cells[rows], training.groups[rows])

    def outputs_without(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        raw = self._predict_all(indexes, cells.repeat(groups.shape[1], axis=0), groups.ravel())
        return raw.outputs.reshape(*groups.shape, -1)

    def _predict_all(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, left_out: np.ndarray
    ) -> RawPrediction:
        """The k nearest rows vote where leaving out leaves none in range."""
        raw = self.predict_raw(indexes, cells, left_out)
        if self.vote.radius is not None and (empty := raw.is_empty).any():
            by_k = replace(self, vote=replace(self.vote, radius=None))
            raw.outputs[empty] = by_k.predict_raw(indexes, cells[empty], left_out[empty]).outputs
        return raw

    def contributions(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray
    ) -> tuple[Contributions, None]:
        parts = indexes[0].map_neighbors(self.vote.contributions, cells, self.vote.extent)
        return Contributions.join(parts), None

    def similar_rows(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return indexes[0].nearest_rows(cells, k)

    def column_distances(self, indexes: list[EmbeddedIndex], cells: np.ndarray) -> np.ndarray:
        return column_distances(indexes[0], cells, self.vote.k)

    def with_derived(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return cells, np.arange(cells.shape[1])

    def importances(self, schema: Schema, training: Training) -> np.ndarray:
        """Each column's weight, as if it had been z-scored."""
        if isinstance(self.scaling, Unscaled):
            return self._column_shares(schema) * deviations(schema, training.voting_cells)
        standard = Scaling.fit(schema, training.voting_cells, "standard")
        units = np.where(self.scaling.column_spreads, self.scaling.column_spreads, np.inf)
        return self._column_shares(schema) * standard.column_spreads / units

    def column_weights(self, schema: Schema) -> np.ndarray:
        """Each input column's weight, as `feature_weights` would give it."""
        return schema.per_column(self._column_shares(schema))

    def _column_shares(self, schema: Schema) -> np.ndarray:
        """Each cell's part of its column's weight."""
        if isinstance(self.scaling, Unscaled):
            weights = self.scaling.weights
            return np.ones(schema.width) if weights is None else weights
        default = schema.per_column(cell_weights(schema, self.metric, self.p))
        return self.scaling.weights / np.where(default, default, 1)[schema.owners]

    def tuned_parameters(self) -> dict[str, Any]:
        vote = self.vote
        q = vote.q if vote.weighting == "geometric" else None
        chosen = {"n_neighbors": vote.k, "weights": vote.weighting, "q": q}
        chosen |= {} if vote.radius is None else {"radius": vote.radius}
        return chosen | {"metric": self.metric, "p": self.p}

    def describe_tuning(self) -> str:
        vote = self.vote
        q = f" (q = {vote.q:g})" if vote.weighting == "geometric" and vote.q else ""
        p = f" (p = {self.p:g})" if self.p else ""
        extent = f"k = {vote.k}" if vote.radius is None else f"Radius {vote.radius:g}"
        return f"{extent}, {vote.weighting} weights{q}, {self.metric} distance{p}."
