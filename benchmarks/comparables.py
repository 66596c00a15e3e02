"""How well `compare` adjusts, how steady its comparables are, and what explanations cost.

NEARKIN_DATA=... python benchmarks/comparables.py
"""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score
from tables import data_folder

from nearkin import AutoKNNRegressor, KNNRegressor

ESTIMATORS = AutoKNNRegressor, KNNRegressor
TABLES = {"house-sales": "field/house-sales.csv.gz", "ames": "tables/ames.csv.gz"}
TIMED_QUERIES = 10_000


def true_effects(X: pd.DataFrame) -> pd.DataFrame:
    effects = {
        "line": 3 * X.line,
        "wave": 2 * np.sin(2 * X.wave),
        "bowl": X.bowl**2,
        "log": 2 * np.log(X.log),
        "level": X.level.map({"a": 0.0, "b": 2.0, "c": -1.0, "d": 0.5}),
    }
    return pd.DataFrame(effects).reindex(columns=X.columns, fill_value=0.0)


def known_effects(estimator: type, rows: int, noise: float) -> float:
    """R² of the adjustments against the truth, on five columns that matter and two that do not."""
    rng, count = np.random.default_rng(0), rows + 500
    X = pd.DataFrame(rng.normal(size=(count, 5)), columns=["line", "wave", "bowl", "n1", "n2"])
    X["log"], X["level"] = rng.lognormal(size=count), rng.choice(list("abcd"), count)
    effects = true_effects(X).to_numpy()
    y = effects.sum(axis=1) + rng.normal(0, noise, count)
    grid = estimator(n_jobs=1).fit(X[:rows], y[:rows]).compare(X[rows:])
    truth = effects[rows + grid["query"]] - effects[grid.row]
    return r2_score(truth.ravel(), grid.filter(like="adjust_").to_numpy().ravel())


def split(path: str) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame, pd.Series]:
    X = pd.read_csv(data_folder() / path, keep_default_na=False, na_values=[""])
    X = X.sample(frac=1, random_state=0).reset_index(drop=True)
    y, cut = X.pop("target"), int(0.8 * len(X))
    return X[:cut], y[:cut], X[cut:], y[cut:]


def grid_figures(grid: pd.DataFrame) -> dict[str, float]:
    """Medians, in percent of the prediction."""
    gaps = {
        "raw": grid.target - grid.prediction,
        "adjusted": grid.adjusted - grid.prediction,
        "remainder": grid.remainder,
        "gross adjustment": grid.filter(like="adjust_").abs().sum(axis=1),
    }
    return {name: 100 * (gap / grid.prediction).abs().median() for name, gap in gaps.items()}


def cpu_seconds(function: Callable, *arguments: object) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def times(estimator: AutoKNNRegressor | KNNRegressor, queries: pd.DataFrame) -> dict[str, float]:
    """Over that of `predict`. A first call includes fitting the effects."""
    estimator.explain(queries[:100])  # loads the kernels
    predict = min(cpu_seconds(estimator.predict, queries) for _ in range(3))
    model, found = estimator.model_, {"predict, seconds": predict}
    for name in "compare", "explain_columns":
        estimator.model_ = model.with_provenance()  # a copy that has explained nothing yet
        found[name] = cpu_seconds(getattr(estimator, name), queries) / predict
        found[f"{name}, again"] = cpu_seconds(getattr(estimator, name), queries) / predict

    def weigh_rows() -> None:
        model.predictor.contributions(model.indexes, model.schema.encode(queries))

    found["explain"] = cpu_seconds(estimator.explain, queries) / predict
    found["explain_novelty"] = cpu_seconds(estimator.explain_novelty, queries) / predict
    found["explain, without its frame"] = min(cpu_seconds(weigh_rows) for _ in range(3)) / predict
    return found


def main() -> None:
    fits = {
        f"{rows} rows, noise {noise}": {
            e.__name__: known_effects(e, rows, noise) for e in ESTIMATORS
        }
        for rows, noise in [(500, 1), (3000, 1), (3000, 3)]
    }
    print(pd.DataFrame(fits).round(3).to_string())
    figures = {}
    for name, path in TABLES.items():
        X, y, queries, prices = split(path)
        many = pd.concat([queries, X]).sample(
            TIMED_QUERIES, replace=len(X) < TIMED_QUERIES, random_state=0
        )
        for kind in ESTIMATORS:
            estimator = kind(n_jobs=1).fit(X, y)
            grid = estimator.compare(queries)
            own = figures[name, kind.__name__] = grid_figures(grid)
            own["remainder of 20"] = grid_figures(estimator.compare(queries, 20))["remainder"]
            own["the query's own price"] = (
                100 * (prices / estimator.predict(queries) - 1).abs().median()
            )
            if kind is AutoKNNRegressor:
                other = kind(n_jobs=1, random_state=1).fit(X, y).compare(queries)
                own["shared by two seeds"] = len(grid.merge(other, on=["query", "row"])) / len(
                    queries
                )
            own |= times(estimator, many)
    print(pd.DataFrame(figures).round(2).to_string())


if __name__ == "__main__":
    main()
