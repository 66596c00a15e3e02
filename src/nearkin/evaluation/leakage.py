"""Looks for reasons why a held-out score could be better than real use will be."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from nearkin.evaluation.cross_validate import Examples
from nearkin.evaluation.splits import Fold
from nearkin.kernels.hashing import factorize_rows
from nearkin.parsing.identifiers import names_someone
from nearkin.parsing.labels import listed, quoted
from nearkin.table.sparse_cells import SparseCells

MIN_ROWS = 20
SAMPLED_ROWS = 20_000  # rows that show whether a column gives the target away
LEAK_DISAGREEMENT = 0.05  # of the disagreement between any two rows
MANY_VALUES = 20
VERY_MANY_VALUES = 50
# How much rows with one value disagree on the target, as a share of how much others do.
CLOSE_AGREEMENT, SOME_AGREEMENT = 0.25, 0.75


def notes(examples: Examples, time: str | None, to_group: str, to_ignore: str) -> list[str]:
    """Sentences on suspect columns. The last two are advice, with {} for a column's name."""
    sentences = []
    if examples.groups is None and (repeated := repeated_identifiers(examples, names_someone)):
        sentences.append(
            f"{_each(repeated)} looks like a repeated identifier. If new rows will be about new "
            f"people or things, {to_group.format(quoted(repeated[0]))}: without it, scores are "
            "too good."
        )
    # A target that drifts smoothly in time is no leak, and the score on later rows covers it.
    if not time and examples.times is not None and examples.times.notna().all():
        time = examples.times.name
    if telling := [name for name in giveaways(examples) if name != time]:
        sentences.append(
            f"{_each(telling)} alone gives the target away. If it is not known at the time of "
            f"predicting, {to_ignore.format(quoted(telling[0]))}."
        )
    return sentences


def _each(names: list[str]) -> str:
    return f"Each of {listed(names)}" if len(names) > 1 else listed(names)


def is_duplicate(examples: Examples, folds: list[Fold]) -> np.ndarray:
    """For each tested row, fold by fold, whether a training row equals it in every feature."""
    keys = _row_keys(examples)
    return np.concatenate([np.isin(keys[fold.test], keys[fold.train]) for fold in folds])


def distinct_rows(examples: Examples, seed: int) -> np.ndarray:
    """One row of each set that is equal in every feature, in the order of the sets' first rows."""
    # Drawn at random, as in a file that is sorted by target the first would favour one end.
    shuffled = np.random.default_rng(seed).permutation(len(examples))
    return shuffled[np.unique(_row_keys(examples)[shuffled], return_index=True)[1]]


def _row_keys(examples: Examples) -> np.ndarray:
    if examples.matrix is not None:
        return SparseCells.of(examples.matrix).factorize()
    cells, keys = np.empty(examples.features.shape), np.empty(len(examples), np.int64)
    for j, (_, values) in enumerate(examples.features.items()):
        cells[:, j] = values if values.dtype == np.float64 else pd.factorize(values)[0]
    factorize_rows(cells, np.arange(cells.shape[1]), keys)
    return keys


def giveaways(examples: Examples) -> list[str]:
    """The columns that alone all but determine the target."""
    if len(examples) < MIN_ROWS:
        return []
    rows = np.random.default_rng(0).permutation(len(examples))[:SAMPLED_ROWS]
    truth, features = _scaled_truth(examples)[rows], examples.features.iloc[rows]
    chance = _disagreements(truth, examples.classify).mean()
    if examples.classify and len(truth) - np.bincount(truth).max() < MIN_ROWS / 2:
        return []  # a handful of rare rows can lie side by side by chance

    # Even a column that sorts the classes perfectly has a disagreement at each class boundary.
    n_boundaries = len(np.unique(truth)) - 1 if examples.classify else 0
    n_pairs = len(truth) - 1 - n_boundaries

    def determines_target(values: pd.Series) -> bool:
        ordered = truth[np.argsort(_sort_keys(values), kind="stable")]
        excess = _disagreements(ordered, examples.classify).sum() - n_boundaries
        return n_pairs >= len(truth) / 2 and excess < LEAK_DISAGREEMENT * chance * n_pairs

    return [name for name, values in features.items() if determines_target(values)]


