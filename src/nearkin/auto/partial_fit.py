"""Adds rows to an Auto model, or removes them, and keeps what it learned.

The result depends on the fit and on which rows the model has, and not on the steps that led there.
"""

import zlib
from dataclasses import replace

import numpy as np

from nearkin.auto.blend import Blend
from nearkin.auto.calendar import without_strays
from nearkin.auto.calibration_fit import MIN_PRIOR
from nearkin.auto.curves import Curves
from nearkin.auto.levels import FittedCodes
from nearkin.auto.predictor import KrigingEnsemble
from nearkin.neighbors.conformal import ConformalScores
from nearkin.neighbors.index import EmbeddedIndex
from nearkin.neighbors.model import Model
from nearkin.neighbors.training import Training
from nearkin.neighbors.updates import Addition, Removal, Update
from nearkin.table.category import UNSEEN, CategoryColumn, level_text
from nearkin.utils.errors import warn

MAX_ADDED_SHARE = 0.8  # of the rows; beyond it, the user is told to fit again

AutoModel = Model[KrigingEnsemble]


def append_rows(model: AutoModel, addition: Addition) -> AutoModel:
    ensemble, schema, cells = model.predictor, addition.schema, addition.batch.cells
    for column, at in zip(schema.columns, schema.own.tolist(), strict=True):
        known = model.schema.level_counts[at]
        if isinstance(column, CategoryColumn) and (new := column.levels[known:]):
            codes = np.r_[_codes(model, at), list(map(_later_code, new))]
            ensemble = _with_codes(ensemble, at, codes)
    if trees := ensemble.trees:
        # No fold saw these rows, so they get a query's coordinates.
        new_rows = trees(ensemble.as_fitted(cells), model.search_options.n_jobs)
        trees = replace(trees, out_of_fold=np.concatenate([trees.out_of_fold, new_rows]))
    added, rows = ensemble.added_rows + len(cells), len(addition.training.cells)
    if ensemble.added_rows / len(model.ids) <= MAX_ADDED_SHARE < added / rows:
        warn(
            f"{added:,} of the model's {rows:,} rows came after it learned its metrics. "
            "A new fit is likely to predict better."
        )
    ensemble = replace(ensemble, trees=trees, added_rows=added)
    sources = np.r_[: len(model.ids), [-1] * len(cells)]
    return _updated_model(model, addition, ensemble, sources)


def remove_rows(model: AutoModel, removal: Removal) -> AutoModel:
    ensemble, kept = model.predictor, removal.kept
    for at, levels in removal.kept_levels.items():
        codes = _codes(model, at)
        ensemble = _with_codes(_forgetting(ensemble, at, codes[~levels]), at, codes[levels])
    trees, copies = ensemble.trees, ensemble.copies
    if copies:
        copies, weights = copies.only(kept, model.training.weights)
        removal = replace(removal, training=replace(removal.training, weights=weights))
    ensemble = replace(
        ensemble,
        trees=trees and replace(trees, out_of_fold=trees.out_of_fold[kept]),
        copies=copies,
        isolation=ensemble.isolation if removal.training.classes > 1 else None,
        added_rows=int(np.count_nonzero(kept[len(kept) - ensemble.added_rows :])),
    )
    return _updated_model(model, removal, ensemble, np.flatnonzero(kept))


