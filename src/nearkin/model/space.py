"""The training sites as points under one metric, ready to search."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from nearkin.model.ballots import Ballots, Result, map_ballots
from nearkin.model.leaving_out import map_left_out
from nearkin.model.rare_levels import RareLevels
from nearkin.model.sites import Sites
from nearkin.model.training import Training
from nearkin.schema.scaling import GowerScaling, Scaling
from nearkin.search.gower import common_gaps
from nearkin.search.searcher import Algorithm, Searcher

Metric = Literal["euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming", "gower"]
SHARED_GAPS = 64  # queries with the same gaps, from which on it pays to collapse the sites for them


class Embedding(Protocol):
    @property
    def sources(self) -> np.ndarray: ...

    @property
    def mismatch(self) -> np.ndarray | None: ...

    def __call__(self, cells: np.ndarray, n_jobs: int | None = 1) -> np.ndarray: ...


@dataclass(frozen=True)
class Engine:
    """How to search. It never changes a result."""

    algorithm: Algorithm = "auto"
    n_jobs: int | None = None


class Space:
    def __init__(
        self,
        training: Training,
        embed: Embedding,
        metric: str,
        p: float | None,
        engine: Engine,
        sites: Sites | None = None,
    ) -> None:
        self.embed, self.metric, self.p, self.engine = embed, metric, p, engine
        self.sites = sites or Sites.collapse(training, np.unique(embed.sources))
        self.searcher = self._index(self.sites.cells(training))
        self._collapsed = len(self.sites)
        self._training = training
        self._by_row: Searcher | None = None
        self._rare_levels: RareLevels | None = None
        self._saving = np.inf  # that of the last `RareLevels` built, here or before an append

    @classmethod
    def classic(
        cls,
        training: Training,
        scaling: Scaling,
        metric: Metric,
        p: float | None,
        engine: Engine,
    ) -> "Space":
        embed, searched = classic_embedding(scaling, metric)
        return cls(training, embed, searched, p if metric == "minkowski" else None, engine)

    def extended(self, training: Training, batch: Training) -> "Space | None":
        """The space of `training`, which ends in `batch`; None once it is time to build afresh."""
        later = Sites.collapse(batch, np.unique(self.embed.sources), self.sites.centre)
        if len(self.sites) + len(later) > 2 * self._collapsed:
            return None
        grown = copy.copy(self)
        grown.searcher = self.searcher.extended(self.embed(later.cells(batch)))
        grown.sites = self.sites.extended(later, len(self._training.cells))
        grown._training, grown._by_row, grown._rare_levels = training, None, None
        return grown

    def nearest_rows(self, cells: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Exactly k rows for each query, by distance and then by row."""
        training, voters = self._training, len(self.sites.members)
        if self._by_row is None:
            distinct = len(self.sites) == voters
            self._by_row = self.searcher if distinct else self._index(training.voting_cells)
        distances, found = self._by_row.query(self.embed(cells), k)
        return distances, found if voters == len(training.cells) else training.voters[found]

    def _index(self, cells: np.ndarray) -> Searcher:
        algorithm, n_jobs = self.engine.algorithm, self.engine.n_jobs
        return Searcher(
            self.embed(cells, n_jobs), self.metric, self.p, self.embed.mismatch, algorithm, n_jobs
        )

    def map_ballots(
        self, visit: Callable[[Ballots], Result], cells: np.ndarray, k: int
    ) -> list[Result]:
        """Visit ballots that list every site in the vote."""
        points = self.embed(cells, self.engine.n_jobs)
        return map_ballots(visit, self.searcher, self.sites, points, k, None, self.engine.n_jobs)

    def map_ranks(
        self,
        visit: Callable[[Ballots], Result],
        cells: np.ndarray,
        k: int,
        left_out: np.ndarray | None = None,
    ) -> list[Result]:
        """Visit ballots for their ranks and entries alone, so a large tie need not be listed."""
        if self.metric != "gower" or len(cells) < SHARED_GAPS:
            return self._map_ranks(visit, cells, k, left_out)

        def map_some(space: Space, which: np.ndarray) -> list[Result]:
            groups = None if left_out is None else left_out[which]
            return space._map_ranks(lambda b: visit(b.among(which)), cells[which], k, groups)

        # Rows that differ only where a query has gaps are all one site to it.
        common, rest = common_gaps(cells, SHARED_GAPS)
        results = []
        for which in common:
            space, gaps = self, np.isnan(cells[which[0]])
            if gaps[self.embed.sources].any():
                training = replace(
                    self._training, cells=np.where(gaps, np.nan, self._training.cells)
                )
                sites = Sites.collapse(training, self.embed.sources, self.sites.centre)
                space = Space(training, self.embed, self.metric, self.p, self.engine, sites)
            results += map_some(space, which)
        return results + map_some(self, rest) if len(rest) else results

    def _map_ranks(
        self,
        visit: Callable[[Ballots], Result],
        cells: np.ndarray,
        k: int,
        left_out: np.ndarray | None,
    ) -> list[Result]:
        points, rare = self.embed(cells, self.engine.n_jobs), self._merging(len(cells))
        finder, sites = (rare, rare.sites) if rare else (self.searcher, self.sites)
        if left_out is not None:
            return map_left_out(visit, finder, sites, points, k, left_out)
        return map_ballots(visit, finder, sites, points, k, None, self.engine.n_jobs)

    def _merging(self, queries: int) -> RareLevels | None:
        """The rare levels, if merging them pays. After an append, it must pay in this one call."""
        if self.searcher.mismatch is None or self._rare_levels:
            return self._rare_levels
        if max(queries, 1) * self._saving >= len(self.sites):
            rare = RareLevels(self.searcher, self.sites, self._training)
            self._rare_levels, self._saving = rare if rare.saving > 0 else None, rare.saving
        return self._rare_levels


def classic_embedding(scaling: Scaling, metric: Metric) -> tuple[Scaling | GowerScaling, str]:
    """The points and the plain metric that together make one of the classic metrics."""
    if metric not in ("hamming", "gower"):
        return scaling, metric
    mean = scaling.weighted(scaling.weights / len(scaling.weights))
    return (mean.as_codes(), "manhattan") if metric == "hamming" else (GowerScaling(mean), metric)
