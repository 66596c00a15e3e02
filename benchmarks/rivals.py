"""The learners that nearkin's accuracy is compared with, and how all of them are scored."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from tables import FieldTable, Table

from nearkin import AutoKNNClassifier, AutoKNNRegressor

THREADS = 2


def relative(error: float, other: float) -> float:
    """The offset keeps tables that are almost solved from swinging the mean."""
    return (error + 0.01) / (other + 0.01)


def geometric_mean(ratios: Any) -> float:
    return float(np.exp(np.mean(np.log(list(ratios)))))


def auto(table: Table | FieldTable) -> Any:
    return (AutoKNNClassifier if table.classify else AutoKNNRegressor)(n_jobs=THREADS)


def one_hot(numbers: Any) -> Any:
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (levels, make_column_selector(dtype_exclude="number")),
    )


def forest(table: Table) -> Any:
    kind = RandomForestClassifier if table.classify else RandomForestRegressor
    return make_pipeline(one_hot("passthrough"), kind(random_state=0, n_jobs=THREADS))


def searched_knn(table: Table) -> Any:
    grid = {
        "n_neighbors": [1, 3, 5, 7, 11, 15, 21, 31, 45],
        "weights": ["uniform", "distance"],
        "p": [1, 2],
    }
    kind = KNeighborsClassifier if table.classify else KNeighborsRegressor
    scaled = make_pipeline(SimpleImputer(), StandardScaler())
    return make_pipeline(one_hot(scaled), GridSearchCV(kind(), grid))


def catboost(table: Table) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = list(table.features.select_dtypes(exclude="number"))

    def name_missing_levels(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "missing"))

    kind = CatBoostClassifier if table.classify else CatBoostRegressor
    settings = {"verbose": 0, "allow_writing_files": False, "thread_count": THREADS}
    if table.classify and len(text) * (table.target.max() + 1) > 500:
        # Its own handling of this many categories and classes takes hours.
        return make_pipeline(one_hot("passthrough"), kind(**settings))
    booster = kind(cat_features=text, **settings)
    return make_pipeline(FunctionTransformer(name_missing_levels), booster)


def held_out(make: Callable[[Table], Any], table: Table) -> tuple[np.ndarray, float]:
    """Each row's held-out probabilities or prediction, and the seconds that all folds took."""
    rows = len(table.target)
    outputs = np.zeros((rows, table.target.max() + 1) if table.classify else rows)
    seconds = 0.0
    for train, test in table.folds():
        known, new = table.features.iloc[train], table.features.iloc[test]
        began = time.perf_counter()
        model = make(table).fit(known, table.target[train])
        if table.classify:
            outputs[np.ix_(test, np.unique(table.target[train]))] = model.predict_proba(new)
        else:
            outputs[test] = model.predict(new)
        seconds += time.perf_counter() - began
    return outputs, seconds


def score(make: Callable[[Table], Any], table: Table) -> dict[str, float]:
    outputs, seconds = held_out(make, table)
    if not table.classify:
        error = np.sqrt(np.mean((outputs - table.target) ** 2)) / table.target.std()
        return {"error": float(error), "seconds": seconds}
    truth = np.eye(outputs.shape[1])[table.target]
    return {
        "error": float(np.mean(outputs.argmax(axis=1) != table.target)),
        "brier": float(np.mean(np.sum((outputs - truth) ** 2, axis=1))),
        "seconds": seconds,
    }


def coverages(model: Any, features: pd.DataFrame, truth: np.ndarray) -> dict[str, float]:
    """Of 90% intervals: over all rows, and in the lowest and highest fifth of the predictions."""
    low, high = model.predict_interval(features).T
    covered = ((low <= truth) & (truth <= high))[np.argsort(model.predict(features))]
    fifths = np.array_split(covered, 5)
    return {"covered": covered.mean(), "cheapest": fifths[0].mean(), "dearest": fifths[-1].mean()}
