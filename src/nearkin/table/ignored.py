"""Identifiers, which keep their place among the input columns and count for nothing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearkin.table.column import InputColumn


@dataclass(frozen=True)
class IgnoredColumn(InputColumn):
    kind = "ignored"

    @property
    def weights(self) -> tuple[float]:
        return (0.0,)

    def decode(self, cells: np.ndarray) -> np.ndarray:
        return np.full(len(cells), None)

    def plain_cells(self, value: object) -> tuple[float]:
        return (0.0,)

    def _own_cells(self, values: pd.Series) -> np.ndarray:
        return np.zeros(len(values))
