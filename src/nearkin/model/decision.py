"""From class probabilities to a class."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nearkin.errors import InputError
from nearkin.kernels.vote import Rule, decide
from nearkin.storage.records import Floats, Ints, finite, require

NO_COSTS = np.empty((0, 0))
NOT_IN_TRAINING = np.empty(0, np.int64)


@dataclass(frozen=True)
class Decision:
    classes: np.ndarray
    sizes: Ints
    cost: Floats | None = None  # [true, predicted]
    by_cost: bool = True  # or else the heaviest class wins, and costs only break ties

    def __post_init__(self) -> None:
        require(self.classes.ndim == 1 and self.sizes.shape == self.classes.shape, "classes")
        if self.cost is not None:
            require(self.cost.shape == 2 * self.classes.shape and finite(self.cost), "costs")

    @property
    def charges(self) -> np.ndarray:
        return NO_COSTS if self.cost is None else self.cost

    @cached_property
    def rule(self) -> Rule:
        miss = np.zeros(len(self.classes)) if self.cost is None else self.cost.sum(axis=1)
        return self.charges if self.by_cost else NO_COSTS, miss, self.sizes

    def choose(
        self, shares: np.ndarray, nearest: np.ndarray, own: np.ndarray = NOT_IN_TRAINING
    ) -> np.ndarray:
        """The labels chosen. `own` gives the classes of training rows that were left out."""
        chosen = np.empty(len(shares), np.int64)
        decide(shares, nearest, self.rule, own, chosen)
        return self.classes[chosen]


def class_position(classes: np.ndarray, label: Any, parameter: str) -> int:
    labels = classes.tolist()
    if label not in labels:
        known = ", ".join(map(repr, labels[:20])) + (", ..." if len(labels) > 20 else "")
        raise InputError(f"`{parameter}` names the class {label!r}, but the classes are {known}.")
    return labels.index(label)


def cost_matrix(cost: Any, classes: np.ndarray) -> np.ndarray | None:
    """The matrix for a user's `cost`: a matrix already, or {(true, predicted): cost}."""
    if cost is None:
        return None
    if isinstance(cost, pd.DataFrame) and not isinstance(cost.index, pd.RangeIndex):
        cost = cost.stack().to_dict()  # by its labels
    if isinstance(cost, Mapping):
        rows = (1 - np.eye(len(classes))).tolist()
        for pair, value in cost.items():
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise InputError(f"Each key of `cost` must be (true, predicted), not {pair!r}.")
            true, predicted = (class_position(classes, label, "cost") for label in pair)
            rows[true][predicted] = value
        cost = rows
    try:
        matrix = np.array(cost, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"`cost` must be a matrix or a mapping of numbers: {error}") from error
    if matrix.shape != 2 * classes.shape:
        raise InputError(
            f"`cost` has the shape {matrix.shape}, but {len(classes)} classes need the shape "
            f"{2 * classes.shape}."
        )
    if not (np.isfinite(matrix) & (matrix >= 0)).all():
        raise InputError("Every `cost` must be finite and not negative.")
    return matrix
