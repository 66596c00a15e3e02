"""Adds rows to a classic model, or removes them, and keeps its scales and tuned parameters."""

from dataclasses import replace

import numpy as np

from nearkin.classic.fit import plain_scaling
from nearkin.classic.predictor import ClassicPredictor
from nearkin.neighbors.model import Model
from nearkin.neighbors.training import Training
from nearkin.neighbors.updates import Addition, Removal
from nearkin.table.scaling import Scaling
from nearkin.utils.errors import warn


def append_rows(
    model: Model[ClassicPredictor], addition: Addition, scale: str | None
) -> Model[ClassicPredictor]:
    """In time that does not grow with the rows that the model has."""
    training, batch, predictor = addition.training, addition.batch, model.predictor
    scaling = predictor.scaling
    if isinstance(scaling, Scaling) and _varies_a_constant_column(scaling, batch.cells, training):
        later = plain_scaling(addition.schema, training, scale, predictor.metric)
        predictor = replace(predictor, scaling=scaling.revived(later))
    predictor.scaling(batch.voting_cells)  # refuses values too large to search, now and not later

    index, built = None, model.built_indexes
    if built and predictor is model.predictor and batch.classes == model.training.classes:
        index = built[0].extended(training, batch)
    prebuilt = [index] if index else None
    return addition.applied_to(model, predictor=predictor, conformal=None, prebuilt=prebuilt)


def remove_rows(model: Model[ClassicPredictor], removal: Removal) -> Model[ClassicPredictor]:
    predictor, voters = model.predictor, np.count_nonzero(removal.training.weights)
    if predictor.vote.k > voters:
        if predictor.vote.radius is None:
            warn(f"So few rows are left that k falls from {predictor.vote.k} to {voters}.")
        predictor = replace(predictor, vote=replace(predictor.vote, k=int(voters)))
    built = model.built_indexes
    prebuilt = built and [built[0].only(removal.training, removal.kept)]
    return removal.applied_to(model, predictor=predictor, conformal=None, prebuilt=prebuilt)


def _varies_a_constant_column(scaling: Scaling, cells: np.ndarray, training: Training) -> bool:
    constant = scaling.column[scaling.spread == 0]
    if not len(constant):
        return False
    first = training.cells[0 if training.weights[0] else training.voters[0], constant]
    seen = cells[:, constant]
    return bool(((seen != first) & ~(np.isnan(seen) & np.isnan(first))).any())
