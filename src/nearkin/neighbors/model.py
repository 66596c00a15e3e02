"""A fitted model: arrays and plain values, and everything that can be asked of them."""

from dataclasses import InitVar, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from nearkin.neighbors.column_distances import batches, shares_of
from nearkin.neighbors.conformal import ConformalScores, check_coverage
from nearkin.neighbors.copies import Copies
from nearkin.neighbors.decision import NOT_IN_TRAINING, Decision, Decisions
from nearkin.neighbors.explain import explanation
from nearkin.neighbors.ids import RowIds
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.out_of_range import OutOfRange, with_label
from nearkin.neighbors.prediction import Contributions, RawPrediction
from nearkin.neighbors.provenance import Provenance
from nearkin.neighbors.training import LEFT_OUT_ROWS, Training
from nearkin.search.radius import Hits
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_result_size
from nearkin.utils.threads import thread_count
from nearkin.utils.validation import check_k, finite, require

if TYPE_CHECKING:
    from nearkin.neighbors.compare import Explainer

HARMLESS_COPIES = 0.1  # this share of the rows lowers a coverage of 90% to 87.5% at worst


class Predictor(Protocol):
    """A method's fitted parameters: how it finds a query's neighbours, and how it weighs them."""

    @property
    def method(self) -> str:
        """Its name on the command line."""

    def check(self, model: "Model") -> None:
        """Raise ValueError if its values are impossible, or do not suit the model's other parts."""

    def indexes(self, training: Training, options: SearchOptions) -> list[EmbeddedIndex]:
        """Build what it searches. All of them number the unique rows alike."""

    def predict_raw(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, left_out: np.ndarray | None = None
    ) -> RawPrediction:
        """`left_out` gives each query a group of training rows that may not vote."""

    def predict_rows(
        self, indexes: list[EmbeddedIndex], training: Training, rows: np.ndarray
    ) -> RawPrediction:
        """Predict training rows, each with no neighbour from its own group."""

    def outputs_without(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        """Without each of a query's line of `groups` in turn, as (queries, groups, outputs)."""

    def contributions(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray
    ) -> tuple[Contributions, np.ndarray | None]:
        """The weights of the rows behind each prediction, and its outputs if they are adjusted."""

    def similar_rows(
        self, indexes: list[EmbeddedIndex], cells: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distances and positions of k or more possible comparables, nearest first."""

    def column_distances(self, indexes: list[EmbeddedIndex], cells: np.ndarray) -> np.ndarray:
        """Each cell's part in a query's mean distance from its neighbours."""

    def with_derived(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells followed by any that it derives from them, and the cell behind each."""

    def importances(self, schema: Schema, training: Training) -> np.ndarray:
        """A weight for each cell of a row, on any scale."""

    def tuned_parameters(self) -> dict[str, Any]:
        """The estimator's parameters that fitting chose, by name."""

    def describe_tuning(self) -> str:
        """Those parameters as a sentence, or "" if it has none."""


P = TypeVar("P", bound=Predictor)


@dataclass
class Model(Generic[P]):
    """Methods that take `cells` want the result of `schema.encode`."""

    schema: Schema
    training: Training
    predictor: P
    decision: Decision | None  # None for a regression
    search_options: SearchOptions
    conformal: ConformalScores | None = None  # if None, they are measured when first needed
    provenance: Provenance = field(default_factory=Provenance)
    # One for each training row. If none are given, they are the rows' positions.
    ids: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    next_id: int = 0  # for the next row that arrives without one
    first_id: int | None = 0  # what the ids count from, if all are by order of arrival
    target_names: list[str] = field(default_factory=list)  # empty if y had one dimension
    out_of_range: OutOfRange | None = None  # None unless the vote is within a radius
    prebuilt: InitVar[list[EmbeddedIndex] | None] = None  # the indexes, if a fit has them already

    def __post_init__(self, prebuilt: list[EmbeddedIndex] | None) -> None:
        self.built_indexes = prebuilt
        if not len(self.ids):
            self.next_id = len(self.training.cells)
            self.ids = np.arange(self.next_id)

    @property
    def row_ids(self) -> RowIds:
        return RowIds(self.ids, self.next_id, self.first_id)

    def with_ids(self, ids: RowIds) -> Self:
        return replace(
            self,
            ids=ids.values,
            prebuilt=self.built_indexes,
            next_id=ids.next_id,
            first_id=ids.first_id,
        )

    def with_provenance(self, **changes: Any) -> Self:
        provenance = replace(self.provenance, **changes)
        return replace(self, provenance=provenance, prebuilt=self.built_indexes)

    def check(self) -> None:
        """Refuse parts that do not fit together, as those of a damaged file may not."""
        training = self.training
        training.check_values()
        self._check_targets()
        if self.out_of_range:
            self.out_of_range.check(training)
        require(self.ids.shape == training.weights.shape and 0 <= self.next_id < 2**62, "ids")
        require(self.first_id is None or self.ids.dtype == np.int64, "ids")
        require(self.schema.columns or self.predictor.method == "classic", "columns")
        self.schema.check_training(training.cells)
        require(training.classes == (len(self.decision.classes) if self.decision else 0), "classes")
        with np.errstate(all="ignore"):
            self._check_ranges()
            self.predictor.check(self)

    def _check_targets(self) -> None:
        targets = self.training.targets
        require(targets.ndim == 1 and targets.dtype == np.float64, "targets")
        require(len(self.target_names) <= 1 and not isinstance(self.decision, Decisions), "targets")

    def require_one_target(self, subject: str) -> None:
        """Refuse what `subject` cannot do for several targets."""

    def _check_ranges(self) -> None:
        """Refuse values that no fit stores, or that would overflow in a prediction."""
        training, schema = self.training, self.schema
        weights, targets = training.weights, training.targets
        squares = weights @ (1 + (2 * np.abs(targets).max()) ** 2 * (weights > 0))
        require(finite(squares, len(weights) / weights.max()), "row weights and targets")
        require(not training.classes or (targets % 1 == 0).all(), "classes")
        thread_count(self.search_options.n_jobs)

        schema.decode(training.extremes())

        if self.conformal:
            self.conformal.check(training)

    def __getstate__(self) -> dict[str, Any]:
        # Search structures are laid out for one CPU, and are quick to build again.
        return {f.name: getattr(self, f.name) for f in fields(self)} | {"built_indexes": None}

    @property
    def indexes(self) -> list[EmbeddedIndex]:
        if self.built_indexes is None:
            self.built_indexes = self.predictor.indexes(self.training, self.search_options)
        return self.built_indexes

    def predict_raw(self, cells: np.ndarray | None) -> RawPrediction:
        """Without cells, the predictions of the training rows when left out."""
        raw = self.raw_vote(cells)
        if self.out_of_range:
            self.out_of_range.fill(raw, self.training, self.decision)
        return raw

    def raw_vote(self, cells: np.ndarray | None) -> RawPrediction:
        """As `predict_raw`, but a query with no row in range is left without outputs."""
        if cells is None:
            return self.predict_left_out()
        check_result_size(len(cells), self.training.n_outputs)
        return self.predictor.predict_raw(self.indexes, cells)

    def predict_left_out(self, rows: np.ndarray | slice = slice(None)) -> RawPrediction:
        """Predict training rows, each without its own group."""
        self.require_other_rows()
        cells = self.training.cells[rows]
        check_result_size(len(cells), self.training.n_outputs)
        return self.predictor.predict_raw(self.indexes, cells, self.training.groups[rows])

    def require_other_rows(self) -> None:
        if not self.training.can_leave_out:
            raise InputError("Leaving out needs other rows, but training had 1 sample or 1 group.")

    def predict(self, cells: np.ndarray | None) -> np.ndarray:
        """Labels or values. Without cells, those of the training rows when left out."""
        raw, training = self.predict_raw(cells), self.training
        if cells is not None or self.decision is None:
            return self.decide(raw)
        own = np.where(training.weights > 0, training.targets, -1).astype(np.int64)
        return self.decide(raw, own)

    def decide(self, raw: RawPrediction, own: np.ndarray = NOT_IN_TRAINING) -> np.ndarray:
        """The labels or values that raw predictions come to. `own` is as for `Decision.choose`."""
        if self.decision is None:
            return raw.outputs[:, 0]
        labels, rule = self.decision.choose(raw.outputs, raw.nearest, own), self.out_of_range
        if rule is None or rule.label is None:
            return labels
        return with_label(labels, raw.is_empty, rule.resolved(self.training, self.decision))

    def interval(self, raw: RawPrediction, coverage: float) -> np.ndarray:
        if self.decision is not None:
            raise InputError("Intervals are for regressions, and this model predicts classes.")
        check_coverage(coverage)
        return self._measured().interval(raw, coverage)

    def novelty(self, raw: RawPrediction) -> np.ndarray:
        return self._measured().novelty(raw)

    def explain(self, cells: np.ndarray) -> pd.DataFrame:
        contributions, outputs = self._contributions(cells)
        uniques = self.indexes[0].uniques
        return explanation(
            self.schema, self.training, self.ids, self.decision, uniques, contributions, outputs
        )

    def _contributions(self, cells: np.ndarray) -> tuple[Contributions, np.ndarray | None]:
        contributions, outputs = self.predictor.contributions(self.indexes, cells)
        if self.out_of_range:
            self.out_of_range.allow(np.bincount(contributions.queries, minlength=len(cells)) == 0)
        return contributions, outputs

    def compare(self, cells: np.ndarray, n_neighbors: int = 5, label: Any = None) -> pd.DataFrame:
        self.require_one_target("`compare`")
        return self._explainer.compare(cells, n_neighbors, label)

    def explain_columns(self, cells: np.ndarray, label: Any = None) -> pd.DataFrame:
        self.require_one_target("`explain_columns`")
        return self._explainer.explain_columns(cells, label)

    def explain_novelty(self, cells: np.ndarray) -> pd.DataFrame:
        self.schema.require_table("Explaining by column")
        shares = np.empty((len(cells), len(self.schema.columns)))
        for batch in batches(len(cells), 50):  # a query has about so many neighbours
            parts = self.predictor.column_distances(self.indexes, cells[batch])
            shares[batch] = shares_of(np.add.reduceat(parts, self.schema.own, axis=1))
        return pd.DataFrame(shares, columns=self.schema.names)

    @cached_property
    def _explainer(self) -> "Explainer":
        from nearkin.neighbors.compare import Explainer  # predicting need not wait for SciPy

        self.schema.require_table("Explaining by column")
        # It gets a model of its own, as a reference cycle would keep a replaced one in memory.
        return Explainer(replace(self, prebuilt=self.indexes))

    def neighbors(self, cells: np.ndarray | None, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The k nearest rows. Without cells, those of each training row but itself."""
        training, index, own = self.training, self.indexes[0], cells is None
        queries = training.cells if cells is None else cells
        k = check_k(k, len(index.uniques.members) - own, "n_neighbors")
        check_result_size(len(queries), k)
        return index.nearest_others(k) if own else index.nearest_rows(queries, k)

    def neighbors_within(self, cells: np.ndarray | None, radius: np.ndarray) -> Hits:
        """Without cells, the rows in range of each training row but itself."""
        if cells is None:
            return self.indexes[0].rows_within(self.training.cells, radius).without_own_rows()
        return self.indexes[0].rows_within(cells, radius)

    def importances(self) -> np.ndarray:
        """Each input column's share of the distance; equal shares if none has any."""
        weights = self.schema.per_column(self.predictor.importances(self.schema, self.training))
        return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))

    def _measured(self, left_out: RawPrediction | None = None) -> ConformalScores:
        """`left_out` is `raw_vote(None)`, if that is at hand."""
        if self.conformal is None:
            copies, model = Copies.of(self.training), self
            distinct = copies.distinct()
            if len(distinct.voters) < (1 - HARMLESS_COPIES) * len(self.training.voters):
                # A new row has no copy among the training rows, so each is left out with its own.
                model = replace(self, training=copies.grouped())
            else:
                distinct = self.training
            rows, importance = distinct.sample(LEFT_OUT_ROWS)
            if left_out is not None and model is self:
                raw = RawPrediction(*(part[rows] for part in left_out))
            else:
                raw = model.predict_left_out(rows)
            if self.out_of_range:  # a query out of range gets no interval, and is wholly novel
                if not (kept := ~raw.is_empty).any():
                    raise InputError(
                        "Intervals and novelty need training rows that have another within the "
                        "radius, and none has. Use a larger radius."
                    )
                raw = RawPrediction(*(part[kept] for part in raw))
                rows, importance = rows[kept], importance[kept]
            self.conformal = ConformalScores.of(raw, distinct, rows, importance)
        return self.conformal
