"""A matrix product whose bits, unlike those of BLAS, depend on neither the batch nor the CPU."""

from nearkin.kernels.jit.compile import TypedKernel
from nearkin.kernels.jit.spans import Doubles, Out, Reals
from nearkin.kernels.jit.vectors import full, lane_numbers, load, store, total, where

LANES = 16


@TypedKernel
def whiten(rows: Reals, centre: Doubles, matrix: Doubles, axes: int, result: Out[Doubles]) -> None:
    """Write (rows − centre) @ matrix, whose lines are padded from `axes` to a multiple of LANES."""
    columns = len(centre)
    padded = len(matrix) // columns
    for row in range(len(rows) // columns):
        for first in range(0, axes, LANES):
            sums = full(0.0, LANES)
            for j in range(columns):
                centred = rows[row * columns + j] - centre[j]
                sums += load(matrix, j * padded + first, LANES) * centred
            if first + LANES <= axes:
                store(result, row * axes + first, sums)
            else:
                for axis in range(first, axes):
                    result[row * axes + axis] = total(
                        where(lane_numbers(LANES) == axis - first, sums, 0.0)
                    )
