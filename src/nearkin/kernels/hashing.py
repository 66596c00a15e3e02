"""Hashes of rows: to find identical ones, and to draw samples that ignore their order."""

from typing import Any

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline, kernel
from nearkin.kernels.jit.spans import Out, Reals, Singles


def scramble(bits: Any) -> Any:
    """The SplitMix64 finaliser, for one uint64 or an array of them."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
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
    return (bits ^ bits >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + _bits(cell)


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


@kernel
def factorize_rows(cells: np.ndarray, columns: np.ndarray, unique_of: np.ndarray) -> int:
    """Give identical rows one number, counting up in order of first appearance."""
    size = 16
    while size < 2 * len(cells):
        size *= 2
    first_rows = np.empty(size, np.int64)
    first_rows[:] = -1
    uniques = 0
    for row in range(len(cells)):
        bits = np.uint64(0)
        for j in columns:
            bits = _stir(bits, cells[row, j])
        at = np.int64(_scramble(bits) >> np.uint64(1)) & (size - 1)
        while first_rows[at] >= 0 and not _same(cells, columns, row, first_rows[at]):
            at = (at + 1) & (size - 1)
        if first_rows[at] < 0:
            first_rows[at] = row
            unique_of[row] = uniques
            uniques += 1
        else:
            unique_of[row] = unique_of[first_rows[at]]
    return uniques


@inline
def _same(cells: np.ndarray, columns: np.ndarray, row: int, other: int) -> bool:
    at = 0
    while at < len(columns) and _bits(cells[row, columns[at]]) == _bits(cells[other, columns[at]]):
        at += 1
    return at == len(columns)
