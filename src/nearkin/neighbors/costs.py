"""What each mistake costs, in memory that grows with the costs given and not with the classes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nearkin.kernels.learn.vote import CostRows
from nearkin.utils.errors import InputError
from nearkin.utils.validation import Float64Array, Int64Array, finite, require, within

NO_COSTS: CostRows = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)


@dataclass(frozen=True)
class Costs:
    """A matrix [true, predicted], listed where it is not 1 and along its diagonal."""

    classes: int
    cells: Int64Array  # true × classes + predicted, ascending
    values: Float64Array

    def __post_init__(self) -> None:
        require(self.cells.ndim == 1 and self.values.shape == self.cells.shape, "costs")
        require(finite(self.values) and (self.values >= 0).all(), "costs")
        require(within(self.cells, self.classes**2) and (np.diff(self.cells) > 0).all(), "costs")
        require(np.count_nonzero(self.cells % (self.classes + 1) == 0) == self.classes, "costs")

    @classmethod
    def parse(cls, cost: Any, classes: np.ndarray) -> "Costs | None":
        """From a user's `cost`: a matrix, or {(true, predicted): cost}."""
        if cost is None:
            return None
        if isinstance(cost, pd.DataFrame) and not isinstance(cost.index, pd.RangeIndex):
            cost = cost.stack().to_dict()  # by its labels
        size = len(classes)
        if not isinstance(cost, Mapping):
            matrix = _numbers(cost)
            if matrix.shape != (size, size):
                raise InputError(
                    f"`cost` has the shape {matrix.shape}, but {size} classes need the shape "
                    f"{size, size}."
                )
            cells = np.flatnonzero((matrix != 1) | np.eye(size, dtype=bool))
            return cls(size, cells, matrix.ravel()[cells])
        position = {label: at for at, label in enumerate(classes.tolist())}
        _check_pairs(cost, position)
        values = _numbers(list(cost.values()))
        if values.ndim != 1:
            raise InputError("Each value of `cost` must be one number.")
        listed = dict.fromkeys(range(0, size**2, size + 1), 0.0) | {
            position[true] * size + position[predicted]: value
            for (true, predicted), value in zip(cost, values, strict=True)
            if true in position and predicted in position
        }
        order = sorted(listed)
        return cls(size, np.array(order, np.int64), np.array([listed[cell] for cell in order]))

    def __getitem__(self, pairs: tuple[Any, Any]) -> np.ndarray:
        """As a matrix is indexed by (true, predicted) positions, or arrays of them."""
        cells = np.asarray(pairs[0], np.int64) * self.classes + pairs[1]
        at = np.searchsorted(self.cells, cells)
        return np.where(self.cells[at] == cells, self.values[at], 1.0)

    def among(self, classes: np.ndarray) -> "Costs":
        """The costs for a mask of the classes."""
        true, predicted = np.divmod(self.cells, self.classes)
        kept, moved, size = classes[true] & classes[predicted], classes.cumsum() - 1, classes.sum()
        return Costs(int(size), (moved[true] * size + moved[predicted])[kept], self.values[kept])

    def max(self) -> float:
        return float(self.values.max(initial=len(self.cells) < self.classes**2))

    def expected(self, shares: np.ndarray) -> np.ndarray:
        """The mean cost of predicting each class, when the true ones have these shares."""
        true, predicted = np.divmod(self.cells, self.classes)
        rest = np.maximum(shares.sum() - np.bincount(predicted, shares[true]), 0)
        whole = np.bincount(predicted, shares[true] > 0) == np.count_nonzero(shares)
        return np.bincount(predicted, shares[true] * self.values) + np.where(whole, 0, rest)

    def unusual(self) -> list[tuple[int, int, float]]:
        """The (true, predicted, cost) that are not 0 for a right answer or 1 for a wrong one."""
        true, predicted = np.divmod(self.cells, self.classes)
        kept = self.values != (true != predicted)
        parts = (part[kept].tolist() for part in (true, predicted, self.values))
        return list(zip(*parts, strict=True))

    @cached_property
    def rows(self) -> CostRows:
        true, predicted = np.divmod(self.cells, self.classes)
        return np.searchsorted(true, np.arange(self.classes + 1)), predicted, self.values

    @property
    def row_sums(self) -> np.ndarray:
        starts = self.rows[0]
        return np.add.reduceat(self.values, starts[:-1]) + (self.classes - np.diff(starts))


def _numbers(values: Any) -> np.ndarray:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"`cost` must be a matrix or a mapping of numbers: {error}") from error
    if not (np.isfinite(numbers) & (numbers >= 0)).all():
        raise InputError("Every `cost` must be finite and not negative.")
    return numbers


def _check_pairs(cost: Mapping[Any, Any], classes: Mapping[Any, int]) -> None:
    """Refuse a label that is no class, unless it cannot be a misspelling of one.

    A fold of a cross-validation may lack a class. A label is taken for such a class if putting any
    real one in its place would repeat a pair, or put a cost on a right answer.
    """
    partners: list[dict[Any, set[Any]]] = [defaultdict(set), defaultdict(set)]
    for pair in cost:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise InputError(f"Each key of `cost` must be (true, predicted), not {pair!r}.")
        partners[0][pair[0]].add(pair[1])
        partners[1][pair[1]].add(pair[0])
    for label in partners[0] | partners[1]:
        if label in classes:
            continue
        ruled_out: set[Any] = set()
        for side in 0, 1:
            for other in partners[side].get(label, ()):
                ruled_out |= {other, *partners[1 - side][other]}
        if not ruled_out.issuperset(classes):
            raise unknown_class(list(classes), label, "cost")


def unknown_class(labels: list[Any], label: Any, parameter: str) -> InputError:
    known = ", ".join(map(repr, labels[:20])) + (", ..." if len(labels) > 20 else "")
    return InputError(f"`{parameter}` names the class {label!r}, but the classes are {known}.")
