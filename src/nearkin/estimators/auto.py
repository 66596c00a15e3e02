"""The estimators that learn their own metric."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from nearkin.auto.fit import fit_auto
from nearkin.estimators.base import Classifier, Regressor, SupervisedEstimator
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import Problem, Task
from nearkin.neighbors.settings import checked_search_options
from nearkin.utils.errors import InputError


class AutoEstimator(SupervisedEstimator):
    time: str | int | None
    random_state: Any
    n_jobs: int | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the metrics, and tune and calibrate them on rows that are left out.

        Rows that share a value of `groups` are left out together.
        """
        return self._fit(X, y, sample_weight, groups)

    def _learn(self, problem: Problem) -> tuple[Model, None]:
        search_options = checked_search_options("auto", self.n_jobs)
        return fit_auto(problem, self._seed(), search_options, self.time), None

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

    The table needs no preprocessing. Each prediction is a weighted sum of training rows, which
    `explain` lists.

    Parameters
    ----------
    cost : a matrix, cost[true][predicted] in the order of `classes_`, or a mapping
        {(true, predicted): cost} whose unnamed mistakes cost 1.
    class_weight : None, "balanced", or a mapping by class.
    categorical : further columns to treat as categories, by name or position.
    text : further columns to treat as text, by name or position.
    id_column : the column that names each row, and is no feature.
    random_state : seeds the samples that the metrics are learned on.
    n_jobs : threads. None is every core that the process may use. It never changes a result.
    """

    def __init__(
        self,
        *,
        cost: Any = None,
        class_weight: Any = None,
        categorical: Any = None,
        text: Any = None,
        time: str | int | None = None,
        id_column: str | int | None = None,
        random_state: Any = 0,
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

    The parameters are those of `AutoKNNClassifier` that do not concern classes. A prediction
    stays within the range of the training targets.
    """

    def __init__(
        self,
        *,
        categorical: Any = None,
        text: Any = None,
        time: str | int | None = None,
        id_column: str | int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.categorical = categorical
        self.text = text
        self.time = time
        self.id_column = id_column
        self.random_state = random_state
        self.n_jobs = n_jobs
