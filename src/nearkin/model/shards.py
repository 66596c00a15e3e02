"""One classic vote over rows that are kept in several places."""

from typing import NamedTuple

import numpy as np

from nearkin.model.ballots import Ballots, map_ballots
from nearkin.model.poll import Poll
from nearkin.model.sites import Sites
from nearkin.model.space import Space
from nearkin.model.training import Training
from nearkin.model.vote import Vote


class Nominees(NamedTuple):
    """A shard's sites that could take part in some queries' votes."""

    queries: np.ndarray  # these three have a line for each query and site
    sites: np.ndarray  # numbered from 0 among the nominees
    distances: np.ndarray
    sizes: np.ndarray  # the rows at each site
    targets: np.ndarray  # of those rows, site after site
    weights: np.ndarray


def nominate(space: Space, training: Training, cells: np.ndarray, k: int) -> Nominees:
    """What the shard's own vote would need. A vote with more rows needs no more of this shard."""

    def lines(ballots: Ballots) -> tuple[np.ndarray, ...]:
        queries = np.repeat(ballots.queries, ballots.found.shape[1])
        return queries, ballots.found.ravel(), ballots.distances.ravel()

    blocks = space.map_ballots(lines, cells, k)
    queries, found, distances = map(np.concatenate, zip(*blocks, strict=True))
    named = np.bincount(found) > 0
    sites = np.flatnonzero(named)
    rows = space.sites.rows(sites)
    voters = space.sites.sizes(sites), training.targets[rows], training.weights[rows]
    return Nominees(queries, np.cumsum(named)[found] - 1, distances, *voters)


def count(shards: list[Nominees], vote: Vote, classes: int) -> Poll:
    """The poll that one machine with all the shards' rows would give."""
    firsts = np.cumsum([0] + [len(shard.sizes) for shard in shards[:-1]])
    shards = [s._replace(sites=s.sites + first) for s, first in zip(shards, firsts, strict=True)]
    everyone = Nominees(*map(np.concatenate, zip(*shards, strict=True)))
    rows = len(everyone.targets)
    training = Training(
        np.empty((rows, 0)), everyone.targets, everyone.weights, np.arange(rows), classes
    )
    sites = Sites.of(training, np.repeat(np.arange(len(everyone.sizes)), everyone.sizes))
    queries = np.arange(everyone.queries.max() + 1)
    parts = map_ballots(lambda b: vote.count(b, sites), _Merged(everyone), sites, queries, vote.k)
    return Poll.assemble(parts, len(queries), sites.slots)


class _Merged:
    def __init__(self, nominees: Nominees) -> None:
        # Complex numbers sort by both parts, and the stable sort makes use of runs in order.
        keys = nominees.queries.astype(complex)
        keys.imag = nominees.distances
        order = np.argsort(keys, kind="stable")
        self._distances = np.r_[nominees.distances[order], np.inf]
        self._sites = np.r_[nominees.sites[order], -1]
        self._starts = np.r_[0, np.cumsum(np.bincount(nominees.queries))]

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        lines = self._starts[queries, None] + np.arange(k)
        lines[lines >= self._starts[queries + 1, None]] = -1
        return self._distances[lines], self._sites[lines]
