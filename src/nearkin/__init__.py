"""k-nearest-neighbours for tables: self-tuning, exact, and explained by real rows."""

import importlib
from typing import TYPE_CHECKING, Any

from nearkin.utils.errors import InputError, ModelFileError

if TYPE_CHECKING:
    from nearkin.estimators.auto import AutoKNNClassifier, AutoKNNRegressor
    from nearkin.estimators.classic import KNNClassifier, KNNRegressor
    from nearkin.estimators.imputer import KNNImputer
    from nearkin.estimators.index import NeighborIndex
    from nearkin.estimators.loading import load
    from nearkin.estimators.nearest import (
        KNeighborsTransformer,
        NearestNeighbors,
        RadiusNeighborsTransformer,
    )
    from nearkin.estimators.outliers import KNNOutlierDetector
    from nearkin.estimators.selector import GreedySelector
    from nearkin.report.evaluate import evaluate

# Imported on first use, so that the command line starts without scikit-learn or Numba.
_HOMES = {
    "AutoKNNClassifier": "estimators.auto",
    "AutoKNNRegressor": "estimators.auto",
    "GreedySelector": "estimators.selector",
    "KNNClassifier": "estimators.classic",
    "KNNImputer": "estimators.imputer",
    "KNNOutlierDetector": "estimators.outliers",
    "KNNRegressor": "estimators.classic",
    "KNeighborsTransformer": "estimators.nearest",
    "NearestNeighbors": "estimators.nearest",
    "NeighborIndex": "estimators.index",
    "RadiusNeighborsTransformer": "estimators.nearest",
    "evaluate": "report.evaluate",
    "load": "estimators.loading",
}
__all__ = [
    "AutoKNNClassifier",
    "AutoKNNRegressor",
    "GreedySelector",
    "InputError",
    "KNNClassifier",
    "KNNImputer",
    "KNNOutlierDetector",
    "KNNRegressor",
    "KNeighborsTransformer",
    "ModelFileError",
    "NearestNeighbors",
    "NeighborIndex",
    "RadiusNeighborsTransformer",
    "evaluate",
    "load",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("nearkin")
    if name not in _HOMES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nearkin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
