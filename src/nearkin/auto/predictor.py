"""The Auto predictor: the calibrated mean of a few views.

Views see each row's cells, then the calendar parts of its dates, then its trees' coordinates.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nearkin.auto.blend import Blend, Forecast
from nearkin.auto.calendar import Calendar, source_cells, with_calendars
from nearkin.auto.explain import BlendedViews
from nearkin.auto.isolation import Isolated, isolated
from nearkin.auto.kriging import MAX_NEIGHBOURS, View
from nearkin.auto.levels import FittedCodes, with_fitted_codes
from nearkin.auto.linear_view import LinearView
from nearkin.auto.trees import CrossFittedTrees
from nearkin.neighbors.column_distances import batches, shares_of
from nearkin.neighbors.copies import SharedWeights
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import Contributions, RawPrediction
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.validation import Float64Array, finite, require, within

SIMILAR_ROWS = 48  # at least so many are offered as comparables
OVERSHOOT_DISTANCE = 4  # a column's width outside its range counts as this many typical distances


@dataclass(frozen=True)
class KrigingEnsemble:
    views: list[View]
    blend: Blend
    mean_weight: float  # of a training row
    column_shares: Float64Array
    isolation: View | None = None  # finds small, isolated classes
    calendars: list[Calendar] = field(default_factory=list)
    trees: CrossFittedTrees | None = None
    forecast: Forecast | None = None
    copies: SharedWeights | None = None
    levels: list[FittedCodes] = field(default_factory=list)  # where they changed since the fit
    added_rows: int = 0  # how many of the last training rows came after the fit
    added_range: Float64Array | None = None  # (2, cells): their lowest and highest, or NaN

    method = "auto"

    def check(self, model: Model) -> None:
        width, training = model.schema.width, model.training
        require(model.conformal and bool(model.conformal.later) == bool(self.forecast), "intervals")
        require(self.column_shares.shape == (width,) and finite(self.column_shares), "importances")
        require(0 < self.mean_weight < np.inf, "mean weight")
        require(0 <= self.added_rows <= len(training.cells), "added rows")
        fitted_rows = len(training.cells) - self.added_rows
        require(not self.copies or len(self.copies.given) == fitted_rows, "copies")
        for column in self.levels:
            require(model.schema.level_counts[column.cell] == len(column.codes), "levels")
        require(all(0 <= calendar.cell < width for calendar in self.calendars), "calendar")
        width += sum(len(calendar.parts) for calendar in self.calendars)
        require(self.added_range is None or self.added_range.shape == (2, width), "added rows")
        widths = {width}
        if trees := self.trees:
            require(len(trees.out_of_fold) == len(training.cells), "trees")
            require(all(len(fold.binning.knots) == width for fold in trees.folds), "trees")
            widths.add(width + trees.out_of_fold.shape[1])
        require(all(len(view.curves.knots) in widths for view in self.searched_views), "views")
        require(self.views and all(view.signal for view in self.views), "views")
        require(not self.isolation or training.classes > 1, "views")
        if forecast := self.forecast:
            require(0 <= forecast.time < model.schema.width and finite(forecast.latest), "forecast")
            require(forecast.trending.ndim == 1 and within(forecast.trending, width), "forecast")
        for blend in [self.blend, forecast.blend] if forecast else [self.blend]:
            require(len(blend.shares) == len(blend.distance_shares) == len(self.views), "shares")
            require(not any(type(self.views[at]) is LinearView for at in blend.measuring), "shares")
            blend.calibration.check(training)

    def tuned_parameters(self) -> dict[str, Any]:
        return {}

    def describe_tuning(self) -> str:
        return ""

    def indexes(self, training: Training, search_options: SearchOptions) -> list[EmbeddedIndex]:
        training, uniques = self.as_searched(training)
        return [view.index(training, uniques, search_options) for view in self.searched_views]

    def as_searched(self, training: Training) -> tuple[Training, UniqueRows]:
        """The training rows as the views see them, and the unique ones among those."""
        training = replace(training, cells=self._training_cells(training, slice(None)))
        return training, UniqueRows.collapse(training, np.arange(training.cells.shape[1]))

    def as_fitted(self, cells: np.ndarray) -> np.ndarray:
        """The cells as the trees see them, and the views before the trees' coordinates."""
        return with_calendars(with_fitted_codes(cells, self.levels), self.calendars)

    def importances(self, schema: Schema, training: Training) -> np.ndarray:
        return self.column_shares

    def predict_raw(
        self,
        indexes: list[EmbeddedIndex],
        cells: np.ndarray,
        left_out: np.ndarray | None = None,
        measured: bool = True,
    ) -> RawPrediction:
        """Unless `measured`, it serves to decide, but not for intervals or novelty."""
        if left_out is not None:
            raise InputError("An Auto model's own rows are predicted by its estimator.")
        parts = [
            (queries, self._predict(indexes, own, blend, None, measured))
            for queries, own, blend in self._by_blend(indexes, cells)
        ]
        return RawPrediction.assemble(parts, len(cells), indexes[0].uniques.n_outputs)

    def predict_rows(
        self, indexes: list[EmbeddedIndex], training: Training, rows: np.ndarray
    ) -> RawPrediction:
        """Predict training rows, each with no neighbour from its own group."""
        cells = self._training_cells(training, rows)
        return self._predict(indexes, cells, self.blend, training.groups[rows])

    def outputs_without(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        outputs = np.empty((*groups.shape, indexes[0].uniques.n_outputs))
        for queries, own, blend in self._by_blend(indexes, cells):
            for at in range(groups.shape[1]):
                outputs[queries, at] = self._predict(
                    indexes, own, blend, groups[queries, at], measured=False
                ).outputs
        return outputs

    def contributions(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray
    ) -> tuple[Contributions, np.ndarray]:
        parts, outputs = [], np.empty((len(cells), indexes[0].uniques.n_outputs))
        for queries, own, blend in self._by_blend(indexes, cells):
            blended = BlendedViews(self.views, indexes, blend)
            for batch in batches(len(own), MAX_NEIGHBOURS):
                apart = self._isolated(indexes, own[batch])
                part, raws = blended.contributions(own[batch], self.mean_weight, apart)
                outputs[queries[batch]] = self._combined(raws, apart, blend).outputs
                parts.append(part._replace(queries=queries[batch][part.queries]))
        return Contributions.join(parts), outputs

    def similar_rows(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        width = min(max(SIMILAR_ROWS, 2 * k), len(indexes[0].uniques.members))
        distances, rows = np.empty((len(cells), width)), np.empty((len(cells), width), np.int64)
        for queries, own, blend in self._by_blend(indexes, cells):
            blended = BlendedViews(self.views, indexes, blend)
            distances[queries], rows[queries] = blended.nearest_rows(own, width)
        return distances, rows

    def column_distances(self, indexes: list[EmbeddedIndex], cells: np.ndarray) -> np.ndarray:
        sources = self.with_derived(cells[:0])[1]
        parts = np.zeros((len(cells), len(sources)))
        for queries, own, blend in self._by_blend(indexes, cells):
            for at in blend.measuring:
                in_view = self.views[at].column_distances(indexes[at], own)[:, : len(sources)]
                parts[queries] += blend.distance_shares[at] * in_view
            beyond = self._overshoots(own, blend)[:, : len(sources)]
            parts[queries] += beyond.max(axis=1, keepdims=True) * shares_of(beyond)
        by_cell = np.zeros(cells.shape)
        np.add.at(by_cell.T, sources, parts.T)
        return by_cell

    def with_derived(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return with_calendars(cells, self.calendars), source_cells(cells.shape[1], self.calendars)

    @property
    def searched_views(self) -> list[View]:
        """One for each index."""
        return [*self.views, self.isolation] if self.isolation else self.views

    def _training_cells(self, training: Training, rows: np.ndarray | slice) -> np.ndarray:
        cells = self.as_fitted(training.cells[rows])
        return np.hstack([cells, self.trees.out_of_fold[rows]]) if self.trees else cells

    def _by_blend(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Blend]]:
        """For each blend that has queries: their positions, and their cells as views see them."""
        cells = self.as_fitted(cells)
        if self.trees:
            cells = np.concatenate([cells, self.trees(cells, indexes[0].search_options.n_jobs)], 1)
        forecast = self.forecast
        if not forecast or not (later := cells[:, forecast.time] > forecast.latest).any():
            yield np.arange(len(cells)), cells, self.blend
            return
        for which, blend in (~later, self.blend), (later, forecast.blend):
            if which.any():
                yield np.flatnonzero(which), cells[which], blend

    def _predict(
        self,
        indexes: list[EmbeddedIndex],
        cells: np.ndarray,
        blend: Blend,
        left_out: np.ndarray | None = None,
        measured: bool = True,
    ) -> RawPrediction:
        asked = cells, self.mean_weight, blend.duplicate_share, left_out, measured
        views = blend.consulted if measured or blend.duplicate_share else blend.used
        raws = {at: self.views[at].predict(indexes[at], *asked) for at in views}
        raw = self._combined(raws, self._isolated(indexes, cells, left_out), blend)
        if measured:
            raw.mean_distance[:] += self._overshoots(cells, blend).max(axis=1)
        return raw

    def _isolated(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, left_out: np.ndarray | None = None
    ) -> Isolated | None:
        return isolated(self.isolation, indexes[-1], cells, left_out) if self.isolation else None

    def _combined(
        self, raws: dict[int, RawPrediction], apart: Isolated | None, blend: Blend
    ) -> RawPrediction:
        raw = blend.mean(raws, forecast=blend is not self.blend)
        repeated = blend.duplicate_share and blend.duplicate_share * raw.has_duplicate[:, None]
        outputs = blend.calibration(raw.outputs, 1 - repeated)
        if apart:
            outputs *= 1 - apart.shares[:, None]
            outputs[np.arange(len(outputs)), apart.classes] += apart.shares
        return raw._replace(outputs=outputs)

    def _overshoots(self, cells: np.ndarray, blend: Blend) -> np.ndarray:
        """How far each cell lies outside its range, in typical distances."""
        overshoots = np.fmax(self.views[0].curves.knots.overshoots(cells, self.added_range), 0)
        if self.forecast and blend is not self.blend:
            overshoots[:, self.forecast.trending] = 0
        return OVERSHOOT_DISTANCE * overshoots
