"""The training sites as points under one metric, ready to search."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from nearkin.model.ballots import Ballots, Result, map_ballots
from nearkin.model.leaving_out import map_left_out
from nearkin.model.sites import Sites
from nearkin.model.training import Training
from nearkin.schema.scaling import Scaling
from nearkin.schema.schema import Schema
from nearkin.search.searcher import Algorithm, Searcher

Metric = Literal["euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming", "gower"]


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
        self._by_row: Searcher | None = None

    @classmethod
    def classic(
        cls,
        schema: Schema,
        training: Training,
        scaling: Scaling,
        metric: Metric,
        p: float | None,
        engine: Engine,
    ) -> "Space":
        embed, searched = classic_embedding(schema, scaling, metric)
        return cls(training, embed, searched, p if metric == "minkowski" else None, engine)

    def extended(self, batch: Training, first_row: int) -> "Space | None":
        """The space with appended rows too, or None once it is time to collapse all rows afresh."""
        later = Sites.collapse(batch, np.unique(self.embed.sources), self.sites.centre)
        if len(self.sites) + len(later) > 2 * self._collapsed:
            return None
        grown = copy.copy(self)
        grown.searcher = self.searcher.extended(self.embed(later.cells(batch)))
        grown.sites, grown._by_row = self.sites.extended(later, first_row), None
        return grown

    def nearest_rows(
        self, training: Training, cells: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Exactly k rows for each query, by distance and then by row."""
        if self._by_row is None:
            distinct = len(self.sites) == len(self.sites.members)
            self._by_row = self.searcher if distinct else self._index(training.voting_cells)
        distances, found = self._by_row.query(self.embed(cells), k)
        return distances, found if len(self.sites.members) == len(
            training.cells
        ) else training.voters[found]

    def _index(self, cells: np.ndarray) -> Searcher:
        algorithm, n_jobs = self.engine.algorithm, self.engine.n_jobs
        return Searcher(
            self.embed(cells, n_jobs), self.metric, self.p, self.embed.mismatch, algorithm, n_jobs
        )

    def map_ballots(
        self,
        visit: Callable[[Ballots], Result],
        cells: np.ndarray,
        k: int,
        left_out: np.ndarray | None = None,
    ) -> list[Result]:
        points = self.embed(cells, self.engine.n_jobs)
        if left_out is not None:
            return map_left_out(visit, self.searcher, self.sites, points, k, left_out)
        return map_ballots(visit, self.searcher, self.sites, points, k, None, self.engine.n_jobs)


def classic_embedding(schema: Schema, scaling: Scaling, metric: Metric) -> tuple[Scaling, str]:
    """The points and the plain metric that together make one of the classic metrics."""
    if metric == "cosine":
        return scaling.as_indicators(schema), metric
    if metric in ("hamming", "gower"):
        mean = scaling.weighted(scaling.weights / len(scaling.weights))
        return mean.as_codes() if metric == "hamming" else mean, "manhattan"
    return scaling, metric
