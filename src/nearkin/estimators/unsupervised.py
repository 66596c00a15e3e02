"""What the estimators without a target share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from nearkin.estimators.base import ModelEstimator, with_metric_tags
from nearkin.neighbors.ids import RowIds
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.settings import Settings
from nearkin.table.matrix import fit_schema
from nearkin.utils.typing import ColumnLike, TableLike

GivenWeights: TypeAlias = ArrayLike | Mapping[str, float] | Mapping[int, float]


class UnsupervisedEstimator(ModelEstimator):
    metric: str

    def fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        """Learn the columns' kinds and scales, and keep the rows.

        Parameters
        ----------
        X : table or sparse matrix of shape (n_samples, n_features), or a column of texts
            The rows. They may hold numbers, categories, text, dates and missing cells.
        y : array-like, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        settings, text = self._settings(), self.text
        if (column := _as_text_column(X)) is not None:
            X, text = column.to_frame(), None if self.categorical else [0]
        schema, cells = fit_schema(X, settings.metrics, self.categorical, text, self.id_column)
        if column is not None and column.name is None:
            schema = replace(schema, named=False)
        ids = RowIds.of(X, schema, len(cells))
        return self._learn(Problem.without_target(schema, cells), settings, ids)

    @property
    def n_samples_fit_(self) -> int:
        return len(self._model.training.cells)

    def __sklearn_tags__(self) -> Tags:
        return with_metric_tags(super().__sklearn_tags__(), self.get_params())

    def _settings(self) -> Settings:
        raise NotImplementedError

    def _learn(self, problem: Problem, settings: Settings, ids: RowIds) -> Self:
        raise NotImplementedError

    def _cells(self, model: Model, X: TableLike) -> np.ndarray:
        schema = model.schema
        if len(schema.columns) == 1 and (column := _as_text_column(X)) is not None:
            X = column.to_frame(schema.names[0]) if schema.named else column.to_numpy()[:, None]
        return super()._cells(model, X)


def _as_text_column(table: Any) -> pd.Series | None:
    """A flat list of numbers could be one row as well as one column, so it stays an error."""
    is_list = isinstance(table, list | tuple)
    if is_list and not (table and pd.api.types.is_scalar(table[0])):
        return None
    if not is_list and len(getattr(table, "shape", ())) != 1:
        return None
    if not isinstance(table, pd.Series):
        table = pd.Series(list(table), name=getattr(table, "name", None) or None)
    holds = pd.api.types.infer_dtype(table.dropna().astype(object))
    return table if holds in ("string", "empty") else None
