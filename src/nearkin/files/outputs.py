"""What a chunk of output holds, and the formats whose cells have types: Excel and Parquet."""

import io
import re
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import IO, Any

import numpy as np
import pandas as pd

from nearkin.errors import InputError, import_extra
from nearkin.files import dates, numbers
from nearkin.files.table import Table

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_576, 16_384, 32_767
_SHEET_DIGITS = 15  # a spreadsheet rounds longer numbers
_CODE = re.compile(rf"[+0]\d+|-?\d{{{_SHEET_DIGITS + 1},}}")  # digits that a number would change


def spell(values: pd.Series) -> list[str]:
    """A new column as text, with empty cells for missing values."""
    if values.dtype.kind == "f":
        return numbers.spell(values.to_numpy(float, na_value=np.nan).tolist())
    if values.dtype.kind == "M":
        return dates.spell(values.to_numpy())
    return list(map(str, values.to_numpy(object, na_value="").tolist()))


@dataclass
class Part:
    """One chunk of the output."""

    names: list[str]
    table: Table | None
    added: list[pd.Series]
    filled: pd.DataFrame | None

    def _fills(self, name: str) -> pd.Series | None:
        """The values for a column's gaps, indexed by the position of their rows."""
        if self.table is None or self.filled is None or name not in self.filled:
            return None
        values = self.filled[name].reset_index(drop=True)
        values = values[self.table.frame[name].isna().to_numpy() & values.notna()]
        return values if len(values) else None

    def cells(self) -> list[list[str]]:
        """The table's columns as typed, with their gaps filled."""
        columns = []
        for name, typed in self.table.cells.items() if self.table else ():
            cells = typed.to_numpy(object, copy=True)
            if self.table and (fills := self._fills(name)) is not None:
                cells[fills.index] = self.table.spell(name, fills)
            columns.append(cells.tolist())
        return columns

    def values(self, position: int) -> pd.Series | None:
        """A column of the table, with its gaps filled, if it holds numbers or dates."""
        if self.table is None or self.table.columns[position].kind not in ("number", "date"):
            return None
        values = self.table.frame.iloc[:, position].reset_index(drop=True)
        fills = self._fills(self.table.columns[position].name)
        return values if fills is None else values.fillna(fills.astype(values.dtype))

    def is_filled(self, name: str) -> bool:
        return self._fills(name) is not None


class Output(ABC):
    @abstractmethod
    def write(self, part: Part) -> None: ...

    @abstractmethod
    def close(self, complete: bool) -> None:
        """Finish the file, or only release what it holds if writing was cut short."""


