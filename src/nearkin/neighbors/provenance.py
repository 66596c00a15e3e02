"""Where a model came from, as the command line records it."""

from dataclasses import dataclass, field

from nearkin.parsing.conventions import Conventions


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
    target_kind: str | None = None  # how its column was read
    conventions: Conventions = field(default_factory=lambda: Conventions())
    left_out: list[int] = field(default_factory=list)  # its rows that had no target
    selection: Selection | None = None
