"""One view of whatever table the caller passes: an array, lists, or a frame of any library."""

import sys
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_dtype

from nearkin.parsing import ZONES, dates
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_columns

FEW_ROWS = 32
NUMBER_KINDS = {"f": "f", "i": "i", "u": "i", "b": "i"}  # a frame's booleans are categories


class TableAdapter:
    """A table's shape, its column names if it has any, and its columns as pandas series."""

    names: list[str] | None = None

    def __init__(self, table: Any) -> None:
        if type(table) is dict:  # a sparse matrix can be a subclass
            try:
                table = pd.DataFrame(table)
            except ValueError as error:
                raise InputError(
                    "A dict must hold a list for each column, all of one length."
                ) from error
        if isinstance(table, pd.DataFrame):
            self.names = list(map(str, table.columns.tolist()))
        elif not isinstance(table, np.ndarray) and (frame := _other_frame(table)) is not None:
            table, self.names = frame, frame.columns
        else:
            table = as_array(table)
        self.table = table
        self.rows, self.width = table.shape
        check_columns(self.width)

    def column(self, position: int) -> pd.Series:
        """The same values get the same dtype, whichever library holds them."""
        if isinstance(self.table, pd.DataFrame):
            return dates.from_utc(numpy_backed(self.table.iloc[:, position]), self.zone(position))
        if isinstance(self.table, np.ndarray):
            values = self.table[:, position]
            if values.dtype.kind == "U":  # one text column turns an array's numbers into text too
                with suppress(ValueError):
                    values = values.astype(np.float64)
            return pd.Series(values.astype(values.dtype.newbyteorder("="), copy=False), copy=False)
        assert self.names is not None
        return _as_pandas(self.table.get_column(self.names[position]))

    def few_values(self) -> list[list[object]] | None:
        """For a frame of a few rows, each column as a list: far quicker than as a series."""
        if self.names is None or not 0 < self.rows <= FEW_ROWS:
            return None
        if isinstance(self.table, pd.DataFrame):
            with suppress(ValueError, OverflowError, NotImplementedError):  # Arrow has wider dates
                return self.table.to_numpy(object).T.tolist()
        elif self.table.implementation.is_polars():
            return list(map(_polars_values, self.table.to_native().get_columns()))
        return None

    def zone(self, position: int) -> str | None:
        """For a pandas frame from `read_table`: the time zone of dates that it holds in UTC."""
        zone = self.table.attrs.get(ZONES, {}).get(self.table.columns[position])
        return zone if zone and is_datetime64_dtype(self.table.iloc[:, position]) else None

    def number_kinds(self) -> list[str]:
        """For each column "f" if it holds plain floats, "i" if integers, and otherwise ""."""
        if isinstance(self.table, np.ndarray):
            return [NUMBER_KINDS.get(self.table.dtype.kind, "")] * self.width
        if isinstance(self.table, pd.DataFrame):
            dtypes = self.table.dtypes.tolist()
            return [
                NUMBER_KINDS.get(dtype.kind, "")
                if isinstance(dtype, np.dtype) and dtype.kind != "b"
                else ""
                for dtype in dtypes
            ]
        return ["f" if d.is_float() else "i" * d.is_integer() for d in self.table.schema.dtypes()]

    def numbers(self, positions: list[int]) -> np.ndarray | None:
        """These columns as one array, if all hold plain numbers: far quicker than one by one."""
        table, every = self.table, positions == list(range(self.width))
        if isinstance(table, np.ndarray):
            return (
                (table if every else table[:, positions])
                if table.dtype.kind in NUMBER_KINDS
                else None
            )
        kinds = self.number_kinds()
        if not positions or not all(kinds[j] for j in positions):
            return None
        if not every:
            table = (
                table.take(positions, axis=1)
                if isinstance(table, pd.DataFrame)
                else table[:, positions]
            )
        return table.to_numpy()

    def positions(self, wanted: list[str]) -> list[int]:
        """Where each of these named columns stands."""
        assert self.names is not None
        counts = Counter(self.names)
        if absent := [name for name in wanted if name not in counts]:
            raise InputError(f"The table lacks these columns: {', '.join(map(repr, absent))}.")
        if repeated := [name for name in wanted if counts[name] > 1]:
            raise InputError(f"Two columns are both named {repeated[0]!r}. Rename one of them.")
        position = {name: j for j, name in enumerate(self.names)}
        return [position[name] for name in wanted]


