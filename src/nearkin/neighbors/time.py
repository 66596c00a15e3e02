"""Finds the column along which new rows will come later."""

import numpy as np

from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError


def time_column(schema: Schema, cells: np.ndarray, time: str | int | None) -> int | None:
    """The position of the column that `time` names, or else of the date that tells the present.

    A birth date lies in the past, and due dates thin out toward their latest. So among the dates
    that overlap the one that starts last, it is the one whose last rows lie closest.
    """
    if time is not None:
        found = schema.find(time, "time")
        if len(found) != 1 or schema.columns[found[0]].kind not in ("date", "number"):
            raise InputError(f"`time` must name one column of dates or numbers, not {time!r}.")
        return found[0]
    dates = {}
    for j, column in enumerate(schema.columns):
        if column.kind == "date":
            moments = cells[:, schema.own[j]]
            if np.fmin.reduce(moments) < np.fmax.reduce(moments):
                dates[j] = np.nanquantile(moments, [0.01, 0.9, 0.99])
    last_start = max((start for start, _, _ in dates.values()), default=0)
    spans = {j: end - late for j, (_, late, end) in dates.items() if end >= last_start}
    return min(spans, key=spans.__getitem__, default=None)
