"""Hands a table back in the caller's own container, with its dtypes and index."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nearkin.schema.source import Source

# For a column: the rows to change, and their new values as an array that pandas accepts.
Changes = Mapping[int, tuple[np.ndarray, Any]]


def take_columns(source: Source, positions: list[int]) -> Any:
    table = source.table
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, positions]
    return table[:, positions] if isinstance(table, np.ndarray) else table[:, positions].to_native()


def values_at(source: Source, position: int, rows: np.ndarray) -> list[Any]:
    if isinstance(source.table, pd.DataFrame | np.ndarray):
        return source.column(position).iloc[rows].tolist()
    return source.table[:, position][rows.tolist()].to_list()


def with_changes(source: Source, changes: Changes) -> Any:
    """A copy in which only these cells differ. A dtype widens only if it cannot hold its values."""
    table = source.table
    if isinstance(table, np.ndarray):
        fits = all(np.asarray(values).dtype.kind in "fiub" for _, values in changes.values())
        table = table.copy() if fits else table.astype(object)
        for position, (rows, values) in changes.items():
            table[rows, position] = values if fits else np.asarray(values, object)
        return table
    if isinstance(table, pd.DataFrame):
        table = table.copy()
        for position, (rows, values) in changes.items():
            table.isetitem(position, _changed_pandas(table.iloc[:, position], rows, values))
        return table
    changed = [_changed_other(table[:, position], *change) for position, change in changes.items()]
    return (table.with_columns(changed) if changed else table.clone()).to_native()


def _changed_pandas(column: pd.Series, rows: np.ndarray, values: Any) -> pd.Series:
    new, dtype = pd.Series(values), column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(new[~new.isin(dtype.categories)].unique())
    elif isinstance(dtype, pd.PeriodDtype):
        new = new.dt.to_period(dtype.freq)
    elif dtype.kind == "M" and new.dtype.kind == "M":
        new = _in_zone(new, column.dt.tz).astype(dtype)
    elif dtype.kind == "m" or (dtype.kind == "f" and new.dtype.kind in "fiu"):
        new = new.astype(dtype)
    elif dtype.kind in "iu" and new.dtype.kind == "f":
        new = new.round()
    column = column.copy()
    try:
        column.iloc[rows] = new.array
    except (TypeError, ValueError):
        # Such as text for a column with no values, which pandas takes for numbers.
        if len(rows) == len(column):
            return new.infer_objects().set_axis(column.index)
        column = column.astype(object)
        column.iloc[rows] = new.array
    return column


def _in_zone(times: pd.Series, zone: Any) -> pd.Series:
    return times.dt.tz_convert(zone) if times.dt.tz and zone else times.dt.tz_localize(zone)


def _changed_other(column: Any, rows: np.ndarray, values: Any) -> Any:
    import narwhals as nw

    dtype, new = column.dtype, pd.Series(values).infer_objects()
    if zone := getattr(new.dtype, "tz", None):
        new = new.dt.tz_convert(None)
    plain = new.to_numpy() if new.dtype.kind in "fiubMm" else new.tolist()
    new = nw.new_series(column.name, plain, backend=column.implementation)
    if zone:
        new = new.dt.replace_time_zone("UTC").dt.convert_time_zone(str(zone))
    if len(rows) == len(column) and (
        dtype == nw.Unknown or dtype.is_float() > new.dtype.is_numeric()
    ):
        return new
    if dtype.is_integer() and new.dtype.is_float():
        new = new.round()
    if dtype == nw.Enum:
        dtype = nw.Enum(list(dict.fromkeys([*dtype.categories, *plain])))
    if dtype in (nw.Enum, nw.Categorical):
        return column.cast(nw.String).scatter(rows.tolist(), new.cast(nw.String)).cast(dtype)
    return column.scatter(rows.tolist(), new.cast(dtype))
