"""Splits rows into those that a model learns from and those that test it."""

from typing import NamedTuple

import numpy as np

from nearkin.utils.errors import InputError

LATER_SHARE = 0.2
# With so many tested, an error rate is known to 0.25 points, and a class's recall to 3.
ENOUGH_GROUPS, ENOUGH_OF_A_STRATUM = 150_000, 1000


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def shuffled_folds(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Each row is tested once, together with the rest of its group. Groups are numbered from 0."""
    fold_of = _assign_folds(strata, groups, count, seed)
    return [Fold(np.flatnonzero(fold_of != i), np.flatnonzero(fold_of == i)) for i in range(count)]


def enough_folds(folds: list[Fold], strata: np.ndarray, groups: np.ndarray) -> list[Fold]:
    """The first of some shuffled folds, as many as test enough groups and rows of each stratum."""
    sizes = np.bincount(strata)
    tested, tested_groups = np.zeros_like(sizes), 0
    for count, fold in enumerate(folds, 1):
        tested += np.bincount(strata[fold.test], minlength=len(sizes))
        tested_groups += int(np.count_nonzero(np.bincount(groups[fold.test])))
        if tested_groups >= ENOUGH_GROUPS and (tested[sizes > 0] >= ENOUGH_OF_A_STRATUM).all():
            return folds[:count]
    return folds


def forward_folds(times: np.ndarray, groups: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Up to `count` periods, each tested on all that came before it. No moment is split."""
    moments, moment_of, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(moments) < 2:
        raise InputError("Every row has the same time, so there is no past to train on.")
    earlier = np.cumsum(sizes) - sizes
    period_of_moment = earlier * (count + 1) // len(times)
    period_of_moment[-1] = max(period_of_moment[-1], 1)
    period_of = period_of_moment[moment_of]
    half_of = _assign_folds(np.zeros(len(times), int), groups, 2, seed)

    folds = []
    for period in np.unique(period_of)[1:]:
        past, present = np.flatnonzero(period_of < period), np.flatnonzero(period_of == period)
        # Testing every group that spans periods would leave no past, so halves take turns.
        spanning = np.isin(groups[past], groups[present]).any()
        for test in [present[half_of[present] == h] for h in (0, 1)] if spanning else [present]:
            train = past[~np.isin(groups[past], groups[test])]
            if len(train) and len(test):
                folds.append(Fold(train, test))
    if not folds:
        raise InputError("No row has an earlier row from another group to learn from.")
    return folds


def later_fold(times: np.ndarray, groups: np.ndarray, seed: int) -> Fold:
    """About the latest fifth of the rows, tested on the earlier ones. No moment is split.

    A row with no time is in neither part. Groups are kept apart, unless that leaves no rows.
    """
    moments, sizes = np.unique(times[~np.isnan(times)], return_counts=True)
    later = sizes.sum() - np.cumsum(sizes)[:-1]
    start = moments[1 + np.abs(later - LATER_SHARE * sizes.sum()).argmin()]
    past, present = np.flatnonzero(times < start), np.flatnonzero(times >= start)
    # If most groups span the cut, testing only half of them leaves the others' past to train on.
    tested_groups = np.unique(groups[present], return_inverse=True)[1]
    half_of = _assign_folds(np.zeros(len(present), int), tested_groups, 2, seed)
    tests = present, present[half_of == 0], present[half_of == 1]
    folds = [Fold(past[~np.isin(groups[past], groups[test])], test) for test in tests]
    best = max(folds, key=lambda fold: len(fold.train) * len(fold.test))
    return best if len(best.train) and len(best.test) else Fold(past, present)


def _assign_folds(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each row's fold. Groups are sorted by stratum and then by size, and assigned in turn."""
    sizes = np.bincount(groups)
    # A group stands for its rarest stratum, as that is the one that a fold could go without.
    rarest_last = np.argsort(-np.bincount(strata)[strata], kind="stable")
    stratum = np.empty(len(sizes), np.int64)
    stratum[groups[rarest_last]] = strata[rarest_last]
    tie_break = np.random.default_rng(seed).permutation(len(sizes))
    fold_of = np.empty(len(sizes), np.int64)
    fold_of[np.lexsort((tie_break, -sizes, stratum))] = np.arange(len(sizes)) % count
    return fold_of[groups]
