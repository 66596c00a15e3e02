"""Finds the column along which new rows will come later."""

import numpy as np

from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError


def time_column(schema: Schema, cells: np.ndarray, time: str | int | None) -> int | None:
    """The position of the column that `time` names, or else of the date that varies and is latest.

    Of a birth date and an order date, it is the order date that moves on.
    """
    if time is not None:
        found = schema.find(time, "time")
        if len(found) != 1 or schema.columns[found[0]].kind not in ("date", "number"):
            raise InputError(f"`time` must name one column of dates or numbers, not {time!r}.")
        return found[0]
    medians = {}
    for j, column in enumerate(schema.columns):
        if column.kind == "date":
            moments = cells[:, schema.own[j]]
            if np.fmin.reduce(moments) < np.fmax.reduce(moments):
                medians[j] = np.nanmedian(moments)
    return max(medians, key=medians.__getitem__, default=None)
