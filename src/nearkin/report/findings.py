"""What the report needs of each fold's model, gathered so that only one is in memory at a time."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearkin.evaluation.cross_validate import HeldOut
from nearkin.neighbors.model import Model
from nearkin.neighbors.provenance import Selection
from nearkin.parsing.numbers import Unit
from nearkin.report.cases import RowNames
from nearkin.report.grid import Comparer, Grid

MISTAKES, COMPARABLES, COLUMNS = 5, 4, 5
SHUFFLED_QUERIES = 40_000  # over all folds and columns
MAX_SHUFFLED_COLUMNS = 200


class Mistake(NamedTuple):
    severity: tuple[float, float]  # what it cost, and how confident it was
    true: Hashable
    grid: Grid


@dataclass
class Findings:
    names: RowNames  # of the examples
    target: str
    unit: Unit  # of the target
    folds: int
    mistakes: list[Mistake] = field(default_factory=list)
    selections: list[Selection] = field(default_factory=list)
    shuffled: bool = False  # whether the importances come from shuffling, and not from weights
    text_columns: set[str] = field(default_factory=set)
    _importances: list[pd.Series] = field(default_factory=list)

    def add(self, model: Model, train: np.ndarray, held: HeldOut) -> None:
        """Take in one fold: its model, the examples that trained it, and its predictions."""
        self._add_mistakes(model, train, held)
        self._add_importances(model, held)
        self.text_columns.update(c.name for c in model.schema.columns if c.kind == "text")
        if selection := model.provenance.selection:
            self.selections.append(selection)

    @property
    def importances(self) -> pd.Series:
        """Shares by column, largest first, as a mean over the folds."""
        mean = pd.concat(self._importances, axis=1).fillna(0).mean(axis=1).clip(lower=0)
        return (mean / (mean.sum() or 1)).sort_values(ascending=False, kind="stable")

    def _add_mistakes(self, model: Model, train: np.ndarray, held: HeldOut) -> None:
        losses, squared = held.losses, held.squared_errors
        worst = [at for at in np.lexsort((-squared, -losses))[:MISTAKES] if losses[at] > 0]
        severities = [(losses[at], squared[at]) for at in worst]
        # Only those that are among the worst so far are explained. They come first.
        earlier = [mistake.severity for mistake in self.mistakes]
        count = sum(i + sum(e >= s for e in earlier) < MISTAKES for i, s in enumerate(severities))
        if not count:
            return
        rows = held.rows[worst[:count]]
        queries = held.examples.features.iloc[rows]
        cells, subjects = model.schema.encode(queries), list(map(self.names.text, rows))
        names = self.names.take(train)
        comparer = Comparer(model, names, self.target, self.unit, COMPARABLES, COLUMNS)
        grids = comparer.grids(cells, queries, subjects, model.compare(cells, COMPARABLES))
        self.mistakes += map(Mistake, severities, held.examples.target[rows], grids)
        self.mistakes.sort(key=lambda mistake: mistake.severity, reverse=True)
        del self.mistakes[MISTAKES:]

    def _add_importances(self, model: Model, held: HeldOut) -> None:
        weights = model.importances()
        if not self._importances:
            # Permutation says more than weights: a classic model's are all equal by default.
            self.shuffled = len(weights) <= MAX_SHUFFLED_COLUMNS
        if self.shuffled:
            size = max(SHUFFLED_QUERIES // (self.folds * len(weights)), 10)
            weights = _permutation_importances(model, held, size)
        self._importances.append(pd.Series(weights, model.schema.names))


def _permutation_importances(model: Model, held: HeldOut, size: int) -> np.ndarray:
    """How much the held-out squared error rises when each column takes another row's value."""
    rows = np.random.default_rng(0).permutation(held.rows)[:size]
    cells = model.schema.encode(held.examples.features.iloc[rows])
    donors = model.training.cells
    donors = donors[np.random.default_rng(0).integers(len(donors), size=len(rows))]

    def error(changed: np.ndarray) -> float:
        return HeldOut.predict(model, held.examples, rows, changed).squared_errors.mean()

    owners, columns = model.schema.owners, range(len(model.schema.columns))
    return np.array([error(np.where(owners == j, donors, cells)) for j in columns]) - error(cells)
