"""Dataclasses to and from an archive's state, checked against their type annotations.

Compiled code checks no bounds, so each record also checks its shapes in `__post_init__`.
"""

import dataclasses
import functools
import types
import typing
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = Annotated[NDArray[np.float64], "float64"]
Ints = Annotated[NDArray[np.int64], "int64"]
Singles = Annotated[NDArray[np.float32], "float32"]
Cells = Annotated[NDArray[Any], "float64", "float32"]

Record = TypeVar("Record")


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"inconsistent {what}")


def within(values: np.ndarray, stop: int) -> bool:
    """Whether every value can index a sequence of this length."""
    return not values.size or (values.min() >= 0 and values.max() < stop)


def finite(*values: Any) -> bool:
    return all(np.isfinite(value).all() for value in values)


def to_state(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: to_state(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, list):
        return [to_state(item) for item in value]
    return value


def from_state(kind: type[Record], state: Any) -> Record:
    return typing.cast(Record, _restore(kind, state))


def _restore(hint: Any, state: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _restore(next((o for o in arguments if _fits(o, state)), arguments[0]), state)
    require(_fits(hint, state), f"value where {getattr(hint, '__name__', hint)} belongs")
    if origin is list:
        return [_restore(arguments[0], item) for item in state]
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        hints = _field_hints(hint)
        return hint(**{name: _restore(hints[name], value) for name, value in state.items()})
    return float(state) if hint is float else state


@functools.cache
def _field_hints(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def _fits(hint: Any, state: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return isinstance(state, np.ndarray) and state.dtype.name in arguments[1:]
    if origin is Literal:
        return isinstance(state, str) and state in arguments
    if dataclasses.is_dataclass(hint):
        return isinstance(state, dict) and set(state) == {f.name for f in dataclasses.fields(hint)}
    if isinstance(state, bool):  # which Python counts among the integers
        return hint in (bool, Any)
    return hint is Any or isinstance(state, int | float if hint is float else origin or hint)
