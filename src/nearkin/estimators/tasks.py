"""The methods that belong to a classifier, and those that belong to a regressor."""

from typing import Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from nearkin.estimators.base import SupervisedEstimator, flat_target
from nearkin.neighbors.problem import Task, one_per_row, row_weights
from nearkin.neighbors.target_table import TargetTable, check_target_count, is_table
from nearkin.utils.typing import ColumnLike, TableLike, TargetLike


def _takes_more_rows(estimator: SupervisedEstimator) -> bool:
    if estimator.__sklearn_tags__().input_tags.pairwise:
        raise AttributeError("Precomputed distances do not reach new rows. Fit all of them anew.")
    return True


class Classifier(ClassifierMixin, SupervisedEstimator):
    @available_if(_takes_more_rows)
    def partial_fit(
        self,
        X: TableLike,
        y: TargetLike,
        classes: ColumnLike | None = None,
        sample_weight: ColumnLike | None = None,
    ) -> Self:
        """Append rows, and keep what was learned. The first call is `fit`.

        The new rows vote at once. Scales, metrics and tuned parameters stay as `fit` chose them.
        If the call fails, nothing is added.

        Parameters
        ----------
        X : frame, array or list of rows, of shape (n_samples, n_features)
            The new rows, which may have new levels.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their classes, which may be new too. Only `KNNClassifier` takes several targets.
        classes : array-like, default=None
            Classes to name ahead of their rows, as `cost` may need. With several targets, a list
            of them for each.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's vote. A row of weight 0 takes no part.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._partial_fit(X, y, sample_weight, classes)

    def score(self, X: TableLike, y: TargetLike, sample_weight: ColumnLike | None = None) -> float:
        """Compute the accuracy on rows whose class is known.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The rows to predict.
        y : array-like of shape (n_queries,) or (n_queries, n_targets)
            Their true classes.
        sample_weight : array-like of shape (n_queries,), default=None
            How much each row counts. None counts all alike.

        Returns
        -------
        float
            The weighted share of rows whose class is predicted, for every target at once.
        """
        model = self._model
        if not (model.target_names or model.out_of_range):
            return super().score(X, y, row_weights(sample_weight, len(np.asarray(y))))
        # scikit-learn refuses several multiclass targets, and an outlier's label of another type.
        columns = _columns(y, model.target_names) if model.target_names else [flat_target(y)]
        pairs = zip(columns, np.atleast_2d(self.predict(X).T), strict=True)
        right = [one_per_row(true, len(own), "The target y") == own for true, own in pairs]
        weights = row_weights(sample_weight, len(right[0]))
        return float(np.average(np.all(right, axis=0), weights=weights))

    def predict(self, X: TableLike | None) -> np.ndarray:
        """Predict the class of least expected cost, or without costs the likeliest.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            The rows to predict. None is the training rows, each left out with its group, which
            can take an Auto estimator as long as five fits.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_targets)
            A label from `classes_` for each row.
        """
        return self._predict(X)

    def predict_proba(self, X: TableLike | None) -> np.ndarray | list[np.ndarray]:
        """Predict the probability of each class.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            The rows to predict. None is the training rows, each left out with its group, which
            can take an Auto estimator as long as five fits.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list of one for each target
            The columns are in the order of `classes_`, and each row sums to 1.
        """
        return self._probabilities(self._model, X)


class Regressor(RegressorMixin, SupervisedEstimator):
    @available_if(_takes_more_rows)
    def partial_fit(
        self, X: TableLike, y: TargetLike, sample_weight: ColumnLike | None = None
    ) -> Self:
        """Append rows, and keep what was learned. The first call is `fit`.

        The new rows vote at once. Scales, metrics and tuned parameters stay as `fit` chose them.
        If the call fails, nothing is added.

        Parameters
        ----------
        X : frame, array or list of rows, of shape (n_samples, n_features)
            The new rows, which may have new levels.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The target. Only `KNNRegressor` takes several.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's vote. A row of weight 0 takes no part.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._partial_fit(X, y, sample_weight)

    def score(self, X: TableLike, y: TargetLike, sample_weight: ColumnLike | None = None) -> float:
        """Compute R² on rows whose target is known.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The rows to predict.
        y : array-like of shape (n_queries,) or (n_queries, n_targets)
            Their true values.
        sample_weight : array-like of shape (n_queries,), default=None
            How much each row counts. None counts all alike.

        Returns
        -------
        float
            The share of the target's weighted variance that the predictions explain. With several
            targets, the mean of their shares.
        """
        names = self._model.target_names
        true = np.asarray(np.transpose(_columns(y, names)) if len(names) > 1 else y, np.float64)
        weights, unit = row_weights(sample_weight, len(true)), np.abs(true).max(axis=0, initial=0)
        unit = np.where(unit, unit, 1.0)
        return r2_score(true / unit, self.predict(X) / unit, sample_weight=weights)

    def predict(self, X: TableLike | None) -> np.ndarray:
        """Predict the target.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            The rows to predict. None is the training rows, each left out with its group, which
            can take an Auto estimator as long as five fits.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_targets)
            A value for each row.
        """
        return self._predict(X)

    def predict_interval(self, X: TableLike | None, coverage: float = 0.9) -> np.ndarray:
        """Predict conformal intervals, which are wider where the neighbours disagree.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            The rows to predict. None is the training rows, each left out with its group, which
            can take an Auto estimator as long as five fits.
        coverage : float, default=0.9
            The share of true values that the intervals should hold, between 0 and 1.

        Returns
        -------
        ndarray of shape (n_queries, 2) or (n_queries, n_targets, 2)
            The lower and the upper bound for each row.
        """
        return self._intervals(self._model, X, coverage)

    def _task(self) -> Task:
        return Task(classify=False)


def _columns(y: TargetLike, names: list[str]) -> list[np.ndarray]:
    """The true values of a model's several targets."""
    if not is_table(y):
        check_target_count(1, names)
    return TargetTable.of(y, names).columns
