"""Identical rows: a search sees only the first of each kind, and its twins are added afterwards."""

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel
from nearkin.kernels.jit.spans import Ints, Out, Reals
from nearkin.kernels.jit.vectors import reinterpret
from nearkin.kernels.search.collect import Batch, Found, write_result
from nearkin.kernels.search.top_k import trim, trimmed_size

MIXER = 0x2545F4914F6CDD1D


@TypedKernel
def link_duplicates(
    points: Reals, columns: int, slots: Out[Ints], following: Out[Ints], start: int, stop: int
) -> None:
    """Point each row at the next one that has the same bits, or at -1. Call it last rows first.

    `slots` is a hash table, all -1 at first, that ends up with the first row of each kind.
    """
    for row in range(stop - 1, start - 1, -1):
        mixed = 0
        for j in range(columns):
            mixed = (mixed ^ reinterpret(points[row * columns + j], np.int64)) * MIXER
            mixed ^= mixed >> 32 & 0xFFFFFFFF
        slot = (mixed * MIXER >> 33 & 0x7FFFFFFF) * len(slots) >> 31
        while slots[slot] >= 0:
            differing = 0
            for j in range(columns):
                theirs = reinterpret(points[slots[slot] * columns + j], np.int64)
                differing |= theirs ^ reinterpret(points[row * columns + j], np.int64)
            if not differing:
                break
            slot = slot + 1 if slot + 1 < len(slots) else 0
        following[row], slots[slot] = slots[slot], row


@TypedKernel
def add_duplicates(following: Ints, batch: Batch, start: int, stop: int, found: Out[Found]) -> None:
    k = batch.k
    for query in range(start, stop):
        held, previous = 0, 0.0
        for at in range(query * k, (query + 1) * k):
            row, distance = batch.rows[at], batch.distances[at]
            if row < 0 or (held >= k and distance > previous):
                break
            previous = distance
            for _ in range(k - (at - query * k)):  # the rows listed before this one come first
                found.distances[held], found.rows[held] = distance, row
                held += 1
                row = following[row]
                if row < 0:
                    break
            if held > trimmed_size(k):
                held, _radius = trim(found.distances, found.rows, held, k, k, found.spare)
        write_result(batch, query, found, held)
