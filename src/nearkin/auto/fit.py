"""Fits an Auto model: candidate views, their shares, and the calibration of their mean."""

from dataclasses import replace

import numpy as np

from nearkin.auto.backtest import Backtest
from nearkin.auto.basis import column_bases
from nearkin.auto.blend import Blend
from nearkin.auto.calendar import DAY_OF_MONTH, Calendar, calendars_of, source_cells, with_calendars
from nearkin.auto.calibration_fit import (
    MAX_SHRINK,
    duplicate_floor,
    duplicate_share,
    uncalibrated,
)
from nearkin.auto.candidates import (
    ANCHOR,
    TIMELESS,
    TREES_ALONE,
    TREES_AND_COLUMNS,
    Candidates,
    fit_candidates,
)
from nearkin.auto.curves import Curves
from nearkin.auto.isolation_fit import isolation_view
from nearkin.auto.kriging import View
from nearkin.auto.predictor import KrigingEnsemble
from nearkin.auto.stacking import SharePrior, fit_blend
from nearkin.auto.text import with_text_scores
from nearkin.metric_learning.sample import TAIL_SHARE, LooSample
from nearkin.neighbors.conformal import ConformalScores, Distribution
from nearkin.neighbors.copies import Copies
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.time import time_column
from nearkin.neighbors.training import Training
from nearkin.utils.blas import single_threaded_blas

QUERY_SHARE, MIN_QUERIES, MAX_QUERIES = 0.1, 4000, 12_000
FAR_VARIANCE = 0.2  # of the targets; pulling in less changes little
SHARE_PRIOR = SharePrior(power=2, tree_factors=(2, 1), anchor=ANCHOR)


def fit_auto(
    problem: Problem, seed: int, search_options: SearchOptions, time: str | int | None = None
) -> Model:
    position = time_column(problem.schema, problem.training.voting_cells, time)
    if not problem.training.can_leave_out:
        return _fit_lone_row(problem, search_options)
    with single_threaded_blas():
        problem = with_text_scores(problem, seed, search_options.n_jobs)
        time_cell = None if position is None else int(problem.schema.own[position])
        return _fit(problem, seed, search_options, time_cell)


def fit_encoded(problem: Problem, seed: int, search_options: SearchOptions) -> Model:
    """For rows of a fitted model, whose texts have their scores. It makes no forecasts."""
    if not problem.training.can_leave_out:
        return _fit_lone_row(problem, search_options)
    with single_threaded_blas():
        return _fit(problem, seed, search_options, None)


