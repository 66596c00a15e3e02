"""The classic weighted method, with every choice visible."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from nearkin.classic.fit import fit_classic, score_classic
from nearkin.classic.partial_fit import append_rows
from nearkin.classic.predictor import ClassicPredictor
from nearkin.classic.tuning import Tuning
from nearkin.estimators.base import Classifier, Regressor, SupervisedEstimator, flat_target
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import Task
from nearkin.neighbors.settings import Settings, one_of
from nearkin.utils.locks import write_lock


class ClassicEstimator(SupervisedEstimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the scales, and choose among the candidates by leave-one-out.

        Rows that share a value of `groups` are left out together.
        """
        settings = self._settings()
        return self._set_model(*fit_classic(self._validate(X, y, sample_weight, groups), settings))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and positions of the nearest training rows, by distance and then by row.

        With `X=None`, those of each training row but itself.
        """
        distances, rows = self._neighbors(self._model, X, n_neighbors)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> csr_matrix:
        """`kneighbors` as a sparse (queries, training rows) matrix of ones or of distances."""
        one_of("mode", mode, ("connectivity", "distance"))
        model = self._model
        distances, rows = self._neighbors(model, X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(rows.size)
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        return csr_matrix((values, rows.ravel(), starts), (len(rows), len(model.training.cells)))

    @property
    def n_neighbors_(self) -> int:
        return self._classic.vote.k

    @property
    def weights_(self) -> Any:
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
        return (
            model.predictor.scaling.weights[model.schema.own]
            / model.schema.weights[model.schema.own]
        )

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
        names = "metric", "weights", "q", "n_neighbors"
        return pd.DataFrame(
            {name: getattr(tuning, name) for name in names} | {"score": tuning.scores}
        )

    @property
    def _classic(self) -> ClassicPredictor:
        return self._model.predictor

    def _neighbors(
        self, model: Model[ClassicPredictor], X: Any, k: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        k = model.predictor.vote.k if k is None else k
        return model.neighbors(self._cells_or_none(model, X), k)

    def _settings(self) -> Settings:
        return Settings.parse(self.get_params(), self._task().classify)

    def _scored(self) -> Tuning:
        self._fitted("model_")
        fitted = self.__dict__  # a later model gets a new dict, so it cannot get this score
        if fitted["_tuning"] is None:
            fitted["_tuning"] = score_classic(fitted["model_"], self._settings())
        return fitted["_tuning"]

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        with write_lock(self):
            if "model_" not in vars(self):
                settings = self._settings()
                problem = self._validate(X, y, sample_weight, None, classes)
                return self._set_model(*fit_classic(problem, settings))
            model = self._model
            self._check_names(X, model.schema)
            schema, cells = model.schema.extend(X, type(self).__name__)
            batch = schema, cells, flat_target(y), sample_weight, classes
            return self._set_model(
                append_rows(model, self._task(), self.get_params()["scale"], *batch)
            )


class KNNClassifier(Classifier, ClassicEstimator):
    """A weighted vote of the nearest rows, tuned by leave-one-out.

    `n_neighbors`, `weights`, `q` and `metric` each take one value, a list of candidates, or "auto".

    Parameters
    ----------
    n_neighbors : k.
    weights : "uniform", "geometric" (q ** rank), "distance", "distance_squared", "triangular",
        "epanechnikov", "gaussian", or a function from the distance array to a weight array.
    q : the ratio of the geometric weights.
    metric, p : "euclidean", "manhattan", "chebyshev", "minkowski" with p >= 1, "cosine", "hamming"
        or "gower".
    scale : "standard", "minmax", "robust" or None.
    feature_weights : a sequence, a mapping by column name, or "learn". Multiplies scaled columns.
    categorical : further columns to treat as categories, by name or position.
    text : further columns to treat as text, by name or position.
    criterion : what leave-one-out minimises: "squared" (Brier score) or "error" (or mean cost).
    cost : a matrix, cost[true][predicted] in the order of `classes_`, or a mapping
        {(true, predicted): cost} whose unnamed mistakes cost 1.
    decision : "expected_cost", or "vote" for the heaviest class whatever the costs.
    class_weight : None, "balanced", or a mapping by class.
    algorithm : "auto", "brute" or "kd_tree". It never changes a result.
    n_jobs : threads. None is every core that the process may use.
    """

    def __init__(
        self,
        n_neighbors: Any = "auto",
        *,
        weights: Any = "geometric",
        q: Any = "auto",
        metric: Any = "euclidean",
        p: float | None = None,
        scale: str | None = "standard",
        feature_weights: Any = None,
        categorical: Any = None,
        text: Any = None,
        criterion: str = "squared",
        cost: Any = None,
        decision: str = "expected_cost",
        class_weight: Any = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.q = q
        self.metric = metric
        self.p = p
        self.scale = scale
        self.feature_weights = feature_weights
        self.categorical = categorical
        self.text = text
        self.criterion = criterion
        self.cost = cost
        self.decision = decision
        self.class_weight = class_weight
        self.algorithm = algorithm
        self.n_jobs = n_jobs

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Append rows, and keep the scales and tuned parameters. The first call is `fit`.

        New classes may come at any time; `classes` names some ahead, as `cost` may need.
        """
        return self._partial_fit(X, y, sample_weight, classes)

    def _task(self) -> Task:
        by_cost = one_of("decision", self.decision, ("expected_cost", "vote")) != "vote"
        return Task(True, self.cost, self.class_weight, by_cost)


class KNNRegressor(Regressor, ClassicEstimator):
    """A weighted mean of the nearest rows, tuned by leave-one-out.

    The parameters are those of `KNNClassifier` that do not concern classes. `criterion` is
    "squared" or "absolute" error.
    """

    def __init__(
        self,
        n_neighbors: Any = "auto",
        *,
        weights: Any = "geometric",
        q: Any = "auto",
        metric: Any = "euclidean",
        p: float | None = None,
        scale: str | None = "standard",
        feature_weights: Any = None,
        categorical: Any = None,
        text: Any = None,
        criterion: str = "squared",
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.q = q
        self.metric = metric
        self.p = p
        self.scale = scale
        self.feature_weights = feature_weights
        self.categorical = categorical
        self.text = text
        self.criterion = criterion
        self.algorithm = algorithm
        self.n_jobs = n_jobs

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Append rows, and keep the scales and tuned parameters. The first call is `fit`."""
        return self._partial_fit(X, y, sample_weight)
