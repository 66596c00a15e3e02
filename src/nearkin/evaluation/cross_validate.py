"""Cross-validation: predicts rows with models that were fitted without them."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nearkin.evaluation.splits import Fold
from nearkin.neighbors.conformal import USUAL_COVERAGE
from nearkin.neighbors.costs import Costs
from nearkin.neighbors.model import Model
from nearkin.neighbors.out_of_range import numbering_queries
from nearkin.neighbors.time import time_column
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_classes, check_result_size

if TYPE_CHECKING:
    from scipy.sparse import csr_array

COVERAGES = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95)  # of the prediction intervals that are tested


@dataclass(frozen=True)
class Examples:
    """Rows whose target is known."""

    features: pd.DataFrame
    target: np.ndarray
    classify: bool
    groups: np.ndarray | None = None  # numbered from 0, with no number left out
    cost: dict[tuple[Hashable, Hashable], float] | None = None
    weights: np.ndarray | None = None  # in training; every tested row counts once
    matrix: "csr_array | None" = None  # sparse features, beside which `features` has no columns

    def __len__(self) -> int:
        return len(self.target)

    @cached_property
    def classes(self) -> np.ndarray:
        classes = np.sort(pd.unique(self.target))
        check_classes(len(classes))
        return classes

    @cached_property
    def costs(self) -> Costs | None:
        """The costs over `classes`."""
        return Costs.parse(self.cost, self.classes) if self.cost else None

    @cached_property
    def truth(self) -> np.ndarray:
        """The target as numbers: values, or positions among the classes."""
        return self.positions(self.target) if self.classify else self.target.astype(np.float64)

    @cached_property
    def scale(self) -> float:
        """What to divide differences in `truth` by, so that a float can hold their squares."""
        return float(np.ptp(self.truth) or abs(self.truth[0]) or 1)

    @cached_property
    def units(self) -> np.ndarray:
        """Each row's group, or its own number if there are no groups."""
        return np.arange(len(self)) if self.groups is None else self.groups

    @cached_property
    def times(self) -> pd.Series | None:
        """The date along which new rows will come, as numbers, if the features have one."""
        dates = self.features.select_dtypes(["datetime", "datetimetz"])
        if dates.empty:
            return None
        schema, cells = Schema.fit(dates)
        j = time_column(schema, cells, None)
        return None if j is None else pd.Series(cells[:, schema.own[j]], name=dates.columns[j])

    @property
    def fit_parameters(self) -> dict[str, np.ndarray | None]:
        # A fold may be left with one group, which cannot be left out of itself.
        groups = self.groups if self.groups is not None and self.groups.any() else None
        return {"sample_weight": self.weights, "groups": groups}

    def inputs(self, rows: np.ndarray | None = None) -> "pd.DataFrame | csr_array":
        """What an estimator is given of these rows, or of all."""
        if self.matrix is not None:
            return self.matrix if rows is None else self.matrix[rows]
        return self.features if rows is None else self.features.iloc[rows]

    def positions(self, labels: np.ndarray) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(labels)

    def take(self, rows: np.ndarray) -> "Examples":
        """These rows, with the costs of the classes that are left."""
        target = self.target[rows]
        groups = None if self.groups is None else pd.factorize(self.groups[rows])[0]
        left = set(pd.unique(target).tolist()) if self.cost else set()
        cost = {pair: cost for pair, cost in (self.cost or {}).items() if left.issuperset(pair)}
        weights = None if self.weights is None else self.weights[rows]
        matrix = None if self.matrix is None else self.matrix[rows]
        return Examples(
            self.features.iloc[rows], target, self.classify, groups, cost or None, weights, matrix
        )


