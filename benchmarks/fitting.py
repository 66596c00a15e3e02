"""Self-tuning against a grid search, and Auto fits on a million rows and on much text.

uv run python benchmarks/fitting.py
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd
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
        f"GridSearchCV, 60 candidates: {duration(theirs)}; {theirs / ours:.0f}×"
    )


def resident_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def million_rows(dtype: type) -> None:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((1_000_000, 20), dtype)
    labels = (rows**2).sum(axis=1) + 3 * rows[:, 0] * rows[:, 1] > 20  # every column matters
    AutoKNNClassifier().fit(rows[:100_000], labels[:100_000])  # compile the kernels
    report_fit(f"1,000,000 × 20 {dtype.__name__}", rows, labels)


def many_texts() -> None:
    """Words are as unevenly common as in a language, and a few hundred of them tell the class."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(50_000)])
    frequencies = 1 / np.arange(1, len(words) + 1)
    drawn = rng.choice(len(words), (100_000, 50), p=frequencies / frequencies.sum())
    effects = rng.normal(size=len(words)) * (rng.random(len(words)) < 0.01)
    frame = pd.DataFrame({"text": [" ".join(text) for text in words[drawn].tolist()]})
    labels = effects[drawn].sum(axis=1) + rng.normal(0, 0.2, len(frame)) > 0
    AutoKNNClassifier().fit(frame[:5000], labels[:5000])  # compile the kernels
    report_fit("100,000 texts of 50 words", frame, labels)


def report_fit(title: str, table: np.ndarray | pd.DataFrame, labels: np.ndarray) -> None:
    Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak so far
    before = resident_bytes("VmRSS")
    seconds, _ = timed(lambda: AutoKNNClassifier(n_jobs=THREADS).fit(table, labels))
    peak = resident_bytes("VmHWM")
    print(
        f"AutoKNNClassifier().fit, {title}: {duration(seconds)}, "
        f"and {(peak - before) / 1e6:.0f} MB more memory, {peak / 1e6:.0f} MB in all"
    )


if __name__ == "__main__":
    many_texts()
    million_rows(np.float32)
    million_rows(np.float64)
    against_grid_search()
