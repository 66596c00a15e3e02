"""Dates, as their seconds since 1970 in UTC."""

from dataclasses import dataclass
from datetime import timezone, tzinfo

import numpy as np
import pandas as pd

from nearkin.table.column import InputColumn
from nearkin.table.number import SECOND

EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


@dataclass(frozen=True)
class DateColumn(InputColumn):
    kind = "date"

    zone: str | None = None

    def decode(self, cells: np.ndarray) -> pd.DatetimeIndex:
        dates = pd.to_datetime(np.round(cells * 1e6), unit="us", utc=True)
        return dates.tz_convert(self.zone)

    def _own_cells(self, values: pd.Series) -> np.ndarray:
        if values.isna().all():
            return np.full(len(values), np.nan)
        if isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.to_timestamp()
        if values.dtype.kind in "fiub":
            raise TypeError("it holds numbers")
        if values.dtype.kind != "M":
            try:
                values = pd.to_datetime(values.astype(object), format="ISO8601")
            except ValueError:  # several zones, or no dates at all
                values = pd.to_datetime(values.astype(object), format="ISO8601", utc=True)
        if values.dt.tz is None:
            values = values.dt.tz_localize(self.zone or "UTC")
        return ((values - EPOCH) / SECOND).to_numpy(np.float64, na_value=np.nan)


def zone_name(zone: tzinfo | None) -> str | None:
    """A name that pandas can look up again. A zone that has none is shown as UTC."""
    if zone is None:
        return None
    offset = zone.utcoffset(None)
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
    return name or ("UTC" if offset is None else str(timezone(offset)))
