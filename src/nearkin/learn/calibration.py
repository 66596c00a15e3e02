"""Fits the adjustment that turns the views' mean into honest probabilities or values."""

from dataclasses import replace

import numpy as np

from nearkin.learn.doubt import beats_chance
from nearkin.learn.study import Study
from nearkin.model.calibration import Calibration

MOST_SHRINK = 0.97  # close to the prior, but the rows still rank the queries
SHRINKS = (0.002, 0.006, 0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.5, 0.65, 0.8, 0.9, MOST_SHRINK)
SHARPENINGS = (1.0, 1.1, 1.25, 1.5, 2.0, 2.5)
SHARPENING_DOUBT = 4.0  # in rows' worth of log loss
MOST_TWIN_SHARE = 0.99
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


def twin_share(study: Study, outputs: np.ndarray) -> float:
    """How far a query's exact twin should decide, by how well twins agree in training.

    Where twins are copies, tuning left them out together and so could not tell.
    """
    if not study.twins_grouped:
        return 0.0
    error, (first, second) = study.error(outputs) + 1e-12, study.sites.twin_pairs()
    among_twins = (np.sum((study.targets(first) - study.targets(second)) ** 2) / 2 + error) / (
        len(first) + 1
    )
    return float(np.clip(1 - among_twins / error, 0, MOST_TWIN_SHARE))