def repeated_identifiers(examples: Examples, is_id_name: Callable[[str], bool]) -> list[str]:
    """The columns that seem to name who or what a row is about, each name in several rows.

    Unless its name says so, a column must show it: rows with one value agree on the target, and
    rows with the next value do not. The less its values look like names, the more they must agree.
    """
    truth = _scaled_truth(examples)

    def identifies(name: str, values: pd.Series) -> bool:
        is_number = values.dtype.kind in "fiu"
        is_time = values.dtype.kind in "mM" or pd.api.types.infer_dtype(values) == "time"
        if is_time or (is_number and _has_fractions(values.to_numpy())):
            return False
        counts = values.value_counts()
        counts = counts[counts > 0]
        if len(counts) < 5 or counts.mean() < 1.2:
            return False
        if is_id_name(name):
            return True
        if len(counts) < MANY_VALUES or counts.max() > counts.sum() / 5:
            return False
        if counts.sum() - len(counts) < (VERY_MANY_VALUES if is_number else MIN_ROWS):
            return False  # too few repeats to tell
        is_code = not is_number and counts.index.astype(str).str.contains("[0-9]").mean() > 0.9
        # Words such as job titles have a few very common values and a long tail of rare ones.
        has_long_tail = counts.std() > 1.5 * counts.mean()
        if has_long_tail and not (is_number or is_code):
            return False
        are_rare_labels = not is_number and counts.mean() <= 25 and not has_long_tail
        are_even = counts.std() < 0.1 * counts.mean() ** 0.5  # far more than by chance
        look_like_names = (are_rare_labels or are_even) and (
            is_code or len(counts) >= VERY_MANY_VALUES
        )
        known = values.notna().to_numpy()
        limit = SOME_AGREEMENT if look_like_names else CLOSE_AGREEMENT
        return _predicts_by_equality(values[known], truth[known], examples.classify, limit)

    return [name for name, values in examples.features.items() if identifies(name, values)]


def _predicts_by_equality(
    values: pd.Series, truth: np.ndarray, classify: bool, limit: float
) -> bool:
    """A measurement predicts by its size, and an identifier only by being the same."""
    rng, keys = np.random.default_rng(0), _sort_keys(values)
    # A sample of whole values, as one of rows would hold few repeats.
    stride = min(len(keys) // SAMPLED_ROWS, len(pd.unique(keys)) // (2 * VERY_MANY_VALUES)) + 1
    rows = rng.permutation(np.flatnonzero(pd.util.hash_array(keys) % stride == 0))
    order = rows[np.argsort(keys[rows], kind="stable")]
    _, starts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    value_of = np.repeat(np.arange(len(sizes)), sizes)
    repeats = np.flatnonzero(np.diff(value_of) == 0)
    if len(repeats) < MIN_ROWS or len(sizes) < 2:
        return False
    beside = np.abs(value_of[repeats] - 1)
    in_next_value = starts[beside] + rng.integers(sizes[beside])
    anywhere = rng.integers(len(order), size=len(repeats))
    # All three start from the same rows, so that a few extreme targets weigh alike in each.
    same, adjacent, chance = (
        _disagreements(truth[order[np.c_[repeats, other]]], classify)
        for other in (repeats + 1, in_next_value, anywhere)
    )
    gain = adjacent - same
    is_significant = gain.mean() > 3 * gain.std() / len(gain) ** 0.5
    apart = min(adjacent.mean(), chance.mean())
    return is_significant and apart > chance.mean() / 2 and same.mean() < limit * apart


def _scaled_truth(examples: Examples) -> np.ndarray:
    return examples.truth if examples.classify else examples.truth / examples.scale


def _has_fractions(values: np.ndarray) -> bool:
    return any((np.floor(part) < part).any() for part in (values[:100], values))


def _sort_keys(values: pd.Series) -> np.ndarray:
    """Numbers, dates and times in their order, and labels in an order that means nothing."""
    if values.dtype.kind in "fiuM":
        return values.to_numpy()
    if pd.api.types.infer_dtype(values) == "time":
        return pd.factorize(values, sort=True)[0]
    codes, labels = pd.factorize(values)
    return np.random.default_rng(0).permutation(len(labels) + 1)[codes]


def _disagreements(truth: np.ndarray, classify: bool) -> np.ndarray:
    """How far each row's target is from the next row's."""
    steps = np.diff(truth)
    return (steps != 0).astype(np.float64) if classify else steps**2
