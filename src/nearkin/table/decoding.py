"""Turns imputed cells into values of the type and spelling that their column holds."""

import datetime
from dataclasses import dataclass
from decimal import MAX_PREC, Context, Decimal
from typing import Any, Self

import numpy as np
import pandas as pd

from nearkin.parsing import dates
from nearkin.table.adapter import TableAdapter
from nearkin.table.category import CategoryColumn
from nearkin.table.column import InputColumn
from nearkin.table.date import DateColumn
from nearkin.table.number import NumberColumn
from nearkin.table.parsed import ParsedColumn
from nearkin.table.time import TimeColumn


@dataclass(frozen=True)
class ValueDecoder:
    column: InputColumn
    examples: list[Any]  # a value of each level, or else the lowest and the highest value
    in_days: bool = False  # the dates have no time of day
    time_step: float = 1e-6  # in seconds; every time of day is a multiple of it

    @classmethod
    def of(
        cls,
        column: InputColumn,
        source: TableAdapter,
        position: int,
        cells: np.ndarray,
        number_kind: str,
    ) -> Self:
        if column.kind == "number" and number_kind == "f":
            return cls(column, [-np.inf, np.inf])
        known = np.flatnonzero(~np.isnan(cells))
        if not len(known):
            return cls(column, [])
        values = source.column(position)
        if isinstance(column, CategoryColumn):
            if column.respell:  # each level in its commonest spelling
                codes = pd.factorize(values)[0][known]
                known = known[np.argsort(-np.bincount(codes)[codes], kind="stable")]
            rows = known[np.unique(cells[known], return_index=True)[1]]
        else:
            rows = np.array([np.nanargmin(cells), np.nanargmax(cells)])
        examples = values.iloc[rows].tolist()
        if isinstance(column, TimeColumn):
            step = next((step for step in (60, 1) if not (cells[known] % step).any()), 1e-6)
            return cls(column, examples, time_step=step)
        if not isinstance(column, DateColumn):
            return cls(column, examples)
        clock = column.decode(cells[known]).tz_localize(None)
        return cls(column, examples, bool((clock == clock.normalize()).all()))

    def values(self, cells: np.ndarray) -> Any:
        """An array that pandas accepts."""
        column, example = self.column, self.examples[0]
        if not isinstance(column, ParsedColumn):
            levels = pd.Series(self.examples, dtype=object).infer_objects()
            return levels.array.take(cells.astype(np.int64))
        texts = [str(value).strip().removesuffix(".0") for value in self.examples]
        if isinstance(column, DateColumn):
            moments = self._moments(column, cells)
            if not (isinstance(example, str) or column.day_numbers):
                return moments.date if type(example) is datetime.date else moments
            spelled = column.spell(moments, texts)
            return np.array(spelled, object) if isinstance(example, str) else pd.to_numeric(spelled)
        if isinstance(column, TimeColumn):
            cells = rounded(cells / self.time_step) * self.time_step
            is_text = isinstance(example, str)
            return np.array(column.spell(cells, texts), object) if is_text else column.decode(cells)
        if not isinstance(example, str):
            return self._numbers(cells)
        assert isinstance(column, NumberColumn)
        return np.array(column.spell(rounded(cells) if column.whole else cells), object)

    def _numbers(self, cells: np.ndarray) -> Any:
        low, high = self.examples
        if isinstance(low, datetime.timedelta | np.timedelta64):
            unit, per_second = ("ns", 1e9) if pd.Timedelta(low).unit == "ns" else ("us", 1e6)
            return pd.to_timedelta(np.round(cells * per_second), unit=unit)
        if isinstance(low, Decimal):
            within = (min(max(Decimal(str(cell)), low), Decimal(high)) for cell in cells.tolist())
            return np.array([cell.quantize(low, context=Context(MAX_PREC)) for cell in within])
        if not (isinstance(self.column, NumberColumn) and self.column.whole):
            return cells
        if isinstance(high, str):
            return rounded(cells)
        # Python's integers, as the nearest float may lie outside the column's type.
        whole = [min(max(int(cell), low), high) for cell in rounded(cells).tolist()]
        return np.array(whole, np.int64 if -(2**63) <= low <= high < 2**63 else object)

    def _moments(self, column: DateColumn, cells: np.ndarray) -> pd.DatetimeIndex:
        moments = column.decode(cells)
        if not self.in_days:
            return moments
        days = moments.tz_localize(None).round("ms").round("D")
        return dates.localize(days, column.zone) if column.zone else days


def rounded(values: np.ndarray) -> np.ndarray:
    """To whole numbers, with a mean that is a half but for its last bits counted as a half."""
    floor = np.floor(values)
    return np.where(np.abs(values - floor - 0.5) < 1e-7, np.round(floor + 0.5), np.round(values))
