"""From new cells to values of the very type that their column holds."""

import datetime
from dataclasses import dataclass
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import numpy as np
import pandas as pd

from nearkin.table.adapter import TableAdapter
from nearkin.table.column import InputColumn
from nearkin.table.number import NumberColumn


@dataclass(frozen=True)
class ValueDecoder:
    column: InputColumn
    examples: list[Any]  # a value of each level, or else the lowest and the highest value
    in_days: bool = False  # the dates have no time of day

    @classmethod
    def of(
        cls,
        column: InputColumn,
        source: TableAdapter,
        position: int,
        cells: np.ndarray,
        number_kind: str,
    ) -> "ValueDecoder":
        if column.kind == "number" and number_kind == "f":
            return cls(column, [-np.inf, np.inf])
        known = np.flatnonzero(~np.isnan(cells))
        if not len(known):
            return cls(column, [])
        if column.kind == "category":
            rows = known[np.unique(cells[known], return_index=True)[1]]
        else:
            rows = np.array([np.nanargmin(cells), np.nanargmax(cells)])
        examples = source.column(position).iloc[rows].tolist()
        if column.kind != "date":
            return cls(column, examples)
        clock = column.decode(cells[known]).tz_localize(None)
        return cls(column, examples, bool((clock == clock.normalize()).all()))

    def values(self, cells: np.ndarray) -> Any:
        """An array that pandas accepts."""
        values = self._typed(cells)
        if self.column.kind != "category" and isinstance(self.examples[0], str):
            return pd.Index(values).astype(str).to_numpy(object)  # the column spells them as text
        return values

    def _typed(self, cells: np.ndarray) -> Any:
        if self.column.kind == "category":
            levels = pd.Series(self.examples, dtype=object).infer_objects()
            return levels.array.take(cells.astype(np.int64))
        if self.column.kind == "date":
            return self._dates(cells)
        low, high = self.examples
        if isinstance(low, datetime.timedelta | np.timedelta64):
            unit, per_second = ("ns", 1e9) if pd.Timedelta(low).unit == "ns" else ("us", 1e6)
            return pd.to_timedelta(np.round(cells * per_second), unit=unit)
        if isinstance(low, Decimal):
            within = (min(max(Decimal(str(cell)), low), Decimal(high)) for cell in cells.tolist())
            return np.array([cell.quantize(low, context=Context(MAX_PREC)) for cell in within])
        if isinstance(self.column, NumberColumn) and self.column.whole:
            # Python's integers, as the nearest float may lie outside the column's type.
            whole = [min(max(int(cell), low), high) for cell in rounded(cells).tolist()]
            return np.array(whole, np.int64 if -(2**63) <= low <= high < 2**63 else object)
        return cells

    def _dates(self, cells: np.ndarray) -> Any:
        dates, example = self.column.decode(cells), self.examples[0]
        if self.in_days:
            days = dates.tz_localize(None).round("ms").round("D")
            dates = days.tz_localize(dates.tz, ambiguous=False, nonexistent="shift_forward")
        if type(example) is datetime.date:
            return dates.date
        if getattr(example, "tzinfo", None) and not dates.tz:
            return dates.tz_localize("UTC").tz_convert(example.tzinfo)
        return dates


def rounded(values: np.ndarray) -> np.ndarray:
    """To whole numbers, with a mean that is a half but for its last bits counted as a half."""
    floor = np.floor(values)
    return np.where(np.abs(values - floor - 0.5) < 1e-7, np.round(floor + 0.5), np.round(values))
