"""What works alike on a dense array and a CSR array. SciPy is imported only once one is sparse."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from nearkin.utils.growth import appended

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Matrix: TypeAlias = "np.ndarray | csr_array"


def csr_of(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int) -> "csr_array":
    """A CSR array that holds these very arrays, where SciPy would take views or copies."""
    from scipy.sparse import csr_array

    matrix = csr_array((values, columns, starts), shape=(len(starts) - 1, width))
    if matrix.indices.dtype == columns.dtype == starts.dtype:
        matrix.data, matrix.indices, matrix.indptr = values, columns, starts
    return matrix


def values_of(matrix: Matrix) -> np.ndarray:
    """The values that it stores."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def cell_of(matrix: Matrix, chosen: np.ndarray) -> tuple[int, int]:
    """The row and column of the first cell in a mask of its `values_of`."""
    at = int(chosen.argmax())
    if isinstance(matrix, np.ndarray):
        return divmod(at, matrix.shape[1])
    return int(matrix.indptr.searchsorted(at, "right")) - 1, int(matrix.indices[at])


def stored_like(rows: Matrix, model: Matrix) -> Matrix:
    """The rows, sparse if the model is and otherwise dense."""
    if isinstance(model, np.ndarray):
        return rows if isinstance(rows, np.ndarray) else rows.toarray()
    from scipy.sparse import csr_array

    return csr_array(rows) if isinstance(rows, np.ndarray) else rows


def with_rows(matrix: Matrix, rows: Matrix) -> Matrix:
    """The matrix with more rows, at an amortised cost."""
    if isinstance(matrix, np.ndarray):
        return appended(matrix, stored_like(rows, matrix))
    later: csr_array = stored_like(rows, matrix)
    kind = matrix.indices.dtype if matrix.nnz + later.nnz < 2**31 else np.int64
    return csr_of(
        appended(matrix.data, later.data),
        appended(matrix.indices, later.indices.astype(kind)),
        appended(matrix.indptr, later.indptr[1:].astype(kind) + matrix.nnz),
        matrix.shape[1],
    )
