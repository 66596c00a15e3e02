"""`KNNOutlierDetector` against an isolation forest, on the classification tables.

The usual rows are up to 3,000 of a table's largest class. The outliers are 5% as many from its
other classes, and at least 8. Each method scores the rows that it was fitted on.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from tables import Table, load_tables
from timing import timed

from nearkin import KNNOutlierDetector

DRAWS = 5


def draw(table: Table, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    order = np.random.default_rng(seed).permutation(len(table.target))
    is_usual = table.target[order] == np.bincount(table.target).argmax()
    usual = order[is_usual][:3000]
    odd = order[~is_usual][: max(8, len(usual) // 20)]
    rows = np.r_[usual, odd]
    return table.features.iloc[rows].reset_index(drop=True), np.isin(rows, odd)


def as_numbers(frame: pd.DataFrame) -> np.ndarray:
    """The forest gets this preparation for free."""
    numbers = pd.get_dummies(frame).astype(float)
    return numbers.fillna(numbers.median()).fillna(0).to_numpy()


def measure(table: Table, seed: int) -> dict[str, object]:
    frame, is_odd = draw(table, seed)
    numbers = as_numbers(frame)
    methods = {
        "nearkin": lambda: KNNOutlierDetector().fit(frame).score_samples(None),
        "forest": lambda: IsolationForest(random_state=seed).fit(numbers).score_samples(numbers),
    }
    line: dict[str, object] = {"table": table.name, "set aside": table.set_aside}
    for name, score in methods.items():
        line[f"{name} seconds"], scores = timed(score)
        line[f"{name} AUC"] = roc_auc_score(is_odd, -scores)
    return line


def main() -> None:
    tables = [table for table in load_tables(most_rows=None) if table.classify]
    for table in tables:  # compiles the kernels
        KNNOutlierDetector().fit(draw(table, 0)[0])
    lines = pd.DataFrame(measure(table, seed) for table in tables for seed in range(DRAWS))
    means = lines.groupby("table").mean()
    print(means.round(3).to_string())
    print(
        pd.concat({"all": means.mean(), "set aside": means[means["set aside"] > 0].mean()}, axis=1)
    )


if __name__ == "__main__":
    main()
