"""Numbers, and durations as their seconds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearkin.table.column import InputColumn

SECOND = pd.Timedelta(1, unit="s")


@dataclass(frozen=True)
class NumberColumn(InputColumn):
    kind = "number"

    whole: bool = False  # the numbers came as integers

    def decode(self, cells: np.ndarray) -> np.ndarray:
        exact = self.whole and (np.abs(cells) < 2**63).all() and (cells % 1 == 0).all()
        return cells.astype(np.int64) if exact else cells

    def _own_cells(self, values: pd.Series) -> np.ndarray:
        if values.dtype.kind in "Mc" and values.notna().any():
            raise TypeError(f"it holds {values.dtype} values")
        if pd.api.types.infer_dtype(values).startswith("timedelta"):
            values = pd.to_timedelta(values) / SECOND
        return values.to_numpy(np.float64, na_value=np.nan)
