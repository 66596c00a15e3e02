"""Self-tuning against a grid search, and an Auto fit on a million rows.

uv run python benchmarks/fitting.py
"""

import re
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits
from timing import THREADS, best_time, duration, timed

from nearkin import AutoKNNClassifier, KNNClassifier


def against_grid_search() -> None:
    rows, labels = make_classification(10_000, 20, n_informative=10, random_state=0)
    ours, model = best_time(lambda: KNNClassifier(n_jobs=THREADS).fit(rows, labels))
    grid = {"n_neighbors": range(1, 31), "weights": ["uniform", "distance"]}
    with threadpool_limits(THREADS):
        theirs, _ = timed(lambda: GridSearchCV(KNeighborsClassifier(), grid).fit(rows, labels))
    print(
        f"KNNClassifier().fit, 10,000 × 20, {len(model.loo_results_)} cells: {duration(ours)}; "
        f"GridSearchCV, 60 candidates: {duration(theirs)}; {theirs / ours:.0f}× (target 100×)"
    )


def resident_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def million_rows(dtype: type) -> None:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((1_000_000, 20), dtype)
    labels = (rows**2).sum(axis=1) + 3 * rows[:, 0] * rows[:, 1] > 20  # every column matters
    AutoKNNClassifier().fit(rows[:100_000], labels[:100_000])  # compile the kernels
    Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak so far
    before = resident_bytes("VmRSS")
    seconds, _ = timed(lambda: AutoKNNClassifier(n_jobs=THREADS).fit(rows, labels))
    memory = (resident_bytes("VmHWM") - before) / rows.nbytes
    print(
        f"AutoKNNClassifier().fit, 1,000,000 × 20 {dtype.__name__}: {duration(seconds)} (target "
        f"20 s), and {memory:.1f}× the table's memory (target 4×)"
    )


if __name__ == "__main__":
    million_rows(np.float32)
    million_rows(np.float64)
    against_grid_search()
