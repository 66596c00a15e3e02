"""Imputation against scikit-learn: time on two threads, memory, and error on real tables.

python benchmarks/imputation.py [small] [large] [error] [TABLE ...] [--peers]

The peers' errors are kept in results/imputation_peers.csv. `--peers` measures them again.
"""

import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn import impute
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from tables import load_tables
from threadpoolctl import threadpool_limits
from timing import THREADS, best_time, timed

from nearkin import KNNImputer

HIDDEN = 0.1
PEERS = {"knn": impute.KNNImputer, "iterative": lambda: impute.IterativeImputer(random_state=0)}
RESULTS = Path(__file__).parent / "results" / "imputation_peers.csv"


def gaussian(rows):
    rng = np.random.default_rng(0)
    return np.where(rng.random((rows, 20)) < HIDDEN, np.nan, rng.normal(size=(rows, 20)))


def small():
    X = gaussian(10_000)
    theirs, expected = best_time(lambda: impute.KNNImputer(n_neighbors=5).fit_transform(X))
    ours, filled = best_time(
        lambda: KNNImputer(5, "uniform", None, n_jobs=THREADS).fit_transform(X)
    )
    default, _ = best_time(lambda: KNNImputer(5, n_jobs=THREADS).fit_transform(X))
    auto, _ = best_time(lambda: KNNImputer(n_jobs=THREADS).fit_transform(X))
    assert np.allclose(filled, expected)
    print(
        f"10,000 × 20, k = 5: {ours:.3f} s against {theirs:.2f} s for the same values, "
        f"{theirs / ours:.1f}× (target 20×); {theirs / default:.1f}× with the default weights and "
        f"scale; {theirs / auto:.1f}× with k chosen too"
    )


def large():
    KNNImputer(n_jobs=THREADS).fit_transform(gaussian(20_000))  # loads the kernels
    X = gaussian(200_000)
    tracemalloc.start()  # every array is NumPy's, so this sees them all
    seconds, _ = timed(lambda: KNNImputer(n_jobs=THREADS).fit_transform(X))
    peak = tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    print(
        f"200,000 × 20, default settings: {seconds:.1f} s (target 60), "
        f"{peak:.1f}× the table's memory (target 10×)"
    )


def hide(table):
    """The table's features as floats and text, and a copy with more gaps."""
    truth = table.features.astype(dict.fromkeys(table.features.select_dtypes("number"), float))
    return truth, truth.mask(np.random.default_rng(0).random(truth.shape) < HIDDEN)


def through_matrix(imputer, frame):
    """Fill z-scores and one-hot levels, which are 1 apart, and take the heaviest level."""
    blocks = {}
    for name, column in frame.items():
        if column.dtype == float:
            blocks[name] = ((column - column.mean()) / (column.std() or 1)).to_frame()
        else:
            blocks[name] = pd.get_dummies(column, dtype=float).mask(column.isna()) / 2**0.5
    matrix = pd.concat(blocks, axis=1)
    with warnings.catch_warnings(action="ignore"):
        matrix[:] = imputer.fit_transform(matrix.to_numpy())
    return pd.DataFrame(
        {
            name: matrix[name][name] * column.std() + column.mean()
            if column.dtype == float
            else matrix[name].idxmax(axis=1)
            for name, column in frame.items()
        }
    )


def loss(truth, gappy, filled):
    """The root of the mean, over the hidden cells, of squared error in standard deviations.

    A wrong category counts 1.
    """
    misses = []
    for name, column in truth.items():
        hidden = gappy[name].isna() & column.notna()
        true, guess = column[hidden], filled[name][hidden]
        numeric = column.dtype == float
        misses.append(((true - guess) / (column.std() or 1)) ** 2 if numeric else true != guess)
    return np.sqrt(np.concatenate(misses).mean())


def error(names, remeasure):
    kept = pd.read_csv(RESULTS, index_col="table").to_dict("index") if RESULTS.exists() else {}
    lines = {}
    for table in load_tables(names):
        truth, gappy = hide(table)
        if remeasure or table.name not in kept:
            kept[table.name] = {
                peer: loss(truth, gappy, through_matrix(make(), gappy))
                for peer, make in PEERS.items()
            }
            RESULTS.parent.mkdir(exist_ok=True)
            pd.DataFrame(kept).T.round(5).to_csv(RESULTS, index_label="table")
        ours = {
            name: loss(
                truth, gappy, KNNImputer(guided=guided, n_jobs=THREADS).fit(gappy).fill(gappy)[0]
            )
            for name, guided in {"nearkin": "auto", "unguided": False}.items()
        }
        lines[table.name] = {"set aside": table.set_aside, **ours, **kept[table.name]}
    errors = pd.DataFrame.from_dict(lines, orient="index")
    print(errors.assign(ratio=errors["nearkin"] / errors["knn"]).round(3).to_string())
    aside = errors["set aside"]
    for title, part in {
        "all": errors,
        "developed on": errors[~aside],
        "set aside": errors[aside],
    }.items():
        if len(part):
            names = "nearkin", "unguided", "iterative"
            ours, unguided, iterative = (gmean(part[name] / part["knn"]) for name in names)
            print(
                f"{title} ({len(part)} tables), relative to scikit-learn's KNNImputer: "
                f"nearkin {ours:.3f} (target 0.9), with guided=False {unguided:.3f}, "
                f"IterativeImputer {iterative:.3f}"
            )


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "--peers"]
    names = [word for word in words if word not in ("small", "large", "error")]
    with threadpool_limits(THREADS):
        for job in small, large:
            if job.__name__ in words or not words:
                job()
        if "error" in words or names or not words:
            error(names, "--peers" in sys.argv)
