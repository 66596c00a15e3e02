"""What the classic and the Auto estimators share, once they hold a model."""

import copy
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from nearkin.classic.tuning import Tuning
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import Problem, Task, row_weights
from nearkin.persistence.models import SavedModel
from nearkin.table.adapter import TableAdapter
from nearkin.table.schema import Schema
from nearkin.utils.atomic import StrPath
from nearkin.utils.errors import InputError
from nearkin.utils.locks import write_lock


class TableEstimator(BaseEstimator):
    """An estimator that takes whole tables: text, dates and missing cells included."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _note_columns(self, schema: Schema) -> None:
        self.n_features_in_, self.column_kinds_ = len(schema.columns), schema.kinds
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _check_names(self, X: Any, schema: Schema) -> None:
        """Warn as scikit-learn does if only one of X and the schema has column names."""
        names = None if isinstance(X, np.ndarray | list | tuple) else TableAdapter(X).names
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
        warnings.warn(message, UserWarning, stacklevel=4)

    def _fitted(self, attribute: str) -> Any:
        try:
            return vars(self)[attribute]
        except KeyError:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit first."
            ) from None


class SupervisedEstimator(TableEstimator):
    """Another thread may replace the model at any time, so each method reads it only once."""

    categorical: Any
    text: Any
    model_: Model
    classes_: np.ndarray
    _tuning: Tuning | None

    def explain(self, X: Any) -> pd.DataFrame:
        """The training rows behind each prediction, heaviest first.

        The columns are `query`, `row` (position in the training data), `distance`, `weight` and
        `target`, then that row's original values.
        """
        model = self._model
        return model.explain(self._cells(model, X))

    def novelty(self, X: Any) -> np.ndarray:
        """For each query, the share of training rows whose neighbours are closer than its own."""
        model = self._model
        return model.novelty(model.predict_raw(self._cells(model, X)))

    def save(self, path: StrPath) -> None:
        """Write a model file for `nearkin.load`. It holds every training row."""
        now = copy.copy(self)
        SavedModel(now._model, now.get_params(), now._tuning).write(path)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the distance."""
        return self._model.importances()

    @property
    def _model(self) -> Model:
        return self._fitted("model_")

    def _task(self) -> Task:
        raise NotImplementedError

    def _validate(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, classes: Any = None
    ) -> Problem:
        schema, cells = Schema.fit(X, self.categorical, self.text)
        return Problem.validate(
            self._task(), schema, cells, flat_target(y), sample_weight, groups, classes
        )

    def _set_model(self, model: Model, tuning: Tuning | None = None) -> Self:
        """Replace every fitted attribute in one step."""
        with write_lock(self):
            fitted = copy.copy(self)
            fitted.model_, fitted._tuning = model, tuning
            fitted._note_columns(model.schema)
            if model.decision:
                fitted.classes_ = model.decision.classes
            self.__dict__ = fitted.__dict__
        return self

    def _cells(self, model: Model, X: Any) -> np.ndarray:
        self._check_names(X, model.schema)
        return model.schema.encode(X, type(self).__name__)

    def _cells_or_none(self, model: Model, X: Any) -> np.ndarray | None:
        return None if X is None else self._cells(model, X)

    def _predict(self, X: Any) -> np.ndarray:
        model = self._model
        return model.predict(self._cells_or_none(model, X))


class Classifier(ClassifierMixin, SupervisedEstimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted, by weight."""
        return super().score(X, y, row_weights(sample_weight, len(np.asarray(y))))

    def predict(self, X: Any) -> np.ndarray:
        """The class of least expected cost, or without costs the likeliest.

        A classic estimator takes `None` for the leave-one-out predictions of its training rows.
        """
        return self._predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        model = self._model
        return model.predict_raw(self._cells_or_none(model, X)).outputs


class Regressor(RegressorMixin, SupervisedEstimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the target's weighted variance that the predictions explain."""
        true = np.asarray(y, np.float64)
        weights, unit = row_weights(sample_weight, len(true)), np.abs(true).max(initial=0) or 1.0
        return r2_score(true / unit, self.predict(X) / unit, sample_weight=weights)

    def predict(self, X: Any) -> np.ndarray:
        """The predicted values.

        A classic estimator takes `None` for the leave-one-out predictions of its training rows.
        """
        return self._predict(X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Lower and upper bounds that hold this share of true values, as (queries, 2).

        They are wider where the neighbours disagree.
        """
        model = self._model
        return model.interval(model.predict_raw(self._cells_or_none(model, X)), coverage)

    def _task(self) -> Task:
        return Task(classify=False)


def flat_target(y: Any) -> Any:
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    if not isinstance(y, pd.Series) and (array := np.asarray(y)).shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        return array[:, 0]
    return y
