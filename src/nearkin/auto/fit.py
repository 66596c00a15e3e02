"""Fits an Auto model: a few views with learned metrics, and the calibration of their mean."""

from dataclasses import replace
from functools import partial

import numpy as np

from nearkin.auto.additive import fit_additive
from nearkin.auto.basis import column_bases
from nearkin.auto.calibrate import (
    MAX_SHRINK,
    calibrate,
    duplicate_floor,
    duplicate_share,
    uncalibrated,
)
from nearkin.auto.curves import Curves
from nearkin.auto.features import VIEW_SPECS, ViewFeatures
from nearkin.auto.isolation_fit import isolation_views
from nearkin.auto.kriging import View
from nearkin.auto.predictor import KrigingEnsemble, mean_prediction
from nearkin.auto.text import with_text_scores
from nearkin.auto.views import FittedView, fit_view
from nearkin.metric_learning.sample import POOL_ROWS, LooSample
from nearkin.metric_learning.significance import held_out_outputs, may_be_chance
from nearkin.neighbors.conformal import ConformalScores, Distribution
from nearkin.neighbors.copies import Copies
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.problem import Problem
from nearkin.table.schema import Schema
from nearkin.utils.blas import single_threaded_blas
from nearkin.utils.threads import run_chunks

VIEW_NANOSECONDS = 1e7
# Added to a view's error. A few mistaken rows can double a good classifier's error by chance.
CLASS_ERROR_FLOOR, VALUE_ERROR_FLOOR = 0.1, 1e-4


def fit_auto(problem: Problem, seed: int, search_options: SearchOptions) -> Model:
    problem = with_text_scores(problem, seed, search_options.n_jobs)
    schema, training = problem.schema, problem.training
    if not training.can_leave_out:
        return _fit_lone_row(problem, search_options)

    def fit_predict(rest: LooSample, cells: np.ndarray) -> np.ndarray:
        ensemble, _, indexes = _fit_ensemble(schema, rest, rest)
        return ensemble.predict_raw(indexes, cells).outputs

    copies = Copies.of(training)
    distinct = copies.distinct()
    with single_threaded_blas():
        sample, whole = LooSample.of(distinct, seed, search_options.n_jobs)
        ensemble, raw, indexes = _fit_ensemble(schema, sample, whole)
        whole = whole.thinned()
        outputs = uncalibrated(whole).clipped(raw.outputs)
        features = max(schema.width, *(view.curves.features for view in ensemble.views))
        if uncertain := may_be_chance(whole, outputs, features):
            outputs = held_out_outputs(sample, fit_predict)[: len(outputs)]
        calibration = calibrate(whole, outputs, uncertain)
        raw = raw._replace(outputs=calibration(outputs))
        plain_views = isolation_views(schema, sample, whole)
        ensemble = replace(
            ensemble,
            views=ensemble.views + plain_views,
            duplicate_share=duplicate_share(whole, raw.outputs, copies),
        )
    # Learning may have pulled outlying targets in, but predictions use them as they are.
    ensemble = replace(
        ensemble,
        calibration=replace(
            calibration, bounds=None if training.classes else training.target_range()
        ),
    )
    measure = partial(ConformalScores.of, raw, distinct, whole.rows, whole.importance)
    training = replace(training, weights=copies.weights)
    learned_on = whole.training
    same_rows = learned_on.targets is training.targets and learned_on.weights is training.weights
    prebuilt = indexes if same_rows and len(indexes) == len(ensemble.views) else None
    parts = schema, training, ensemble, problem.decision, search_options
    model = Model(*parts, measure(), prebuilt=prebuilt)
    if copies.repeated_uniques and not training.classes:
        conformal = measure(duplicate_floor(model, whole, measure))
        return replace(model, conformal=conformal, prebuilt=model.built_indexes)
    return model


def _fit_ensemble(
    schema: Schema, sample: LooSample, whole: LooSample
) -> tuple[KrigingEnsemble, RawPrediction, list[EmbeddedIndex]]:
    """The uncalibrated blend, its poll of the left-out rows, and its spaces if they are small."""
    knots, shapes = column_bases(schema, sample.training)
    additive = fit_additive(sample, whole, knots, shapes)
    whole = whole.thinned()
    small = len(whole.uniques) <= POOL_ROWS
    fitted: dict[int, FittedView] = {}

    def work(start: int, stop: int) -> None:
        for at in range(start, stop):
            features = ViewFeatures.of(VIEW_SPECS[at], knots, shapes, additive)
            fitted[at] = fit_view(sample, whole, features, salt=at + 1, keep_index=small)

    if small:
        run_chunks(work, len(VIEW_SPECS), VIEW_NANOSECONDS, sample.n_jobs)
    else:  # one view in memory at a time, its searches on all threads
        work(0, len(VIEW_SPECS))
    fits = [fitted[at] for at in range(len(VIEW_SPECS))]
    # Near equal, unless a view is far worse: fitted shares would chase the noise.
    floor = CLASS_ERROR_FLOOR if whole.training.classes else VALUE_ERROR_FLOOR
    trust = np.array([fit.error + floor for fit in fits]) ** -2
    shares = trust / trust.sum()
    views = [replace(fit.view, share=float(share)) for fit, share in zip(fits, shares, strict=True)]
    column_shares = shares @ [fit.column_shares for fit in fits]
    ensemble = KrigingEnsemble(views, uncalibrated(whole), whole.unit_mass, 0.0, column_shares)
    return (
        ensemble,
        mean_prediction(views, [fit.raw for fit in fits]),
        [fit.index for fit in fits if fit.index],
    )


def _fit_lone_row(problem: Problem, search_options: SearchOptions) -> Model:
    """With nothing to leave out, every query gets the prior, and any other row is novel."""
    training = problem.training
    sample = LooSample.of(training, 0, search_options.n_jobs)[0]
    view = View(Curves.of(column_bases(problem.schema, sample.training)[0], []), False, 1, 1.0, 1.0)
    calibration = replace(uncalibrated(sample), shrink=MAX_SHRINK)
    ensemble = KrigingEnsemble(
        [view], calibration, sample.unit_mass, 0.0, np.ones(training.cells.shape[1])
    )
    zero = Distribution.of(np.zeros(1), np.ones(1))
    return Model(
        problem.schema,
        training,
        ensemble,
        problem.decision,
        search_options,
        ConformalScores(zero, zero),
    )
