"""From the text of flags to the estimators' parameters."""

import math
from collections.abc import Callable, Hashable
from dataclasses import asdict
from typing import Any

import numpy as np

from nearkin.cli import terminal
from nearkin.cli.flags import DistanceFlags
from nearkin.cli.numbers import whole_number
from nearkin.files.tables import Table
from nearkin.parsing.labels import find_name, fold_code, listed, quoted, speller, tidy
from nearkin.utils.errors import InputError

TASKS = {"classification": True, "classify": True, "regression": False, "regress": False}


def classic_parameters(
    flags: DistanceFlags, features: list[str], table: Table | None = None
) -> dict[str, Any]:
    """The parameters that the user has set, and no scale for a file that omits its zeros."""
    if table and table.matrix is not None:
        if flags.feature_weights:
            raise InputError(
                f"--feature-weights needs named columns, but {table.source} is too wide."
            )
        if _name(flags.scale or "none") != "none":
            terminal.note(f"--scale has no effect: {table.source} is wide, and so stays sparse.")
    readers: dict[str, Callable[[Any], Any]] = {
        "n_neighbors": lambda text: _candidates(text, whole_number, "-k takes whole numbers"),
        "radius": lambda text: _candidates(text, float, "--radius takes numbers"),
        "q": lambda text: _candidates(text, float, "-q takes numbers"),
        "weights": lambda text: _candidates(text, _name),
        "metric": lambda text: _candidates(text, _name),
        "p": float,
        "scale": lambda text: None if _name(text) == "none" else _name(text),
        "feature_weights": lambda texts: _feature_weights(texts, features),
    }
    found = {name: readers.get(name, _name)(value) for name, value in given(flags).items()}
    if "precomputed" in np.ravel(found.get("metric", "")):
        raise InputError("--metric precomputed is for Python. A file's columns are its features.")
    if table and table.rows.origin.omits_zeros:
        found.setdefault("scale", None)
    return {"metric": "minkowski"} | found if "p" in found else found


def given(flags: DistanceFlags) -> dict[str, Any]:
    return {name: value for name, value in asdict(flags).items() if value not in (None, [])}


def wants_classes(task: str | None) -> bool | None:
    if task is not None and _name(task) not in TASKS:
        raise InputError(f"--task takes classification or regression, not {quoted(task)}.")
    return None if task is None else TASKS[_name(task)]


def at_least(least: int, value: int | None, flag: str) -> None:
    if value is not None and value < least:
        raise InputError(f"{flag} takes {least} or more, not {value}.")


def costs(texts: list[str], classes: np.ndarray) -> dict[tuple[Any, Any], float]:
    """From TRUE:PREDICTED=COST. A class may itself hold a colon or an equals sign."""
    find = _class_finder(classes)
    found: dict[tuple[Any, Any], float] = {}
    form = "--cost takes TRUE:PREDICTED=COST, such as bad:good=5"
    for text in texts:
        pair, cost = _weighted(text, form)
        splits = [(pair[:at], pair[at + 1 :]) for at, mark in enumerate(pair) if mark == ":"]
        if not splits:
            raise InputError(f"{form}, not {quoted(text)}.")
        true, predicted = min(splits, key=lambda split: [find(part) for part in split].count(None))
        key = _known(true, find, classes, "--cost"), _known(predicted, find, classes, "--cost")
        if found.setdefault(key, cost) != cost:
            raise InputError(f"--cost gives two different costs for {quoted(pair)}.")
    return found


def class_weights(texts: list[str], classes: np.ndarray) -> str | dict[Any, float] | None:
    if [_name(text) for text in texts] == ["balanced"]:
        return "balanced"
    find = _class_finder(classes)
    pairs = (_weighted(text, "--class-weight takes balanced or CLASS=WEIGHT") for text in texts)
    return {_known(name, find, classes, "--class-weight"): weight for name, weight in pairs} or None


def find_class(text: str, classes: np.ndarray, flag: str) -> Hashable:
    return _known(text, _class_finder(classes), classes, flag)


def _feature_weights(texts: list[str], features: list[str]) -> str | dict[str, float]:
    if [_name(text) for text in texts] == ["learn"]:
        return "learn"
    pairs = (_weighted(text, "--feature-weights takes learn or COL=WEIGHT") for text in texts)
    return {find_name(name, features, "The table of features"): weight for name, weight in pairs}


def _name(text: str) -> str:
    return text.strip().lower().replace("-", "_")


def _candidates(text: str, read: Callable[[str], Any], form: str = "") -> Any:
    if _name(text) == "auto":
        return "auto"
    try:
        values = [read(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{form}, with commas between, or auto, not {quoted(text)}.") from None
    return values if len(values) > 1 else values[0]


def _weighted(text: str, form: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        weight = float(number)
    except ValueError:
        weight = math.nan
    if not name or not 0 <= weight < math.inf:
        raise InputError(f"{form}, with a number from 0 up, not {quoted(text)}.")
    return name, weight


def _class_finder(classes: np.ndarray) -> Callable[[str], Any]:
    """Finds a class in whatever case, padding or spelling of a number it was typed."""
    by_text = {str(label): label for label in classes.tolist()}
    respell = speller(by_text, _class_key)
    return lambda text: by_text.get(respell(tidy(text)))


def _class_key(text: str) -> str:
    try:
        return repr(float(text.replace(",", ".")))
    except ValueError:
        return fold_code(text)


def _known(text: str, find: Callable[[str], Any], classes: np.ndarray, flag: str) -> Any:
    if (label := find(text)) is None:
        known = listed([str(label) for label in classes], 20)
        raise InputError(f"{flag} names the class {quoted(text)}, but the classes are {known}.")
    return label
