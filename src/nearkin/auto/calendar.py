"""The parts of a date that repeat: the time of day, the weekday, and the place in the year."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearkin.metric_learning.tails import inner_range
from nearkin.neighbors.training import Training
from nearkin.table.date import DateColumn
from nearkin.table.schema import Schema
from nearkin.utils.validation import Int64Array, require, within

DAY = 86_400
HOUR, WEEKDAY, DAY_OF_MONTH, MONTH, DAY_OF_YEAR = range(5)
PERIODS = np.array([1, 7, 30.44, 365.25, 365.25]) * DAY  # of each part, in seconds
# The periods that training must span. Over less than one, a slow part stands in for the trend, and
# a forecast falls back to the first rows' level. With a quarter more, a backtest meets the repeat.
MIN_PERIODS = np.array([0.75, 0.75, 1.25, 1.25, 1.25])
STRAY_SHARE = 0.01  # of the dates at each end, at most, are mistyped or placeholders
ZONED_RANGE = -9 * 10**9, 9 * 10**9  # the moments whose clock time pandas can look up


@dataclass(frozen=True)
class Calendar:
    """The parts of one date column that a model uses."""

    cell: int
    zone: str | None
    parts: Int64Array

    def __post_init__(self) -> None:
        require(self.parts.ndim == 1 and within(self.parts, len(PERIODS)), "calendar")
        calendar_parts(np.zeros(1), self.zone)  # refuses an unknown zone

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        return calendar_parts(cells[:, self.cell], self.zone)[:, self.parts]


def calendars_of(schema: Schema, training: Training) -> list[Calendar]:
    """For each date column, the parts that vary and repeat in training, if there are any."""
    calendars = []
    for column, cell in zip(schema.columns, schema.own.tolist(), strict=True):
        if isinstance(column, DateColumn) and not column.empty:
            seconds = np.unique(training.cells[training.voters, cell])
            if not len(seconds := seconds[~np.isnan(seconds)]):
                continue
            parts = calendar_parts(seconds, column.zone)
            varies = np.fmin.reduce(parts) < np.fmax.reduce(parts)
            repeats = np.ptp(without_strays(seconds)) >= MIN_PERIODS * PERIODS
            if len(used := np.flatnonzero(varies & repeats)):
                calendars.append(Calendar(cell, column.zone, used))
    return calendars


def without_strays(ascending: np.ndarray) -> np.ndarray:
    """The moments, but for a few that lie further from the rest than the rest span."""
    low, high = inner_range(ascending, STRAY_SHARE)
    return ascending[np.maximum(low - ascending, ascending - high) <= (high - low or np.inf)]


def with_calendars(cells: np.ndarray, calendars: list[Calendar]) -> np.ndarray:
    """The cells, followed by each calendar's parts."""
    parts = [calendar(cells) for calendar in calendars]
    return np.ascontiguousarray(np.concatenate([cells, *parts], axis=1)) if parts else cells


def source_cells(width: int, calendars: list[Calendar]) -> np.ndarray:
    """For each cell of `with_calendars`, the cell that it comes from."""
    return np.array([*range(width), *(c.cell for c in calendars for _ in c.parts)])


def calendar_parts(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    """(rows, 5), by the clock in that zone. Those of a missing date are missing."""
    gaps = np.isnan(seconds)
    clock = np.floor(np.where(gaps, 0, seconds)).astype(np.int64)
    if zone not in (None, "UTC"):
        moments = np.clip(clock, *ZONED_RANGE)
        local = pd.DatetimeIndex(moments.astype("M8[s]"), tz="UTC").tz_convert(zone)
        clock += local.tz_localize(None).to_numpy("M8[s]").astype(np.int64) - moments
    days, time = np.divmod(clock, DAY)
    months = days.astype("M8[D]").astype("M8[M]")
    month, day = months.astype(np.int64) % 12, days - months.astype("M8[D]").astype(np.int64)
    # Counting 31 days to a month gives a holiday one number, in leap years too.
    parts = np.array([time / 3600, (days + 3) % 7, day, month, 31 * month + day]).T
    parts[gaps] = np.nan
    return parts
