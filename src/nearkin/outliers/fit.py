"""Fits an outlier detector: its scale, the rows that it searches, and its threshold."""

from dataclasses import replace

import numpy as np

from nearkin.classic.fit import fit_classic
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.settings import Settings
from nearkin.neighbors.vote import Vote
from nearkin.outliers.predictor import OutlierPredictor, Remoteness, mean_distances
from nearkin.outliers.rarity import Rarity
from nearkin.outliers.scaling import PiecewiseLinear, QuantileScaling, quantiles
from nearkin.search.metrics import METRICS
from nearkin.table.category import UNSEEN
from nearkin.table.scaling import CODE, MISSING_LEVEL, Scaling
from nearkin.utils.validation import check_k

NEIGHBOUR_SHARE, MIN_NEIGHBOURS = 0.075, 5
MAX_SEARCHED_ROWS = 2000  # a share of the rows lies as near in a sample of this size
LAST_WEIGHT = 0.2  # of the farthest neighbour, beside the nearest
REMOTENESS_WEIGHT = 0.6  # beside the mean distance, once both have the same spread
SURPRISAL_WEIGHT = 0.5
SIDE_WEIGHT = 3.0  # times a column's correlation with the rows' oddness
RARITY_WEIGHT = 1.5  # in units of the other parts' span from their median to the 90th percentile
FENCE = 1.5


def fit_outliers(
    problem: Problem,
    settings: Settings,
    k: int | None,
    by_quantiles: bool,
    contamination: float | None,
) -> Model[OutlierPredictor]:
    """Without k, the neighbours are a share of the rows, and remoteness and rarity count too."""
    model = fit_classic(problem, settings)[0]
    training, classic, cells = model.training, model.predictor, model.training.cells
    kind = METRICS[classic.metric]
    # Under the Minkowski metrics, a distance grows with each column's difference.
    if by_quantiles and (kind.power or kind.takes_p) and isinstance(classic.scaling, Scaling):
        classic = replace(classic, scaling=QuantileScaling.of(classic.scaling, model.schema, cells))
    if k is None and classic.metric != "precomputed":
        weights = np.zeros(len(cells))
        weights[training.sample(MAX_SEARCHED_ROWS)[0]] = 1
        training = replace(training, weights=weights)
    vote = Vote(k or _usual_k(len(training.voters)), "geometric")
    vote = vote if k else replace(vote, q=LAST_WEIGHT ** (1 / vote.k))
    others = f"other than a row itself (n_samples = {len(cells)})"
    check_k(vote.k, len(cells) - 1, "n_neighbors", others)

    indexes = classic.indexes(training, model.search_options)
    scores, remoteness, rarity = mean_distances(indexes[0], cells, vote), None, None
    if k is None and isinstance(scaling := classic.scaling, QuantileScaling) and scaling.curves:
        points = scaling(cells)
        remoteness = Remoteness(_remoteness_curves(scaling, points, scores))
        remote = remoteness(points)
        usual, weight = float(np.median(remote)), _weight_beside(scores, remote)
        remoteness = replace(remoteness, usual=usual, weight=weight)
        scores += remoteness.excess(remote)
        unit = RARITY_WEIGHT * np.ptp(np.quantile(scores, [0.5, 0.9]))
        rarity = Rarity.fit(model.schema, cells, unit * model.predictor.scaling.weights)
        scores += rarity(cells).sum(axis=1)
    predictor = OutlierPredictor(
        classic.scaling,
        classic.metric,
        classic.p,
        vote,
        remoteness=remoteness,
        rarity=rarity,
        training_scores=scores,
        threshold=_threshold(scores, contamination),
    )
    return Model(model.schema, training, predictor, None, model.search_options, prebuilt=indexes)


def _usual_k(rows: int) -> int:
    return min(max(int(NEIGHBOUR_SHARE * rows), MIN_NEIGHBOURS), (rows + 1) // 2)


def _remoteness_curves(
    scaling: Scaling, points: np.ndarray, distances: np.ndarray
) -> list[PiecewiseLinear]:
    ranks = np.sort(distances).searchsorted(distances, "right")
    oddness = _z_scores(np.maximum(ranks, ranks.mean()))
    return [
        _level_curve(values, scaling.weights[cell])
        if form == CODE
        else _distance_curve(values, oddness)
        for values, cell, form in zip(
            points.T, scaling.sources, scaling.form[scaling.used], strict=True
        )
    ]


def _distance_curve(values: np.ndarray, oddness: np.ndarray) -> PiecewiseLinear:
    """The mean distance to all values, and more on the side where the odder rows lie."""
    middles = quantiles(np.sort(values))
    knots = np.unique(middles)
    correlation = np.mean(_z_scores(values.clip(knots[0], knots[-1])) * oddness)
    side = np.maximum(SIDE_WEIGHT * correlation * (knots - middles.mean()), 0)
    return PiecewiseLinear(knots, np.abs(knots[:, None] - middles).mean(axis=1) + side, -1.0, 1.0)


def _z_scores(values: np.ndarray) -> np.ndarray:
    shares = (values - values.min()) / (np.ptp(values) or 1)  # keeps the squares finite
    return (shares - shares.mean()) / (shares.std() or 1)


def _level_curve(codes: np.ndarray, mismatch: float) -> PiecewiseLinear:
    """A level that no row has counts as one that one row has, as that row would be left out."""
    levels, counts = np.unique(np.r_[codes, UNSEEN, MISSING_LEVEL], return_counts=True)
    counts -= np.isin(levels, [UNSEEN, MISSING_LEVEL])
    shares = np.maximum(counts, 1) / len(codes)
    surprisal = np.maximum(np.log(shares @ counts / len(codes) / shares), 0)
    heights = mismatch * (1 - shares + SURPRISAL_WEIGHT * surprisal)
    return PiecewiseLinear(levels, heights, 0.0, 0.0)


def _weight_beside(distances: np.ndarray, remote: np.ndarray) -> float:
    ours, theirs = _spread(distances), _spread(remote)
    return REMOTENESS_WEIGHT * (ours / theirs if ours and theirs else 1)


def _spread(scores: np.ndarray) -> float:
    low, high = np.quantile(scores, [0.25, 0.75])
    return float(high - low)


def _threshold(scores: np.ndarray, contamination: float | None) -> float:
    """Unless the share of outliers is given, a fence as in a box plot, from the upper half."""
    if contamination:
        return float(np.quantile(scores, 1 - contamination))
    median, high = np.quantile(scores, [0.5, 0.9], method="lower")
    return float(high + FENCE * (high - median))
