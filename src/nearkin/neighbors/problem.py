"""A table with its target, weights and groups, checked and in the form that learning uses."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from nearkin.neighbors.costs import Costs
from nearkin.neighbors.decision import Decision, Decisions, class_position, per_target
from nearkin.neighbors.target_table import TargetTable
from nearkin.neighbors.training import Training
from nearkin.table.adapter import numpy_backed
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_classes

# For the largest of each: weighted sums of squares must neither overflow nor underflow.
TARGET_RANGE, WEIGHT_RANGE, PRODUCT_RANGE = (1e-140, 1e140), (1e-100, 1e100), (1e-280, 1e290)
SMALLEST_WEIGHT = 1e-150
MAX_NUMBERED_CLASSES = 10
SMALL_LABELS = 256  # whole numbers below this are numbered by looking them up


@dataclass(frozen=True)
class Task:
    classify: bool
    cost: Any = None
    class_weight: Any = None
    by_cost: bool = True


@dataclass(frozen=True)
class Problem:
    schema: Schema
    training: Training
    decision: Decision | None
    target_names: list[str] = field(default_factory=list)  # empty if y had one dimension

    @classmethod
    def validate(
        cls,
        task: Task,
        schema: Schema,
        cells: np.ndarray,
        target: Any,
        sample_weight: Any = None,
        groups: Any = None,
        classes: Any = None,
    ) -> "Problem":
        """`classes` may name classes beyond those in the target."""
        if isinstance(target, TargetTable) and len(target.names) == 1:
            given = target.columns[0], sample_weight, groups, classes
            return replace(cls.validate(task, schema, cells, *given), target_names=target.names)
        rows = len(cells)
        weights = row_weights(sample_weight, rows)
        if not weights.any():
            raise InputError("Every sample_weight is zero, so no row can vote.")
        group_numbers = _group_numbers(groups, rows)
        if isinstance(target, TargetTable):
            if not task.classify:
                values = _several_values(target, rows)
                training = Training(
                    cells, values, _summable_with(values, weights), group_numbers, 0
                )
                return cls(schema, training, None, target.names)
            if task.cost is not None or task.class_weight is not None:
                raise InputError(
                    "`cost` and `class_weight` are for one target, and y has several. Use "
                    "sample_weight, or wrap the estimator in scikit-learn's MultiOutputClassifier."
                )
            each, codes = _several_classes(target, rows, classes)
            training = Training(cells, codes, weights, group_numbers, sum(map(len, each)))
            return cls(
                schema, training, Decisions(training.class_sizes(), labels=each), target.names
            )
        if not task.classify:
            values = target_values(target, rows)
            weights = _summable_with(values, weights)
            return cls(schema, Training(cells, values, weights, group_numbers, 0), None)

        labels, codes = target_classes(target, rows, classes)
        totals = np.bincount(codes, weights, len(labels))
        by_class = class_weights(task.class_weight, labels, totals)[codes]
        if not (voting := (weights > 0) & (by_class > 0)).any():
            raise InputError("`class_weight` is zero for every row, so no row can vote.")
        with np.errstate(over="ignore"):
            weights = np.maximum(weights * by_class, voting * SMALLEST_WEIGHT)
        weights = _summable(weights, "sample_weight times `class_weight`")
        training = Training(cells, codes.astype(np.float64), weights, group_numbers, len(labels))
        decision = Decision(
            labels, training.class_sizes(), Costs.parse(task.cost, labels), task.by_cost
        )
        return cls(schema, training, decision)

    @classmethod
    def without_target(cls, schema: Schema, cells: np.ndarray) -> "Problem":
        """Rows that are only to be searched."""
        rows = len(cells)
        return cls(schema, Training(cells, np.zeros(rows), np.ones(rows), np.arange(rows), 0), None)

    def for_target(self, target: int) -> "Problem":
        """That of the target at this position, or all of it if there is only one."""
        if self.training.n_targets == 1:
            return self
        if isinstance(self.decision, Decisions):
            return Problem(self.schema, *self.decision.for_target(self.training, target))
        values = np.ascontiguousarray(self.training.targets[:, target])
        return Problem(self.schema, replace(self.training, targets=values), None)

    def with_columns(self, columns: list[int]) -> "Problem":
        return Problem(
            self.schema.select(columns),
            self.training.with_columns(self.schema.cells_of(columns)),
            self.decision,
            self.target_names,
        )


def holds_classes(target: Any) -> bool:
    """The task, where the user names none: classify anything but numbers, and a few whole ones."""
    target = numpy_backed(target) if isinstance(target, pd.Series) else target
    if isinstance(getattr(target, "dtype", None), pd.CategoricalDtype):
        return True
    values = pd.Series(np.asarray(target).ravel()).dropna().infer_objects()
    if values.dtype.kind not in "fiu":
        return True
    return values.nunique() <= MAX_NUMBERED_CLASSES and are_whole(values)


def are_whole(numbers: pd.Series) -> bool:
    """Whether all are integers that 64 bits can hold."""
    return bool(((numbers % 1 == 0) & (numbers.abs() < 2**63)).all())


def one_per_row(values: Any, rows: int, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        given = np.array(values, dtype=object)  # NumPy turns NaN or 1 among text into text
        array = array if pd.api.types.infer_dtype(given, skipna=False) == "string" else given
    if array.ndim != 1:
        raise InputError(
            f"{name} should be a 1d array, with one value a row, but has the shape {array.shape}."
        )
    if len(array) != rows:
        name = name[0].lower() + name[1:]
        raise InputError(f"The table has {rows} rows, but {name} has {len(array)}.")
    if (missing := pd.isna(array)).any():
        raise InputError(
            f"{name} is missing (NaN) in row {missing.argmax()}, counting from 0; "
            f"{missing.sum()} of {rows} rows lack it. Drop those rows or fill them in."
        )
    return (
        array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.dtype.kind in "fiuU"
        else array
    )


def target_values(target: Any, rows: int) -> np.ndarray:
    values = _numbers(one_per_row(target, rows, "The target y"), "The target of a regression")
    if (huge := np.abs(values) > TARGET_RANGE[1]).any():
        raise InputError(
            f"The target y holds infinity or a value too large, in row {huge.argmax()}."
        )
    return values


def target_classes(target: Any, rows: int, known: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, with any that are `known` already, and each row's position among them."""
    codes, found = pd.factorize(one_per_row(target, rows, "The target y"))
    if found.dtype == object and not all(isinstance(label, str) for label in found):
        plain = np.array(found.tolist())
        found = plain if plain.dtype.kind in "fiub" else found
    if found.dtype.kind in "fc" and not (np.isfinite(found) & (found == found.real.round())).all():
        raise InputError(
            "Unknown label type: the target y holds continuous values or infinity, which are not "
            "classes. Use a regressor, or give the classes as text or whole numbers."
        )
    parts = [found] if known is None else [np.asarray(known), found]
    if len({part.dtype.kind in "fiub" for part in parts if len(part)}) > 1:
        parts = [part.astype(object) for part in parts]
    try:
        classes = np.unique(np.concatenate(parts))
    except TypeError as error:
        raise InputError("The target y mixes text with other kinds of label.") from error
    check_classes(len(classes))
    return classes, np.searchsorted(classes, found)[codes]


