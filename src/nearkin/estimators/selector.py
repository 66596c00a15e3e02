"""Greedy feature selection as a scikit-learn selector."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags

from nearkin.estimators.base import TableEstimator, flat_target
from nearkin.estimators.classic import ClassicEstimator, KNNClassifier, KNNRegressor
from nearkin.neighbors.problem import holds_classes
from nearkin.select.forward import select_columns
from nearkin.table.adapter import TableAdapter
from nearkin.table.containers import take_columns
from nearkin.utils.errors import InputError
from nearkin.utils.validation import is_count


class GreedySelector(SelectorMixin, TableEstimator):
    """Adds one column at a time, always the one that gives the best leave-one-out score.

    It keeps the columns up to the step with the lowest score. That score chose the columns, so it
    is optimistic: judge a selection on rows that it has not seen.

    Parameters
    ----------
    estimator : a `KNNClassifier` or `KNNRegressor`, whose settings define the score. What it leaves
        to leave-one-out is tuned anew for every candidate. None takes the default classifier for a
        target of text, booleans or up to 10 distinct whole numbers, and else the regressor.
    patience : stop after this many steps without a new lowest score. None never does.
    max_features : stop after this many steps.

    Attributes
    ----------
    order_ : the positions of the columns, as they were added.
    scores_ : the score after each step; lower is better.
    steps_ : a frame with each step's column, score and tuned parameters, and whether it was kept.
    """

    # Named in the signature of `fit`, it would promise scikit-learn that a weight of 2 is a copy.
    __metadata_request__fit: ClassVar = {"sample_weight": None}

    def __init__(
        self, estimator: Any = None, patience: int | None = 3, max_features: int | None = None
    ) -> None:
        self.estimator = estimator
        self.patience = patience
        self.max_features = max_features

    def fit(self, X: Any, y: Any, groups: Any = None, **fit_params: Any) -> Self:
        """Choose the columns. Rows that share a value of `groups` are left out together.

        `fit_params` are for the estimator, which takes `sample_weight`.
        """
        for name in "patience", "max_features":
            value = getattr(self, name)
            if value is not None and not is_count(value):
                raise InputError(f"`{name}` must be None or a whole number from 1, not {value!r}.")
        y = flat_target(y)
        estimator = self.estimator
        if estimator is None:
            estimator = KNNClassifier() if holds_classes(y) else KNNRegressor()
        if not isinstance(estimator, ClassicEstimator):
            raise InputError(
                f"`estimator` must be nearkin's KNNClassifier or KNNRegressor, not {estimator!r}."
            )
        settings = estimator._settings()
        problem = estimator._validate(X, y, groups=groups, **fit_params)
        self._steps, self.n_features_ = select_columns(
            problem, settings, self.patience, self.max_features
        )
        self._schema = problem.schema
        self._note_columns(problem.schema)
        self.order_ = np.array([step.column for step in self._steps])
        self.scores_ = np.array([step.score for step in self._steps])
        return self

    def transform(self, X: Any) -> Any:
        """The kept columns as they are, in their fitted order. Frames in both give a frame."""
        kept, source = self.get_support(indices=True), TableAdapter(X)
        self._check_names(X, self._schema)
        if self._schema.named and source.names is not None:
            return take_columns(source, source.positions([self._schema.names[j] for j in kept]))
        self._schema.locate(source, type(self).__name__)
        return np.asarray(take_columns(source, kept.tolist()))

    def get_metadata_routing(self) -> Any:
        """What a pipeline or a search should pass to `fit`, if metadata routing is enabled.

        Returns
        -------
        request : sklearn.utils.metadata_routing.MetadataRequest
            The selector's requests, with its estimator's for any that it leaves unset.
        """
        request = super().get_metadata_routing()
        if isinstance(self.estimator, ClassicEstimator):
            for name, alias in self.estimator.get_metadata_routing().fit.requests.items():
                if request.fit.requests.get(name) is None:
                    request.fit.add_request(param=name, alias=alias)
        return request

    @property
    def steps_(self) -> pd.DataFrame:
        steps = self._fitted("_steps")
        return pd.DataFrame(
            {
                "column": self._schema.names[step.column],
                "score": step.score,
                "kept": at < self.n_features_,
                "metric": step.metric,
                "weights": step.vote.weighting,
                "q": step.vote.q if step.vote.weighting == "geometric" else np.nan,
                "n_neighbors": step.vote.k,
            }
            for at, step in enumerate(steps)
        )

    def _get_support_mask(self) -> np.ndarray:
        kept = self._fitted("order_")[: self.n_features_]
        return np.isin(np.arange(self.n_features_in_), kept)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
