"""What adding or removing rows does to the parts that every model has.

Nothing here changes a model: the result shares what it can with the old one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nearkin.neighbors.decision import Decision
from nearkin.neighbors.ids import RowIds
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import Problem, Task, class_weights
from nearkin.neighbors.target_table import TargetTable
from nearkin.neighbors.training import Training
from nearkin.table.category import CategoryColumn
from nearkin.table.schema import Schema
from nearkin.table.sparse_cells import SparseCells
from nearkin.utils.errors import InputError
from nearkin.utils.growth import appended
from nearkin.utils.typing import ColumnLike


@dataclass(frozen=True)
class Update:
    """A model's rows after a change."""

    schema: Schema
    training: Training
    decision: Decision | None
    ids: RowIds

    def applied_to(self, model: Model, **changes: Any) -> Model:
        changes |= {"schema": self.schema, "training": self.training, "decision": self.decision}
        return replace(model, **changes).with_ids(self.ids)


@dataclass(frozen=True)
class Addition(Update):
    batch: Training  # the rows with which `training` ends

    @classmethod
    def of(
        cls,
        model: Model,
        task: Task,
        schema: Schema,
        cells: np.ndarray,
        target: ColumnLike | TargetTable,
        sample_weight: ColumnLike | None,
        classes: ColumnLike | None,
        ids: RowIds,
    ) -> "Addition":
        """In time that does not grow with the rows that the model has."""
        if isinstance(task.class_weight, str):
            raise InputError(
                "partial_fit cannot keep classes balanced. Give `class_weight` as a mapping."
            )
        old, known = model.training, model.decision
        if known:
            classes = known.widened(classes)
        batch = Problem.validate(task, schema, cells, target, sample_weight, classes=classes)
        new, decision = batch.training, batch.decision
        if decision and known:
            moved = decision.positions_of(known)
            if new.classes > old.classes:
                targets = moved.astype(old.targets.dtype)[old.targets.astype(np.int64)]
                old = replace(old, targets=targets)
            sizes = decision.sizes.copy()
            sizes[moved] += known.sizes
            decision = replace(decision, sizes=sizes)
        new = replace(new, groups=new.groups + len(old.cells))
        names = "targets", "weights", "groups"
        grown = {name: appended(getattr(old, name), getattr(new, name)) for name in names}
        grow = SparseCells.extended if isinstance(cells, SparseCells) else appended
        grown["cells"] = grow(old.cells, cells)
        return cls(schema, Training(**grown, classes=new.classes), decision, ids, new)


@dataclass(frozen=True)
class Removal(Update):
    """Levels and classes that only the removed rows had go too, and the others close up."""

    kept: np.ndarray  # a mask of the old rows
    kept_levels: dict[int, np.ndarray]  # for each cell that lost levels, a mask of its old ones

    @classmethod
    def of(cls, model: Model, task: Task, rows: np.ndarray) -> "Removal":
        old, schema, decision = model.training, model.schema, model.decision
        schema.refuse_precomputed("`remove`")
        kept = np.ones(len(old.cells), bool)
        kept[rows] = False
        training = old.only(kept)
        if not training.weights.any():
            raise InputError("That would leave no row that can vote. Nothing was removed.")

        columns, kept_levels = list(schema.columns), {}
        for j, (column, at) in enumerate(zip(schema.columns, schema.own.tolist(), strict=True)):
            if isinstance(column, CategoryColumn):
                codes = training.cells[:, at]
                levels = _still_used(column.level_count, codes, old.cells[rows, at])
                if not levels.all():
                    columns[j], kept_levels[at] = column.with_levels(levels), levels
                    training.cells[:, at] = _closed_up(codes, levels)
        if decision:
            classes = _still_used(old.classes, training.targets, old.targets[rows])
            classes |= _named_classes(task, decision.classes)
            if not classes.all():
                targets = _closed_up(training.targets, classes).astype(old.targets.dtype)
                training = replace(training, targets=targets, classes=int(classes.sum()))
            decision = decision.among(classes, training.class_sizes())
        ids = model.row_ids._replace(values=model.ids[kept])
        return cls(replace(schema, columns=columns), training, decision, ids, kept, kept_levels)

    def applied_to(self, model: Model, **changes: Any) -> Model:
        # Positions no longer follow the lines of the training file.
        provenance = replace(model.provenance, left_out=[])
        return super().applied_to(model, provenance=provenance, **changes)


def stored_problem(model: Model, task: Task, weights: np.ndarray) -> Problem:
    """The model's rows as a new fit would get them, with these weights."""
    schema, training, decision = model.schema, model.training, model.decision
    columns, cells = list(schema.columns), training.cells
    if schema.is_category.any():
        parts = np.split(cells, schema.own[1:], axis=1)
        for j, column in enumerate(schema.columns):
            if isinstance(column, CategoryColumn):
                values = pd.Series(column.decode(parts[j][:, 0]), dtype=object)
                columns[j], lines = column.unfitted().learn(values)
                parts[j] = np.column_stack(lines)
        cells = np.ascontiguousarray(np.hstack(parts))
    if decision and isinstance(task.class_weight, str):
        labels = training.targets.astype(np.int64)
        totals = np.bincount(labels, weights, training.classes)
        weights = weights * class_weights(task.class_weight, decision.classes, totals)[labels]
    training = replace(training, cells=cells, weights=weights)
    return Problem(replace(schema, columns=columns), training, decision, model.target_names)


def _still_used(count: int, left: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """A mask of `count` codes, without those that are among the removed ones alone."""
    used = np.ones(count + 1, bool)  # the last is for a gap
    used[np.fmin(removed, count).astype(np.intp)] = False
    used[np.fmin(left, count).astype(np.intp)] = True
    return used[:-1]


def _closed_up(codes: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return np.r_[kept.cumsum() - 1, np.nan][np.fmin(codes, len(kept)).astype(np.intp)]


def _named_classes(task: Task, classes: np.ndarray) -> np.ndarray:
    """Those that the estimator's parameters speak of. They must go on fitting the model."""
    named = set(task.class_weight) if isinstance(task.class_weight, Mapping) else set()
    if isinstance(task.cost, Mapping):
        named.update(*task.cost)
    elif task.cost is not None:
        return np.ones(len(classes), bool)
    return np.array([label in named for label in classes.tolist()])
