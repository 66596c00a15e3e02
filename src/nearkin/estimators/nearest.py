"""Similar rows, and the graphs that join them, without a target."""

from collections.abc import Mapping
from typing import Self

from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearkin.classic.fit import fit_classic
from nearkin.estimators.queries import GRAPH_MODES, NeighborQueries, checked_radius
from nearkin.estimators.unsupervised import GivenWeights, UnsupervisedEstimator
from nearkin.neighbors.ids import RowIds
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.settings import Settings, one_of
from nearkin.utils.errors import InputError
from nearkin.utils.typing import ColumnSelection, TableLike
from nearkin.utils.validation import is_count


class NeighborSearch(UnsupervisedEstimator, NeighborQueries):
    """As in scikit-learn, these two are read at each query, so they may change after `fit`."""

    n_neighbors: int = 5
    radius: float = 1.0

    def _settings(self) -> Settings:
        if not is_count(self.n_neighbors):
            raise InputError(
                f"`n_neighbors` must be a whole number of at least 1, not {self.n_neighbors!r}."
            )
        checked_radius(self.radius)
        return Settings.without_target(self.get_params())

    def _learn(self, problem: Problem, settings: Settings, ids: RowIds) -> Self:
        return self._set_model(fit_classic(problem, settings)[0].with_ids(ids))

    def _own_k(self, model: Model) -> int:
        return self.n_neighbors

    def _own_radius(self, model: Model) -> float:
        return self.radius


class NearestNeighbors(NeighborSearch):
    """Find the most similar rows of any table, exactly.

    Columns are scaled and compared as in `KNNClassifier`, so a name is near its misspellings [1]_.
    With ``scale=None``, a table of numbers gives the results of scikit-learn's class of this name.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many rows `kneighbors` finds, unless it is told otherwise.
    radius : float, default=1.0
        The same for `radius_neighbors`.
    metric : str, default="euclidean"
        Any one metric of `KNNClassifier`, which also says which of them take sparse input.
    p : float, default=None
        The power of "minkowski", at least 1. None is 2.
    metric_params : dict, default=None
        For "mahalanobis": the covariance as "V", or its inverse as "VI". None is that of the rows.
    scale : {"standard", "minmax", "robust"} or None, default="standard"
        What divides each number: its column's standard deviation, range or interquartile range.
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
    .. [1] E. Ukkonen, "Approximate String-Matching with q-grams and Maximal Matches",
       Theoretical Computer Science 92(1), 1992.

    Examples
    --------
    >>> from nearkin import NearestNeighbors
    >>> towns = ["Long Eaton", "Little Eaton", "Long Melford", "Eaton Socon"]
    >>> search = NearestNeighbors(n_neighbors=1).fit(towns)
    >>> search.kneighbors(["litle eaton"], return_distance=False)
    array([[1]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        metric: str = "euclidean",
        p: float | None = None,
        metric_params: Mapping[str, ArrayLike] | None = None,
        scale: str | None = "standard",
        feature_weights: GivenWeights | None = None,
        categorical: ColumnSelection | None = None,
        text: ColumnSelection | None = None,
        id_column: str | int | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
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


class GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborSearch):
    mode: str

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _settings(self) -> Settings:
        one_of("mode", self.mode, GRAPH_MODES)
        return super()._settings()


class KNeighborsTransformer(GraphTransformer):
    """Turn any table into the sparse graph of its rows' nearest neighbours.

    It goes ahead of an estimator with ``metric="precomputed"``, such as Isomap [1]_ or t-SNE.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours. A training row is its own nearest, so as in scikit-learn, the
        mode "distance" gives each row one entry more.
    mode : {"distance", "connectivity"}, default="distance"
        Whether an entry is the distance or 1.
    metric : str, default="euclidean"
        Any one metric of `KNNClassifier`, which also says which of them take sparse input.
    p : float, default=None
        The power of "minkowski", at least 1. None is 2.
    metric_params : dict, default=None
        For "mahalanobis": the covariance as "V", or its inverse as "VI". None is that of the rows.
    scale : {"standard", "minmax", "robust"} or None, default="standard"
        What divides each number: its column's standard deviation, range or interquartile range.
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
    .. [1] J. B. Tenenbaum, V. de Silva and J. C. Langford, "A Global Geometric Framework for
       Nonlinear Dimensionality Reduction", Science 290(5500), 2000.

    Examples
    --------
    >>> from nearkin import KNeighborsTransformer
    >>> KNeighborsTransformer(1, scale=None).fit_transform([[0], [1], [5]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: str = "distance",
        metric: str = "euclidean",
        p: float | None = None,
        metric_params: Mapping[str, ArrayLike] | None = None,
        scale: str | None = "standard",
        feature_weights: GivenWeights | None = None,
        categorical: ColumnSelection | None = None,
        text: ColumnSelection | None = None,
        id_column: str | int | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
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

    def transform(self, X: TableLike) -> csr_matrix:
        """Join each row to its nearest training rows.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The rows.

        Returns
        -------
        graph : scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            Each row's entries are nearest first, and a distance of 0 is stored.
        """
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


class RadiusNeighborsTransformer(GraphTransformer):
    """Turn any table into the sparse graph of the rows within a radius of each other.

    It goes ahead of an estimator with ``metric="precomputed"``, such as DBSCAN [1]_.

    Parameters
    ----------
    radius : float, default=1.0
        A row at exactly this distance is included.
    mode : {"distance", "connectivity"}, default="distance"
        Whether an entry is the distance or 1.
    metric : str, default="euclidean"
        Any one metric of `KNNClassifier`, which also says which of them take sparse input.
    p : float, default=None
        The power of "minkowski", at least 1. None is 2.
    metric_params : dict, default=None
        For "mahalanobis": the covariance as "V", or its inverse as "VI". None is that of the rows.
    scale : {"standard", "minmax", "robust"} or None, default="standard"
        What divides each number: its column's standard deviation, range or interquartile range.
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
    .. [1] M. Ester, H.-P. Kriegel, J. Sander and X. Xu, "A Density-Based Algorithm for Discovering
       Clusters in Large Spatial Databases with Noise", KDD, 1996.

    Examples
    --------
    >>> from nearkin import RadiusNeighborsTransformer
    >>> RadiusNeighborsTransformer(2, scale=None).fit_transform([[0], [1], [5]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        mode: str = "distance",
        metric: str = "euclidean",
        p: float | None = None,
        metric_params: Mapping[str, ArrayLike] | None = None,
        scale: str | None = "standard",
        feature_weights: GivenWeights | None = None,
        categorical: ColumnSelection | None = None,
        text: ColumnSelection | None = None,
        id_column: str | int | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.radius = radius
        self.mode = mode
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

    def transform(self, X: TableLike) -> csr_matrix:
        """Join each row to the training rows in its range.

        Parameters
        ----------
        X : table of shape (n_queries, n_features)
            The rows.

        Returns
        -------
        graph : scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit_)
            Each row's entries are nearest first, and a distance of 0 is stored.
        """
        return self.radius_neighbors_graph(X, mode=self.mode)
