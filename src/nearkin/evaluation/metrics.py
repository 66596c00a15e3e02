"""Scores held-out predictions, beside the best constant guess.

Confidence intervals use cluster-robust standard errors, with each group as a cluster.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nearkin.evaluation.cross_validate import COVERAGES, HeldOut
from nearkin.neighbors.conformal import USUAL_COVERAGE

Z = 1.96  # of a 95% interval


class Score(NamedTuple):
    value: float
    constant: float  # what the best constant guess scores on the same rows
    guess: str | float | None = None  # that guess
    interval: tuple[float, float] | None = None


def scores(held: HeldOut) -> dict[str, Score]:
    """By name, the one that matters most first. A score that is not defined is NaN."""
    return _class_scores(held) if held.examples.classify else _value_scores(held)


def confusion(true: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts by [true, predicted], from positions among the classes."""
    return np.bincount(true * classes + predicted, minlength=classes**2).reshape(classes, classes)


def recall(held: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    """Each class's tested rows, and the share of them that were found."""
    classes = len(held.examples.classes)
    sizes = np.bincount(held.true, minlength=classes)
    found = np.bincount(held.true, held.true == held.predicted, classes)
    return sizes, found / np.where(sizes, sizes, np.nan)


def _class_scores(held: HeldOut) -> dict[str, Score]:
    labels, costs = held.examples.classes.tolist(), held.examples.costs
    groups = held.examples.units[held.rows]
    priors = np.bincount(held.true, minlength=len(labels)) / len(held.true)
    found = {}
    if costs is not None:
        constants, most = costs.expected(priors), costs.max() or 1.0
        low, high = share_interval(held.losses / most, groups)
        guess = labels[constants.argmin()]
        found["mean_cost"] = Score(
            held.losses.mean(), constants.min(), guess, (low * most, high * most)
        )
    wrong = (held.true != held.predicted).astype(np.float64)
    guess = labels[priors.argmax()]
    found["error"] = Score(wrong.mean(), 1 - priors.max(), guess, share_interval(wrong, groups))
    found["auc"] = Score(_auc(held), 0.5)
    found["brier"] = Score(held.squared_errors.mean(), float(1 - priors @ priors))
    return found


def _value_scores(held: HeldOut) -> dict[str, Score]:
    true, residuals, groups = held.true, held.losses, held.examples.units[held.rows]
    rmse, constant_rmse = _root_mean_square(residuals), _root_mean_square(true - true.mean())
    unit, median = rmse or 1.0, np.median(true)
    low, high = _mean_interval((residuals / unit) ** 2, groups)
    with np.errstate(over="ignore"):
        r2 = 1 - np.square(rmse / constant_rmse) if np.ptp(true) else np.nan
    return {
        "rmse": Score(rmse, constant_rmse, true.mean(), (unit * low**0.5, unit * high**0.5)),
        "mae": Score(
            residuals.mean(),
            np.abs(true - median).mean(),
            median,
            _mean_interval(residuals, groups),
        ),
        "r2": Score(r2, 0.0),
        "coverage": _coverage(held.with_intervals()),
    }


def _coverage(held: HeldOut) -> Score:
    """The share of true values inside their 90% prediction intervals."""
    if not len(held.rows):
        return Score(np.nan, np.nan)
    inside = held.covered[:, COVERAGES.index(USUAL_COVERAGE)]
    return Score(
        inside.mean(), np.nan, None, share_interval(inside, held.examples.units[held.rows])
    )


def _root_mean_square(values: np.ndarray) -> float:
    unit = np.abs(values).max() or 1.0  # as the squares of 1e-200 or 1e160 are no floats
    return unit * np.sqrt(np.mean((values / unit) ** 2))


def _auc(held: HeldOut) -> float:
    """The mean over classes of the chance that a row of the class outranks a row of another.

    A class is scored only on rows whose model was trained on it, and on the row's own class.
    """
    held, areas = held.of_known_classes(), []
    for position in np.unique(held.true):
        scored = held.is_known[:, position]
        inside = held.true[scored] == position
        if not inside.all():
            ranks = pd.Series(held.outputs[scored, position]).rank().to_numpy()
            areas.append((ranks[inside].mean() - (inside.sum() + 1) / 2) / (~inside).sum())
    return float(np.mean(areas)) if areas else np.nan


def _standard_error(losses: np.ndarray, groups: np.ndarray) -> float:
    """Of the mean loss. Rows of one group err together, so a group counts as one draw."""
    unit = losses.max() or 1.0
    return unit * np.linalg.norm(np.bincount(groups, (losses - losses.mean()) / unit)) / len(losses)


def share_interval(losses: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Wilson's interval for losses from 0 to 1. It has a width even when nothing went wrong."""
    share, error = losses.mean(), _standard_error(losses, groups)
    draws = share * (1 - share) / error**2 if error > 1e-12 else len(np.unique(groups))
    centre = share + Z**2 / (2 * draws)
    half = Z * np.sqrt(share * (1 - share) / draws + (Z / (2 * draws)) ** 2)
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + Z**2 / draws), 0, 1)
    return min(low, share), max(high, share)


def _mean_interval(losses: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Symmetric in the logarithm, as losses are skewed and never negative."""
    mean = losses.mean()
    factor = np.exp(Z * _standard_error(losses, groups) / mean) if mean else 1.0
    return mean / factor, mean * factor
