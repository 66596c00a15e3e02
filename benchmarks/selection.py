"""Times greedy selection on two threads.

python benchmarks/selection.py [small] [large]
"""

import resource
import sys
from functools import partial

import numpy as np
from sklearn.datasets import make_classification
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale
from timing import THREADS, best_time, timed

from nearkin import GreedySelector, KNNClassifier


def table(rows, columns):
    """Its first eight columns tell the class, and the others are noise."""
    return make_classification(
        rows, columns, n_informative=8, n_redundant=0, shuffle=False, random_state=0
    )


def small():
    X, y = table(2000, 20)
    X = scale(X)
    peer = SequentialFeatureSelector(KNeighborsClassifier(15), n_features_to_select=10)
    theirs, _ = best_time(partial(peer.fit, X, y))
    pooled, _ = best_time(partial(peer.set_params(n_jobs=THREADS).fit, X, y))
    print(f"scikit-learn: {theirs:.2f} s, and {pooled:.2f} s with {THREADS} warm worker processes")
    for name, weights in ("uniform weights", "uniform"), ("q tuned too", "geometric"):
        selector = GreedySelector(KNNClassifier(15, weights=weights, n_jobs=THREADS), None, 10)
        ours, _ = best_time(partial(selector.fit, X, y), seconds=3)
        print(
            f"10 of 20 features, 2,000 rows, k = 15, {name}: {ours:.3f} s, "
            f"{theirs / ours:.1f}× (target 25×), {pooled / ours:.1f}× the processes; "
            f"{np.sum(selector.order_ < 8)} of the 8 real features"
        )


def large():
    selector = GreedySelector(KNNClassifier(n_jobs=THREADS), max_features=3)
    selector.fit(*table(21_000, 10))  # loads the kernels
    seconds, _ = timed(partial(selector.set_params(max_features=None).fit, *table(100_000, 50)))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(
        f"100,000 × 50, k and q tuned: {seconds:.1f} s (target 30), {peak:.2f} GB for the whole "
        f"process (target 1); {len(selector.order_)} steps, "
        f"kept {selector.get_support(indices=True).tolist()}"
    )


if __name__ == "__main__":
    for job in small, large:
        if job.__name__ in sys.argv[1:] or not sys.argv[1:]:
            job()
