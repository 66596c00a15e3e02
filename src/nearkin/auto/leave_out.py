"""Predicts an Auto model's own rows, each without its group.

To leave a row out of the search is not enough: the metric was learned from its target too, and
would place it among rows with a like one. Where that could show, the metric is learned again
without each fold of the rows.
"""

from dataclasses import replace

import numpy as np

from nearkin.auto.additive import MAX_SPLINES
from nearkin.auto.fit import fit_encoded
from nearkin.auto.predictor import KrigingEnsemble
from nearkin.neighbors.model import Model
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.training import Training
from nearkin.utils.limits import check_result_size

FOLDS = 5
MAX_OPTIMISM = 0.02  # of the squared error, and of what the model takes off the prior's


def predict_with_own_metric(model: Model[KrigingEnsemble]) -> RawPrediction:
    """Its distances are sound, but its outputs may be too good."""
    model.require_other_rows()
    rows = np.arange(len(model.training.cells))
    check_result_size(len(rows), model.training.n_outputs)
    return model.predictor.predict_rows(model.indexes, model.training, rows)


def predict_left_out(model: Model[KrigingEnsemble], given_weights: np.ndarray) -> RawPrediction:
    training = model.training
    raw = predict_with_own_metric(model)
    if _optimism(model) <= MAX_OPTIMISM * min(1, _gain(training, raw.outputs)):
        return raw
    folds = np.zeros(len(training.cells), np.int64)
    folds[training.voters] = _folds(training)
    given = replace(training, weights=given_weights)
    parts = [
        (np.flatnonzero(folds == fold), _predict_fold(model, given, folds == fold))
        for fold in np.unique(folds)
    ]
    return RawPrediction.assemble(parts, len(folds), training.n_outputs)


def _optimism(model: Model[KrigingEnsemble]) -> float:
    """The share of the squared error that least squares hides, by Mallows's formula."""
    levels = model.schema.level_counts[model.predictor.with_derived(model.training.cells[:0])[1]]
    parameters = np.where(levels < 0, MAX_SPLINES + 2, levels).sum()
    groups = len(np.unique(model.training.groups[model.training.voters]))
    return 2 * parameters / min(len(model.indexes[0].uniques), groups)


def _gain(training: Training, outputs: np.ndarray) -> float:
    """What the outputs take off the prior's squared error, relative to their own."""
    weights, targets = training.weights / training.weights.sum(), training.targets
    if training.classes:
        labels = targets.astype(np.int64)
        prior = 1 - np.sum(np.bincount(labels, weights) ** 2)
        own = outputs[np.arange(len(labels)), labels]
        error = weights @ (np.einsum("ij,ij->i", outputs, outputs) - 2 * own + 1)
    else:
        prior = weights @ (targets - weights @ targets) ** 2
        error = weights @ (targets - outputs[:, 0]) ** 2
    return float(prior / error - 1) if error > 0 else 1.0


def _folds(training: Training) -> np.ndarray:
    """Each voting row's. Identical rows share one, unless that would leave only one fold."""
    keys = np.unique(training.fold_keys(0)[training.voters], return_inverse=True)[1]
    if not keys.any():
        keys = np.unique(training.groups[training.voters], return_inverse=True)[1]
    return keys % FOLDS


def _predict_fold(
    model: Model[KrigingEnsemble], given: Training, held: np.ndarray
) -> RawPrediction:
    """With what the other folds teach, but with neighbours from every fold."""
    training, options = model.training, model.search_options
    rest = ~held & (training.weights > 0)
    problem = Problem(model.schema, given.take(np.flatnonzero(rest)), model.decision)
    ensemble = fit_encoded(problem, 0, options).predictor
    # The other folds' prior is low where this fold's is high, and so is worse than chance.
    calibration = replace(ensemble.blend.calibration, prior=model.predictor.blend.calibration.prior)
    ensemble = replace(ensemble, blend=replace(ensemble.blend, calibration=calibration))
    if trees := ensemble.trees:
        coordinates = np.empty((len(rest), trees.out_of_fold.shape[1]), np.float32)
        coordinates[rest] = trees.out_of_fold
        coordinates[~rest] = trees(ensemble.as_fitted(training.cells[~rest]), options.n_jobs)
        ensemble = replace(ensemble, trees=replace(trees, out_of_fold=coordinates))
    indexes = ensemble.indexes(training, options)
    return ensemble.predict_rows(indexes, training, np.flatnonzero(held))
