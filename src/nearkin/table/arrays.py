"""Turns what a user passes to an index into a finite, C-contiguous array of floats."""

import numpy as np

from nearkin.kernels.search.copying import copy_finite
from nearkin.table.adapter import TableAdapter
from nearkin.table.sparse import not_finite
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_columns
from nearkin.utils.threads import run_chunks
from nearkin.utils.typing import TableLike

_KEPT = (np.dtype(np.float64), np.dtype(np.float32))


def column_names(table: TableLike) -> list[str] | None:
    """A frame's column names, if they are all text."""
    names = list(getattr(table, "columns", ()))
    if not names or not all(isinstance(name, str) for name in names):
        return None
    return names


def as_rows(
    given: TableLike, what: str, names: list[str] | None, n_jobs: int | None, own: bool
) -> np.ndarray:
    """Check a table, called `what` in messages. With `own`, the result never shares its memory.

    If both the table and `names` name columns, those are picked, in that order.
    """
    if type(given) is np.ndarray and given.ndim == 2:
        table = given
    else:
        table, names = _as_array(given, what, names)
    if own:  # other tables must be as wide as the index, which may be sparse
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
        raise not_finite(what, table[row, column], row, names[column] if names else column)
    return rows


def _as_array(
    table: TableLike, what: str, names: list[str] | None
) -> tuple[np.ndarray, list[str] | None]:
    source = TableAdapter(table)
    if source.names is None:
        return source.table, names
    own_names = column_names(table)
    positions = source.positions(names or own_names) if own_names else list(range(source.width))
    if (numbers := source.numbers(positions)) is None:
        numbers = np.empty((source.rows, len(positions)))
        for at, position in enumerate(positions):
            column = source.column(position)
            if column.dtype.kind not in "biuf" and column.dtype != object:
                raise InputError(
                    f"Column {source.names[position]!r} of the {what} holds {column.dtype}, but an "
                    "index needs numbers. The estimators take text, categories and dates."
                )
            numbers[:, at] = _converted(column.to_numpy(object, na_value=np.nan), what)
    return numbers, names or own_names


def _converted(table: np.ndarray, what: str) -> np.ndarray:
    is_text = table.dtype.kind in "SUT" or (table.dtype == object and str in map(type, table.flat))
    if is_text or table.dtype.kind not in "biufO":
        kind = "text" if is_text else table.dtype
        raise InputError(f"The {what} must be real numbers, not {kind}.")
    dtype = np.float32 if np.can_cast(table.dtype, np.float32) else np.float64
    try:
        with np.errstate(over="ignore"):
            return np.array(table, dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The {what} must be real numbers: {error}.") from error
