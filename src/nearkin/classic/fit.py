"""Fits a classic model: scales, feature weights, and the vote that leave-one-out prefers."""

from dataclasses import replace

import numpy as np

from nearkin.classic.feature_weights import learn_column_weights
from nearkin.classic.multi_target import MultiTargetModel
from nearkin.classic.predictor import ClassicPredictor, cell_weights
from nearkin.classic.spelling import with_spelling
from nearkin.classic.tuning import Tuning
from nearkin.neighbors.index import EmbeddedIndex
from nearkin.neighbors.loo import MAX_K, LooScorer, ScoreGrid
from nearkin.neighbors.model import Model
from nearkin.neighbors.out_of_range import OutOfRange
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.radius_loo import RadiusScorer
from nearkin.neighbors.settings import Settings
from nearkin.neighbors.training import Training
from nearkin.neighbors.vote import Vote
from nearkin.search.metrics import METRICS
from nearkin.table.matrix import MatrixSchema
from nearkin.table.scaling import Scaling
from nearkin.table.schema import Schema
from nearkin.table.sparse_cells import SparseCells
from nearkin.table.unscaled import Unscaled
from nearkin.table.whitened import whitened
from nearkin.utils.errors import InputError


def fit_classic(
    problem: Problem, settings: Settings
) -> tuple[Model[ClassicPredictor], Tuning | None]:
    """The model, and the scores behind it if there was anything to choose."""
    problem = with_spelling(problem)
    schema, training = problem.schema, problem.training
    settings.check_ks(len(training.voters))

    def model_of(scaling: Scaling | Unscaled, metric: str, vote: Vote) -> Model[ClassicPredictor]:
        predictor = ClassicPredictor(
            scaling, metric, settings.p if METRICS[metric].takes_p else None, vote
        )
        kind = Model if training.n_targets == 1 else MultiTargetModel
        model = kind(schema, training, predictor, problem.decision, settings.search_options)
        model.target_names = problem.target_names
        if vote.radius is not None:
            model.out_of_range = OutOfRange.of(vote.radius, settings.outlier_label, training)
        return model

    if not settings.leaves_a_choice or not training.can_leave_out:
        metric = settings.metrics[0]
        k, radius = settings.first_k(len(training.voters)), max(settings.radii, default=None)
        vote = Vote(k, *settings.weightings[0], radius)
        return model_of(fit_scaling(problem, settings, metric), metric, vote), None

    scorer = _scorer(problem, _within_graph(settings, training))
    grids: list[ScoreGrid] = []
    models, scores = [], []
    for metric in settings.metrics:
        scaling = fit_scaling(problem, settings, metric)
        index = EmbeddedIndex.classic(
            training, scaling, metric, settings.p, settings.search_options
        )
        if isinstance(scorer, RadiusScorer) and not grids:  # all metrics are scored on these rows
            scorer = scorer.affordable(index)
        grids.append(scorer.grid(scorer.sweep_of(index)))
        vote, score = scorer.best_vote(grids[-1])
        models.append(model_of(scaling, metric, vote))
        scores.append(score)
    best = scorer.best(np.array(scores))
    if best == len(models) - 1:
        models[best] = replace(models[best], prebuilt=[index])
    return models[best], _tuning(scores[best], settings, grids)


def score_classic(model: Model[ClassicPredictor], settings: Settings) -> Tuning:
    """The leave-one-out score of a model as it stands."""
    metric, vote = model.predictor.metric, model.predictor.vote
    weightings, radii = [(vote.weighting, vote.q)], [] if vote.radius is None else [vote.radius]
    settings = replace(settings, ks=[vote.k], weightings=weightings, metrics=[metric], radii=radii)
    model.require_other_rows()
    scorer = _scorer(Problem(model.schema, model.training, model.decision), settings)
    if isinstance(scorer, RadiusScorer):
        scorer = scorer.affordable(model.indexes[0])
    grid = scorer.grid(scorer.sweep_of(model.indexes[0]))
    return _tuning(float(grid.scores[0, 0]), settings, [grid])


def _scorer(problem: Problem, settings: Settings) -> LooScorer:
    return (RadiusScorer if settings.radii else LooScorer).of(problem, settings)


def plain_scaling(schema: Schema, training: Training, scale: str | None, metric: str) -> Scaling:
    return Scaling.fit(schema, training.voting_cells, METRICS[metric].scale or scale)


def fit_scaling(problem: Problem, settings: Settings, metric: str) -> Scaling | Unscaled:
    if settings.feature_weights is not None and not METRICS[metric].takes_weights:
        raise InputError(f"`feature_weights` have no meaning under the {metric} metric.")
    if METRICS[metric].unscaled or isinstance(problem.schema, MatrixSchema):
        return _unscaled(problem, settings, metric)
    scaling = plain_scaling(problem.schema, problem.training, settings.scale, metric)
    if settings.learns_weights:
        learned = [
            learn_column_weights(one, scaling, metric, settings.p, settings.search_options)
            for one in map(problem.for_target, range(problem.training.n_targets))
        ]
        return scaling.weighted(np.mean(learned, axis=0))
    given = settings.given_weights(problem.schema)[problem.schema.owners]
    scaling = scaling.weighted(given * cell_weights(problem.schema, metric, settings.p))
    if METRICS[metric].whitens:
        cells = problem.training.voting_cells
        return whitened(scaling, problem.schema, cells, settings.metric_params)
    return scaling


def _unscaled(problem: Problem, settings: Settings, metric: str) -> Unscaled:
    schema, training, weights = problem.schema, problem.training, None
    if settings.learns_weights:
        raise InputError(
            "`feature_weights` cannot be learned for sparse input, nor under the jaccard metric. "
            "Give a weight for each column instead."
        )
    if settings.feature_weights is not None:
        weights = settings.given_weights(schema)
    elif metric == "precomputed" and not training.weights.all():
        weights = np.sign(training.weights)  # the distances to a row without a vote are left out
    unscaled = Unscaled(metric, schema.width, weights)
    unscaled.check(schema, training.cells, settings.p)
    return unscaled


def _within_graph(settings: Settings, training: Training) -> Settings:
    """In a sparse graph of distances, try no k beyond what every row has stored."""
    if settings.ks or settings.radii or settings.metrics != ["precomputed"]:
        return settings
    if not isinstance(graph := training.cells, SparseCells):
        return settings
    rows = np.arange(len(graph)).repeat(np.diff(graph.indptr))
    counts = graph.row_sums(((graph.indices != rows) & (training.weights[graph.indices] > 0)) * 1)
    fewest = int(np.clip(counts[training.voters].min(), 1, MAX_K))
    return replace(settings, ks=list(range(1, fewest + 1)))


def _tuning(score: float, settings: Settings, grids: list[ScoreGrid]) -> Tuning:
    names = np.array([getattr(w, "__name__", str(w)) for w, _ in settings.weightings])
    qs = np.array([q if w == "geometric" else np.nan for w, q in settings.weightings])
    parts = []
    for metric, grid in zip(settings.metrics, grids, strict=True):
        w, at = np.nonzero(~np.isnan(grid.scores))
        parts.append((np.full(len(w), metric), names[w], qs[w], grid.ks[at], grid.scores[w, at]))
    metrics, weights, q, extents, scores = map(np.concatenate, zip(*parts, strict=True))
    if settings.radii:
        return Tuning(score, metrics, weights, q, np.zeros(len(q), np.int64), scores, extents)
    return Tuning(score, metrics, weights, q, extents, scores)
