"""The types of what users pass to the public classes."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias

import pandas as pd
from numpy.typing import ArrayLike


class FrameLike(Protocol):
    """A data frame of another library, such as polars or PyArrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


# Rows and columns: a frame, a 2-D array or a list of rows.
TableLike: TypeAlias = pd.DataFrame | FrameLike | ArrayLike | Sequence[Sequence[object]]
# One value for each row: a series, a 1-D array or a list.
ColumnLike: TypeAlias = pd.Series | ArrayLike | Sequence[object]
# One target, or a table of several.
TargetLike: TypeAlias = ColumnLike | TableLike
# Some of a table's columns: by name, by position, or as a mask.
ColumnSelection: TypeAlias = str | int | Iterable[str | int | bool]
