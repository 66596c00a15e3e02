"""Projects rows on a few axes, with the scan's own inner loop."""

import numpy as np

from nearkin.kernels.compile import TypedKernel
from nearkin.kernels.grid import EIGHT, PANEL, TILE, Grid, encode
from nearkin.kernels.primitives import call
from nearkin.kernels.spans import Ints, Reals, part
from nearkin.kernels.sweep import NEVER, Log, Panels
from nearkin.kernels.vectors import full, lane_numbers, load, minimum, store


@TypedKernel
def project(
    grid: Grid, axes: Panels, sweep: int, table: Reals, projected: Ints, tile: Ints, log: Log
) -> None:
    """Write the float32 dot product of each row, placed on the grid, with each axis.

    The axes take the place of stored rows, and `sweep` is the address of its PRODUCT form.
    """
    count, width = len(table) // grid.columns, len(axes.bases)
    limits = part(tile, grid.words * EIGHT, EIGHT)
    store(limits, 0, full(np.int32(NEVER), EIGHT))
    for leader in range(0, count, TILE):
        rows = minimum(lane_numbers(EIGHT) + leader, count - 1)
        encode(grid, table, rows, tile, 0, EIGHT, False)
        for entry in range(call(sweep, grid, axes, 0, width // PANEL, tile, limits, log)):
            row, panel = leader + (log.tags[entry] & 7), log.tags[entry] >> 3
            if row < count:
                store(
                    projected, row * width + panel * PANEL, load(log.scores, entry * PANEL, PANEL)
                )
