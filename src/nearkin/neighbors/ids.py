"""The ids of training rows: from a column, from a frame's index, or by order of arrival."""

import datetime
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from nearkin.parsing.labels import listed
from nearkin.table.adapter import TableAdapter
from nearkin.table.category import MIDNIGHT, level_text
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError, warn
from nearkin.utils.growth import appended
from nearkin.utils.typing import TableLike

MAX_COUNTED = 10**15  # numbering by arrival never reaches a larger id, so need not skip it


class RowIds(NamedTuple):
    values: np.ndarray
    next_id: int  # for the next row that arrives without one
    first_id: int | None  # what the ids count from, if all are by order of arrival

    @classmethod
    def of(cls, table: TableLike, schema: Schema, rows: int) -> "RowIds":
        return cls(np.empty(0, np.int64), 0, 0).extended(table, schema, rows)

    def extended(self, table: TableLike, schema: Schema, rows: int) -> "RowIds":
        """These ids, then those of the table's rows."""
        if schema.id_column is not None:
            return RowIds(joined(self.values, self._from_column(table, schema)), self.next_id, None)
        new = self._from_index(table.index) if isinstance(table, pd.DataFrame) else None
        by_arrival, first_id = np.arange(self.next_id, self.next_id + rows), None
        if new is None or (
            new.dtype.kind == "i" and np.array_equal(new, by_arrival) and len(self.values)
        ):
            new, first_id = by_arrival, self.first_id
        next_id = max(self.next_id + rows, _largest_number(new) + 1)
        return RowIds(joined(self.values, new), next_id, first_id)

    def _from_column(self, table: TableLike, schema: Schema) -> np.ndarray:
        source, name = TableAdapter(table), schema.id_column
        at = schema.locate_id(source)
        is_text = isinstance(source.table, np.ndarray) and source.table.dtype.kind == "U"
        new = checked_ids(pd.Series(source.table[:, at]) if is_text else source.column(at), name)
        if (taken := find_ids(self.values, new) >= 0).any():
            raise InputError(
                f"The model already has rows with these ids in {name!r}: {_listed(new[taken])}. "
                "To replace a row, remove it first."
            )
        return new

    def _from_index(self, index: pd.Index) -> np.ndarray | None:
        """None if the index is the default one, or cannot tell the rows apart."""
        are_row_numbers = index.name is None and index.dtype.kind == "i"
        if are_row_numbers and index.equals(pd.RangeIndex(len(index))):
            return None
        try:
            if not index.is_unique or (index.nlevels == 1 and index.hasnans):
                return None
            new = as_ids(index)
            are_later = (
                new.dtype.kind == "i" and self.next_id <= new.min() <= new.max() < MAX_COUNTED
            )
            if are_later or not (taken := find_ids(self.values, new) >= 0).any():
                return new
        except TypeError:  # labels that cannot be hashed
            return None
        if not are_row_numbers:
            warn(
                f"The frame's index repeats ids that the model has: {_listed(new[taken])}. "
                f"So the new rows are numbered from {self.next_id} instead."
            )
        return None


def as_ids(values: pd.Series | pd.Index) -> np.ndarray:
    """A copy with every value intact: in a NumPy type if there is one, and else as objects."""
    if not isinstance(values.dtype, np.dtype) or values.dtype == object:
        values = pd.Series(values.to_numpy(object), dtype=object)
        if infer_dtype(values) in ("integer", "floating"):
            values = values.infer_objects()
    return values.to_numpy(copy=True)


