"""Skips the panels whose bounding box, on a few axes, is beyond each query's radius."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import Plugin
from nearkin.kernels.jit.primitives import call, lowest_bit
from nearkin.kernels.jit.spans import Doubles, Ints, Out, Reals, Singles, part
from nearkin.kernels.jit.vectors import bits, full, lane_numbers, load, maximum, multiply_add
from nearkin.kernels.search.distances import MetricSpace, distance_in_norm
from nearkin.kernels.search.quantize import PANEL, Quantizer
from nearkin.kernels.search.sweep import Log, Panels

LANES = 16  # panels tested at once


class Boxes(NamedTuple):
    box_axes: int  # how many; they are the last columns of an embedded row
    edges: Singles  # (box_axes, 2, panels + LANES): the lowest and highest value in each panel
    stretch: float
    slack: float
    sweep: int  # the address of `sweep_near`, or 0 if there are no boxes


class QueryTile(NamedTuple):
    """One tile of queries."""

    space: MetricSpace
    embedded: Reals  # of the whole batch
    queries: Ints
    radii: Doubles
    tile: Ints
    limits: Ints


@Plugin
def sweep_near(
    _: int,
    boxes: Boxes,
    sweep: int,
    quantizer: Quantizer,
    panels: Panels,
    first: int,
    last: int,
    query_tile: QueryTile,
    log: Out[Log],
) -> int:
    """Call `sweep` on each panel that may hold a row within one of the queries' radii."""
    space, embedded, queries, radii, tile, limits = query_tile
    logged, stride = 0, len(boxes.edges) // (2 * boxes.box_axes)
    zeros = full(np.float32(0), LANES)
    for start in range(first, last, LANES):
        near = 0
        for member in range(len(queries)):
            own = part(
                embedded, (queries[member] + 1) * quantizer.columns - boxes.box_axes, boxes.box_axes
            )
            squares = zeros
            for j in range(boxes.box_axes):
                below = load(boxes.edges, 2 * j * stride + start, LANES) - np.float32(own[j])
                above = load(boxes.edges, (2 * j + 1) * stride + start, LANES) - np.float32(own[j])
                gaps = maximum(maximum(below, zeros - above), zeros)
                squares = multiply_add(gaps, gaps, squares)
            bound = boxes.stretch * distance_in_norm(space, radii[member]) + boxes.slack
            within = squares <= np.float32(bound * bound * (1 + 1e-5))
            near |= bits(within & (lane_numbers(LANES) < last - start))
        while near:
            panel = start + lowest_bit(near)
            near &= near - 1
            room = len(log.tags) - logged
            rest = Log(part(log.scores, logged * PANEL, room * PANEL), part(log.tags, logged, room))
            logged += call(
                sweep, quantizer, panels, panel, panel + 1, tile, limits, part(tile, 0, 1), rest
            )
    return logged
