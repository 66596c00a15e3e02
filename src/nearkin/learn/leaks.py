"""Looks for reasons why a held-out score could be better than real use will be."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from nearkin.learn.evaluation import Examples
from nearkin.learn.folds import Fold

ENOUGH_ROWS = 20
LOOKED_AT = 20_000  # rows that show whether a column gives the target away
GIVEN_AWAY = 0.05  # of the disagreement between any two rows
MANY_VALUES = 20


def twin_share(examples: Examples, folds: list[Fold]) -> float:
    """The share of tested rows whose features all equal those of a row that trained their model."""
    keys = pd.util.hash_pandas_object(examples.features, index=False)
    twins = sum(keys.iloc[fold.test].isin(keys.iloc[fold.train]).sum() for fold in folds)
    return twins / sum(len(fold.test) for fold in folds)


def giveaways(examples: Examples) -> list[str]:
    """The columns that alone all but determine the target."""
    if len(examples) < ENOUGH_ROWS:
        return []
    rows = np.random.default_rng(0).permutation(len(examples))[:LOOKED_AT]
    truth, features = examples.truth[rows], examples.features.iloc[rows]
    chance = _disagreements(truth, examples.classify).mean()
    if examples.classify and len(truth) - np.bincount(truth).max() < ENOUGH_ROWS / 2:
        return []  # a handful of rare rows can lie side by side by luck

    # Each class has to end somewhere, however well a column sorts them.
    borders = len(np.unique(truth)) - 1 if examples.classify else 0
    free = len(truth) - 1 - borders

    def tells(values: pd.Series) -> bool:
        ordered = truth[np.argsort(_sort_keys(values), kind="stable")]
        excess = _disagreements(ordered, examples.classify).sum() - borders
        return free >= len(truth) / 2 and excess < GIVEN_AWAY * chance * free

    return [name for name, values in features.items() if tells(values)]


def repeated_identifiers(examples: Examples, is_id_name: Callable[[str], bool]) -> list[str]:
    """The columns that seem to name who or what a row is about, each name in several rows."""

    def identifies(name: str, values: pd.Series) -> bool:
        is_number = values.dtype.kind in "fiu"
        if values.dtype.kind == "M" or (is_number and _has_fractions(values.to_numpy())):
            return False
        counts = values.value_counts().to_numpy()
        counts = counts[counts > 0]
        if len(counts) < 5 or counts.mean() < 1.2:
            return False
        if is_id_name(name):
            return True
        if len(counts) < MANY_VALUES or counts.max() > counts.sum() / 5:
            return False
        if not is_number and len(counts) >= counts.sum() / 25:
            return True
        if len(counts) >= 50 and counts.std() < 0.1 * counts.mean() ** 0.5:
            return True  # far more even than chance would make them
        # A measurement predicts by its size, and an identifier only by being the same.
        keys = _sort_keys(values)
        # A sample of whole values, as one of rows would hold few repeats.
        rows = np.flatnonzero(pd.util.hash_array(keys) % (len(keys) // LOOKED_AT + 1) == 0)
        rows = np.random.default_rng(0).permutation(rows)
        order = rows[np.argsort(keys[rows], kind="stable")]
        same = np.diff(keys[order]) == 0
        if same.sum() < 50 or (~same).sum() < MANY_VALUES - 1:
            return False
        differ = _disagreements(examples.truth[order], examples.classify)
        chance = _disagreements(examples.truth[rows], examples.classify).mean()
        between = differ[~same].mean()
        return between > 0.25 * chance and differ[same].mean() < 0.25 * between

    return [name for name, values in examples.features.items() if identifies(name, values)]


def _has_fractions(values: np.ndarray) -> bool:
    return any((np.floor(part) < part).any() for part in (values[:100], values))


def _sort_keys(values: pd.Series) -> np.ndarray:
    """Numbers and dates in their order, and labels in an order that means nothing."""
    if values.dtype.kind in "fiuM":
        return values.to_numpy()
    codes, labels = pd.factorize(values)
    return np.random.default_rng(0).permutation(len(labels) + 1)[codes]


def _disagreements(truth: np.ndarray, classify: bool) -> np.ndarray:
    """How far each row's target is from the next row's."""
    steps = np.diff(truth)
    return (steps != 0).astype(np.float64) if classify else steps**2