@dataclass(frozen=True)
class HeldOut:
    """What was predicted for some of the examples. Classes are given by their positions."""

    examples: Examples
    rows: np.ndarray
    predicted: np.ndarray
    outputs: np.ndarray  # (rows, classes) of probabilities, or (rows, 1) of values
    is_known: np.ndarray  # like `outputs`: whether the row's model was trained on that class
    # (rows, COVERAGES): 1 if that interval holds the true value, 0 if not, NaN if there is none.
    covered: np.ndarray
    bounds: np.ndarray  # (rows, 2): the 90% interval, or NaN

    @classmethod
    def predict(
        cls, model: Model, examples: Examples, rows: np.ndarray, cells: np.ndarray | None = None
    ) -> "HeldOut":
        """`cells` replace the rows' own, for permutation importance, and get no intervals."""
        raw = model.predict_raw(
            model.schema.encode(examples.inputs(rows)) if cells is None else cells
        )
        scorable = raw.outputs.any(axis=1) if model.decision else np.isfinite(raw.outputs)
        if model.out_of_range and not scorable.all():
            raise InputError(
                "Some held-out rows have no row within the radius, and their `outlier_label` "
                "cannot be scored. Make it a class or a finite number, or use a larger radius."
            )
        covered = np.full((len(rows), len(COVERAGES)), np.nan)
        bounds = np.full((len(rows), 2), np.nan)
        if model.decision is None:
            if cells is None and model.training.can_leave_out:
                true = examples.truth[rows]
                for j, coverage in enumerate(COVERAGES):
                    low, high = model.interval(raw, coverage).T
                    covered[:, j] = (low <= true) & (true <= high)
                bounds = model.interval(raw, USUAL_COVERAGE)
            is_known = np.ones((len(rows), 1), bool)
            return cls(examples, rows, model.decide(raw), raw.outputs, is_known, covered, bounds)
        outputs = np.zeros((len(rows), len(examples.classes)))  # a fold may lack a rare class
        is_known = np.zeros(outputs.shape, bool)
        known = examples.positions(model.decision.classes)
        outputs[:, known], is_known[:, known] = raw.outputs, True
        predicted = examples.positions(model.decide(raw))
        return cls(examples, rows, predicted, outputs, is_known, covered, bounds)

    @classmethod
    def join(cls, parts: list["HeldOut"]) -> "HeldOut":
        arrays = zip(*(part._arrays for part in parts), strict=True)
        return cls(parts[0].examples, *map(np.concatenate, arrays))

    def take(self, chosen: np.ndarray) -> "HeldOut":
        return HeldOut(self.examples, *(array[chosen] for array in self._arrays))

    def of_known_classes(self) -> "HeldOut":
        """The rows whose model was trained on their class. Of others, probabilities say nothing."""
        chosen = self.is_known[np.arange(len(self.rows)), self.true]
        return self if chosen.all() else self.take(chosen)

    def with_intervals(self) -> "HeldOut":
        """The rows whose model had enough training rows to give prediction intervals."""
        return self.take(~np.isnan(self.covered[:, 0]))

    @property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.rows, self.predicted, self.outputs, self.is_known, self.covered, self.bounds

    @cached_property
    def true(self) -> np.ndarray:
        return self.examples.truth[self.rows]

    @property
    def losses(self) -> np.ndarray:
        """What each row's mistake costs: its cost, 1, or the size of its error."""
        if not self.examples.classify:
            return np.abs(self.predicted - self.true)
        if self.examples.costs is None:
            return (self.predicted != self.true).astype(np.float64)
        return self.examples.costs[self.true, self.predicted]

    @property
    def squared_errors(self) -> np.ndarray:
        """Each row's Brier score, or its squared error in units of the examples' `scale`."""
        if not self.examples.classify:
            return (self.losses / self.examples.scale) ** 2
        right = self.outputs[np.arange(len(self.rows)), self.true]
        return np.maximum(np.einsum("ij,ij->i", self.outputs, self.outputs) - 2 * right + 1, 0)


def hold_out(
    fit: Callable[[Examples], Model], examples: Examples, folds: list[Fold]
) -> Iterator[tuple[Model, HeldOut]]:
    """Each fold's model and its predictions. `fit` sees nothing of the fold's test rows."""
    if examples.classify:
        check_result_size(sum(len(fold.test) for fold in folds), len(examples.classes))
    for fold in folds:
        model = fit(examples.take(fold.train))
        with numbering_queries(fold.test, "(counting the rows that have a target from 0)"):
            held_out = HeldOut.predict(model, examples, fold.test)
        yield model, held_out
