"""Appends rows to a classic model, in time that does not grow with the rows it has."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.classic.fit import plain_scaling
from nearkin.classic.predictor import ClassicPredictor
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import Problem, Task
from nearkin.neighbors.training import Training
from nearkin.table.scaling import Scaling
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.growth import appended


def append_rows(
    model: Model[ClassicPredictor],
    task: Task,
    scale: str | None,
    schema: Schema,
    cells: np.ndarray,
    target: Any,
    sample_weight: Any,
    classes: Any,
) -> Model[ClassicPredictor]:
    """The model with these rows too. It shares what it can with the old one, which is unchanged."""
    if not len(cells):
        return model
    if isinstance(task.class_weight, str):
        raise InputError(
            "partial_fit cannot keep classes balanced. Give `class_weight` as a mapping."
        )
    old, predictor = model.training, model.predictor
    if model.decision:
        classes = np.r_[
            model.decision.classes, model.decision.classes[:0] if classes is None else classes
        ]
    batch = Problem.validate(task, schema, cells, target, sample_weight, classes=classes)
    new, decision = batch.training, batch.decision
    if decision and model.decision:
        moved = np.searchsorted(decision.classes, model.decision.classes)
        if new.classes > old.classes:
            old = replace(old, targets=moved[old.targets.astype(np.int64)].astype(np.float64))
        sizes = decision.sizes.copy()
        sizes[moved] += model.decision.sizes
        decision = replace(decision, sizes=sizes)
    new = replace(new, groups=new.groups + len(old.cells))
    names = "cells", "targets", "weights", "groups"
    grown = {name: appended(getattr(old, name), getattr(new, name)) for name in names}
    training = Training(**grown, classes=new.classes)

    if _varies_a_constant_column(predictor.scaling, cells, training):
        later = plain_scaling(schema, training, scale, predictor.metric)
        predictor = replace(predictor, scaling=predictor.scaling.revived(later))
    predictor.scaling(new.voting_cells)  # refuses values too large to search, now and not later

    index = None
    if model.built_indexes and predictor is model.predictor and new.classes == old.classes:
        index = model.built_indexes[0].extended(training, new)
    parts = schema, training, predictor, decision, model.search_options
    return Model(*parts, None, model.provenance, model.ids, prebuilt=[index] if index else None)


def _varies_a_constant_column(scaling: Scaling, cells: np.ndarray, training: Training) -> bool:
    constant = scaling.column[scaling.spread == 0]
    if not len(constant):
        return False
    first = training.cells[0 if training.weights[0] else training.voters[0], constant]
    seen = cells[:, constant]
    return bool(((seen != first) & ~(np.isnan(seen) & np.isnan(first))).any())
