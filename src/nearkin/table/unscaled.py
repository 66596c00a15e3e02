"""The way from cells to points for input that scaling would spoil: the user's own numbers."""

from dataclasses import dataclass, replace

import numpy as np

from nearkin.search.metrics import METRICS, check_sparse_metric
from nearkin.table.matrix import MatrixSchema
from nearkin.table.scaling import FARTHEST, Scaling
from nearkin.table.schema import Schema
from nearkin.table.sparse_cells import Cells, SparseCells, as_matrix, place_of, stored_values
from nearkin.utils.errors import InputError
from nearkin.utils.sparse import Matrix
from nearkin.utils.validation import Float64Array, require


@dataclass(frozen=True)
class Unscaled:
    """In place of a `Scaling`, for sparse cells and for the metrics that are never scaled."""

    metric: str
    width: int
    weights: Float64Array | None  # one for each column; None if all are 1

    mismatch = None

    def __post_init__(self) -> None:
        if (weights := self.weights) is not None:
            require(weights.shape == (self.width,) and (weights >= 0).all(), "feature weights")

    def check(self, schema: Schema, cells: Cells, p: float | None) -> None:
        """Refuse training rows that the metric cannot measure as they are."""
        metric = METRICS[self.metric]
        is_precomputed = isinstance(schema, MatrixSchema) and schema.precomputed
        require(
            self.width == schema.width and is_precomputed == (metric.name == "precomputed"),
            "metric",
        )
        if isinstance(cells, SparseCells) and not is_precomputed:
            check_sparse_metric(self.metric, p)
        for column in schema.columns:
            if column.kind != "number":
                raise InputError(
                    f"The {metric.name} metric needs numbers, but column {column.name!r} is of "
                    f"the kind {column.kind!r}. Leave it out, or turn it into numbers."
                )
        self(cells)

    @property
    def sources(self) -> np.ndarray:
        return np.arange(self.width)

    def __call__(self, cells: Cells, n_jobs: int | None = 1) -> Matrix:
        if self.metric == "precomputed":
            given = as_matrix(cells)
            if self.weights is None:
                return given
            given = given[:, np.flatnonzero(self.weights)]
            return np.ascontiguousarray(given) if isinstance(given, np.ndarray) else given
        values = stored_values(cells)
        if self.weights is not None:
            columns = cells.indices if isinstance(cells, SparseCells) else slice(None)
            with np.errstate(over="ignore", invalid="ignore"):
                values = values * self.weights[columns]
        if (huge := np.abs(values) > np.float64(FARTHEST)).any():
            raise InputError(
                f"The value in {place_of(cells, huge)} is too large to measure distances with."
            )
        if isinstance(cells, SparseCells):
            points = replace(cells, data=values).matrix
            if self.weights is not None:  # as in a `Scaling`, so that sums round alike
                points = points[:, np.flatnonzero(self.weights)]
                points.eliminate_zeros()
            return points
        if self.metric == "jaccard":  # a gap is no member of the row's set
            return (np.abs(values) > 0).astype(np.float32)
        if (gaps := np.isnan(values)).any():
            raise InputError(
                f"The cell in {place_of(cells, gaps)} is missing (NaN), and the {self.metric} "
                "metric needs every one. Drop such rows, or fill them in."
            )
        if check := METRICS[self.metric].check_rows:
            check(values, "table")
        return values


def deviations(schema: Schema, cells: Cells) -> np.ndarray:
    """Each column's standard deviation. Columns of precomputed distances count alike."""
    if isinstance(schema, MatrixSchema) and schema.precomputed:
        return np.ones(schema.width)
    if not isinstance(cells, SparseCells):
        return Scaling.fit(schema, cells, "standard").column_spreads
    unit = float(np.abs(cells.data).max(initial=0)) or 1.0  # keeps the squares finite
    values, columns, width = cells.data.astype(np.float64) / unit, cells.indices, cells.width
    means = np.bincount(columns, values, width) / len(cells)
    zeros = len(cells) - np.bincount(columns, minlength=width)
    squares = np.bincount(columns, (values - means[columns]) ** 2, width) + zeros * means**2
    return np.sqrt(squares / len(cells)) * unit
