"""Imputation as a scikit-learn transformer."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from nearkin.estimators.base import TableEstimator
from nearkin.impute.fit import fit_imputation
from nearkin.impute.predictor import ImputationModel
from nearkin.neighbors.settings import Settings
from nearkin.table.adapter import TableAdapter
from nearkin.table.containers import take_columns, with_changes
from nearkin.table.decoding import ValueDecoder
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError

FIXED = {
    "metric": "euclidean",
    "p": None,
    "feature_weights": None,
    "criterion": "squared",
    "algorithm": "auto",
}


class KNNImputer(OneToOneFeatureMixin, TransformerMixin, TableEstimator):
    """Fills each missing cell from the nearest rows that have it.

    Numbers and dates get a weighted mean, and categories a vote. Observed cells never change.

    `n_neighbors`, `weights` and `q` each take one value, a list of candidates, or "auto". Each
    column takes the candidate that best restores known cells when they are hidden.

    Parameters
    ----------
    n_neighbors : k. "auto" covers 1 to 64.
    weights, q : as for `KNNClassifier`.
    scale : "standard", "minmax", "robust", or None to compare the columns in their own units.
    guided : whether a second vote may join in, among donors that are near in the columns that bear
        on the missing one. Hidden cells decide its share. "auto" allows it when `n_neighbors` is
        "auto" and there is a `scale`.
    categorical : further columns to treat as categories, by name or position.
    text : further columns to treat as text, by name or position.
    n_jobs : threads. None is every core that the process may use.

    Attributes
    ----------
    n_neighbors_ : each column's k; 0 for an empty or constant column, which needs no vote.
    guided_share_ : each column's share of the guided vote. Above a half, k is that vote's.
    empty_columns_ : the names of the columns that had no value to learn from.
    """

    def __init__(
        self,
        n_neighbors: Any = "auto",
        weights: Any = "distance_squared",
        scale: str | None = "standard",
        *,
        q: Any = "auto",
        guided: bool | str = "auto",
        categorical: Any = None,
        text: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.scale = scale
        self.q = q
        self.guided = guided
        self.categorical = categorical
        self.text = text
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep these rows as the donors, and learn the scales and each column's k."""
        settings = Settings.parse(self.get_params() | FIXED, classify=False)
        if self.guided not in ("auto", True, False):
            raise InputError(f"`guided` must be True, False or 'auto', not {self.guided!r}.")
        self_tuning = settings.ks is None and self.scale is not None
        guided = self_tuning if self.guided == "auto" else bool(self.guided)
        schema, cells = Schema.fit(X, self.categorical, self.text)
        imputation = self._imputation = fit_imputation(schema, cells, settings, guided)
        source = TableAdapter(X)
        self._decoders = [
            ValueDecoder.of(column, source, j, cells[:, schema.own[j]], kind)
            for j, (column, kind) in enumerate(
                zip(schema.columns, source.number_kinds(), strict=True)
            )
        ]
        self._note_columns(schema)
        ks, shares = np.zeros(schema.width, np.int64), np.zeros(schema.width)
        for j, votes in zip(imputation.pool.scaling.sources, imputation.column_votes, strict=True):
            ks[j], shares[j] = votes.k, votes.share
        self.n_neighbors_, self.guided_share_ = ks[schema.own], shares[schema.own]
        self.empty_columns_ = [column.name for column in schema.columns if column.empty]
        return self

    def transform(self, X: Any) -> Any:
        """A filled copy of X, in the same container and with the same columns, dtypes and index.

        It warns of cells that no row could fill. `fill` reports them instead.
        """
        table, (missing, filled, centred) = self._fill(X)
        names = self._imputation.pool.schema.names
        for trouble, counts in {
            "had no value in fit, and stay as they are": missing - filled,
            "have cells with no usable donor, which took the column's centre": centred,
        }.items():
            if counts.any():
                listed = ", ".join(repr(names[j]) for j in np.flatnonzero(counts))
                warnings.warn(f"These columns {trouble}: {listed}.", UserWarning, stacklevel=3)
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        if (chosen or get_config()["transform_output"]) == "default":
            return table
        # scikit-learn is about to label the columns with the fitted names, by position.
        source = TableAdapter(table)
        return take_columns(source, self._imputation.pool.schema.locate(source))

    def fill(self, X: Any) -> tuple[Any, pd.DataFrame]:
        """What `transform` returns, and a report with a line for each fitted column.

        The report counts the cells that were `missing`, those `filled`, and among them those
        `centred` for want of a donor. It also has `n_neighbors`, and whether fit found it `empty`.
        """
        table, (missing, filled, centred) = self._fill(X)
        counts = {"missing": missing, "filled": filled, "centred": centred}
        schema = self._imputation.pool.schema
        facts = {"n_neighbors": self.n_neighbors_, "empty": [c.empty for c in schema.columns]}
        names = pd.Index(schema.names, name="column")
        return table, pd.DataFrame(counts | facts, names)

    def _fill(self, X: Any) -> tuple[Any, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        imputation: ImputationModel = self._fitted("_imputation")
        schema, source = imputation.pool.schema, TableAdapter(X)
        self._check_names(X, schema)
        cells = schema.encode(X, type(self).__name__)
        complete, centred = imputation.fill(cells)
        gaps, centred = np.isnan(cells)[:, schema.own], centred[schema.own]
        missing = gaps.sum(axis=0)
        filled = missing * ~np.isnan(imputation.centres[schema.own])
        changes = {}
        for j, position in enumerate(schema.locate(source)):
            if filled[j]:
                rows = np.flatnonzero(gaps[:, j])
                changes[position] = rows, self._decoders[j].values(complete[rows, schema.own[j]])
        return with_changes(source, changes), (missing, filled, centred)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
