"""One classic vote over rows that are kept in several places."""

from typing import NamedTuple

import numpy as np

from nearkin.neighbors.index import EmbeddedIndex
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.ranking import RankedNeighbors, map_neighbors
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.neighbors.vote import Vote


class ShardCandidates(NamedTuple):
    """A shard's unique rows that could take part in some queries' votes."""

    queries: np.ndarray  # these three have a line for each query and unique row
    uniques: np.ndarray  # numbered from 0 among the candidates
    distances: np.ndarray
    sizes: np.ndarray  # the training rows behind each unique row
    targets: np.ndarray  # of those training rows, in order
    weights: np.ndarray


def candidates_of(
    index: EmbeddedIndex, training: Training, cells: np.ndarray, k: int
) -> ShardCandidates:
    """The rows of the shard's own vote, which include all that a vote over every shard needs."""

    def lines(ranked: RankedNeighbors) -> tuple[np.ndarray, ...]:
        queries = np.repeat(ranked.queries, ranked.found.shape[1])
        return queries, ranked.found.ravel(), ranked.distances.ravel()

    blocks = index.map_neighbors(lines, cells, k)
    queries, found, distances = map(np.concatenate, zip(*blocks, strict=True))
    named = np.bincount(found) > 0
    uniques = np.flatnonzero(named)
    rows = index.uniques.rows(uniques)
    voters = index.uniques.sizes(uniques), training.targets[rows], training.weights[rows]
    return ShardCandidates(queries, np.cumsum(named)[found] - 1, distances, *voters)


def count(shards: list[ShardCandidates], vote: Vote, classes: int) -> RawPrediction:
    """The raw prediction that one machine with all the shards' rows would give."""
    firsts = np.cumsum([0] + [len(shard.sizes) for shard in shards[:-1]])
    shards = [
        s._replace(uniques=s.uniques + first) for s, first in zip(shards, firsts, strict=True)
    ]
    joined = ShardCandidates(*map(np.concatenate, zip(*shards, strict=True)))
    rows = len(joined.targets)
    training = Training(
        np.empty((rows, 0)), joined.targets, joined.weights, np.arange(rows), classes
    )
    uniques = UniqueRows.of(training, np.repeat(np.arange(len(joined.sizes)), joined.sizes))
    queries = np.arange(joined.queries.max() + 1)
    parts = map_neighbors(
        lambda ranked: vote.count(ranked, uniques), _Merged(joined), uniques, queries, vote.k
    )
    return RawPrediction.assemble(parts, len(queries), uniques.n_outputs)


class _Merged:
    def __init__(self, candidates: ShardCandidates) -> None:
        # Complex numbers sort by both parts, and the stable sort makes use of runs in order.
        keys = candidates.queries.astype(complex)
        keys.imag = candidates.distances
        order = np.argsort(keys, kind="stable")
        self._distances = np.r_[candidates.distances[order], np.inf]
        self._uniques = np.r_[candidates.uniques[order], -1]
        self._starts = np.r_[0, np.cumsum(np.bincount(candidates.queries))]

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        lines = self._starts[queries, None] + np.arange(k)
        lines[lines >= self._starts[queries + 1, None]] = -1
        return self._distances[lines], self._uniques[lines]
