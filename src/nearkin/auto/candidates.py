"""Fits the views that could earn a share of the prediction."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nearkin.auto.additive import fit_additive
from nearkin.auto.basis import ColumnBasis, column_bases
from nearkin.auto.boosting import TreeFit, fit_trees
from nearkin.auto.calibrate import uncalibrated
from nearkin.auto.curves import Knots
from nearkin.auto.features import TREE_SPEC, VIEW_SPECS, Axes, ViewFeatures
from nearkin.auto.trees import CrossFittedTrees
from nearkin.auto.views import FittedView, fit_linear_view, fit_view
from nearkin.metric_learning.sample import POOL_ROWS, LooSample
from nearkin.metric_learning.significance import beats_chance, held_out_outputs, may_be_chance
from nearkin.neighbors.index import SearchOptions
from nearkin.neighbors.prediction import RawPrediction
from nearkin.utils.threads import run_chunks

# Views are numbered: those of VIEW_SPECS, then those that use the trees' coordinates.
ANCHOR, TREES_ALONE, TREES_AND_COLUMNS = 0, len(VIEW_SPECS), len(VIEW_SPECS) + 1
FIRST_VIEWS = 2  # these show what the trees have to match
VIEW_NANOSECONDS = 1e7
TREE_FOLDS = 4
LOG_SHIFT = 0.1  # of the mean; keeps targets near zero from looking far apart
# Relative to the first views' error: trees above the first are of no use. Trees below the second
# leave nothing for the other plain views to add, unless the table is small.
USELESS_TREES, GOOD_TREES = 1.3, 1.1
SMALL_ROWS = 6000


@dataclass(frozen=True)
class Candidates:
    fits: dict[int, FittedView]
    sample: LooSample  # of the whole table, with the cells that the views see
    trees: CrossFittedTrees | None = None
    uncertain: bool = False  # whether leave-one-out could have made its gain from noise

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
    """Each view's `raw` predictions are honest ones.

    A `timed` table keeps trees that lose at leave-one-out, as they may yet win at forecasting.
    """
    fitter = _ViewFitter(level_counts, sample, whole)
    fits = fitter.plain(range(FIRST_VIEWS))
    uncertain = fitter.may_be_chance(fits)
    error = min(fit.error for fit in fits.values())
    columns = [basis.column for basis in fitter.bases]
    max_error = 1.0 if timed or uncertain else min(USELESS_TREES * error, 1.0)
    trees = fit_trees(whole, level_counts, columns, tree_folds, max_error)
    if len(whole.uniques) <= SMALL_ROWS or not trees or trees.error > GOOD_TREES * error:
        fits |= fitter.plain(range(FIRST_VIEWS, len(VIEW_SPECS)))
        uncertain = fitter.may_be_chance(fits)
    if uncertain:
        fits = _held_out(level_counts, sample, fits)
    if trees and (with_trees := fitter.with_trees(trees, alone=uncertain)):
        return Candidates(fits | with_trees.fits, with_trees.sample, trees.trees, uncertain)
    return Candidates(fits, fitter.whole, None, uncertain)


class _ViewFitter:
    """Holds what the views of one table share."""

    def __init__(self, level_counts: np.ndarray, sample: LooSample, whole: LooSample) -> None:
        self.whole = whole.thinned()
        if whole.is_skewed:  # or the few dearest rows would be all that the metrics learn from
            log = partial(_shifted_log, shift=LOG_SHIFT * whole.prior[0])
            sample, whole = sample.with_targets(log), whole.with_targets(log)
        self.sample = sample
        self.bases: list[ColumnBasis]
        self.knots: Knots
        self.knots, self.bases = column_bases(level_counts, sample.training)
        self.additive = fit_additive(sample, whole, self.knots, self.bases)

    def plain(self, numbers: range | list[int]) -> dict[int, FittedView]:
        axes = Axes.of_additive(self.knots, self.bases, self.additive)
        fits = {}

        def work(start: int, stop: int) -> None:
            for at in numbers[start:stop]:
                features = ViewFeatures.of(
                    VIEW_SPECS[at], self.knots, self.bases, self.additive, axes
                )
                fits[at] = fit_view(self.sample, self.whole, features, salt=at + 1)

        if len(self.whole.uniques) <= POOL_ROWS:
            run_chunks(work, len(numbers), VIEW_NANOSECONDS, self.sample.n_jobs)
        else:  # one view in memory at a time, its searches on all threads
            work(0, len(numbers))
        return {at: fits[at] for at in numbers}

    def with_trees(self, trees: TreeFit, alone: bool) -> Candidates | None:
        """The views that use the trees, unless the trees do no better than chance."""
        coordinates = trees.trees.out_of_fold
        whole = self.whole.with_cells(coordinates)
        knots, axes = Axes.of_trees(self.knots, trees, self.sample)
        fits = {TREES_ALONE: fit_linear_view(whole, knots, axes, salt=TREES_ALONE + 1)}
        if not beats_chance(whole, fits[TREES_ALONE].raw.outputs):
            return None
        if not alone:
            features = ViewFeatures.of(TREE_SPEC, knots, self.bases, self.additive, axes)
            sample = self.sample.with_cells(coordinates)
            fits[TREES_AND_COLUMNS] = fit_view(sample, whole, features, TREES_AND_COLUMNS + 1)
        return Candidates(fits, whole)

    def may_be_chance(self, fits: dict[int, FittedView]) -> bool:
        features = max(len(self.knots), *(fit.view.curves.features for fit in fits.values()))
        outputs = np.mean([fit.raw.outputs for fit in fits.values()], axis=0)
        return may_be_chance(self.whole, uncalibrated(self.whole).clipped(outputs), features)


def _shifted_log(targets: np.ndarray, shift: float) -> np.ndarray:
    return np.log1p(np.maximum(targets, 0) / shift)  # a row of no weight may be negative


def _held_out(
    level_counts: np.ndarray, sample: LooSample, fits: dict[int, FittedView]
) -> dict[int, FittedView]:
    """The same views, with outputs from fits that never saw the queries."""

    def fit_predict(rest: LooSample, cells: np.ndarray) -> np.ndarray:
        others = Candidates(_ViewFitter(level_counts, rest, rest).plain(list(fits)), rest)
        return np.array([raw.outputs for raw in others.predict(cells).values()])

    every = held_out_outputs(sample, fit_predict, len(fits))
    return {
        at: replace(fit, raw=fit.raw._replace(outputs=outputs[: len(fit.raw.outputs)]))
        for (at, fit), outputs in zip(fits.items(), every, strict=True)
    }