def _updated_model(
    model: AutoModel, update: Update, ensemble: KrigingEnsemble, sources: np.ndarray
) -> AutoModel:
    """Bring up to date what describes the rows themselves: classes, extremes and indexes.

    `sources` has each row's old position, or -1.
    """
    training, forecast, conformal = update.training, ensemble.forecast, model.conformal
    if forecast:
        moments = training.cells[training.voters, forecast.time]
        known = np.sort(moments[~np.isnan(moments)])
        forecast = replace(
            forecast,
            latest=float(without_strays(known)[-1]) if len(known) else forecast.latest,
            blend=_updated_blend(forecast.blend, model, update),
        )
    if conformal and not training.classes:
        conformal = _with_sign(conformal, bool(training.target_range()[0] >= 0))
    blend = _updated_blend(ensemble.blend, model, update)
    first = len(training.cells) - ensemble.added_rows
    added = ensemble.as_fitted(training.cells[first:][training.weights[first:] > 0])
    added_range = (
        np.array([np.fmin.reduce(added), np.fmax.reduce(added)], float) if len(added) else None
    )
    ensemble = replace(ensemble, blend=blend, forecast=forecast, added_range=added_range)
    if indexes := model.built_indexes:
        old_uniques = np.r_[indexes[0].uniques.numbers(len(model.ids)), -1][sources]
        indexes = _updated_indexes(ensemble, training, indexes, old_uniques)
    return update.applied_to(model, predictor=ensemble, conformal=conformal, prebuilt=indexes)


def _updated_indexes(
    ensemble: KrigingEnsemble, training: Training, old: list[EmbeddedIndex], old_uniques: np.ndarray
) -> list[EmbeddedIndex]:
    """A row keeps its points. `old_uniques` has each row's old unique row, or -1 if it is new."""
    training, uniques = ensemble.as_searched(training)
    sources, options = old_uniques[uniques.examples], old[0].search_options
    new = np.flatnonzero(sources < 0)
    cells, indexes = training.cells[uniques.examples[new]], []
    for view, index in zip(ensemble.searched_views, old, strict=False):  # isolation may have gone
        points = index.searcher.points.take(sources, axis=0)
        points[new] = view.curves(cells, options.n_jobs)
        indexes.append(view.index(training, uniques, options, points))
    return indexes


def _updated_blend(blend: Blend, model: AutoModel, update: Update) -> Blend:
    calibration, old, new = blend.calibration, model.decision, update.decision
    if not (old and new):
        calibration = replace(calibration, bounds=update.training.target_range())
    elif len(old.classes) != len(new.classes):
        known = dict(zip(old.classes.tolist(), calibration.prior, strict=True))
        prior = np.array([known.get(label, MIN_PRIOR) for label in new.classes.tolist()])
        calibration = replace(calibration, prior=prior / prior.sum())
    return replace(blend, calibration=calibration)


def _with_sign(scores: ConformalScores, never_negative: bool) -> ConformalScores:
    later = scores.later and _with_sign(scores.later, never_negative)
    return replace(scores, never_negative=never_negative, later=later)


def _codes(model: AutoModel, cell: int) -> np.ndarray:
    changed = (column.codes for column in model.predictor.levels if column.cell == cell)
    return next(changed, np.arange(model.schema.level_counts[cell], dtype=np.float64))


def _with_codes(ensemble: KrigingEnsemble, cell: int, codes: np.ndarray) -> KrigingEnsemble:
    others = [column for column in ensemble.levels if column.cell != cell]
    return replace(ensemble, levels=[*others, FittedCodes(cell, codes)])


def _later_code(level: str | int | float) -> float:
    """The code of a level added after the fit: from its text, and not from when it arrived."""
    return UNSEEN - (1 + zlib.crc32(level_text(level).encode(errors="replace"))) * 2.0**-52


def _forgetting(ensemble: KrigingEnsemble, cell: int, codes: np.ndarray) -> KrigingEnsemble:
    """Without what was learned of these levels, as a level's effect tells of its rows' targets."""
    lines = (codes[codes >= 0] - UNSEEN).astype(np.int64)

    def blanked(curves: Curves) -> Curves:
        return curves.with_first_line_at(cell, lines)

    views = [replace(view, curves=blanked(view.curves)) for view in ensemble.views]
    if trees := ensemble.trees:
        folds = [replace(fold, binning=blanked(fold.binning)) for fold in trees.folds]
        trees = replace(trees, folds=folds)
    return replace(ensemble, views=views, trees=trees)
