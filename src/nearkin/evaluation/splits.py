"""Splits rows into those that a model learns from and those that test it."""

from typing import NamedTuple

import numpy as np

from nearkin.utils.errors import InputError


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def shuffled_folds(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Each row is tested once, together with the rest of its group. Groups are numbered from 0."""
    fold_of = _deal(strata, groups, count, seed)
    return [Fold(np.flatnonzero(fold_of != i), np.flatnonzero(fold_of == i)) for i in range(count)]


def forward_folds(times: np.ndarray, groups: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Up to `count` periods, each tested on all that came before it. No moment is split."""
    moments, moment_of, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(moments) < 2:
        raise InputError("Every row has the same time, so there is no past to train on.")
    earlier = np.cumsum(sizes) - sizes
    period_of_moment = earlier * (count + 1) // len(times)
    period_of_moment[-1] = max(period_of_moment[-1], 1)
    period_of = period_of_moment[moment_of]
    half_of = _deal(np.zeros(len(times), int), groups, 2, seed)

    folds = []
    for period in np.unique(period_of)[1:]:
        past, present = np.flatnonzero(period_of < period), np.flatnonzero(period_of == period)
        # Groups that last would leave no past if all were tested at once, so halves take turns.
        lasting = np.isin(groups[past], groups[present]).any()
        for test in [present[half_of[present] == h] for h in (0, 1)] if lasting else [present]:
            train = past[~np.isin(groups[past], groups[test])]
            if len(train) and len(test):
                folds.append(Fold(train, test))
    if not folds:
        raise InputError("No row has an earlier row from another group to learn from.")
    return folds


def _deal(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each row's fold. Groups are dealt out like cards, sorted by stratum and then by size."""
    sizes = np.bincount(groups)
    # A group stands for its rarest stratum, as that is the one that a fold could go without.
    rarest_last = np.argsort(-np.bincount(strata)[strata], kind="stable")
    stratum = np.empty(len(sizes), np.int64)
    stratum[groups[rarest_last]] = strata[rarest_last]
    luck = np.random.default_rng(seed).permutation(len(sizes))
    fold_of = np.empty(len(sizes), np.int64)
    fold_of[np.lexsort((luck, -sizes, stratum))] = np.arange(len(sizes)) % count
    return fold_of[groups]
