"""Every public method, through arrays, pandas and polars, beside its nearest peer.

    uv run python benchmarks/interfaces.py [ROWS ...]

Each cell is the peer's time over nearkin's, so above 1 nearkin is ahead.
"""

import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy.spatial import KDTree
from sklearn import ensemble, feature_selection, impute, neighbors
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import THREADS, timed

import nearkin

COLUMNS = [f"c{j}" for j in range(10)]
CONTAINERS = {
    "array": lambda rows: rows,
    "pandas": lambda rows: pd.DataFrame(rows, columns=COLUMNS),
    "polars": lambda rows: pl.DataFrame(rows, schema=COLUMNS, orient="row"),
}
MAX_QUERIES = 1000
K = 10
LARGE = 100_000  # past this, a peer that takes minutes is not run
Job = Callable[[], Any]


def draw(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Ten correlated columns, three of them skewed and two rounded, and a noisy value."""
    hidden = rng.normal(size=(count, 5))
    rows = hidden @ np.random.default_rng(1).normal(size=(5, 10)) + rng.normal(0, 0.3, (count, 10))
    rows[:, :3], rows[:, 8:] = np.exp(rows[:, :3] / 3), np.round(rows[:, 8:])
    return rows, hidden[:, 0] * hidden[:, 1] + hidden[:, 2] + rng.normal(0, 0.3, count)


def jobs(
    count: int, wrap: Callable[[np.ndarray], Any], folder: Path
) -> Iterator[tuple[str, Job, Job | None]]:
    """(name, nearkin's job, the peer's). Fitted objects are made once, outside the timing."""
    rng = np.random.default_rng(count)
    (rows, values), (new_rows, new_values) = draw(count, rng), draw(min(count, MAX_QUERIES), rng)
    table, new, labels, new_labels = wrap(rows), wrap(new_rows), values > 0, new_values > 0
    small, threads = count <= LARGE, {"n_jobs": None if count < 1000 else THREADS}

    def scaled(step: Any) -> Any:
        return make_pipeline(StandardScaler(), step)

    def fit_ours() -> Any:
        return nearkin.KNNClassifier(K, weights="uniform").fit(table, labels)

    def fit_theirs() -> Any:
        return scaled(neighbors.KNeighborsClassifier(K, **threads)).fit(table, labels)

    def their_neighbors(method: str = "kneighbors") -> Any:
        return getattr(theirs[-1], method)(theirs[0].transform(new))

    ours, theirs = fit_ours(), fit_theirs()
    yield (
        "classic `fit`, then `predict`",
        lambda: fit_ours().predict(new),
        lambda: fit_theirs().predict(new),
    )
    grid = GridSearchCV(neighbors.KNeighborsClassifier(), {"n_neighbors": [1, 5, 15, 45]}, cv=3)
    yield (
        "classic `fit`, tuned",
        lambda: nearkin.KNNClassifier().fit(table, labels),
        (lambda: scaled(grid).fit(table, labels)) if small else None,
    )
    yield "`predict`", lambda: ours.predict(new), lambda: theirs.predict(new)
    yield "`predict_proba`", lambda: ours.predict_proba(new), lambda: theirs.predict_proba(new)
    yield "`score`", lambda: ours.score(new, new_labels), lambda: theirs.score(new, new_labels)
    yield "`kneighbors`", lambda: ours.kneighbors(new), their_neighbors
    yield (
        "`kneighbors_graph`",
        lambda: ours.kneighbors_graph(new),
        lambda: their_neighbors("kneighbors_graph"),
    )
    frame = CONTAINERS["pandas"](rows)
    yield "`explain`", lambda: ours.explain(new), lambda: frame.iloc[their_neighbors()[1].ravel()]
    yield "`novelty`", lambda: ours.novelty(new), their_neighbors
    regressor = nearkin.KNNRegressor(K, weights="uniform").fit(table, values)
    yield (
        "`predict_interval`",
        lambda: regressor.predict_interval(new),
        lambda: np.quantile(values[their_neighbors()[1]], [0.05, 0.95], axis=1),
    )
    path = folder / "model"
    yield (
        "`save`, `load`, then `predict`",
        lambda: (ours.save(path), nearkin.load(path).predict(new)),
        lambda: (
            path.write_bytes(pickle.dumps(theirs)),
            pickle.loads(path.read_bytes()).predict(new),
        ),
    )
    growing = fit_ours()
    yield (
        "`partial_fit` of 10 rows, then `predict`",
        lambda: growing.partial_fit(new[:10], new_labels[:10]).predict(new),
        lambda: fit_theirs().predict(new),
    )

    yield (
        "`compare`",
        lambda: ours.compare(new),
        lambda: frame.iloc[their_neighbors()[1].ravel()],
    )
    yield "`explain_columns`", lambda: ours.explain_columns(new), their_neighbors
    yield "`explain_novelty`", lambda: ours.explain_novelty(new), their_neighbors
    shrinking = nearkin.KNNClassifier(K, weights="uniform").fit(table, labels)
    yield (
        "`remove` of 10 rows, then `predict`",
        lambda: shrinking.remove(shrinking.ids_[:10]).predict(new),
        lambda: fit_theirs().predict(new),
    )
    several = values[:, None] + rows
    yield (
        "ten targets: `fit`, `predict`",
        lambda: nearkin.KNNRegressor(K, weights="uniform").fit(table, several).predict(new),
        lambda: (
            scaled(neighbors.KNeighborsRegressor(K, **threads)).fit(table, several).predict(new)
        ),
    )
    reach = float(np.median(ours.kneighbors(new)[0][:, -1]))
    by_radius = {"radius": reach, "weights": "uniform", "outlier_label": False}
    yield (
        "by radius: `fit`, `predict`",
        lambda: nearkin.KNNClassifier(**by_radius).fit(table, labels).predict(new),
        lambda: (
            scaled(neighbors.RadiusNeighborsClassifier(**by_radius, **threads))
            .fit(table, labels)
            .predict(new)
        ),
    )
    their_search = neighbors.NearestNeighbors(**threads).fit(theirs[0].transform(table))
    yield (
        "`radius_neighbors`",
        lambda: ours.radius_neighbors(new, reach),
        lambda: their_search.radius_neighbors(theirs[0].transform(new), reach),
    )
    yield (
        "`KNeighborsTransformer`: `fit`, `transform`",
        lambda: nearkin.KNeighborsTransformer(K).fit(table).transform(new),
        lambda: (
            scaled(neighbors.KNeighborsTransformer(n_neighbors=K, **threads))
            .fit(table)
            .transform(new)
        ),
    )
    yield (
        "`KNNOutlierDetector`: `fit_predict`",
        lambda: nearkin.KNNOutlierDetector().fit_predict(table),
        lambda: ensemble.IsolationForest().fit_predict(table),
    )

    forest = cache(lambda: ensemble.RandomForestClassifier(n_jobs=THREADS).fit(table, labels))
    auto = cache(lambda: nearkin.AutoKNNClassifier().fit(table, labels))
    yield "Auto `fit`", auto.__wrapped__, forest.__wrapped__ if small else None
    auto().predict(new)  # a large model builds its search structures on first use
    if small:
        forest()
    yield (
        "Auto `predict`",
        lambda: auto().predict(new),
        (lambda: forest().predict(new)) if small else None,
    )

    holed, new_holed = (
        wrap(np.where(rng.random(r.shape) < 0.05, np.nan, r)) for r in (rows, new_rows[:200])
    )
    yield (
        "`KNNImputer`: `fit`, `transform`",
        lambda: nearkin.KNNImputer(5).fit(holed).transform(new_holed),
        lambda: impute.KNNImputer().fit(holed).transform(new_holed),
    )
    selector = nearkin.GreedySelector(nearkin.KNNClassifier(K, weights="uniform"), max_features=3)
    sequential = feature_selection.SequentialFeatureSelector(
        neighbors.KNeighborsClassifier(K), n_features_to_select=3
    )
    yield (
        "`GreedySelector`: `fit_transform`",
        lambda: selector.fit_transform(table, labels),
        (lambda: sequential.fit_transform(table, labels)) if small else None,
    )

    index, tree = nearkin.NeighborIndex(table), KDTree(table)
    radius = float(np.median(tree.query(new_rows, K)[0][:, -1]))
    yield (
        "`NeighborIndex`, then `query`",
        lambda: nearkin.NeighborIndex(table).query(new, K),
        lambda: KDTree(table).query(new, K, workers=THREADS),
    )
    yield (
        "`query_radius`",
        lambda: index.query_radius(new, radius),
        lambda: tree.query_ball_point(new, radius, workers=THREADS),
    )
    yield (
        "`add` of 10 rows, then `query`",
        lambda: (index.add(new[:10]), index.query(new, K)),
        lambda: KDTree(table).query(new, K, workers=THREADS),
    )


def seconds(job: Job) -> float:
    """The best of up to five runs. A job of over a second runs once."""
    times, began = [], time.perf_counter()
    while len(times) < 5 and (not times or time.perf_counter() - began < 1):
        times.append(timed(job)[0])
    return min(times)


def main() -> None:
    counts = [int(count) for count in sys.argv[1:]] or [100, 10_000, 1_000_000]
    cells: dict[str, dict[int, list[str]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for _, job, _ in jobs(20_000, CONTAINERS["array"], Path(folder)):  # compile the kernels
            job()
        for count in counts:
            for wrap in CONTAINERS.values():
                for name, our_job, their_job in jobs(count, wrap, Path(folder)):
                    ours = seconds(our_job)
                    cell = f"{seconds(their_job) / ours:.1f}" if their_job else f"({ours:.1f} s)"
                    cells.setdefault(name, {}).setdefault(count, []).append(cell)
    print("| Job | " + " | ".join(f"{count:,} rows" for count in counts) + " |")
    print("|---" * (len(counts) + 1) + "|")
    for name, row in cells.items():
        print(f"| {name} | " + " | ".join(" / ".join(row[count]) for count in counts) + " |")


if __name__ == "__main__":
    main()
