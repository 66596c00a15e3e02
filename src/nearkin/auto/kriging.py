"""A view: a metric, and the weights that it gives to a query's nearest rows.

Kriging is the prediction of a Gaussian process (Rasmussen and Williams, 2006, chapter 2), here
fitted to each query's neighbours alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.auto.curves import Curves
from nearkin.kernels.learn.kriging import Kriging, KrigingScratch, krige, rank_uniques
from nearkin.kernels.learn.ranks import RANK
from nearkin.neighbors.column_distances import batches, norm_shares
from nearkin.neighbors.group_exclusion import map_left_out
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.prediction import Contributions, RawPrediction
from nearkin.neighbors.ranking import BATCH_CELLS, RankedNeighbors, Result
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.search.method import per_thread
from nearkin.utils.threads import run_chunks
from nearkin.utils.validation import require

MAX_NEIGHBOURS = 256
BLOCK_CELLS = 8192  # neighbours whose ranks stay in the cache while they are weighed
NO_GROUPS = np.full(BLOCK_CELLS, -1)
NEIGHBOUR_NANOSECONDS = 80
DUPLICATE_GAIN = 10  # kriging gives a row about a tenth of the weight that it would have alone


@dataclass(frozen=True)
class View:
    curves: Curves
    smooth: bool  # Euclidean with a smooth kernel, or Manhattan with a rough one
    k: int
    signal: float  # the variance of the Gaussian process, relative to that of the noise
    typical_distance: float  # from a training row to its k neighbours

    index_type = EmbeddedIndex

    def __post_init__(self) -> None:
        require(1 <= self.k <= MAX_NEIGHBOURS, "number of neighbours")
        require(0 <= self.signal < 1e9 and 1e-30 < self.typical_distance < 1e30, "view")

    @property
    def metric(self) -> str:
        return "euclidean" if self.smooth else "manhattan"

    def index(
        self,
        training: Training,
        uniques: UniqueRows,
        search_options: SearchOptions,
        points: np.ndarray | None = None,
    ) -> EmbeddedIndex:
        how = self.curves, self.metric, None, search_options
        return self.index_type(training, *how, uniques, points, lazy=True)

    def predict(
        self,
        index: EmbeddedIndex,
        cells: np.ndarray,
        mean_weight: float,
        duplicate_share: float,
        left_out: np.ndarray | None = None,
        measured: bool = True,
    ) -> RawPrediction:
        """Distances are in units of the typical one. `left_out` gives each query a group.

        Unless `measured`, the spread is not to be used.
        """

        def visit(ranked: RankedNeighbors, weights: np.ndarray) -> tuple[np.ndarray, RawPrediction]:
            return ranked.queries, self.tally(ranked, weights, index.uniques, measured)

        parts = self._map(visit, index, cells, mean_weight, duplicate_share, left_out)
        return RawPrediction.assemble(parts, len(cells), index.uniques.n_outputs)

    def contributions(
        self, index: EmbeddedIndex, cells: np.ndarray, mean_weight: float, duplicate_share: float
    ) -> tuple[Contributions, RawPrediction]:
        """The rows' weights, and from the same search what `predict` gives."""

        def visit(
            ranked: RankedNeighbors, weights: np.ndarray
        ) -> tuple[Contributions, tuple[np.ndarray, RawPrediction]]:
            raw = self.tally(ranked, weights, index.uniques)
            return Contributions.of(ranked, weights), (ranked.queries, raw)

        parts = self._map(visit, index, cells, mean_weight, duplicate_share)
        raw = RawPrediction.assemble([p[1] for p in parts], len(cells), index.uniques.n_outputs)
        return Contributions.join([part[0] for part in parts]), raw

    def column_distances(self, index: EmbeddedIndex, cells: np.ndarray) -> np.ndarray:
        """Each cell's part in the mean distance to the neighbours, in units of the typical one.

        A feature that is a sum of several columns' curves is shared by the size of their gaps.
        """
        from scipy import sparse  # slow to import, and predicting does not need it

        curves, features, columns = self.curves.separated()
        k, parts = min(self.k, len(index.uniques)), np.zeros(cells.shape)
        if not len(features):
            return parts
        to_features = sparse.csr_array(
            (np.ones(len(features), np.float32), (np.arange(len(features)), features))
        )
        distances, found = index.searcher.query(self.curves(cells), k)
        needed, found = np.unique(found, return_inverse=True)
        points = curves(index.training.cells[index.uniques.examples[needed]])
        for batch in batches(len(cells), k * len(features)):
            gaps = (points[found[batch]] - curves(cells[batch])[:, None]).reshape(-1, len(features))
            shares = norm_shares(np.abs(gaps @ to_features), 2 if self.smooth else 1)
            gaps = np.abs(gaps)
            shares *= distances[batch].reshape(-1, 1) / np.maximum(gaps @ to_features, 1e-30)
            own = (gaps * shares[:, features]).reshape(-1, k, len(features)).mean(axis=1)
            np.add.at(parts[batch].T, columns, own.T)
        return parts / self.typical_distance

    def tally(
        self,
        ranked: RankedNeighbors,
        weights: np.ndarray,
        uniques: UniqueRows,
        measured: bool = True,
    ) -> RawPrediction:
        raw = RawPrediction.of(ranked, weights, uniques)
        if measured and uniques.n_outputs == 1:  # negative weights would make nonsense of a spread
            raw.spread[:] = RawPrediction.of(ranked, np.abs(weights), uniques).spread
        raw.nearest[:] /= self.typical_distance
        raw.mean_distance[:] /= self.typical_distance
        return raw

    def weights(
        self,
        points: np.ndarray,
        queries: np.ndarray,
        ranked: RankedNeighbors,
        kriging: Kriging,
        signals: Sequence[float],
    ) -> np.ndarray:
        """Rank weights for `tally`, as (signals, queries, k)."""
        weights = np.empty((len(signals), len(ranked.queries), self.k))
        neighbours = points, queries[ranked.queries], ranked.found, ranked.ranks
        scratch = per_thread(KrigingScratch.of, self.k, kriging.features)
        krige(kriging, *neighbours, np.array(signals, np.float64), scratch, weights)
        return weights

    def kriging(self, mean_weight: float, duplicate_share: float = 0.0) -> Kriging:
        gain = DUPLICATE_GAIN * duplicate_share / (1 - duplicate_share)
        own = self.k, self.curves.features, self.smooth, self.typical_distance
        return Kriging(*own, mean_weight, gain)

    def _map(
        self,
        visit: Callable[[RankedNeighbors, np.ndarray], Result],
        index: EmbeddedIndex,
        cells: np.ndarray,
        mean_weight: float,
        duplicate_share: float,
        left_out: np.ndarray | None = None,
    ) -> list[Result]:
        """The results of `visit` on blocks of queries: their neighbours, and the rank weights."""
        points, queries = index.searcher.points, self.curves(cells, index.search_options.n_jobs)
        kriging = self.kriging(mean_weight, duplicate_share)

        def weigh(ranked: RankedNeighbors) -> Result:
            return visit(ranked, self.weights(points, queries, ranked, kriging, [self.signal])[0])

        return self.search(weigh, index, queries, left_out)

    def search(
        self,
        visit: Callable[[RankedNeighbors], Result],
        index: EmbeddedIndex,
        queries: np.ndarray,
        left_out: np.ndarray | None,
    ) -> list[Result]:
        """Visit the k nearest unique rows of these points."""
        searcher, uniques = index.searcher, index.uniques
        if left_out is not None:
            return map_left_out(visit, searcher, uniques, queries, self.k, left_out, pooled=False)
        step = BATCH_CELLS // self.k
        return [
            result
            for first in range(0, len(queries), step)
            for result in self._visit_nearest(visit, index, queries[first : first + step], first)
        ]

    def _visit_nearest(
        self,
        visit: Callable[[RankedNeighbors], Result],
        index: EmbeddedIndex,
        queries: np.ndarray,
        first: int,
    ) -> list[Result]:
        """With no row left out and no tie pooled, one search of k is enough."""
        uniques, size, results = index.uniques, BLOCK_CELLS // self.k, {}
        distances, found = index.searcher.query(queries, min(self.k, len(uniques)))

        def work(start: int, stop: int) -> None:
            for at in range(start, stop, size):
                own = found[at : at + size], distances[at : at + size]
                positions = np.arange(first + at, first + at + len(own[0]))
                ranks = np.empty((len(positions), self.k + 1), RANK)
                no_groups = NO_GROUPS[: len(positions)]
                rank_uniques(uniques.spans, uniques.totals, *own, ranks)
                ranked = RankedNeighbors(positions, ranks, uniques.totals, *own, no_groups, uniques)
                results[at] = visit(ranked)

        n_jobs = index.search_options.n_jobs
        run_chunks(work, len(queries), NEIGHBOUR_NANOSECONDS * self.k, n_jobs, grain=size)
        return [results[at] for at in sorted(results)]


def mean_rank_distance(ranked: RankedNeighbors) -> np.ndarray:
    ranks = ranked.ranks[:, :-1]
    return np.mean(ranks["distance"], axis=1, where=ranks["rows"] > 0)
