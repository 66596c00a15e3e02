"""The estimators that learn their own metric."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from nearkin.auto.fit import fit_auto
from nearkin.auto.leave_out import predict_left_out, predict_with_own_metric
from nearkin.auto.partial_fit import append_rows, remove_rows
from nearkin.estimators.base import SupervisedEstimator
from nearkin.estimators.tasks import Classifier, Regressor
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.problem import Problem, Task
from nearkin.neighbors.settings import checked_search_options
from nearkin.neighbors.updates import Addition, Removal
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_result_size
from nearkin.utils.typing import ColumnLike, ColumnSelection, TableLike


class AutoEstimator(SupervisedEstimator):
    time: str | int | None
    random_state: int | np.random.RandomState | None
    n_jobs: int | None

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> Self:
        """Learn the metrics, and tune and calibrate them on rows that are left out.

        Parameters
        ----------
        X : frame, array or list of rows, of shape (n_samples, n_features)
            The training rows. They may hold numbers, categories, text, dates and missing cells.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts. A row of weight 0 takes no part.
        groups : array-like of shape (n_samples,), default=None
            Rows that share a value are left out together.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, groups)

    def _learn(self, problem: Problem) -> tuple[Model, None]:
        search_options = checked_search_options("auto", self.n_jobs)
        return fit_auto(problem, self._seed(), search_options, self.time), None

    def _with_rows(self, model: Model, addition: Addition) -> Model:
        return append_rows(model, addition)

    def _without_rows(self, model: Model, removal: Removal) -> Model:
        return remove_rows(model, removal)

    def _given_weights(self, model: Model) -> np.ndarray:
        weights, copies = model.training.weights, model.predictor.copies
        return np.r_[copies.given, weights[len(copies.given) :]] if copies else weights

    def _predict_raw(self, model: Model, X: TableLike | None) -> RawPrediction:
        # A regression's are asked for by `predict_interval`, and a classifier's for probabilities.
        return self._raw(model, X, measured=model.decision is None)

    def _predict_distances(self, model: Model, X: TableLike | None) -> RawPrediction:
        return predict_with_own_metric(model) if X is None else self._raw(model, X, measured=True)

    def _predict(self, X: TableLike | None) -> np.ndarray:
        model = self._model
        return model.decide(self._raw(model, X, measured=False))

    def _raw(self, model: Model, X: TableLike | None, measured: bool) -> RawPrediction:
        if X is None:
            return predict_left_out(model, self._given_weights(model))
        cells = self._cells(model, X)
        check_result_size(len(cells), model.training.n_outputs)
        return model.predictor.predict_raw(model.indexes, cells, measured=measured)

    def _seed(self) -> int:
        state = self.random_state
        if isinstance(state, Integral) and 0 <= int(state) < 2**32:
            return int(state)
        if state is None or isinstance(state, np.random.RandomState):
            return int(check_random_state(state).randint(2**31))
        raise InputError(
            f"`random_state` must be from 0 to 2**32 - 1, None or a RandomState, not {state!r}."
        )


