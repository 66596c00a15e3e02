"""One column's kind, and how its values become float cells and come back."""

import re
from dataclasses import dataclass, field, replace
from datetime import timezone, tzinfo
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from nearkin.errors import InputError
from nearkin.storage.records import require

Kind = Literal["number", "category", "date"]

UNSEEN = -1.0  # the code of a level that training never saw
EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
SECOND = pd.Timedelta(1, unit="s")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
MIDNIGHT = " 00:00:00"
NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "timedelta64", "timedelta"}
DATE_TYPES = {"datetime64", "datetime", "date", "period"}


@dataclass(frozen=True)
class Column:
    """A cell holds a number, a date's seconds since 1970, or a level's position; NaN if missing."""

    name: str
    kind: Kind
    levels: list[Any] = field(default_factory=list)
    whole: bool = False  # the numbers came as integers
    zone: str | None = None
    empty: bool = False  # training had no value, so nothing later can be of the wrong kind

    def __post_init__(self) -> None:
        require(all(isinstance(level, str | int | float) for level in self.levels), "levels")
        require(len(set(self._codes.values())) == len(self.levels), "levels")

    @classmethod
    def infer(cls, name: str, values: pd.Series, categorical: bool) -> "Column":
        """The column's kind. A category gets its levels from `learn`."""
        holds = pd.api.types.infer_dtype(values)
        if holds == "complex":
            raise InputError(f"Complex data not supported: column {name!r} holds complex numbers.")
        if holds.startswith("mixed"):
            _refuse_nested_cells(name, values)
        if categorical:
            return cls(name, "category")
        if holds in NUMBER_TYPES or holds == "empty":
            return cls(name, "number", whole=holds == "integer")
        if holds in DATE_TYPES:
            return cls(name, "date", zone=_zone_name(getattr(values.dtype, "tz", None)))
        if holds == "string" and (spelled := cls._spelled_in(name, values.dropna())):
            return spelled
        if holds.startswith("mixed"):
            _refuse_numbers_with_stray_cells(name, values)
        return cls(name, "category")

    @classmethod
    def _spelled_in(cls, name: str, texts: pd.Series) -> "Column | None":
        """Text that is all ISO dates or all measurements. Whole numbers may be codes, and stay."""
        if not len(texts):
            return cls(name, "number")
        column = cls(name, "date" if ISO_DATE.match(texts.iloc[0]) else "number")
        try:
            column.encode(texts.iloc[:1])  # fails at once on most text
            cells = column.encode(texts)
        except InputError:
            return None
        return column if column.kind == "date" or (np.floor(cells) < cells).any() else None

    def learn(self, values: pd.Series) -> tuple["Column", np.ndarray]:
        """The column with any new levels added after its own, and the cells of these values."""
        if self.kind != "category":
            return self, replace(self, empty=False).encode(values)
        codes, found = _factorize(values)
        new = {level_text(level): level for level in found if level_text(level) not in self._codes}
        # Sorted, so that the order of the rows leaves no trace.
        added = sorted(new.values(), key=lambda level: (isinstance(level, str), level))
        column = replace(self, levels=self.levels + added)
        return column, column._recode(codes, found)

    def encode(self, values: pd.Series) -> np.ndarray:
        if self.kind == "category":
            return self._recode(*_factorize(values))
        try:
            return self._seconds(values) if self.kind == "date" else _numbers(values)
        except (ValueError, TypeError) as error:
            if self.empty:
                return np.full(len(values), np.nan)
            raise InputError(
                f"Column {self.name!r} held {self.kind}s in training, but does not here: {error}"
            ) from error

    def decode(self, cells: np.ndarray) -> Any:
        """The values that these cells stand for, as an array that pandas accepts."""
        if self.kind == "category":
            codes = np.nan_to_num(cells, nan=-1).astype(np.intp)
            return np.array([*self.levels, None], dtype=object)[codes]
        if self.kind == "date":
            dates = pd.to_datetime(np.round(cells * 1e6), unit="us", utc=True)
            return dates.tz_convert(self.zone)
        exact = self.whole and (np.abs(cells) < 2**63).all() and (cells % 1 == 0).all()
        return cells.astype(np.int64) if exact else cells

    @cached_property
    def _codes(self) -> dict[str, int]:
        codes = {level_text(level): code for code, level in enumerate(self.levels)}
        # Booleans and their 0 and 1 turn into each other on the way through arrays.
        for one, other in ("True", "1"), ("False", "0"), ("1", "True"), ("0", "False"):
            if one in codes:
                codes.setdefault(other, codes[one])
        # So do a date and its midnight.
        for text in list(filter(ISO_DATE.match, codes)):
            day = text[:10]
            if text in (day, day + MIDNIGHT):
                codes.setdefault(day + MIDNIGHT if text == day else day, codes[text])
        return codes

    def _recode(self, codes: np.ndarray, found: list[Any]) -> np.ndarray:
        known = [self._codes.get(level_text(level), UNSEEN) for level in found]
        return np.array([*known, np.nan])[codes]

    def _seconds(self, values: pd.Series) -> np.ndarray:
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


def level_text(level: Any) -> str:
    """A level's identity: 1, 1.0 and "1" are one level, as a file cannot tell them apart."""
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _zone_name(zone: tzinfo | None) -> str | None:
    """A name that pandas can look up again. A zone that has none is shown as UTC."""
    if zone is None:
        return None
    offset = zone.utcoffset(None)
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
    return name or ("UTC" if offset is None else str(timezone(offset)))


def _factorize(values: pd.Series) -> tuple[np.ndarray, list[Any]]:
    codes, found = pd.factorize(values)
    plain = (level.item() if isinstance(level, np.generic) else level for level in found.tolist())
    return codes, [level if isinstance(level, str | int | float) else str(level) for level in plain]


def _numbers(values: pd.Series) -> np.ndarray:
    if values.dtype.kind in "Mc" and values.notna().any():
        raise TypeError(f"it holds {values.dtype} values")
    if pd.api.types.infer_dtype(values).startswith("timedelta"):
        values = pd.to_timedelta(values) / SECOND
    return values.to_numpy(np.float64, na_value=np.nan)


def _refuse_nested_cells(name: str, values: pd.Series) -> None:
    for value in values:
        if not pd.api.types.is_scalar(value):
            raise TypeError(
                f"Column {name!r} holds a {type(value).__name__}, but each cell of the argument "
                "must be a string, a date or a number."
            )


def _refuse_numbers_with_stray_cells(name: str, values: pd.Series) -> None:
    present = values.dropna()
    numeric = present.map(lambda value: isinstance(value, Real)).to_numpy(bool)
    if 0.5 < numeric.mean() < 1 and present[numeric].nunique() > 10:
        raise InputError(
            f"Column {name!r} holds numbers, but also {present[~numeric].iloc[0]!r}. Make such "
            "cells missing, or name the column in `categorical`."
        )
