"""Every public method, on five kinds of table, beside its nearest peer.

    uv run python benchmarks/interfaces.py [ROWS ...] [--kinds KIND ...] [--jobs TEXT] [--cpu]

It prints the peer's time over nearkin's, so above 1 nearkin is ahead. Without arguments it also
writes results/interfaces.json, which interfaces_page.py draws.
"""

import argparse
import json
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from interface_tables import KINDS, LARGE, MAX_QUERIES, SIZES, draw, with_gaps
from scipy.spatial import KDTree
from sklearn import ensemble, feature_selection, impute, neighbors
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits
from timing import THREADS, duration, machine

import nearkin

RESULTS = Path(__file__).resolve().parent / "results"
K = 10
NUMBERS = "array", "pandas", "polars"
Job = Callable[[], Any]
Jobs = Iterator[tuple[str, Job, Job | None]]  # a name, nearkin's job and the peer's if it is run


class Case:
    """A table of one size and kind, and the jobs on it. Models are fitted outside the timing."""

    def __init__(self, count: int, kind: str, threads: int) -> None:
        self.count, self.kind, self.rng = count, kind, np.random.default_rng(count)
        self.rows, self.values = draw(count, self.rng)
        self.new_rows, new_values = draw(min(count, MAX_QUERIES), self.rng)
        self.table, self.new = self.convert(self.rows), self.convert(self.new_rows)
        self.labels, self.new_labels = self.values > 0, new_values > 0
        # Threads would only slow scikit-learn on a small table.
        self.threads = 1 if count < 1000 else threads
        self.ours = {"metric": KINDS[kind].metric}
        self.theirs = self.ours | {"n_jobs": self.threads}

    def convert(self, rows: np.ndarray) -> Any:
        return KINDS[self.kind].convert(rows, self.rng)

    def prepared(self, step: Any) -> Any:
        return make_pipeline(KINDS[self.kind].preparation(), step)

    def unless_slow(self, job: Job) -> Job | None:
        return job if self.count <= LARGE else None

    def jobs(self, folder: Path) -> Jobs:
        yield from self.classic(folder)
        if self.kind != "sparse":
            yield from self.auto_and_outliers()
        if self.kind in NUMBERS:
            yield from self.imputer_and_selector()
            yield from self.index()

    def classic(self, folder: Path) -> Jobs:
        table, new, labels, new_labels = self.table, self.new, self.labels, self.new_labels
        plain = self.ours | {"weights": "uniform"}

        def fit_ours() -> Any:
            return nearkin.KNNClassifier(K, **plain).fit(table, labels)

        def fit_theirs() -> Any:
            return self.prepared(neighbors.KNeighborsClassifier(K, **self.theirs)).fit(
                table, labels
            )

        ours, theirs = fit_ours(), fit_theirs()

        def their_neighbors(method: str = "kneighbors") -> Any:
            return getattr(theirs[-1], method)(theirs[0].transform(new))

        def refit() -> Any:
            return fit_theirs().predict(new)

        yield "`fit`, `predict`", lambda: fit_ours().predict(new), refit
        search = neighbors.KNeighborsClassifier(**self.theirs)
        grid = self.prepared(GridSearchCV(search, {"n_neighbors": [1, 5, 15, 45]}, cv=3))
        yield (
            "tuned `fit`",
            lambda: nearkin.KNNClassifier(**self.ours).fit(table, labels),
            self.unless_slow(lambda: grid.fit(table, labels)),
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
        yield "`novelty`", lambda: ours.novelty(new), their_neighbors
        regressor = cache(lambda: nearkin.KNNRegressor(K, **plain).fit(table, self.values))
        yield (
            "`predict_interval`",
            lambda: regressor().predict_interval(new),
            lambda: np.quantile(self.values[their_neighbors()[1]], [0.05, 0.95], axis=1),
        )
        if self.kind != "sparse":
            frame = table if self.kind == "mixed" else pd.DataFrame(self.rows)

            def look_up() -> Any:
                return frame.iloc[their_neighbors()[1].ravel()]

            yield "`explain`", lambda: ours.explain(new), look_up
            yield "`compare`", lambda: ours.compare(new), look_up
            yield "`explain_columns`", lambda: ours.explain_columns(new), look_up
            yield "`explain_novelty`", lambda: ours.explain_novelty(new), look_up
        path = folder / "model"
        yield (
            "`save`, `load`, `predict`",
            lambda: (ours.save(path), nearkin.load(path).predict(new)),
            lambda: (
                path.write_bytes(pickle.dumps(theirs)),
                pickle.loads(path.read_bytes()).predict(new),
            ),
        )
        yield (
            "`partial_fit`, `predict`",
            lambda: copy(ours).partial_fit(new[:10], new_labels[:10]).predict(new),
            refit,
        )
        yield "`remove`, `predict`", lambda: copy(ours).remove(ours.ids_[:10]).predict(new), refit

        def both(name: str, our_model: Any, their_model: Any, y: Any, method: str) -> Any:
            models = our_model, self.prepared(their_model)
            return name, *(lambda m=m: getattr(m.fit(table, y), method)(new) for m in models)

        yield both(
            "ten targets: `fit`, `predict`",
            nearkin.KNNRegressor(K, **plain),
            neighbors.KNeighborsRegressor(K, **self.theirs),
            self.values[:, None] + self.rows,
            "predict",
        )
        # Each side gets the radius that holds as many rows in its own space.
        for name, held in ("narrow", K), ("wide", min(self.count // 4, 2000)):
            our_radius = np.median(ours.kneighbors(new[:50], held)[0][:, -1])
            some = theirs[0].transform(new[:50])
            their_radius = np.median(theirs[-1].kneighbors(some, held)[0][:, -1])
            yield both(
                f"{name} radius: `fit`, `predict`",
                nearkin.KNNClassifier(radius=our_radius, outlier_label=False, **plain),
                neighbors.RadiusNeighborsClassifier(
                    their_radius, outlier_label=False, **self.theirs
                ),
                labels,
                "predict",
            )
            yield both(
                f"{name} radius: `fit`, graph",
                _RadiusGraph(radius=our_radius, **self.ours),
                neighbors.RadiusNeighborsTransformer(radius=their_radius, **self.theirs),
                None,
                "transform",
            )
        yield both(
            "`KNeighborsTransformer`",
            nearkin.KNeighborsTransformer(K, **self.ours),
            neighbors.KNeighborsTransformer(n_neighbors=K, **self.theirs),
            None,
            "transform",
        )

    def auto_and_outliers(self) -> Jobs:
        table, new, labels = self.table, self.new, self.labels
        yield (
            "`KNNOutlierDetector`",
            lambda: nearkin.KNNOutlierDetector().fit_predict(table),
            lambda: self.prepared(ensemble.IsolationForest(n_jobs=self.threads)).fit_predict(table),
        )
        forest = self.prepared(ensemble.RandomForestClassifier(n_jobs=self.threads))
        models = nearkin.AutoKNNClassifier(), forest
        if self.count <= LARGE:
            yield "Auto `fit`", *(partial(model.fit, table, labels) for model in models)
            yield "Auto `predict`", *(partial(model.predict, new) for model in models)

    def imputer_and_selector(self) -> Jobs:
        holed, new = (
            self.convert(with_gaps(r, self.rng)) for r in (self.rows, self.new_rows[:200])
        )
        yield (
            "`KNNImputer`",
            lambda: nearkin.KNNImputer(5).fit(holed).transform(new),
            lambda: impute.KNNImputer().fit(holed).transform(new),
        )
        ours = nearkin.GreedySelector(nearkin.KNNClassifier(K, weights="uniform"), max_features=3)
        theirs = feature_selection.SequentialFeatureSelector(
            neighbors.KNeighborsClassifier(K, **self.theirs), n_features_to_select=3
        )
        yield (
            "`GreedySelector`",
            lambda: ours.fit_transform(self.table, self.labels),
            self.unless_slow(lambda: theirs.fit_transform(self.table, self.labels)),
        )

    def index(self) -> Jobs:
        table, new = self.table, self.new
        index, tree = nearkin.NeighborIndex(table), KDTree(table)
        radius = float(np.median(tree.query(self.new_rows, K)[0][:, -1]))

        def rebuild() -> Any:
            return KDTree(table).query(new, K, workers=self.threads)

        yield (
            "`NeighborIndex`, `query`",
            lambda: nearkin.NeighborIndex(table).query(new, K),
            rebuild,
        )
        yield (
            "`query_radius`",
            lambda: index.query_radius(new, radius),
            lambda: tree.query_ball_point(new, radius, workers=self.threads),
        )
        yield "`add`, `query`", lambda: (index.add(new[:10]), index.query(new, K)), rebuild


class _RadiusGraph(nearkin.NearestNeighbors):
    def transform(self, table: Any) -> Any:
        return self.radius_neighbors_graph(table, mode="distance")


def seconds(job: Job, clock: Callable[[], float]) -> float:
    """The best of five runs, or of as many as start within 0.15 s."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.15:
        began = clock()
        job()
        times.append(clock() - began)
    return min(times)


def report(job: str, rows: int, kind: str, ours: float, theirs: float) -> dict:
    times = f"{duration(ours):>9}{duration(theirs):>9}{theirs / ours:6.1f}×"
    print(f"{job:34}{rows:>9,} {kind:7}{times}", flush=True)
    ours, theirs = (float(f"{took:.3g}") for took in (ours, theirs))
    return {"job": job, "rows": rows, "kind": kind, "ours": ours, "theirs": theirs}


def save(name: str, results: list[dict]) -> None:
    """Only a run with the default arguments is kept."""
    if len(sys.argv) == 1:
        lines = ",\n".join(map(json.dumps, results))
        text = f'{{"machine": {json.dumps(machine())}, "jobs": [\n{lines}\n]}}\n'
        (RESULTS / f"{name}.json").write_text(text, encoding="utf-8")


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=SIZES)
    parser.add_argument(
        "--kinds", nargs="+", choices=KINDS, help="by default all, but pandas if large"
    )
    parser.add_argument("--jobs", default="", help="only those with this in their name")
    parser.add_argument("--cpu", action="store_true", help="CPU time on one thread")
    return parser.parse_args()


def main() -> None:
    asked = options()
    threads, clock = (1, time.process_time) if asked.cpu else (THREADS, time.perf_counter)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # nearkin's default follows it
    results = []
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(threads):
        for count in asked.rows:
            for kind in asked.kinds or (KINDS if count <= LARGE else ["pandas"]):
                for name, our_job, their_job in Case(count, kind, threads).jobs(Path(folder)):
                    if their_job and asked.jobs in name:
                        our_job()  # to compile, and to build what it builds on first use
                        ours, theirs = seconds(our_job, clock), seconds(their_job, clock)
                        results.append(report(name, count, kind, ours, theirs))
    save("interfaces", results)


if __name__ == "__main__":
    main()