class AutoKNNClassifier(Classifier, AutoEstimator):
    """Nearest neighbours under learned metrics, with calibrated probabilities.

    The table needs no preprocessing. Metrics are learned by neighbourhood components analysis
    [1]_, over the columns and over the predictions of text models and boosted trees [2]_. Kriging
    [3]_ weighs the neighbours, so each prediction is a weighted sum of training rows, which
    `explain` lists.

    Parameters
    ----------
    cost : array-like of shape (n_classes, n_classes) or dict, default=None
        ``cost[true][predicted]`` in the order of `classes_`, or ``{(true, predicted): cost}``,
        whose other mistakes cost 1.
    class_weight : dict or "balanced", default=None
        Multiplies the weights of each class's rows. "balanced" gives all classes the same total.
    categorical : list of str, int or bool, default=None
        Further columns to treat as categories, by name, position or mask.
    text : list of str, int or bool, default=None
        Further columns to treat as free text, by name, position or mask.
    time : str or int, default=None
        The column along which new rows will come later. A query that is later than every training
        row is a forecast, and is tuned and calibrated as one. None is the latest date column.
    id_column : str or int, default=None
        The column that names each row. It is no feature, and queries need not have it. With None,
        ids are a pandas frame's index if that is unique, and else the rows' order of arrival.
    random_state : int, RandomState or None, default=0
        Seeds the samples and the folds that the metrics and the trees are learned on.
    n_jobs : int, default=None
        The number of threads. None is every core that the process may use. It never changes a
        result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the distance.
    ids_ : ndarray of shape (n_samples_fit_,)
        The id of each training row.
    n_features_in_ : int
        The number of columns, without `id_column`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if the training table had any.
    column_kinds_ : dict of str to str
        Each column's kind: "number", "date", "time", "category", "text" or "ignored".

    References
    ----------
    .. [1] J. Goldberger, S. Roweis, G. Hinton and R. Salakhutdinov, "Neighbourhood Components
       Analysis", Advances in Neural Information Processing Systems 17, 2004.
    .. [2] J. H. Friedman, "Greedy Function Approximation: A Gradient Boosting Machine", The Annals
       of Statistics 29(5), 2001.
    .. [3] C. E. Rasmussen and C. K. I. Williams, "Gaussian Processes for Machine Learning", MIT
       Press, 2006.

    Examples
    --------
    >>> import pandas as pd
    >>> from nearkin import AutoKNNClassifier
    >>> X = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=200)})
    >>> model = AutoKNNClassifier().fit(X, X["when"].dt.day_of_week >= 5)
    >>> model.predict(pd.DataFrame({"when": ["2024-09-04", "2024-09-07"]})).tolist()
    [False, True]
    """

    def __init__(
        self,
        *,
        cost: ArrayLike | Mapping[tuple[Any, Any], float] | None = None,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        categorical: ColumnSelection | None = None,
        text: ColumnSelection | None = None,
        time: str | int | None = None,
        id_column: str | int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.cost = cost
        self.class_weight = class_weight
        self.categorical = categorical
        self.text = text
        self.time = time
        self.id_column = id_column
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _task(self) -> Task:
        return Task(True, self.cost, self.class_weight)


class AutoKNNRegressor(Regressor, AutoEstimator):
    """Nearest neighbours under learned metrics, corrected for how they differ from the query.

    The table needs no preprocessing. Metrics are learned by neighbourhood components analysis
    [1]_, over the columns and over the predictions of text models and boosted trees [2]_. Kriging
    [3]_ weighs the neighbours, so each prediction is a weighted sum of training rows, which
    `explain` lists. It stays within the range of the training targets.

    Parameters
    ----------
    categorical : list of str, int or bool, default=None
        Further columns to treat as categories, by name, position or mask.
    text : list of str, int or bool, default=None
        Further columns to treat as free text, by name, position or mask.
    time : str or int, default=None
        The column along which new rows will come later. A query that is later than every training
        row is a forecast, and is tuned and calibrated as one. None is the latest date column.
    id_column : str or int, default=None
        The column that names each row. It is no feature, and queries need not have it. With None,
        ids are a pandas frame's index if that is unique, and else the rows' order of arrival.
    random_state : int, RandomState or None, default=0
        Seeds the samples and the folds that the metrics and the trees are learned on.
    n_jobs : int, default=None
        The number of threads. None is every core that the process may use. It never changes a
        result.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the distance.
    ids_ : ndarray of shape (n_samples_fit_,)
        The id of each training row.
    n_features_in_ : int
        The number of columns, without `id_column`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if the training table had any.
    column_kinds_ : dict of str to str
        Each column's kind: "number", "date", "time", "category", "text" or "ignored".

    References
    ----------
    .. [1] J. Goldberger, S. Roweis, G. Hinton and R. Salakhutdinov, "Neighbourhood Components
       Analysis", Advances in Neural Information Processing Systems 17, 2004.
    .. [2] J. H. Friedman, "Greedy Function Approximation: A Gradient Boosting Machine", The Annals
       of Statistics 29(5), 2001.
    .. [3] C. E. Rasmussen and C. K. I. Williams, "Gaussian Processes for Machine Learning", MIT
       Press, 2006.

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import AutoKNNRegressor
    >>> X = np.random.default_rng(0).uniform(0, 10, (500, 2))
    >>> model = AutoKNNRegressor().fit(X, X[:, 0] * X[:, 1])
    >>> model.predict([[3, 4], [5, 6]]).round().tolist()
    [12.0, 30.0]
    """

    def __init__(
        self,
        *,
        categorical: ColumnSelection | None = None,
        text: ColumnSelection | None = None,
        time: str | int | None = None,
        id_column: str | int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.categorical = categorical
        self.text = text
        self.time = time
        self.id_column = id_column
        self.random_state = random_state
        self.n_jobs = n_jobs
