"""Hands a table back in the caller's own container, with its dtypes and index."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_object_dtype

from nearkin.table.adapter import TableAdapter, from_arrow
from nearkin.utils.errors import InputError

# For a column: the rows to change, and their new values as an array that pandas accepts.
Changes = Mapping[int, tuple[np.ndarray, Any]]


def take_columns(source: TableAdapter, positions: list[int]) -> Any:
    table = source.table
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, positions]
    return table[:, positions] if isinstance(table, np.ndarray) else table[:, positions].to_native()


def with_columns(source: TableAdapter, names: list[str], values: np.ndarray) -> Any:
    """A copy with these columns of floats at its end. An array of floats keeps its dtype."""
    table = source.table
    if isinstance(table, np.ndarray):
        dtype = {"f": table.dtype, "i": float, "u": float, "b": float}.get(table.dtype.kind, object)
        return np.hstack([table.astype(dtype, copy=False), values.astype(dtype)])
    if isinstance(table, pd.DataFrame):
        wider = pd.concat([table, pd.DataFrame(values, table.index, names)], axis=1)
        wider.attrs = table.attrs
        return wider
    import narwhals as nw

    lines = zip(names, np.ascontiguousarray(values.T), strict=True)
    new = [nw.new_series(name, line, backend=table.implementation) for name, line in lines]
    return table.with_columns(new).to_native()


def with_changes(source: TableAdapter, changes: Changes) -> Any:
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
            if source.zone(position) and getattr(values, "tz", None):
                values = values.tz_convert(None)
            table.isetitem(position, _changed_pandas(table.iloc[:, position], rows, values))
        return table
    names = table.columns
    if table.implementation.is_pyarrow():
        import pyarrow as pa

        table = table.to_native()
        columns = table.columns
        for position, change in changes.items():
            columns[position] = _changed_arrow(columns[position], names[position], *change)
        fields = [field.with_type(c.type) for field, c in zip(table.schema, columns, strict=True)]
        return pa.table(columns, schema=pa.schema(fields, table.schema.metadata))
    changed = [_changed_other(table.get_column(names[j]), *change) for j, change in changes.items()]
    return (table.with_columns(changed) if changed else table.clone()).to_native()


def _changed_pandas(column: pd.Series, rows: np.ndarray, values: Any) -> pd.Series:
    dtype = column.dtype
    if dtype == np.float64 and isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        numbers = column.to_numpy(copy=True)  # several times as quick as the general way
        numbers[rows] = values
        return pd.Series(numbers, column.index, name=column.name, copy=False)
    new = pd.Series(values)
    if isinstance(dtype, pd.ArrowDtype):
        changed = _changed_arrow(column.array.__arrow_array__(), column.name, rows, values)
        return pd.Series(pd.arrays.ArrowExtensionArray(changed), column.index)
    if dtype.kind == "M" and infer_dtype(new) == "date":
        new = pd.to_datetime(new)
    elif is_object_dtype(dtype) and new.dtype.kind == "M" and infer_dtype(column) == "date":
        new = new.dt.date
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


def _changed_arrow(array: Any, name: Any, rows: np.ndarray, values: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_decimal(array.type) and np.asarray(values).dtype.kind in "fiu":
        values = [Decimal(f"{value:.{array.type.scale}f}") for value in values]
    changed = _changed_pandas(from_arrow(array, name), rows, values)
    for arrow_type in array.type, None:  # a wider type, if its own cannot hold the new values
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(changed, arrow_type)
    raise InputError(f"Column {name!r}, of type {array.type}, cannot hold {values[0]!r}.")


def _in_zone(times: pd.Series, zone: Any) -> pd.Series:
    return times.dt.tz_convert(zone) if times.dt.tz and zone else times.dt.tz_localize(zone)


def _changed_other(column: Any, rows: np.ndarray, values: Any) -> Any:
    import narwhals as nw

    dtype, new = column.dtype, pd.Series(values).infer_objects()
    if zone := getattr(new.dtype, "tz", None):
        new = new.dt.tz_convert(None)
    if new.dtype.kind in "Mm" and new.dt.unit == "s":  # polars has no such unit
        new = new.dt.as_unit("ms")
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
