"""Tells rows that were entered again from rows that were observed again.

Copies predict each other and say nothing new, so they must count once. Repeated observations are
evidence, and new rows will repeat them too. Only the table as a whole can show which they are.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nearkin.neighbors.training import Training, count_within
from nearkin.table.sparse_cells import SparseCells
from nearkin.utils.validation import Float64Array, Int64Array, finite, require, within

MIN_DISAGREEMENT = 0.15  # of repeated observations, relative to that of unrelated rows
FULL_COVERAGE = 0.9  # of the combinations of the columns' values
COARSE_TARGETS = 0.1  # share of the possible values that occur, between a unique row's extremes
MODE_RATIO = 3  # how much commoner a unique row's usual target is than its next
MIN_COUNTS = 30  # fewer show no pattern, such as a common factor or equal sizes
BEYOND_CHANCE = 5  # times the identical rows that independent columns would give
LOG_OF_NEVER = -1000.0  # finite, so that it can be subtracted again


@dataclass(frozen=True)
class SharedWeights:
    """Which of a model's first rows share their weight, kept for when some of them are removed."""

    originals: Int64Array  # for each row, the first of its copies
    given: Float64Array  # the weights before they were shared

    def __post_init__(self) -> None:
        require(self.given.ndim == 1 and self.originals.shape == self.given.shape, "copies")
        require(within(self.originals, len(self.given)), "copies")
        require(finite(self.given) and (self.given >= 0).all(), "copies")

    def only(self, kept: np.ndarray, weights: np.ndarray) -> tuple["SharedWeights", np.ndarray]:
        """For the kept rows, with their weights: copies that are left take on those that go."""
        own, weights = kept[: len(self.given)], weights[kept]
        sets, firsts, set_of, counts = np.unique_all(self.originals[own])
        weights[: len(set_of)] *= (np.bincount(self.originals)[sets] / counts)[set_of]
        return SharedWeights(firsts[set_of], self.given[own]), weights


