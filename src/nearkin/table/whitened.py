"""Points for the Mahalanobis distance, in a table that need not be all numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from nearkin.search.mahalanobis import Whitening
from nearkin.search.metrics import no_params
from nearkin.table.scaling import NUMBER, Scaling
from nearkin.table.schema import Schema
from nearkin.utils.blas import single_threaded_blas
from nearkin.utils.errors import InputError
from nearkin.utils.validation import Int64Array, require


@dataclass(frozen=True)
class WhitenedScaling(Scaling):
    """Numbers and dates are whitened together, with the column's mean in a gap.

    All other features stay as they are, as if they were uncorrelated with those.
    """

    whitened: Int64Array  # the features, in ascending order
    whitening: Whitening

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.whitened.ndim == 1 and np.isin(self.whitened, self.used).all(), "whitening")
        require(self.whitening.matrix.shape == (len(self.whitened),) * 2, "whitening")

    def __call__(self, cells: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        points = super().__call__(cells, n_jobs)
        points[:, self._places] = self.whitening(_filled(self, self.whitened, cells), n_jobs)
        return points

    @cached_property
    def _places(self) -> np.ndarray:
        return self.used.searchsorted(self.whitened)


def whitened(
    scaling: Scaling,
    schema: Schema,
    cells: np.ndarray,
    metric_params: Mapping[str, ArrayLike] | None,
) -> Scaling:
    """From z-scores to whitened numbers, by the cells' covariance unless one is given."""
    own = schema.own[[column.kind in ("number", "date") for column in schema.columns]]
    chosen = (scaling.form == NUMBER) & np.isin(scaling.column, own)
    if no_params(metric_params):  # a constant column is left out until `partial_fit` varies it
        chosen &= scaling.spread != 0
    if not len(features := np.flatnonzero(chosen)):
        if no_params(metric_params):
            return scaling
        raise InputError("`metric_params` is for columns of numbers, and the table has none.")
    spread = np.where(chosen & (scaling.spread == 0), 1, scaling.spread)
    found = Whitening.fit(_filled(scaling, features, cells), metric_params)
    # Of all rotations, the one that keeps each coordinate closest to its own column's z-score
    # (ZCA-cor: Kessy, Lewin and Strimmer, 2018), so that a distance can be split among columns.
    with single_threaded_blas():
        left, _, right = np.linalg.svd(spread[features, None] * found.matrix, full_matrices=False)
        whitening = Whitening(found.centre, found.matrix @ (left @ right).T)
    parts = {field.name: getattr(scaling, field.name) for field in fields(Scaling)}
    return WhitenedScaling(**parts | {"spread": spread}, whitened=features, whitening=whitening)


def _filled(scaling: Scaling, features: np.ndarray, cells: np.ndarray) -> np.ndarray:
    numbers = cells.take(scaling.column[features], axis=1)
    return np.ascontiguousarray(np.where(np.isnan(numbers), scaling.centre[features], numbers))
