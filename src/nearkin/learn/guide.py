"""Estimates the covariance that guides imputation, from rows with gaps."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.model.guide import Guide
from nearkin.schema.scaling import measure

FEWEST_ROWS = 50
MOST_TERMS = 1_000
RAREST_LEVEL = 0.01  # as a share of the rows
ROUNDS = 3


def fit_guide(points: np.ndarray, is_category: np.ndarray) -> Guide | None:
    """None if the rows are too few, or the columns too many."""
    terms: list[tuple[Any, ...]] = []
    for feature, values in enumerate(points.T):
        values = values[~np.isnan(values)]
        if not is_category[feature]:
            offset, spread, _ = measure(values, "standard")
            terms += [(feature, np.nan, offset, spread)] * bool(spread)
            continue
        shares = np.bincount(values.astype(np.int64)) / len(values)
        levels = np.flatnonzero(shares >= RAREST_LEVEL)
        spread = math.sqrt(
            shares[levels] @ (1 - shares[levels])
        )  # so that the column's variance is 1
        terms += [(feature, level, shares[level], spread) for level in levels]
    if len(points) < FEWEST_ROWS or not 1 < len(terms) <= MOST_TERMS:
        return None

    features, levels, offsets, spreads = np.array(terms).T
    guide = Guide(features.astype(np.int64), levels, offsets, spreads, np.eye(len(terms)))
    gaps = np.isnan(points).mean(axis=0)[guide.feature]
    ridge = 0.01 + 0.25 * len(terms) / len(points)
    drafted = np.nan_to_num(guide.terms(points), copy=False)
    unexplained = np.einsum("ij,ij->j", drafted, drafted) / len(points) / (1 - gaps)
    for left in reversed(range(ROUNDS)):
        # A draft varies less than the cell that it stands for, by the variance of its error.
        covariance = drafted.T @ drafted / len(points) + np.diag(gaps * unexplained + ridge)
        guide = replace(guide, covariance=covariance)
        if not left or not gaps.any():
            break
        drafted, unexplained = guide.draft(points), 1 / np.diag(guide.precision)
    return guide
