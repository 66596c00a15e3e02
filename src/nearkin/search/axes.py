"""Finds principal axes and projects on them, in 16-bit integers.

BLAS is not used: its threads would compete with nearkin's, and stall on a busy machine.
"""

import math

import numpy as np

from nearkin.kernels.search.distances import EUCLIDEAN
from nearkin.kernels.search.projection import orthonormalise, project
from nearkin.kernels.search.quantize import EIGHT, PANEL, TILE, Encoded, Quantizer
from nearkin.kernels.search.quantize_wide import encode_wide
from nearkin.kernels.search.sweep import Log, Panels, form_of, sweep
from nearkin.search.costs import COSTS
from nearkin.search.geometry import NOTHING
from nearkin.search.method import aligned_empty
from nearkin.utils.threads import run_chunks

# In steps. The product of the two leaves room within 32 bits for the rounding of an axis.
AXIS_LENGTH, LONGEST_ROW = 16_384, 125_000


class IntegerAxes:
    """Directions, one in each row, rounded to integers."""

    def __init__(self, directions: np.ndarray, n_jobs: int | None) -> None:
        count, columns = directions.shape
        lengths = np.sqrt(np.einsum("ij,ij->i", directions, directions, dtype=np.float64))
        scales = AXIS_LENGTH / np.where(lengths > 0, lengths, 1)
        steps = np.zeros((count + -count % PANEL, columns + columns % 2), np.int16)
        steps[:count, :columns] = np.rint(directions * scales[:, None])
        pairs = steps.view(np.int32).reshape(len(steps) // PANEL, PANEL, -1).swapaxes(1, 2)
        words = aligned_empty(pairs.size, np.int32)
        words.reshape(pairs.shape)[:] = pairs
        self._panels = Panels(words, np.zeros(len(steps), np.int32), np.empty(0, np.int32))
        self._steps, self._n_jobs = steps[:count, :columns], n_jobs

    def project(
        self, table: np.ndarray, quantizer: Quantizer, lengths: np.ndarray = NOTHING
    ) -> np.ndarray:
        """The product of each row, divided by any `lengths` and put on the grid, with each axis."""
        width, address = len(self._panels.bases), sweep.address(form_of(quantizer))
        products = np.empty((len(table), width), np.float32)

        def work(start: int, stop: int) -> None:
            rows = np.arange(start, stop, dtype=np.int32)
            tile = np.empty(quantizer.words * EIGHT, np.int32)
            room = Encoded(tile, np.empty(EIGHT, np.int32), np.empty(EIGHT))
            log = Log(np.empty(TILE * width, np.int32), np.empty(TILE * width // PANEL, np.int32))
            project(quantizer, self._panels, address, table, lengths, rows, products, room, log)

        run_chunks(work, len(table), projecting_cost(quantizer.columns, width), self._n_jobs)
        return products[:, : len(self._steps)]

    def gain(self, chosen: slice) -> float:
        """A bound on how many times as long a vector gets on the chosen axes, by Gershgorin."""
        columns = self._steps.shape[1]
        as_they_are = fine_quantizer(np.zeros(columns), 1)._replace(scale=1.0, levels=32_767.0)
        gram = self.project(self._steps[chosen].astype(np.float32), as_they_are)[:, chosen]
        return math.sqrt(np.abs(gram).sum(axis=1, dtype=np.float64).max(initial=1) * (1 + 1e-6))


def fine_quantizer(centre: np.ndarray, half_width: float) -> Quantizer:
    """The quantizer with the finest grid over a box on which no row is longer than LONGEST_ROW."""
    columns = len(centre)
    levels, words = float(min(32_767, LONGEST_ROW // math.sqrt(columns))), -(-columns // 2)
    numbers, scale = np.arange(columns, dtype=np.int32), levels / half_width
    none = numbers[:0]
    return Quantizer(
        EUCLIDEAN,
        2,
        columns,
        numbers,
        none,
        none,
        centre,
        scale,
        levels,
        words,
        words,
        encode_wide.address(16),
    )


def projecting_cost(columns: int, count: int) -> float:
    return columns * (COSTS["project_column"] + COSTS["project_column_axis"] * count)


def principal_axes(
    sample: np.ndarray, count: int, box_axes: int, n_jobs: int | None
) -> IntegerAxes:
    """Orthonormal axes that span most of the sample. The last `box_axes` are a set apart.

    Those are the strongest axes. The others are turned at random, so that each has the same spread
    and suits the same grid.
    """

    def mixed(directions: np.ndarray, table: np.ndarray) -> np.ndarray:
        quantizer = fine_quantizer(
            np.zeros(table.shape[1]), float(max(table.max(), -table.min())) or 1
        )
        return IntegerAxes(directions, n_jobs).project(table, quantizer).T

    turned, by_column = count - box_axes, sample.T.copy()
    axes = orthonormal(sample[:turned])
    for _ in range(2):  # subspace iteration, which also leaves the strongest axes first
        axes = orthonormal(mixed(mixed(axes, sample), by_column))
    turn = orthonormal(np.random.default_rng(0).standard_normal((turned, turned), np.float32))
    return IntegerAxes(
        np.vstack([orthonormal(mixed(turn, axes.T.copy())), axes[:box_axes]]), n_jobs
    )


def orthonormal(directions: np.ndarray) -> np.ndarray:
    axes = np.array(directions, np.float32, order="C")
    orthonormalise(axes)
    return axes
