"""Arrays that grow at the end, at an amortised cost."""

from weakref import WeakValueDictionary

import numpy as np

# The newest array in each buffer, by its id. Only that one may grow in place, so two arrays that
# grow from one parent never write over each other.
_newest: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()


def appended(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """As `np.concatenate([array, rows])`, with spare room behind it for the next call."""
    length, dtype = len(array) + len(rows), np.result_type(array, rows)
    buffer = array.base if _newest.pop(id(array), None) is array else None
    if buffer is None or len(buffer) < length or buffer.dtype != dtype:
        buffer = np.empty((length + length // 2, *array.shape[1:]), dtype)
        buffer[: len(array)] = array
    buffer[len(array) : length] = rows
    grown = buffer[:length]
    _newest[id(grown)] = grown
    return grown
