"""Stores rows column by column, for the tree and for the scan of small tables."""

import math

import numpy as np

from nearkin.kernels.search.columns import Bounds, Columns, find_centres, transpose
from nearkin.kernels.search.distances import EUCLIDEAN
from nearkin.kernels.search.top_k import LANES, SPARE_LANES
from nearkin.search.geometry import Geometry
from nearkin.search.method import aligned_empty
from nearkin.utils.threads import run_chunks

_NO_SINGLES = np.empty(0, np.float32)


def store_columns(geometry: Geometry, n_jobs: int | None, rounded: bool) -> tuple[Columns, Bounds]:
    """With `rounded`, the rows are centred and kept as float32. Without, no digit changes."""
    points, count = geometry.embedded, geometry.count
    width, single = points.shape[1], rounded or points.itemsize == 4
    rows, centres = geometry.rows_at(np.arange(count, dtype=np.int32)), np.empty(width)
    gap = find_centres(points, rows, geometry.mismatch, centres, np.empty(2 * width + SPARE_LANES))
    if not rounded:
        centres[:] = 0
    scale = 2.0 ** -min(max(math.frexp(gap)[1], -960), 960)
    stride = (count + SPARE_LANES + 15) // 16 * 16 | 16  # columns must not share the cache's sets
    values = aligned_empty(width * stride, np.float32 if single else np.float64)
    highest, exact = 1e18 if single else 1e150, []
    table = Columns(
        width, stride, values, as_singles(values), rows, geometry.mismatch, centres, scale, highest
    )

    def work(start: int, stop: int) -> None:
        exact.append(transpose(table, points, start, stop))

    run_chunks(work, stride, 0.6 * width, n_jobs, grain=LANES)
    underflow = 1e-150 if geometry.norm == EUCLIDEAN else 1e-300  # in a distance
    return table, Bounds(
        geometry.norm,
        stretch=geometry.stretch * scale,
        slack=(geometry.slack + underflow) * scale + 1e-16,
        rounding=2.0**-22 if rounded else 0.0,
        widening=1 + (width + 16) * 2.0**-22,
        reliable=min(highest / 2, 1e300 * scale) if geometry.ranks_alike and all(exact) else 0.0,
    )


def as_singles(values: np.ndarray) -> np.ndarray:
    return values if values.itemsize == 4 else _NO_SINGLES
