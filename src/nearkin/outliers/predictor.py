"""Scores rows by the mean distance to their neighbours, their remoteness and their rare cells."""

from dataclasses import dataclass, field

import numpy as np

from nearkin.classic.predictor import ClassicPredictor
from nearkin.neighbors.column_distances import batches, distance_parts, shares_of
from nearkin.neighbors.index import EmbeddedIndex
from nearkin.neighbors.model import Model
from nearkin.neighbors.vote import Vote
from nearkin.outliers.rarity import Rarity
from nearkin.outliers.scaling import PiecewiseLinear, QuantileScaling
from nearkin.utils.validation import Float64Array, finite, require, within


@dataclass(frozen=True)
class Remoteness:
    """A row's mean Manhattan distance to all rows, with more for a rare level.

    It finds outliers that are each other's neighbours.
    """

    curves: list[PiecewiseLinear]  # for each coordinate of the points
    usual: float = 0.0  # only what exceeds this counts
    weight: float = 1.0

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.excess(self.parts(points).sum(axis=1))

    def excess(self, totals: np.ndarray) -> np.ndarray:
        """What rows add to their scores, given the sums of their `parts`."""
        return self.weight * np.maximum(totals - self.usual, 0)

    def parts(self, points: np.ndarray) -> np.ndarray:
        """In C order, in which NumPy sums a row alike whether or not it is alone."""
        pairs = zip(self.curves, np.ascontiguousarray(points.T), strict=True)
        return np.column_stack([curve(line) for curve, line in pairs])


@dataclass(frozen=True)
class OutlierPredictor(ClassicPredictor):
    """Scores are distances, so higher is odder. Only rows of weight 1 are neighbours."""

    remoteness: Remoteness | None = field(kw_only=True)
    rarity: Rarity | None = field(kw_only=True)
    training_scores: Float64Array = field(kw_only=True)
    threshold: float = field(kw_only=True)  # a row that scores more is an outlier

    def check(self, model: Model) -> None:
        super().check(model)
        require(self.training_scores.shape == (len(model.training.cells),), "outlier scores")
        require(finite(self.training_scores, self.threshold), "outlier scores")
        require(self.vote.k < len(model.training.voters), "number of neighbours")
        if remoteness := self.remoteness:
            require(isinstance(self.scaling, QuantileScaling), "scaling")
            require(len(remoteness.curves) == len(self.scaling.sources), "remoteness")
            require(finite(remoteness(self.scaling(model.training.extremes()))), "remoteness")
        require(not self.rarity or within(self.rarity.sources, model.schema.width), "rarity")

    def scores(self, index: EmbeddedIndex, cells: np.ndarray | None) -> np.ndarray:
        """Without cells, those of the training rows."""
        if cells is None:
            return self.training_scores
        scores = mean_distances(index, cells, self.vote)
        if self.remoteness and self.rarity:
            for batch in batches(len(cells), cells.shape[1]):
                scores[batch] += self.remoteness(self.scaling(cells[batch]))
                scores[batch] += self.rarity(cells[batch]).sum(axis=1)
        return scores

    def column_distances(self, indexes: list[EmbeddedIndex], cells: np.ndarray) -> np.ndarray:
        distances, rows = other_rows(indexes[0], cells, self.vote.k)
        weighted = distances * _rank_weights(self.vote) * self.vote.k
        parts = distance_parts(indexes[0], cells, weighted, rows)
        if self.remoteness:
            remote = self.remoteness.parts(self.scaling(cells))
            further = shares_of(remote).T * self.remoteness.excess(remote.sum(axis=1))
            np.add.at(parts.T, self.scaling.sources, further)
        return parts + self.rarity(cells) if self.rarity else parts


def other_rows(index: EmbeddedIndex, cells: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k nearest rows, but for one at distance 0: a training row is not its own neighbour."""
    distances, rows = index.nearest_rows(cells, k + 1)
    known = np.flatnonzero(distances[:, 0] == 0)
    distances[known, :-1], rows[known, :-1] = distances[known, 1:], rows[known, 1:]
    return distances[:, :-1], rows[:, :-1]


def mean_distances(index: EmbeddedIndex, cells: np.ndarray, vote: Vote) -> np.ndarray:
    means, weights = np.empty(len(cells)), _rank_weights(vote)
    for batch in batches(len(cells), vote.k):
        means[batch] = (other_rows(index, cells[batch], vote.k)[0] * weights).sum(axis=1)
    return means


def _rank_weights(vote: Vote) -> np.ndarray:
    weights = vote.q ** np.arange(vote.k)
    return weights / weights.sum()
