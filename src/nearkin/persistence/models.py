"""Model files. Reading one needs no scikit-learn."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nearkin.classic.tuning import Tuning
from nearkin.neighbors.model import Model
from nearkin.outliers.predictor import OutlierPredictor
from nearkin.persistence.archive import Archive, read_archive, write_archive
from nearkin.persistence.ids import ids_from_state, ids_to_state
from nearkin.persistence.migrations import migrated
from nearkin.persistence.records import from_state, to_state
from nearkin.utils.atomic import StrPath
from nearkin.utils.errors import InputError, ModelFileError
from nearkin.utils.validation import require

DETECTOR = "KNNOutlierDetector"
SEARCHES = "NearestNeighbors", "KNeighborsTransformer", "RadiusNeighborsTransformer"
WITHOUT_TARGET = "NeighborIndex", DETECTOR, *SEARCHES


@dataclass(frozen=True)
class SavedModel:
    model: Model
    parameters: dict[str, Any]
    tuning: Tuning | None
    kind: str  # the name of the estimator's class

    def write(self, path: StrPath) -> None:
        state = {
            "model": to_state(self.model) | {"ids": ids_to_state(self.model.ids)},
            "parameters": {name: _plain(value) for name, value in self.parameters.items()},
            "tuning": to_state(self.tuning),
        }
        write_archive(path, self.kind, state)

    @classmethod
    def read(cls, path: StrPath, also: Collection[str] = ()) -> "SavedModel":
        """A model that predicts a target, or one of these other kinds."""
        with read_archive(path) as archive:
            if archive.kind in WITHOUT_TARGET and archive.kind not in also:
                lacks = "this command cannot use" if also else "predicts no target"
                raise ModelFileError(f"{path} holds a {archive.kind}, which {lacks}.")
            return cls.restore(archive)

    @classmethod
    def restore(cls, archive: Archive) -> "SavedModel":
        state = migrated(archive.state, archive.version)
        model = from_state(Model, state["model"])
        model.ids = ids_from_state(model.ids)
        model.check()
        require(archive.kind in _kinds_of(model), "kind of model")
        parameters = {name: _original(value) for name, value in state["parameters"].items()}
        return cls(model, parameters, from_state(Tuning | None, state["tuning"]), archive.kind)


def _kinds_of(model: Model) -> list[str]:
    """The estimators that can hold it."""
    if isinstance(model.predictor, OutlierPredictor):
        return [DETECTOR]
    family = {"classic": "KNN", "auto": "AutoKNN"}[model.predictor.method]
    kind = family + ("Classifier" if model.decision else "Regressor")
    return [kind, *SEARCHES] if kind == "KNNRegressor" else [kind]


def _plain(value: Any) -> Any:
    """A parameter as JSON can hold it. Mappings become pairs, as their keys need not be text."""
    if callable(value):
        raise InputError(
            "A model with a weights function cannot be saved, because model files hold no code. "
            "Use named weights, or pickle the estimator."
        )
    if isinstance(value, np.random.RandomState):
        return None  # which draws a new seed for each fit too
    if isinstance(value, pd.DataFrame):
        value = value.stack()
    if isinstance(value, Mapping) or (hasattr(value, "items") and np.ndim(value) == 1):
        return {"pairs": [[_plain(key), _plain(item)] for key, item in value.items()]}
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if np.iterable(value) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return value


def _original(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {tuple(key) if isinstance(key, list) else key: item for key, item in value["pairs"]}
