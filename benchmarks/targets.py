"""Ten targets against one: the time of a fit and of predicting half as many new rows.

uv run python benchmarks/targets.py
"""

from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from timing import THREADS, best_time, duration

from nearkin import KNNClassifier, KNNRegressor

ROWS, QUERIES, TARGETS = 20_000, 10_000, 10


def fit_and_predict(model: BaseEstimator, table: np.ndarray, y: np.ndarray) -> np.ndarray:
    return model.fit(table[:ROWS], y).predict(table[ROWS:])


def main() -> None:
    rng, count = np.random.default_rng(0), ROWS + QUERIES
    tables = {
        "2 columns": rng.normal(size=(count, 2)),
        "2 columns, rounded so that most rows tie": rng.normal(size=(count, 2)).round(2),
        "3 columns of 12 values": rng.integers(0, 12, (count, 3)) / 4,
        "20 columns": rng.normal(size=(count, 20)),
    }
    print("| Table | Estimator | Parameters | One target | Ten | Ratio |\n" + "|---" * 6 + "|")
    for title, table in tables.items():
        slopes = rng.normal(size=(table.shape[1], TARGETS)) * 2 / table.shape[1]
        values = np.sin(3 * table[:ROWS] @ slopes) + rng.normal(0, 0.1, (ROWS, TARGETS))
        for kind, y in (KNNRegressor, values), (KNNClassifier, (values > 0).astype(int)):
            for name, given in {"tuned": {}, "k = 10": {"n_neighbors": 10, "q": 0.9}}.items():
                job = partial(fit_and_predict, kind(**given, n_jobs=THREADS), table)
                one, ten = (best_time(partial(job, own), 0.5)[0] for own in (y[:, 0].copy(), y))
                times = duration(one), duration(ten), f"{ten / one:.2f}"
                print("|", " | ".join([title, kind.__name__, name, *times]), "|")


if __name__ == "__main__":
    main()
