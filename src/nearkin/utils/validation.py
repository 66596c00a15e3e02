"""Array types for stored records, and the checks with which records refuse impossible values.

Compiled code checks no bounds, so each record checks its shapes in `__post_init__`.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

# The annotations name the dtypes that a model file may hold there.
Float64Array = Annotated[NDArray[np.float64], "float64"]
Int64Array = Annotated[NDArray[np.int64], "int64"]
UInt32Array = Annotated[NDArray[np.uint32], "uint32"]
Float32Array = Annotated[NDArray[np.float32], "float32"]
CellArray = Annotated[NDArray[Any], "float64", "float32"]


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"inconsistent {what}")


def within(values: np.ndarray, stop: int) -> bool:
    """Whether every value can index a sequence of this length."""
    return not values.size or (values.min() >= 0 and values.max() < stop)


def finite(*values: Any) -> bool:
    return all(np.isfinite(value).all() for value in values)
