"""Brings the state of an older model file up to date, one format version at a time.

A step works on stored keys alone, so that later changes to the classes cannot break it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

State = dict[str, Any]


def _tagged(tag: str, node: State | None, **renamed: str) -> State | None:
    """The node with its type tag, and with keys renamed as old="new"."""
    return node and {"type": tag} | {renamed.get(key, key): value for key, value in node.items()}


def _from_version_1(state: State) -> State:
    """Version 1 had no type tags, a dense matrix of costs, and one record for all column kinds."""
    model = state["model"]
    own_key = {"number": "whole", "date": "zone", "category": "levels"}
    added: dict[str, State] = {
        "number": {"lenient": False, "decimal": None, "prefix": "", "suffix": ""},
        "date": {"lenient": False, "day_first": None, "middle_year": None, "day_numbers": False},
        "category": {"respell": False},
    }
    columns = [
        {"type": old["kind"]}
        | added[old["kind"]]
        | {key: old[key] for key in ("name", "empty", own_key[old["kind"]])}
        for old in model["schema"]["columns"]
    ]
    if (decision := model["decision"]) and (matrix := decision["cost"]) is not None:
        cells = np.flatnonzero((matrix != 1) | np.eye(len(matrix), dtype=bool))
        costs = {"classes": len(matrix), "cells": cells, "values": matrix.ravel()[cells]}
        decision["cost"] = _tagged("costs", costs)
    if conformal := model["yardstick"]:
        conformal |= {key: _tagged("distribution", conformal[key]) for key in ("reach", "misses")}
        conformal |= {"predictions": np.zeros(1), "factors": np.ones(1), "later": None}
    about = {"source": None, "target": None, "conventions": {}, "left_out": []} | model["about"]
    about["selection"] = _tagged("selection", about.get("selection"))
    # As version 1 showed rows: by their numbers in the command line's file, or by position.
    first, count = (
        int(bool(about["source"])),
        len(model["training"]["cells"]) + len(about["left_out"]),
    )
    no_id_column = {"id_column": None, "id_position": 0}
    model = {
        "type": "model",
        "ids": np.delete(np.arange(count), about["left_out"]) + first,
        "next_id": count + first,
        "first_id": first,
        "schema": _tagged("schema", model["schema"] | {"columns": columns} | no_id_column),
        "training": _tagged("training", model["training"]),
        "predictor": _predictor_from_version_1(model["predictor"]),
        "decision": _tagged("decision", decision),
        "search": _tagged("search", model["engine"]),
        "conformal": _tagged("conformal", conformal, reach="mean_distance", misses="residuals"),
        "provenance": _tagged("provenance", about | {"target_kind": None}),
    }
    return state | {"model": model, "tuning": _tagged("tuning", state["tuning"])}


def _predictor_from_version_1(old: State) -> State | None:
    if "views" not in old:
        return _tagged(
            "classic", old | {key: _tagged(key, old[key]) for key in ("scaling", "vote")}
        )
    for view in old["views"]:
        view["curves"]["knots"] = _tagged("knots", view["curves"]["knots"])
        view["curves"] = _tagged("curves", view["curves"])
    shares = np.array([view.pop("share") for view in old["views"]], np.float64)
    views = [_tagged("view", view) for view in old["views"]]
    isolation = None if old["views"][-1]["signal"] else views.pop()
    blend = {
        "shares": shares[: len(views)],
        "distance_shares": shares[: len(views)],
        "calibration": _tagged("calibration", old["calibration"]),
        "duplicate_share": old["twin_share"],
    }
    return {
        "type": "auto",
        "views": views,
        "blend": _tagged("blend", blend),
        "mean_weight": old["unit_mass"],
        "column_shares": old["column_shares"],
        "isolation": isolation,
        "calendars": [],
        "trees": None,
        "forecast": None,
        "copies": None,
        "levels": [],
        "added_rows": 0,
        "added_range": None,
    }


# By type tag: the keys that version 3 added, with the values that an older record stands for.
_ADDED_IN_VERSION_3: dict[str, State] = {
    "text": {"spelling_spreads": np.empty(0)},
    "model": {"target_names": [], "out_of_range": None},
    "vote": {"radius": None},
    "tuning": {"radius": None},
}


def _from_version_2(state: State) -> State:
    def completed(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(completed, node))
        if not isinstance(node, dict):
            return node
        added = _ADDED_IN_VERSION_3.get(node.get("type", ""), {})
        return added | {key: completed(value) for key, value in node.items()}

    return state | {key: completed(state[key]) for key in ("model", "tuning")}


_STEPS: list[Callable[[State], State]] = [_from_version_1, _from_version_2]


def migrated(state: State, version: int) -> State:
    """An estimator's state in the current format."""
    for step in _STEPS[version - 1 :]:
        state = step(state)
    return state
