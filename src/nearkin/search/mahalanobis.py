"""Mahalanobis distance, as the Euclidean distance between whitened rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from nearkin.kernels.search.whiten import LANES, whiten
from nearkin.search.geometry import Geometry
from nearkin.search.metrics import no_params
from nearkin.search.segment import Segment
from nearkin.utils.blas import single_threaded_blas
from nearkin.utils.errors import InputError
from nearkin.utils.threads import run_chunks
from nearkin.utils.validation import Float64Array, finite, require

MAX_COLUMNS = 5_000
# A variance below this share of the largest, among standardised columns, is rounding error.
SINGULAR = 1e-13
# An inverse that was computed in float32 may have eigenvalues this far below zero.
NEGATIVE = 1e-5


@dataclass(frozen=True)
class Whitening:
    """Maps a row x to (x − centre) @ matrix, where matrix @ matrix.T is the inverse covariance."""

    centre: Float64Array
    matrix: Float64Array

    def __post_init__(self) -> None:
        require(self.centre.ndim == 1 and self.matrix.ndim == 2, "whitening")
        require(self.matrix.size and len(self.matrix) == len(self.centre), "whitening")
        require(finite(self.centre, self.matrix), "whitening")

    @classmethod
    def fit(
        cls, points: np.ndarray, metric_params: Mapping[str, ArrayLike] | None = None
    ) -> "Whitening":
        """From the covariance "V" or its inverse "VI" if one is given, or else from the points.

        A singular covariance has its pseudo-inverse: directions without variance do not count.
        """
        count, columns = points.shape
        if columns > MAX_COLUMNS:
            raise InputError(
                f"The mahalanobis metric takes at most {MAX_COLUMNS:,} columns, not {columns:,}."
            )
        # A value of the column itself, so that a constant one becomes exactly 0.
        some = points[:: 1 + count // 1000]
        centre = np.sort(some, axis=0)[len(some) // 2].astype(np.float64)
        with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
            if no_params(metric_params):
                centred = points - centre
                units = np.maximum(centred.max(axis=0), -centred.min(axis=0))
                units[units == 0] = 1
                centred /= units  # which keeps the squares in range
                centred -= centred.mean(axis=0)
                matrix = _inverse_root(centred.T @ centred / max(count - 1, 1), units)
            elif (given := _given(metric_params, columns))[0] == "V":
                matrix = _inverse_root(given[1], np.ones(columns))
            else:
                spreads, variances, axes = _principal_axes(given[1])
                matrix = spreads[:, None] * axes * np.sqrt(variances.clip(0))
        if not finite(matrix):
            raise InputError("The values are too large or too small for the mahalanobis metric.")
        return cls(centre, np.ascontiguousarray(matrix))

    def __call__(self, rows: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """The whitened rows, in float64. The given ones are C-contiguous floats."""
        columns, axes = self.matrix.shape
        require(rows.shape[1] == columns, "columns to whiten")
        result = np.empty((len(rows), axes))

        def work(start: int, stop: int) -> None:
            whiten(rows[start:stop], self.centre, self._padded, axes, result[start:stop])

        run_chunks(work, len(rows), 20 + self._padded.size / 8, n_jobs)
        if not finite(result):
            raise InputError("A row lies too far from the others for the mahalanobis metric.")
        return result

    @cached_property
    def _padded(self) -> np.ndarray:
        return np.pad(self.matrix, [(0, 0), (0, -self.matrix.shape[1] % LANES)])


class WhitenedSegment(Segment):
    def __init__(
        self, points: np.ndarray, whitening: Whitening, algorithm: str, n_jobs: int | None
    ) -> None:
        geometry = Geometry(whitening(points, n_jobs), "euclidean", None, None, n_jobs)
        super().__init__(geometry, algorithm, n_jobs)
        self._whitening = whitening

    def search(
        self, queries: np.ndarray, radii: np.ndarray, distances: np.ndarray, rows: np.ndarray
    ) -> None:
        super().search(self._whitening(queries, self._n_jobs), radii, distances, rows)


def _given(metric_params: object, columns: int) -> tuple[str, np.ndarray]:
    if not isinstance(metric_params, Mapping) or list(metric_params) not in (["V"], ["VI"]):
        raise InputError(
            "For the mahalanobis metric, metric_params must be {'V': covariance} or "
            "{'VI': its inverse}."
        )
    [(name, value)] = metric_params.items()
    matrix = np.atleast_2d(value)  # NumPy's covariance of one column is a number
    if matrix.dtype.kind not in "iuf" or not finite(matrix):
        raise InputError(f"{name} in metric_params must hold finite numbers.")
    if matrix.shape != (columns, columns):
        raise InputError(
            f"{name} in metric_params has the shape {matrix.shape}, but there are {columns:,} "
            "columns."
        )
    matrix = matrix.astype(np.float64)
    return name, matrix / 2 + matrix.T / 2


def _principal_axes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The roots of the diagonal, and the eigenvalues and vectors once those are divided out.

    So a column's units do not decide what counts as singular.
    """
    roots = np.sqrt(np.abs(matrix.diagonal()))
    # Dividing magnifies a line that is all rounding error, as a pseudo-inverse may have.
    for spreads in np.where(roots > 0, roots, 1), np.ones(len(roots)):
        variances, axes = np.linalg.eigh(np.nan_to_num(matrix / spreads / spreads[:, None]))
        if variances[0] >= -NEGATIVE * variances[-1]:
            return spreads, variances, axes
    raise InputError(
        "The matrix in metric_params is not positive semi-definite, so it gives no distance. "
        "To invert a singular covariance, pass it as V."
    )


def _inverse_root(covariance: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A root of the pseudo-inverse of a covariance, which is given in these units."""
    spreads, variances, axes = _principal_axes(covariance)
    kept = variances > SINGULAR * variances[-1]
    if not kept.any():
        return np.zeros((len(units), 1))
    axes /= (spreads * units)[:, None]
    root, flat = axes[:, kept] / np.sqrt(variances[kept]), np.linalg.qr(axes[:, ~kept])[0]
    return root - flat @ (flat.T @ root)
