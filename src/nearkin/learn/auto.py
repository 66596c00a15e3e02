"""Fits an Auto model: a few views with learned metrics, and the calibration of their mean."""

from dataclasses import replace
from functools import partial

import numpy as np

from nearkin.learn.additive import fit_additive
from nearkin.learn.blas import single_threaded_blas
from nearkin.learn.calibration import MOST_SHRINK, calibrate, twin_floor, twin_share
from nearkin.learn.doubt import held_out_outputs, is_doubtful
from nearkin.learn.features import RECIPES, Features
from nearkin.learn.isolation import isolation_views
from nearkin.learn.problem import Problem
from nearkin.learn.shapes import shapes_of
from nearkin.learn.study import POOL_ROWS, Study
from nearkin.learn.views import Fitted, fit_view
from nearkin.model.blend import Blend, mean_poll
from nearkin.model.copies import Copies
from nearkin.model.kriging import View
from nearkin.model.model import Model
from nearkin.model.poll import Poll
from nearkin.model.space import Engine, Space
from nearkin.model.yardstick import Distribution, Yardstick
from nearkin.schema.curves import Curves
from nearkin.schema.schema import Schema
from nearkin.search.threads import run_chunks

VIEW_NANOSECONDS = 1e7
# Added to a view's error. A few mistaken rows can double a good classifier's error by chance.
CLASS_ERROR_FLOOR, VALUE_ERROR_FLOOR = 0.1, 1e-4


def fit_auto(problem: Problem, seed: int, engine: Engine) -> Model:
    schema, training = problem.schema, problem.training
    if not training.can_leave_out:
        return _fit_lone_row(problem, engine)

    def fit_predict(rest: Study, cells: np.ndarray) -> np.ndarray:
        blend, _, spaces = _fit_blend(schema, rest, rest)
        return blend.poll(spaces, cells).outputs

    copies = Copies.of(training)
    distinct = copies.distinct()
    with single_threaded_blas():
        study, whole = Study.of(distinct, seed, engine.n_jobs)
        blend, poll, spaces = _fit_blend(schema, study, whole)
        whole = whole.thinned()
        outputs = whole.uncalibrated.clipped(poll.outputs)
        features = max(len(schema.columns), *(view.curves.features for view in blend.views))
        if doubtful := is_doubtful(whole, outputs, features):
            outputs = held_out_outputs(study, fit_predict)[: len(outputs)]
        calibration = calibrate(whole, outputs, doubtful)
        poll = poll._replace(outputs=calibration(outputs))
        plain_views = isolation_views(schema, study, whole)
        blend = replace(
            blend,
            views=blend.views + plain_views,
            twin_share=twin_share(whole, poll.outputs, copies),
        )
    # Learning may have pulled outlying targets in, but predictions use them as they are.
    blend = replace(
        blend,
        calibration=replace(
            calibration, bounds=None if training.classes else training.target_range()
        ),
    )
    measure = partial(Yardstick.of, poll, distinct, whole.rows, whole.importance)
    training = replace(training, weights=copies.weights)
    model = Model(schema, training, blend, problem.decision, engine, measure())
    learned_on = whole.training
    same_rows = learned_on.targets is training.targets and learned_on.weights is training.weights
    if same_rows and len(spaces) == len(blend.views):
        model.spaces = spaces
    if copies.repeated_sites and not training.classes:
        model.yardstick = measure(twin_floor(model, whole, measure))
    return model


def _fit_blend(schema: Schema, study: Study, whole: Study) -> tuple[Blend, Poll, list[Space]]:
    """The uncalibrated blend, its poll of the left-out rows, and its spaces if they are small."""
    knots, shapes = shapes_of(schema, study.training)
    additive = fit_additive(study, whole, knots, shapes)
    whole = whole.thinned()
    small = len(whole.sites) <= POOL_ROWS
    fitted: dict[int, Fitted] = {}

    def work(start: int, stop: int) -> None:
        for at in range(start, stop):
            features = Features.of(RECIPES[at], knots, shapes, additive)
            fitted[at] = fit_view(study, whole, features, salt=at + 1, keep_space=small)

    if small:
        run_chunks(work, len(RECIPES), VIEW_NANOSECONDS, study.n_jobs)
    else:  # one view in memory at a time, its searches on all threads
        work(0, len(RECIPES))
    fits = [fitted[at] for at in range(len(RECIPES))]
    # Near equal, unless a view is far worse: fitted shares would chase the noise.
    floor = CLASS_ERROR_FLOOR if whole.training.classes else VALUE_ERROR_FLOOR
    trust = np.array([fit.error + floor for fit in fits]) ** -2
    shares = trust / trust.sum()
    views = [replace(fit.view, share=float(share)) for fit, share in zip(fits, shares, strict=True)]
    column_shares = shares @ [fit.column_shares for fit in fits]
    blend = Blend(views, whole.uncalibrated, whole.unit_mass, 0.0, column_shares)
    return (
        blend,
        mean_poll(views, [fit.poll for fit in fits]),
        [fit.space for fit in fits if fit.space],
    )


def _fit_lone_row(problem: Problem, engine: Engine) -> Model:
    """With nothing to leave out, every query gets the prior, and any other row is novel."""
    training = problem.training
    study = Study.of(training, 0, engine.n_jobs)[0]
    view = View(Curves.of(shapes_of(problem.schema, study.training)[0], []), False, 1, 1.0, 1.0)
    calibration = replace(study.uncalibrated, shrink=MOST_SHRINK)
    blend = Blend([view], calibration, study.unit_mass, 0.0, np.ones(training.cells.shape[1]))
    zero = Distribution.of(np.zeros(1), np.ones(1))
    return Model(problem.schema, training, blend, problem.decision, engine, Yardstick(zero, zero))