def _fit(
    problem: Problem, seed: int, search_options: SearchOptions, time_cell: int | None
) -> Model:
    schema, training = problem.schema, problem.training
    calendars = calendars_of(schema, training)
    sources = source_cells(schema.width, calendars)
    level_counts = schema.level_counts[sources]
    copies = Copies.of(training)
    distinct = replace(copies.distinct(), cells=with_calendars(training.cells, calendars))
    queries = int(np.clip(QUERY_SHARE * len(distinct.voters), MIN_QUERIES, MAX_QUERIES))
    # Far targets are pulled in as likely mistakes. If they prove predictable, they are real.
    for tail_share in TAIL_SHARE, 0.0:
        sample, whole = LooSample.of(distinct, seed, search_options.n_jobs, queries, tail_share)
        backtest = None
        if time_cell is not None:
            backtest = Backtest.of(whole, time_cell, _seasonal(calendars, time_cell, schema.width))
        candidates = fit_candidates(level_counts, sample, whole, timed=bool(backtest))
        if not _predicts_far_targets(candidates, distinct):
            break

    fits, tuning = dict(candidates.fits), whole.thinned()
    blend, raw = _fit_blend(candidates, tuning, copies)
    # Learning may have pulled outlying targets in, but predictions use them as they are.
    bounds = None if training.classes else training.target_range()
    blend = replace(blend, calibration=replace(blend.calibration, bounds=bounds))
    # Weights are those that the queries were drawn by, in which the very lightest are raised.
    scored = replace(distinct, weights=whole.training.weights)
    used, forecast, forecast_scores = blend.consulted, None, None
    if backtest:
        fits[TIMELESS] = backtest.timeless(fits[ANCHOR])
        forecast, forecast_scores = backtest.run(
            scored, level_counts, candidates, blend.calibration
        )
        used = sorted({*used, *forecast.blend.consulted})
        forecast = replace(forecast, blend=_among(used, forecast.blend))

    trees = candidates.trees if {TREES_ALONE, TREES_AND_COLUMNS} & {*used} else None
    column_shares = blend.shares[used] @ [fits[at].column_shares for at in used]
    ensemble = KrigingEnsemble(
        [fits[at].view for at in used],
        _among(used, blend),
        whole.mean_weight,
        np.bincount(sources, column_shares).astype(np.float64),
        isolation_view(level_counts, sample, tuning),
        calendars,
        trees and replace(trees, out_of_fold=trees.out_of_fold[copies.originals]),
        forecast,
        copies.shared_weights(),
    )

    def scores(floor_factor: float) -> ConformalScores:
        held_out = raw, scored, tuning.rows, tuning.importance
        own = ConformalScores.of(*held_out, banded=True, floor_factor=floor_factor)
        return replace(own, later=forecast_scores)

    training = replace(training, weights=copies.weights)
    prebuilt = _indexes(ensemble, training, search_options, [fits[at].index for at in used])
    parts = schema, training, ensemble, problem.decision, search_options
    model = Model(*parts, scores(1.0), prebuilt=prebuilt)
    if copies.repeated_uniques and not training.classes:
        conformal = scores(duplicate_floor(model, tuning, scores))
        return replace(model, conformal=conformal, prebuilt=model.built_indexes)
    return model


def _predicts_far_targets(candidates: Candidates, training: Training) -> bool:
    """Whether the targets that were pulled in matter, and their neighbours foretold them."""
    whole = candidates.sample
    true, pulled_in = training.targets[whole.rows], whole.training.targets[whole.rows]
    if np.sum((true - pulled_in) ** 2) <= FAR_VARIANCE * np.sum((pulled_in - whole.prior[0]) ** 2):
        return False
    far = true != pulled_in
    offsets = pulled_in[far] - whole.prior
    reached = [
        (fit.raw.outputs[far, 0] - whole.prior) / offsets for fit in candidates.fits.values()
    ]
    return bool(np.median(reached, axis=1).max() > 0.5)


def _fit_blend(
    candidates: Candidates, whole: LooSample, copies: Copies
) -> tuple[Blend, RawPrediction]:
    """The blend for rows like the training rows, and its predictions for the tuning's queries."""
    raws = {at: fit.raw for at, fit in candidates.fits.items()}
    blend, raw = fit_blend(whole, raws, SHARE_PRIOR, candidates.may_be_chance)
    raw = raw._replace(outputs=blend.calibration(raw.outputs))
    return replace(blend, duplicate_share=duplicate_share(whole, raw.outputs, copies)), raw


def _among(views: list[int], blend: Blend) -> Blend:
    """The blend for a list of only these views."""
    return replace(blend, shares=blend.shares[views], distance_shares=blend.distance_shares[views])


def _indexes(
    ensemble: KrigingEnsemble,
    training: Training,
    options: SearchOptions,
    tuned: list[EmbeddedIndex | None],
) -> list[EmbeddedIndex] | None:
    """The model's indexes, with the searchers that tuning built, where they hold the same rows."""
    if not any(tuned):
        return None
    indexes = ensemble.indexes(training, options)
    cells = indexes[0].uniques.cells(indexes[0].training)
    for index, old in zip(indexes, tuned, strict=False):  # the last may be for isolation
        if old:
            own = old.uniques.cells(old.training)
            if np.array_equal(own, cells[:, : own.shape[1]], equal_nan=True):
                index.searcher = old.searcher
    return indexes


def _seasonal(calendars: list[Calendar], time_cell: int, width: int) -> np.ndarray:
    """The cells of the time's slow parts, which a few years of rows cover only thinly."""
    slow = [c.cell == time_cell and part >= DAY_OF_MONTH for c in calendars for part in c.parts]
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
