"""A two-dimensional y, as it was given."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nearkin.table.adapter import TableAdapter, as_array, is_sparse
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_sparse_size
from nearkin.utils.typing import TableLike


class TargetTable(NamedTuple):
    names: list[str]  # their positions, if the targets have no names
    columns: list[np.ndarray]
    numbers: np.ndarray | None  # all the columns, if they hold numbers of one dtype

    @classmethod
    def of(cls, y: TableLike, fitted: list[str] | None = None) -> "TargetTable":
        """`fitted` are the targets that y must have, in the order wanted."""
        if is_sparse(y):
            matrix = as_array(y, or_sparse=True)
            check_sparse_size(*matrix.shape)
            y = matrix.toarray()
        source = TableAdapter(y)
        if not source.width:
            raise InputError("The target y has no columns.")
        names, order = _numbered(source.width), list(range(source.width))
        if source.names and len(set(source.names)) == source.width:
            names = source.names
        if fitted:
            check_target_count(source.width, fitted)
            if source.width > 1 and _numbered(source.width) not in (names, fitted):
                if absent := [name for name in fitted if name not in names]:
                    raise InputError(f"y lacks the target {absent[0]!r}.")
                order = source.positions(fitted)
            names = fitted

        table = source.table
        if isinstance(table, np.ndarray):
            return cls(names, list(table.T), source.numbers(order))
        columns = [np.asarray(source.column(j)) for j in order]
        alike = len({column.dtype for column in columns}) == 1 and columns[0].dtype.kind in "fiub"
        return cls(names, columns, np.column_stack(columns) if alike else None)


def is_table(y: object) -> bool:
    """Whether y has two dimensions."""
    if isinstance(y, list | tuple):
        return (
            bool(y)
            and isinstance(y[0], list | tuple | np.ndarray | pd.Series)
            and np.ndim(y[0]) == 1
        )
    return len(y.shape if hasattr(y, "shape") else np.asarray(y).shape) == 2


def check_target_count(count: int, fitted: list[str]) -> None:
    if count != max(len(fitted), 1):
        raise InputError(
            f"The model was fitted to {max(len(fitted), 1)} target(s), but y has {count}."
        )


def _numbered(count: int) -> list[str]:
    return list(map(str, range(count)))
