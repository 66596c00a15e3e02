"""Tunes and calibrates forecasts by a backtest: fit on the earlier rows, and predict the latest.

Leave-one-out rewards copying the rows just before and after, which a forecast cannot do.
"""

from dataclasses import dataclass, replace

import numpy as np

from nearkin.auto.blend import Forecast
from nearkin.auto.calendar import without_strays
from nearkin.auto.calibration import Calibration
from nearkin.auto.candidates import ANCHOR, TIMELESS, Candidates, fit_candidates
from nearkin.auto.stacking import SharePrior, fit_blend
from nearkin.auto.views import FittedView
from nearkin.metric_learning.sample import QUERY_ROWS, LooSample
from nearkin.neighbors.conformal import ConformalScores
from nearkin.neighbors.index import SearchOptions
from nearkin.neighbors.training import Training

# One period says little about the next, and trees carry over into it best.
SHARE_PRIOR = SharePrior(power=3, tree_factors=(4, 4), anchor=TIMELESS)
LATER_SHARE = 0.2
MAX_EARLIER_ROWS, EARLIER_QUERIES = 50_000, 700
TREE_FOLDS = 2  # a forecast errs mostly as the world changes, and not for want of rows
BLOCKS = 10  # of time, among which errors count as independent
CALIBRATION_ROWS = 50  # with so many independent errors, the backtest's calibration counts half
MIN_SHARED_GROUPS = 4  # fewer leave too little on each side


@dataclass(frozen=True)
class Backtest:
    earlier: Training
    later: LooSample  # its queries are later rows, in order of time
    time_cell: int
    trending: np.ndarray
    latest: float  # a query after this moment is a forecast

    @classmethod
    def of(cls, whole: LooSample, time: int, seasonal: np.ndarray) -> "Backtest | None":
        """None if there are too few moments to split. `seasonal` cells count as trending."""
        training, moments = whole.training, whole.training.cells[:, time]
        known = np.sort(moments[(training.weights > 0) & ~np.isnan(moments)])
        if not len(known) or known[0] == known[-1]:
            return None
        start = max(known[int((1 - LATER_SHARE) * len(known))], known[known > known[0]][0])
        before, after = _apart_by_group(training, moments < start, moments >= start)
        earlier = training.take(np.flatnonzero(before))
        if not earlier.can_leave_out:
            return None
        kept, shares = earlier.sample(MAX_EARLIER_ROWS, whole.seed)
        earlier = replace(earlier.take(kept), weights=shares * len(kept))
        latest = replace(training, weights=training.weights * after)
        rows, importance = latest.sample(QUERY_ROWS, whole.seed)
        order = np.argsort(moments[rows], kind="stable")
        later = replace(whole, rows=rows[order], importance=importance[order] * len(rows))
        trending = np.union1d(_trending(earlier.cells, later.query_cells, time), [time, *seasonal])
        return cls(earlier, later, time, trending, float(without_strays(known)[-1]))

    def timeless(self, anchor: FittedView) -> FittedView:
        """The anchor view, in which the trending cells count for nothing."""
        view = replace(anchor.view, curves=anchor.view.curves.without(self.trending))
        return replace(anchor, view=view, index=None)

    def run(
        self, training: Training, level_counts: np.ndarray, full: Candidates, usual: Calibration
    ) -> tuple[Forecast, ConformalScores]:
        """The blend and the conformal scores for later queries. `full` was fitted on all rows."""
        later = self.later
        samples = LooSample.of(self.earlier, later.seed, later.n_jobs, EARLIER_QUERIES)
        early = fit_candidates(level_counts, *samples, timed=True, tree_folds=TREE_FOLDS)
        fits = {at: fit for at, fit in early.fits.items() if at in full.fits}
        fits[TIMELESS] = self.timeless(fits[ANCHOR])
        raws = replace(early, fits=fits).predict(later.query_cells)

        best = min((raw.outputs for raw in raws.values()), key=later.error)
        independent = _independent_rows(later.residuals(best))
        blend, raw = fit_blend(
            later, raws, SHARE_PRIOR, full.may_be_chance, independent / len(best)
        )
        calibration = usual.toward(
            blend.calibration, independent / (independent + CALIBRATION_ROWS)
        )
        # Novelty must be measured under the very metric that queries will meet.
        view, earlier = self.timeless(full.fits[ANCHOR]).view, early.sample
        index = view.index(earlier.training, earlier.uniques, SearchOptions(n_jobs=later.n_jobs))
        view = replace(view, k=min(view.k, len(earlier.uniques)))
        distances = view.predict(index, later.query_cells, earlier.mean_weight, 0.0).mean_distance
        raw = raw._replace(
            outputs=calibration(blend.calibration.clipped(raw.outputs)), mean_distance=distances
        )
        scores = ConformalScores.of(raw, training, later.rows, later.importance)
        # The size of errors is known only to about this much, and drift seldom makes them smaller.
        margin = 1 / np.sqrt(2 * independent)
        blend = replace(blend, calibration=calibration)
        forecast = Forecast(self.time_cell, self.latest, self.trending, blend)
        return forecast, replace(scores, factors=np.array([1 + margin]))


def _apart_by_group(
    training: Training, before: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The voters of each period, where a group that is in both stays in only one."""
    groups, voting = training.groups, training.weights > 0
    before, after = before & voting, after & voting
    shared = np.intersect1d(groups[before], groups[after])
    if len(shared) < MIN_SHARED_GROUPS:
        return before, after
    return before & ~np.isin(groups, shared[::2]), after & ~np.isin(groups, shared[1::2])


def _trending(earlier: np.ndarray, later: np.ndarray, time: int) -> np.ndarray:
    """The cells, such as a year or a running total, that the later rows have moved on in."""
    order = np.argsort(earlier[:, time], kind="stable")
    first = earlier[order[: max(1, len(order) // 4)]]
    found = np.zeros(earlier.shape[1], bool)
    for sign in 1, -1:
        low, middle = _quantiles(sign * later, [0.1, 0.5])
        (high,), (start,) = _quantiles(sign * earlier, [0.9]), _quantiles(sign * first, [0.5])
        found |= (low >= high) & (middle > start)
    return np.flatnonzero(found)


def _quantiles(cells: np.ndarray, shares: list[float]) -> np.ndarray:
    """Of each column's known cells; NaN if it has none."""
    positions = np.outer(shares, np.maximum(np.sum(~np.isnan(cells), axis=0) - 1, 0))
    return np.take_along_axis(np.sort(cells, axis=0), positions.round().astype(np.int64), axis=0)


def _independent_rows(residuals: np.ndarray) -> float:
    """How many independent errors would have so steady a mean, by the method of batch means."""
    blocks = np.array_split(residuals, min(BLOCKS, len(residuals)))
    between = np.mean([np.sum(block.mean(axis=0) ** 2) for block in blocks]) + 1e-30
    count = len(blocks) * np.mean(np.sum(residuals**2, axis=1)) / between
    return float(np.clip(count, len(blocks), len(residuals)))  # errors that are all 0 count none
