"""Input that is one matrix of numbers, too wide for an object a column: sparse, or of distances."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, cast

import numpy as np

from nearkin.search.metrics import METRICS, check_distances
from nearkin.table.adapter import as_array, is_sparse
from nearkin.table.column import InputColumn
from nearkin.table.schema import Schema, check_not_empty
from nearkin.table.sparse import as_csr
from nearkin.table.sparse_cells import Cells, SparseCells, as_matrix, place_of, stored_values
from nearkin.utils.errors import InputError
from nearkin.utils.typing import ColumnSelection, TableLike
from nearkin.utils.validation import require


def fit_schema(
    table: TableLike,
    metrics: Collection[str],
    categorical: ColumnSelection | None = None,
    text: ColumnSelection | None = None,
    id_column: str | int | None = None,
) -> tuple[Schema, np.ndarray]:
    """As `Schema.fit`, for any input that these classic metrics are to measure."""
    precomputed = "precomputed" in metrics
    if not precomputed and not is_sparse(table):
        unscaled = any(METRICS[metric].unscaled for metric in metrics)
        return Schema.fit(table, categorical, text, id_column, booleans_as_numbers=unscaled)
    cells = _numbers(table, precomputed, own=True)
    check_not_empty(*cells.shape)
    schema = MatrixSchema(size=cells.shape[1], precomputed=precomputed)
    for name, value in ("categorical", categorical), ("text", text), ("id_column", id_column):
        if value is not None and (not np.iterable(value) or list(value)):
            schema.require_table(f"`{name}`")
    schema.check_cells(cells)
    if precomputed and len(cells) != schema.size:
        raise InputError(
            f"Precomputed distances among the training rows must be a square matrix, not one of "
            f"shape {cells.shape}."
        )
    return schema, cast(np.ndarray, cells)


@dataclass(frozen=True, kw_only=True)
class MatrixSchema(Schema):
    """It lists no `columns`, so whatever goes through them finds nothing to do.

    Its cells may be `SparseCells`, which pass for an array where rows are counted or picked.
    """

    columns: list[InputColumn] = field(default_factory=list)
    named: bool = False
    size: int
    precomputed: bool  # each column holds the distances to one training row

    def __post_init__(self) -> None:
        require(self.size > 0, "columns")

    def extend(self, table: TableLike, reader: str = "the model") -> tuple[Schema, np.ndarray]:
        cells = self.encode(table, reader)
        self.refuse_precomputed("partial_fit")
        return self, cells

    def encode(self, table: TableLike, reader: str = "the model") -> np.ndarray:
        cells = _numbers(table, self.precomputed, own=False)
        self.check_cells(cells)
        self.check_width(cells.shape[1], reader)
        if isinstance(cells, np.ndarray) and not self.precomputed:
            from scipy.sparse import csr_array

            cells = SparseCells.of(csr_array(cells))
        return cast(np.ndarray, cells)

    def check_training(self, cells: np.ndarray) -> None:
        fits = len(cells) == self.size if self.precomputed else isinstance(cells, SparseCells)
        require(fits and cells.shape[1] == self.size, "columns")
        self.check_cells(cells)

    def check_cells(self, cells: Cells) -> None:
        values = stored_values(cells)
        if not np.isfinite(values).all():
            raise InputError(
                f"The matrix holds NaN or infinity in {place_of(cells, ~np.isfinite(values))}. "
                f"With {self._description}, every cell must be a finite number."
            )
        if self.precomputed:
            check_distances(as_matrix(cells), "distances")

    def require_table(self, what: str) -> None:
        fix = "use another metric" if self.precomputed else "fit a dense table, such as X.toarray()"
        raise InputError(f"{what} does not work with {self._description}. To have it, {fix}.")

    def refuse_precomputed(self, what: str) -> None:
        if self.precomputed:
            self.require_table(what)

    @property
    def _description(self) -> str:
        return "precomputed distances" if self.precomputed else "sparse input"

    @property
    def n_features(self) -> int:
        return self.size

    @property
    def width(self) -> int:
        return self.size

    @property
    def kinds(self) -> Mapping[str, str]:
        return _NumberKinds(self.size)

    @property
    def own(self) -> np.ndarray:
        return np.empty(0, np.int64)

    @property
    def level_counts(self) -> np.ndarray:
        return np.empty(0, np.int64)

    def per_column(self, values: np.ndarray) -> np.ndarray:
        return values

    def find(self, wanted: Any, parameter: str) -> list[int]:
        found = [int(item[1:]) if item in self.kinds else item for item in wanted]
        for item in found:
            if not isinstance(item, Integral) or not -self.size <= int(item) < self.size:
                raise InputError(f"`{parameter}` names {item!r}, which is not a column.")
        return [int(item) % self.size for item in found]


class _NumberKinds(Mapping[str, str]):
    """The kind "number" for x0, x1 and so on, without storing the names."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[str]:
        return (f"x{j}" for j in range(self._size))

    def __getitem__(self, name: str) -> str:
        digits = str(name)[1:]
        if not digits.isdecimal() or name != f"x{int(digits)}" or int(digits) >= self._size:
            raise KeyError(name)
        return "number"

    def __repr__(self) -> str:
        return f"{{'x0': 'number', ..., 'x{self._size - 1}': 'number'}}"


def _numbers(given: TableLike, precomputed: bool, own: bool) -> Cells:
    """Floats, sparse if the table is. With `own`, they share no memory with it."""
    table = as_array(given, or_sparse=True)
    if table.dtype.kind == "c":
        raise InputError("Complex data not supported: the matrix holds complex numbers.")
    if is_sparse(table):
        check_not_empty(table.shape[0] or 1, table.shape[1])
        return SparseCells.of(as_csr(table, "rows", own, keep_zeros=precomputed))
    try:
        dtype = np.float32 if table.dtype == np.float32 else np.float64
        return np.array(table, dtype, order="C", copy=own or None)
    except ValueError as error:
        raise InputError(f"The matrix must hold numbers: {error}.") from error
