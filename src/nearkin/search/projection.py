"""Scans wide rows on their leading principal axes: a projection never lengthens a distance."""

import math

import numpy as np

from nearkin.kernels.search.collect import Batch
from nearkin.kernels.search.distances import EUCLIDEAN
from nearkin.search.axes import fine_quantizer, orthonormal, principal_axes, projecting_cost
from nearkin.search.costs import COSTS
from nearkin.search.geometry import Geometry
from nearkin.search.method import Method
from nearkin.search.packed_rows import choose_quantizer
from nearkin.search.scan import Scan
from nearkin.search.tree import spatial_order

MIN_COLUMNS = 256
ROWS_PER_AXIS = 16  # in the sample that the axes come from
TRIAL_AXES, TRIAL_ROWS = 64, 16
BOX_AXES = 8  # the strongest axes, by which rows and queries are put in order


def axis_count(geometry: Geometry) -> int:
    """How many axes to project on, or 0 if there is no sign of a few strong ones."""
    columns = geometry.embedded.shape[1]
    if columns < MIN_COLUMNS or geometry.norm != EUCLIDEAN or len(geometry.mismatch):
        return 0
    # If the span of a few rows misses much of the others, too many rows would have to be measured.
    sample = _directions(geometry, 2 * (TRIAL_AXES + TRIAL_ROWS))[::2]  # adjacent ones share a row
    axes, others = orthonormal(sample[:TRIAL_AXES]), sample[TRIAL_AXES:]
    whole, count = np.sum(others**2), 64 * min(4, columns // 256)
    missed = whole - np.sum(np.einsum("ij,kj->ik", others, axes) ** 2)
    return count if missed < whole * count / 512 else 0  # more axes make up for more


class ProjectedScan(Method):
    def __init__(self, geometry: Geometry, n_jobs: int | None, count: int) -> None:
        super().__init__(geometry, n_jobs)
        columns = geometry.embedded.shape[1]
        box = choose_quantizer(geometry, 16)
        self._quantizer = fine_quantizer(box.centre, box.levels / box.scale)
        sample = _directions(geometry, ROWS_PER_AXIS * count)
        self._axes = axes = principal_axes(sample, count, BOX_AXES, n_jobs)
        del sample

        gain = max(axes.gain(slice(-BOX_AXES)), axes.gain(slice(-BOX_AXES, None)))
        # Each of two rows moves by half a step a column, and by float32's rounding of its products.
        slack = gain * (math.sqrt(columns) + 1)
        embedded = axes.project(geometry.embedded, self._quantizer, geometry.lengths)
        projected = geometry.embedded_as(embedded, BOX_AXES, gain * self._quantizer.scale, slack)
        self._scan = Scan(projected, n_jobs, Scan.coarsest_sure_form(projected))

    @staticmethod
    def building_cost(geometry: Geometry, count: int) -> float:
        rows = len(geometry.points) + 12 * ROWS_PER_AXIS * count
        each = COSTS["projected_build_row"] + COSTS["projected_build_cell"] * count
        ordering_and_packing = geometry.count * each
        return rows * projecting_cost(geometry.embedded.shape[1], count) + ordering_and_packing

    def search(self, batch: Batch, queries: np.ndarray, cost: float) -> float:
        embedded = self._axes.project(batch.embedded, self._quantizer)
        if len(queries) > 100:
            # Near queries skip the same panels, and fetch the same rows to measure.
            queries = queries[spatial_order(embedded[queries, -BOX_AXES:], self.n_jobs)]
        scanning = self._scan.search(batch._replace(embedded=embedded), queries, cost)
        return scanning + projecting_cost(self._quantizer.columns, embedded.shape[1])


def _directions(geometry: Geometry, count: int) -> np.ndarray:
    """Differences between sampled rows, at length 1 so that no outlier claims an axis."""
    sample = geometry.embedded_rows(geometry.sample(count + 1)) / 2
    sample = sample[1:] - sample[:-1]
    largest = np.abs(sample).max(axis=1, keepdims=True)
    sample = (sample / np.where(largest > 0, largest, 1)).astype(np.float32, copy=False)
    return sample / np.sqrt(np.maximum(np.einsum("ij,ij->i", sample, sample), 1))[:, None]
