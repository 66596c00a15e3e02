"""Fits the adjustment that turns the views' mean into honest probabilities or values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearkin.auto.calibration import Calibration
from nearkin.metric_learning.sample import LooSample
from nearkin.metric_learning.significance import beats_chance
from nearkin.neighbors.conformal import USUAL_COVERAGE, ConformalScores
from nearkin.neighbors.copies import Copies
from nearkin.neighbors.model import Model

MIN_PRIOR = 1e-12
MAX_SHRINK = 0.97  # close to the prior, but the rows still rank the queries
SHRINKS = (0.002, 0.006, 0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.5, 0.65, 0.8, 0.9, MAX_SHRINK)
SHARPENINGS = (1.0, 1.1, 1.25, 1.5, 2.0, 2.5)
SHARPENING_PENALTY = 4.0  # in rows' worth of log loss
MAX_DUPLICATE_SHARE = 0.999
FLOOR_FACTORS = tuple(2.0**power for power in range(-8, 5))
FLOOR_PENALTY = 0.002  # the coverage that halving or doubling the floor must gain
FEW_ROWS = 6  # so few cannot show that their neighbours say nothing


def uncalibrated(sample: LooSample) -> Calibration:
    """The calibration that only clips."""
    if sample.training.classes:
        # A class whose rows all weigh nothing still gets a probability above zero.
        return Calibration(np.maximum(sample.prior, MIN_PRIOR), None, 0.0)
    return Calibration(sample.prior, sample.training.target_range(), 0.0)


def calibrate(sample: LooSample, outputs: np.ndarray, may_be_chance: bool) -> Calibration:
    """From clipped outputs for the sample's queries, from fits that did not see them."""
    plain, targets = uncalibrated(sample), sample.training.targets[sample.rows]
    if may_be_chance and not beats_chance(sample, outputs):
        return replace(plain, shrink=min(MAX_SHRINK, len(targets) / (len(targets) + FEW_ROWS)))
    if not sample.training.classes:
        predicted, true = outputs[:, 0] - plain.prior, targets - plain.prior
        slope = sample.importance @ (predicted * true) / (sample.importance @ predicted**2 or 1)
        return replace(plain, shrink=float(np.clip(1 - slope, 0, MAX_SHRINK)))

    own = np.arange(len(targets)), targets.astype(np.int64)
    losses = np.empty((len(SHRINKS), len(SHARPENINGS)))
    for i, shrink in enumerate(SHRINKS):
        logs = np.log(outputs + shrink * (plain.prior - outputs), dtype=np.float32)
        own_logs = sample.importance @ logs[own]
        for j, sharpen in enumerate(SHARPENINGS):
            sums = np.exp(sharpen * logs) @ np.ones(logs.shape[1], np.float32)
            losses[i, j] = sample.importance @ np.log(sums) - sharpen * own_logs
    losses += SHARPENING_PENALTY * np.log(SHARPENINGS) ** 2
    i, j = divmod(int(losses.argmin()), len(SHARPENINGS))
    return replace(plain, shrink=float(SHRINKS[i]), sharpen=SHARPENINGS[j])


def duplicate_share(sample: LooSample, outputs: np.ndarray, copies: Copies) -> float:
    """How far a query's duplicates should decide, by how well duplicates agree in training.

    It is 0 unless tuning left each row out with its duplicates, and so could not learn this.
    """
    if not copies.repeated_uniques:
        return 0.0
    sizes, residuals = sample.within_uniques()
    variance = (residuals**2).sum(axis=1) @ (1 / np.maximum(sizes - 1, 1)) / copies.repeated_uniques
    asked = sample.rows
    residuals = sample.residuals(outputs) + residuals[asked]
    # The part of the error in the mean of identical rows that is only their noise.
    noise = variance * np.sum(sample.importance / sizes[asked])
    noise /= sample.importance @ (residuals**2).sum(axis=1) + 1e-12
    repeats = len(copies.training.voters) - len(sample.uniques)
    return float(np.clip(1 - noise - 1 / (repeats + 1), 0, MAX_DUPLICATE_SHARE))


def duplicate_floor(
    model: Model, sample: LooSample, scores: Callable[[float], ConformalScores]
) -> float:
    """A factor on the intervals' floor, under which they also cover a repeat of a training row.

    A lower floor narrows a duplicate's interval, whose spread is small, more than any other.
    """
    sizes, residuals = (part[sample.rows] for part in sample.within_uniques())
    if not (duplicates := sizes > 1).any() or not sample.target_coding.any():
        return 1.0
    sizes = sizes[duplicates]
    residuals = (
        np.abs(residuals[duplicates, 0])
        / sample.target_coding[0, 0]
        * np.sqrt((sizes + 1) / (sizes - 1))
    )
    raw = model.predict_raw(model.training.cells[sample.rows[duplicates]])

    def miscoverage(factor: float) -> float:
        covered = np.mean(residuals <= scores(factor).half_widths(raw, USUAL_COVERAGE))
        penalty = FLOOR_PENALTY * abs(np.log2(factor))
        return duplicates.mean() * abs(covered - USUAL_COVERAGE) + penalty

    return min(FLOOR_FACTORS, key=miscoverage)
