"""What the classic and the Auto estimators share, once they hold a model."""

import copy
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import Tags

from nearkin.classic.tuning import Tuning
from nearkin.neighbors.decision import Decisions
from nearkin.neighbors.ids import RowIds, rows_of
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.problem import Problem, Task
from nearkin.neighbors.target_table import TargetTable, is_table
from nearkin.neighbors.updates import Addition, Removal, stored_problem
from nearkin.persistence.models import SavedModel
from nearkin.search.metrics import METRICS, equivalent_metric, metric_name
from nearkin.table.adapter import TableAdapter, is_sparse
from nearkin.table.schema import Schema
from nearkin.table.unusable import MIN_ROWS, UnusableColumns
from nearkin.utils.atomic import StrPath
from nearkin.utils.errors import InputError, warn
from nearkin.utils.locks import write_lock
from nearkin.utils.typing import ColumnLike, ColumnSelection, TableLike, TargetLike


class TableEstimator(BaseEstimator):
    """An estimator that takes whole tables: text, dates and missing cells included."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _note_columns(self, schema: Schema) -> None:
        self.n_features_in_, self.column_kinds_ = schema.n_features, schema.kinds
        if schema.id_column is not None and schema.columns:
            self.column_kinds_ = {**schema.kinds, schema.id_column: "ignored"}
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _check_names(self, X: TableLike, schema: Schema) -> None:
        """Warn as scikit-learn does if only one of X and the schema has column names."""
        if schema.named and hasattr(X, "columns"):
            return
        is_array = isinstance(X, np.ndarray | list | tuple) or is_sparse(X)
        names = None if is_array or not schema.columns else TableAdapter(X).names
        if schema.named == (names is not None):
            return
        # A frame's integer labels are not feature names.
        if all(name.removeprefix("-").isdecimal() for name in names or schema.names):
            return
        own = type(self).__name__
        message = (
            f"X does not have valid feature names, but {own} was fitted with feature names"
            if schema.named
            else f"X has feature names, but {own} was fitted without feature names"
        )
        warn(message)

    def _fitted(self, attribute: str) -> Any:
        try:
            return vars(self)[attribute]
        except KeyError:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit first."
            ) from None


class ModelEstimator(TableEstimator):
    """Another thread may replace the model at any time, so each method reads it only once."""

    categorical: ColumnSelection | None
    text: ColumnSelection | None
    id_column: str | int | None
    model_: Model
    classes_: np.ndarray | list[np.ndarray]
    _tuning: Tuning | None

    def save(self, path: StrPath) -> None:
        """Write a model file for `nearkin.load`. It holds every training row.

        Parameters
        ----------
        path : str or path
            Where to write. An existing file is replaced only once the new one is complete.
        """
        now = copy.copy(self)
        ours = (kind for kind in type(now).__mro__ if kind.__module__.startswith("nearkin."))
        SavedModel(now._model, now.get_params(), now._tuning, next(ours).__name__).write(path)

    @property
    def ids_(self) -> np.ndarray:
        """Each training row's id, as a read-only array of shape (n_samples,)."""
        ids = self._model.ids.view()
        ids.flags.writeable = False
        return ids

    @property
    def _model(self) -> Model:
        return self._fitted("model_")

    def _set_model(self, model: Model, tuning: Tuning | None = None) -> Self:
        """Replace every fitted attribute in one step."""
        with write_lock(self):
            fitted = copy.copy(self)
            fitted.model_, fitted._tuning = model, tuning
            fitted._note_columns(model.schema)
            if decision := model.decision:
                fitted.classes_ = (
                    decision.labels if isinstance(decision, Decisions) else decision.classes
                )
            self.__dict__ = fitted.__dict__
        return self

    def _cells(self, model: Model, X: TableLike) -> np.ndarray:
        self._check_names(X, model.schema)
        cells = model.schema.encode(X, type(self).__name__)
        if len(cells) >= MIN_ROWS:
            unusable = UnusableColumns(model.schema, model.training.cells)
            unusable.add(cells)
            for message in unusable.messages():
                warn(message)
        return cells

    def _cells_or_none(self, model: Model, X: TableLike | None) -> np.ndarray | None:
        return None if X is None else self._cells(model, X)