@dataclass(frozen=True)
class Copies:
    """Below, a record is a unique row of cells together with one value of the target."""

    training: Training
    originals: np.ndarray  # for each row, the first row of which it is a copy, or itself
    weights: np.ndarray  # the rows' weights, shared among copies
    groups: np.ndarray  # the originals that must be left out together
    # If identical rows are left out together, how many sets of them there are to test on; else 0.
    repeated_uniques: float = 0.0

    @classmethod
    def of(cls, training: Training) -> "Copies":
        rows, originals = training.voters, np.arange(len(training.cells))
        plain = cls(training, originals, training.weights, training.groups)
        unique_of = training.unique_numbers()
        sizes = np.bincount(unique_of)
        if not 1 < len(sizes) < len(rows):
            return plain

        order = np.lexsort((training.groups[rows], training.targets[rows], unique_of))
        rows, unique_of = rows[order], unique_of[order]
        targets = training.targets[rows]
        firsts = np.flatnonzero(np.r_[True, (np.diff(unique_of) != 0) | (np.diff(targets) != 0)])
        counts, uniques = np.diff(firsts, append=len(rows)), unique_of[firsts]
        records = np.bincount(uniques)
        unique_rows = rows[np.cumsum(sizes) - sizes]
        coverage = _coverage(training.cells, unique_rows)
        by_chance = coverage * len(sizes) / 2  # pairs of identical rows

        if _duplicates_disagree(sizes, records, targets):
            copies = _copies_of_observations(counts, uniques, targets[firsts], training.classes > 0)
            divisors, observations = (
                copies.astype(np.float64),
                np.bincount(uniques, counts // copies),
            )
            planned = coverage < FULL_COVERAGE and _are_replicates(observations, by_chance)
            repeated = float(np.count_nonzero(observations > 1) if planned else 0)
        elif coverage < FULL_COVERAGE:
            copies, divisors = counts, (sizes / records)[uniques]
            # Where rows are also identical by chance, copies hide how few of those pairs agree.
            repeated = float(np.count_nonzero(sizes > 1))
            repeated = min(repeated, by_chance + repeated * np.exp(-by_chance))
        else:
            return plain

        originals, weights = originals.copy(), training.weights.copy()
        originals[rows] = rows[
            np.arange(len(rows)) - count_within(counts) % np.repeat(copies, counts)
        ]
        weights[rows] /= np.repeat(divisors, counts)
        groups = training.groups.copy()
        if repeated and np.bincount(groups).max() == 1:
            kept = originals[rows] == rows
            groups[rows[kept]] = groups[unique_rows[unique_of[kept]]]
        found = cls(training, originals, weights, groups, repeated)
        return found if found.distinct().can_leave_out else plain

    def shared_weights(self) -> SharedWeights | None:
        given = self.training.weights
        return None if np.array_equal(given, self.weights) else SharedWeights(self.originals, given)

    def grouped(self) -> Training:
        """Every row as it is, but with each copy in its original's group."""
        return replace(self.training, groups=self.training.groups[self.originals])

    def distinct(self) -> Training:
        """The rows to learn from: only the originals vote, each with the weight of one row."""
        if self.weights is self.training.weights:
            return self.training
        weights = np.bincount(self.originals, self.weights, len(self.weights))
        return replace(self.training, weights=weights.astype(np.float64), groups=self.groups)


def _coverage(cells: np.ndarray, rows: np.ndarray) -> float:
    """The chance that a new row equals one of these distinct rows, if columns are independent."""
    if isinstance(cells, SparseCells):
        chance = _sparse_chances(cells[rows]).sum()
        return float(chance) if chance * len(rows) >= 1e-3 else 0.0
    chances = np.ones(len(rows))
    for column in cells.T:
        _, value_of, counts = np.unique(column[rows], return_inverse=True, return_counts=True)
        chances *= np.where(counts > 1, counts / len(rows), 0)[value_of]
        if chances.sum() * len(rows) < 1e-3:
            return 0.0
    return float(chances.sum())


def _sparse_chances(cells: SparseCells) -> np.ndarray:
    """Each row's term in `_coverage`: that of a row of zeros, corrected for each entry."""

    def log_share(counts: np.ndarray) -> np.ndarray:
        return np.where(counts > 1, np.log(np.maximum(counts, 1) / len(cells)), LOG_OF_NEVER)

    column_of, value_of = (pd.factorize(part)[0] for part in (cells.indices, cells.data))
    pair_of = pd.factorize(column_of * len(value_of) + value_of)[0]
    zeros = log_share(len(cells) - np.bincount(column_of, cells.data != 0))
    entries = (log_share(np.bincount(pair_of))[pair_of] - zeros[column_of]) * (cells.data != 0)
    return np.exp(zeros.sum() + cells.row_sums(entries))


def _duplicates_disagree(sizes: np.ndarray, records: np.ndarray, targets: np.ndarray) -> bool:
    """Whether enough unique rows have several targets, compared with random targets."""
    shares = np.unique(targets, return_counts=True)[1] / len(targets)
    expected = np.sum(1 - np.sum(shares**2) ** (sizes - 1))
    return bool(np.count_nonzero(records > 1) > MIN_DISAGREEMENT * expected)


def _are_replicates(observations: np.ndarray, by_chance: float) -> bool:
    """Whether each unique row was measured a set number of times, as in a designed experiment.

    New rows may then have no duplicate. In a random sample, they have as many as training rows.
    """
    return bool(
        len(observations) >= MIN_COUNTS
        and observations.var() < observations.mean() / 2  # half a Poisson count's
        and np.sum(observations - 1) > BEYOND_CHANCE * by_chance
    )


def _copies_of_observations(
    counts: np.ndarray, uniques: np.ndarray, targets: np.ndarray, classify: bool
) -> np.ndarray:
    """For each record of a table of repeated observations, how often each one was entered."""
    factor = np.gcd.reduce(counts) if len(counts) >= MIN_COUNTS else 1
    copies = np.full(len(counts), factor)
    if classify:
        return copies
    # Observations of a continuous target do not tie, unless unique rows have a usual value.
    values, value_of, uses = np.unique(targets, return_inverse=True, return_counts=True)
    same_unique = uniques[1:] == uniques[:-1]
    coarse = np.diff(values).min() > COARSE_TARGETS * np.diff(targets)[same_unique].mean()
    descending = counts[np.lexsort((-counts, uniques))]
    tops = np.flatnonzero(same_unique & np.r_[True, ~same_unique[:-1]])
    has_modes = np.mean(descending[tops] >= MODE_RATIO * descending[tops + 1]) > 0.5
    return copies if coarse or has_modes else np.where(uses[value_of] == 1, counts, copies)
