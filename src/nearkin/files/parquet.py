"""Parquet, in and out through pyarrow."""

import io
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin.files.outputs import Output, OutputColumn
from nearkin.files.rows import Origin, Rows, cell_text, objects
from nearkin.parsing import dates, numbers
from nearkin.parsing.labels import distinct_names, quoted, tidy
from nearkin.utils.errors import InputError, import_extra

pa, pq = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")


def parquet_chunks(stream: IO[bytes], origin: Origin, size: int | None) -> Iterator[Rows]:
    if not isinstance(stream, io.BufferedReader) or not stream.seekable():
        stream = io.BytesIO(stream.read())  # a Parquet file's index is at its end
    try:
        # As nanoseconds, Spark's timestamps would wrap around after the year 2262.
        settings = {"pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
        file = pq.ParquetFile(stream, buffer_size=1 << 20, **settings)
        origin.header = file.schema_arrow.names
        origin.names = distinct_names(origin.header)
        for name, column in zip(origin.names, file.schema_arrow, strict=True):
            if pa.types.is_dictionary(column.type):
                origin.declared[name] = "category"
        first = 1
        if size is None or not file.metadata.num_rows:
            batches = [file.read(use_threads=False)]
        else:
            batches = file.iter_batches(size, use_threads=False)
        for batch in batches:
            yield ArrowRows(pa.table(batch), first, origin)
            first += batch.num_rows
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{origin.source} is a damaged Parquet file ({error}).") from None


class ArrowRows(Rows):
    def __init__(self, table: Any, first: int, origin: Origin) -> None:
        self.table, self.first, self.origin, self.notes = table, first, origin, []
        for at, kind in enumerate(table.schema.types):
            if getattr(kind, "tz", None):
                with suppress(KeyError, ValueError, pa.ArrowException):  # unknown here
                    origin.zones[at] = "UTC"
                    origin.zones[at] = dates.zone_name(pa.scalar(0, kind).as_py().tzinfo)
            elif getattr(kind, "ordered", False):
                levels = table.column(at).combine_chunks().dictionary.to_pylist()
                origin.orders[origin.names[at]] = [tidy(cell_text(level)) for level in levels]

    def parsed(self, position: int) -> Any:
        column = self.table.column(position)
        kind = column.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return column.to_numpy().astype("datetime64[us]")
        if pa.types.is_duration(kind):
            return column.to_numpy() / np.timedelta64(1, "s")
        if pa.types.is_integer(kind) and column.null_count:
            return numbers.with_gaps(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
        if pa.types.is_decimal(kind):  # whole ones may be too long for a float
            return column.cast("string").cast("float64").to_numpy() if kind.scale else None
        if pa.types.is_floating(kind):
            return column.cast("float64").to_numpy()
        return column.to_numpy() if pa.types.is_integer(kind) else None

    def text(self, positions: Sequence[int]) -> list[pd.Series]:
        return list(map(self._text, positions))

    def _text(self, position: int) -> pd.Series:
        column = self.table.column(position)
        if str(column.type).startswith(("string", "large_string", "int", "dictionary<values=str")):
            return column.cast("large_string").fill_null("").dictionary_encode().to_pandas()
        cells = (cell if cell == cell else None for cell in self.values(position))
        return pd.Series(list(map(cell_text, cells)), dtype=object)

    def lines(self) -> NDArray[np.int64]:
        return self.first + np.arange(self.table.num_rows)

    def values(self, position: int) -> list[Any]:
        column = self.table.column(position)
        if column.type in ("halffloat", "float"):
            return objects(pd.Series(column.to_numpy()))
        if column.type != pa.time64("ns"):  # Python's times stop at microseconds
            with suppress(OverflowError, ValueError):  # and its dates at the year 9999
                return column.to_pylist()
        try:
            return column.cast("string").to_pylist()
        except pa.ArrowException as error:
            name = quoted(self.origin.names[position])
            raise InputError(f"{self.origin.source}, column {name}: {error}") from None

    def nulls(self, position: int) -> NDArray[np.bool_]:
        return self.table.column(position).is_null(nan_is_null=True).to_numpy()


class ParquetOutput(Output):
    """Keeps the chunks on disk until the last one has shown which type holds each column."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.chunks = stream, 0
        self.spool = tempfile.TemporaryFile()  # noqa: SIM115 (until `close`)
        self.types: dict[int, list[Any]] = {}  # by column, those that hold every chunk so far

    def write(self, columns: list[OutputColumn]) -> None:
        rows = columns[0].table.rows if columns[0].table else None
        self.names = [column.name for column in columns]
        self.own = rows.table.schema if isinstance(rows, ArrowRows) else pa.schema([])
        choices = [
            [_filled(rows.table.column(at), column)]
            if isinstance(rows, ArrowRows) and at < len(self.own)
            else _choices(column)
            for at, column in enumerate(columns)
        ]
        for at, arrays in enumerate(choices):
            if at < len(self.own) or arrays[0].type != pa.null():
                kinds = [array.type for array in arrays]
                self.types[at] = [kind for kind in self.types.get(at, kinds) if kind in kinds]
        pickle.dump(choices, self.spool)
        self.chunks += 1

    def close(self, complete: bool) -> None:
        with self.spool:
            if not (complete and self.chunks):
                return
            kinds = [(self.types.get(at) or [pa.string()])[0] for at in range(len(self.names))]
            added = list(zip(self.names, kinds, strict=True))[len(self.own) :]
            schema = pa.schema([*self.own, *added], self.own.metadata)
            self.spool.seek(0)
            with pq.ParquetWriter(self.stream, schema) as writer:
                for _ in range(self.chunks):
                    arrays = [
                        next((a for a in choices if a.type == kind), None) or choices[0].cast(kind)
                        for choices, kind in zip(pickle.load(self.spool), kinds, strict=True)
                    ]
                    writer.write_table(pa.Table.from_arrays(arrays, schema=schema))


def _choices(column: OutputColumn) -> list[Any]:
    """The column as an array of each type that holds it whole, the best first."""
    if column.added is not None and column.added.dtype != object:
        values = column.added
        plain = values.astype(values.cat.categories.dtype) if values.dtype == "category" else values
        return [pa.array(plain, from_pandas=True)]
    cells = column.typed(one_type=True)
    if not any(cell is not None for cell in cells):
        return [pa.nulls(len(cells))]
    arrays = []
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        array = pa.array(cells)
        has_flags = bool in set(map(type, cells))  # which equal 0 and 1
        is_same = array.to_pylist() == cells and has_flags == pa.types.is_boolean(array.type)
        if not pa.types.is_string(array.type) and "struct<>" not in str(array.type) and is_same:
            arrays.append(array)
            if pa.types.is_integer(array.type) or pa.types.is_date(array.type):
                arrays.append(array.cast("float64" if array.type == "int64" else "timestamp[us]"))
    keeps_empty = column.table is not None and column.table.rows.origin.format == "JSON"
    texts = zip(column.text(), cells, strict=True)
    text = [text or ("" if keeps_empty and cell == "" else None) for text, cell in texts]
    return [*arrays, pa.array(text, pa.string())]


def _filled(array: Any, column: OutputColumn) -> Any:
    """An input column in its own type, with only its gaps changed."""
    if column.fills is None or column.table is None:
        return array
    fills, kind, rows = column.fills, array.type, np.arange(len(array))
    if (donors := column.donors()) is not None:  # copying a cell works for any type
        rows[fills.index] = donors
        new = array.slice(0, 0)
    else:
        rows[fills.index] = len(array) + np.arange(len(fills))
        if pa.types.is_duration(kind):
            new = pa.array(
                np.round(fills * (np.timedelta64(1, "s") / np.timedelta64(1, kind.unit)))
            )
            new = new.cast("int64", safe=False)
        elif pa.types.is_temporal(kind):
            new = pa.array(fills)
        elif pa.types.is_integer(kind) and fills.dtype.kind != "M":
            new = pa.array(list(map(round, fills.tolist())), kind)
        elif pa.types.is_decimal(kind) and fills.dtype.kind != "M":
            new = pa.array([f"{value:.{kind.scale}f}" for value in fills.tolist()])
        else:
            new = pa.array(column.table.spell(column.input_name, fills))
        new = pa.chunked_array([new.cast(kind, safe=False)])
    whole = pa.chunked_array([*array.chunks, *new.chunks], kind)
    try:
        return whole.take(rows)
    except pa.ArrowNotImplementedError:  # the view types
        return pa.concat_arrays([whole[int(row) : int(row) + 1].combine_chunks() for row in rows])
