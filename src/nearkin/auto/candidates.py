"""Fits the views that could earn a share of the prediction."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.auto.additive import fit_additive
from nearkin.auto.basis import column_bases
from nearkin.auto.boosting import TreeFit, fit_trees
from nearkin.auto.calibration_fit import uncalibrated
from nearkin.auto.curves import Knots
from nearkin.auto.features import TREE_SPEC, VIEW_SPECS, Axes, ViewFeatures
from nearkin.auto.trees import CrossFittedTrees
from nearkin.auto.views import FittedView, fit_linear_view, fit_view
from nearkin.metric_learning.sample import POOL_ROWS, LooSample
from nearkin.metric_learning.significance import beats_chance, held_out_outputs, may_be_chance
from nearkin.neighbors.index import SearchOptions
from nearkin.neighbors.prediction import RawPrediction
from nearkin.utils.threads import run_chunks

# Views are numbered: those of VIEW_SPECS, then the two that use the trees' coordinates, then one
# that only forecasts use. The anchor is always kept, and measures distances.
ANCHOR, RANK_EUCLIDEAN, ADDITIVE_TERMS, RANK_MANHATTAN = range(len(VIEW_SPECS))
VIEW_COUNT = len(VIEW_SPECS) + 3
TREES_ALONE, TREES_AND_COLUMNS, TIMELESS = range(len(VIEW_SPECS), VIEW_COUNT)
FIRST_VIEWS = [ANCHOR, RANK_EUCLIDEAN]  # these show what the trees have to match
VIEW_NANOSECONDS = 1e7
TREE_FOLDS = 4
LOG_SHIFT = 0.1  # of the mean; keeps targets near zero from looking far apart
# Relative to the first views' error: trees above the first are of no use. Trees below the second
# leave nothing for another plain view to add, unless the table is small.
USELESS_TREES, GOOD_TREES = 1.3, 1.1
CLASS_ERROR_NOISE = 0.03  # a few mistaken rows change a good classifier's error by this much
SMALL_ROWS, WIDE_COLUMNS = 6000, 100
# Unless the table is small, the trees already say what further neighbours would.
K, K_WITH_TREES = 48, 32
MAX_SEARCHED_CELLS = 4_000_000


@dataclass(frozen=True)
class Candidates:
    fits: dict[int, FittedView]
    sample: LooSample  # of the whole table, with the cells that the views see
    trees: CrossFittedTrees | None = None
    may_be_chance: bool = False  # whether leave-one-out could have made its gain from noise

    def predict(self, cells: np.ndarray) -> dict[int, RawPrediction]:
        sample, options = self.sample, SearchOptions(n_jobs=self.sample.n_jobs)
        if self.trees:
            cells = np.hstack([cells, self.trees(cells, sample.n_jobs)])
        raws = {}
        for at, fit in self.fits.items():
            index = fit.index or fit.view.index(sample.training, sample.uniques, options)
            raws[at] = fit.view.predict(index, cells, sample.mean_weight, 0.0)
        return raws


def fit_candidates(
    level_counts: np.ndarray,
    sample: LooSample,
    whole: LooSample,
    timed: bool,
    tree_folds: int = TREE_FOLDS,
) -> Candidates:
    """Fit the views, each with held-out predictions in its `raw`.

    A `timed` table keeps trees that lose at leave-one-out, as they may yet win at forecasting.
    """
    fitter = _ViewFitter(level_counts, sample, whole)
    fits = fitter.fit(FIRST_VIEWS)
    uncertain = fitter.may_be_chance(fits)
    error = min(fit.error for fit in fits.values())
    columns = [basis.column for basis in fitter.bases]
    useless = USELESS_TREES * error + (CLASS_ERROR_NOISE if whole.training.classes else 0)
    max_error = 1.0 if timed or uncertain else min(useless, 1.0)
    trees = fit_trees(whole, level_counts, columns, tree_folds, max_error)
    if not trees:
        wanted = [ADDITIVE_TERMS, RANK_MANHATTAN]
    else:
        fitter.add_trees(trees)
        wanted = []
        # Among very many columns, a search is slow, and adds little to trees that are ahead.
        if len(columns) <= WIDE_COLUMNS or trees.error > error:
            wanted += [] if uncertain else [TREES_AND_COLUMNS]
            if len(whole.uniques) <= SMALL_ROWS or trees.error > GOOD_TREES * error:
                wanted.append(ADDITIVE_TERMS)
        wanted.append(TREES_ALONE)
    fits |= fitter.fit(wanted)

    plain = {at: fit for at, fit in fits.items() if at < TREES_ALONE}
    if uncertain:
        plain = _held_out(level_counts, sample, plain)
    if trees and beats_chance(fitter.whole, fits[TREES_ALONE].raw.outputs):
        return Candidates(fits | plain, fitter.tree_inputs.whole, trees.trees, uncertain)
    return Candidates(plain, fitter.whole, None, uncertain)


class _Inputs(NamedTuple):
    sample: LooSample
    whole: LooSample
    knots: Knots
    axes: Axes


class _ViewFitter:
    """Holds what the views of one table share."""

    tree_inputs: _Inputs

    def __init__(self, level_counts: np.ndarray, sample: LooSample, whole: LooSample) -> None:
        self.whole = whole.thinned()
        if whole.is_skewed:  # or the few dearest rows would be all that the metrics learn from
            log = partial(_shifted_log, shift=LOG_SHIFT * whole.prior[0])
            sample, whole = sample.with_targets(log), whole.with_targets(log)
        knots, self.bases = column_bases(level_counts, sample.training)
        self.additive = fit_additive(sample, whole, knots, self.bases)
        axes = Axes.of_additive(knots, self.bases, self.additive)
        # The best weights depend on how near neighbours are, so search all rows if that is cheap.
        if len(whole.uniques) * len(knots) <= MAX_SEARCHED_CELLS:
            sample = whole
        self.inputs = _Inputs(sample, self.whole, knots, axes)

    def add_trees(self, trees: TreeFit) -> None:
        sample, whole, knots, _ = self.inputs
        knots, axes = Axes.of_trees(knots, trees, sample)
        cells = trees.trees.out_of_fold
        self.tree_inputs = _Inputs(sample.with_cells(cells), whole.with_cells(cells), knots, axes)

    def fit(self, views: list[int]) -> dict[int, FittedView]:
        fits = {}

        def work(start: int, stop: int) -> None:
            for at in views[start:stop]:
                fits[at] = self._fit_one(at)

        if len(self.whole.uniques) <= POOL_ROWS:
            run_chunks(work, len(views), VIEW_NANOSECONDS, self.whole.n_jobs)
        else:  # one view in memory at a time, its searches on all threads
            work(0, len(views))
        return dict(sorted(fits.items()))

    def may_be_chance(self, fits: dict[int, FittedView]) -> bool:
        features = max(len(self.inputs.knots), *(fit.view.curves.features for fit in fits.values()))
        outputs = np.mean([fit.raw.outputs for fit in fits.values()], axis=0)
        return may_be_chance(self.whole, uncalibrated(self.whole).clipped(outputs), features)

    def _fit_one(self, view: int) -> FittedView:
        sample, whole, knots, axes = self.inputs if view < TREES_ALONE else self.tree_inputs
        if view == TREES_ALONE:
            return fit_linear_view(whole, knots, axes, salt=view + 1)
        spec = VIEW_SPECS[view] if view < TREES_ALONE else TREE_SPEC
        features = ViewFeatures.of(spec, knots, self.bases, self.additive, axes)
        k = K_WITH_TREES if view == TREES_AND_COLUMNS and len(whole.uniques) > SMALL_ROWS else K
        return fit_view(sample, whole, features, k, salt=view + 1)


def _shifted_log(targets: np.ndarray, shift: float) -> np.ndarray:
    return np.log1p(np.maximum(targets, 0) / shift)  # a row of no weight may be negative


def _held_out(
    level_counts: np.ndarray, sample: LooSample, fits: dict[int, FittedView]
) -> dict[int, FittedView]:
    """The same views, with outputs from fits that never saw the queries."""

    def fit_predict(rest: LooSample, cells: np.ndarray) -> np.ndarray:
        others = Candidates(_ViewFitter(level_counts, rest, rest).fit(list(fits)), rest)
        return np.array([raw.outputs for raw in others.predict(cells).values()])

    every = held_out_outputs(sample, fit_predict, len(fits))
    return {
        at: replace(fit, raw=fit.raw._replace(outputs=outputs[: len(fit.raw.outputs)]))
        for (at, fit), outputs in zip(fits.items(), every, strict=True)
    }
