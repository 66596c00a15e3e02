"""The largest inner products among dense rows, by a Euclidean search on a sphere.

Rows are scaled to length at most 1, and further coordinates make up the rest. A query of length 1
with zeros there is nearest to the row with the largest product (Neyshabur and Srebro, "On
Symmetric and Asymmetric LSHs for Inner Product Search", ICML 2015).
"""

import numpy as np

from nearkin.kernels.search.collect import Batch
from nearkin.kernels.search.distances import restore_products
from nearkin.search.geometry import Geometry
from nearkin.search.segment import Segment

BLOCK_CELLS = 100_000
FURTHER = 4  # columns for each further coordinate


class InnerProductSegment(Segment):
    """Its distance is minus the product, and it takes no radii."""

    def __init__(self, points: np.ndarray, algorithm: str, n_jobs: int | None) -> None:
        super().__init__(_Sphere(points, n_jobs), algorithm, n_jobs)

    def search(
        self, queries: np.ndarray, radii: np.ndarray, distances: np.ndarray, rows: np.ndarray
    ) -> None:
        scaled, exponents = _scaled(queries)
        super().search(scaled, radii, distances, rows)
        restore_products(scaled, scaled.shape[1], distances)
        np.ldexp(distances, exponents, out=distances)

    def _probes(self, batch: Batch) -> Batch:
        probes = super()._probes(batch)  # which may be stored rows, and embedded as such
        queries, embedded = self.geometry.prepare(_scaled(probes.queries)[0])
        return probes._replace(queries=queries, embedded=embedded)


class _Sphere(Geometry):
    def __init__(self, points: np.ndarray, n_jobs: int | None) -> None:
        count, columns = points.shape
        unit = max(float(points.max()), -float(points.min()), 1e-280)
        step = 1 + BLOCK_CELLS // columns
        blocks = [slice(start, start + step) for start in range(0, count, step)]
        squares = np.concatenate([_squares(points[at] / np.float64(unit)) for at in blocks])
        largest = max(float(squares.max()), 1.0)
        longest = unit * largest**0.5
        # Several equal coordinates, since one would spread too widely for the others' grid.
        self._further = further = 1 + columns // FURTHER
        embedded = np.empty((count, columns + further), np.float32)
        np.divide(points, np.float64(longest), out=embedded[:, :columns])
        embedded[:, columns:] = np.sqrt((1 - squares / largest) / further)[:, None]
        self._stored = points, embedded
        super().__init__(points, "inner_product", longest, None, n_jobs)

    def prepare(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if rows is self._stored[0]:
            return self._stored
        embedded = np.zeros((len(rows), rows.shape[1] + self._further), np.float32)
        lengths = np.sqrt(_squares(rows)).clip(0.5)  # only a query of zeros is shorter
        np.divide(rows, lengths[:, None], out=embedded[:, : -self._further])
        return rows, embedded


def _scaled(queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each over a power of two, which changes no digit and keeps its squares in range."""
    exponents = np.frexp(np.abs(queries).max(axis=1, keepdims=True))[1]
    return np.ldexp(queries, -exponents, dtype=np.float64), exponents


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
