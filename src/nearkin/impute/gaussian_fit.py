"""Estimates a covariance from rows with gaps, by a few rounds of approximate EM."""

import math
from dataclasses import replace

import numpy as np

from nearkin.impute.gaussian import GaussianModel
from nearkin.table.scaling import measure

MIN_ROWS = 20  # about where the guided vote starts to gain more than it loses
MAX_TERMS = 1_000
RAREST_LEVEL = 0.01  # as a share of the rows
ROUNDS = 3


def fit_gaussian(
    points: np.ndarray, is_category: np.ndarray, columns: np.ndarray, weights: np.ndarray
) -> GaussianModel | None:
    """None if the rows are too few, or the numeric columns too many.

    `columns` and `weights` give each coordinate's input column, and its standard deviation there.
    """
    shares = {
        feature: _level_shares(values)
        for feature, values in enumerate(points.T)
        if is_category[feature]
    }
    room = MAX_TERMS - np.count_nonzero(~is_category)
    if len(points) < MIN_ROWS or room < 0:
        return None
    # The commonest levels fill the room that the numbers leave.
    too_rare = np.sort(np.concatenate([np.zeros(room + 1), *shares.values()]))[-room - 1]
    terms: list[tuple[float, ...]] = []
    for feature, values in enumerate(points.T):
        if not is_category[feature]:
            offset, spread, _ = measure(values[~np.isnan(values)], "standard")
            terms += [(feature, np.nan, offset, spread)] * bool(spread)
            continue
        own = shares[feature]
        levels = np.flatnonzero((own >= RAREST_LEVEL) & (own > too_rare))
        spread = math.sqrt(own[levels] @ (1 - own[levels]))  # a variance of 1 over all levels
        terms += [(feature, level, own[level], spread) for level in levels.tolist()]
    if len(terms) < 2:
        return None

    features, levels, offsets, spreads = np.array(terms).T
    features = features.astype(np.int64)
    gaussian = GaussianModel(
        columns[features],
        features,
        levels,
        offsets,
        spreads / weights[features],
        np.eye(len(terms)),
    )
    gaps = np.isnan(points).mean(axis=0)[gaussian.feature]
    ridge = 0.01 + 0.25 * len(terms) / len(points)
    completed = np.nan_to_num(gaussian.terms(points), copy=False)
    unexplained = np.einsum("ij,ij->j", completed, completed) / len(points) / (1 - gaps)
    for left in reversed(range(ROUNDS)):
        # A conditional mean varies less than its cell, by the conditional variance.
        covariance = completed.T @ completed / len(points) + np.diag(gaps * unexplained + ridge)
        rows = completed / math.sqrt(len(points)) if 2 * len(points) < len(terms) else None
        gaussian = replace(gaussian, covariance=covariance, rows=rows)
        if not left or not gaps.any():
            break
        completed, unexplained = gaussian.conditional_mean(points), 1 / np.diag(gaussian.precision)
    return gaussian


def _level_shares(codes: np.ndarray) -> np.ndarray:
    known = codes[~np.isnan(codes)]
    return np.bincount(known.astype(np.int64)) / len(known)
