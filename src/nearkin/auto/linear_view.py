"""Kriging with a slope alone, which is local linear regression (Cleveland, 1979).

It solves for the features and not for the neighbours, so it can afford many of those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearkin.auto.curves import JITTER_SIZE
from nearkin.auto.kriging import MAX_NEIGHBOURS, View
from nearkin.kernels.learn.kriging import Kriging
from nearkin.kernels.learn.local_line import LANES, MAX_TIED, SortedRows, regress_on_line
from nearkin.kernels.search.top_k import SPARE_LANES
from nearkin.neighbors.index import EmbeddedIndex
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.ranking import RankedNeighbors, nearest_uniques, rank_totals
from nearkin.utils.threads import run_chunks

QUERY_NANOSECONDS = 500


class _SortedIndex(EmbeddedIndex):
    @cached_property
    def sorted_rows(self) -> SortedRows:
        """Their values are the shares of two classes, or a regression's target and its square."""
        points, uniques, totals = self.searcher.points, self.uniques, self.uniques.totals
        owners = np.arange(len(uniques)).repeat(
            uniques.spans["last_total"] - uniques.spans["first_total"]
        )
        if uniques.n_outputs == 1:
            values = [totals["value"], totals["square"]]
        else:
            values = [totals["value"] * (totals["output"] == label) for label in (0, 1)]
        weights = np.bincount(owners, totals["weight"])
        means = [np.bincount(owners, sums) / weights for sums in values]
        order = np.argsort(points[:, 0], kind="stable")
        lines = np.zeros((5, len(order) + LANES))
        for line, unsorted in zip(lines, [*points.T, weights, *means], strict=True):
            line[:-LANES] = unsorted[order]
        return SortedRows(1.001 * JITTER_SIZE, *lines)


@dataclass(frozen=True)
class LinearView(View):
    """Its last feature is the jitter that breaks ties. It has no share in any distance."""

    index_type = _SortedIndex

    def predict(
        self,
        index: EmbeddedIndex,
        cells: np.ndarray,
        mean_weight: float,
        duplicate_share: float,
        left_out: np.ndarray | None = None,
        measured: bool = True,
    ) -> RawPrediction:
        """Along a single coordinate it needs no search, and leaves the distances NaN."""
        uniques, n_jobs = index.uniques, index.search_options.n_jobs
        on_a_line = self.curves.features == 2 and self.curves.salt and uniques.n_outputs <= 2
        # A table with fewer neighbours is too small to repay compiling the kernel.
        if not on_a_line or left_out is not None or not self.k == MAX_NEIGHBOURS <= len(uniques):
            return super().predict(index, cells, mean_weight, duplicate_share, left_out, measured)

        assert isinstance(index, _SortedIndex)
        fixed = self.kriging(mean_weight, duplicate_share), self.signal, index.sorted_rows
        queries, means = self.curves(cells, n_jobs), np.empty((len(cells), 4))

        def work(start: int, stop: int) -> None:
            squares, spare = np.empty((2, self.k + 2 * MAX_TIED + SPARE_LANES))
            regress_on_line(*fixed, queries[start:stop], squares, spare, means[start:stop])

        run_chunks(work, len(cells), QUERY_NANOSECONDS, n_jobs)
        raw = RawPrediction.empty(len(cells), uniques.n_outputs)
        raw.outputs[:] = means[:, : uniques.n_outputs]
        raw.nearest[:] = raw.mean_distance[:] = np.nan
        raw.spread[:] = 0
        if measured and uniques.n_outputs == 1:
            raw.spread[:] = np.maximum(means[:, 3] - (means[:, 2] - uniques.centre) ** 2, 0) ** 0.5
        if len(tied := np.isnan(means[:, 0]).nonzero()[0]):
            searched = super().predict(index, cells[tied], mean_weight, duplicate_share)
            raw.outputs[tied], raw.spread[tied] = searched.outputs, searched.spread
        return raw

    def weights(
        self,
        points: np.ndarray,
        queries: np.ndarray,
        ranked: RankedNeighbors,
        kriging: Kriging,
        signals: Sequence[float],
    ) -> np.ndarray:
        ranks = ranked.ranks[:, :-1]
        precisions = rank_totals(ranked) / kriging.mean_weight
        if kriging.duplicate_gain:
            precisions *= 1 + kriging.duplicate_gain * (ranks["distance"] == 0)
        offsets = points.take(nearest_uniques(ranked), axis=0) - queries[ranked.queries, None]
        offsets = offsets.mT[:, :-1].astype(np.float64, order="C")  # (queries, features, k)
        shares = precisions / precisions.sum(axis=1, keepdims=True)
        centres = offsets @ shares[:, :, None]
        offsets -= centres
        weighted = precisions[:, None] * offsets
        ridges = np.eye(offsets.shape[1]) / np.reshape(signals, (-1, 1, 1, 1))
        slopes = np.linalg.solve(weighted @ offsets.mT + ridges, centres)
        weights = shares - (slopes.mT @ weighted)[:, :, 0]
        return weights / np.where(ranks["rows"] > 0, ranks["weight"], np.inf)
