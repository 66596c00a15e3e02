"""Greedy feature selection as a scikit-learn selector."""

from typing import ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest

from nearkin.classic.spelling import with_spelling
from nearkin.estimators.base import TableEstimator, flat_target
from nearkin.estimators.classic import ClassicEstimator, KNNClassifier, KNNRegressor
from nearkin.neighbors.problem import holds_classes
from nearkin.neighbors.settings import require_scaled
from nearkin.neighbors.target_table import TargetTable, is_table
from nearkin.select.forward import select_columns
from nearkin.table.adapter import TableAdapter
from nearkin.table.containers import take_columns
from nearkin.utils.errors import InputError
from nearkin.utils.typing import ColumnLike, ColumnSelection, TableLike, TargetLike
from nearkin.utils.validation import is_count


class GreedySelector(SelectorMixin, TableEstimator):
    """Forward selection [1]_: add the column that gives the best leave-one-out score, and repeat.

    It keeps the columns up to the step with the lowest score. That score chose the columns, so it
    is optimistic: test a selection on rows that it has not seen.

    Parameters
    ----------
    estimator : KNNClassifier or KNNRegressor, default=None
        Its settings define the score, and what it leaves to leave-one-out is tuned anew for every
        candidate. None takes the default classifier for a target of text, booleans or up to 10
        distinct whole numbers, and else the regressor.
    patience : int or None, default=3
        Stop after this many steps without a new lowest score. None never does.
    max_features : int, default=None
        Stop after this many steps, with those that add `fixed_features`.
    fixed_features : list of str, int or bool, default=None
        Columns that are always kept, by name, position or mask. The first steps add them.

    Attributes
    ----------
    order_ : ndarray of shape (n_steps,)
        The positions of the columns, as they were added.
    scores_ : ndarray of shape (n_steps,)
        The score after each step; lower is better.
    steps_ : DataFrame
        Each step's column, score and tuned parameters, and whether it was kept.
    n_features_ : int
        The number of columns kept.
    n_features_in_ : int
        The number of columns to choose from.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if the training table had any.
    column_kinds_ : dict of str to str
        Each column's kind: "number", "date", "time", "category", "text" or "ignored".

    References
    ----------
    .. [1] R. Kohavi and G. H. John, "Wrappers for Feature Subset Selection", Artificial
       Intelligence 97, 1997.

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import GreedySelector
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> selector = GreedySelector().fit(X, X[:, 1] + X[:, 3])
    >>> selector.get_support(indices=True).tolist()
    [1, 3]
    >>> selector.transform(X).shape
    (200, 2)
    """

    # Named in the signature of `fit`, it would promise scikit-learn that a weight of 2 is a copy.
    __metadata_request__fit: ClassVar = {"sample_weight": None}

    def __init__(
        self,
        estimator: KNNClassifier | KNNRegressor | None = None,
        patience: int | None = 3,
        max_features: int | None = None,
        fixed_features: ColumnSelection | None = None,
    ) -> None:
        self.estimator = estimator
        self.patience = patience
        self.max_features = max_features
        self.fixed_features = fixed_features

    def fit(
        self,
        X: TableLike,
        y: TargetLike,
        groups: ColumnLike | None = None,
        **fit_params: ColumnLike | None,
    ) -> Self:
        """Choose the columns.

        Parameters
        ----------
        X : frame, array or list of rows, of shape (n_samples, n_features)
            The training rows. They may hold numbers, categories, text, dates and missing cells.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The target, or several for which to choose one set of columns.
        groups : array-like of shape (n_samples,), default=None
            Rows that share a value are left out together.
        **fit_params : dict
            For the estimator, which takes `sample_weight`.

        Returns
        -------
        self : object
            The fitted selector.
        """
        for name in "patience", "max_features":
            value = getattr(self, name)
            if value is not None and not is_count(value):
                raise InputError(
                    f"`{name}` must be None or a whole number of at least 1, not {value!r}."
                )
        several = is_table(y) and len(targets := TargetTable.of(y).columns) > 1
        y = y if several else flat_target(y)
        estimator = self.estimator
        if estimator is None:
            classify = all(map(holds_classes, targets if several else [y]))
            estimator = KNNClassifier() if classify else KNNRegressor()
        if not isinstance(estimator, ClassicEstimator):
            raise InputError(
                f"`estimator` must be nearkin's KNNClassifier or KNNRegressor, not {estimator!r}."
            )
        settings = estimator._settings()
        problem = with_spelling(estimator._validate(X, y, groups=groups, **fit_params))
        problem.schema.require_table("Selecting columns")
        require_scaled(settings.metrics, "Selecting columns")
        fixed = list(dict.fromkeys(problem.schema.find(self.fixed_features, "fixed_features")))
        self._steps, self.n_features_ = select_columns(
            problem, settings, self.patience, self.max_features, fixed
        )
        self._schema = problem.schema
        self._note_columns(problem.schema)
        self.order_ = np.array([step.column for step in self._steps])
        self.scores_ = np.array([step.score for step in self._steps])
        return self

    def transform(self, X: TableLike) -> TableLike:
        """Take the kept columns as they are, in their order in the training table.

        Parameters
        ----------
        X : frame, array or list of rows, of shape (n_samples, n_features)
            The table to narrow.

        Returns
        -------
        kept : frame or ndarray of shape (n_samples, n_features_)
            A frame if both `fit` and `transform` got one.
        """
        kept, source = self.get_support(indices=True), TableAdapter(X)
        self._check_names(X, self._schema)
        if self._schema.named and source.names is not None:
            return take_columns(source, source.positions([self._schema.names[j] for j in kept]))
        positions = self._schema.locate(source, type(self).__name__)
        return np.asarray(take_columns(source, [positions[j] for j in kept]))

    def get_metadata_routing(self) -> MetadataRequest:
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
