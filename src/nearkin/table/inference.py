"""Decides a column's kind from its values."""

from numbers import Real

import numpy as np
import pandas as pd

from nearkin.table.category import ISO_DATE, CategoryColumn
from nearkin.table.column import InputColumn
from nearkin.table.date import DateColumn, zone_name
from nearkin.table.number import NumberColumn
from nearkin.utils.errors import InputError

NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "timedelta64", "timedelta"}
DATE_TYPES = {"datetime64", "datetime", "date", "period"}


def infer_column(name: str, values: pd.Series, categorical: bool) -> InputColumn:
    """A column of the right kind, which has yet to `learn` from the values."""
    holds = pd.api.types.infer_dtype(values)
    if holds == "complex":
        raise InputError(f"Complex data not supported: column {name!r} holds complex numbers.")
    if holds.startswith("mixed"):
        _refuse_nested_cells(name, values)
    if categorical:
        return CategoryColumn(name)
    if holds in NUMBER_TYPES or holds == "empty":
        return NumberColumn(name, whole=holds == "integer")
    if holds in DATE_TYPES:
        return DateColumn(name, zone_name(getattr(values.dtype, "tz", None)))
    if holds == "string" and (spelled := _spelled_in(name, values.dropna())):
        return spelled
    if holds.startswith("mixed"):
        _refuse_numbers_with_stray_cells(name, values)
    return CategoryColumn(name)


def _spelled_in(name: str, texts: pd.Series) -> InputColumn | None:
    """Text that is all ISO dates or all measurements. Whole numbers may be codes, and stay."""
    if not len(texts):
        return NumberColumn(name)
    column = DateColumn(name) if ISO_DATE.match(texts.iloc[0]) else NumberColumn(name)
    try:
        column.encode(texts.iloc[:1])  # fails at once on most text
        cells = column.encode(texts)[0]
    except InputError:
        return None
    return column if column.kind == "date" or (np.floor(cells) < cells).any() else None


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
