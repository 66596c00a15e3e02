"""Keeps the codes of levels as the fit knew them, while rows and their levels come and go."""

from dataclasses import dataclass

import numpy as np

from nearkin.table.category import UNSEEN
from nearkin.utils.validation import Float64Array, finite, require


@dataclass(frozen=True)
class FittedCodes:
    """For each level that a cell now numbers, its code in the fitted curves.

    A level that came later has a code of its own just below UNSEEN. Curves take it for an unseen
    level, and only the tie-breaking jitter tells it from others.
    """

    cell: int
    codes: Float64Array

    def __post_init__(self) -> None:
        require(self.codes.ndim == 1 and finite(self.codes), "levels")


def with_fitted_codes(cells: np.ndarray, changed: list[FittedCodes]) -> np.ndarray:
    cells = cells.copy() if changed else cells
    for column in changed:
        lines = np.fmin(cells[:, column.cell], len(column.codes)).astype(np.intp)
        cells[:, column.cell] = np.r_[column.codes, np.nan, UNSEEN][lines]
    return cells
