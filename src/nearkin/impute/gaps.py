"""Which cells of a table are gaps, with any that a sentinel such as -1 or "?" marks."""

from collections.abc import Hashable
from numbers import Real

import numpy as np
import pandas as pd

from nearkin.table.adapter import TableAdapter
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError


def is_sentinel(missing_values: Hashable) -> bool:
    """Whether it marks any cells beyond the nulls, which are always gaps."""
    if not pd.api.types.is_scalar(missing_values):
        raise InputError(f"`missing_values` must be one value, not {missing_values!r}.")
    return not pd.isna(missing_values)


def with_nulls(source: TableAdapter, sentinel: Hashable) -> TableAdapter:
    """The table with a null wherever it holds the sentinel."""
    table = source.table
    if isinstance(table, np.ndarray):
        if table.dtype.kind in "fiub":
            marked = table == (sentinel if isinstance(sentinel, Real) else np.nan)
            return TableAdapter(np.where(marked, np.nan, table))
        marked = _marked(pd.Series(table.ravel()), sentinel).reshape(table.shape)
        return TableAdapter(np.where(marked, np.array(None), table)) if marked.any() else source
    columns = [source.column(j) for j in range(source.width)]
    for j, column in enumerate(columns):
        if (marked := _marked(column, sentinel)).any():
            if isinstance(column.dtype, pd.CategoricalDtype):
                columns[j] = column.cat.remove_categories(column[marked].unique())
            else:  # integers stay integers
                nullable = column.convert_dtypes() if column.dtype.kind in "iub" else column
                columns[j] = nullable.mask(marked)
    return TableAdapter(pd.concat(columns, axis=1, keys=source.names))


def gaps_of(source: TableAdapter, schema: Schema, cells: np.ndarray) -> np.ndarray:
    """A mask with a column for each of the schema's. `cells` are those of the source."""
    gaps, positions = np.isnan(cells)[:, schema.own], schema.locate(source)
    # In plain numbers every missing cell is a gap, which saves fetching their columns.
    kinds, any_gap = source.number_kinds(), gaps.any(axis=0)
    for j, column in enumerate(schema.columns):
        if column.kind == "ignored":  # its cells do not show its gaps
            gaps[:, j] = source.column(positions[j]).isna()
        elif any_gap[j] and not (column.kind == "number" and kinds[positions[j]]):
            gaps[:, j] = column.fillable(source.column(positions[j]), cells[:, schema.own[j]])
    return gaps


def _marked(column: pd.Series, sentinel: Hashable) -> np.ndarray:
    marked = np.array((column == sentinel).to_numpy(bool, na_value=False))
    if column.dtype.kind in "bO" and not isinstance(sentinel, str):  # False equals 0, but is not 0
        truths = [isinstance(value, bool | np.bool_) for value in column[marked].tolist()]
        marked[marked] = np.equal(truths, isinstance(sentinel, bool | np.bool_))
    return marked
