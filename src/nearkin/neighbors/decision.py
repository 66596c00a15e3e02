"""From class probabilities to a class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.kernels.learn.vote import CostRows, Rule, decide
from nearkin.neighbors.costs import NO_COSTS, Costs, unknown_class
from nearkin.utils.validation import Int64Array, require

NOT_IN_TRAINING = np.empty(0, np.int64)


@dataclass(frozen=True)
class Decision:
    classes: np.ndarray
    sizes: Int64Array
    cost: Costs | None = None
    by_cost: bool = True  # or else the heaviest class wins, and costs only break ties

    def __post_init__(self) -> None:
        require(self.classes.ndim == 1 and self.sizes.shape == self.classes.shape, "classes")
        require(self.cost is None or self.cost.classes == len(self.classes), "costs")

    @property
    def cost_rows(self) -> CostRows:
        return NO_COSTS if self.cost is None else self.cost.rows

    @cached_property
    def rule(self) -> Rule:
        miss_costs = np.zeros(len(self.classes)) if self.cost is None else self.cost.row_sums
        return self.cost_rows if self.by_cost else NO_COSTS, miss_costs, self.sizes

    def choose(
        self, shares: np.ndarray, nearest: np.ndarray, own: np.ndarray = NOT_IN_TRAINING
    ) -> np.ndarray:
        """The labels chosen. `own` gives the classes of training rows that were left out."""
        return self.classes[self.positions(shares, nearest, own)]

    def positions(
        self, shares: np.ndarray, nearest: np.ndarray, own: np.ndarray = NOT_IN_TRAINING
    ) -> np.ndarray:
        """As `choose`, but the labels' positions among the classes."""
        chosen = np.empty(len(shares), np.int64)
        decide(shares, nearest, self.rule, own, chosen)
        return chosen


def class_position(classes: np.ndarray, label: Any, parameter: str) -> int:
    labels = classes.tolist()
    if label not in labels:
        raise unknown_class(labels, label, parameter)
    return labels.index(label)
