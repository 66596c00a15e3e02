"""Where the Auto estimators could fail quietly: costs, rare classes, intervals and noise.

NEARKIN_DATA=... uv run python benchmarks/stress.py [CHECK ...]
"""

import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import rivals
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from tables import Table, data_folder, load_field_tables, load_tables

from nearkin import AutoKNNClassifier, KNNClassifier


def show(title: str, figures: dict[str, float]) -> None:
    print(f"{title}\n  " + ", ".join(f"{name} {value:.3f}" for name, value in figures.items()))


def german() -> None:
    table = np.loadtxt(data_folder() / "classic/german.data-numeric")
    rows, labels = table[:, :24], table[:, 24].astype(int)
    costs = {}
    for seed in range(5):
        folds = StratifiedKFold(10, shuffle=True, random_state=seed)
        predicted = cross_val_predict(AutoKNNClassifier(cost={(2, 1): 5}), rows, labels, cv=folds)
        costs[f"shuffle {seed}"] = np.array([[0, 1], [5, 0]])[labels - 1, predicted - 1].mean()
    show("German credit, mean cost", costs | {"mean": np.mean([*costs.values()])})


def thinned_tables() -> Iterator[Table]:
    """Each large classification table, its second commonest class cut to 0.5% of the rows."""
    for table in load_tables(most_rows=20_000):
        if table.classify and len(table.target) >= 3000:
            is_rare = table.target == np.argsort(np.bincount(table.target))[-2]
            common = np.flatnonzero(~is_rare)
            rows = np.r_[common, np.flatnonzero(is_rare)[: len(common) // 199]]
            yield replace(table, features=table.features.iloc[rows], target=is_rare[rows] * 1)


def rare() -> None:
    def cost(make, table: Table) -> float:
        chances = rivals.held_out(make, table)[0]
        flagged = 100 * chances[:, 1] > chances[:, 0]
        return np.where(flagged, 1 - table.target, 100 * table.target).mean()

    ratios = {
        t.name: rivals.relative(cost(rivals.auto, t), cost(rivals.forest, t))
        for t in thinned_tables()
    }
    ratios["mean"] = rivals.geometric_mean(ratios.values())
    show("A class of 0.5% that costs 100 to miss, cost relative to the forest", ratios)


def intervals() -> None:
    coverage = {}
    for table in load_tables():
        if not table.classify and len(table.target) >= 1000:
            inside = np.empty(len(table.target), bool)
            for train, test in table.folds():
                model = rivals.auto(table).fit(table.features.iloc[train], table.target[train])
                low, high = model.predict_interval(table.features.iloc[test]).T
                inside[test] = (low <= table.target[test]) & (table.target[test] <= high)
            coverage[table.name] = inside.mean()
    show("Coverage of 90% intervals", coverage)


def skewed() -> None:
    (table,) = load_tables(["diamonds"], most_rows=None)
    train, test = table.folds()[0]
    model = rivals.auto(table).fit(table.features.iloc[train], table.target[train])
    figures = rivals.coverages(model, table.features.iloc[test], table.target[test])
    show("Coverage of 90% intervals on all of diamonds, and by fifth of the prediction", figures)


def text() -> None:
    """Shuffled labels beside real titles, dates and large categories, over five seeds."""
    for table in load_field_tables(["game-sales", "salaries", "sms-spam"]):
        strays, gains = [], []
        for rng in map(np.random.default_rng, range(5)):
            labels = rng.permutation(np.arange(len(table.target)) % 2)
            model = AutoKNNClassifier().fit(table.features, labels)
            strays.append(np.abs(model.predict_proba(table.test_features) - 0.5).mean())
            gains.append(2 * np.mean((model.predict_proba(None)[:, 1] - labels) ** 2))
        figures = {"worst distance from the prior": max(strays), "lowest Brier score": min(gains)}
        show(f"Shuffled labels on {table.name} (chance is 0.5)", figures)


def shuffled() -> None:
    """Two equal classes at random, with an identifier column, over ten seeds."""
    for rows, columns in (1000, 20), (300, 200), (100, 500):
        strays, errors = [], []
        for rng in map(np.random.default_rng, range(10)):
            table = pd.DataFrame(rng.normal(size=(2 * rows, columns)))
            table["id"] = table.index.astype(str)
            known, labels = table[:rows], rng.permutation(np.arange(rows) % 2)
            chances = AutoKNNClassifier().fit(known, labels).predict_proba(table[rows:])
            strays.append(np.abs(chances - 0.5).mean())
            errors.append(KNNClassifier(feature_weights="learn").fit(known, labels).loo_score_)
        figures = {
            "Auto's mean distance from the prior": np.mean(strays),
            "worst seed": max(strays),
            "leave-one-out Brier score with learned weights (chance 0.5)": np.mean(errors),
            "lowest": min(errors),
        }
        show(f"Shuffled labels, {rows} × {columns}", figures)


def noise() -> None:
    ratios = {}
    for table in load_tables():
        if len(table.target) >= 2000:
            extra = pd.DataFrame(np.random.default_rng(0).normal(size=(len(table.target), 50)))
            noisy = replace(table, features=table.features.join(extra.add_prefix("noise ")))
            noisy.folds = table.folds  # the noise would hide which rows are duplicates
            errors = (rivals.score(rivals.auto, each)["error"] for each in (noisy, table))
            ratios[table.name] = rivals.relative(*errors)
    ratios["mean"] = rivals.geometric_mean(ratios.values())
    show("Error with 50 columns of noise, relative to without", ratios)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The least populated class")
    for check in german, rare, intervals, skewed, shuffled, text, noise:
        if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
            check()