def _several_values(table: TargetTable, rows: int) -> np.ndarray:
    if table.numbers is not None and len(table.numbers) == rows:
        values = np.array(table.numbers, np.float64, order="C")
        if -TARGET_RANGE[1] <= values.min() and values.max() <= TARGET_RANGE[1]:
            return values
    values = np.empty((rows, len(table.names)))
    for j, name in enumerate(table.names):
        with _naming(name):
            values[:, j] = target_values(table.columns[j], rows)
    return values


def _several_classes(
    table: TargetTable, rows: int, known: Any
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each target's classes, and each label's position among those of all the targets."""
    numbers, count = table.numbers, len(table.names)
    if known is None and numbers is not None and len(numbers) == rows:
        # Labels are mostly 0, 1, 2 and so on, and all their columns can then be read in one pass.
        low, high = float(numbers.min()), float(numbers.max())
        if low > -SMALL_LABELS and high < SMALL_LABELS:
            keys, first, span = numbers.astype(np.int64, "C"), int(low), int(high) - int(low) + 1
            if numbers.dtype.kind != "f" or np.array_equal(keys, numbers):
                keys += np.arange(count) * span - first
                used = np.zeros(count * span, bool)
                used[keys] = True
                found = (np.flatnonzero(own) + first for own in used.reshape(count, span))
                each = [own.astype(numbers.dtype.newbyteorder("=")) for own in found]
                return each, (used.cumsum(dtype=np.int32) - 1).take(keys)
    each, codes, first = [], np.empty((count, rows), np.int32), 0
    for j, further in enumerate([None] * count if known is None else per_target(known, count)):
        with _naming(table.names[j]):
            labels, own = target_classes(table.columns[j], rows, further)
        codes[j], first = own + first, first + len(labels)
        each.append(labels)
    return each, np.ascontiguousarray(codes.T)


@contextmanager
def _naming(target: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} This is column {target!r} of y.") from error


def row_weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = checked_weights(one_per_row(sample_weight, rows, "sample_weight"), "sample_weight")
    return _summable(weights, "sample_weight")


def _summable(weights: np.ndarray, name: str) -> np.ndarray:
    """Weights whose squares can be summed. Those that would underflow beside others are raised.

    They cannot be rescaled, as rows that are added later must be on the same scale.
    """
    if heaviest := float(weights.max(initial=0)):
        _check_size(heaviest, WEIGHT_RANGE, name)
    return np.where(weights, np.maximum(weights, SMALLEST_WEIGHT), 0)


def _summable_with(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As `_summable`, for the weights' products with squared errors."""
    voting = targets if weights.all() else targets[weights > 0]
    size = float(max(voting.max(), -voting.min())) or 1.0
    _check_size(size, TARGET_RANGE, "value of the target y")
    name = "sample_weight times the square of the target y"
    _check_size(float(weights.max()) * size**2, PRODUCT_RANGE, name)
    return np.where(weights, np.maximum(weights, (SMALLEST_WEIGHT / size) ** 2), 0)


def _check_size(largest: float, limits: tuple[float, float], name: str) -> None:
    if not limits[0] <= largest <= limits[1]:
        raise InputError(
            f"The largest {name} is too {'large' if largest > 1 else 'small'} to compute with: it "
            f"must be from {limits[0]:g} to {limits[1]:g}. Multiply them all by a constant."
        )


def checked_weights(values: Any, name: str) -> np.ndarray:
    weights = _numbers(np.asarray(values), name)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"Every value of {name} must be finite and not negative.")
    return weights


def class_weights(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """`totals` are the classes' sums of sample weights."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))
    if not isinstance(class_weight, Mapping | None):
        raise InputError(
            f"`class_weight` must be None, 'balanced' or a mapping, not {class_weight!r}."
        )
    named, labels = class_weight or {}, classes.tolist()
    # As in scikit-learn, an absent class may be named, but only if every present one is too.
    if any(label not in named for label in labels):
        known = set(labels)
        for label in named:
            if label not in known:
                class_position(classes, label, "class_weight")
    return checked_weights([named.get(label, 1.0) for label in labels], "class_weight")


def _numbers(array: np.ndarray, name: str) -> np.ndarray:
    try:
        if array.dtype.kind in "cMm":
            raise TypeError(f"it holds {array.dtype} values")
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers: {error}") from error


def _group_numbers(groups: Any, rows: int) -> np.ndarray:
    if groups is None:
        return np.arange(rows)
    numbers, names = pd.factorize(one_per_row(groups, rows, "groups"), sort=True)
    if len(names) == 1 < rows:
        raise InputError("`groups` puts every row in one group, so no group can be left out.")
    return numbers.astype(np.int64)
