"""What a chunk of output holds: the input's own cells, the values for their gaps, new columns."""

import datetime
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nearkin.files.rows import cell_text, objects
from nearkin.files.table import Table
from nearkin.parsing import dates, numbers
from nearkin.parsing.labels import quoted
from nearkin.utils.errors import InputError


@dataclass
class OutputColumn:
    """A column of the input table at `position`, or else the `added` values."""

    name: str
    table: Table | None = None
    position: int = 0
    fills: pd.Series | None = None  # the values for its gaps, indexed by their rows' positions
    added: pd.Series | None = None

    @property
    def input_name(self) -> str:
        return self.table.columns[self.position].name if self.table else self.name

    def own(self) -> list[Any]:
        """The cells as the input holds them, text or typed, with the gaps filled in that form."""
        if self.table is None:
            return objects(self.added)
        table, name = self.table, self.input_name
        values = table.rows.values(self.position)
        cells = table.cells[name].tolist() if values is None else values
        if self.fills is None:
            return cells
        if (donors := self.donors()) is not None:
            new = [cells[row] for row in donors]
        elif table.columns[self.position].unit == numbers.PERCENT and values is not None:
            new = [numbers.percentage(value / 100) for value in self.fills.tolist()]
        else:
            example = cells[table.frame[name].notna().argmax()]
            new = _like(example, self.fills) or table.spell(name, self.fills)
        for row, cell in zip(self.fills.index, new, strict=True):
            cells[row] = cell
        return cells

    def donors(self) -> np.ndarray | None:
        """For each label to fill in, a row that has it, if the input's cells have types."""
        assert self.table is not None and self.fills is not None
        if self.table.rows.origin.format in ("text", "ARFF"):
            return None
        if self.table.columns[self.position].kind not in ("category", "text"):
            return None
        labels = self.table.frame[self.input_name].reset_index(drop=True).drop_duplicates()
        found = pd.Index(labels.astype(object)).get_indexer(self.fills.astype(object))
        return labels.index.to_numpy()[found] if (found >= 0).all() else None

    def text(self) -> list[str]:
        if self.added is not None and self.added.dtype.kind == "M":
            return dates.spell(self.added.to_numpy())
        types = set(map(type, cells := self.own()))
        if bytes in types:
            raise InputError(
                f"Column {quoted(self.name)} holds bytes, which only Parquet can hold. "
                "Write to a .parquet file."
            )
        return cells if types == {str} else list(map(cell_text, cells))

    def typed(self, one_type: bool = False) -> list[Any]:
        """The cells for a format that has types. Text becomes a value only if nothing is lost.

        With `one_type`, cells that were read as missing are None, and other text stays text.
        """
        cells, table = self.own(), self.table
        if table is None:
            return cells
        column, origin = table.columns[self.position], table.rows.origin
        if origin.format in ("text", "ARFF"):
            decimal = column.decimal or origin.decimal or "."
            if column.kind == "date":
                values = table.frame[column.name].reset_index(drop=True)
                values = values if self.fills is None else values.fillna(self.fills)
                values = dates.from_utc(values, column.zone).dt.tz_localize(None)
                cells = list(map(dates.if_exact, cells, objects(values)))
            elif column.kind == "number":
                cells = [numbers.if_exact(cell, decimal, not one_type) for cell in cells]
            elif not one_type and origin.format == "text":
                cells = [_plain_value(cell, decimal, column.kind) for cell in cells]
        elif origin.format == "workbook":  # which has floats for all numbers
            cells = [int(c) if _is_whole(c) else c for c in cells]
        if one_type and column.kind in ("number", "date", "time"):
            for row in np.flatnonzero(table.gaps(column.name)):
                if self.fills is None or row not in self.fills.index:
                    cells[row] = None
        if one_type and any(isinstance(cell, datetime.datetime) for cell in cells):
            cells = [
                cell and pd.Timestamp(cell) if type(cell) is datetime.date else cell
                for cell in cells
            ]
        return cells


def _like(example: Any, fills: pd.Series) -> list[Any] | None:
    """Numbers or dates in the type of a column's own cell, unless that only spells them."""
    if isinstance(example, datetime.timedelta):
        return pd.to_timedelta(fills, unit="s").tolist()
    if isinstance(example, str) or isinstance(example, datetime.date) != (fills.dtype.kind == "M"):
        return None
    if zone := getattr(example, "tzinfo", None):
        return fills.dt.tz_localize("UTC").dt.tz_convert(zone).tolist()
    is_day = type(example) is datetime.date and (fills == fills.dt.normalize()).all()
    return fills.dt.date.tolist() if is_day else objects(fills)


def _is_whole(cell: Any) -> bool:
    return type(cell) is float and cell.is_integer() and abs(cell) < 1e15


def _plain_value(cell: str, decimal: str, kind: str) -> Any:
    """A cell that was read as neither number nor date, as one if it would be shown the same."""
    if numbers.is_plain(cell, decimal) and not re.search("[+eE]", cell):  # as 4521e3 is an id
        value = numbers.if_exact(cell, decimal)
        if cell_text(value).replace(".", decimal) == cell:
            return value
        if kind == "ignored" and isinstance(value, float) and not numbers.is_ambiguous(cell):
            return numbers.Formatted.of(cell, value, "0." + "0" * len(cell.partition(decimal)[2]))
    if kind == "ignored" and dates.is_date(cell):
        with suppress(ValueError):
            return dates.if_exact(cell, datetime.datetime.fromisoformat(cell))
    return cell


class Output(ABC):
    @abstractmethod
    def write(self, columns: list[OutputColumn]) -> None:
        """Add a chunk, in which the input's own columns come first."""

    @abstractmethod
    def close(self, complete: bool) -> None:
        """Finish the file, or only release what it holds if writing was cut short."""
