"""The views' shares of the prediction, by stacked regression (Breiman, 1996).

Fitted shares would chase the noise in a small table, so they are pulled toward a prior in which a
view's share falls with its error.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from nearkin.auto.calibration_fit import uncalibrated
from nearkin.auto.candidates import TREES_ALONE, TREES_AND_COLUMNS, VIEW_COUNT
from nearkin.metric_learning.sample import LooSample

# Added to a view's error. A few mistaken rows can double a good classifier's error by chance.
CLASS_ERROR_FLOOR, VALUE_ERROR_FLOOR = 0.1, 1e-4
PRIOR_SPREAD = 0.08  # the standard deviation of a share around its prior
MIN_SHARE = 0.08  # a view with less is not worth its search
ANCHOR_SHARE = 0.06  # the least for the anchor, if it is as good as the best view
# Out of fold, a row has one model of the trees, but a query has the mean of all, which errs less.
TREE_RESIDUAL_FACTOR = 0.97
SUM_WEIGHT = 1e3  # of the equation that makes the shares sum to 1


class SharePrior(NamedTuple):
    power: float  # a view's share falls with this power of its squared error
    # For the trees alone, and with the columns. They stand against several views that are alike.
    tree_factors: tuple[float, float]
    anchor: int  # the view that always keeps a little, so that the heaviest rows are like the query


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
    while True:
        shares = _posterior_shares(residuals[kept], prior[kept] / prior[kept].sum(), independence)
        if shares.min() >= MIN_SHARE:
            break
        kept = np.delete(kept, shares.argmin())
    found, anchor = np.zeros(VIEW_COUNT), share_prior.anchor
    found[views[kept]] = shares
    if not found[anchor]:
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
