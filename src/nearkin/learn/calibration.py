"""Fits the adjustment that turns the views' mean into honest probabilities or values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearkin.learn.doubt import beats_chance
from nearkin.learn.study import Study
from nearkin.model.calibration import Calibration
from nearkin.model.copies import Copies
from nearkin.model.model import Model
from nearkin.model.yardstick import Yardstick

MOST_SHRINK = 0.97  # close to the prior, but the rows still rank the queries
SHRINKS = (0.002, 0.006, 0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.5, 0.65, 0.8, 0.9, MOST_SHRINK)
SHARPENINGS = (1.0, 1.1, 1.25, 1.5, 2.0, 2.5)
SHARPENING_DOUBT = 4.0  # in rows' worth of log loss
MOST_TWIN_SHARE = 0.999
USUAL_COVERAGE = 0.9
FLOOR_FACTORS = tuple(2.0**power for power in range(-8, 5))
FLOOR_PENALTY = 0.002  # the coverage that halving or doubling the floor must gain
FEW_ROWS = 6  # so few cannot show that their neighbours say nothing


def calibrate(study: Study, outputs: np.ndarray, doubtful: bool) -> Calibration:
    """From clipped outputs for the study's rows that did not see them."""
    plain, targets = study.uncalibrated, study.training.targets[study.rows]
    if doubtful and not beats_chance(study, outputs):
        return replace(plain, shrink=min(MOST_SHRINK, len(targets) / (len(targets) + FEW_ROWS)))
    if not study.training.classes:
        said, true = outputs[:, 0] - plain.prior, targets - plain.prior
        slope = study.importance @ (said * true) / (study.importance @ said**2 or 1)
        return replace(plain, shrink=float(np.clip(1 - slope, 0, MOST_SHRINK)))

    own = np.arange(len(targets)), targets.astype(np.int64)
    losses = np.empty((len(SHRINKS), len(SHARPENINGS)))
    for i, shrink in enumerate(SHRINKS):
        logs = np.log(outputs + shrink * (plain.prior - outputs), dtype=np.float32)
        own_logs = study.importance @ logs[own]
        for j, sharpen in enumerate(SHARPENINGS):
            sums = np.exp(sharpen * logs) @ np.ones(logs.shape[1], np.float32)
            losses[i, j] = study.importance @ np.log(sums) - sharpen * own_logs
    losses += SHARPENING_DOUBT * np.log(SHARPENINGS) ** 2
    i, j = divmod(int(losses.argmin()), len(SHARPENINGS))
    return replace(plain, shrink=float(SHRINKS[i]), sharpen=SHARPENINGS[j])


def twin_share(study: Study, outputs: np.ndarray, copies: Copies) -> float:
    """How far a query's exact twins should decide, by how well twins agree in training.

    Where tuning left whole sites out, it could not tell.
    """
    if not copies.repeated_sites:
        return 0.0
    sizes, residuals = study.within_sites()
    variance = (residuals**2).sum(axis=1) @ (1 / np.maximum(sizes - 1, 1)) / copies.repeated_sites
    asked = study.rows
    misses = (outputs - study.prior) @ study.code - study.targets(asked) + residuals[asked]
    # The part of the error in a site's mean that is only the noise of its rows.
    noise = variance * np.sum(study.importance / sizes[asked])
    noise /= study.importance @ (misses**2).sum(axis=1) + 1e-12
    repeats = len(copies.training.voters) - len(study.sites)
    return float(np.clip(1 - noise - 1 / (repeats + 1), 0, MOST_TWIN_SHARE))


def twin_floor(model: Model, study: Study, measure: Callable[[float], Yardstick]) -> float:
    """A factor on the intervals' floor, under which they also fit a new measurement of a site.

    A lower floor narrows a twin's interval, whose spread is small, more than any other.
    """
    sizes, residuals = (part[study.rows] for part in study.within_sites())
    if not (twins := sizes > 1).any() or not study.code.any():
        return 1.0
    sizes = sizes[twins]
    misses = np.abs(residuals[twins, 0]) / study.code[0, 0] * np.sqrt((sizes + 1) / (sizes - 1))
    spreads = model.poll(study.query_cells[twins]).spread

    def miscoverage(factor: float) -> float:
        covered = np.mean(misses <= measure(factor).half_widths(spreads, USUAL_COVERAGE))
        return twins.mean() * abs(covered - USUAL_COVERAGE) + FLOOR_PENALTY * abs(np.log2(factor))

    return min(FLOOR_FACTORS, key=miscoverage)
