"""Imputation as a scikit-learn transformer."""

import warnings
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Literal, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from nearkin.estimators.base import TableEstimator
from nearkin.impute.fit import fit_imputation
from nearkin.impute.gaps import gaps_of, is_sentinel, with_nulls
from nearkin.impute.predictor import ImputationModel
from nearkin.neighbors.settings import Settings
from nearkin.neighbors.weighting import Weighting
from nearkin.table.adapter import TableAdapter
from nearkin.table.containers import take_columns, with_changes, with_columns
from nearkin.table.decoding import ValueDecoder
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.typing import ColumnSelection, TableLike

TableT = TypeVar("TableT", bound=TableLike)
# The settings of the classic estimators that the imputer does not offer.
FIXED = {
    "metric": "euclidean",
    "p": None,
    "feature_weights": None,
    "criterion": "squared",
    "algorithm": "auto",
}


class GapCounts(NamedTuple):
    """For each column."""

    missing: np.ndarray
    filled: np.ndarray
    centred: np.ndarray


class KNNImputer(OneToOneFeatureMixin, TransformerMixin, TableEstimator):
    """Fills each missing cell from the nearest rows that have it.

    Numbers and dates get a weighted mean, times of day a circular mean, and categories a vote.
    Gaps in free text and identifiers stay, though text that repeats like a label is voted on.
    Observed cells never change.

    Where `n_neighbors`, `weights` or `q` gives several candidates, each column takes the one that
    best restores known cells when they are hidden.

    Parameters
    ----------
    n_neighbors : int, list of int or "auto", default="auto"
        The number of donors, k. "auto" covers 1 to 64.
    weights : str, callable, list of these or "auto", default="distance_squared"
        How much each donor counts, as for `KNNClassifier`. The default is 1 / distance².
    scale : {"standard", "minmax", "robust"} or None, default="standard"
        How to scale the columns for distances. None compares them in their own units.
    q : float, list of float or "auto", default="auto"
        The ratio of each rank's weight to the one before, for `weights="geometric"`.
    guided : bool or "auto", default="auto"
        Whether to blend in a second vote, whose donors are near in the columns that predict the
        missing one. Hidden cells decide its share. "auto" allows it when `n_neighbors` is "auto"
        and there is a `scale`.
    categorical : str, int or list of these, default=None
        Further columns to treat as categories, by name or position.
    text : str, int or list of these, default=None
        Further columns to treat as text, by name or position.
    missing_values : number, str or None, default=nan
        A value that marks a gap, such as -1 or "?". NaN and nulls are gaps in any case.
    add_indicator : bool, default=False
        Whether to append a column `missingindicator_NAME` for each column that had a gap in `fit`.
        It is 1.0 where the cell was missing, and else 0.0.
    n_jobs : int, default=None
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    n_neighbors_ : ndarray of shape (n_features_in_,)
        Each column's k, or 0 if it is constant or is not filled.
    guided_share_ : ndarray of shape (n_features_in_,)
        Each column's share of the guided vote. Above a half, `n_neighbors_` is that vote's.
    indicator_ : sklearn.impute.MissingIndicator or None
        With `add_indicator`, its `features_` are the positions of the columns that get one.
    empty_columns_ : list of str
        The columns that had no value to learn from.
    column_kinds_ : dict of str to str
        Each column's kind: "number", "date", "time", "category", "text" or "ignored".
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if the table had any.

    References
    ----------
    .. [1] O. Troyanskaya et al., "Missing value estimation methods for DNA microarrays",
       Bioinformatics 17(6), 2001.

    Examples
    --------
    >>> import pandas as pd
    >>> from nearkin import KNNImputer
    >>> flats = pd.DataFrame({"area": [30, 32, 80, 90], "kind": ["studio", None, "loft", "loft"]})
    >>> KNNImputer(n_neighbors=1).fit_transform(flats)["kind"].tolist()
    ['studio', 'studio', 'loft', 'loft']
    """

    def __init__(
        self,
        n_neighbors: int | Iterable[int] | Literal["auto"] = "auto",
        weights: Weighting | Iterable[Weighting] = "distance_squared",
        scale: Literal["standard", "minmax", "robust"] | None = "standard",
        *,
        q: float | Iterable[float] | Literal["auto"] = "auto",
        guided: bool | Literal["auto"] = "auto",
        categorical: ColumnSelection | None = None,
        text: ColumnSelection | None = None,
        missing_values: Hashable = np.nan,
        add_indicator: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.scale = scale
        self.q = q
        self.guided = guided
        self.categorical = categorical
        self.text = text
        self.missing_values = missing_values
        self.add_indicator = add_indicator
        self.n_jobs = n_jobs

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Keep these rows as the donors, and learn the scales and each column's k.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows, which may have gaps.
        y : object, default=None
            Ignored.

        Returns
        -------
        self : KNNImputer
            The fitted imputer.
        """
        settings = Settings.parse(self.get_params() | FIXED, classify=False)
        if self.guided not in ("auto", True, False):
            raise InputError(f"`guided` must be True, False or 'auto', not {self.guided!r}.")
        self_tuning = settings.ks is None and self.scale is not None
        guided = self_tuning if self.guided == "auto" else bool(self.guided)
        if self.add_indicator not in (True, False):
            raise InputError(f"`add_indicator` must be True or False, not {self.add_indicator!r}.")
        sentinel = self.missing_values if is_sentinel(self.missing_values) else None
        if sentinel is not None:
            X = with_nulls(TableAdapter(X), sentinel).table
        schema, cells = Schema.fit(X, self.categorical, self.text)
        imputation = fit_imputation(schema, cells, settings, guided)
        self._imputation, self._sentinel = imputation, sentinel
        source = TableAdapter(X)
        self._decoders = [
            ValueDecoder.of(column, source, j, cells[:, schema.own[j]], kind)
            for j, (column, kind) in enumerate(
                zip(schema.columns, source.number_kinds(), strict=True)
            )
        ]
        self._note_columns(schema)
        self.n_neighbors_ = np.zeros(self.n_features_in_, np.int64)
        self.guided_share_ = np.zeros(self.n_features_in_)
        for j, votes in imputation.votes.items():
            self.n_neighbors_[j], self.guided_share_[j] = votes.k, votes.share
        self.empty_columns_ = [column.name for column in schema.columns if column.empty]
        self.indicator_ = None
        if self.add_indicator:
            from sklearn.impute import MissingIndicator  # slow to import

            marker = float(sentinel) if isinstance(sentinel, Real) else np.nan
            marker = marker if np.isfinite(marker) else np.nan  # scikit-learn refuses infinity
            row = np.where(gaps_of(source, schema, cells).any(axis=0), marker, float(marker == 0))
            self.indicator_ = MissingIndicator(missing_values=marker, error_on_new=False).fit([row])
        return self

    def transform(self, X: TableT) -> TableT:
        """Fill the gaps, and warn of those that no row could fill.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows to fill.

        Returns
        -------
        filled : data frame or ndarray
            A copy of X in the same container, with the same columns, dtypes and index, and then
            any indicators. An array of integers becomes one of floats if `missing_values` is given.
        """
        table, gaps, counts = self._fill(X)
        schema = self._imputation.pool.schema
        is_empty = np.array([column.empty for column in schema.columns])
        left = counts.missing > counts.filled
        for trouble, columns in {
            "had no value in fit, and stay as they are": left & is_empty,
            "hold free text or identifiers, so their gaps stay": left & ~is_empty,
            "have cells with no usable donor, which took the column's centre": counts.centred,
        }.items():
            if columns.any():
                listed = ", ".join(repr(schema.names[j]) for j in np.flatnonzero(columns))
                warnings.warn(f"These columns {trouble}: {listed}.", UserWarning, stacklevel=3)
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (chosen or get_config()["transform_output"]) != "default":
            # scikit-learn is about to label the columns with the fitted names, by position.
            source = TableAdapter(table)
            table = take_columns(source, schema.locate(source))
        return self._with_indicators(table, gaps)

    def fill(self, X: TableT) -> tuple[TableT, pd.DataFrame]:
        """Fill the gaps, and report on them in place of the warnings of `transform`.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows to fill.

        Returns
        -------
        filled : data frame or ndarray
            As from `transform`.
        report : pandas.DataFrame
            A line for each fitted column. It counts the cells that were `missing`, those `filled`,
            and among them those `centred` for want of a donor. It also has `n_neighbors`, and
            whether `fit` found the column `empty`.
        """
        table, gaps, counts = self._fill(X)
        schema = self._imputation.pool.schema
        report = pd.DataFrame(counts._asdict(), pd.Index(schema.names, name="column"))
        is_empty = [column.empty for column in schema.columns]
        report = report.assign(n_neighbors=self.n_neighbors_, empty=is_empty)
        return self._with_indicators(table, gaps), report

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name the fitted columns, and then any indicators.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input columns. They must be `feature_names_in_`, if there are any.

        Returns
        -------
        names : ndarray of str objects
            One for each column of the output.
        """
        names = super().get_feature_names_out(input_features).tolist()
        return np.array(names + self._indicator_names(names), object)

    def _indicator_names(self, names: list[str]) -> list[str]:
        taken, found = set(names), []
        for j in self.indicator_.features_ if self.indicator_ else []:
            name = f"missingindicator_{names[j]}"
            while name in taken:
                name += "_"
            taken.add(name)
            found.append(name)
        return found

    def _with_indicators(self, table: TableT, gaps: np.ndarray) -> TableT:
        if self.indicator_ is None:
            return table
        names = self._indicator_names(self._imputation.pool.schema.names)
        marks = gaps[:, self.indicator_.features_].astype(np.float64)
        return with_columns(TableAdapter(table), names, marks)

    def _fill(self, X: TableT) -> tuple[TableT, np.ndarray, GapCounts]:
        """The filled table, a mask of its gaps by fitted column, and their counts."""
        imputation: ImputationModel = self._fitted("_imputation")
        schema, source = imputation.pool.schema, TableAdapter(X)
        self._check_names(X, schema)
        nulled = source
        if self._sentinel is not None:
            nulled = with_nulls(source, self._sentinel)
            X = nulled.table
            if isinstance(X, np.ndarray) and source.table.dtype.kind in "iub":
                source = TableAdapter(source.table.astype(np.float64))
        cells = schema.encode(X, type(self).__name__)
        complete, centred = imputation.fill(cells)
        gaps, positions = gaps_of(nulled, schema, cells), schema.locate(source)
        missing = gaps.sum(axis=0)
        filled = missing * ~np.isnan(imputation.pool.centres)
        changes = {}
        for j, position in enumerate(positions):
            if filled[j]:
                rows = np.flatnonzero(gaps[:, j])
                changes[position] = rows, self._decoders[j].values(complete[rows, j])
        return with_changes(source, changes), gaps, GapCounts(missing, filled, centred)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
