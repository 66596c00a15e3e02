"""The views' shares of the prediction, by stacked regression (Breiman, 1996).

Fitted shares would chase the noise in a small table, so they are pulled toward a prior in which a
view's share falls with its error.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from nearkin.auto.blend import Blend
from nearkin.auto.calibration_fit import calibrate, uncalibrated
from nearkin.auto.candidates import SMALL_ROWS, TIMELESS, TREES_ALONE, TREES_AND_COLUMNS, VIEW_COUNT
from nearkin.metric_learning.sample import LooSample
from nearkin.neighbors.prediction import RawPrediction

# Added to a view's error. A few mistaken rows can double a good classifier's error by chance.
CLASS_ERROR_FLOOR, VALUE_ERROR_FLOOR = 0.1, 1e-4
PRIOR_SPREAD = 0.08  # the standard deviation of a share around its prior
# A view with less is not worth its search, which costs more in a table that is not small.
MIN_SHARE, MIN_LARGE_SHARE = 0.08, 0.12
ANCHOR_SHARE = 0.06  # the least for the anchor, if it is as good as the best view
# Out of fold, a row has one model of the trees, but a query has the mean of all, which errs less.
TREE_RESIDUAL_FACTOR = 0.97
SUM_WEIGHT = 1e3  # of the equation that makes the shares sum to 1


class SharePrior(NamedTuple):
    power: float  # a view's share falls with this power of its squared error
    # For the trees alone, and with the columns. They stand against several views that are alike.
    tree_factors: tuple[float, float]
    anchor: int  # the view that always measures distances


def fit_blend(
    sample: LooSample,
    raws: dict[int, RawPrediction],
    share_prior: SharePrior,
    may_be_chance: bool,
    independence: float = 1.0,
) -> tuple[Blend, RawPrediction]:
    """From each view's held-out predictions, their blend, and its own before calibration."""
    outputs = {at: raw.outputs for at, raw in raws.items()}
    shares, anchor = stack(sample, outputs, share_prior, independence), share_prior.anchor
    is_forecast = anchor == TIMELESS
    measuring = np.zeros(VIEW_COUNT)
    if not is_forecast:
        measuring[:TREES_ALONE] = shares[:TREES_ALONE]
    measuring[anchor] = shares[anchor] or 1
    blend = Blend(shares, measuring / measuring.sum(), uncalibrated(sample))
    raw = blend.mean(raws, is_forecast)
    calibration = calibrate(sample, blend.calibration.clipped(raw.outputs), may_be_chance)
    return replace(blend, calibration=calibration), raw


def stack(
    sample: LooSample,
    outputs: dict[int, np.ndarray],
    share_prior: SharePrior,
    independence: float = 1.0,
) -> np.ndarray:
    """From each view's held-out outputs for the sample's queries, a share for every view number.

    `independence` is the share of the queries that count as independent evidence.
    """
    views, clipped = np.array(list(outputs)), uncalibrated(sample).clipped
    residuals = np.array([sample.residuals(clipped(own)) for own in outputs.values()])
    residuals *= np.sqrt(sample.importance)[:, None]
    residuals[views == TREES_ALONE] *= TREE_RESIDUAL_FACTOR
    residuals[views == TREES_AND_COLUMNS] *= TREE_RESIDUAL_FACTOR**0.5
    errors = (residuals**2).sum(axis=2).mean(axis=1)
    floor = CLASS_ERROR_FLOOR if sample.training.classes else VALUE_ERROR_FLOOR
    prior = (errors + floor) ** -share_prior.power
    for view, factor in zip(
        (TREES_ALONE, TREES_AND_COLUMNS), share_prior.tree_factors, strict=True
    ):
        prior[views == view] *= factor

    kept = np.arange(len(views))
    min_share = MIN_SHARE if len(sample.uniques) <= SMALL_ROWS else MIN_LARGE_SHARE
    while True:
        shares = _posterior_shares(residuals[kept], prior[kept] / prior[kept].sum(), independence)
        if shares.min() >= min_share:
            break
        kept = np.delete(kept, shares.argmin())
    found, anchor = np.zeros(VIEW_COUNT), share_prior.anchor
    found[views[kept]] = shares
    # Some rows behind a prediction must be like the query, and not only in what trees expect.
    stands_in = found[TREES_AND_COLUMNS] and (anchor == TIMELESS or not found[:TREES_ALONE].any())
    if not found[anchor] and not stands_in:
        least = ANCHOR_SHARE * (errors.min() + 1e-9) / (errors[views == anchor][0] + 1e-9)
        found *= 1 - least
        found[anchor] = least
    return found


def _posterior_shares(residuals: np.ndarray, prior: np.ndarray, independence: float) -> np.ndarray:
    """`residuals` are (views, rows, targets)."""
    losses = (np.tensordot(prior, residuals, 1) ** 2).sum(axis=1) + 1e-30
    # Where a few rows hold most of the error, they are all the evidence. Normal errors give 1.
    evidence = min(independence, 3 * losses.mean() ** 2 / np.mean(losses**2))
    flat = residuals.reshape(len(prior), -1)
    precision = evidence / losses.mean() * flat @ flat.T + np.eye(len(prior)) / PRIOR_SPREAD**2
    root = np.linalg.cholesky(precision)
    heavy = SUM_WEIGHT * root.max()
    wanted = np.linalg.solve(root, prior / PRIOR_SPREAD**2)
    shares = nnls(np.vstack([root.T, np.full(len(prior), heavy)]), np.append(wanted, heavy))[0]
    return shares / shares.sum()
