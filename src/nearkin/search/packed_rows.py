"""Chooses the grid that a scan rounds rows onto, and packs the rows.

Whatever grid is chosen, the bounds hold. A poor choice only lets more rows through.
"""

import math
from itertools import pairwise

import numpy as np

from nearkin.kernels.jit.target import VNNI
from nearkin.kernels.search.boxes import LANES, Boxes, sweep_near
from nearkin.kernels.search.distances import EUCLIDEAN, MANHATTAN, MASKED
from nearkin.kernels.search.quantize import EIGHT, PANEL, Encoded, Quantizer, encode, pack
from nearkin.kernels.search.quantize_wide import encode_wide
from nearkin.kernels.search.scan import PackedRows
from nearkin.kernels.search.sweep import Panels, form_of, sweep
from nearkin.kernels.search.sweep_coarse import LEVELS, RUN, sweep_coarse
from nearkin.search.geometry import WIDE, Geometry
from nearkin.search.method import aligned_empty
from nearkin.search.tree import spatial_order
from nearkin.utils.threads import run_chunks

SAMPLE = 256
GROWTH = 8  # from one stage to the next
WORTH_SORTING = 256  # columns, from which on rows are read much faster in their order in memory
FLOAT_LEVELS = 1e15  # keeps sums of squares within float32
MAX_LEVELS = {7: LEVELS, 8: 127, 16: 32_767}  # from the centre
_NO_BOXES = Boxes(0, np.empty(0, np.float32), 1.0, 0.0, 0)


