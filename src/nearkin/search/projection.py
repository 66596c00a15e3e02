"""Screens wide rows by their leading principal axes: a projection never lengthens a distance."""

import math

import numpy as np

from nearkin.kernels.collect import Batch
from nearkin.kernels.distances import EUCLIDEAN
from nearkin.kernels.grid import EIGHT, PANEL, TILE
from nearkin.kernels.projection import project
from nearkin.kernels.sweep import PRODUCT, Log, Panels, sweep
from nearkin.kernels.target import REGISTER_BYTES
from nearkin.search.method import Method, aligned_empty
from nearkin.search.metrics import Geometry
from nearkin.search.scan import Scan
from nearkin.search.screen import SAMPLE, choose_grid
from nearkin.search.threads import run_chunks
from nearkin.search.tree import spatial_order

FEWEST_COLUMNS = 256
ROWS_PER_AXIS = 16  # in the sample that the axes come from
LEADING = 12  # axes by which queries are put in order


def axis_count(geometry: Geometry) -> int:
    """How many axes to project on, or 0 if there is no sign of a few strong ones."""
    columns = geometry.embedded.shape[1]
    if columns < FEWEST_COLUMNS or geometry.norm != EUCLIDEAN or len(geometry.mismatch):
        return 0
    # Two rows that spread evenly over r dimensions have a squared cosine of 1/r, on average.
    sample = _directions(geometry, SAMPLE // 2)
    cosines = np.einsum("ij,ij->i", sample[2:], sample[:-2])  # adjacent ones share a row
    return 64 * min(4, columns // 256) if np.sum(cosines**2) * columns > 8 * len(sample) else 0


class ProjectedScan(Method):
    def __init__(self, geometry: Geometry, n_jobs: int | None, count: int) -> None:
        super().__init__(geometry, n_jobs)
        columns = geometry.embedded.shape[1]
        # Clipped to a box, rows have a bounded length, and so a bounded rounding error.
        box = choose_grid(geometry, 2)
        self._grid = box._replace(parts=1, number_words=columns, words=columns)
        axes, self._leading = _principal_axes(_directions(geometry, ROWS_PER_AXIS * count), count)
        words = aligned_empty(axes.size, np.float32)
        words.reshape(-1, columns, PANEL)[:] = axes.reshape(columns, -1, PANEL).swapaxes(0, 1)
        self._axes = Panels(words, np.zeros(count, np.int32), np.empty(0, np.int32))

        longest = box.levels * math.sqrt(columns)
        error = (columns + 4) * 2.0**-24 * 1.01 * math.sqrt(count) * longest
        stretch = box.scale * (1 + 1e-5)  # rounded to float32, the axes are not quite orthonormal
        projected = geometry.embedded_as(self._project(geometry.embedded), stretch, 2 * error)
        self._scan = Scan(projected, n_jobs, Scan.forms(projected)[0])

    @staticmethod
    def building_cost(geometry: Geometry, count: int) -> float:
        rows = len(geometry.points) + 6 * ROWS_PER_AXIS * count
        return rows * _projecting_cost(geometry.embedded.shape[1], count)

    def search(self, batch: Batch, queries: np.ndarray, cost: float) -> float:
        embedded = self._project(batch.embedded)
        if len(queries) > 1000:
            # Most of the time goes on fetching rows to measure, and near queries fetch the same.
            leading = np.einsum("ij,kj->ik", embedded[queries], self._leading, order="C")
            queries = queries[spatial_order(leading, self.n_jobs)]
        scanning = self._scan.search(batch._replace(embedded=embedded), queries, cost)
        return scanning + _projecting_cost(self._grid.columns, embedded.shape[1])

    def _project(self, table: np.ndarray) -> np.ndarray:
        grid, count = self._grid, len(self._axes.bases)
        projected, address = np.empty((len(table), count), np.float32), sweep.address(PRODUCT)

        def work(start: int, stop: int) -> None:
            tile = np.empty((grid.words + 1) * EIGHT, np.int32)
            log = Log(np.empty(TILE * count, np.int32), np.empty(TILE * count // PANEL, np.int32))
            project(grid, self._axes, address, table[start:stop], projected[start:stop], tile, log)

        run_chunks(work, len(table), _projecting_cost(grid.columns, count), self.n_jobs)
        return projected


def _projecting_cost(columns: int, count: int) -> float:
    return columns * (0.6 + 0.011 * count * 64 / REGISTER_BYTES)


def _directions(geometry: Geometry, count: int) -> np.ndarray:
    """Differences between sampled rows, at length 1 so that no outlier claims an axis."""
    sample = geometry.embedded[geometry.sample(count + 1)] / 2
    sample = sample[1:] - sample[:-1]
    largest = np.abs(sample).max(axis=1, keepdims=True)
    sample = (sample / np.where(largest > 0, largest, 1)).astype(np.float32, copy=False)
    return sample / np.sqrt(np.maximum(np.einsum("ij,ij->i", sample, sample), 1))[:, None]


def _principal_axes(sample: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns that span most of the sample, and the strongest mixtures of them.

    The columns are turned at random, so that each has the same spread and suits the same grid.
    """
    rng = np.random.default_rng(0)
    axes = sample.T @ rng.standard_normal((len(sample), count), np.float32)
    for _ in range(2):  # subspace iteration, which also leaves the strongest axes first
        axes = np.linalg.qr((sample.T @ (sample @ axes.astype(np.float32))).astype(np.float64))[0]
    turn = np.linalg.qr(rng.standard_normal((count, count)))[0]
    return axes @ turn, turn[:LEADING].astype(np.float32)
