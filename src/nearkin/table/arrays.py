"""Turns what a user passes to an index into a finite, C-contiguous array of floats."""

import sys
from typing import Any

import numpy as np

from nearkin.kernels.search.copying import copy_finite
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_columns
from nearkin.utils.threads import run_chunks

_KEPT = (np.dtype(np.float64), np.dtype(np.float32))


def column_names(table: Any) -> list[str] | None:
    """A frame's column names, if they are all text."""
    names = list(getattr(table, "columns", ()))
    if not names or not all(isinstance(name, str) for name in names):
        return None
    return names


def as_rows(
    table: Any, what: str, names: list[str] | None, n_jobs: int | None, own: bool
) -> np.ndarray:
    """Check a table, called `what` in messages. With `own`, the result never shares its memory.

    If both the table and `names` name columns, those are picked, in that order.
    """
    given = table
    if type(table) is not np.ndarray:
        table, names = _from_container(table, what, names)
    if table.ndim != 2:
        raise InputError(
            f"The {what} must be a table of rows and columns, not an array of shape {table.shape}. "
            "Use reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    check_columns(table.shape[1])
    if table.dtype not in _KEPT or not table.flags.c_contiguous or not table.flags.aligned:
        table, own = _converted(table, what), False
    elif isinstance(given, list | tuple):
        own = False
    rows = np.empty_like(table) if own else table
    faults = []

    def work(start: int, stop: int) -> None:
        if not copy_finite(table[start:stop], rows[start:stop] if own else table[:0]):
            faults.append(start)

    run_chunks(work, len(table), 0.3 * table.shape[1], n_jobs)
    if faults:
        row, column = np.argwhere(~np.isfinite(table[min(faults) :]))[0] + (min(faults), 0)
        fault = "a missing value (NaN)" if np.isnan(table[row, column]) else "an infinite value"
        raise InputError(
            f"The {what} have {fault} in row {row}, column {names[column] if names else column}. "
            "An index needs finite numbers: drop or fill such cells first."
        )
    return rows


def _from_container(
    table: Any, what: str, names: list[str] | None
) -> tuple[np.ndarray, list[str] | None]:
    sparse = sys.modules.get("scipy.sparse")
    if sparse and sparse.issparse(table):
        raise InputError(f"The {what} are a sparse matrix. Convert it with .toarray().")
    if isinstance(table, np.ma.MaskedArray) and np.ma.is_masked(table):
        return np.ma.filled(table.astype(np.float64), np.nan), names
    own_names = column_names(table)
    if own_names and len(set(own_names)) < len(own_names):
        twice = next(name for name in own_names if own_names.count(name) > 1)
        raise InputError(f"The {what} have more than one column named {twice!r}.")
    if names and own_names and names != own_names:
        if missing := sorted(set(names) - set(own_names)):
            raise InputError(f"The {what} lack the column {missing[0]!r}, which the index has.")
        table = table[names]
    if hasattr(table, "columns") and hasattr(table, "dtypes"):
        table = _numeric_frame(table, what)
    try:
        return np.asarray(table), names or own_names
    except ValueError as error:
        raise InputError(f"The rows of the {what} must all have the same length.") from error


def _numeric_frame(frame: Any, what: str) -> Any:
    for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if hasattr(dtype, "is_numeric"):  # polars
            numeric = dtype.is_numeric() or dtype.to_python() is bool
        else:
            numeric = dtype.kind in "biuf" or dtype == np.dtype(object)
        if not numeric:
            raise InputError(
                f"Column {name!r} of the {what} holds {dtype}, but an index needs numbers. "
                "The estimators take text, categories and dates as they are."
            )
    if any(getattr(dtype, "na_value", None) is not None for dtype in frame.dtypes):
        return frame.to_numpy(np.float64, na_value=np.nan)  # pandas' nullable types
    return frame


def _converted(table: np.ndarray, what: str) -> np.ndarray:
    if table.dtype.kind not in "biufO":
        kind = "text" if table.dtype.kind in "SUT" else table.dtype
        raise InputError(f"The {what} must be real numbers, not {kind}.")
    dtype = np.float32 if np.can_cast(table.dtype, np.float32) else np.float64
    try:
        with np.errstate(over="ignore"):
            return np.array(table, dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The {what} must be real numbers: {error}.") from error