class SupervisedEstimator(ModelEstimator):
    def explain(self, X: TableLike) -> pd.DataFrame:
        """List the training rows behind each prediction, heaviest first.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The rows to explain.

        Returns
        -------
        DataFrame
            A line for each query and training row. The columns are `query`, `row` (the position
            in the training data), `id`, `distance`, `weight` and `target`, then that row's values.
            Several targets have a column `target_NAME` each.
        """
        model = self._model
        return model.explain(self._cells(model, X))

    def compare(self, X: TableLike, n_neighbors: int = 5, label: Hashable = None) -> pd.DataFrame:
        """Set each query beside a few like training rows, each adjusted column by column.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The rows to explain.
        n_neighbors : int, default=5
            The number of comparables for each query, if there are so many training rows.
        label : a class, default=None
            For a classifier, the class whose probability is explained. None is each query's
            predicted class.

        Returns
        -------
        grid : DataFrame of shape (n_queries * n_neighbors, 9 + n_features)
            A line for each query and comparable, heaviest first. `query`, `row`, `id`, `distance`
            and `target` are as in `explain`, but a classifier's `target` is 1 for the explained
            class and else 0. A query's values of `weight` are positive and sum to 1. `adjust_NAME`
            is what the query's difference from the row in that column is worth, and `adjusted` is
            the target plus the adjustments. The weighted mean of `adjusted`, plus `remainder`,
            is `prediction`.
        """
        model = self._model
        return model.compare(self._cells(model, X), n_neighbors, label)

    def explain_columns(self, X: TableLike, label: Hashable = None) -> pd.DataFrame:
        """Split each prediction into a typical row's, and what each column adds to that.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The rows to explain.
        label : a class, default=None
            For a classifier, the class whose probability is explained. None is each query's
            predicted class.

        Returns
        -------
        parts : DataFrame of shape (n_queries, 1 + n_features)
            `base`, then a column for each input column. A line sums to the prediction. An input
            column that is itself named `base` becomes `base_`.
        """
        model = self._model
        return model.explain_columns(self._cells(model, X), label)

    def explain_novelty(self, X: TableLike) -> pd.DataFrame:
        """Name the columns in which each query is unlike its neighbours.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The queries.

        Returns
        -------
        shares : DataFrame of shape (n_queries, n_features)
            Each column's share of the distance that `novelty` ranks. A line sums to 1, or is all
            0 if the query equals all of its neighbours.
        """
        model = self._model
        return model.explain_novelty(self._cells(model, X))

    def novelty(self, X: TableLike | None) -> np.ndarray:
        """Measure how unlike the training rows each query is.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            The queries. None is the training rows, each left out with its group.

        Returns
        -------
        ndarray of shape (n_queries,)
            The share of training rows whose neighbours are closer than the query's own.
        """
        model = self._model
        return model.novelty(self._predict_distances(model, X))

    def remove(self, ids: Hashable | Iterable[Hashable]) -> Self:
        """Delete training rows, with their ids and any level, text or class that only they had.

        Other rows keep their ids, and their positions close up. What was learned from the rows,
        such as scales, knots and split points, stays until the next `fit`.

        Parameters
        ----------
        ids : an id, or array-like of ids
            Values from `ids_`. If any is unknown, nothing is deleted.

        Returns
        -------
        self : object
            The estimator without those rows.
        """
        with write_lock(self):
            model = self._model
            if not len(rows := rows_of(model.ids, ids)):
                return self
            return self._set_model(self._without_rows(model, Removal.of(model, self._task(), rows)))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the distance, as an array of shape (n_features,)."""
        return self._model.importances()

    def _task(self) -> Task:
        raise NotImplementedError

    def _fit_schema(self, X: TableLike) -> tuple[Schema, np.ndarray]:
        return Schema.fit(X, self.categorical, self.text, self.id_column)

    def _target(self, y: TargetLike, fitted: Model | None = None) -> ColumnLike | TargetTable:
        """y as `Problem.validate` takes it. It must have the targets of a `fitted` model."""
        return flat_target(y)

    def _validate(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        classes: ColumnLike | None = None,
    ) -> Problem:
        schema, cells = self._fit_schema(X)
        return Problem.validate(
            self._task(), schema, cells, self._target(y), sample_weight, groups, classes
        )

    def _fit(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: ColumnLike | None,
        groups: ColumnLike | None = None,
        classes: ColumnLike | None = None,
    ) -> Self:
        problem = self._validate(X, y, sample_weight, groups, classes)
        ids = RowIds.of(X, problem.schema, len(problem.training.cells))
        model, tuning = self._learn(problem)
        return self._set_model(model.with_ids(ids), tuning)

    def _partial_fit(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: ColumnLike | None,
        classes: ColumnLike | None = None,
    ) -> Self:
        with write_lock(self):
            if "model_" not in vars(self):
                return self._fit(X, y, sample_weight, None, classes)
            model = self._model
            self._check_names(X, model.schema)
            schema, cells = model.schema.extend(X, type(self).__name__)
            batch = schema, cells, self._target(y, model), sample_weight, classes
            if not len(cells):
                return self
            ids = model.row_ids.extended(X, schema, len(cells))
            addition = Addition.of(model, self._task(), *batch, ids)
            return self._set_model(self._with_rows(model, addition))

    def _refit(self) -> Self:
        """Learn everything anew from the rows that the model holds."""
        old = self._model
        model, tuning = self._learn(stored_problem(old, self._task(), self._given_weights(old)))
        model.provenance = old.provenance
        return self._set_model(model.with_ids(old.row_ids), tuning)

    def _given_weights(self, model: Model) -> np.ndarray:
        return model.training.weights

    def _learn(self, problem: Problem) -> tuple[Model, Tuning | None]:
        raise NotImplementedError

    def _with_rows(self, model: Model, addition: Addition) -> Model:
        raise NotImplementedError

    def _without_rows(self, model: Model, removal: Removal) -> Model:
        raise NotImplementedError

    def _predict_raw(self, model: Model, X: TableLike | None) -> RawPrediction:
        return model.predict_raw(self._cells_or_none(model, X))

    def _predict_distances(self, model: Model, X: TableLike | None) -> RawPrediction:
        """A prediction of which only the distances are wanted."""
        return model.raw_vote(self._cells_or_none(model, X))

    def _probabilities(self, model: Model, X: TableLike | None) -> np.ndarray | list[np.ndarray]:
        return self._predict_raw(model, X).outputs

    def _intervals(self, model: Model, X: TableLike | None, coverage: float) -> np.ndarray:
        return model.interval(self._predict_raw(model, X), coverage)

    def _predict(self, X: TableLike | None) -> np.ndarray:
        model = self._model
        return model.predict(self._cells_or_none(model, X))


def with_metric_tags(tags: Tags, parameters: Mapping[str, Any]) -> Tags:
    """The tags, with the input that a classic estimator takes under these parameters."""
    metric, learns = parameters["metric"], isinstance(parameters["feature_weights"], str)
    p = float(parameters["p"]) if isinstance(parameters["p"], Real) else 2.0
    names = [metric] if isinstance(metric, str) or not np.iterable(metric) else list(metric)
    kinds = [METRICS[name] for name in map(metric_name, names) if name in METRICS]
    precomputed = any(kind.name == "precomputed" for kind in kinds)
    tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
    takes_sparse = all(equivalent_metric(kind, p).takes_sparse for kind in kinds)
    tags.input_tags.sparse = takes_sparse and not learns
    tags.input_tags.allow_nan = not precomputed
    return tags


def flat_target(y: ColumnLike | None) -> ColumnLike:
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    if is_table(y) and (count := len(TargetTable.of(y).names)) > 1:
        raise InputError(
            f"y should be a 1d array, with one value a row, but has {count} columns. Fit a "
            "KNNClassifier or KNNRegressor to several targets, or else pass one at a time."
        )
    if not isinstance(y, pd.Series) and (array := np.asarray(y)).shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected."
        warn(message, DataConversionWarning)
        return array[:, 0]
    return y
