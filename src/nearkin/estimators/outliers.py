"""The public outlier detector."""

from collections.abc import Mapping
from numbers import Real
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from nearkin.estimators.unsupervised import GivenWeights, UnsupervisedEstimator
from nearkin.neighbors.ids import RowIds
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.settings import Settings, one_of
from nearkin.outliers.fit import fit_outliers
from nearkin.table.scaling import SCALES
from nearkin.utils.errors import InputError
from nearkin.utils.typing import ColumnLike, ColumnSelection, TableLike
from nearkin.utils.validation import is_count


class KNNOutlierDetector(OutlierMixin, UnsupervisedEstimator):
    """Find the rows of any table that lie far from their neighbours, and say in which columns.

    A row is never its own neighbour: a query that equals a training row gets that row's score.
    So one fitted detector serves both for its training rows and for new ones.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        The score is minus the mean distance to so many rows [1]_. "auto" takes a weighted mean
        over the nearest 7.5%, of a sample if there are over 2,000 rows. On the quantile scale, it
        adds more for a row that is remote from all, so that outliers cannot hide each other,
        and for a cell that is rare in its column, such as a misspelt label or a -999.
    contamination : float or "auto", default="auto"
        The share of training rows to call outliers, above 0 and at most 0.5. "auto" calls those
        that stand far out from the rest, which may be none.
    metric : str, default="manhattan"
        Any one metric of `KNNClassifier`, which also says which of them take sparse input.
    p : float, default=None
        The power of "minkowski", at least 1. None is 2.
    metric_params : dict, default=None
        For "mahalanobis": the covariance as "V", or its inverse as "VI". None is that of the rows.
    scale : {"quantile", "standard", "minmax", "robust"} or None, default="quantile"
        "quantile" measures a difference by the rows and the empty space that it spans [2]_, under
        the Minkowski metrics; under others it is "robust". The rest are as in `KNNClassifier`.
    feature_weights : array-like of shape (n_features,) or dict, default=None
        Multiplies each scaled column. A dict is by name or position, and other columns get 1.
    categorical : list of str, int or bool, default=None
        Further columns to treat as categories, by name, position or mask.
    text : list of str, int or bool, default=None
        Further columns to treat as free text, by name, position or mask.
    id_column : str or int, default=None
        The column that names each row. It is no feature, and queries need not have it.
    algorithm : {"auto", "brute", "kd_tree"}, default="auto"
        How to search. It changes the speed and never the result.
    n_jobs : int, default=None
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    offset_ : float
        A row whose `score_samples` is below this is an outlier.
    n_neighbors_ : int
        The number of neighbours.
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
    .. [1] F. Angiulli and C. Pizzuti, "Fast Outlier Detection in High Dimensional Spaces",
       PKDD, 2002.
    .. [2] K. M. Ting, Y. Zhu, M. Carman, Y. Zhu and Z.-H. Zhou, "Overcoming Key Weaknesses of
       Distance-based Neighbourhood Methods using a Data Dependent Dissimilarity Measure",
       KDD, 2016.

    Examples
    --------
    >>> import pandas as pd
    >>> from nearkin import KNNOutlierDetector
    >>> people = pd.DataFrame({"age": [31, 35, 38, 33, 36, 340], "kg": [70, 82, 64, 75, 79, 72]})
    >>> detector = KNNOutlierDetector()
    >>> detector.fit_predict(people).tolist()
    [1, 1, 1, 1, 1, -1]
    >>> detector.explain_novelty(people[5:]).idxmax(axis=1).tolist()
    ['age']
    """

    def __init__(
        self,
        n_neighbors: int | Literal["auto"] = "auto",
        *,
        contamination: float | Literal["auto"] = "auto",
        metric: str = "manhattan",
        p: float | None = None,
        metric_params: Mapping[str, ArrayLike] | None = None,
        scale: str | None = "quantile",
        feature_weights: GivenWeights | None = None,
        categorical: ColumnSelection | None = None,
        text: ColumnSelection | None = None,
        id_column: str | int | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.contamination = contamination
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.scale = scale
        self.feature_weights = feature_weights
        self.categorical = categorical
        self.text = text
        self.id_column = id_column
        self.algorithm = algorithm
        self.n_jobs = n_jobs

    def fit_predict(self, X: TableLike, y: ColumnLike | None = None) -> np.ndarray:
        """Fit, and tell which of the rows are outliers.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows.
        y : array-like, default=None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for an outlier, and 1 for any other row.
        """
        return self.fit(X).predict(None)

    def predict(self, X: TableLike | None) -> np.ndarray:
        """Tell which rows are outliers.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            The rows. None is the training rows, each left out.

        Returns
        -------
        ndarray of shape (n_queries,)
            -1 for an outlier, and 1 for any other row.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def decision_function(self, X: TableLike | None) -> np.ndarray:
        """Score rows so that outliers are below zero.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            The rows. None is the training rows, each left out.

        Returns
        -------
        ndarray of shape (n_queries,)
            `score_samples` less `offset_`.
        """
        model = self._model
        cells = self._cells_or_none(model, X)
        return model.predictor.threshold - model.predictor.scores(model.indexes[0], cells)

    def score_samples(self, X: TableLike | None) -> np.ndarray:
        """Score rows so that the lowest are the most abnormal.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            The rows. None is the training rows, each left out.

        Returns
        -------
        ndarray of shape (n_queries,)
            Minus each row's distance from its neighbours.
        """
        model = self._model
        return -model.predictor.scores(model.indexes[0], self._cells_or_none(model, X))

    def explain_novelty(self, X: TableLike | None) -> pd.DataFrame:
        """Name the columns that make each row odd.

        Parameters
        ----------
        X : table of shape (n_queries, n_features), or None
            The rows. None is the training rows, each left out.

        Returns
        -------
        shares : DataFrame of shape (n_queries, n_features)
            Each column's share of the score. A line sums to 1, or is all 0 if the score is.
        """
        model = self._model
        return model.explain_novelty(model.training.cells if X is None else self._cells(model, X))

    @property
    def offset_(self) -> float:
        return -self._model.predictor.threshold

    @property
    def n_neighbors_(self) -> int:
        return self._model.predictor.vote.k

    def _settings(self) -> Settings:
        k, share = self.n_neighbors, self.contamination
        if not is_count(k) and not _is_auto(k):
            raise InputError(
                f"`n_neighbors` must be 'auto' or a whole number of at least 1, not {k!r}."
            )
        if not _is_auto(share) and not (isinstance(share, Real) and 0 < float(share) <= 0.5):
            raise InputError(
                f"`contamination` must be 'auto', or above 0 and at most 0.5, not {share!r}."
            )
        scale = one_of("scale", self.scale, ("quantile", *SCALES))
        return Settings.without_target(
            self.get_params() | {"scale": "robust" if scale == "quantile" else scale}
        )

    def _learn(self, problem: Problem, settings: Settings, ids: RowIds) -> Self:
        k = None if _is_auto(self.n_neighbors) else int(self.n_neighbors)
        share = None if _is_auto(self.contamination) else float(self.contamination)
        model = fit_outliers(problem, settings, k, self.scale == "quantile", share)
        return self._set_model(model.with_ids(ids))


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
