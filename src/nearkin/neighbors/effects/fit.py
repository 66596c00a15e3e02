"""Fits the columns' effects to a model's training rows. Nothing here depends on a seed."""

import numpy as np

from nearkin.neighbors.effects.basis import (
    MAX_COSINES,
    MAX_ONE_HOT,
    Basis,
    category_basis,
    number_basis,
)
from nearkin.neighbors.effects.model import ALL_ROWS, Effects, Pair, Term, interpolate
from nearkin.neighbors.effects.pairs import interactions, products_of
from nearkin.neighbors.effects.regression import FOLDS, Regression, Sample
from nearkin.neighbors.training import Training

# A larger table is sampled. Each level of a large category needs rows of its own.
MAX_ROWS, MAX_ROWS_FOR_LEVELS, MAX_DESIGN_CELLS = 10_000, 60_000, 8_000_000
MIN_CLASS_ROWS = 500
MAX_CELLS, MAX_PAIRED_CELLS, MAX_FEATURES = 300, 100, 600
MAX_LOG_ODDS = 30.0


def row_folds(training: Training) -> np.ndarray:
    """Each row's fold, which its group and its duplicates share."""
    return (training.fold_keys(0) % np.uint64(FOLDS)).astype(np.int64)


def fit_effects(
    training: Training,
    folds: np.ndarray,
    level_counts: np.ndarray,
    columns: np.ndarray,
    importances: np.ndarray,
    label: int | None,
) -> Effects:
    """The effects on a value, or on the probability of the class `label`.

    The arrays give each cell's levels (negative for a number), column, and weight in the model.
    """
    used = np.argsort(-importances, kind="stable")[: min(MAX_CELLS, np.count_nonzero(importances))]
    budget = MAX_ROWS
    if (level_counts[used] > MAX_ONE_HOT).any():
        features_at_most = min(MAX_FEATURES, MAX_COSINES * len(level_counts))
        budget = min(MAX_ROWS_FOR_LEVELS, MAX_DESIGN_CELLS // features_at_most)
    sample = _sample(training, folds, label, budget)
    cells = training.cells[sample.rows]
    room = max(1, min(MAX_FEATURES, 4 * len(cells)) // max(len(used), 1))
    bases = [
        number_basis(j, columns[j], cells, room)
        if level_counts[j] < 0
        else category_basis(j, columns[j], cells, level_counts[j], 2 * room)
        for j in used.tolist()
    ]
    bases = [basis for basis in bases if basis.groups]
    positions = [basis.axis.positions(cells) for basis in bases]
    tables = [basis.table for basis in bases]
    design = np.hstack([np.ones((len(cells), 1)), *map(interpolate, tables, positions)])
    sizes = [1, *(group.shape[1] for basis in bases for group in basis.groups)]
    fit = Regression(design, sizes, sample)
    link = fit.choose_link(training, label is not None)

    paired = (basis.pair_features for basis in bases[:MAX_PAIRED_CELLS])
    features = list(map(interpolate, paired, positions))
    found = interactions(features, fit.residuals())
    factors = [(features[a][:, :width], features[b][:, :width]) for a, b, width in found]
    if found:
        fit.extend([products_of(*both) for both in factors])
    coefficients = fit.cross_fitted()

    shapes = [(first.shape[1], second.shape[1]) for first, second in factors]
    ends = np.cumsum([1, *(table.shape[1] for table in tables), *map(np.prod, shapes)])
    intercepts, *parts, _ = np.split(coefficients, ends)
    effects = list(map(np.matmul, tables, parts))
    _add_rare_levels(effects, bases, positions, fit, coefficients)
    pairs = [
        Pair(a, b, part.T.reshape(-1, *shape))
        for (a, b, _), shape, part in zip(found, shapes, parts[len(bases) :], strict=True)
    ]

    variances = np.array(
        [interpolate(e[:, -1:], at).var() for e, at in zip(effects, positions, strict=True)]
    )
    for pair, both in zip(pairs, factors, strict=True):
        variances[[pair.first, pair.second]] += pair(*both, np.full(len(cells), ALL_ROWS)).var() / 2
    terms = [
        Term(basis.axis, table, basis.pair_features, np.sqrt(variance))
        for basis, table, variance in zip(bases, effects, variances, strict=True)
    ]
    bounds = (
        (fit.targets.min(), fit.targets.max()) if label is None else (-MAX_LOG_ODDS, MAX_LOG_ODDS)
    )
    return Effects(link, intercepts[0] + sample.log_odds, terms, pairs, bounds, columns.max() + 1)


def _add_rare_levels(
    effects: list[np.ndarray],
    bases: list[Basis],
    positions: list[np.ndarray],
    fit: Regression,
    coefficients: np.ndarray,
) -> None:
    """Levels without a feature of their own get their effects from the residuals."""
    scores = fit.design @ coefficients
    for table, basis, own in zip(effects, bases, positions, strict=True):
        if basis.has_rare_levels:
            lines = own.astype(np.intp)
            levels = fit.level_effects(lines, len(table), scores)
            table += levels
            scores += levels[lines]


def _sample(training: Training, folds: np.ndarray, label: int | None, size: int) -> Sample:
    """For a class, as many rows of it as of the others, where there are enough of them."""
    voters, rng = training.voters, np.random.default_rng(0)
    targets, strata = training.targets, [voters]
    if label is not None:
        targets = (targets == label).astype(np.float64)
        strata = [voters[targets[voters] == value] for value in (0, 1)]
        size = max(size // max(training.classes, 4), MIN_CLASS_ROWS)
    drawn = [rng.choice(rows, min(size, len(rows)), replace=False) for rows in strata]
    rates = [
        (len(part) or 1) / (len(whole) or 1) for part, whole in zip(drawn, strata, strict=True)
    ]
    rows = np.sort(np.concatenate(drawn))
    rows = rows[np.argsort(folds[rows], kind="stable")]
    weights = training.weights[rows] / training.weights[rows].max()
    log_odds = float(np.log(rates[0] / rates[-1]))
    return Sample(rows, weights / weights.mean(), targets[rows], folds[rows], log_odds)
