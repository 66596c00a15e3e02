"""Two one-thread Dask workers against one, on loopback.

python benchmarks/cluster.py [predict] [index] [vote]
"""

import sys

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from timing import best_time

from nearkin import KNNClassifier
from nearkin.dask import ShardedIndex, ShardedModel, predict


def points(rows, blocks, seed):
    return da.random.default_rng(seed).normal(size=(rows, 32), chunks=(rows // blocks, -1))


def labels(X):
    return X[:, 0] + X[:, 1] > 0


def fitted(X):
    return KNNClassifier(10, q=0.9, n_jobs=1).fit(X, labels(X))


def predicting():
    model, queries = fitted(points(30_000, 1, 0).compute()), points(480_000, 16, 1)
    return "480,000 rows through a model of 30,000 × 32", lambda: predict(model, queries).compute()


def searching():
    index = ShardedIndex(points(1_000_000, 4, 0), n_jobs=1)
    queries = points(20_000, 1, 1).compute()
    return "20,000 queries in 1,000,000 × 32, k = 10", lambda: index.query(queries, 10)[1]


def voting():
    X, queries = points(1_000_000, 4, 0), points(20_000, 1, 1).compute()
    model = ShardedModel(fitted(X[:5000].compute()), X, labels(X))
    return "20,000 votes among 1,000,000 × 32, k = 10", lambda: model.predict_proba(queries)


JOBS = {"predict": predicting, "index": searching, "vote": voting}


def measure(workers, names):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        jobs = (JOBS[name]() for name in names)
        return [(title, *best_time(job, least=3)) for title, job in jobs]


if __name__ == "__main__":
    names = sys.argv[1:] or list(JOBS)
    for (title, one, expected), (_, two, result) in zip(
        measure(1, names), measure(2, names), strict=True
    ):
        assert np.array_equal(result, expected)
        print(f"{title}: {one:.2f} s, then {two:.2f} s: {one / two:.2f}× (target 1.7×)")