def checked_ids(values: pd.Series, name: str | None) -> np.ndarray:
    """The ids in a column, which must give each row its own."""
    missing = values.isna().to_numpy()
    if not missing.any() and (ids := as_ids(values)).dtype == object:
        missing = np.array([isinstance(value, str) and not value.strip() for value in ids], bool)
    if missing.any():
        raise InputError(
            f"The id column {name!r} is missing in row {missing.argmax()}, counting from 0; "
            f"{missing.sum()} of {len(values)} rows lack it."
        )
    if (repeated := values.duplicated().to_numpy()).any():
        raise InputError(
            f"The id column {name!r} repeats {_listed(pd.unique(ids[repeated]))}. "
            "Each row needs an id of its own."
        )
    return ids


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Ids of different types become objects, as NumPy would round or respell them."""
    if not len(first):
        return second
    if first.dtype != second.dtype and {first.dtype.kind, second.dtype.kind} not in ({"i"}, {"M"}):
        first, second = _objects(first), _objects(second)
    return appended(first, second)


def find_ids(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position of each wanted id, or -1. Between types, one that is spelled alike will do."""
    if not len(ids) or not len(wanted):
        return np.full(len(wanted), -1)
    if ids.dtype.kind == wanted.dtype.kind == "i" or ids.dtype == wanted.dtype != object:
        return _positions(ids, wanted)
    ids, wanted = _objects(ids), _objects(wanted)
    found = _positions(ids, wanted)
    if (absent := found < 0).any() and not _are_of_one_type(ids, wanted[absent]):
        found[absent] = _positions(_texts(ids), _texts(wanted[absent]))
    return found


def rows_of(ids: np.ndarray, wanted: object) -> np.ndarray:
    """The sorted positions of one id or several, all of which must be known."""
    is_one = isinstance(wanted, str | bytes) or not np.iterable(wanted)
    if is_one or (isinstance(wanted, tuple) and isinstance(ids[0], tuple) and _is_id(ids, wanted)):
        wanted = [wanted]
    assert isinstance(wanted, Iterable)
    try:
        given = as_ids(pd.Series(list(wanted), dtype=object))
        if infer_dtype(given) == "boolean" and ids.dtype != bool:
            raise InputError("Give the ids of the rows, and not a mask: ids_[mask].")
        found = find_ids(ids, given)
    except TypeError as error:
        raise InputError(f"Give one id, or a flat list of them: {error}.") from error
    if (unknown := found < 0).any():
        raise InputError(f"No row has these ids: {_listed(given[unknown])}. Nothing was removed.")
    return np.unique(found)


def ids_at(ids: np.ndarray, rows: np.ndarray) -> np.ndarray | pd.api.extensions.ExtensionArray:
    """The ids of these rows as a frame's column, with a null for each row -1."""
    found, gaps = ids[rows], rows < 0
    if not gaps.any():
        return found
    if found.dtype.kind in "iu":
        return pd.arrays.IntegerArray(found, gaps)
    found = found.astype(object) if found.dtype == bool else found
    found[gaps] = None
    return found


def id_text(value: object) -> str:
    """An id as a file would spell it."""
    if isinstance(value, np.datetime64 | datetime.datetime):
        return str(pd.Timestamp(value)).removesuffix(MIDNIGHT)
    return str(tuple(map(id_text, value))) if isinstance(value, tuple) else level_text(value)


def _are_of_one_type(ids: np.ndarray, others: np.ndarray) -> bool:
    kind = infer_dtype(ids)  # pandas calls any type that it does not know "mixed"
    if kind.startswith("mixed"):
        return len({*map(type, ids), *map(type, others)}) == 1
    return kind == infer_dtype(others)


def _is_id(ids: np.ndarray, value: object) -> bool:
    return bool(find_ids(ids, np.fromiter([value], object))[0] >= 0)


def _positions(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Only the wanted ids go into a hash table, as they are usually few."""
    codes, distinct = pd.factorize(wanted, use_na_sentinel=False)
    matches = pd.Index(distinct, distinct.dtype, tupleize_cols=False).get_indexer(
        pd.Index(ids, ids.dtype, copy=False, tupleize_cols=False)
    )
    rows, found = np.flatnonzero(matches >= 0), np.full(len(distinct), -1)
    found[matches[rows]] = rows
    return found[codes]


def _objects(ids: np.ndarray) -> np.ndarray:
    return ids if ids.dtype == object else pd.Series(ids).to_numpy(object)


def _texts(ids: np.ndarray) -> np.ndarray:
    if infer_dtype(ids) == "string":
        return ids
    return np.array(list(map(id_text, ids)), object)


def _largest_number(ids: np.ndarray) -> int:
    if ids.dtype == object and infer_dtype(ids) != "string":
        ids = np.array([value for value in ids if isinstance(value, int | float)], np.float64)
    return int(ids[ids < MAX_COUNTED].max(initial=0)) if ids.dtype.kind in "fiu" else 0


def _listed(ids: np.ndarray) -> str:
    return listed(list(map(id_text, ids)))
