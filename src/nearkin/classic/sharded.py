"""Carries a classic model that was tuned on a sample over to rows that are kept in shards."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from nearkin.classic.predictor import ClassicPredictor
from nearkin.neighbors.costs import Costs
from nearkin.neighbors.decision import Decision
from nearkin.neighbors.index import EmbeddedIndex, SearchOptions
from nearkin.neighbors.problem import Problem, Task, class_weights, row_weights, target_classes
from nearkin.neighbors.training import Training
from nearkin.search.metrics import METRICS
from nearkin.table.scaling import MISSING_LEVEL, Scaling, measure
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError


@dataclass(frozen=True)
class ShardSummary:
    """What a shard holds that the sample may have lacked."""

    schema: Schema
    classes: pd.DataFrame | None  # by label, the number of voters and the sum of their weights
    values: list[pd.Series]  # for each column that was constant, the count of each value


@dataclass(frozen=True)
class ShardPlan:
    """What all shards must agree on."""

    schema: Schema
    classic: ClassicPredictor
    scale: str | None
    search_options: SearchOptions
    task: Task
    decision: Decision | None
    class_weights: np.ndarray | None = None

    def survey(self, X: Any, y: Any, weights: Any) -> ShardSummary | None:
        """None if the shard has no row that votes."""
        weights = row_weights(weights, len(X))
        if not weights.any():
            return None
        schema, cells = self.schema.extend(X)
        scaling = self.classic.scaling
        values = [
            pd.Series(schema.columns[schema.owners[j]].decode(cells[weights > 0, j]))
            if schema.is_category[j]
            else pd.Series(cells[weights > 0, j])
            for j in scaling.column[scaling.spread == 0]
        ]
        counts = [column.value_counts(dropna=False) for column in values]
        if not self.decision:
            return ShardSummary(schema, None, counts)
        labels, codes = target_classes(y, len(X))
        sums = {"rows": np.bincount(codes, weights > 0), "mass": np.bincount(codes, weights)}
        return ShardSummary(schema, pd.DataFrame(sums, labels), counts)

    def widened(self, surveys: list[ShardSummary]) -> "ShardPlan":
        """The plan with every level, class and varying column that the shards have."""
        if not surveys:
            raise InputError("No row can vote: the table is empty, or every weight is zero.")
        schema = reduce(_with_levels, (survey.schema for survey in surveys))
        classic = replace(self.classic, scaling=self._revived(surveys))
        if not self.decision:
            return replace(self, schema=schema, classic=classic)
        counts = pd.concat([survey.classes for survey in surveys])
        classes, codes = target_classes(counts.index, len(counts), self.decision.classes)
        rows, mass = (np.bincount(codes, counts[name], len(classes)) for name in ("rows", "mass"))
        weights = class_weights(self.task.class_weight, classes, mass)
        if not (sizes := rows.astype(np.int64) * (weights > 0)).any():
            raise InputError("`class_weight` is zero for every row, so no row can vote.")
        decision = Decision(classes, sizes, Costs.parse(self.task.cost, classes), self.task.by_cost)
        return replace(
            self, schema=schema, classic=classic, decision=decision, class_weights=weights
        )

    def shard(self, X: Any, y: Any, weights: Any) -> tuple[EmbeddedIndex, Training] | None:
        task, classes = Task(self.task.classify), self.decision and self.decision.classes
        cells = self.schema.encode(X)
        training = Problem.validate(task, self.schema, cells, y, weights, classes=classes).training
        if self.class_weights is not None:
            by_class = self.class_weights[training.targets.astype(np.int64)]
            training = replace(training, weights=training.weights * by_class)
        if not training.weights.any():
            return None
        return self.classic.indexes(training, self.search_options)[0], training

    def _revived(self, surveys: list[ShardSummary]) -> Scaling:
        """Scales from all the rows for the columns that were constant in the sample."""
        scaling = self.classic.scaling
        scale = METRICS[self.classic.metric].scale or self.scale
        recipes = np.array([scaling.offset, scaling.spread, scaling.centre])
        for at, feature in enumerate(np.flatnonzero(scaling.spread == 0)):
            counts = pd.concat([survey.values[at] for survey in surveys])
            if counts.index.nunique(dropna=False) == 1:
                continue
            if self.schema.is_category[scaling.column[feature]]:
                recipes[:, feature] = 0, 1, MISSING_LEVEL
            else:
                values = counts.index.repeat(counts).dropna().to_numpy(np.float64)
                recipes[:, feature] = measure(values, scale)
        return replace(scaling, offset=recipes[0], spread=recipes[1], centre=recipes[2])


def _with_levels(schema: Schema, other: Schema) -> Schema:
    columns = [
        column.learn(pd.Series(more.decode(np.arange(more.level_count))))[0]
        if more.level_count
        else column
        for column, more in zip(schema.columns, other.columns, strict=True)
    ]
    return replace(schema, columns=columns)
