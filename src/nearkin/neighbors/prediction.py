"""What the neighbours say about each query, before any decision, and which rows say it."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.learn.vote import share_out, tally
from nearkin.neighbors.ranking import RankedNeighbors
from nearkin.neighbors.unique_rows import UniqueRows


class Outputs(NamedTuple):
    """All that a tally needs to know of one target."""

    n_outputs: int
    centre: float


class RawPrediction(NamedTuple):
    outputs: np.ndarray  # (queries, outputs): class shares, or the value
    nearest: np.ndarray  # (queries, outputs): the distance to each class, which settles ties
    spread: np.ndarray  # (queries,): how far a regression's neighbours disagree
    mean_distance: np.ndarray  # (queries,): the neighbours' mean distance
    later: np.ndarray  # (queries,): whether the prediction is a forecast

    @property
    def has_duplicate(self) -> np.ndarray:
        """For each query, whether a training row lies at distance 0."""
        return self.nearest.min(axis=1) == 0

    @property
    def is_empty(self) -> np.ndarray:
        """For each query of a vote within a radius, whether no row is in range."""
        return self.mean_distance == np.inf

    @classmethod
    def empty(cls, queries: int, n_outputs: int) -> "RawPrediction":
        wide = (queries, n_outputs)
        parts = np.empty(wide), np.empty(wide), np.empty(queries), np.empty(queries)
        return cls(*parts, np.zeros(queries, bool))

    @classmethod
    def of(
        cls, ranked: RankedNeighbors, weights: np.ndarray, uniques: UniqueRows | Outputs
    ) -> "RawPrediction":
        raw = cls.empty(len(ranked.queries), uniques.n_outputs)
        tally(ranked.ranks, ranked.entries, weights, *raw[:4], uniques.centre)
        return raw

    @classmethod
    def assemble(
        cls, parts: list[tuple[np.ndarray, "RawPrediction"]], queries: int, n_outputs: int
    ) -> "RawPrediction":
        """One whole from blocks of (query positions, their predictions)."""
        if len(parts) == 1:
            return parts[0][1]
        whole = cls.empty(queries, n_outputs)
        for positions, part in parts:
            for field, values in zip(whole, part, strict=True):
                field[positions] = values
        return whole


class Contributions(NamedTuple):
    """A line for each query and unique row that takes part in its prediction."""

    queries: np.ndarray
    uniques: np.ndarray
    distances: np.ndarray
    shares: np.ndarray  # times a row's own weight, its part of the prediction

    @classmethod
    def of(cls, ranked: RankedNeighbors, weights: np.ndarray) -> "Contributions":
        shares = np.zeros(ranked.found.shape)
        share_out(ranked.ranks, weights, shares)
        taking_part = shares != 0
        lines = ranked.found, ranked.distances, shares
        return cls(
            ranked.queries.repeat(taking_part.sum(axis=1)), *(line[taking_part] for line in lines)
        )

    @classmethod
    def join(cls, parts: list["Contributions"]) -> "Contributions":
        if len(parts) == 1:
            return parts[0]
        nothing = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def totals(self, queries: int, uniques: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each query, in order, with each of its unique rows once, and the sum of their shares."""
        from scipy import sparse  # slow to import, and predicting does not need it

        # A sparse product adds them up without sorting.
        count, starts = len(self.shares), np.arange(len(self.shares) + 1)
        by_query = sparse.csc_array((self.shares, self.queries, starts), (queries, count)).tocsr()
        sums = by_query @ sparse.csr_array((np.ones(count), self.uniques, starts), (count, uniques))
        return np.arange(queries).repeat(np.diff(sums.indptr)), sums.indices, sums.data
