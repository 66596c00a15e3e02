"""Hashes of rows: to find identical ones, and to draw samples that ignore their order."""

from typing import Any

import numpy as np

from nearkin.kernels.jit import vectors
from nearkin.kernels.jit.compile import TypedKernel, inline, kernel
from nearkin.kernels.jit.spans import Ints, Longs, Out, Reals, Singles, part

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # its fraction, in 64 bits


def scramble(bits: Any) -> Any:
    """The SplitMix64 finaliser, for one uint64 or an array of them."""
    bits = bits + GOLDEN_RATIO
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


_scramble = inline(scramble)


@inline
def _bits(cell: float) -> np.uint64:
    # One pattern for every NaN, and one for both zeros.
    return np.uint64(1) if np.isnan(cell) else np.float64(cell + 0.0).view(np.uint64)


@inline
def _stir(bits: np.uint64, cell: float) -> np.uint64:
    return (bits ^ bits >> np.uint64(29)) * GOLDEN_RATIO + _bits(cell)


@kernel
def hash_rows(cells: np.ndarray, columns: np.ndarray, hashes: np.ndarray) -> None:
    """Hash each row's cells, so that neither the order of rows nor of columns matters."""
    salts = np.zeros(len(columns), np.uint64)
    for row in range(len(cells)):
        for j in range(len(columns)):
            salts[j] += _scramble(_bits(cells[row, columns[j]]))
    for row in range(len(cells)):
        total = np.uint64(0)
        for j in range(len(columns)):
            total += _scramble(_bits(cells[row, columns[j]]) ^ salts[j])
        hashes[row] = total


@TypedKernel
def add_jitter(cells: Reals, columns: int, salt: int, size: float, points: Out[Singles]) -> None:
    """Set each point's last coordinate to a number below `size`, by a hash of its cells."""
    rows = len(cells) // columns
    for row in range(rows):
        bits = np.uint64(salt)
        for j in range(columns):
            bits = _stir(bits, cells[row * columns + j])
        points[(row + 1) * (len(points) // rows) - 1] = _scramble(bits) * (size / 2.0**64)


def factorize_rows(cells: np.ndarray, columns: np.ndarray, unique_of: np.ndarray) -> int:
    """Number the rows in order of first appearance, with one number for those that are identical.

    Writes the numbers to `unique_of`, and returns how many there are.
    """
    return _number_chains(link_duplicates(cells, columns)[1], unique_of)


def link_duplicates(cells: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the rows of floats that agree on these columns. NaN equals NaN, and 0 equals -0.

    Returns a hash table that holds the first row of each such set, with -1 in its free places,
    and for each row the next one of its set, or -1.
    """
    count, width = cells.shape
    cells, columns = np.ascontiguousarray(cells), np.unique(columns).astype(np.int64)
    table, following = np.full(2 * count, -1, np.int32), np.empty(count, np.int32)
    step = 1 + 10_000_000 // (len(columns) + 10)  # short calls let Ctrl-C through
    for stop in range(count, 0, -step):
        _link_rows(cells, width, columns, table, following, max(0, stop - step), stop)
    return table, following


@TypedKernel
def _link_rows(
    cells: Reals,
    width: int,
    columns: Longs,
    table: Out[Ints],
    following: Out[Ints],
    start: int,
    stop: int,
) -> None:
    """Put the rows in the table, last first, by open addressing with linear probing."""
    for row in range(stop - 1, start - 1, -1):
        own, bits = part(cells, row * width, width), np.uint64(0)
        for j in range(len(columns)):
            cell = _bits(own[columns[j]])
            bits = bits * GOLDEN_RATIO + (cell ^ cell >> np.uint64(32))
        at = int(np.int64(_scramble(bits) >> np.uint64(33))) * len(table) >> 31
        while table[at] >= 0 and not _same(own, part(cells, table[at] * width, width), columns):
            at = at + 1 if at + 1 < len(table) else 0
        following[row], table[at] = table[at], row


@inline
def _same(row: Reals, other: Reals, columns: Longs) -> bool:
    start = 0
    if len(columns) == len(row):  # the usual case: pass over what is plainly equal in vectors
        while (
            start + 8 <= len(row)
            and vectors.bits(vectors.load(row, start, 8) == vectors.load(other, start, 8)) == 0xFF
        ):
            start += 8
    for j in range(start, len(columns)):
        a, b = row[columns[j]], other[columns[j]]
        if a != b and not (np.isnan(a) and np.isnan(b)):
            return False
    return True


@TypedKernel
def _number_chains(following: Ints, numbers: Out[Longs]) -> int:
    count = 0
    for row in range(len(following)):
        numbers[row] = -1
    for row in range(len(following)):
        if numbers[row] < 0:
            numbers[row] = count
            count += 1
        if following[row] >= 0:
            numbers[following[row]] = numbers[row]
    return count
