"""Workbooks, ARFF and Parquet."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin.errors import InputError, import_extra
from nearkin.files import dates, numbers
from nearkin.files.cells import by_column
from nearkin.files.labels import distinct_names, fold, listed, quoted
from nearkin.files.layout import Dialect, Layout, split_lines
from nearkin.files.rows import Origin, Rows

WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
PARQUET_MAGIC = b"PAR1"

ARFF_START = re.compile(r"(?:[ \t]*(?:%.*)?\n)*[ \t]*@relation\s", re.IGNORECASE)
ARFF_DATA = re.compile(r"^[ \t]*@data[ \t]*$", re.IGNORECASE | re.MULTILINE)
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(\S+)""", re.IGNORECASE)


def sheet_as_csv(stream: IO[bytes], wanted: str | None, origin: Origin) -> tuple[str, list[str]]:
    """One sheet of a workbook as comma-separated text, and notes on the choice of sheet."""
    import python_calamine as calamine

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        load = cache(partial(book.get_sheet_by_name, load_merged_cells=False))
        names = book.sheet_names
        if wanted is None:
            shown = [s.name for s in book.sheets_metadata if s.visible == s.visible.Visible]
            sizes = {name: load(name).height * load(name).width for name in shown}
            # The first sheet holds the table, unless it is a mere cover page.
            names = [name for name in shown if sizes[name]] or names[:1]
            names.sort(key=lambda name: 10 * sizes.get(name, 0) < max(sizes.values(), default=0))
        else:
            numbered = [name for at, name in enumerate(names, 1) if str(at) == wanted]
            names = [name for name in names if fold(name) == fold(wanted)] or numbered
        if not names:
            raise InputError(
                f"{origin.source} has no sheet {wanted!r}. It has {listed(book.sheet_names, 20)}."
            )
        sheet = load(names[0])
        rows: list[Any] = [[]] * (sheet.start or (0, 0))[0] + sheet.to_python()
    except calamine.CalamineError as error:
        raise InputError(
            f"{origin.source} is not a workbook that can be read ({error}). "
            "If it is a zip archive, unpack it first."
        ) from None
    lines = [Dialect().join([_cell_text(cell) for cell in row]) for row in rows]
    origin.row_starts = np.cumsum([1, *(line.count("\n") for line in lines)])
    notes = [f"Read sheet {quoted(names[0])}; --sheet picks another: {listed(names[1:])}."]
    return "".join(lines), notes if len(names) > 1 else []


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(cell).replace("\r", "")


def arff_layout(head: str, origin: Origin) -> Layout:
    """The layout that an ARFF header declares. The declared kinds go to `origin`."""
    data = ARFF_DATA.search(head)
    header = head[: data.start()] if data else ""
    attributes = list(filter(None, map(_ATTRIBUTE.match, split_lines(header))))
    if not data or not attributes:
        raise InputError(f"{origin.source} is ARFF, but lacks its @attribute or @data lines.")
    lines = [line for line in split_lines(head[data.end() :]) if not line.lstrip().startswith("%")]
    body = "".join(lines)
    types = [attribute[4].lower() for attribute in attributes]
    if body.lstrip().startswith("{") or "relational" in types:
        raise InputError(f"{origin.source} is sparse or relational ARFF. Save it as a plain table.")
    names = distinct_names([found[1] or found[2] or found[3] or "" for found in attributes])
    for name, declared in zip(names, types, strict=True):
        if declared.startswith("{"):
            origin.declared[name] = "category"
        elif declared in ("numeric", "real", "integer"):
            origin.declared[name] = "number"
    quote = '"' if body.count('"') > body.count("'") else "'"
    dialect = Dialect("\t" if "," not in body and "\t" in body else ",", quote, True, "\\")
    sample = by_column([[cell.strip() for cell in row] for _, row in dialect.split(lines)])
    return Layout(dialect, names, len(names), header.count("\n") + 1, [], sample, comment="%")


def parquet_chunks(stream: IO[bytes], origin: Origin, size: int | None) -> Iterator[Rows]:
    parquet, arrow = import_extra("pyarrow.parquet", "parquet"), import_extra("pyarrow", "parquet")
    if not isinstance(stream, io.BufferedReader) or not stream.seekable():
        stream = io.BytesIO(stream.read())  # a Parquet file's index is at its end
    try:
        file = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        origin.header = file.schema_arrow.names
        origin.names, origin.line_word = distinct_names(origin.header), "row"
        for name, column in zip(origin.names, file.schema_arrow, strict=True):
            if arrow.types.is_dictionary(column.type):
                origin.declared[name] = "category"
        first = 1
        whole = size is None or not file.metadata.num_rows
        for batch in [file.read()] if whole else file.iter_batches(size, use_threads=False):
            yield ArrowRows(batch, first, origin)
            first += batch.num_rows
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{origin.source} is a damaged Parquet file ({error}).") from None


class ArrowRows(Rows):
    def __init__(self, batch: Any, first: int, origin: Origin) -> None:
        self.batch, self.first, self.origin, self.notes = batch, first, origin, []

    def parsed(self, position: int) -> NDArray[np.generic] | None:
        column = self.batch.column(position)
        if str(column.type).startswith("decimal"):
            column = column.cast("float64", safe=False)
        if "string" in str(column.type):
            return None
        series = column.to_pandas(date_as_object=False)
        if series.dtype.kind == "M":
            return pd.to_datetime(series, utc=True).dt.tz_localize(None).dt.as_unit("us").to_numpy()
        return series.to_numpy() if series.dtype.kind in "iuf" else None

    def text(self, positions: Sequence[int]) -> list[pd.Series]:
        return [self._text(self.batch.column(position)) for position in positions]

    def _text(self, column: Any) -> pd.Series:
        name = str(column.type)
        if name.startswith(("string", "large_string", "int", "uint", "dictionary<values=string")):
            return column.cast("large_string").fill_null("").dictionary_encode().to_pandas()
        return pd.Series(self._spell(column), dtype=object)

    def _spell(self, column: Any) -> list[str]:
        if column.type == "double":
            return numbers.spell(column.to_numpy(zero_copy_only=False).tolist())
        if column.type == "float":  # str() of a NumPy float32 is its own shortest form
            values = column.to_numpy(zero_copy_only=False)
            return ["" if value != value else str(value) for value in values]
        if str(column.type).startswith("timestamp") and not column.type.tz:
            return dates.spell(column.to_numpy(zero_copy_only=False))
        return ["" if cell is None else str(cell) for cell in column.to_pylist()]

    def lines(self) -> NDArray[np.int64]:
        return self.first + np.arange(self.batch.num_rows)

    def native(self, position: int) -> object:
        return self.batch.column(position)