def word_counts(geometry: Geometry, bits: int) -> tuple[int, int]:
    """How many of a row's words hold numbers, and how many hold anything else."""
    columns, codes = geometry.embedded.shape[1], geometry.codes
    presence = -(-len(geometry.counted) // 32) if geometry.norm == MASKED else 0
    numbers = -(-(columns - codes - geometry.box_axes) // (32 // bits))
    return numbers + (-numbers % RUN if bits == 7 and not VNNI else 0), codes + presence


def is_wide(geometry: Geometry) -> bool:
    """Whether the rows suit `encode_wide`."""
    plain = geometry.norm == EUCLIDEAN and not geometry.codes
    return plain and geometry.embedded.shape[1] >= WIDE


def stage_ends(count: int) -> list[int]:
    """The numbers of panels that hold a fair sample of the rows, and lastly all of them."""
    ends = [-(-count // PANEL)]
    while ends[0] * PANEL > 64 * GROWTH:
        ends.insert(0, -(-ends[0] // GROWTH))
    return ends


def _stage_slices(count: int) -> list[slice]:
    ends = [min(end * PANEL, count) for end in stage_ends(count)]
    return [slice(start, stop) for start, stop in pairwise([0, *ends])]


def pack_rows(geometry: Geometry, bits: int, n_jobs: int | None) -> PackedRows:
    count, points = geometry.count, geometry.embedded
    panel_count = -(-count // PANEL)
    order = geometry.sample(panel_count * PANEL)  # the padding repeats rows
    boxes = _gather_in_boxes(geometry, order, n_jobs) if geometry.box_axes else _NO_BOXES
    if points.shape[1] >= WORTH_SORTING and not geometry.box_axes:
        for stage in _stage_slices(count):
            order[stage].sort()
    quantizer = choose_quantizer(geometry, bits)
    words = aligned_empty(len(order) * quantizer.words, np.int32)
    panels = Panels(words, aligned_empty(len(order), np.int32), _penalties(geometry, quantizer))
    moved = []

    def work(first: int, last: int) -> None:
        room = Encoded(words, panels.bases, np.empty(EIGHT))
        moved.append(pack(quantizer, points, geometry.lengths, order, room, first, last))

    run_chunks(work, panel_count, PANEL * (4 + 0.6 * quantizer.columns), n_jobs)
    return PackedRows(
        quantizer,
        panels,
        order,
        count,
        stretch=geometry.stretch * quantizer.scale,
        # The last term is for float64's rounding on the way to the grid, or float32's underflow.
        slack=geometry.slack * quantizer.scale + max(moved) + (1e-18 if bits == 32 else 1e-4),
        widening=1 + ((quantizer.columns + 8) * 2.0**-23 if bits == 32 else 1e-9),
        sweep=sweep_coarse.address(0) if bits == 7 else sweep.address(form_of(quantizer)),
        boxes=boxes,
    )


def _gather_in_boxes(geometry: Geometry, order: np.ndarray, n_jobs: int | None) -> Boxes:
    """Reorder each stage's rows, in place, so that those of a panel are near on the box axes."""
    leading = geometry.embedded[order, -geometry.box_axes :]
    for stage in _stage_slices(geometry.count):
        nearby = spatial_order(leading[stage], n_jobs)
        order[stage], leading[stage] = order[stage][nearby], leading[stage].take(nearby, axis=0)
    by_place = leading.reshape(-1, PANEL, geometry.box_axes).swapaxes(0, 1).copy()
    edges = np.zeros((geometry.box_axes, 2, len(order) // PANEL + LANES), np.float32)
    edges[:, 0, :-LANES], edges[:, 1, :-LANES] = by_place.min(axis=0).T, by_place.max(axis=0).T
    return Boxes(geometry.box_axes, edges, geometry.stretch, geometry.slack, sweep_near.address(0))


def choose_quantizer(geometry: Geometry, bits: int) -> Quantizer:
    sample = geometry.embedded_rows(geometry.sample(min(SAMPLE, geometry.count)))
    columns = sample.shape[1]
    is_code = geometry.mismatch > 0 if len(geometry.mismatch) else np.zeros(columns, bool)
    numbers, codes = (
        np.flatnonzero(~is_code[: columns - geometry.box_axes]),
        np.flatnonzero(is_code),
    )
    centre, half_width = _box(sample.T[numbers], bits)
    largest_mismatch = float(geometry.mismatch.max(initial=0))

    widest = _widest_levels(geometry.norm, columns)
    levels = FLOAT_LEVELS if bits == 32 else min(widest, MAX_LEVELS[bits])
    if bits == 32:
        step = max(half_width, largest_mismatch)
    else:
        step = max(half_width / levels, largest_mismatch / (2 * widest))
    scale = 1 / min(max(step, 1e-290), 1e290) if step else 1.0
    number_words, others = word_counts(geometry, bits)
    return Quantizer(
        geometry.norm,
        32 // bits,
        columns,
        numbers.astype(np.int32),
        codes.astype(np.int32),
        geometry.counted,
        centre,
        scale,
        float(levels),
        number_words,
        number_words + others,
        encode_wide.address(bits) if is_wide(geometry) else encode.address(0),
    )


def _widest_levels(norm: int, columns: int) -> int:
    """How far from the centre coordinates may lie without a score leaving 32 bits."""
    if norm == EUCLIDEAN:
        return int(23_000 / math.sqrt(columns))
    return min(16_383, 250_000_000 // columns) if norm == MANHATTAN else 16_383


def _box(sample: np.ndarray, bits: int) -> tuple[np.ndarray, float]:
    """The centre of each column (a row of `sample`), and a half-width that holds most values."""
    sample.sort(axis=1)
    known = sample.shape[1] - np.isnan(sample).sum(axis=1, keepdims=True)
    places = ((known - 1) * np.array([0, 0.01, 0.5, 0.99, 1]) + 0.5).astype(np.intp)
    # Halves, so that neither a sum nor a difference can overflow.
    halves = np.take_along_axis(sample, places, axis=1).astype(np.float64) / 2
    halves[np.isnan(halves)] = 0
    lowest, low, median, high, highest = halves.T
    most, everything = float((high - low).max(initial=0)), float((highest - lowest).max(initial=0))
    most = most or everything
    if bits == 32:
        return 2 * median, most
    if bits == 7:
        return low + high, 1.05 * most
    if bits == 8 and everything > 1.3 * most:
        return low + high, 1.3 * most
    # Sixteen bits can afford room for the rows that the sample missed.
    if everything > 16 * most:
        return low + high, 16 * most
    return lowest + highest, everything * (1.05 if bits == 8 else 2)


def _penalties(geometry: Geometry, quantizer: Quantizer) -> np.ndarray:
    steps = np.minimum(geometry.mismatch[quantizer.codes] * quantizer.scale, FLOAT_LEVELS)
    if quantizer.parts > 1:
        steps = np.minimum(steps, 2 * _widest_levels(quantizer.norm, quantizer.columns))
    if quantizer.norm in (EUCLIDEAN, MASKED):
        steps = steps**2 / (1 if quantizer.parts == 1 else 2)
    return (
        steps.astype(np.float32).view(np.int32) if quantizer.parts == 1 else steps.astype(np.int32)
    )
