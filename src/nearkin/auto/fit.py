"""Fits an Auto model: candidate views, their shares, and the calibration of their mean."""

from dataclasses import replace
from functools import partial

import numpy as np

from nearkin.auto.backtest import TIMELESS, Backtest
from nearkin.auto.basis import column_bases
from nearkin.auto.calendar import DAY_OF_MONTH, Calendar, calendars_of, with_calendars
from nearkin.auto.calibrate import (
    MAX_SHRINK,
    calibrate,
    duplicate_floor,
    duplicate_share,
    uncalibrated,
)
from nearkin.auto.candidates import ANCHOR, TREES_ALONE, Candidates, fit_candidates
from nearkin.auto.curves import Curves
from nearkin.auto.isolation_fit import isolation_view
from nearkin.auto.kriging import View
from nearkin.auto.predictor import Blend, Forecast, KrigingEnsemble
from nearkin.auto.stacking import SharePrior, stack
from nearkin.auto.text import with_text_scores
from nearkin.metric_learning.sample import QUERY_ROWS, LooSample
from nearkin.neighbors.conformal import ConformalScores, Distribution
from nearkin.neighbors.copies import Copies
from nearkin.neighbors.index import SearchOptions
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.time import time_column
from nearkin.utils.blas import single_threaded_blas

SHARE_PRIOR = SharePrior(power=2, tree_factor=2, anchor=ANCHOR)


def fit_auto(
    problem: Problem, seed: int, search_options: SearchOptions, time: str | int | None = None
) -> Model:
    column = time_column(problem.schema, problem.training.cells, time)
    if not problem.training.can_leave_out:
        return _fit_lone_row(problem, search_options)
    with single_threaded_blas():
        problem = with_text_scores(problem, seed, search_options.n_jobs)
        return _fit(problem, seed, search_options, column)


def fit_encoded(problem: Problem, seed: int, search_options: SearchOptions) -> Model:
    """For rows of a fitted model, whose texts have their scores. It makes no forecasts."""
    if not problem.training.can_leave_out:
        return _fit_lone_row(problem, search_options)
    with single_threaded_blas():
        return _fit(problem, seed, search_options, None)


def _fit(problem: Problem, seed: int, search_options: SearchOptions, time: int | None) -> Model:
    schema, training = problem.schema, problem.training
    calendars = calendars_of(schema, training)
    # For each cell that the views see before the trees', the cell that it comes from.
    sources = np.r_[: schema.width, [c.cell for c in calendars for _ in c.parts]].astype(np.int64)
    level_counts = schema.level_counts[sources]
    copies = Copies.of(training)
    distinct = replace(copies.distinct(), cells=with_calendars(training.cells, calendars))
    sample, whole = LooSample.of(distinct, seed, search_options.n_jobs, 2 * QUERY_ROWS)
    backtest = None
    if time is not None:
        time = int(schema.own[time])
        backtest = Backtest.of(whole, time, _seasonal(calendars, time, schema.width))

    candidates = fit_candidates(level_counts, sample, whole, timed=bool(backtest))
    fits, whole = dict(candidates.fits), whole.thinned()
    blend, raw = _fit_blend(candidates, whole, copies)
    blends, later = [blend], None
    if backtest:
        fits[TIMELESS] = backtest.timeless(fits[ANCHOR])
        forecast_blend, later = backtest.run(distinct, level_counts, candidates, blend.calibration)
        blends.append(forecast_blend)

    used = sorted({at for blend in blends for at in blend.used})
    # Learning may have pulled outlying targets in, but predictions use them as they are.
    bounds = None if training.classes else training.target_range()
    blends = [_among(used, blend, bounds) for blend in blends]
    trees = candidates.trees if any(TREES_ALONE <= at < TIMELESS for at in used) else None
    forecast = None
    if backtest and time is not None:
        forecast = Forecast(time, backtest.latest, backtest.trending, blends[1])
    ensemble = KrigingEnsemble(
        [fits[at].view for at in used],
        blends[0],
        whole.mean_weight,
        np.bincount(sources, blends[0].shares @ [fits[at].column_shares for at in used]).astype(
            float
        ),
        isolation_view(level_counts, sample, whole),
        calendars,
        trees and replace(trees, out_of_fold=trees.out_of_fold[copies.originals]),
        forecast,
        copies.shared_weights(),
    )

    training = replace(training, weights=copies.weights)
    indexes = [index for at in used if (index := fits[at].index)]
    reusable = (
        whole.training.targets is training.targets
        and whole.training.weights is training.weights
        and len(whole.uniques) == len(candidates.sample.uniques)
        and len(indexes) == len(used)
        and not ensemble.isolation
    )
    measure = partial(ConformalScores.of, raw, distinct, whole.rows, whole.importance, True)
    parts = schema, training, ensemble, problem.decision, search_options
    model = Model(*parts, measure(), prebuilt=indexes if reusable else None)
    floor_factor = 1.0
    if copies.repeated_uniques and not training.classes:
        floor_factor = duplicate_floor(model, whole, measure)
    conformal = replace(measure(floor_factor), later=later)
    return replace(model, conformal=conformal, prebuilt=model.built_indexes)


def _fit_blend(
    candidates: Candidates, sample: LooSample, copies: Copies
) -> tuple[Blend, RawPrediction]:
    """The blend for rows like the training rows, and its predictions for the sample's queries."""
    raws = {at: fit.raw for at, fit in candidates.fits.items()}
    found = stack(sample, {at: raw.outputs for at, raw in raws.items()}, SHARE_PRIOR)
    shares = np.bincount(list(found), list(found.values()), TIMELESS + 1).astype(np.float64)
    plain = shares * (np.arange(len(shares)) < TREES_ALONE)
    blend = Blend(shares, plain / plain.sum(), uncalibrated(sample))
    raw = blend.mean(raws)
    outputs = blend.calibration.clipped(raw.outputs)
    calibration = calibrate(sample, outputs, candidates.uncertain)
    raw = raw._replace(outputs=calibration(outputs))
    share = duplicate_share(sample, raw.outputs, copies)
    return replace(blend, calibration=calibration, duplicate_share=share), raw


def _among(views: list[int], blend: Blend, bounds: np.ndarray | None) -> Blend:
    """The blend for a list of only these views."""
    calibration = replace(blend.calibration, bounds=bounds)
    shares = blend.shares[views], blend.distance_shares[views]
    return Blend(*shares, calibration, blend.duplicate_share)


def _seasonal(calendars: list[Calendar], time: int, width: int) -> np.ndarray:
    """The cells of the time's slow parts, which a few years of rows cover only thinly."""
    slow = [c.cell == time and part >= DAY_OF_MONTH for c in calendars for part in c.parts]
    return width + np.flatnonzero(slow)


def _fit_lone_row(problem: Problem, search_options: SearchOptions) -> Model:
    """With nothing to leave out, every query gets the prior, and any other row is novel."""
    schema, training = problem.schema, problem.training
    sample = LooSample.of(training, 0, search_options.n_jobs)[0]
    knots = column_bases(schema.level_counts, sample.training)[0]
    view = View(Curves.of(knots, []), False, 1, 1.0, 1.0)
    blend = Blend(np.ones(1), np.ones(1), replace(uncalibrated(sample), shrink=MAX_SHRINK))
    ensemble = KrigingEnsemble([view], blend, sample.mean_weight, np.ones(schema.width))
    zero = Distribution.of(np.zeros(1), np.ones(1))
    conformal = ConformalScores(zero, zero)
    return Model(schema, training, ensemble, problem.decision, search_options, conformal)
