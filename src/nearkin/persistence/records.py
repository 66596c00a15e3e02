"""Records to and from an archive's state, checked against their fields' type annotations."""

import functools
import types
import typing
from typing import Annotated, Any, Literal

import numpy as np

from nearkin.persistence.keys import RECORDS
from nearkin.utils.validation import require

_TAGS = {kind: tag for tag, (kind, _) in RECORDS.items()}


def to_state(value: Any) -> Any:
    if tag := _TAGS.get(type(value)):
        keys = RECORDS[tag][1].items()
        return {"type": tag} | {key: to_state(getattr(value, field)) for key, field in keys}
    return list(map(to_state, value)) if isinstance(value, list) else value


def from_state(hint: Any, state: Any) -> Any:
    """The value of the annotated type that `state` holds. Raises ValueError if it holds another."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return from_state(next((o for o in arguments if _fits(o, state)), arguments[0]), state)
    require(_fits(hint, state), f"value where {getattr(hint, '__name__', hint)} belongs")
    if origin is list:
        return [from_state(arguments[0], item) for item in state]
    if origin is dict:
        return {key: from_state(arguments[1], item) for key, item in state.items()}
    if typing.is_typeddict(hint):
        require(state.keys() <= (hints := _field_hints(hint)).keys(), f"keys of {hint.__name__}")
        return {key: from_state(hints[key], item) for key, item in state.items()}
    if isinstance(state, dict) and hint is not Any:
        kind, keys = RECORDS[state["type"]]
        require(state.keys() == {"type", *keys}, f"keys of a {state['type']}")
        hints = _field_hints(kind)
        return kind(**{field: from_state(hints[field], state[key]) for key, field in keys.items()})
    return float(state) if hint is float else state


@functools.cache
def _field_hints(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def _fits(hint: Any, state: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return True
    if typing.is_typeddict(hint):
        return isinstance(state, dict)
    if origin is Annotated and isinstance(state, dict):
        return RECORDS[state["type"]][0] in arguments[1:]
    if origin is Annotated:
        return isinstance(state, np.ndarray) and state.dtype.name in arguments[1:]
    if origin is Literal:
        return isinstance(state, str) and state in arguments
    if isinstance(state, dict) and origin is not dict:
        kind = RECORDS[state["type"]][0]
        if isinstance(hint, typing.TypeVar):  # bound by a protocol
            return all(hasattr(kind, name) for name in dir(hint.__bound__) if name[0] != "_")
        return issubclass(kind, hint)
    if isinstance(state, bool):  # which Python counts among the integers
        return hint is bool
    return isinstance(state, int | float if hint is float else origin or hint)
