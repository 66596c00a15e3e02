"""Finds the columns that say nothing about any of the rows to predict."""

import numpy as np

from nearkin.parsing.labels import quoted
from nearkin.table.category import UNSEEN
from nearkin.table.schema import Schema

MIN_ROWS = 5  # among fewer, a gap or a new label in every row is ordinary
MAX_CHANCE = 0.01  # that so many rows like those of training would all have one


class UnusableColumns:
    """The columns that are empty, or hold only new levels, in all the blocks added so far."""

    def __init__(self, schema: Schema, training_cells: np.ndarray) -> None:
        self._schema, self._training_cells = schema, training_cells
        self._rows = 0
        self._suspects = np.arange(len(schema.columns))
        self._has_new = np.zeros(len(schema.columns), bool)

    def add(self, cells: np.ndarray) -> None:
        self._rows += len(cells)
        if not len(self._suspects):
            return
        # A quick way out, where the first row has neither a gap nor a new level.
        if len(cells) and not any(cell != cell or cell == UNSEEN for cell in cells[0].tolist()):
            self._suspects = self._suspects[:0]
        for block in cells[:1], cells:  # the first row clears nearly every column
            if not len(self._suspects):
                return
            at = self._schema.own[self._suspects]
            own = block[:, at]
            is_new = (own == UNSEEN) & self._schema.is_category[at]
            self._has_new[self._suspects] |= is_new.any(axis=0)
            self._suspects = self._suspects[(is_new | np.isnan(own)).all(axis=0)]

    def messages(self) -> list[str]:
        """A warning for each such column, unless the training rows show that it is ordinary."""
        found = []
        for j in self._suspects.tolist() if self._rows >= MIN_ROWS else ():
            column, has_new = self._schema.columns[j], self._has_new[j]
            if has_new and column.kind == "text":
                continue
            trained = self._training_cells[:, self._schema.own[j]]
            gaps = np.isnan(trained)
            # The share of levels seen once estimates that of new ones (Good-Turing).
            singles = np.sum(np.bincount(trained[~gaps].astype(np.intp)) == 1) if has_new else 0
            if ((gaps.sum() + singles) / len(trained)) ** self._rows < MAX_CHANCE:
                fault = "holds only labels that training never saw" if has_new else "is empty"
                found.append(
                    f"Column {quoted(column.name)} {fault} in all {self._rows:,} rows, which "
                    "may make their results worse."
                )
        return found