class WorkbookOutput(Output):
    def __init__(self, stream: IO[bytes]) -> None:
        import xlsxwriter

        self.stream, self.packed, self.row = stream, io.BytesIO(), 0
        self.scratch = tempfile.TemporaryDirectory()
        settings = {"constant_memory": True, "tmpdir": self.scratch.name, "use_zip64": True}
        self.book = xlsxwriter.Workbook(self.packed, settings)
        self.sheet = self.book.add_worksheet()
        self.day = self.book.add_format({"num_format": "yyyy-mm-dd"})
        self.moment = self.book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})

    def write(self, part: Part) -> None:
        columns = [self._typed(part, at, cells) for at, cells in enumerate(part.cells())]
        columns += [values.to_numpy(object, na_value="").tolist() for values in part.added]
        if (
            self.row + len(columns[0]) + (not self.row) > _SHEET_ROWS
            or len(columns) > _SHEET_COLUMNS
        ):
            raise InputError(
                f"A sheet holds at most {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. "
                "Write to .csv or .parquet instead."
            )
        for row in [*([] if self.row else [part.names]), *zip(*columns, strict=True)]:
            for position, cell in enumerate(row):
                self._put(position, cell)
            self.row += 1

    @staticmethod
    def _typed(part: Part, position: int, cells: list[str]) -> list[Any]:
        values = part.values(position)
        if values is not None:
            return values.astype(object).where(values.notna(), cells).tolist()
        if part.table and part.table.columns[position].kind == "category":
            # A label turns into a number only if that number is shown exactly as the label was.
            return [
                int(c) if c.isdecimal() and len(c) <= _SHEET_DIGITS and str(int(c)) == c else c
                for c in cells
            ]
        decimal = part.table.rows.origin.decimal if part.table else None
        return [_untyped_cell(cell, decimal or ".") for cell in cells]

    def _put(self, position: int, cell: Any) -> None:
        place = (self.row, position)
        if isinstance(cell, bool):
            self.sheet.write_boolean(*place, cell)
        elif isinstance(cell, int | float) and abs(cell) < (
            1e15 if isinstance(cell, int) else np.inf
        ):
            self.sheet.write_number(*place, cell)
        elif isinstance(cell, datetime) and cell.year > 1900 and not cell.tzinfo:
            self.sheet.write_datetime(
                *place, cell, self.moment if cell.time() != datetime.min.time() else self.day
            )
        elif len(text := str(cell)) > _CELL_LENGTH:
            raise InputError(
                f"Row {self.row} has a cell of {len(text):,} characters, and a sheet's cell holds "
                f"{_CELL_LENGTH:,}. Write to .csv or .parquet instead."
            )
        elif text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter takes this for markup
            self.sheet.write_rich_string(*place, text[:1], text[1:2], text[2:])
        elif text:
            self.sheet.write_string(*place, text)  # never a formula or a link

    def close(self, complete: bool) -> None:
        with self.scratch:
            if complete:
                self.book.close()
                self.stream.write(self.packed.getbuffer())
            else:
                self.sheet._opt_close()


def _untyped_cell(cell: str, decimal: str) -> Any:
    """A cell of a column that has no kind: a number or a date if it plainly is one."""
    if numbers.is_plain(cell, decimal) and not _CODE.fullmatch(cell):
        value = float(cell.replace(",", "."))
        return value if np.isfinite(value) else cell
    if dates.is_date(cell):
        with suppress(ValueError):
            moment = datetime.fromisoformat(cell)
            return moment if moment.year > 1900 and not moment.tzinfo else cell
    return cell


class ParquetOutput(Output):
    def __init__(self, stream: IO[bytes]) -> None:
        self.arrow = import_extra("pyarrow", "parquet")
        self.parquet = import_extra("pyarrow.parquet", "parquet")
        self.stream = stream
        self.writer: Any = None

    def write(self, part: Part) -> None:
        columns = self._columns(part, part.table) if part.table else []
        for values in part.added:
            plain = (
                values.astype(values.cat.categories.dtype) if values.dtype == "category" else values
            )
            columns.append(self.arrow.array(plain, from_pandas=True))
        chunk = self.arrow.table(columns, names=part.names)
        self.writer = self.writer or self.parquet.ParquetWriter(self.stream, chunk.schema)
        self.writer.write_table(chunk.cast(self.writer.schema))

    def _columns(self, part: Part, table: Table) -> list[Any]:
        columns, cells = [], None
        for position, column in enumerate(table.columns):
            native: Any = table.rows.native(position)
            if native is not None and not part.is_filled(column.name):
                columns.append(native)
            elif (values := part.values(position)) is not None:
                # A later chunk may hold fractions where this one has only whole numbers.
                values = values.astype(float) if column.kind == "number" else values
                columns.append(self.arrow.array(values, from_pandas=True))
            else:
                cells = cells or part.cells()
                columns.append(self.arrow.array([c or None for c in cells[position]], "string"))
            if native is not None and columns[-1] is not native:
                with suppress(
                    self.arrow.ArrowException
                ):  # a fraction cannot fill an integer column
                    columns[-1] = columns[-1].cast(native.type)
        return columns

    def close(self, complete: bool) -> None:
        if self.writer:
            self.writer.close()
