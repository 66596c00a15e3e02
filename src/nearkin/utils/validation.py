"""Array types for stored records, and the checks with which records refuse impossible values.

Compiled code checks no bounds, so each record checks its shapes in `__post_init__`.
"""

from numbers import Integral
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.utils.errors import InputError

# The annotations name the dtypes that a model file may hold there.
Float64Array = Annotated[NDArray[np.float64], "float64"]
Int64Array = Annotated[NDArray[np.int64], "int64"]
UInt32Array = Annotated[NDArray[np.uint32], "uint32"]
Float32Array = Annotated[NDArray[np.float32], "float32"]
TargetArray = Annotated[NDArray[Any], "float64", "int32"]
CellArray = Annotated[NDArray[Any], "float64", "float32"]


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"inconsistent {what}")


def within(values: np.ndarray, stop: int) -> bool:
    """Whether every value can index a sequence of this length."""
    return not values.size or (values.min() >= 0 and values.max() < stop)


def finite(*values: Any) -> bool:
    return all(np.isfinite(value).all() for value in values)


def is_count(value: Any) -> bool:
    """Whether it is a whole number of at least 1. True is not."""
    return isinstance(value, int | Integral) and not isinstance(value, bool) and int(value) >= 1


def check_k(k: Any, available: int, name: str = "k", which: str = "to choose from") -> int:
    """A user's number of neighbours, if so many rows are available. `which` describes those."""
    if not is_count(k):
        raise InputError(f"{name} must be a whole number of at least 1, not {k!r}.")
    if k > available:
        rows = "row" if available == 1 else "rows"
        raise InputError(f"{name} = {k} is more than the {available:,} {rows} {which}.")
    return int(k)


def checked_radii(r: ArrayLike, name: str, queries: int) -> np.ndarray:
    """One radius, or one for each query."""
    radii = np.asarray(r)
    if radii.dtype.kind not in "iuf" or not (radii >= 0).all():
        raise InputError(
            f"{name} must be a number of at least 0, or one for each query, not {r!r}."
        )
    if radii.shape not in ((), (queries,)):
        raise InputError(f"{name} has the shape {radii.shape}, but there are {queries:,} queries.")
    return radii
