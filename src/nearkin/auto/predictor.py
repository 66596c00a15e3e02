"""The Auto predictor: the calibrated mean of a few views.

Views see each row's cells, then the calendar parts of its dates, then its trees' coordinates.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nearkin.auto.calendar import Calendar, source_cells, with_calendars
from nearkin.auto.calibration import Calibration
from nearkin.auto.isolation import Isolated, isolated, with_isolated_rows
from nearkin.auto.kriging import MAX_NEIGHBOURS, View
from nearkin.auto.levels import FittedCodes, with_fitted_codes
from nearkin.auto.trees import CrossFittedTrees
from nearkin.neighbors.column_distances import batches, shares_of
from nearkin.neighbors.copies import SharedWeights
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import Contributions, RawPrediction
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.search.geometry import Geometry
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.validation import Float64Array, Int64Array, finite, require, within

SIMILAR_ROWS = 48  # at least so many are offered as comparables
OVERSHOOT_DISTANCE = 4  # a column's width outside its range counts as this many typical distances


@dataclass(frozen=True)
class Blend:
    """How the views are put together."""

    shares: Float64Array  # of each view in the prediction
    distance_shares: Float64Array  # of each view in distances; those that use trees have none
    calibration: Calibration
    duplicate_share: float = 0.0  # of the prediction that a query's duplicates should decide

    def __post_init__(self) -> None:
        for shares in self.shares, self.distance_shares:
            require(
                shares.ndim == 1 and shares.min() >= 0 and np.isclose(shares.sum(), 1), "shares"
            )
        require(self.shares[self.distance_shares > 0].all(), "shares")
        require(0 <= self.duplicate_share < 1, "shares")

    @property
    def used(self) -> list[int]:
        return np.flatnonzero(self.shares).tolist()

    @property
    def measuring(self) -> list[int]:
        return np.flatnonzero(self.distance_shares).tolist()

    def share(self, view: int, has_duplicate: np.ndarray) -> np.ndarray:
        """The view's share for each query. Only views without trees can see a duplicate."""
        change = self.duplicate_share * (self.distance_shares[view] - self.shares[view])
        return self.shares[view] + change * has_duplicate

    def mean(self, raws: dict[int, RawPrediction], forecast: bool = False) -> RawPrediction:
        """The uncalibrated mean of the predictions of the views that it uses."""
        mean = RawPrediction(*map(np.zeros_like, raws[self.used[0]]))
        for view in self.measuring:
            mean.nearest[:] += self.distance_shares[view] * raws[view].nearest
            mean.mean_distance[:] += self.distance_shares[view] * raws[view].mean_distance
        has_duplicate = mean.nearest.min(axis=1) == 0
        for view in self.used:
            share = self.share(view, has_duplicate)
            mean.outputs[:] += share[:, None] * raws[view].outputs
            # Rows that only the trees liken to a query may be far noisier or steadier than it is.
            # But a forecast's other neighbours differ mostly by their time.
            mean.spread[:] += (share if forecast else self.distance_shares[view]) * raws[
                view
            ].spread
        mean.later[:] = forecast
        return mean


