"""Projects rows on a few axes, with the scan's own inner loop."""

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, fast_kernel
from nearkin.kernels.jit.primitives import call
from nearkin.kernels.jit.spans import Ints, Out, Reals, Singles, part
from nearkin.kernels.jit.vectors import convert, full, lane_numbers, load, minimum, store
from nearkin.kernels.search.quantize import EIGHT, PANEL, TILE, Quantizer, encode
from nearkin.kernels.search.sweep import NEVER, Log, Panels


@TypedKernel
def project(
    quantizer: Quantizer,
    axes: Panels,
    sweep: int,
    table: Reals,
    projected: Out[Singles],
    tile: Out[Ints],
    log: Out[Log],
) -> None:
    """Write the dot product of each row, rounded onto a 16-bit grid, with each axis.

    The axes take the place of stored rows, and `sweep` is the address of the quantizer's form.
    """
    count, width = len(table) // quantizer.columns, len(axes.bases)
    limits = part(tile, quantizer.words * EIGHT, EIGHT)
    store(limits, 0, full(np.int32(NEVER), EIGHT))
    for leader in range(0, count, TILE):
        rows = minimum(lane_numbers(EIGHT) + leader, count - 1)
        encode(quantizer, table, rows, tile, 0, EIGHT, False)
        for entry in range(call(sweep, quantizer, axes, 0, width // PANEL, tile, limits, log)):
            row, panel = leader + (log.tags[entry] & 7), log.tags[entry] >> 3
            if row < count:
                products = convert(load(log.scores, entry * PANEL, PANEL), np.float32)
                store(projected, row * width + panel * PANEL, products)


@fast_kernel
def orthonormalise(axes: np.ndarray) -> None:
    """Gram-Schmidt on the rows, in place. One that the earlier rows span becomes zero."""
    for i in range(len(axes)):
        axis = axes[i]
        for _ in range(2):  # if little of the row is left, rounding has spoiled it: repeat
            before = _dot(axis, axis)
            for earlier in range(i):
                other = axes[earlier]
                overlap = _dot(axis, other)
                for j in range(len(axis)):
                    axis[j] -= overlap * other[j]
            after = _dot(axis, axis)
            sound = after > 1e-4 * before
            if sound:
                break
        factor = 1 / np.sqrt(after) if sound else 0
        for j in range(len(axis)):
            axis[j] *= factor


@fast_kernel
def _dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    product = np.float32(0)
    for j in range(len(left)):
        product += left[j] * right[j]
    return product