def is_sparse(table: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # which is slow to import
    return bool(sparse and not isinstance(table, np.ndarray) and sparse.issparse(table))


def as_array(table: Any, or_sparse: bool = False) -> Any:
    """A two-dimensional array, or the table itself if it is a sparse matrix and may be."""
    if is_sparse(table) and not or_sparse:
        raise TypeError(
            "This needs a dense table, not a sparse matrix. Pass X.toarray(), or use a class that "
            "takes sparse input: KNNClassifier, KNNRegressor or NearestNeighbors."
        )
    if isinstance(table, np.ma.MaskedArray):
        table = np.where(table.mask, np.nan, table.data)
    try:
        array = table if is_sparse(table) else np.asarray(table)
    except ValueError as error:
        raise InputError("The rows of the table are not all of one length.") from error
    if array.dtype.kind == "U" and isinstance(table, list | tuple):
        array = np.array(table, dtype=object)  # numbers beside text stay numbers
    if array.ndim != 2:
        raise InputError(
            f"Expected a 2D array or another table of rows and columns, got a {array.ndim}D array. "
            "Reshape your data with reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    return array


def _other_frame(table: Any) -> Any:
    if isinstance(table, list | tuple):
        return None
    import narwhals as nw

    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputError("The frame is lazy. Call its collect() or compute() first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def numpy_backed(column: pd.Series) -> pd.Series:
    """The column in one of pandas' own dtypes, if it has one of Arrow's."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    return from_arrow(column.array.__arrow_array__(), column.name)


def from_arrow(array: Any, name: Any) -> pd.Series:
    """An Arrow array with every value intact: integers do not become floats beside a gap."""
    import pyarrow as pa

    def nullable(arrow_type: Any) -> Any:
        if array.null_count and pa.types.is_integer(arrow_type):
            return pd.array(np.empty(0, arrow_type.to_pandas_dtype())).dtype
        return None

    try:
        return array.to_pandas(types_mapper=nullable)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise InputError(
            f"Column {name!r}, of type {array.type}, cannot be read: {error}"
        ) from error


def _polars_values(series: Any) -> list[object]:
    """Values that Python's own types may not hold are left as the series itself."""
    dtype = series.dtype
    if not dtype.is_temporal():
        return [series] * len(series) if dtype.is_nested() else series.to_list()
    moments, zone = series.to_numpy(), getattr(dtype, "time_zone", None) and "UTC"
    with suppress(ValueError, OverflowError):
        if moments.dtype.kind == "M":
            return [pd.Timestamp(moment, tz=zone) for moment in moments]
    return [series] * len(series)


def _as_pandas(series: Any) -> pd.Series:
    """Convert through NumPy, because polars' own conversion needs pyarrow."""
    import narwhals as nw

    if series.implementation.is_pyarrow():
        return from_arrow(series.to_native(), series.name)
    if series.dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series.cast(nw.String)
        is_ordered = series.dtype == nw.Enum
        levels = [*series.dtype.categories] if is_ordered else text.drop_nulls().unique().to_list()
        numbered = text.replace_strict(levels, range(len(levels)), return_dtype=nw.Int32)
        codes = numbered.fill_null(-1).to_numpy() if levels else np.full(len(series), -1)
        column = pd.Series(pd.Categorical.from_codes(codes, levels, is_ordered))
        # pandas 2 would spell a gap as "nan".
        return column.astype("str").where(column.notna()) if series.dtype == nw.String else column
    if series.dtype.is_nested() or series.dtype in (nw.Int128, nw.UInt128):
        return pd.Series(series.to_list(), dtype=object)
    if series.dtype.is_integer() and series.null_count():
        gaps = series.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), gaps))
    column = pd.Series(series.to_numpy(), copy=False)
    zone = getattr(series.dtype, "time_zone", None)
    return dates.from_utc(column, zone)