@dataclass(frozen=True)
class Forecast:
    """The blend for queries that are later than every training row."""

    time: int  # the position of its cell
    latest: float
    trending: Int64Array  # the cells that move on with time, in which no value is novel
    blend: Blend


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
        require(all(len(view.curves.knots) in widths for view in self._searched), "views")
        require(self.views and all(view.signal for view in self.views), "views")
        require(not self.isolation or training.classes > 1, "views")
        if forecast := self.forecast:
            require(0 <= forecast.time < model.schema.width and finite(forecast.latest), "forecast")
            require(forecast.trending.ndim == 1 and within(forecast.trending, width), "forecast")
        for blend in [self.blend, forecast.blend] if forecast else [self.blend]:
            require(len(blend.shares) == len(blend.distance_shares) == len(self.views), "shares")
            blend.calibration.check(training)

    def tuned_parameters(self) -> dict[str, Any]:
        return {}

    def describe_tuning(self) -> str:
        return ""

    def indexes(self, training: Training, search_options: SearchOptions) -> list[EmbeddedIndex]:
        training, uniques = self._as_searched(training)
        return [view.index(training, uniques, search_options) for view in self._searched]

    def updated_indexes(
        self, training: Training, old: list[EmbeddedIndex], old_uniques: np.ndarray
    ) -> list[EmbeddedIndex]:
        """As `indexes`, but a row keeps its points. It was one of `old_uniques`, or -1 if new."""
        training, uniques = self._as_searched(training)
        sources, options = old_uniques[uniques.examples], old[0].search_options
        new = np.flatnonzero(sources < 0)
        cells, indexes = training.cells[uniques.examples[new]], []
        for view, index in zip(self._searched, old, strict=False):
            points = index.searcher.points.take(sources, axis=0)
            points[new] = view.curves(cells, options.n_jobs)
            indexes.append(view.index(training, uniques, options, points))
        return indexes

    def _as_searched(self, training: Training) -> tuple[Training, UniqueRows]:
        cells = self.as_fitted(training.cells)
        if self.trees:
            cells = np.hstack([cells, self.trees.out_of_fold])
        training = replace(training, cells=cells)
        return training, UniqueRows.collapse(training, np.arange(cells.shape[1]))

    def as_fitted(self, cells: np.ndarray) -> np.ndarray:
        """The cells as the trees see them, and the views before the trees' coordinates."""
        return with_calendars(with_fitted_codes(cells, self.levels), self.calendars)

    def importances(self, schema: Schema, training: Training) -> np.ndarray:
        return self.column_shares

    def predict_raw(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, left_out: np.ndarray | None = None
    ) -> RawPrediction:
        if left_out is not None:
            raise InputError("An Auto model's own rows are predicted by its estimator.")
        parts = [
            (queries, self._predict(indexes, own, blend))
            for queries, own, blend in self._by_blend(indexes, cells)
        ]
        return RawPrediction.assemble(parts, len(cells), indexes[0].uniques.n_outputs)

    def predict_rows(
        self, indexes: list[EmbeddedIndex], training: Training, rows: np.ndarray
    ) -> RawPrediction:
        """Predict training rows, each with no neighbour from its own group."""
        cells = self.as_fitted(training.cells[rows])
        if self.trees:
            cells = np.hstack([cells, self.trees.out_of_fold[rows]])
        return self._predict(indexes, cells, self.blend, training.groups[rows])

    def contributions(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray
    ) -> tuple[Contributions, np.ndarray]:
        """Each unique row's total over the views. Distances are in typical distances."""
        parts, outputs = [], np.empty((len(cells), indexes[0].uniques.n_outputs))
        for queries, own, blend in self._by_blend(indexes, cells):
            for batch in batches(len(own), MAX_NEIGHBOURS):
                part, outputs[queries[batch]] = self._contributions(indexes, own[batch], blend)
                parts.append(part._replace(queries=queries[batch][part.queries]))
        return Contributions.join(parts), outputs

    def similar_rows(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those that are nearest by the blended distance, among the nearest in each view."""
        uniques = indexes[0].uniques
        width = min(max(SIMILAR_ROWS, 2 * k), len(uniques.members))
        distances, rows = np.empty((len(cells), width)), np.empty((len(cells), width), np.int64)
        for queries, own, blend in self._by_blend(indexes, cells):
            nearest = [
                indexes[at].searcher.query(self.views[at].curves(own), min(width, len(uniques)))[1]
                for at in blend.measuring
            ]
            found = np.sort(np.hstack(nearest), axis=1)
            query_of = np.arange(len(own)).repeat(found.shape[1])
            lengths = self._distances(indexes, own, blend, query_of, found.ravel())
            lengths = np.where(np.diff(found, prepend=-1), lengths.reshape(found.shape), np.inf)
            order = np.argsort(lengths, axis=1, kind="stable")[:, : nearest[0].shape[1]]
            places, rows[queries] = uniques.first_rows(np.take_along_axis(found, order, 1), width)
            distances[queries] = np.take_along_axis(
                lengths, np.take_along_axis(order, places, 1), 1
            )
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
    def _searched(self) -> list[View]:
        return [*self.views, self.isolation] if self.isolation else self.views

    def _by_blend(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Blend]]:
        """For each blend that has queries: their positions, and their cells as views see them."""
        cells = self.as_fitted(cells)
        if self.trees:
            cells = np.hstack([cells, self.trees(cells, indexes[0].search_options.n_jobs)])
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
    ) -> RawPrediction:
        asked = cells, self.mean_weight, blend.duplicate_share, left_out
        raws = {at: self.views[at].predict(indexes[at], *asked) for at in blend.used}
        return self._combined(raws, self._isolated(indexes, cells, left_out), cells, blend)

    def _isolated(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, left_out: np.ndarray | None = None
    ) -> Isolated | None:
        return isolated(self.isolation, indexes[-1], cells, left_out) if self.isolation else None

    def _combined(
        self,
        raws: dict[int, RawPrediction],
        apart: Isolated | None,
        cells: np.ndarray,
        blend: Blend,
    ) -> RawPrediction:
        raw = blend.mean(raws, forecast=blend is not self.blend)
        has_duplicate = raw.nearest.min(axis=1, keepdims=True) == 0
        outputs = blend.calibration(raw.outputs, 1 - blend.duplicate_share * has_duplicate)
        if apart:
            outputs *= 1 - apart.shares[:, None]
            outputs[np.arange(len(cells)), apart.classes] += apart.shares
        raw.mean_distance[:] += self._overshoots(cells, blend).max(axis=1)
        return raw._replace(outputs=outputs)

    def _overshoots(self, cells: np.ndarray, blend: Blend) -> np.ndarray:
        """How far each cell lies outside its range, in typical distances."""
        overshoots = np.fmax(self.views[0].curves.knots.overshoots(cells, self.added_range), 0)
        if self.forecast and blend is not self.blend:
            overshoots[:, self.forecast.trending] = 0
        return OVERSHOOT_DISTANCE * overshoots

    def _contributions(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, blend: Blend
    ) -> tuple[Contributions, np.ndarray]:
        trust, uniques = (self.mean_weight, blend.duplicate_share), indexes[0].uniques
        parts, raws = {}, {}
        for at in blend.used:
            parts[at], raws[at] = self.views[at].contributions(indexes[at], cells, *trust)
        has_duplicate = raws[blend.measuring[0]].nearest.min(axis=1) == 0
        every = Contributions.join(
            [
                part._replace(shares=blend.share(at, has_duplicate)[part.queries] * part.shares)
                for at, part in parts.items()
            ]
        )
        if apart := self._isolated(indexes, cells):
            every = with_isolated_rows(every, apart, uniques)

        queries, found, shares = every.totals(len(cells), len(uniques))
        distances = self._distances(indexes, cells, blend, queries, found)
        outputs = self._combined(raws, apart, cells, blend).outputs
        return Contributions(queries, found, distances, shares), outputs

    def _distances(
        self,
        indexes: list[EmbeddedIndex],
        cells: np.ndarray,
        blend: Blend,
        queries: np.ndarray,
        found: np.ndarray,
    ) -> np.ndarray:
        """The blended distances between these queries, which ascend, and these unique rows."""
        starts, distances = queries.searchsorted(np.arange(len(cells) + 1)), np.zeros(len(found))
        for at in blend.measuring:
            view, searcher = self.views[at], indexes[at].searcher
            geometry = Geometry(searcher.points, searcher.metric, None, None)
            lengths = geometry.measure(view.curves(cells), starts, found)
            distances += blend.distance_shares[at] / view.typical_distance * lengths
        return distances
