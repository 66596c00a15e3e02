"""What the classic and the Auto estimators share, once they hold a model."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import Tags

from nearkin.errors import InputError
from nearkin.files.models import SavedModel
from nearkin.learn.problem import Problem, Task
from nearkin.model.model import Model
from nearkin.model.poll import Poll
from nearkin.model.tuning import Tuning
from nearkin.schema.schema import Schema
from nearkin.storage.atomic import StrPath


class TableEstimator(BaseEstimator):
    """An estimator that takes whole tables: text, dates and missing cells included."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _note_columns(self, schema: Schema) -> None:
        self.n_features_in_ = len(schema.columns)
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array(schema.names, dtype=object)

    def _fitted(self, attribute: str) -> Any:
        try:
            return vars(self)[attribute]
        except KeyError:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit first."
            ) from None


class Predictor(TableEstimator):
    categorical: Any
    model_: Model

    def explain(self, X: Any) -> pd.DataFrame:
        """The training rows behind each prediction, heaviest first.

        The columns are `query`, `row` (position in the training data), `distance`, `weight` and
        `target`, then that row's original values.
        """
        return self._model.explain(self._cells(X))

    def novelty(self, X: Any) -> np.ndarray:
        """For each query, the share of training rows whose neighbours are closer than its own."""
        return self._model.novelty(self._model.poll(self._cells(X)))

    def save(self, path: StrPath) -> None:
        """Write a model file for `nearkin.load`. It holds every training row."""
        SavedModel(self._model, self.get_params(), self._tuning).write(path)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the distance."""
        return self._model.importances()

    @property
    def _model(self) -> Model:
        return self._fitted("model_")

    def _task(self) -> Task:
        raise NotImplementedError

    def _pose(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, classes: Any = None
    ) -> Problem:
        schema, cells = Schema.fit(X, self.categorical)
        return Problem.pose(
            self._task(), schema, cells, flat_target(y), sample_weight, groups, classes
        )

    def _adopt(self, model: Model, tuning: Tuning | None = None) -> Self:
        self.model_, self._tuning = model, tuning
        self._note_columns(model.schema)
        if model.decision:
            self.classes_ = model.decision.classes
        return self

    def _cells(self, X: Any) -> np.ndarray:
        return self._model.schema.encode(X, type(self).__name__)

    def _poll(self, X: Any) -> Poll:
        return self._model.poll_left_out() if X is None else self._model.poll(self._cells(X))

    def _predict(self, X: Any) -> np.ndarray:
        return self._model.predict(None if X is None else self._cells(X))


class Classifier(ClassifierMixin, Predictor):
    def predict(self, X: Any) -> np.ndarray:
        """The class of least expected cost, or without costs the likeliest.

        A classic estimator takes `None` for the leave-one-out predictions of its training rows.
        """
        return self._predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        return self._poll(X).outputs


class Regressor(RegressorMixin, Predictor):
    def predict(self, X: Any) -> np.ndarray:
        """The predicted values.

        A classic estimator takes `None` for the leave-one-out predictions of its training rows.
        """
        return self._predict(X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Lower and upper bounds that hold this share of true values, as (queries, 2).

        They are wider where the neighbours disagree.
        """
        return self._model.interval(self._poll(X), coverage)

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
