"""A counting sort by ranges of distance, which leaves a long list little to merge."""

import numpy as np

from nearkin.kernels.jit.compile import Plugin, inline
from nearkin.kernels.jit.spans import Doubles, Ints, Longs, Out
from nearkin.kernels.jit.vectors import maximum, minimum

SHORT_RUN = 32  # suits a list that is nearly in order


@Plugin
def distribute(
    _: int,
    distances: Out[Doubles],
    rows: Out[Ints],
    count: int,
    spare: Out[Doubles],
    spare_rows: Out[Ints],
    ends: Out[Longs],  # to work in: one for each range
) -> int:
    """Put the entries roughly in order. Returns the width of the runs to sort them in."""
    low, high, last = np.inf, 0.0, minimum(count, len(ends)) - 1
    for i in range(count):
        spare[i], spare_rows[i] = distances[i], rows[i]
        low, high = minimum(low, distances[i]), maximum(high, distances[i])
        ends[minimum(i, last)] = 0
    scale = last / (high - low)
    for i in range(count):
        ends[_bucket((spare[i] - low) * scale, last)] += 1
    for i in range(last):
        ends[i + 1] += ends[i]
    for i in range(count - 1, -1, -1):
        bucket = _bucket((spare[i] - low) * scale, last)
        ends[bucket] = at = ends[bucket] - 1
        distances[at], rows[at] = spare[i], spare_rows[i]
    return SHORT_RUN


@inline
def _bucket(place: float, last: int) -> int:
    return int(place) if place < last else last  # NaN, where the distances are equal or infinite
