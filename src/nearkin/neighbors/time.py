"""Finds the column along which new rows will come later."""

import numpy as np

from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError


def time_column(schema: Schema, cells: np.ndarray, time: str | int | None) -> int | None:
    """The position of the column that `time` names, or else of the date that tells the present.

    A birth date lies in the past, and due dates thin out toward their latest. So among the dates
    that reach the latest median, it is the one whose last rows lie closest together.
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
                dates[j] = np.nanquantile(moments, [0.5, 0.9, 0.99])
    latest = max((median for median, _, _ in dates.values()), default=0)
    spans = {j: end - start for j, (_, start, end) in dates.items() if end >= latest}
    return min(spans, key=spans.__getitem__, default=None)
