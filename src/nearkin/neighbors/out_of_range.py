"""What a vote within a radius says of a query that has no row within it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from nearkin.neighbors.decision import Decision, joined_labels
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.training import Training
from nearkin.utils.errors import InputError
from nearkin.utils.validation import require

MOST_FREQUENT = "most_frequent"
NAMED_QUERIES = 10


class OutOfRangeError(InputError):
    """Some queries have no training row in range. A caller may know better numbers for them."""

    def __init__(self, radius: float, queries: np.ndarray, of: str = "(counting from 0)") -> None:
        super().__init__(radius, queries, of)
        self.radius, self.queries, self._of = radius, queries, of

    def __str__(self) -> str:
        count, named = len(self.queries), ", ".join(map(str, self.queries[:NAMED_QUERIES]))
        more = f" and {count - NAMED_QUERIES:,} more" if count > NAMED_QUERIES else ""
        return (
            f"No training row is within the radius {self.radius:g} of "
            f"{'query' if count == 1 else 'queries'} {named}{more} {self._of}. "
            "Use a larger radius, or in Python give `outlier_label`."
        )


@contextmanager
def numbering_queries(numbers: np.ndarray, of: str) -> Iterator[None]:
    """Within the block, the error gives these numbers in place of the queries' positions."""
    try:
        yield
    except OutOfRangeError as error:
        raise OutOfRangeError(error.radius, numbers[error.queries], of) from None


@dataclass(frozen=True)
class OutOfRange:
    radius: float
    label: Any  # None refuses such a query. A list has a label for each of several targets

    @classmethod
    def of(cls, radius: float, given: Any, training: Training) -> "OutOfRange":
        """From the parameter `outlier_label`."""
        if given is None:
            return cls(radius, None)
        count = training.n_targets
        labels = (
            list(given) if np.iterable(given) and not isinstance(given, str) else [given] * count
        )
        labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
        if len(labels) != count:
            raise InputError(f"`outlier_label` has {len(labels)} values, for {count} target(s).")
        for label in labels:
            if not training.classes and not isinstance(label, Real):
                raise InputError(f"`outlier_label` must be a number, such as NaN, not {label!r}.")
            if label is None or np.ndim(label):
                raise InputError(f"`outlier_label` must be one label a target, not {given!r}.")
        return cls(radius, labels if count > 1 else labels[0])

    def check(self, training: Training) -> None:
        expected = self.of(self.radius, self.label, training).label
        require(isinstance(self.label, list) == isinstance(expected, list), "outlier label")

    def for_target(self, target: int) -> "OutOfRange":
        return self if self.label is None else replace(self, label=self.label[target])

    def allow(self, outside: np.ndarray) -> None:
        """Refuse the queries of this mask, unless there is a label for them."""
        if self.label is None and outside.any():
            raise OutOfRangeError(self.radius, np.flatnonzero(outside))

    def resolved(self, training: Training, decision: Decision | None) -> Any:
        """The label or the value for one target."""
        if decision and self.label == MOST_FREQUENT:
            totals = np.bincount(training.targets.astype(np.int64), training.weights)
            return decision.classes[totals.argmax()]
        return self.label

    def outputs(self, training: Training, decision: Decision | None) -> np.ndarray:
        """The value; or the classes' shares, which are all 0 if the label is no class."""
        label = self.resolved(training, decision)
        return np.array([c == label for c in decision.classes] if decision else [label], float)

    def fill(self, raw: RawPrediction, training: Training, decision: Decision | None) -> None:
        self.allow(outside := raw.is_empty)
        if outside.any():
            raw.outputs[outside], raw.spread[outside] = self.outputs(training, decision), np.nan


def with_label(labels: np.ndarray, where: np.ndarray, label: Any) -> np.ndarray:
    """With this label in those places. The dtype holds it, whether or not there are any."""
    labels = joined_labels([labels, np.array([label])])[:-1]
    labels[where] = label
    return labels
