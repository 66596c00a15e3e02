"""Carries a classic model that was tuned on a sample over to rows that are kept in shards."""

from dataclasses import dataclass, replace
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

    def summarise(self, X: Any, y: Any, weights: Any) -> ShardSummary | None:
        """None if the shard has no row that votes."""
        weights = row_weights(weights, len(X))
        if not weights.any():
            return None
        schema, cells = self.schema.extend(X)
        scaling = self._scaling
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
        sums = {"rows": np.bincount(codes, weights > 0), "weight": np.bincount(codes, weights)}
        return ShardSummary(schema, pd.DataFrame(sums, labels), counts)

    def widened(self, summaries: list[ShardSummary]) -> "ShardPlan":
        """The plan with every level, class and varying column that the shards have."""
        if not summaries:
            raise InputError("No row can vote: the table is empty, or every weight is zero.")
        schema = _with_all_levels([summary.schema for summary in summaries])
        classic = replace(self.classic, scaling=self._completed_scaling(summaries))
        if not self.decision:
            return replace(self, schema=schema, classic=classic)
        counts = pd.concat([summary.classes for summary in summaries])
        classes, codes = target_classes(counts.index, len(counts), self.decision.classes)
        rows, weight = (
            np.bincount(codes, counts[name], len(classes)) for name in ("rows", "weight")
        )
        weights = class_weights(self.task.class_weight, classes, weight)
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

    @property
    def _scaling(self) -> Scaling:
        assert isinstance(self.classic.scaling, Scaling)
        return self.classic.scaling

    def _completed_scaling(self, summaries: list[ShardSummary]) -> Scaling:
        """Scales from all the rows for the columns that were constant in the sample."""
        scaling = self._scaling
        scale = METRICS[self.classic.metric].scale or self.scale
        scales = np.array([scaling.offset, scaling.spread, scaling.centre])
        for at, feature in enumerate(np.flatnonzero(scaling.spread == 0)):
            counts = pd.concat([summary.values[at] for summary in summaries])
            if counts.index.nunique(dropna=False) == 1:
                continue
            if self.schema.is_category[scaling.column[feature]]:
                scales[:, feature] = 0, 1, MISSING_LEVEL
            else:
                values = counts.index.repeat(counts).dropna().to_numpy(np.float64)
                scales[:, feature] = measure(values, scale)
        return replace(scaling, offset=scales[0], spread=scales[1], centre=scales[2])


def _with_all_levels(schemas: list[Schema]) -> Schema:
    columns = []
    for first, *others in zip(*(schema.columns for schema in schemas), strict=True):
        levels = [
            other.decode(np.arange(other.level_count)) for other in others if other.level_count
        ]
        columns.append(first.learn(pd.Series(np.concatenate(levels)))[0] if levels else first)
    return replace(schemas[0], columns=columns)
