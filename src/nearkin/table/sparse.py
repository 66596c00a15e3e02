"""Turns any SciPy sparse matrix into the CSR array that the search takes."""

from typing import TYPE_CHECKING

import numpy as np

from nearkin.utils.errors import InputError
from nearkin.utils.sparse import cell_of, csr_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix


def as_csr(
    given: "sparray | spmatrix", what: str, own: bool = False, keep_zeros: bool = False
) -> "csr_array":
    """Check a sparse matrix, called `what` in messages, and never change it.

    The result holds finite float32 or float64 values, in ascending columns with no repeats. Stored
    zeros are dropped unless `keep_zeros`. With `own`, it never shares the given matrix's memory.
    """
    if given.ndim != 2:
        raise InputError(
            f"The {what} must have rows and columns, but the shape is {given.shape}. "
            "For one row of a sparse array, write X[[i]]."
        )
    if given.dtype.kind not in "biuf":
        raise InputError(f"The {what} must be real numbers, not {given.dtype}.")
    try:
        matrix = _checked(given)
    except (ValueError, TypeError) as error:
        raise InputError(f"The {what} are not a valid sparse matrix: {error}.") from error
    shared = given.format == "csr"
    if not matrix.has_canonical_format:
        matrix, shared = matrix.copy(), False
        matrix.sum_duplicates()  # in its own type, as `toarray` does
    if not keep_zeros and not matrix.data.all():
        matrix, shared = matrix.copy() if shared else matrix, False
        matrix.eliminate_zeros()
    copy = True if own and shared else None
    dtype = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
    with np.errstate(over="ignore"):
        values = np.array(matrix.data, dtype, copy=copy, order="C")
    if not (finite := np.isfinite(values)).all():
        raise not_finite(what, values[finite.argmin()], *cell_of(matrix, ~finite))
    kind = np.int32 if max(len(values), *matrix.shape) < 2**31 else np.int64
    columns, starts = (
        np.array(indices, kind, copy=copy, order="C") for indices in (matrix.indices, matrix.indptr)
    )
    return csr_of(values, columns, starts, matrix.shape[1])


def not_finite(what: str, value: float, row: int, column: int | str) -> InputError:
    fault = "a missing value (NaN)" if np.isnan(value) else "an infinite value"
    return InputError(
        f"The {what} have {fault} in row {row}, column {column}. "
        "A search needs finite numbers: drop or fill such cells first."
    )


def _checked(given: "sparray | spmatrix") -> "csr_array":
    """A new CSR object. SciPy converts without checking bounds, and trusts what it has noted."""
    from scipy import sparse

    if given.format in ("csr", "csc", "bsr"):
        if (np.diff(given.indptr) < 0).any():
            raise ValueError("its index pointers must not decrease")
        parts = given.data, given.indices, given.indptr
        matrix = getattr(sparse, f"{given.format}_array")(parts, shape=given.shape)
        matrix.check_format(full_check=True)
    else:
        entries = given.tocoo()
        matrix = sparse.coo_array((entries.data, (entries.row, entries.col)), shape=given.shape)
    return matrix.tocsr()
