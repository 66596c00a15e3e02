"""Where a model came from, as the command line records it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Selection:
    """The steps of the feature selection that chose a model's columns."""

    order: list[str]  # the columns, as they were added
    scores: list[float]  # after each step
    selected: list[str]


@dataclass(frozen=True)
class Provenance:
    source: str | None = None  # the training file
    target: str | None = None
    conventions: dict[str, Any] = field(default_factory=dict)  # that file's `Table.conventions`
    left_out: list[int] = field(default_factory=list)  # its rows that had no target
    selection: Selection | None = None
