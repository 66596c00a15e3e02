"""Learned weights flatter leave-one-out. Where that could explain a gain, whole folds check it."""

from collections.abc import Callable

import numpy as np

from nearkin.metric_learning.sample import LooSample

FOLDS = 3
# On random targets, learning gains up to about 0.6 of these units a feature.
GAIN_PER_FEATURE = 1.0
MAX_RARITY = 4.0  # the most that a rare class multiplies that by
GAIN_BY_CHANCE = 8.0
# Standard errors. Rows predict each other, so chance reaches further than a normal curve says.
CHANCE = 3.5
MIN_ERROR = 0.2  # with more features than rows, even a perfect fit can be made from noise


def may_be_chance(sample: LooSample, outputs: np.ndarray, features: int) -> bool:
    """Whether so many learned weights could have made these left-out outputs from noise."""
    gain = -len(sample.rows) * np.log(max(sample.error(outputs), MIN_ERROR))
    learned = GAIN_PER_FEATURE * features * _rarity(sample)
    return bool(gain < learned + min(GAIN_BY_CHANCE, len(sample.rows) / 2))


def _rarity(sample: LooSample) -> float:
    """Weights can gather a rare class's few rows, and gain about the root of its kurtosis more."""
    squares = (sample.targets(sample.rows) ** 2).sum(axis=1)
    if not sample.training.classes or not squares.any():
        return 1.0
    mean, mean_square = sample.importance @ np.c_[squares, squares**2] / len(squares)
    return float(np.clip(np.sqrt(mean_square / 2) / mean, 1, MAX_RARITY))


def held_out_outputs(
    sample: LooSample, fit_predict: Callable[[LooSample, np.ndarray], np.ndarray], *models: int
) -> np.ndarray:
    """Outputs for the sample's queries, as (*models, queries, outputs).

    `fit_predict` gets a sample of the other folds, and the cells of one fold's queries.
    """
    training = sample.training
    groups = np.unique(training.groups, return_inverse=True)[1]
    # Dealing groups in order of target keeps the folds alike.
    order = np.argsort(np.bincount(groups, training.targets) / np.bincount(groups), kind="stable")
    folds = (np.argsort(order) % FOLDS)[groups]
    outputs = np.tile(sample.prior, (*models, len(sample.rows), 1))
    for fold in range(FOLDS):
        own, others = folds[sample.rows] == fold, training.take(np.flatnonzero(folds != fold))
        if own.any() and others.can_leave_out:
            rest = LooSample.of(others, sample.seed, sample.n_jobs)[0]
            outputs[..., own, :] = fit_predict(rest, sample.query_cells[own])
    return outputs


def beats_chance(sample: LooSample, outputs: np.ndarray) -> bool:
    """Whether held-out outputs go with the targets, by more than chance could manage."""
    predicted = (
        outputs - np.average(outputs, axis=0, weights=sample.importance)
    ) @ sample.target_coding
    targets, importance = sample.targets(sample.rows), sample.importance
    agreement = importance * (predicted * targets).sum(axis=1)
    # Where a few rows carry the signal, their own spread overstates what chance could do.
    covariance = targets.T * importance @ targets / len(targets)
    by_chance = importance**2 @ (predicted @ covariance * predicted).sum(axis=1)
    return bool(agreement.sum() > CHANCE * np.sqrt(np.clip(by_chance, 0, agreement @ agreement)))
