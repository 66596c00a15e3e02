"""What `partial_fit` loses against a new fit, and what it and `remove` save in time.

NEARKIN_DATA=... uv run --group bench python benchmarks/updates.py loss [TABLE ...]
NEARKIN_DATA=... uv run --group bench python benchmarks/updates.py time
"""

import copy
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from tables import FieldTable, data_folder, load_field_tables

from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNRegressor

FITTED_SHARE = 0.7
ROWS, CHANGED_ROWS, REPEATS = 200_000, 100, 5


def losses(table: FieldTable) -> dict[str, float]:
    """Relative to the loss of a fit on all the training rows."""
    X, y, cut = table.features, table.target, int(FITTED_SHARE * len(table.target))
    model = (AutoKNNClassifier if table.classify else AutoKNNRegressor)(n_jobs=1)

    def loss(fitted: Any) -> float:
        predict = fitted.predict_proba if table.classify else fitted.predict
        return table.loss(predict(table.test_features))

    full = loss(model.fit(X, y))
    before = loss(model.fit(X[:cut], y[:cut]))
    after = loss(model.partial_fit(X[cut:], y[cut:]))
    return {"fit on 70%": before / full, "then partial_fit": after / full}


def show_losses(names: list[str]) -> None:
    index = pd.read_csv(data_folder() / "field" / "index.csv")
    tables = load_field_tables(names or index["name"][index["sorted_by"].isna()].tolist())
    results = pd.DataFrame(map(losses, tables), [table.name for table in tables])
    results.loc["geometric mean"] = np.exp(np.log(results).mean())
    print(results.round(3).to_string())


def cpu_seconds(job: Callable[[], Any], queries: pd.DataFrame) -> float:
    """Of a job that returns a model, and of that model's first prediction."""
    began = time.process_time()
    job().predict(queries)
    return time.process_time() - began


def times(model: Any, X: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    query, new = X[:1], slice(ROWS, None)
    gone = X.index[: ROWS : ROWS // CHANGED_ROWS]
    small = copy.copy(model).fit(X[:20_000], y[:20_000])  # loads the kernels
    small.partial_fit(X[new], y[new]).remove(gone[:1]).predict(query)
    fit = cpu_seconds(lambda: model.fit(X[:ROWS], y[:ROWS]), query)
    jobs = {
        "add": lambda: copy.copy(model).partial_fit(X[new], y[new]),
        "remove": lambda: copy.copy(model).remove(gone),
    }
    result = {"fit s": fit}
    for name, job in jobs.items():
        took = float(np.median([cpu_seconds(job, query) for _ in range(REPEATS)]))
        result |= {f"{name} s": took, f"fit / {name}": fit / took}
    return result


def show_times() -> None:
    rng, count = np.random.default_rng(0), ROWS + CHANGED_ROWS
    X = pd.DataFrame(rng.normal(size=(count, 8)), columns=list("abcdefgh"))
    kinds, shops = rng.integers(6, size=count), rng.integers(500, size=count)
    y = np.sin(2 * X["a"]) + X["b"] * X["c"] + kinds / 3 + rng.normal(size=500)[shops] / 2
    y = y.to_numpy() + rng.normal(size=count) / 2
    X = X.assign(kind=pd.Categorical(kinds), shop=pd.Categorical(shops))
    models = AutoKNNRegressor(n_jobs=1), KNNRegressor(n_jobs=1)
    results = {type(model).__name__: times(model, X, y) for model in models}
    print(pd.DataFrame(results).T.round(3).to_string())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["loss", *names]:
            show_losses(names)
        case ["time"]:
            show_times()
        case _:
            raise SystemExit(__doc__)
