"""Projects rows on a few axes, with the scan's own inner loop."""

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, fast_kernel
from nearkin.kernels.jit.primitives import call
from nearkin.kernels.jit.spans import Doubles, Ints, Out, Reals, Singles, part
from nearkin.kernels.jit.vectors import convert, full, load, minimum, store
from nearkin.kernels.search.quantize import EIGHT, PANEL, TILE, Encoded, Quantizer
from nearkin.kernels.search.sweep import NEVER, Log, Panels


@TypedKernel
def project(
    quantizer: Quantizer,
    axes: Panels,
    sweep: int,
    table: Reals,
    lengths: Doubles,
    rows: Ints,
    projected: Out[Singles],
    encoded: Out[Encoded],
    log: Out[Log],
) -> None:
    """Write the dot product of each of the rows, rounded onto a 16-bit grid, with each axis.

    The axes take the place of stored rows, and `sweep` is the address of the quantizer's form.
    """
    width, tile, limits = len(axes.bases), encoded.words, encoded.bases
    for leader in range(0, len(rows), TILE):
        members = part(rows, leader, minimum(len(rows) - leader, TILE))
        call(quantizer.encode, quantizer, table, lengths, members, False, EIGHT, encoded)
        store(limits, 0, full(np.int32(NEVER), EIGHT))
        logged = call(
            sweep, quantizer, axes, 0, width // PANEL, tile, limits, part(tile, 0, 1), log
        )
        for entry in range(logged):
            member, panel = log.tags[entry] & 7, log.tags[entry] >> 3
            if member < len(members):
                products = convert(load(log.scores, entry * PANEL, PANEL), np.float32)
                store(projected, members[member] * width + panel * PANEL, products)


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
