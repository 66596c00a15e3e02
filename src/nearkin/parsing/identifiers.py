"""Recognises identifiers: columns that name a row rather than describe it."""

import re

import numpy as np
from numpy.typing import NDArray

_ROW_NAME = re.compile(r"(unnamed: 0|index|idx|row(.?(names?|num(ber)?))?|n[or]\.?|#|№|__index.*)")
_ID_WORDS = {"id", "uuid", "guid", "identifier", "key", "nr", "rowid", "userid"}
_PERSON_WORDS = _ID_WORDS - {"key", "nr"} | {
    "patient",
    "subject",
    "participant",
    "customer",
    "user",
}
_CODE_WORDS = {"number", "no", "num", "code", "serial"}
# Measurements that are often taken at 1, 2, 3, ...
_STEP_WORDS = {"x", "t", "time", "hour", "day", "week", "month", "year", "age", "dose", "depth"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def last_word(name: str) -> str:
    return (_WORD.findall(name) or [""])[-1].lower()


def is_id_name(name: str) -> bool:
    is_first = name.lower().startswith(("id_", "id ", "id."))
    return is_first or last_word(name) in _ID_WORDS or bool(_ROW_NAME.fullmatch(name.lower()))


def names_someone(name: str) -> bool:
    """Whether a column of this name, should its values repeat, says whom each row is about."""
    return last_word(name) in _PERSON_WORDS or name.lower().startswith(("id_", "id ", "id."))


def among_numbers(values: NDArray[np.generic], name: str, unnamed: bool, width: int) -> str:
    """Why a column of numbers is no feature, or "". Distinct or sorted values alone never say so.

    `unnamed` is for a first column under a blank header cell, as pandas and R save their index.
    """
    named, coded = unnamed or is_id_name(name), last_word(name) in _CODE_WORDS
    counts = len(values) > 2 and values[0] in (0, 1) and values[-1] == values[0] + len(values) - 1
    if not (named or coded or counts):
        return ""
    known = values.astype(np.float64)
    known = known[~np.isnan(known)]
    if len(known) < 3 or (known % 1).any():
        return ""
    if counts and (np.diff(known) == 1).all():
        by_sight = len(known) >= 20 and width > 2 and last_word(name) not in _STEP_WORDS
        return "row numbers" if named or coded or by_sight else ""
    if named or (coded and known.min() >= 10_000):
        return "identifiers" if len(np.unique(known)) >= 0.9 * len(known) else ""
    return ""
