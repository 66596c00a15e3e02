"""What the report needs of each fold's model, gathered before that model is let go."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin.evaluation.cross_validate import HeldOut
from nearkin.neighbors.model import Model
from nearkin.neighbors.provenance import Selection
from nearkin.report.cases import Case

MISTAKES, NEIGHBORS = 5, 4
COVERAGES = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95)
SHUFFLED_QUERIES = 40_000  # over all folds and columns
MAX_SHUFFLED_COLUMNS = 200
COVERED_ROWS = 5_000  # of a fold


class Mistake(NamedTuple):
    badness: tuple[float, float]  # what it cost, and how confident it was
    row: int
    true: Any
    case: Case


@dataclass
class Findings:
    row_numbers: np.ndarray  # what to call each example
    folds: int
    mistakes: list[Mistake] = field(default_factory=list)
    selections: list[Selection] = field(default_factory=list)
    shuffled: bool = False  # whether the importances come from shuffling, and not from weights
    _importances: list[pd.Series] = field(default_factory=list)
    _covered: list[np.ndarray] = field(default_factory=list)

    def add(self, model: Model, train: np.ndarray, held: HeldOut) -> None:
        """Take in one fold: its model, the examples that trained it, and its predictions."""
        self._add_mistakes(model, train, held)
        self._add_importances(model, held)
        if selection := model.provenance.selection:
            self.selections.append(selection)
        if not model.decision and model.training.can_leave_out:
            rows, cells = _sample(model, held, COVERED_ROWS)
            raw, true = model.predict_raw(cells), held.examples.truth[rows]
            bounds = (model.interval(raw, coverage).T for coverage in COVERAGES)
            self._covered.append(np.array([(low <= true) & (true <= high) for low, high in bounds]))

    @property
    def importances(self) -> pd.Series:
        """Shares by column, largest first, as a mean over the folds."""
        mean = pd.concat(self._importances, axis=1).fillna(0).mean(axis=1).clip(lower=0)
        return (mean / (mean.sum() or 1)).sort_values(ascending=False, kind="stable")

    @property
    def covered(self) -> np.ndarray | None:
        """For each of COVERAGES, the share of true values that its intervals held."""
        return np.hstack(self._covered).mean(axis=1) if self._covered else None

    def _add_mistakes(self, model: Model, train: np.ndarray, held: HeldOut) -> None:
        losses, squared = held.losses, held.squared_errors
        for at in np.lexsort((-squared, -losses))[:MISTAKES]:
            badness, row = (losses[at], squared[at]), held.rows[at]
            is_full = len(self.mistakes) == MISTAKES
            if not losses[at] or (is_full and badness <= self.mistakes[-1].badness):
                return
            query = held.examples.features.iloc[[row]]
            case = Case.of(model, query, self.row_numbers[train], NEIGHBORS)
            mistake = Mistake(badness, self.row_numbers[row], held.examples.target[row], case)
            self.mistakes = sorted([*self.mistakes, mistake], key=lambda m: m.badness, reverse=True)
            del self.mistakes[MISTAKES:]

    def _add_importances(self, model: Model, held: HeldOut) -> None:
        weights = model.importances()
        if not self._importances:
            # Weights say less: a classic model's are all equal, however useless a column is.
            self.shuffled = len(weights) <= MAX_SHUFFLED_COLUMNS
        if self.shuffled:
            size = max(SHUFFLED_QUERIES // (self.folds * len(weights)), 10)
            weights = _harm_of_shuffling(model, held, size)
        self._importances.append(pd.Series(weights, model.schema.names))


def _sample(model: Model, held: HeldOut, size: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.random.default_rng(0).permutation(held.rows)[:size]
    return rows, model.schema.encode(held.examples.features.iloc[rows])


def _harm_of_shuffling(model: Model, held: HeldOut, size: int) -> np.ndarray:
    """How much the held-out squared error rises when each column takes another row's value."""
    rows, cells = _sample(model, held, size)
    donors = model.training.cells
    donors = donors[np.random.default_rng(0).integers(len(donors), size=len(rows))]

    def error(changed: np.ndarray) -> float:
        return HeldOut.predict(model, held.examples, rows, changed).squared_errors.mean()

    owners, columns = model.schema.owners, range(len(model.schema.columns))
    return np.array([error(np.where(owners == j, donors, cells)) for j in columns]) - error(cells)
