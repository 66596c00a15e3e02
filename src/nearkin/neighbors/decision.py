"""From class probabilities to a class."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.kernels.learn.vote import CostRows, Rule, decide
from nearkin.neighbors.costs import NO_COSTS, Costs, unknown_class
from nearkin.neighbors.training import Training
from nearkin.utils.errors import InputError
from nearkin.utils.typing import ColumnLike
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

    def widened(self, classes: ColumnLike | None) -> np.ndarray | list[np.ndarray]:
        """Its classes and these further ones, if any, as `Problem.validate` takes them."""
        return self.classes if classes is None else np.r_[self.classes, classes]

    def positions_of(self, fewer: "Decision") -> np.ndarray:
        """Where the classes of an earlier decision stand among its own."""
        return np.searchsorted(self.classes, fewer.classes)

    def among(self, kept: np.ndarray, sizes: np.ndarray) -> "Decision":
        """With only this mask of the classes."""
        cost = self.cost and self.cost.among(kept)
        return replace(self, classes=self.classes[kept], sizes=sizes, cost=cost)


@dataclass(frozen=True)
class Decisions(Decision):
    """For several targets. `classes` and `sizes` list one target's after another's."""

    classes: np.ndarray = field(init=False)
    labels: list[np.ndarray] = field(kw_only=True)  # each target's classes, in their own dtype

    def __post_init__(self) -> None:
        require(self.labels and all(own.ndim == 1 for own in self.labels), "classes")
        object.__setattr__(self, "classes", joined_labels(self.labels))
        super().__post_init__()

    @cached_property
    def first_outputs(self) -> np.ndarray:
        """Where each target's classes start, and then their total number."""
        return np.cumsum([0, *map(len, self.labels)])

    def for_target(self, training: Training, target: int) -> tuple[Training, Decision]:
        first, last = self.first_outputs[target : target + 2].tolist()
        codes = (training.targets[:, target] - first).astype(np.float64)
        decision = Decision(self.labels[target], self.sizes[first:last], None, self.by_cost)
        return replace(training, targets=codes, classes=last - first), decision

    def split(self, training: Training) -> Iterator[tuple[Training, Decision]]:
        return (self.for_target(training, target) for target in range(len(self.labels)))

    def widened(self, classes: ColumnLike | None) -> list[np.ndarray]:
        if classes is None:
            return self.labels
        further = per_target(classes, len(self.labels))
        return [np.r_[own, more] for own, more in zip(self.labels, further, strict=True)]

    def positions_of(self, fewer: Decision) -> np.ndarray:
        assert isinstance(fewer, Decisions)
        lines = zip(self.first_outputs, self.labels, fewer.labels, strict=False)
        return np.concatenate([first + np.searchsorted(own, old) for first, own, old in lines])

    def among(self, kept: np.ndarray, sizes: np.ndarray) -> "Decisions":
        masks = np.split(kept, self.first_outputs[1:-1])
        labels = [own[mask] for own, mask in zip(self.labels, masks, strict=True)]
        return replace(self, labels=labels, sizes=sizes)


def per_target(classes: Any, count: int) -> list[Any]:
    lists = list(classes) if np.iterable(classes) else []
    if len(lists) != count or any(np.ndim(own) != 1 for own in lists):
        raise InputError(f"`classes` must hold a list of classes for each of the {count} targets.")
    return lists


def joined_labels(parts: list[np.ndarray]) -> np.ndarray:
    """One array, of objects if a common dtype would change any label's type or value."""
    kinds = {part.dtype.kind for part in parts}
    fit_floats = kinds <= set("fiu") and not any((np.abs(part) >= 2**53).any() for part in parts)
    if len(kinds) > 1 and not fit_floats:
        parts = [part.astype(object) for part in parts]
    return np.concatenate(parts)


def class_position(classes: np.ndarray, label: Any, parameter: str) -> int:
    labels = classes.tolist()
    if label not in labels:
        raise unknown_class(labels, label, parameter)
    return labels.index(label)
