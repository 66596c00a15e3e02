"""Dates, as their seconds since 1970 in UTC."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from nearkin.parsing import dates
from nearkin.table.column import is_null
from nearkin.table.number import SECOND
from nearkin.table.parsed import ParsedColumn
from nearkin.utils.validation import require

EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", re.ASCII)
EXACT_SECONDS = 2**32  # a float holds fewer whole seconds exactly, even as nanoseconds


@dataclass(frozen=True)
class DateColumn(ParsedColumn):
    kind = "date"

    zone: str | None = None  # of the local clock; a date without a zone is on that clock
    # How training spelled them, if as text or numbers:
    day_first: bool | None = None
    middle_year: int | None = None  # two-digit years lie within 50 of it
    day_numbers: bool = False  # as 20240131, or a spreadsheet's 45322

    def __post_init__(self) -> None:
        require(self.middle_year is None or 0 < self.middle_year < 10_000, "year")

    def decode(self, cells: np.ndarray) -> pd.DatetimeIndex:
        moments = pd.to_datetime(np.round(cells * 1e6), unit="us", utc=True)
        return moments.tz_convert(self.zone)

    def spell(self, moments: pd.DatetimeIndex, examples: list[str]) -> list[str]:
        """In the manner of these cells of the training table."""
        spelling = dates.parse(examples, bool(self.day_first))[1]
        shows_zone = dates.has_zone(examples[0])
        return dates.spell(moments if shows_zone else moments.tz_localize(None), spelling)

    def plain_cells(self, value: object) -> tuple[float] | None:
        if is_null(value):
            return (np.nan,)
        if type(value) is str and not self.day_numbers and PLAIN_ISO.fullmatch(value):
            with suppress(ValueError):
                value = pd.Timestamp(datetime.fromisoformat(value))
        if not isinstance(value, pd.Timestamp) or (
            value.tz is None and self.zone not in (None, "UTC")
        ):
            return None
        moment = value.to_datetime64()
        whole = moment.astype("M8[s]")
        seconds = whole.astype(np.int64).item()
        return (float(seconds),) if whole == moment and abs(seconds) < EXACT_SECONDS else None

    def _own_cells(self, values: pd.Series) -> np.ndarray:
        if values.isna().all():
            return np.full(len(values), np.nan)
        if isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.to_timestamp()
        if values.dtype.kind == "M":
            return self._seconds(pd.DatetimeIndex(values))
        if values.dtype.kind in "fiub" and not self.day_numbers:
            raise TypeError("it holds numbers")
        if not self.day_numbers and (moments := dates.from_iso(values)) is not None:
            return self._seconds(moments)
        return self._from_text(values)

    def _parse(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        day_first = dates.choose_day_first(texts, self.day_first)
        if day_first is None and (text := next(filter(dates.is_ambiguous, texts), None)):
            raise ValueError(ambiguous_order(text))
        parsed = dates.parse(texts, bool(day_first), self.middle_year)[0]
        strays = np.isnat(parsed)
        strays[strays] = [not dates.is_gap(texts[at]) for at in np.flatnonzero(strays)]
        return self._seconds(dates.in_zone(texts, parsed, self.zone)), strays

    def _seconds(self, moments: pd.DatetimeIndex) -> np.ndarray:
        if moments.tz is None:
            moments = dates.localize(moments, self.zone)
        return ((moments - EPOCH) / SECOND).to_numpy(np.float64, na_value=np.nan)


def ambiguous_order(text: str) -> str:
    return (
        f"{text!r} could have the day or the month first. Convert the column with "
        "pandas.to_datetime, giving dayfirst=True or dayfirst=False."
    )
