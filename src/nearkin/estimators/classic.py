"""The classic weighted method, with every choice visible."""

import copy
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from nearkin.classic.fit import fit_classic, score_classic
from nearkin.classic.multi_target import MultiTargetModel
from nearkin.classic.partial_fit import append_rows, remove_rows
from nearkin.classic.predictor import ClassicPredictor
from nearkin.classic.tuning import Tuning
from nearkin.estimators.base import (
    SupervisedEstimator,
    flat_target,
    with_metric_tags,
)
from nearkin.estimators.queries import NeighborQueries
from nearkin.estimators.tasks import Classifier, Regressor
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import Problem, Task
from nearkin.neighbors.settings import Settings, one_of
from nearkin.neighbors.target_table import TargetTable, check_target_count, is_table
from nearkin.neighbors.updates import Addition, Removal
from nearkin.neighbors.weighting import Weighting
from nearkin.table.matrix import fit_schema
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.typing import ColumnLike, ColumnSelection, TableLike, TargetLike

FeatureWeights: TypeAlias = ArrayLike | Mapping[str, float] | Mapping[int, float] | Literal["learn"]


class ClassicEstimator(SupervisedEstimator, NeighborQueries):
    outlier_label: Hashable | Iterable[Hashable]

    def fit(
        self,
        X: TableLike,
        y: TargetLike,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> Self:
        """Learn the scales, and choose among the candidates by leave-one-out.

        Parameters
        ----------
        X : frame, array, sparse matrix or list of rows, of shape (n_samples, n_features)
            The training rows. They may hold numbers, categories, text, dates and missing cells.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The target, or a frame, array or sparse matrix of several. They share one search, and
            one choice of the candidates.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's vote. A row of weight 0 takes no part.
        groups : array-like of shape (n_samples,), default=None
            Rows that share a value are left out together.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, groups)

    def for_target(self, target: str | int) -> Self:
        """Take one of several targets as an estimator of its own, without fitting again.

        It predicts that target as this one does, and has `compare` and `explain_columns`.

        Parameters
        ----------
        target : str or int
            The name or the position of a column of y.

        Returns
        -------
        estimator : KNNClassifier or KNNRegressor
            A new, fitted estimator with the same rows and the same chosen parameters.
        """
        one = copy.copy(self)
        if not isinstance(model := one._model, MultiTargetModel):
            raise InputError("`for_target` is for a model of several targets, and this has one.")
        model = model.for_target(target)
        if model.out_of_range:
            one.outlier_label = model.out_of_range.label
        return one._set_model(model)

    @property
    def n_neighbors_(self) -> int:
        return self._classic.vote.k

    @property
    def radius_(self) -> float | None:
        return self._classic.vote.radius

    @property
    def weights_(self) -> Weighting:
        return self._classic.vote.weighting

    @property
    def q_(self) -> float | None:
        """The ratio of the geometric weights; None under other weights."""
        vote = self._classic.vote
        return vote.q if vote.weighting == "geometric" else None

    @property
    def metric_(self) -> str:
        return self._classic.metric

    @property
    def feature_weights_(self) -> np.ndarray:
        model = self._model
        return model.predictor.column_weights(model.schema)

    @property
    def n_samples_fit_(self) -> int:
        return len(self._model.training.cells)

    @property
    def loo_score_(self) -> float:
        """The chosen candidate's criterion; lower is better. Choosing made it optimistic."""
        return self._scored().score

    @property
    def loo_results_(self) -> pd.DataFrame:
        """Every candidate's `metric`, `weights`, `q` and `n_neighbors`, with its `score`."""
        tuning = self._scored()
        names = "metric", "weights", "q", "n_neighbors" if tuning.radius is None else "radius"
        return pd.DataFrame(
            {name: getattr(tuning, name) for name in names} | {"score": tuning.scores}
        )

    @property
    def _classic(self) -> ClassicPredictor:
        return self._model.predictor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return with_metric_tags(tags, self.get_params())

    def _fit_schema(self, X: TableLike) -> tuple[Schema, np.ndarray]:
        return fit_schema(X, self._settings().metrics, self.categorical, self.text, self.id_column)

    def _target(self, y: TargetLike, fitted: Model | None = None) -> ColumnLike | TargetTable:
        names = fitted.target_names if fitted else []
        if is_table(y):
            table = TargetTable.of(y, names)
            if fitted:
                check_target_count(len(table.names), names)
            # As in scikit-learn, only a regressor keeps a single column as a column.
            if len(table.names) > 1 or not self._task().classify:
                return table
            return flat_target(table.columns[0][:, None])
        y = flat_target(y)
        check_target_count(1, names)
        return y

    def _predict(self, X: TableLike | None) -> np.ndarray:
        model = self._model
        predictions = model.predict(self._cells_or_none(model, X))
        return predictions[:, None] if len(model.target_names) == 1 else predictions

    def _probabilities(self, model: Model, X: TableLike | None) -> np.ndarray | list[np.ndarray]:
        if isinstance(model, MultiTargetModel):
            return model.probabilities(self._cells_or_none(model, X))
        return super()._probabilities(model, X)

    def _intervals(self, model: Model, X: TableLike | None, coverage: float) -> np.ndarray:
        if isinstance(model, MultiTargetModel):
            return model.intervals(self._cells_or_none(model, X), coverage)
        return super()._intervals(model, X, coverage)

    def _own_k(self, model: Model[ClassicPredictor]) -> int:
        return model.predictor.vote.k

    def _own_radius(self, model: Model[ClassicPredictor]) -> float | None:
        return model.predictor.vote.radius

    def _learn(self, problem: Problem) -> tuple[Model, Tuning | None]:
        return fit_classic(problem, self._settings())

    def _settings(self) -> Settings:
        return Settings.parse(self.get_params(), self._task().classify)

    def _scored(self) -> Tuning:
        self._fitted("model_")
        fitted = self.__dict__  # a refit replaces this dict, so it never gets a stale score
        if fitted["_tuning"] is None:
            fitted["_tuning"] = score_classic(fitted["model_"], self._settings())
        return fitted["_tuning"]

    def _with_rows(self, model: Model, addition: Addition) -> Model:
        return append_rows(model, addition, self.get_params()["scale"])

    def _without_rows(self, model: Model, removal: Removal) -> Model:
        return remove_rows(model, removal)


class KNNClassifier(Classifier, ClassicEstimator):
    """A weighted vote of the nearest rows, tuned by leave-one-out.

    Each of `n_neighbors`, `weights`, `q` and `metric` takes one value, a list of candidates, or
    "auto". Leave-one-out chooses among the candidates. Rows that tie at rank k share its weight.

    Parameters
    ----------
    n_neighbors : int, list of int or "auto", default="auto"
        The number of neighbours. "auto" tries 1 to 64, and up to 1,024 while the score improves.
    radius : float or list of float, default=None
        In place of `n_neighbors`, all rows up to this distance vote. It is the distance that
        `kneighbors` gives, after scaling. Leave-one-out chooses from a list.
    weights : str, callable, list or "auto", default="geometric"
        "uniform", "geometric" (q ** rank), "distance", "distance_squared", "triangular",
        "epanechnikov", "gaussian" [1]_, or a function from an array of distances to their weights.
    q : float, list of float or "auto", default="auto"
        The ratio of the geometric weights, above 0 and at most 1.
    metric : str, list of str or "auto", default="euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming", "gower" [2]_,
        "jaccard", "mahalanobis", "haversine" (latitude and longitude, in radians) or "precomputed"
        (X holds each row's distances to the training rows). "auto" tries the first two.
    p : float, default=None
        The power of "minkowski", at least 1. None is 2.
    metric_params : dict, default=None
        For "mahalanobis", ``{"V": covariance}`` or ``{"VI": its inverse}`` of the columns of
        numbers and dates, in their own units. None is the covariance of the training rows.
    scale : {"standard", "minmax", "robust"} or None, default="standard"
        What divides each number: its column's standard deviation, range or interquartile range.
        Sparse input is never scaled, nor is any under the last four metrics.
    feature_weights : array-like of shape (n_features,), dict or "learn", default=None
        Multiplies each scaled column. A dict is by name or position, and other columns get 1.
        "learn" fits them by neighbourhood components analysis [3]_.
    categorical : list of str, int or bool, default=None
        Further columns to treat as categories, by name, position or mask.
    text : list of str, int or bool, default=None
        Further columns to treat as free text, by name, position or mask.
    id_column : str or int, default=None
        The column that names each row. It is no feature, and queries need not have it. With None,
        ids are a pandas frame's index if that is unique, and else the rows' order of arrival.
    criterion : {"squared", "error"}, default="squared"
        What leave-one-out minimises: the Brier score, or the error rate (mean cost, if given).
    cost : array-like of shape (n_classes, n_classes) or dict, default=None
        ``cost[true][predicted]`` in the order of `classes_`, or ``{(true, predicted): cost}``,
        whose other mistakes cost 1.
    decision : {"expected_cost", "vote"}, default="expected_cost"
        Whether to predict the class of least expected cost, or the heaviest whatever the costs.
    class_weight : dict or "balanced", default=None
        Multiplies the votes of each class. "balanced" gives all classes the same total.
    outlier_label : label, "most_frequent" or a list of one for each target, default=None
        The prediction for a query with no row within `radius`. With None, that is an error. If the
        label is no class, the query's probabilities are all 0.
    algorithm : {"auto", "brute", "kd_tree"}, default="auto"
        How to search. It changes the speed and never the result.
    n_jobs : int, default=None
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of one for each target
        The sorted class labels.
    n_neighbors_ : int
        The chosen number of neighbours. With a radius, it serves only `kneighbors` and `novelty`.
    radius_ : float or None
        The chosen radius.
    weights_ : str or callable
        The chosen weighting.
    q_ : float or None
        The chosen ratio, or None unless the weights are geometric.
    metric_ : str
        The chosen metric.
    feature_weights_ : ndarray of shape (n_features_in_,)
        The given or learned weight of each column.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the distance.
    loo_score_ : float
        The chosen candidate's `criterion`; lower is better. Choosing by it made it optimistic.
    loo_results_ : DataFrame
        Each candidate's `metric`, `weights`, `q` and `n_neighbors` or `radius`, with its `score`.
    ids_ : ndarray of shape (n_samples_fit_,)
        The id of each training row.
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of columns, without `id_column`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if the training table had any.
    column_kinds_ : dict of str to str
        Each column's kind: "number", "date", "time", "category", "text" or "ignored".

    References
    ----------
    .. [1] K. Hechenbichler and K. Schliep, "Weighted k-Nearest-Neighbor Techniques and Ordinal
       Classification", Discussion Paper 399, SFB 386, LMU Munich, 2004.
    .. [2] J. C. Gower, "A General Coefficient of Similarity and Some of Its Properties",
       Biometrics 27(4), 1971.
    .. [3] J. Goldberger, S. Roweis, G. Hinton and R. Salakhutdinov, "Neighbourhood Components
       Analysis", Advances in Neural Information Processing Systems 17, 2004.

    Examples
    --------
    >>> from nearkin import KNNClassifier
    >>> X = [[1, "cat"], [2, "cat"], [3, "dog"], [8, "dog"], [9, "dog"]]
    >>> y = ["small", "small", "small", "large", "large"]
    >>> model = KNNClassifier(n_neighbors=3, weights="uniform").fit(X, y)
    >>> model.predict([[7, "dog"]]).tolist()
    ['large']
    >>> model.predict_proba([[7, "dog"]]).round(2).tolist()
    [[0.67, 0.33]]
    """

    def __init__(
        self,
        n_neighbors: int | Iterable[int] | Literal["auto"] = "auto",
        *,
        radius: float | Iterable[float] | None = None,
        weights: Weighting | Iterable[Weighting] = "geometric",
        q: float | Iterable[float] | Literal["auto"] = "auto",
        metric: str | Iterable[str] = "euclidean",
        p: float | None = None,
        metric_params: Mapping[str, ArrayLike] | None = None,
        scale: str | None = "standard",
        feature_weights: FeatureWeights | None = None,
        categorical: ColumnSelection | None = None,
        text: ColumnSelection | None = None,
        id_column: str | int | None = None,
        criterion: str = "squared",
        cost: ArrayLike | Mapping[tuple[Any, Any], float] | None = None,
        decision: str = "expected_cost",
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        outlier_label: Hashable | Iterable[Hashable] = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.weights = weights
        self.q = q
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.scale = scale
        self.feature_weights = feature_weights
        self.categorical = categorical
        self.text = text
        self.id_column = id_column
        self.criterion = criterion
        self.cost = cost
        self.decision = decision
        self.class_weight = class_weight
        self.outlier_label = outlier_label
        self.algorithm = algorithm
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        takes_several = self.cost is None and self.class_weight is None
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = takes_several
        return tags

    def _task(self) -> Task:
        by_cost = one_of("decision", self.decision, ("expected_cost", "vote")) != "vote"
        return Task(True, self.cost, self.class_weight, by_cost)


class KNNRegressor(Regressor, ClassicEstimator):
    """A weighted mean of the nearest rows, tuned by leave-one-out.

    Each of `n_neighbors`, `weights`, `q` and `metric` takes one value, a list of candidates, or
    "auto". Leave-one-out chooses among the candidates. Rows that tie at rank k share its weight.

    Parameters
    ----------
    n_neighbors : int, list of int or "auto", default="auto"
        The number of neighbours. "auto" tries 1 to 64, and up to 1,024 while the score improves.
    radius : float or list of float, default=None
        In place of `n_neighbors`, all rows up to this distance vote. It is the distance that
        `kneighbors` gives, after scaling. Leave-one-out chooses from a list.
    weights : str, callable, list or "auto", default="geometric"
        "uniform", "geometric" (q ** rank), "distance", "distance_squared", "triangular",
        "epanechnikov", "gaussian" [1]_, or a function from an array of distances to their weights.
    q : float, list of float or "auto", default="auto"
        The ratio of the geometric weights, above 0 and at most 1.
    metric : str, list of str or "auto", default="euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming", "gower" [2]_,
        "jaccard", "mahalanobis", "haversine" (latitude and longitude, in radians) or "precomputed"
        (X holds each row's distances to the training rows). "auto" tries the first two.
    p : float, default=None
        The power of "minkowski", at least 1. None is 2.
    metric_params : dict, default=None
        For "mahalanobis", ``{"V": covariance}`` or ``{"VI": its inverse}`` of the columns of
        numbers and dates, in their own units. None is the covariance of the training rows.
    scale : {"standard", "minmax", "robust"} or None, default="standard"
        What divides each number: its column's standard deviation, range or interquartile range.
        Sparse input is never scaled, nor is any under the last four metrics.
    feature_weights : array-like of shape (n_features,), dict or "learn", default=None
        Multiplies each scaled column. A dict is by name or position, and other columns get 1.
        "learn" fits them by neighbourhood components analysis [3]_.
    categorical : list of str, int or bool, default=None
        Further columns to treat as categories, by name, position or mask.
    text : list of str, int or bool, default=None
        Further columns to treat as free text, by name, position or mask.
    id_column : str or int, default=None
        The column that names each row. It is no feature, and queries need not have it. With None,
        ids are a pandas frame's index if that is unique, and else the rows' order of arrival.
    criterion : {"squared", "absolute"}, default="squared"
        The error that leave-one-out minimises. With several targets, each one's error is divided
        by that of its mean, so that units do not matter.
    outlier_label : float or a list of one for each target, default=None
        The prediction for a query with no row within `radius`, such as NaN. With None, that is an
        error.
    algorithm : {"auto", "brute", "kd_tree"}, default="auto"
        How to search. It changes the speed and never the result.
    n_jobs : int, default=None
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    n_neighbors_ : int
        The chosen number of neighbours. With a radius, it serves only `kneighbors` and `novelty`.
    radius_ : float or None
        The chosen radius.
    weights_ : str or callable
        The chosen weighting.
    q_ : float or None
        The chosen ratio, or None unless the weights are geometric.
    metric_ : str
        The chosen metric.
    feature_weights_ : ndarray of shape (n_features_in_,)
        The given or learned weight of each column.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the distance.
    loo_score_ : float
        The chosen candidate's `criterion`; lower is better. Choosing by it made it optimistic.
    loo_results_ : DataFrame
        Each candidate's `metric`, `weights`, `q` and `n_neighbors` or `radius`, with its `score`.
    ids_ : ndarray of shape (n_samples_fit_,)
        The id of each training row.
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of columns, without `id_column`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if the training table had any.
    column_kinds_ : dict of str to str
        Each column's kind: "number", "date", "time", "category", "text" or "ignored".

    References
    ----------
    .. [1] K. Hechenbichler and K. Schliep, "Weighted k-Nearest-Neighbor Techniques and Ordinal
       Classification", Discussion Paper 399, SFB 386, LMU Munich, 2004.
    .. [2] J. C. Gower, "A General Coefficient of Similarity and Some of Its Properties",
       Biometrics 27(4), 1971.
    .. [3] J. Goldberger, S. Roweis, G. Hinton and R. Salakhutdinov, "Neighbourhood Components
       Analysis", Advances in Neural Information Processing Systems 17, 2004.

    Examples
    --------
    >>> from nearkin import KNNRegressor
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 10, 20, 30, 40]
    >>> model = KNNRegressor(n_neighbors=[1, 4], weights="uniform").fit(X, y)
    >>> model.n_neighbors_
    1
    >>> model.predict([[0.9], [2.5]]).tolist()
    [10.0, 25.0]
    """

    def __init__(
        self,
        n_neighbors: int | Iterable[int] | Literal["auto"] = "auto",
        *,
        radius: float | Iterable[float] | None = None,
        weights: Weighting | Iterable[Weighting] = "geometric",
        q: float | Iterable[float] | Literal["auto"] = "auto",
        metric: str | Iterable[str] = "euclidean",
        p: float | None = None,
        metric_params: Mapping[str, ArrayLike] | None = None,
        scale: str | None = "standard",
        feature_weights: FeatureWeights | None = None,
        categorical: ColumnSelection | None = None,
        text: ColumnSelection | None = None,
        id_column: str | int | None = None,
        criterion: str = "squared",
        outlier_label: float | Iterable[float] | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.weights = weights
        self.q = q
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.scale = scale
        self.feature_weights = feature_weights
        self.categorical = categorical
        self.text = text
        self.id_column = id_column
        self.criterion = criterion
        self.outlier_label = outlier_label
        self.algorithm = algorithm
        self.n_jobs = n_jobs
