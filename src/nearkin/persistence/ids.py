"""Ids that are Python objects, to and from the values that JSON has."""

import datetime

import numpy as np
import pandas as pd

from nearkin.neighbors.ids import id_text
from nearkin.parsing.dates import zone_name


def ids_to_state(ids: np.ndarray) -> np.ndarray:
    return ids if _are_plain(ids) else np.fromiter(map(_to_json, ids), object)


def ids_from_state(ids: np.ndarray) -> np.ndarray:
    return ids if _are_plain(ids) else np.fromiter(map(_from_json, ids), object)


def _are_plain(ids: np.ndarray) -> bool:
    return ids.dtype != object or pd.api.types.infer_dtype(ids, skipna=False) == "string"


def _to_json(value: object) -> object:
    """An id of any further type becomes its text, by which it can still be found."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple):
        return list(map(_to_json, value))
    if isinstance(value, datetime.datetime):
        return {"moment": value.isoformat(), "zone": zone_name(value.tzinfo)}
    return {"day": value.isoformat()} if isinstance(value, datetime.date) else id_text(value)


def _from_json(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_from_json, value))
    if not isinstance(value, dict):
        return value
    if "day" in value:
        return datetime.date.fromisoformat(value["day"])
    moment = pd.Timestamp(value["moment"])
    return moment.tz_convert(value["zone"]) if value["zone"] else moment
