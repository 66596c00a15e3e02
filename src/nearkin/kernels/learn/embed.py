"""From cells to the points that are searched."""

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.spans import Doubles, Longs, Out, Reals, Singles, part
from nearkin.kernels.jit.vectors import maximum, minimum, reinterpret

BLOCK_ROWS = 128


@TypedKernel
def scale_cells(
    cells: Reals,  # (rows, columns)
    columns: int,
    sources: Longs,  # (features,)
    transforms: Doubles,  # (features, 3): offset, gain, and the value of a missing cell
    farthest: float,
    points: Out[Doubles],  # (rows, features)
) -> bool:
    """Fill `points`, and say whether all stay within `farthest`."""
    features, in_range = len(sources), True
    for row in range(len(points) // features):
        for j in range(features):
            offset, gain, if_missing = (
                transforms[3 * j],
                transforms[3 * j + 1],
                transforms[3 * j + 2],
            )
            cell = cells[row * columns + sources[j]]
            value = if_missing if np.isnan(cell) else (cell - offset) * gain
            points[row * features + j] = value
            in_range &= abs(value) <= farthest
    return in_range


@TypedKernel
def trace_curves(
    cells: Reals,  # (rows, columns)
    columns: int,
    knots: Doubles,
    knot_starts: Longs,  # (columns + 1,)
    blocks: Longs,  # (blocks, 3): column, first feature, features; in order of column
    values: Singles,  # for each block, (knots + 1, features); the last line is for a missing cell
    points: Out[Singles],  # (rows, features), added to
) -> None:
    rows = len(cells) // columns
    features = len(points) // rows
    # A column at a time, so that the CPU can foresee every loop's length and overlap the rows.
    for first_row in range(0, rows, BLOCK_ROWS):
        block = start = 0
        while block < len(blocks):
            column = blocks[block]
            count = knot_starts[column + 1] - knot_starts[column]
            own_knots, at, table = part(knots, knot_starts[column], count), block, start
            for row in range(first_row, minimum(first_row + BLOCK_ROWS, rows)):
                line, fraction = _locate(own_knots, cells[row * columns + column])
                at, table = block, start
                while at < len(blocks) and blocks[at] == column:
                    first, width = row * features + blocks[at + 1], blocks[at + 2]
                    below = table + line * width
                    above = below + width * (fraction > 0)
                    for j in range(width):
                        low = values[below + j]
                        points[first + j] += low + fraction * (values[above + j] - low)
                    at, table = at + 3, table + (count + 1) * width
            block, start = at, table


@inline
def _locate(knots: Doubles, cell: float) -> tuple[int, np.float32]:
    """The knot at or below the cell, and how far the cell lies toward the next."""
    if np.isnan(cell):
        return len(knots), np.float32(0)
    line, span = 0, len(knots)
    while span > 1:
        half = span // 2
        # By the sign bit, as a comparison would become a branch that cannot be predicted.
        line += half & ~(reinterpret(cell - knots[line + half], np.int64) >> 63)
        span -= half
    above = knots[minimum(line + 1, len(knots) - 1)]
    # It is 0 before the first knot and from the last on, again with no branch.
    fraction = maximum((cell - knots[line]) / (above - knots[line]), 0.0)
    return line, np.float32(minimum(fraction, np.float64(line + 1 < len(knots))))
